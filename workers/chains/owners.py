"""The chains for what people ask about one object: to postpone its deletion, to reject that, or to explain it.

Those people need no access to the object's cluster, because a worker reads and writes for them. A postponement or a
rejection takes effect in the ledger first. These chains also write it on the object as an annotation, so that it
outlasts a loss of Redis's data.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable
from deadhead.base.times import format_time
from deadhead.features import scopes_about
from deadhead.kube.helm.reading import resources_meant_by
from deadhead.kube.helm.releases import RELEASE, holds_releases, is_release
from deadhead.kube.mark_keys import KEEP_UNTIL, POSTPONED_FROM, REJECTED
from deadhead.kube.objects import Obj, Resource, annotations, cache_key, labels, terminating
from deadhead.ledger.objects import transitions
from deadhead.ledger.objects.record import ObjectRecord, PersonsAct, Place
from deadhead.operations.objects import stale_version_message
from deadhead.operations.subjects import Subject
from deadhead.operations.via_worker import CHANGES_NOTHING, postponement_problem
from deadhead.safety.marks import KeepMark, rejection_patch, written_rejection
from deadhead.schema.fields import StepData
from deadhead.schema.policy.owners import ExplainParams, PostponeParams
from deadhead.schema.results import Outcome, Verdict
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Done, Next
from workers.engine.step import ends_if_denied, step
from workers.guard import WriteDenied

_NO_MARK = "none"


@step("object.postpone", StepData)
@ends_if_denied
def postpone(ctx: Context[StepData]) -> Next:
    """Write a postponement on the object, or cancel its last one.

    From the moment that intake has accepted the event, a pending postponement in the ledger keeps the object. This step
    settles that pending postponement once it has an answer. If the step fails or is held, the object stays kept.
    """
    try:
        done = _write_postponement(ctx)
    except WriteDenied as denial:
        policy_is_in_dry_run = denial.result.outcome is not Outcome.HELD and not ctx.event.dry_run
        if policy_is_in_dry_run:
            ctx.postponements.settle(ctx.event)
        if denial.result.outcome is Outcome.DONE:
            denial.result = denial.result.model_copy(update={"reason": _describe_dry_run(ctx, denial.result.reason)})
        raise
    if not ctx.event.dry_run:
        is_written = done.result and done.result.outcome is Outcome.DONE
        uid = ctx.job.memory.uid or ctx.event.uid
        ctx.postponements.settle(ctx.event, uid if is_written else None)
    return done


@step("rejection.write", StepData)
@ends_if_denied
def write_rejection(ctx: Context[StepData]) -> Next:
    """Add or remove the object's rejection annotation, so that it says what the object's record says."""
    resource = _resolve_kind(ctx, ctx.params(ExplainParams).kind)
    if isinstance(resource, Done):
        return resource
    if holds_releases(resource):
        _carry_rejection_to_a_later_revision(ctx)
    obj = ctx.read(resource, metadata_only=True)
    if isinstance(obj, Done):
        return obj
    uid = cache_key(obj)
    record = ctx.objects.get(uid)
    if not (record and (record.rejection or record.rejection_lifted)):
        return Done(ctx.result(obj, Outcome.DONE, "no one has rejected its deletion"))

    wanted_text = record.rejection.reason if record.rejection else None
    _inspect_what_would_take_it(ctx, obj)
    if wanted_text != written_rejection(obj):
        verdict = Verdict(delete=False, rule="owner.rejected", reason=wanted_text or "the rejection is lifted")
        ctx.guard.record_wish(ctx.cluster, resource, obj, rejection_patch(obj, wanted_text), "annotate", verdict)
    # If an approval has lifted the rejection that was just written, the approval's own job must still take it off.
    if wanted_text is None:
        ctx.objects.edit([uid], transitions.rejection_taken_off)
    return Done(ctx.result(obj, Outcome.DONE, f"annotated {REJECTED}" if wanted_text else f"{REJECTED} is removed"))


@step("object.explain", StepData, attempts=1)
def explain(ctx: Context[StepData]) -> Next:
    """Explain what the policy will do with the object. A person is waiting, so a failure is not retried."""
    try:
        subject = Subject(ctx.params(ExplainParams).kind, ctx.event.name or "", ctx.event.namespace)
        explanation = ctx.explain(subject)
    except InvalidInput as error:
        ctx.findings.errors.append(str(error))
        return Done()
    # The explanation goes into the details, because results would be counted as this job's doing.
    ctx.findings.details["explanation"] = explanation.as_json()
    return Done()


POSTPONE = Chain("object.postpone", postpone)
EXPLAIN = Chain("object.explain", explain)
WRITE_REJECTION = Chain("rejection.write", write_rejection)


def _carry_rejection_to_a_later_revision(ctx: Context[StepData]) -> None:
    """Write a rejection on a Helm release that was deployed again before the rejection could be written on it."""
    event = ctx.event
    record = ctx.objects.get(event.uid or "")
    release = ctx.cluster.get(RELEASE, event.namespace, event.name or "", metadata_only=True)
    if record and record.rejection and release and cache_key(release) != event.uid:
        verdict = Verdict(delete=False, rule="owner.rejected", reason=record.rejection.reason)
        patch = rejection_patch(release, record.rejection.reason)
        ctx.guard.record_wish(ctx.cluster, RELEASE, release, patch, "annotate", verdict)


class _MarkChange(NamedTuple):
    """What is to become of an object's keep-until annotation."""

    mark: str | None
    """The annotation's new value. None removes the annotation."""
    reason: str
    postponement: PersonsAct | None
    """The postponement that the object's record is to hold afterwards."""


