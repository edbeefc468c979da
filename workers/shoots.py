"""shoot.retire: check, route, stage, have the shoot deleted, and wait until it is gone.

check ─> route ─> stage ─┬─> confirm ─────> delete ─┬─> wait     directly
                         └─> deprovision ─> poll ───┘            through Kyma
"""

from deadhead.actions import RetireParams
from deadhead.errors import Conflict, Gone, Permanent
from deadhead.gardener import shoots as rules
from deadhead.gardener.shoots import SHOOT
from deadhead.gardener.stages import current_stage
from deadhead.guard import Withheld
from deadhead.kube.objects import Obj, terminating
from deadhead.kyma.marks import outline
from deadhead.kyma.records import Phase
from deadhead.ledger.job import State
from deadhead.notices import Notice
from deadhead.outcomes import Outcome, Verdict
from deadhead.surveys import shoot_survey
from deadhead.times import format_duration, parse_time
from workers import kyma
from workers.chain import STUCK_RECHECK, Chain, Next, Poll, Proceed, Rest, step
from workers.retirement import doomed_shoot, judge, read_shoot, take_back
from workers.run import Run


@step("shoot.check", attempts=8, backoff="1s")
def check(run: Run) -> Next:
    if not run.event.name:
        return _sweep(run)
    shoot, work = kyma.shoot_or_outline(run), kyma.recall(run)
    if work and not work.having(Phase.NEW, Phase.FAILED):
        return Proceed(poll)
    if run.guard.dry_run:
        survey = shoot_survey(run.policy, run.params(RetireParams).now)
        foreseen = survey.foresee(run.fleet, run.cluster, shoot, run.now())
        assert foreseen
        raise Withheld(foreseen[0], foreseen[1].due)
    judge(run, shoot)
    run.data["shoot"] = outline(shoot)
    if terminating(shoot) and not work:
        return Proceed(wait)
    assert run.policy.shoots
    return Proceed() if run.policy.shoots.kyma else route.work(run)  # With no one to ask, routing needs no task.


@step("shoot.route", attempts=8, backoff="1s")
def route(run: Run) -> Next:
    kyma.choose_route(run)
    assert run.policy.shoots
    staged = run.policy.shoots.warn_for or run.policy.shoots.hibernate_for
    early = run.params(RetireParams).now and run.policy.shoots.allow_early
    return Proceed(stage) if staged and not early and not kyma.recall(run) else _on_its_route(run)


@step("shoot.stage", attempts=8, backoff="1s")
def stage(run: Run) -> Next:
    shoot, verdict = doomed_shoot(run)
    assert run.policy.shoots
    if terminating(shoot):
        return Proceed(wait)
    if not (current := current_stage(shoot, run.policy.shoots, run.now())):
        return _on_its_route(run)
    if current.changes:
        verdict = kyma.begin_stage(run, shoot, current, verdict)
    stop = run.keep(shoot, Verdict(False, f"shoot.{current.name}", f"{verdict.reason}; {current}", current.until))
    # Not tied to the patch, whose answer may be lost: a stage is announced until the job has slept in it.
    if str(current) not in run.job.reason:
        run.guard.notices.append(Notice.about(stop.result, "warned" if current.name == "warn" else "hibernated"))
    raise stop


@step("shoot.confirm", attempts=8, backoff="1s")
def confirm(run: Run) -> Next:
    _confirmed_shoot(run)
    return Proceed()


@step("shoot.delete", attempts=8, backoff="2s")
def delete(run: Run) -> Next:
    shoot, verdict = _confirmed_shoot(run)
    if terminating(shoot):
        return Proceed(wait)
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
    return Proceed(wait)


@step("shoot.deprovision", attempts=8, backoff="2s")
def deprovision(run: Run) -> Next:
    kyma.ask(run)
    return Proceed()


@step("shoot.poll", attempts=20, backoff="2s")
def poll(run: Run) -> Next:
    if not (work := kyma.follow(run)) or work.finished:
        return Proceed()
    if not work.having(Phase.NEW, Phase.RUNNING):
        raise Permanent(work.describe(Phase.FAILED))
    return _not_gone_yet(run, work.since, work.describe(Phase.NEW, Phase.RUNNING, Phase.FAILED))


@step("shoot.wait", attempts=20, backoff="2s")
def wait(run: Run) -> Next:
    run.data["asked"] = True
    shoot = read_shoot(run)
    since = parse_time(shoot["metadata"].get("deletionTimestamp")) or run.data.setdefault("since", run.now())
    return _not_gone_yet(run, since, rules.describe_deletion(shoot), hopeless=rules.deletion_failed(shoot))


@step("shoot.withdraw", attempts=8, backoff="1s")
def withdraw(run: Run) -> Next:
    shoot = run.cluster.get(SHOOT, run.event.namespace, run.event.name or "")
    if shoot and run.event.uid in (None, shoot["metadata"]["uid"]):
        cancelled = run.job.closing is not State.PARKED
        take_back(run, shoot, Verdict(False, f"job.{run.job.closing}", run.job.reason), stages=cancelled)
        if cancelled and not run.guard.dry_run:
            run.ledger.shelves.approvals.drop(shoot["metadata"]["uid"])
            if (work := kyma.recall(run)) and work.finished:
                kyma.forget(run, work)
    return Rest()


Chain("shoot.retire", check, route, stage, confirm, delete, deprovision, poll, wait, undo=withdraw)


def _on_its_route(run: Run) -> Next:
    return Proceed(deprovision if run.data["kyma"] else confirm)


def _not_gone_yet(run: Run, since: float, words: str, hopeless: bool = False) -> Next:
    assert run.policy.shoots
    waited = run.now() - since
    if hopeless or waited > run.policy.shoots.stuck_after:
        run.conclude(Outcome.STUCK, f"not gone after {format_duration(waited)}; {words}")
        return Rest(State.STUCK, run.now() + STUCK_RECHECK)
    run.conclude(Outcome.DELETING, words)
    return Rest() if run.guard.dry_run else Poll()


def _confirmed_shoot(run: Run) -> tuple[Obj, Verdict]:
    shoot, verdict = doomed_shoot(run)
    if not terminating(shoot) and not rules.confirmed(shoot):
        shoot = run.guard.prepare(run.cluster, SHOOT, shoot, rules.confirmation(shoot), "confirm", verdict)
    return shoot, verdict


def _sweep(run: Run) -> Next:
    """Each shoot gets a job of its own, as one may take an hour and fail by itself."""
    survey, listed = shoot_survey(run.policy), set()
    for shoot in survey.objects(run.cluster, run.event.namespace):
        listed.add(shoot["metadata"]["uid"])
        event, verdict = survey.event(run.job.cluster, shoot), survey.judge(shoot, run.now())
        if verdict and not verdict.delete and not rules.bears_our_marks(shoot):
            run.start_at(event, shoot, verdict)
        else:
            run.start(event)
    for event in kyma.left_behind(run, listed):
        run.start(event)
    return Rest()
