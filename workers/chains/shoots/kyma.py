"""The work of the steps of `shoot.retire` that deal with Kyma.

Their memory is one `Deprovisioning` for each shoot UID, which is stored in Redis and shared by all jobs. It is stored
before the first call, and again after each answer. So a call whose answer was lost is made again, and the service then
names the same operation.

A shoot can have several instances, and vanishes as soon as the first of them is deprovisioned. The stored outline then
stands in for the shoot, so that the other instances are not forgotten.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from deadhead.base.errors import Gone, Permanent, Transient
from deadhead.base.times import format_time
from deadhead.features.shoots.kyma.marks import account
from deadhead.features.shoots.kyma.provisioner import UnknownToProvisioner
from deadhead.features.shoots.kyma.records import Deprovisioning, KymaRoute, KymaTarget, Phase
from deadhead.features.shoots.kyma.router import Router
from deadhead.features.shoots.kyma.runtimes import RUNTIME, stands_for
from deadhead.kube.objects import SHOOT, Obj, terminating
from deadhead.ledger.queue.job import OPEN_LIFETIME, State
from deadhead.safety.decision import Decision
from deadhead.schema.events import Event
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome, Verdict
from workers.chains.shoots.verdicts import (
    VANISHED,
    Retirement,
    StaleShoot,
    decide,
    deleted_if_asked,
    judge,
    restart_if_route_changed,
    spare,
)
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, Rest
from workers.guard import WriteDenied, services


def load_deprovisioning(ctx: Context[Retirement], uid: str | None = None) -> Deprovisioning | None:
    """Read the stored deprovisioning of the job's shoot, or of the shoot with this UID."""
    uid = uid or ctx.event.uid or ctx.job.memory.uid
    stored = ctx.blobs.operations.get(uid) if uid else None
    return Deprovisioning.model_validate(stored) if stored else None


def drop_deprovisioning(ctx: Context[Retirement], deprovisioning: Deprovisioning) -> None:
    """Forget a deprovisioning, so that the next pass chooses a route afresh. A dry run changes nothing."""
    if not ctx.guard.dry_run:
        uid = deprovisioning.shoot["metadata"]["uid"]
        ctx.write_under_lease(lambda pipe: ctx.blobs.operations.drop(uid, pipe=pipe))


def _store(ctx: Context[Retirement], deprovisioning: Deprovisioning) -> None:
    if not ctx.guard.dry_run:
        uid = deprovisioning.shoot["metadata"]["uid"]
        stored = deprovisioning.model_dump(mode="json")
        ctx.write_under_lease(partial(ctx.blobs.operations.put, uid, stored, OPEN_LIFETIME))


def _store_as_asked_now(ctx: Context[Retirement], deprovisioning: Deprovisioning) -> None:
    deprovisioning.since = ctx.now()
    _store(ctx, deprovisioning)


def read_shoot_or_outline(ctx: Context[Retirement]) -> Obj | Done:
    """Read the shoot. If it has vanished with its deprovisioning unfinished, return its stored outline instead."""
    shoot = ctx.read(SHOOT)
    if not isinstance(shoot, Done) or not shoot.result:
        return deleted_if_asked(ctx, shoot)
    deprovisioning = load_deprovisioning(ctx)
    if not deprovisioning or deprovisioning.finished:
        return deleted_if_asked(ctx, shoot)

    if shoot.result.outcome is Outcome.GONE:
        outline = deprovisioning.shoot
        as_terminating = {"deletionTimestamp": format_time(deprovisioning.since), "resourceVersion": VANISHED}
        return outline | {"metadata": outline["metadata"] | as_terminating}
    # Another shoot has taken the name, and what is left in Kyma may stand for that one now.
    return ctx.done(Outcome.REPLACED, f"{shoot.result.reason}; {deprovisioning.describe_unfinished()}")


def choose_route(ctx: Context[Retirement]) -> Next:
    """Put the shoot's route into the step data, or end the step if Kyma's records show that the shoot must stay."""
    router = Router(ctx.snapshot, ctx.now())
    shoot = ctx.data.shoot
    earlier = load_deprovisioning(ctx)
    if earlier and not earlier.begun and not terminating(shoot):
        # The earlier attempt has had no visible effect, so it does not bind this one to its route.
        drop_deprovisioning(ctx, earlier)
        earlier = None

    chosen = router.resume(earlier) if earlier else router.route(shoot)
    if isinstance(chosen, Verdict):
        return spare(ctx, read_shoot_or_outline(ctx), chosen)
    if chosen and earlier:
        _store(ctx, chosen)
    ctx.data.kyma = chosen
    return Continue()