def _write_postponement(ctx: Context[StepData]) -> Done:
    """Change the object's keep-until annotation and its record as the event asks, and say how its time has moved."""
    params = ctx.params(PostponeParams)
    now = ctx.now()
    if not params.cancel and (problem := postponement_problem(params.end(now) - now, ctx.policy.max_postpone)):
        return ctx.done(Outcome.FAILED, problem)

    # Read the object.
    resource = _resolve_kind(ctx, params.kind)
    if isinstance(resource, Done):
        return resource
    obj = _read_any_revision(ctx) if holds_releases(resource) else ctx.read(resource)
    if isinstance(obj, Done):
        return ctx.done(Outcome.FAILED, obj.result.reason if obj.result else "")
    if terminating(obj) or ctx.blobs.operations.get(cache_key(obj)):
        return Done(ctx.result(obj, Outcome.FAILED, "too late: it is already being deleted"))

    # Work out the change.
    record = ctx.objects.get(cache_key(obj))
    plan_change = _plan_cancellation if params.cancel else _plan_postponement
    change = plan_change(ctx, obj, record, params)
    if isinstance(change, Done):
        return change

    # Make the change, on the object and in its record.
    old_time = _deletion_time(ctx, resource, obj)
    if change.mark != annotations(obj).get(KEEP_UNTIL):
        verdict = Verdict(delete=False, rule="owner.postponed", reason=change.reason)
        marks = {KEEP_UNTIL: change.mark}
        if is_release(obj):  # The next revision has a record of its own, so the release must say how to cancel this.
            marks[POSTPONED_FROM] = (change.postponement.replaced or _NO_MARK) if change.postponement else None
        patch = {"metadata": {"annotations": marks}}
        obj = ctx.guard.record_wish(ctx.cluster, resource, obj, patch, "postpone", verdict)
    if not ctx.guard.dry_run:
        _record_postponement(ctx, resource, obj, change.postponement)
    new_time = _deletion_time(ctx, resource, obj)

    result = ctx.result(obj, Outcome.DONE, f"{change.reason}; {_describe_move(old_time, new_time)}")
    return Done(result.model_copy(update={"due": new_time}))


