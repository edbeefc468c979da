"""What every step of shoot.retire does first: read the shoot and decide again, taking back our marks if it stays."""

from deadhead.actions import RetireParams
from deadhead.gardener.shoots import SHOOT, withdrawal
from deadhead.gardener.stages import unstaging
from deadhead.guard import Withheld
from deadhead.kube.objects import Obj, terminating
from deadhead.outcomes import Outcome, Verdict
from deadhead.surveys import shoot_survey
from workers.run import Run


def doomed_shoot(run: Run) -> tuple[Obj, Verdict]:
    """The shoot and why it must go. Ends the pass if it need not."""
    shoot = read_shoot(run)
    verdict = shoot_survey(run.policy, run.params(RetireParams).now).judge(shoot, run.now())
    assert verdict, "every shoot gets a verdict"
    if not verdict.delete:
        take_back(run, shoot, verdict, stages=True)
        raise run.keep(shoot, verdict)
    run.data["why"] = verdict.reason
    return shoot, verdict


def read_shoot(run: Run) -> Obj:
    """Once we have asked for its deletion, a shoot that is no longer there counts as deleted."""
    try:
        return run.read(SHOOT)
    except Withheld:
        if run.data.get("asked"):
            raise Withheld(run.job.result(Outcome.DELETED, run.data["why"])) from None
        raise


def take_back(run: Run, shoot: Obj, why: Verdict, *, stages: bool) -> None:
    """Withdraws our confirmation and, with `stages`, our warning and hibernation."""
    if terminating(shoot) or run.guard.dry_run:
        return
    if changes := withdrawal(shoot):
        shoot = run.guard.undo(run.cluster, SHOOT, shoot, changes, "withdraw", why)
    if stages and (changes := unstaging(shoot, run.now())):
        run.guard.undo(run.cluster, SHOOT, shoot, changes, "unstage", why)
