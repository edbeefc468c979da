"""What people ask about one object without access to its cluster: to postpone, reject or explain it."""

import math
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable
from deadhead.base.times import format_time
from deadhead.features import scopes_about
from deadhead.kube.objects import Obj, Resource, annotations, cache_key, terminating
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import ObjectRecord, Place, Word
from deadhead.operations.objects import changed_since_shown
from deadhead.operations.subjects import Subject
from deadhead.operations.via_worker import unacceptable
from deadhead.safety.marks import KEEP_UNTIL, REJECTED, KeepMark, rejection_patch, written_rejection
from deadhead.schema.fields import StepData
from deadhead.schema.policy.owners import ExplainParams, PostponeParams
from deadhead.schema.results import Outcome, Verdict
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Done, Next
from workers.engine.step import ends_if_denied, step
from workers.guard import WriteDenied


@step("object.postpone", StepData)
@ends_if_denied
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
        ctx.postponements.settle(ctx.event, ctx.job.memory.uid or ctx.event.uid if written else None)
    return done


@step("rejection.write", StepData)
@ends_if_denied
def write_rejection(ctx: Context[StepData]) -> Next:
    """Make the object's annotation say what its record does, so that a rejection outlasts the loss of Redis."""
    if isinstance(resource := _resource(ctx, ctx.params(ExplainParams).kind), Done):
        return resource
    if isinstance(obj := ctx.read(resource, metadata_only=True), Done):
        return obj
    record = ctx.objects.get(uid := cache_key(obj))
    if not (record and (record.rejection or record.rejection_lifted)):
        return Done(ctx.result(obj, Outcome.DONE, "no one has rejected its deletion"))
    words = record.rejection.reason if record.rejection else None
    _inspect_what_would_take_it(ctx, obj)
    if words != written_rejection(obj):
        why = Verdict(False, "owner.rejected", words or "the rejection is lifted")
        ctx.guard.record_wish(ctx.cluster, resource, obj, rejection_patch(obj, words), "annotate", why)
    ctx.objects.edit([uid], transitions.rejection_taken_off)
    return Done(ctx.result(obj, Outcome.DONE, f"annotated {REJECTED}" if words else f"{REJECTED} is removed"))


def _postpone(ctx: Context[StepData]) -> Done:
    params, limit = ctx.params(PostponeParams), ctx.policy.max_postpone
    now = ctx.now()
    if not params.cancel and (problem := unacceptable(params.end(now) - now, limit)):
        return ctx.done(Outcome.FAILED, problem)
    if isinstance(resource := _resource(ctx, params.kind), Done):
        return resource
    if isinstance(obj := ctx.read(resource), Done):
        return ctx.done(Outcome.FAILED, obj.result.reason if obj.result else "")
    if terminating(obj) or ctx.blobs.operations.get(cache_key(obj)):
        return Done(ctx.result(obj, Outcome.FAILED, "too late: it is already being deleted"))

    record = ctx.objects.get(cache_key(obj))
    change = _cancellation(ctx, obj, record, params) if params.cancel else _postponement(ctx, obj, record, params)
    if isinstance(change, Done):
        return change
    was_to_go = _time_of(ctx, resource, obj)
    if change.mark != annotations(obj).get(KEEP_UNTIL):
        why = Verdict(False, "owner.postponed", change.reason)
        patch = {"metadata": {"annotations": {KEEP_UNTIL: change.mark}}}
        obj = ctx.guard.record_wish(ctx.cluster, resource, obj, patch, "postpone", why)
    if not ctx.guard.dry_run:
        _record(ctx, resource, obj, change.postponement)
    goes = _time_of(ctx, resource, obj)
    result = ctx.result(obj, Outcome.DONE, f"{change.reason}; {_old_and_new(was_to_go, goes)}")
    return Done(result.model_copy(update={"due": goes}))


class _Change(NamedTuple):
    """What is to become of an object's keep-until annotation."""

    mark: str | None
    reason: str
    postponement: Word | None


