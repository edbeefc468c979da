"""The Kyma steps of shoot.retire. Their memory is one record for each shoot UID, which all jobs share.

The record is stored before the first call and again after each answer. So a call whose answer was lost is made
again, and the service names the same operation; and no instance is forgotten when the shoot vanishes.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from deadhead.base.errors import Gone, Permanent, Transient
from deadhead.base.times import format_time
from deadhead.features.shoots.kyma.marks import account
from deadhead.features.shoots.kyma.provisioner import Unknown
from deadhead.features.shoots.kyma.records import Deprovisioning, Phase, Route, Target
from deadhead.features.shoots.kyma.router import Router
from deadhead.features.shoots.kyma.runtimes import RUNTIME, stands_for
from deadhead.kube.objects import SHOOT, Obj, terminating
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.storage import LIFETIME
from deadhead.safety.decision import Decision
from deadhead.schema.events import Event
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome, Verdict
from workers.chains.shoots.verdicts import VANISHED, Retirement, decided, departed, judge, rerouted, spare
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, Rest
from workers.guard import WriteDenied, services


def recall(ctx: Context[Retirement], uid: str | None = None) -> Deprovisioning | None:
    uid = uid or ctx.event.uid or ctx.job.memory.uid
    stored = ctx.blobs.operations.get(uid) if uid else None
    return Deprovisioning.model_validate(stored) if stored else None


def forget(ctx: Context[Retirement], work: Deprovisioning) -> None:
    if not ctx.guard.dry_run:
        ctx.blobs.operations.drop(work.shoot["metadata"]["uid"])


def shoot_or_outline(ctx: Context[Retirement]) -> Obj | Done:
    """The shoot, or what is remembered of it if it has vanished with its deprovisioning unfinished."""
    found = ctx.read(SHOOT)
    if not (isinstance(found, Done) and found.result and (work := recall(ctx)) and not work.finished):
        return departed(ctx, found)
    if found.result.outcome is Outcome.GONE:
        gone = {"deletionTimestamp": format_time(work.since), "resourceVersion": VANISHED}
        return work.shoot | {"metadata": work.shoot["metadata"] | gone}
    # What is left in Kyma may stand for the newcomer now.
    return ctx.done(Outcome.REPLACED, f"{found.result.reason}; {work.describe(Phase.NEW, Phase.RUNNING, Phase.FAILED)}")


def choose_route(ctx: Context[Retirement]) -> Next:
    router, shoot, earlier = Router(ctx.snapshot, ctx.now()), ctx.data.shoot, recall(ctx)
    if earlier and not (earlier.begun or terminating(shoot)):
        forget(ctx, earlier)
        earlier = None
    found = router.route_again(earlier) if earlier else router.route(shoot)
    if isinstance(found, Verdict):
        return spare(ctx, shoot_or_outline(ctx), found)
    if found and earlier:
        _remember(ctx, found)
    ctx.data.kyma = found
    return Continue()


def begin_stage(ctx: Context[Retirement], decision: Decision, changes: Obj) -> Rest | None:
    """Never for a deletion that the Provisioner cannot make. It stores every call, so the guard admits that too."""
    shoot, why = decision.obj, decision.verdict
    work, look_up = ctx.data.kyma, None
    if work and work.route is Route.RUNTIME and why.delete:
        ctx.guard.require_enforcing(Router(ctx.snapshot, ctx.now()).control_plane, shoot, why)
    if work and work.route is Route.PROVISIONER:
        look_up = partial(
            Router(ctx.snapshot, ctx.now()).provisioner.last_operation, work.targets[0].id, account(shoot)
        )
    try:
        ctx.guard.prepare(ctx.cluster, SHOOT, decision, changes, str(decision.proposal.stage), look_up)
    except Unknown:
        assert work
        return _unknown_to_the_provisioner(ctx, shoot, work)
    return None


def ask(ctx: Context[Retirement]) -> Next:
    """Asks for each target that has no operation yet. One that fails does not keep the others from being asked for."""
    work, setbacks = recall(ctx) or ctx.data.kyma, []
    assert work, "only a shoot with a route through Kyma comes here"
    work = work.model_copy(deep=True)
    for target in work.having(Phase.NEW):
        if isinstance(found := judge(ctx, shoot_or_outline(ctx)), Rest):
            return found
        if terminating(found.shoot) and not work.since:
            return Continue()  # Someone else came first.
        if not work.begun and (again := rerouted(ctx, found.shoot)):
            return again
        ctx.data.why = work.why = work.explain(found.why.reason)
        if isinstance(decision := decided(ctx, found.shoot, replace(found.why, reason=work.why)), Rest):
            return decision
        try:
            _ask_for(ctx, decision, work, target)
        except Unknown:
            return _unknown_to_the_provisioner(ctx, found.shoot, work)
        except WriteDenied as denial:
            about = "" if denial.result.kind == SHOOT.kind else f"{denial.result.subject} stands for it: "
            result = ctx.result(found.shoot, denial.result.outcome, f"{about}{denial}", found.why)
            result = result.model_copy(update=denial.result.model_dump(include={"cause", "remedy", "due"}))
            on_the_shoot = denial.decision and replace(denial.decision, obj=found.shoot)
            # Only a job can find what is left in Kyma once the shoot has vanished, so work that has begun keeps it.
            by_the_decision = denial.by_the_decision and not work.begun
            return ctx.denied(replace(denial, result=result, decision=on_the_shoot, by_the_decision=by_the_decision))
        except Permanent as refusal:
            target.phase, target.words = Phase.FAILED, str(refusal)
            _remember(ctx, work)
        except Transient as setback:
            setbacks.append(Transient(f"{work.name(target)}: {setback}", setback.retry_after))
    if setbacks:
        raise max(setbacks, key=lambda each: each.retry_after)
    return Continue()


def follow(ctx: Context[Retirement]) -> Deprovisioning | Continue | Rest:
    """The deprovisioning, with the latest word on each running operation, until it is finished."""
    if not (work := recall(ctx)):
        return Continue()
    ctx.data.why, router = work.why, Router(ctx.snapshot, ctx.now())
    for target in [] if ctx.guard.dry_run else work.having(Phase.RUNNING):
        progress = router.progress(work, target)
        target.phase, target.words = progress.phase, progress.words
        if target.phase is not Phase.RUNNING:
            _remember(ctx, work)
    if work.finished and not work.begun:
        forget(ctx, work)
        ctx.data.asked = True  # A call whose answer was lost may have done it all.
        if isinstance(shoot := shoot_or_outline(ctx), Done):
            return shoot
        if not terminating(shoot):
            return ctx.kept(shoot, Verdict(False, "kyma.nothing-left", "Kyma had nothing left to deprovision for it"))
    return Continue() if work.finished else work


def left_behind(ctx: Context[Retirement], listed: set[str]) -> Iterator[Event]:
    """The events of unfinished deprovisionings whose shoots a sweep no longer finds among the `listed` UIDs."""
    if not switched_on(ctx.policy.shoots).kyma or ctx.guard.dry_run:
        return
    for job in ctx.children.siblings(*(state for state in State if not state.ended and state is not State.SLEEPING)):
        uid = job.event.uid or job.memory.uid
        if ctx.event.namespace in (None, job.event.namespace) and uid and uid not in listed and recall(ctx, uid):
            yield job.event


def _ask_for(ctx: Context[Retirement], decision: Decision, work: Deprovisioning, target: Target) -> None:
    router = Router(ctx.snapshot, ctx.now())
    if work.route is Route.RUNTIME:
        operation = _delete_runtime(ctx, router, decision, work, target)
    else:
        service, first = router.broker if work.route is Route.BROKER else router.provisioner, partial(_asked, ctx, work)
        operation = services.deprovision(ctx.guard, ctx.cluster, decision, service, target, first)
    target.operation, target.phase = operation, Phase.RUNNING if operation else Phase.SUCCEEDED
    _asked(ctx, work)


def _delete_runtime(
    ctx: Context[Retirement], router: Router, on_the_shoot: Decision, work: Deprovisioning, target: Target
) -> str:
    """The Runtime's UID, which serves as the operation's id. Empty if there is no such Runtime any more."""
    ctx.guard.check(ctx.cluster, on_the_shoot)
    runtime = router.runtime(target)
    if runtime is None or not stands_for(runtime, work.shoot):
        return ""
    if not terminating(runtime):
        # The approval and the warning are the shoot's.
        why = replace(on_the_shoot.verdict, approval=False, warn_for=0)
        decision = ctx.decider.decide(ctx.event.action, router.control_plane, runtime, why)
        try:
            ctx.guard.delete(router.control_plane, RUNTIME, decision, on_the_shoot, first=partial(_asked, ctx, work))
        except Gone:
            return ""
    return str(runtime["metadata"]["uid"])


def _asked(ctx: Context[Retirement], work: Deprovisioning) -> None:
    work.since = ctx.now()
    _remember(ctx, work)


def _remember(ctx: Context[Retirement], work: Deprovisioning) -> None:
    if not ctx.guard.dry_run:
        ctx.blobs.operations.put(work.shoot["metadata"]["uid"], work.model_dump(mode="json"), LIFETIME)


def _unknown_to_the_provisioner(ctx: Context[Retirement], shoot: Obj, work: Deprovisioning) -> Rest:
    forget(ctx, work)
    reason = f"Kyma manages it, and the Provisioner does not know {work.name(work.targets[0])}"
    return spare(ctx, shoot, Verdict(False, "kyma.unknown", reason))