def begin_stage(ctx: Context[Retirement], decision: Decision, patch: Obj) -> Rest | None:
    """Write a stage on the shoot, but not if the deletion that it leads to could never be made.

    Return an ending if the shoot is kept instead.
    """
    shoot = decision.obj
    deprovisioning = ctx.data.kyma
    if deprovisioning and deprovisioning.route is KymaRoute.RUNTIME and decision.verdict.delete:
        control_plane = Router(ctx.snapshot, ctx.now()).control_plane
        ctx.guard.require_enforcing(control_plane, shoot, decision.verdict)

    # The Provisioner must know the runtime. It stores every call, so the guard makes this one only with a permit.
    look_up_runtime = None
    if deprovisioning and deprovisioning.route is KymaRoute.PROVISIONER:
        provisioner = Router(ctx.snapshot, ctx.now()).provisioner
        look_up_runtime = partial(provisioner.last_operation, deprovisioning.targets[0].id, account(shoot))

    try:
        ctx.guard.prepare(ctx.cluster, SHOOT, decision, patch, str(decision.proposal.stage), look_up_runtime)
    except UnknownToProvisioner:
        assert deprovisioning
        return _spare_as_unknown(ctx, shoot, deprovisioning)
    return None


def start_operations(ctx: Context[Retirement]) -> Next:
    """Ask Kyma to remove each target that has no operation yet. A target that fails does not hold up the others."""
    chosen = load_deprovisioning(ctx) or ctx.data.kyma
    assert chosen, "only a shoot with a route through Kyma comes here"
    deprovisioning = chosen.model_copy(deep=True)

    transient_errors = []
    for target in deprovisioning.targets_in(Phase.NEW):
        # Each call is a deletion, so the shoot is read, judged and decided on before each.
        stale = judge(ctx, read_shoot_or_outline(ctx))
        if isinstance(stale, Rest):
            return stale
        if terminating(stale.shoot) and not deprovisioning.since:
            # Someone else has deleted the shoot before Deadhead has asked for anything.
            return Continue()
        if not deprovisioning.begun and (restart := restart_if_route_changed(ctx, stale.shoot)):
            return restart
        reason = deprovisioning.add_route_to(stale.verdict.reason)
        ctx.data.reason = reason
        deprovisioning.why = reason
        decision = decide(ctx, stale.shoot, replace(stale.verdict, reason=reason))
        if isinstance(decision, Rest):
            return decision

        try:
            _start_operation(ctx, decision, deprovisioning, target)
        except UnknownToProvisioner:
            return _spare_as_unknown(ctx, stale.shoot, deprovisioning)
        except WriteDenied as denial:
            return ctx.end_as_denied(_as_denial_of_the_shoot(ctx, denial, stale, deprovisioning))
        except Permanent as refusal:
            target.phase = Phase.FAILED
            target.words = str(refusal)
            _store(ctx, deprovisioning)
        except Transient as error:
            transient_errors.append(Transient(f"{deprovisioning.name_of(target)}: {error}", error.retry_after))

    if transient_errors:
        raise max(transient_errors, key=lambda error: error.retry_after)
    return Continue()


def _as_denial_of_the_shoot(
    ctx: Context[Retirement], denial: WriteDenied, stale: StaleShoot, deprovisioning: Deprovisioning
) -> WriteDenied:
    """Restate a denial, which may be about a Runtime, so that the result and the object record are the shoot's."""
    reason = str(denial)
    if denial.result.kind != SHOOT.kind:
        reason = f"{denial.result.subject} stands for it: {reason}"
    result = ctx.result(stale.shoot, denial.result.outcome, reason, stale.verdict)
    result = result.model_copy(update=denial.result.model_dump(include={"cause", "remedy", "due"}))
    decision = replace(denial.decision, obj=stale.shoot) if denial.decision else None
    # Once the shoot has vanished, only a job can find what is left in Kyma. So once Kyma has been asked, the denial
    # counts as a hold, which keeps the job. A denial by the decision would leave the waiting to the object record.
    by_the_decision = denial.by_the_decision and not deprovisioning.since
    return replace(denial, result=result, decision=decision, by_the_decision=by_the_decision)