def _postponement(ctx: Context[StepData], obj: Obj, record: ObjectRecord | None, params: PostponeParams) -> _Change:
    """Never shorten what is there. A mark that cannot be read keeps the object for good."""
    # Marks hold whole seconds, and rounding up keeps a period from ending early.
    until, mark = math.ceil(params.until or ctx.now() + (params.length or 0)), annotations(obj).get(KEEP_UNTIL)
    earlier = _postponement_behind(mark, record)
    if mark is not None and (KeepMark("annotations", KEEP_UNTIL, mark).until() or math.inf) >= until:
        return _Change(mark, f"it is already annotated {KEEP_UNTIL} {mark:.60}", earlier)
    by, before = ctx.job.origin.sender, replace(earlier, before=None) if earlier else None
    postponement = Word(by, round(ctx.now(), 3), printable(params.reason), until=until, replaced=mark, before=before)
    reason = _with_reason(f"postponed until {format_time(until)} by {by}", params)
    return _Change(format_time(until), reason, postponement)


def _cancellation(
    ctx: Context[StepData], obj: Obj, record: ObjectRecord | None, params: PostponeParams
) -> _Change | Done:
    """Take back the last postponement, and bring back the mark that it had replaced."""
    mark = annotations(obj).get(KEEP_UNTIL)
    if params.version is not None and (record and record.version) != params.version:
        return ctx.done(Outcome.FAILED, changed_since_shown(record))
    if mark is None:
        return ctx.done(Outcome.FAILED, "it has no postponement to cancel")
    # An attempt that was cut short may have done its work. Another would then cancel the postponement before it.
    if ctx.job.progress.attempts or ctx.job.progress.crashes:
        problem = f"the cancellation was interrupted, and the object is now kept until {mark:.60}"
        return ctx.done(Outcome.FAILED, f"{problem}: cancel again if that is the postponement that you meant")
    if not (last := _postponement_behind(mark, record)):
        problem = f"its {KEEP_UNTIL} was written by hand, or by a postponement that is not on record"
        return ctx.done(Outcome.FAILED, f"{problem}: remove that annotation with kubectl")
    reason = f"its postponement until {mark:.60} was cancelled by {ctx.job.origin.sender}"
    return _Change(last.replaced, _with_reason(reason, params), last.before)


def _postponement_behind(mark: str | None, record: ObjectRecord | None) -> Word | None:
    """Return the recorded postponement if it is the one that has written this mark."""
    recorded = record.postponement if record else None
    return recorded if recorded and format_time(recorded.until) == mark else None


def _with_reason(words: str, params: PostponeParams) -> str:
    return f"{words}: {printable(params.reason)}" if params.reason else words


def _record(ctx: Context[StepData], resource: Resource, obj: Obj, postponement: Word | None) -> None:
    """Void the object's approval and warning, and have it judged again with all that would take it along."""
    scopes = scopes_about(ctx.snapshot, ctx.cluster, resource, [])
    place = Place.of(obj, ctx.job.cluster, scopes[0].action if scopes else "")

    def transition(record: ObjectRecord | None, now: float) -> ObjectRecord:
        record = transitions.postponed(record or transitions.blank(place, now), postponement, now)
        if not record.place.action:
            record = replace(record, place=place)
        return transitions.looked_at_by(replace(record, passive=False), now) if scopes else record

    ctx.objects.change({place.uid: transition})
    if ctx.job.origin.group:  # A command's worker looks at no record, and a shoot's stages must be taken back.
        for scope in scopes:
            with suppress(ValueError):  # No event can spell its name, but a sweep will find it.
                ctx.children.start_apart(scope.event(ctx.job.cluster, obj))
    _inspect_what_would_take_it(ctx, obj)


def _inspect_what_would_take_it(ctx: Context[StepData], obj: Obj) -> None:
    ctx.objects.edit(map(cache_key, ctx.decider.covers_of(ctx.cluster, obj)), transitions.to_be_inspected)


def _time_of(ctx: Context[StepData], resource: Resource, obj: Obj) -> str | None:
    """Work out when the object goes as things stand. What is due and still there counts as going now."""
    result = ctx.outlook(resource, obj)
    now = format_time(ctx.now())
    return max(result.due or now, now) if result.due or result.outcome in (Outcome.WOULD_DELETE, Outcome.HELD) else None


def _old_and_new(was_to_go: str | None, goes: str | None) -> str:
    if goes == was_to_go:
        return f"that moves nothing, as it goes at {goes}" if goes else "it has no time to go"
    before = f"it was to go at {was_to_go}" if was_to_go else "it had no time to go"
    return f"{before}, and now goes at {goes}" if goes else f"{before}, and now has none"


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