def _describe_dry_run(ctx: Context[StepData], reason: str) -> str:
    """Say first that nothing has changed, as the outcome of a dry run is `done` too."""
    what = "its postponement is not cancelled" if ctx.params(PostponeParams).cancel else "it is not postponed"
    if setting := ctx.snapshot.why_dry_run(ctx.job.cluster):
        what += f", as {setting}: ask again once the policy enforces"
    return f"dry run: {what} ({reason.removeprefix('dry run: ')})"


def _read_any_revision(ctx: Context[StepData]) -> Obj | Done:
    """Read the Helm release that the event names, even if it has been deployed again since the sender saw its UID."""
    release = ctx.cluster.get(RELEASE, ctx.event.namespace, ctx.event.name or "", metadata_only=True)
    if not release:
        return ctx.done(Outcome.GONE, "it does not exist")
    ctx.job.memory.uid = cache_key(release)
    return release


def _plan_postponement(
    ctx: Context[StepData], obj: Obj, record: ObjectRecord | None, params: PostponeParams
) -> _MarkChange:
    """Return the change that keeps the object until the time that was asked for. It never shortens a present mark."""
    # A mark holds whole seconds, and rounding up keeps a period from ending early.
    until = math.ceil(params.until or ctx.now() + (params.length or 0))
    mark = annotations(obj).get(KEEP_UNTIL)
    earlier = _postponement_behind(mark, record)
    if mark is not None:
        # A mark that cannot be read keeps the object for good.
        kept_until = KeepMark("annotations", KEEP_UNTIL, mark).until() or math.inf
        if kept_until >= until:
            return _MarkChange(mark, f"it is already annotated {KEEP_UNTIL} {mark:.60}", earlier)

    sender = ctx.job.origin.sender
    # The record remembers one earlier postponement, for a cancellation to go back to.
    before = replace(earlier, before=None) if earlier else None
    made_at = round(ctx.now(), 3)
    postponement = PersonsAct(sender, made_at, printable(params.reason), until=until, replaced=mark, before=before)
    reason = _with_senders_reason(f"postponed until {format_time(until)} by {sender}", params)
    return _MarkChange(format_time(until), reason, postponement)


def _plan_cancellation(
    ctx: Context[StepData], obj: Obj, record: ObjectRecord | None, params: PostponeParams
) -> _MarkChange | Done:
    """Return the change that takes back the last postponement, and brings back the mark that it had replaced.

    If that cannot be done, return the step's ending.
    """
    mark = annotations(obj).get(KEEP_UNTIL)
    version = record.version if record else None
    if params.version is not None and version != params.version:
        return ctx.done(Outcome.FAILED, stale_version_message(record))
    if mark is None:
        return ctx.done(Outcome.FAILED, "it has no postponement to cancel")
    # An attempt that was cut short may have done its work. This attempt would then cancel the postponement before it.
    if ctx.job.progress.attempts or ctx.job.progress.crashes:
        problem = f"the cancellation was interrupted, and the object is now kept until {mark:.60}"
        return ctx.done(Outcome.FAILED, f"{problem}: cancel again if that is the postponement that you meant")

    last = _postponement_behind(mark, record)
    replaced = labels(obj).get(POSTPONED_FROM) if is_release(obj) else None
    if replaced and not last:
        last = PersonsAct("", 0, "", replaced=None if replaced == _NO_MARK else replaced)
    if not last:
        problem = f"its {KEEP_UNTIL} was written by hand, or by a postponement that is not on record"
        return ctx.done(Outcome.FAILED, f"{problem}: remove that mark with kubectl")
    reason = f"its postponement until {mark:.60} was cancelled by {ctx.job.origin.sender}"
    return _MarkChange(last.replaced, _with_senders_reason(reason, params), last.before)


def _postponement_behind(mark: str | None, record: ObjectRecord | None) -> PersonsAct | None:
    """Return the recorded postponement if it is the one that has written this mark."""
    recorded = record.postponement if record else None
    return recorded if recorded and format_time(recorded.until) == mark else None


def _with_senders_reason(text: str, params: PostponeParams) -> str:
    return f"{text}: {printable(params.reason)}" if params.reason else text


