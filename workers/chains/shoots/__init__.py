"""The chain of `shoot.retire`: check a shoot, choose its route, stage it, have it deleted, and wait until it is gone.

    check ─> route ─> stage ─┬─> confirm ─────> delete ─┬─> wait     directly
                             └─> deprovision ─> poll ───┘            through Kyma

Each shoot has a job of its own. A stage ends the pass, and when the stage is over, the chain runs again from `check`.
If the job fails for good, is cancelled or is called off by the policy, `withdraw` takes back what the other steps have
written on the shoot.

This module has the steps. `verdicts` reads and judges the shoot, which each step does anew before it writes. `kyma`
does the work of the steps that deal with Kyma. Many functions here return either a value or a `Rest`. A `Rest` means
that the step is over, and the caller returns it as it is.
"""

from dataclasses import replace

from deadhead.base.errors import Conflict, Gone, Permanent
from deadhead.base.times import format_time, parse_time
from deadhead.features.shoots.confirmation import (
    DUAL_APPROVAL_REFUSAL,
    confirmation_patch,
    has_anything_to_take_back,
    is_confirmed,
)
from deadhead.features.shoots.gardener import deletion_failed, describe_deletion, wait_for_key_rotation
from deadhead.features.shoots.kyma.marks import outline
from deadhead.features.shoots.kyma.records import Phase
from deadhead.features.shoots.stages import RetirementStage, current_stage
from deadhead.kube.mark_keys import HIBERNATED_AT, WARNED_FOR
from deadhead.kube.objects import SHOOT, Obj, annotations, proves_gone, terminating
from deadhead.ledger.queue.job import State
from deadhead.safety.proposal import Stage
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome, Verdict
from workers.chains.shoots import kyma
from workers.chains.shoots.verdicts import (
    Retirement,
    StaleShoot,
    decide,
    deleted_if_asked,
    done_as_deleted,
    judge,
    read_stale_shoot,
    scope,
    take_back,
)
from workers.deletion.find import leave_to_its_record
from workers.deletion.verify import report_not_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, RequeueAfter, Rest
from workers.engine.step import ends_if_denied, step
from workers.guard import WriteDenied


@step("shoot.check", Retirement)
@ends_if_denied
def check(ctx: Context[Retirement]) -> Next:
    """Judge the shoot, and skip ahead if its deletion is already under way. An event without a name is a sweep."""
    if not ctx.event.name:
        return _sweep(ctx)
    shoot = kyma.read_shoot_or_outline(ctx)
    if isinstance(shoot, Done):
        return shoot

    # If Kyma has accepted every target, only the waiting is left.
    deprovisioning = kyma.load_deprovisioning(ctx)
    if deprovisioning and not deprovisioning.targets_in(Phase.NEW, Phase.FAILED):
        return Continue(poll)

    if ctx.guard.dry_run and (decision := scope(ctx).decide(ctx.decider, ctx.cluster, shoot)):
        # In a dry run this always raises, and so ends the step with what would happen.
        ctx.guard.check(ctx.cluster, decision)

    # A deletion that this job has asked for is followed to its end, even if the rules would keep the shoot by now.
    is_leaving = terminating(shoot) and not deprovisioning
    if not (is_leaving and ctx.data.asked):
        stale = judge(ctx, shoot)
        if isinstance(stale, Rest):
            return stale

    ctx.data.shoot = outline(shoot)
    if is_leaving:
        return Continue(wait)
    if _policy_has_no_kyma(ctx):
        # There is no service to ask, so choosing the route needs no task of its own.
        return kyma.choose_route(ctx)
    return Continue()


@step("shoot.route", Retirement)
@ends_if_denied
def route(ctx: Context[Retirement]) -> Next:
    """Look the shoot up in Kyma. This is a step of its own, so that it has its own retries."""
    return kyma.choose_route(ctx)


@step("shoot.stage", Retirement)
@ends_if_denied
def stage(ctx: Context[Retirement]) -> Next:
    """Warn or hibernate the shoot, and end the pass until that stage is over. Go on once no stage is left."""
    stale = read_stale_shoot(ctx)
    if isinstance(stale, Rest):
        return stale
    shoot, verdict = stale
    if terminating(shoot):
        return Continue(wait)
    current = current_stage(shoot, verdict, ctx.now())
    if not current:
        return Continue()

    if current.patch:
        # After a final refusal, a sweep must not put the shoot through all of its stages again.
        if ctx.job.progress.refused and ctx.data.refusal:
            raise Permanent(ctx.data.refusal)
        if current.hibernates and (waiting := wait_for_key_rotation(shoot, ctx.now())):
            return ctx.end_as_kept(shoot, waiting)
        if ctx.data.kyma:
            verdict = replace(verdict, reason=ctx.data.kyma.add_route_to(verdict.reason))
        decision = decide(ctx, shoot, verdict, Stage(current.name))
        if isinstance(decision, Rest):
            return decision
        # This is noted first, since a patch whose answer is lost may have worked.
        ctx.data.must_announce_stage = True
        if ending := kyma.begin_stage(ctx, decision, current.patch):
            return ending

    # A worker that has crashed may have begun the stage, and has stored nothing about that.
    if ctx.data.must_announce_stage or ctx.job.progress.crashes:
        _announce_stage(ctx, shoot, verdict, current)

    # The shoot was read before the stage was written on it, so it lacks the announced time that its record needs.
    new_annotations = annotations(shoot) | {WARNED_FOR: format_time(current.deletion_at)}
    staged_shoot = shoot | {"metadata": shoot["metadata"] | {"annotations": new_annotations}}
    return ctx.end_as_kept(staged_shoot, current.verdict_while_it_lasts(verdict))


