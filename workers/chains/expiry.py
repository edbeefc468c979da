"""object.expire: find what has expired, delete it in batches and see it gone. The rest gets a due time."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import orjson

from deadhead.base.errors import Conflict, Gone, InvalidInput, NotServed, Permanent, Transient
from deadhead.base.logs import log
from deadhead.base.times import format_time
from deadhead.features import expiry
from deadhead.features.contract import View
from deadhead.features.expiry import scopes, unused
from deadhead.features.expiry.events import notice, warned
from deadhead.features.expiry.unused.search import rest_left
from deadhead.fleet.batch import Address, Batch, Candidate
from deadhead.fleet.clocks import WARNINGS, clock_name
from deadhead.fleet.scope import Scope
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import EVENT, Obj, Resource, cache_key, describe
from deadhead.ledger.queue.job import WATCHER
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.results import Outcome, Verdict
from workers.deletion import each_of, nothing_leaving, nothing_to_delete
from workers.deletion.delete import remove
from workers.deletion.find import ScopeOf, by_name, by_names, look_up, sweep
from workers.deletion.verify import await_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.step import Done, Next, RequeueAfter, step
from workers.guard import WriteDenied

SECOND_LOOK = 10
"""A verdict that rests on other objects is given twice, this far apart: a claim is unused while its pod is replaced."""
_MAY_BE_UNUSED = {each.kind for each in unused.KINDS}


class Expiring(Batch):
    second_look: float | None = None


@step("expire.find", Expiring)
def find(ctx: Context[Expiring]) -> Next:
    params = ctx.params(ExpireParams)
    bundle = [Address(each.api_version, each.kind, each.namespace, each.name) for each in params.objects or ()]
    if ctx.event.name and not params.kind:
        raise InvalidInput("params.kind is required with a name")
    if params.due and not ctx.data.addresses:
        return _wake_the_due(ctx)
    named = ctx.data.addresses or bundle
    # Pods come and go all the time, and each may call for a search of the whole cluster.
    unattended = ctx.job.sender == WATCHER and not (named or ctx.event.name) and params.kind in _MAY_BE_UNUSED
    if unattended and (rest := rest_left(ctx.cluster)):
        return RequeueAfter(rest)
    with _looking(ctx, sweeping=not (named or ctx.event.name)) as look:
        if named:
            return by_names(ctx, named, look.scope_of, find, look.keep)
        if not params.kind:
            found = expiry.FEATURE.scopes_on(ctx.snapshot, ctx.cluster, ctx.findings.errors, look.clocks)
        elif isinstance(scope := _asked_for(ctx, look.scope_of, params.api_version, params.kind), Done):
            return scope
        elif ctx.event.name:
            return by_name(ctx, scope, "no TTL or rule applies to it", look.keep)
        else:
            found = [scope]
        swept = sweep(ctx, found, delete, look.keep)
        if isinstance(swept, Done) and not (ctx.event.namespace or ctx.findings.errors):
            look.clocks.stop_the_rest()
        return swept


@step("expire.delete", Expiring)
def delete(ctx: Context[Expiring]) -> Next:
    data, candidates = ctx.data, ctx.data.candidates
    second_look = any(scopes.needs_a_second_look(ctx.policy, each) for each in candidates)
    if second_look and not ctx.guard.dry_run and not ctx.params(ExpireParams).due:
        data.second_look = data.second_look or ctx.now() + SECOND_LOOK
        if (wait := data.second_look - ctx.now()) > 0:
            return RequeueAfter(wait)
    # An unchanged version of the object does not vouch for its namespace, its owner, its clock or its warning.
    promised = bool(ctx.policy.ttl and ctx.policy.ttl.warn_for)
    reread = second_look or promised or any(ctx.policy.rule_named(each.why.rule) for each in candidates)
    try:
        with _looking(ctx) as look:
            return remove(ctx, look.judge_again, reread=reread)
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
    with _looking(ctx) as look:
        for scope, obj, why in look_up(ctx, ctx.data.addresses, look.scope_of, warn):
            try:
                if why.warn and not look.in_dry_run(why):
                    _warn(ctx, look, scope.resource, obj, why)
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


class _Look:
    """One step's look at objects. It passes on those that stay, a batch at a time: to the due times, and to `warn`."""

    def __init__(self, ctx: Context[Expiring], sweeping: bool) -> None:
        self._ctx, self.clocks, self._lock = ctx, ctx.clocks(sweeping), threading.RLock()
        self._scopes: tuple[Discovery, list[Scope]] | None = None
        self._times: dict[str, float] = {}
        self._unwarned: list[Address] = []

    def scope_of(self, api_version: str, kind: str) -> Scope | None:
        ctx = self._ctx
        try:
            group = ctx.cluster.resource(api_version, kind).group
        except NotServed:  # Its CRD has gone, or serves another version, which the watcher then sweeps.
            return None
        if not self._scopes or self._scopes[0] is not ctx.cluster.discovery():
            view = View(ctx.snapshot, ctx.job.cluster, ctx.cluster.discovery(), self.clocks)
            self._scopes = view.discovery, scopes.scopes(view, ctx.params(ExpireParams).now)
        return next(
            (each for each in self._scopes[1] if (each.resource.group, each.resource.kind) == (group, kind)), None
        )

    def judge_again(self, resource: Resource, obj: Obj) -> Verdict | None:
        scope = self.scope_of(resource.api_version, resource.kind)
        verdict = scope.judge(obj, self._ctx.now()) if scope else None
        if verdict and verdict.due and not (verdict.delete and self.in_dry_run(verdict)):
            self.keep(obj, verdict := replace(verdict, delete=False))
        return verdict

    def in_dry_run(self, verdict: Verdict) -> bool:
        return self._ctx.guard.in_dry_run(self._ctx.cluster, verdict)

    def keep(self, obj: Obj, verdict: Verdict) -> None:
        ctx = self._ctx
        if ctx.job.reports or ctx.event.name:
            ctx.report(obj, Outcome.KEPT, verdict.reason + ("; a warning is due" if verdict.warn else ""), verdict)
        if verdict.trial:
            ctx.guard.foresee(ctx.cluster, obj, verdict.trial)
        with self._lock:
            if verdict.warn and not self.in_dry_run(verdict):
                self._unwarned.append(Address.of(obj))
            # Where no warning can be given, its time of expiry is still worth a look.
            if (
                due := verdict.promised_for
                if verdict.promised_for and verdict.promised_for > ctx.now()
                else verdict.due
            ):
                self.look_again(obj, due)

    def look_again(self, obj: Obj, due: float) -> None:
        self._times[orjson.dumps(list(Address.of(obj))).decode()] = due + self._ctx.lag()
        if len(self._times) == BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        ctx, times, unwarned = self._ctx, self._times, self._unwarned
        self._times, self._unwarned = {}, []
        self.clocks.flush()
        if times and not ctx.event.dry_run:
            ctx.children.due_times(scopes.due_event(ctx.job.cluster)).enter(times, ctx.job.policy)
        if unwarned:
            ctx.children.start_batch(warn, Batch(addresses=unwarned))