def _record_postponement(ctx: Context[StepData], resource: Resource, obj: Obj, postponement: PersonsAct | None) -> None:
    """Store the postponement in the object's record, which voids the object's approval and warning.

    Then have the object judged again, and also everything whose deletion would take the object along.
    """
    scopes = scopes_about(ctx.snapshot, ctx.cluster, resource, [])
    place = Place.of(obj, ctx.job.cluster, scopes[0].action if scopes else "")

    def transition(record: ObjectRecord | None, now: float) -> ObjectRecord:
        record = transitions.postponed(record or transitions.blank(place, now), postponement, now)
        if not record.place.action:
            record = replace(record, place=place)
        if not scopes:  # No feature deletes this kind by itself, so there is nothing to look at.
            return record
        return transitions.with_look_no_later_than(replace(record, passive=False), now)

    ctx.objects.change({place.uid: transition})

    # A command's temporary worker starts no jobs for records that are due. But what has been prepared for a shoot's
    # deletion must be taken back now, so this step starts the object's job itself.
    if ctx.job.origin.group:
        for scope in scopes:
            with suppress(ValueError):  # No event can spell the object's name, but a sweep will find the object.
                ctx.children.start_detached(scope.event_for(ctx.job.cluster, obj))
    _inspect_what_would_take_it(ctx, obj)


def _inspect_what_would_take_it(ctx: Context[StepData], obj: Obj) -> None:
    """Have the object's Namespace and owning objects judged again, because deleting those would delete it too."""
    covering_objects = ctx.decider.covers_of(ctx.cluster, obj)
    ctx.objects.edit(map(cache_key, covering_objects), transitions.to_be_inspected)


def _deletion_time(ctx: Context[StepData], resource: Resource, obj: Obj) -> str | None:
    """Return when the object goes as things stand, or None if it has no such time. An overdue object goes now."""
    result = ctx.forecast(resource, obj)
    now = format_time(ctx.now())
    if result.due:
        return max(result.due, now)  # Formatted times sort as the times do.
    return now if result.outcome in (Outcome.WOULD_DELETE, Outcome.HELD) else None


def _describe_move(old_time: str | None, new_time: str | None) -> str:
    """Say how the time of the object's deletion has changed."""
    if new_time == old_time:
        return f"{CHANGES_NOTHING}, as it goes at {new_time}" if new_time else "it has no time to go"
    before = f"it was to go at {old_time}" if old_time else "it had no time to go"
    return f"{before}, and now goes at {new_time}" if new_time else f"{before}, and now has none"


def _resolve_kind(ctx: Context[StepData], kind: str) -> Resource | Done:
    """Find the resource that a person means by `kind`. Return the step's ending if none fits, or several do."""
    cluster = ctx.cluster
    namespace = ctx.event.namespace
    named = resources_meant_by(kind, cluster.discovery(), namespace)
    named = named or resources_meant_by(kind, cluster.discovery(fresh=True), namespace)
    if not named:
        return ctx.done(Outcome.FAILED, f"cluster {cluster.name} serves no kind {kind}")

    # The sender's token was checked against the event's namespace. So an event with a namespace must not reach a
    # cluster-scoped object.
    fitting = [resource for resource in named if resource.namespaced == bool(namespace)]
    if not fitting:
        problem = "needs its namespace" if named[0].namespaced else "has no namespace"
        return ctx.done(Outcome.FAILED, f"a {named[0].kind} {problem}")

    name = ctx.event.name or ""
    having_the_object = [resource for resource in fitting if cluster.get(resource, namespace, name, metadata_only=True)]
    # As with kubectl, a bare word means the core kind first.
    is_ambiguous = len(having_the_object) > 1 and having_the_object[0].group
    if is_ambiguous:
        choices = " or ".join(map(str, having_the_object))
        return ctx.done(Outcome.FAILED, f"several API groups have one of that name: say {choices}")
    return (having_the_object or fitting)[0]