def _start_operation(
    ctx: Context[Retirement], decision: Decision, deprovisioning: Deprovisioning, target: KymaTarget
) -> None:
    """Make the route's call for one target. The deprovisioning is stored just before the call, and after it."""
    router = Router(ctx.snapshot, ctx.now())
    if deprovisioning.route is KymaRoute.RUNTIME:
        operation = _delete_runtime(ctx, router, decision, deprovisioning, target)
    else:
        service = router.broker if deprovisioning.route is KymaRoute.BROKER else router.provisioner
        before_the_call = partial(_store_as_asked_now, ctx, deprovisioning)
        operation = services.deprovision(ctx.guard, ctx.cluster, decision, service, target, before_the_call)
    target.operation = operation
    # Without an operation, the target was gone already.
    target.phase = Phase.RUNNING if operation else Phase.SUCCEEDED
    _store_as_asked_now(ctx, deprovisioning)


def _delete_runtime(
    ctx: Context[Retirement],
    router: Router,
    shoot_decision: Decision,
    deprovisioning: Deprovisioning,
    target: KymaTarget,
) -> str:
    """Delete a Runtime. Return its UID, which serves as the operation's id, or "" if there is no such Runtime."""
    ctx.guard.check(ctx.cluster, shoot_decision)
    runtime = router.read_runtime(target)
    if runtime is None or not stands_for(runtime, deprovisioning.shoot):
        return ""
    if not terminating(runtime):
        # The Runtime gets a decision of its own, but the approval and the warning were the shoot's.
        verdict = replace(shoot_decision.verdict, approval=False, warn_for=0)
        decision = ctx.decider.decide(ctx.event.action, router.control_plane, runtime, verdict)
        before_the_call = partial(_store_as_asked_now, ctx, deprovisioning)
        try:
            ctx.guard.delete(router.control_plane, RUNTIME, decision, shoot_decision, first=before_the_call)
        except Gone:
            return ""
    return str(runtime["metadata"]["uid"])


def _spare_as_unknown(ctx: Context[Retirement], shoot: Obj, deprovisioning: Deprovisioning) -> Rest:
    drop_deprovisioning(ctx, deprovisioning)
    runtime = deprovisioning.name_of(deprovisioning.targets[0])
    reason = f"Kyma manages it, and the Provisioner does not know {runtime}"
    return spare(ctx, shoot, Verdict(delete=False, rule="kyma.unknown", reason=reason))


def poll_operations(ctx: Context[Retirement]) -> Deprovisioning | Continue | Rest:
    """Ask once how each running operation is going. Return the deprovisioning if unfinished, or else an ending."""
    deprovisioning = load_deprovisioning(ctx)
    if not deprovisioning:
        return Continue()
    ctx.data.reason = deprovisioning.why
    router = Router(ctx.snapshot, ctx.now())

    # A dry run asks nothing, since the Provisioner stores every call.
    if not ctx.guard.dry_run:
        for target in deprovisioning.targets_in(Phase.RUNNING):
            status = router.progress(deprovisioning, target)
            target.phase = status.phase
            target.words = status.message
            if target.phase is not Phase.RUNNING:
                _store(ctx, deprovisioning)

    if not deprovisioning.finished:
        return deprovisioning
    if not deprovisioning.begun:
        return _after_nothing_was_left(ctx, deprovisioning)
    return Continue()


def _after_nothing_was_left(ctx: Context[Retirement], deprovisioning: Deprovisioning) -> Continue | Rest:
    """End the poll when Kyma has called every target gone, without starting any operation."""
    drop_deprovisioning(ctx, deprovisioning)
    # An earlier call, whose answer was lost, may have done it all.
    ctx.data.asked = True
    shoot = read_shoot_or_outline(ctx)
    if isinstance(shoot, Done):
        return shoot
    if terminating(shoot):
        return Continue()
    reason = "Kyma had nothing left to deprovision for it"
    return ctx.end_as_kept(shoot, Verdict(delete=False, rule="kyma.nothing-left", reason=reason))


def events_of_vanished_shoots(ctx: Context[Retirement], listed_uids: set[str]) -> Iterator[Event]:
    """Yield the event of each unfinished job that has a deprovisioning, and whose shoot a sweep has not listed.

    Such a shoot has vanished and left something in Kyma. Without this, no sweep would wake its job again.
    """
    if not switched_on(ctx.policy.shoots).kyma or ctx.guard.dry_run:
        return
    unfinished_states = [state for state in State if not state.ended and state is not State.SLEEPING]
    for job in ctx.children.siblings(*unfinished_states):
        uid = job.event.uid or job.memory.uid
        is_within_the_sweep = ctx.event.namespace in (None, job.event.namespace)
        if is_within_the_sweep and uid and uid not in listed_uids and load_deprovisioning(ctx, uid):
            yield job.event