@step("shoot.confirm", Retirement)
@ends_if_denied
def confirm(ctx: Context[Retirement]) -> Next:
    """Set the annotation without which Gardener refuses a deletion."""
    stale = _ensure_confirmed(ctx)
    return stale if isinstance(stale, Rest) else Continue()


@step("shoot.delete", Retirement, backoff="2s")
@ends_if_denied
def delete(ctx: Context[Retirement]) -> Next:
    """Delete the shoot directly. Confirm it again first, if the confirmation has been removed since the last step."""
    stale = _ensure_confirmed(ctx)
    if isinstance(stale, Rest):
        return stale
    shoot, verdict = stale
    if terminating(shoot):
        return Continue()
    decision = decide(ctx, shoot, verdict)
    if isinstance(decision, Rest):
        return decision

    # A call that times out may have worked, so it counts as made unless it is clearly refused.
    asked_before = ctx.data.asked
    ctx.data.asked = True
    try:
        reply = ctx.guard.delete(ctx.cluster, SHOOT, decision)
    except (Conflict, Gone, Permanent, WriteDenied) as refusal:
        ctx.data.asked = asked_before
        if isinstance(refusal, WriteDenied):
            # The guard may hold the deletion for a long time, and the shoot must not stay confirmed meanwhile.
            take_back(ctx, shoot, Verdict(delete=False, rule="shoot.withheld", reason=str(refusal)), stages=False)
        if DUAL_APPROVAL_REFUSAL not in str(refusal):
            raise
        command = f"kubectl delete shoot {ctx.event.name} -n {ctx.event.namespace}"
        reason = f"confirmed; dual approval applies, so a second person must run `{command}`"
        return ctx.end_as_denied(WriteDenied(ctx.result(shoot, Outcome.HELD, reason, verdict), decision))
    return done_as_deleted(ctx) if proves_gone(reply, shoot["metadata"]["uid"]) else Continue()


@step("shoot.deprovision", Retirement, backoff="2s")
@ends_if_denied
def deprovision(ctx: Context[Retirement]) -> Next:
    """Ask Kyma to remove each instance, Runtime or runtime of the shoot."""
    return kyma.start_operations(ctx)


@step("shoot.poll", Retirement, attempts=20, backoff="2s", only_observes=True)
def poll(ctx: Context[Retirement]) -> Next:
    """Follow Kyma's operations. One that has failed fails the job only once all the others have ended."""
    unfinished = kyma.poll_operations(ctx)
    if isinstance(unfinished, Continue | Rest):
        return unfinished
    if not unfinished.targets_in(Phase.NEW, Phase.RUNNING):
        raise Permanent(unfinished.describe(Phase.FAILED))
    return _keep_waiting(ctx, unfinished.since, unfinished.describe_unfinished())


@step("shoot.wait", Retirement, attempts=20, backoff="2s", only_observes=True)
def wait(ctx: Context[Retirement]) -> Next:
    """Wait until the shoot is gone from the garden."""
    ctx.data.asked = True
    shoot = deleted_if_asked(ctx, ctx.read(SHOOT))
    if isinstance(shoot, Done):
        return shoot
    # Kyma may report success before the shoot has a deletionTimestamp.
    ctx.data.since = parse_time(shoot["metadata"].get("deletionTimestamp")) or ctx.data.since or ctx.now()
    return _keep_waiting(ctx, ctx.data.since, describe_deletion(shoot), stuck_at_once=deletion_failed(shoot))


