"""object.expire: find what has expired, delete it in batches and see it gone. The rest gets a due time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import orjson

from deadhead.base.errors import Conflict, Gone, InvalidInput, NotServed, Permanent, Transient
from deadhead.base.logs import log
from deadhead.features import expiry
from deadhead.features.expiry import scopes
from deadhead.features.expiry.events import notice, warned
from deadhead.fleet.batch import Address, Batch, Candidate
from deadhead.fleet.scope import Scope
from deadhead.kube.objects import EVENT, Obj, Resource, describe
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.results import Outcome, Verdict
from workers.deletion import each_of, nothing_leaving, nothing_to_delete
from workers.deletion.delete import remove
from workers.deletion.find import Keep, ScopeOf, by_name, by_names, look_up, sweep
from workers.deletion.verify import await_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.step import Done, Next, RequeueAfter, step
from workers.guard import WriteDenied

SECOND_LOOK = 10
"""A verdict that rests on other objects is given twice, this far apart: a claim is unused while its pod is replaced."""


class Expiring(Batch):
    second_look: float | None = None


@step("expire.find", Expiring)
def find(ctx: Context[Expiring]) -> Next:
    params, scope_of = ctx.params(ExpireParams), _scope_of(ctx)
    bundle = [Address(each.api_version, each.kind, each.namespace, each.name) for each in params.objects or ()]
    if ctx.event.name and not params.kind:
        raise InvalidInput("params.kind is required with a name")
    with _keeping(ctx) as keep:
        if named := ctx.data.addresses or bundle:
            return by_names(ctx, named, scope_of, find, keep)
        if params.due:
            return _wake_the_due(ctx)
        if not params.kind:
            return sweep(ctx, expiry.FEATURE.scopes_on(ctx.snapshot, ctx.cluster, ctx.findings.errors), delete, keep)
        if isinstance(scope := _asked_for(ctx, scope_of, params.api_version, params.kind), Done):
            return scope
        return (
            by_name(ctx, scope, "no TTL applies to it", keep) if ctx.event.name else sweep(ctx, [scope], delete, keep)
        )


@step("expire.delete", Expiring)
def delete(ctx: Context[Expiring]) -> Next:
    data, candidates = ctx.data, ctx.data.candidates
    reread = any(scopes.rests_on_others(ctx.policy, each) for each in candidates)
    if reread and not ctx.guard.dry_run and not ctx.params(ExpireParams).due:
        data.second_look = data.second_look or ctx.now() + SECOND_LOOK
        if (wait := data.second_look - ctx.now()) > 0:
            return RequeueAfter(wait)
    try:
        return remove(ctx, partial(_judge_again, ctx), reread=reread)
    finally:
        went = {
            each.uid for each in ctx.findings.results.values() if each.outcome in (Outcome.DELETED, Outcome.DELETING)
        }
        each_of(partial(_announce, ctx), [each for each in candidates if each.uid in went])


@step("expire.verify", Expiring, observes=True)
def verify(ctx: Context[Expiring]) -> Next:
    return await_gone(ctx, scopes.stuck_after(ctx.policy))


@step("expire.warn", Expiring)
def warn(ctx: Context[Expiring]) -> Next:
    """In batches of its own, so that no deletion waits for a warning."""
    setbacks: list[Conflict | Transient] = []
    for scope, obj, why in look_up(ctx, ctx.data.addresses, _scope_of(ctx), warn):
        if not why.warn:
            continue
        try:
            _post(ctx, obj, why)
            ctx.guard.warn(ctx.cluster, scope.resource, obj, warned(why), why)
            ctx.report(obj, Outcome.KEPT, f"{why.reason}; warned")
        except Gone:
            continue
        except WriteDenied as denial:
            return Done(ctx.result(obj, denial.result.outcome, f"a warning is due; {denial}"))
        except Permanent as error:
            ctx.findings.errors.append(f"cannot warn {describe(obj)}: {error}")
        except (Conflict, Transient) as error:
            setbacks.append(error)
    if setbacks:
        raise setbacks[0]
    return Done()


EXPIRE = Chain("object.expire", find, delete.skip_if(nothing_to_delete), verify.skip_if(nothing_leaving), beside=[warn])


def _wake_the_due(ctx: Context[Expiring]) -> Next:
    if ctx.event != scopes.due_event(ctx.job.cluster):  # A dry run or a narrower scope would drop what it took.
        raise InvalidInput("an event with params.due names its cluster and nothing else")
    due_times, ctx.job.batches = ctx.children.due_times(ctx.event), []
    for entries in due_times.take(BATCH_SIZE):
        ctx.children.start_batch(find, Batch(addresses=[Address(*orjson.loads(entry)) for entry in entries]))
    return Done(until=first - ctx.lag() if (first := due_times.first()) else None)


@contextmanager
def _keeping(ctx: Context[Expiring]) -> Iterator[Keep]:
    """Gathers the objects that stay, and passes them on a batch at a time: to the due times, and to `warn`."""
    times: dict[str, float] = {}
    unwarned: list[Address] = []

    def flush() -> None:
        if times and not ctx.event.dry_run:
            ctx.children.due_times(scopes.due_event(ctx.job.cluster)).enter(times, ctx.job.policy)
        if unwarned and not ctx.guard.dry_run:
            ctx.children.start_batch(warn, Batch(addresses=unwarned))
        times.clear()
        unwarned.clear()

    def keep(obj: Obj, verdict: Verdict) -> None:
        if ctx.job.reports or ctx.event.name:
            ctx.report(obj, Outcome.KEPT, verdict.reason + ("; a warning is due" if verdict.warn else ""))
        if verdict.due:
            times[orjson.dumps(list(Address.of(obj))).decode()] = verdict.due + ctx.lag()
        if verdict.warn:
            unwarned.append(Address.of(obj))
        if len(times) == BATCH_SIZE:
            flush()

    try:
        yield keep
    finally:
        flush()


def _judge_again(ctx: Context[Expiring], resource: Resource, obj: Obj) -> Verdict | None:
    if not scopes.covers(ctx.policy, resource):
        return None
    verdict = scopes.scopes_on(ctx.policy, ctx.cluster)(resource).judge(obj, ctx.now())
    if verdict and verdict.due:
        with _keeping(ctx) as keep:
            keep(obj, verdict)
    return verdict


def _scope_of(ctx: Context[Expiring]) -> ScopeOf:
    scope = scopes.scopes_on(ctx.policy, ctx.cluster)

    def scope_of(api_version: str, kind: str) -> Scope | None:
        try:
            group = ctx.cluster.resource(api_version, kind).group
        except NotServed:  # Its CRD has gone, or serves another version, which the watcher then sweeps.
            return None
        kinds = scopes.kinds(ctx.policy, ctx.cluster.discovery())
        resource = next((each for each in kinds if (each.group, each.kind) == (group, kind)), None)
        return scope(resource) if resource else None

    return scope_of


def _asked_for(ctx: Context[Expiring], scope_of: ScopeOf, api_version: str | None, kind: str) -> Scope | Done:
    """The scope for the kind that the event names, if that kind can expire."""
    if api_version:
        served = [ctx.cluster.resource(api_version, kind)]
    elif not (served := [each for each in ctx.cluster.discovery(fresh=True).preferred() if each.kind == kind]):
        broken = "".join(f"; {problem}" for problem in ctx.cluster.discovery().broken.values())
        raise NotServed(f"cluster {ctx.job.cluster} serves no kind {kind}{broken}", 404)
    found = [scope for each in served if (scope := scope_of(each.api_version, kind))]
    if len(found) > 1:
        versions = ", ".join(scope.resource.api_version for scope in found)
        raise InvalidInput(f"several API groups have a {kind}: set params.apiVersion to one of {versions}")
    if not found:
        return ctx.done(Outcome.KEPT, f"the ttl section does not cover {served[0]}")
    if ctx.event.namespace and not found[0].resource.namespaced:
        raise InvalidInput(f"a {kind} is in no namespace: give its name alone")
    return found[0]


def _post(ctx: Context[Expiring], obj: Obj, why: Verdict) -> None:
    if obj["kind"] != EVENT.kind:  # An Event about an Event would expire in its turn, without end.
        with suppress(Conflict):
            ctx.guard.create(ctx.cluster, EVENT, notice(obj, why, ctx.now()), why)


def _announce(ctx: Context[Expiring], candidate: Candidate) -> None:
    try:
        _post(ctx, candidate.obj, candidate.why)
    except (Gone, Permanent, Transient, WriteDenied) as error:
        log.warning("deleted, but its Event was not posted", object=describe(candidate.obj), error=str(error))
