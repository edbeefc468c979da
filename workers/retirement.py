"""What every step of shoot.retire does first: read the shoot and decide again, taking back our marks if it stays."""

from deadhead.actions import RetireParams
from deadhead.gardener.shoots import SHOOT, withdrawal
from deadhead.gardener.stages import unstaging
from deadhead.guard import Withheld
from deadhead.kube.objects import Obj, terminating
from deadhead.kyma.marks import routing
from deadhead.outcomes import Outcome, Verdict
from deadhead.surveys import shoot_survey
from workers.run import Run


def doomed_shoot(run: Run) -> tuple[Obj, Verdict]:
    """The shoot and why it must go, once it has a route. Ends the pass if it need not go, or not that way."""
    shoot = read_shoot(run)
    verdict = judge(run, shoot)
    require_same_route(run, shoot)
    return shoot, verdict


def judge(run: Run, shoot: Obj) -> Verdict:
    """Why the shoot must go. Ends the pass if it need not."""
    verdict = shoot_survey(run.policy, run.params(RetireParams).now).judge(shoot, run.now())
    assert verdict, "every shoot gets a verdict"
    if not verdict.delete:
        raise spare(run, shoot, verdict)
    run.data["why"] = verdict.reason
    return verdict


def require_same_route(run: Run, shoot: Obj) -> None:
    if routing(shoot) != routing(run.data["shoot"]) and not terminating(shoot):
        why = Verdict(False, "kyma.changed", "its runtime id or account has just changed", run.now() + 1)
        take_back(run, shoot, why, stages=False)
        raise run.keep(shoot, why)


def spare(run: Run, shoot: Obj, why: Verdict) -> Withheld:
    """Raise this to end the pass with the shoot as it was before we touched it."""
    take_back(run, shoot, why, stages=True)
    return run.keep(shoot, why)


def read_shoot(run: Run) -> Obj:
    try:
        return run.read(SHOOT)
    except Withheld as absence:
        raise departure(run, absence) from None


def departure(run: Run, absence: Withheld) -> Withheld:
    """Once we have asked for its deletion, a shoot that is no longer there counts as deleted."""
    deleted = Withheld(run.job.result(Outcome.DELETED, run.data.get("why", "seen gone")))
    return deleted if run.data.get("asked") else absence


def take_back(run: Run, shoot: Obj, why: Verdict, *, stages: bool) -> None:
    """Withdraws our confirmation and, with `stages`, our warning and hibernation."""
    if terminating(shoot) or run.guard.dry_run:
        return
    if changes := withdrawal(shoot):
        shoot = run.guard.undo(run.cluster, SHOOT, shoot, changes, "withdraw", why)
    if stages and (changes := unstaging(shoot, run.now())):
        run.guard.undo(run.cluster, SHOOT, shoot, changes, "unstage", why)
