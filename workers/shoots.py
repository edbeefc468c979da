"""shoot.retire: check, stage, confirm, delete, and wait until the shoot is gone."""

from deadhead.actions import RetireParams
from deadhead.errors import Conflict, Gone, Permanent
from deadhead.gardener import shoots as rules
from deadhead.gardener.shoots import SHOOT
from deadhead.gardener.stages import current_stage
from deadhead.guard import Withheld
from deadhead.kube.objects import Obj, annotations, terminating
from deadhead.ledger.job import State
from deadhead.outcomes import Outcome, Verdict
from deadhead.surveys import shoot_survey
from deadhead.times import MINUTE, format_duration, parse_time
from workers.chain import Chain, Next, Poll, Proceed, Rest, step
from workers.retirement import doomed_shoot, read_shoot, take_back
from workers.run import Run

STUCK_RECHECK = 10 * MINUTE


@step("shoot.check", attempts=8, backoff="1s")
def check(run: Run) -> Next:
    if not run.event.name:
        return _sweep(run)
    shoot, verdict = doomed_shoot(run)
    if terminating(shoot):
        return Proceed(wait)
    if any(name.endswith("kyma-project.io/runtime-id") for name in annotations(shoot)):
        raise run.keep(shoot, Verdict(False, "kyma", "Kyma manages it, and no route is set"))
    assert run.policy.shoots
    stage = None if run.params(RetireParams).now else current_stage(shoot, run.policy.shoots, run.now())
    if stage is None:
        return Proceed()
    if stage.changes:
        run.guard.prepare(run.cluster, SHOOT, shoot, stage.changes, stage.name, verdict)
    raise run.keep(shoot, Verdict(False, f"shoot.{stage.name}", f"{verdict.reason}; {stage}", stage.until))


@step("shoot.confirm", attempts=8, backoff="1s")
def confirm(run: Run) -> Next:
    _confirmed_shoot(run)
    return Proceed()


@step("shoot.delete", attempts=8, backoff="2s")
def delete(run: Run) -> Next:
    shoot, verdict = _confirmed_shoot(run)
    if terminating(shoot):
        return Proceed()
    asked_before, run.data["asked"] = run.data.get("asked"), True  # A call that times out may have worked.
    try:
        run.guard.delete(run.cluster, SHOOT, shoot, verdict)
    except (Conflict, Gone, Permanent, Withheld) as refusal:
        run.data["asked"] = asked_before
        if isinstance(refusal, Withheld):
            take_back(run, shoot, Verdict(False, "shoot.withheld", str(refusal)), stages=False)
        if rules.DUAL_APPROVAL_REFUSAL not in str(refusal):
            raise
        command = f"kubectl delete shoot {run.event.name} -n {run.event.namespace}"
        run.report(shoot, Outcome.HELD, f"confirmed; dual approval applies, so a second person must run `{command}`")
        return Rest(State.HELD)
    return Proceed()


@step("shoot.wait", attempts=20, backoff="2s")
def wait(run: Run) -> Next:
    run.data["asked"] = True
    shoot = read_shoot(run)
    assert run.policy.shoots
    since = parse_time(shoot["metadata"].get("deletionTimestamp")) or run.data.setdefault("since", run.now())
    waited = run.now() - since
    if waited > run.policy.shoots.stuck_after or rules.deletion_failed(shoot):
        run.report(shoot, Outcome.STUCK, f"not gone after {format_duration(waited)}; {rules.describe_deletion(shoot)}")
        return Rest(State.STUCK, run.now() + STUCK_RECHECK)
    run.report(shoot, Outcome.DELETING, rules.describe_deletion(shoot))
    return Rest() if run.guard.dry_run else Poll()


@step("shoot.withdraw", attempts=8, backoff="1s")
def withdraw(run: Run) -> Next:
    shoot = run.cluster.get(SHOOT, run.event.namespace, run.event.name or "")
    if shoot and run.event.uid in (None, shoot["metadata"]["uid"]):
        cancelled = run.job.closing is State.CANCELLED
        take_back(run, shoot, Verdict(False, f"job.{run.job.closing}", run.job.reason), stages=cancelled)
        if cancelled:
            run.ledger.shelves.approvals.drop(shoot["metadata"]["uid"])
    return Rest()


Chain("shoot.retire", check, confirm, delete, wait, undo=withdraw)


def _confirmed_shoot(run: Run) -> tuple[Obj, Verdict]:
    shoot, verdict = doomed_shoot(run)
    if not terminating(shoot) and not rules.confirmed(shoot):
        shoot = run.guard.prepare(run.cluster, SHOOT, shoot, rules.confirmation(shoot), "confirm", verdict)
    return shoot, verdict


def _sweep(run: Run) -> Next:
    """Each shoot gets a job of its own, as one may take an hour and fail by itself."""
    survey = shoot_survey(run.policy)
    for shoot in survey.objects(run.cluster, run.event.namespace):
        event, verdict = survey.event(run.job.cluster, shoot), survey.judge(shoot, run.now())
        if verdict and not verdict.delete and not rules.bears_our_marks(shoot):
            run.start_at(event, shoot, verdict)
        else:
            run.start(event)
    return Rest()
