"""What people ask about one object without access to its cluster: to postpone, reject or explain it."""

from contextlib import suppress

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable
from deadhead.base.times import format_duration, format_time
from deadhead.features import scopes_about
from deadhead.kube.objects import Obj, Resource, annotations, cache_key, terminating
from deadhead.operations.subjects import Subject
from deadhead.safety.marks import KEEP_UNTIL, REJECTED, KeepMark, rejection_patch, written_rejection
from deadhead.schema.fields import StepData
from deadhead.schema.policy.owners import ExplainParams, PostponeParams
from deadhead.schema.results import Outcome, Verdict
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.step import Done, Next, step
from workers.guard import WriteDenied


@step("object.postpone", StepData)
def postpone(ctx: Context[StepData]) -> Next:
    """Write the postponement on the object. The ledger holds the object until then, also if this step fails."""
    try:
        done = _postpone(ctx)
    except WriteDenied as denial:
        if denial.result.outcome is not Outcome.HELD and not ctx.event.dry_run:  # The policy is in dry run.
            ctx.postponements.settle(ctx.event)
        raise
    if not ctx.event.dry_run:
        written = done.result and done.result.outcome is Outcome.DONE
        ctx.postponements.settle(ctx.event, ctx.job.uid or ctx.event.uid if written else None)
    return done


@step("rejection.write", StepData)
def write_rejection(ctx: Context[StepData]) -> Next:
    """Make the object's annotation say what the ledger does, so that a rejection outlasts the loss of Redis."""
    if isinstance(resource := _resource(ctx, ctx.params(ExplainParams).kind), Done):
        return resource
    if isinstance(obj := ctx.read(resource, metadata_only=True), Done):
        ctx.rejections.forget_if_lifted(ctx.event.uid or "")
        return obj
    words = ctx.rejections.words_of(uid := cache_key(obj))
    if words is None:
        return Done(ctx.result(obj, Outcome.DONE, "no one has rejected its deletion"))
    if (words or None) != written_rejection(obj):
        why = Verdict(False, "owner.rejected", words or "the rejection is lifted")
        ctx.guard.record_wish(ctx.cluster, resource, obj, rejection_patch(obj, words), "annotate", why)
    ctx.rejections.forget_if_lifted(uid)
    return Done(ctx.result(obj, Outcome.DONE, f"annotated {REJECTED}" if words else f"{REJECTED} is removed"))


def _postpone(ctx: Context[StepData]) -> Done:
    params, limit = ctx.params(PostponeParams), ctx.policy.max_postpone
    if params.length > limit:
        return ctx.done(Outcome.FAILED, f"owners.maxPostpone allows at most {format_duration(limit)}")
    if isinstance(resource := _resource(ctx, params.kind), Done):
        return resource
    if isinstance(obj := ctx.read(resource, metadata_only=True), Done):
        return ctx.done(Outcome.FAILED, obj.result.reason if obj.result else "")
    if terminating(obj) or ctx.blobs.operations.get(cache_key(obj)):
        return Done(ctx.result(obj, Outcome.FAILED, "too late: it is already being deleted"))
    reason = _keep_for(ctx, resource, obj, params)
    if not ctx.guard.dry_run:
        ctx.guard.void_decisions(ctx.cluster, resource, obj)
        # Without a watcher, nothing else would take back a shoot's stages, or note the new time.
        for scope in scopes_about(ctx.snapshot, ctx.cluster, resource, []):
            asleep = ctx.result(obj, Outcome.KEPT, reason)
            with suppress(ValueError):  # No event can spell its name, but a sweep will find it.
                ctx.children.start_later(scope.event(ctx.job.cluster, obj), ctx.now(), asleep)
    return Done(ctx.result(obj, Outcome.DONE, reason))


@step("object.explain", StepData, attempts=1)
def explain(ctx: Context[StepData]) -> Next:
    try:
        found = ctx.explain(Subject(ctx.params(ExplainParams).kind, ctx.event.name or "", ctx.event.namespace))
    except InvalidInput as error:
        ctx.findings.errors.append(str(error))
        return Done()
    ctx.findings.details["explanation"] = found.in_json()  # As results, they would count as this job's doing.
    return Done()


POSTPONE, EXPLAIN = Chain("object.postpone", postpone), Chain("object.explain", explain)
WRITE_REJECTION = Chain("rejection.write", write_rejection)


def _resource(ctx: Context[StepData], kind: str) -> Resource | Done:
    """A token's namespaces were checked against the event's, so that must be where the object is."""
    cluster = ctx.cluster
    if not (named := cluster.discovery().named(kind) or cluster.discovery(fresh=True).named(kind)):
        return ctx.done(Outcome.FAILED, f"cluster {cluster.name} serves no kind {kind}")
    if not (placed := [each for each in named if each.namespaced == bool(ctx.event.namespace)]):
        return ctx.done(
            Outcome.FAILED, f"a {named[0].kind} {'needs its' if named[0].namespaced else 'has no'} namespace"
        )
    present = [
        each for each in placed if cluster.get(each, ctx.event.namespace, ctx.event.name or "", metadata_only=True)
    ]
    if len(present) > 1 and present[0].group:  # As with kubectl, a bare word means the core kind first.
        return ctx.done(
            Outcome.FAILED, f"several API groups have one of that name: say {' or '.join(map(str, present))}"
        )
    return (present or placed)[0]


def _keep_for(ctx: Context[StepData], resource: Resource, obj: Obj, params: PostponeParams) -> str:
    """Never shortens what is there. A mark that cannot be read keeps the object for good."""
    until, mark = format_time(ctx.now() + params.length + 1), annotations(obj).get(KEEP_UNTIL)
    if mark is not None and (
        (marked := KeepMark("annotations", KEEP_UNTIL, mark).until()) is None or format_time(marked) >= until
    ):
        return f"it is already annotated {KEEP_UNTIL} {mark:.60}"
    reason = f"postponed until {until} by {ctx.job.sender}" + f": {printable(params.reason)}" * bool(params.reason)
    why = Verdict(False, "owner.postponed", reason)
    ctx.guard.record_wish(
        ctx.cluster, resource, obj, {"metadata": {"annotations": {KEEP_UNTIL: until}}}, "postpone", why
    )
    return reason
