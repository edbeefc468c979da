"""object.postpone and object.explain: what an owner may ask about one object, without access to its cluster."""

from contextlib import suppress

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable
from deadhead.base.times import format_duration, format_time, parse_time
from deadhead.features import scopes_about
from deadhead.fleet.protection import KEEP_UNTIL
from deadhead.kube.objects import Obj, Resource, annotations, cache_key, terminating
from deadhead.operations.subjects import Subject
from deadhead.schema.fields import StepData
from deadhead.schema.policy.owners import ExplainParams, PostponeParams
from deadhead.schema.results import Outcome, Verdict
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.step import Done, Next, step


@step("object.postpone", StepData)
def postpone(ctx: Context[StepData]) -> Next:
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
    if mark is not None and ((marked := parse_time(mark)) is None or format_time(marked) >= until):
        return f"it is already annotated {KEEP_UNTIL} {mark:.60}"
    reason = f"postponed until {until} by {ctx.job.sender}" + f": {printable(params.reason)}" * bool(params.reason)
    why = Verdict(False, "owner.postponed", reason)
    ctx.guard.postpone(ctx.cluster, resource, obj, {"metadata": {"annotations": {KEEP_UNTIL: until}}}, why)
    return reason