@step("shoot.withdraw", Retirement)
@ends_if_denied
def withdraw(ctx: Context[Retirement]) -> Next:
    """Take back what was written on the shoot, when the job is parked, cancelled or called off.

    The confirmation always goes. A job that has only run out of attempts keeps its stages. Any parked job keeps its
    approval, as the job may be retried.
    """
    shoot = ctx.cluster.get(SHOOT, ctx.event.namespace, ctx.event.name or "")
    if not shoot or ctx.event.uid not in (None, shoot["metadata"]["uid"]):
        return Done()

    progress = ctx.job.progress
    ends_for_good = progress.closing is not State.PARKED
    verdict = Verdict(delete=False, rule=f"job.{progress.closing}", reason=ctx.job.summary.reason)
    if progress.refused and HIBERNATED_AT in annotations(shoot):
        ctx.data.refusal = f"{verdict.reason}; its stages are taken back, and `deadhead retry` starts them again"
    if waiting := take_back(ctx, shoot, verdict, stages=ends_for_good or progress.refused):
        return RequeueAfter(problem=waiting.reason)

    if ends_for_good and not ctx.guard.dry_run:
        ctx.recorder.rescued(shoot)
        # If Kyma has reported success and the shoot is still there, the next pass must choose a route afresh.
        deprovisioning = kyma.load_deprovisioning(ctx)
        if deprovisioning and deprovisioning.finished:
            kyma.drop_deprovisioning(ctx, deprovisioning)
    return Done()


def _policy_has_no_kyma(ctx: Context[Retirement]) -> bool:
    return not switched_on(ctx.policy.shoots).kyma


def _needs_no_stage(ctx: Context[Retirement]) -> bool:
    """Tell whether the rules call for no stage, or the stages are over because Kyma has already been asked."""
    return not ctx.data.needs_stages or kyma.load_deprovisioning(ctx) is not None


def _goes_through_kyma(ctx: Context[Retirement]) -> bool:
    return ctx.data.kyma is not None


def _goes_directly(ctx: Context[Retirement]) -> bool:
    return ctx.data.kyma is None


RETIRE = Chain(
    "shoot.retire",
    check.may_branch(poll, wait),
    route.skip_if(_policy_has_no_kyma),
    stage.skip_if(_needs_no_stage).may_branch(wait),
    confirm.skip_if(_goes_through_kyma),
    delete.skip_if(_goes_through_kyma),
    deprovision.skip_if(_goes_directly),
    poll.skip_if(_goes_directly),
    wait,
    undo=withdraw,
)


def _announce_stage(ctx: Context[Retirement], shoot: Obj, verdict: Verdict, current: RetirementStage) -> None:
    """Give the notice that tells the shoot's owner of the stage, and of the time of the deletion."""
    warn_for = verdict.warn_for if current.name == "warn" else 0
    announced = replace(current.verdict_while_it_lasts(verdict), warn_for=warn_for)
    announced = ctx.decider.on_schedule(ctx.event.action, ctx.cluster, announced)
    decision = ctx.decide(shoot, verdict, Stage.WARN)
    notice = ctx.guard.notices.draft(ctx.cluster, decision, current.topic, announced)
    ctx.guard.notices.ready.append(notice)


def _keep_waiting(ctx: Context[Retirement], since: float, details: str, stuck_at_once: bool = False) -> Next:
    """Report the shoot as deleting, or as stuck after `stuckAfter`. A dry run reports that once, and does not wait."""
    time_limit = 0 if stuck_at_once else switched_on(ctx.policy.shoots).stuck_after
    deleting = ctx.job.result(Outcome.DELETING, "").model_copy(update={"rule": ctx.data.rule or None})
    ending = report_not_gone(ctx, deleting, since, time_limit, details)
    return Done() if ctx.guard.dry_run else ending


def _ensure_confirmed(ctx: Context[Retirement]) -> StaleShoot | Rest:
    """Read and judge the shoot, and confirm its deletion unless someone has. Return the shoot as it is afterwards."""
    stale = read_stale_shoot(ctx)
    if isinstance(stale, Rest):
        return stale
    shoot, verdict = stale
    if terminating(shoot) or is_confirmed(shoot):
        return stale
    decision = decide(ctx, shoot, verdict)
    if isinstance(decision, Rest):
        return decision
    confirmed_shoot = ctx.guard.prepare(ctx.cluster, SHOOT, decision, confirmation_patch(shoot), "confirm")
    return StaleShoot(confirmed_shoot, verdict)


def _sweep(ctx: Context[Retirement]) -> Next:
    """Start a job for each shoot that is stale, or has something to take back. Only record the other shoots.

    Each gets a job of its own, since one deletion may take an hour, and may fail without failing the others.
    """
    shoots = scope(ctx)
    listed_uids = set()
    with ctx.recorder.sweeping(shoots, ctx.event.namespace):
        for shoot in shoots.list_objects(ctx.cluster, ctx.event.namespace):
            listed_uids.add(shoot["metadata"]["uid"])
            verdict = ctx.judge(shoots, shoot)
            if verdict and not verdict.delete and not has_anything_to_take_back(shoot):
                leave_to_its_record(ctx, shoot, verdict)
            else:
                ctx.children.start(shoots.event_for(ctx.job.cluster, shoot))
    for event in kyma.events_of_vanished_shoots(ctx, listed_uids):
        ctx.children.start(event)
    return Done()