@contextmanager
def _looking(ctx: Context[Expiring], sweeping: bool = False) -> Iterator[_Look]:
    try:
        yield (look := _Look(ctx, sweeping))
    finally:
        look.flush()


def _warn(ctx: Context[Expiring], look: _Look, resource: Resource, obj: Obj, why: Verdict) -> None:
    _post(ctx, obj, why)
    outlook = f"; warned, and to be deleted at {format_time(why.due or 0)}" if why.promised_for else ""
    ctx.guard.warn(ctx.cluster, resource, obj, warned(why), replace(why, delete=False, reason=why.reason + outlook))
    if why.promised_for:
        look.clocks.restart(clock_name(WARNINGS, resource), cache_key(obj), format_time(why.promised_for))
        look.look_again(obj, ctx.now())  # That look finds what is due next.
    ctx.report(obj, Outcome.KEPT, why.reason + (outlook or "; warned"), why)


def _asked_for(ctx: Context[Expiring], scope_of: ScopeOf, api_version: str | None, kind: str) -> Scope | Done:
    """The scope for the kind that the event names, if that kind can expire."""
    if api_version:
        served = [ctx.cluster.resource(api_version, kind)]
    elif not (served := ctx.cluster.discovery(fresh=True).named(kind)):
        broken = "".join(f"; {problem}" for problem in ctx.cluster.discovery().broken.values())
        raise NotServed(f"cluster {ctx.job.cluster} serves no kind {kind}{broken}", 404)
    found = [scope for each in served if (scope := scope_of(each.api_version, each.kind))]
    if len(found) > 1:
        versions = ", ".join(scope.resource.api_version for scope in found)
        raise InvalidInput(f"several API groups have a {kind}: set params.apiVersion to one of {versions}")
    if not found:
        return ctx.done(Outcome.KEPT, f"neither the ttl section nor a rule covers {served[0]}")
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
