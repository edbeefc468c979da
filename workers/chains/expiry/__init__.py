"""object.expire: find what has expired, delete it in batches and see it gone. The rest gets a due time."""

from dataclasses import replace
from functools import partial

from deadhead.base.errors import Conflict, Gone, InvalidInput, NotServed, Permanent, Transient
from deadhead.features import expiry
from deadhead.features.expiry import scopes
from deadhead.features.expiry.unused.search import cooldown_left
from deadhead.kube.objects import EVENT, describe
from deadhead.safety.batch import Address, Candidate
from deadhead.safety.scope import Scope
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.results import Outcome
from workers.chains.expiry.judging import Expiring, looking
from workers.chains.expiry.notices import announce, give_warning
from workers.deletion import each_of, in_handfuls, nothing_leaving, nothing_to_delete
from workers.deletion.delete import remove
from workers.deletion.find import ScopeOf, by_name, by_names, look_up, sweep
from workers.deletion.verify import await_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Done, Next, RequeueAfter
from workers.engine.step import step
from workers.guard import WriteDenied

SECOND_LOOK = 10
"""A verdict that rests on other objects is given twice, this far apart: a claim is unused while its pod is replaced."""


@step("expire.find", Expiring)
def find(ctx: Context[Expiring]) -> Next:
    params, ctx.data.second_look = ctx.params(ExpireParams), None
    bundle = [Address(each.api_version, each.kind, each.namespace, each.name) for each in params.objects or ()]
    if ctx.event.name and not params.kind:
        raise InvalidInput("params.kind is required with a name")
    if params.due and not ctx.data.addresses:
        return Done()  # Workers look at what is due without being asked.
    named = ctx.data.addresses or bundle
    if params.throttled and (wait := cooldown_left(ctx.cluster)):
        return RequeueAfter(wait)
    with looking(ctx, warn) as look:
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
        return sweep(ctx, found, delete, look.keep)


@step("expire.delete", Expiring)
def delete(ctx: Context[Expiring]) -> Next:
    data, candidates = ctx.data, ctx.data.candidates
    second_look = any(scopes.needs_a_second_look(ctx.policy, each) for each in candidates)
    if second_look and not ctx.guard.dry_run and not data.revisit:
        data.second_look = data.second_look or ctx.now() + SECOND_LOOK
        if (wait := data.second_look - ctx.now()) > 0:
            return RequeueAfter(wait)
    # An unchanged version of the object does not vouch for its namespace, its owner, its clock or its warning.
    reread = second_look or any(ctx.policy.rule_named(each.why.rule) for each in candidates)
    try:
        with looking(ctx, warn, deleting=True) as look:

            def denied(candidate: Candidate, denial: WriteDenied) -> None:
                look.void_if_protected(candidate.obj, denial.result.rule)

            return remove(ctx, look.judge_again, reread=reread, verify=verify, denied=denied)
    finally:
        went = {
            each.uid for each in ctx.findings.results.values() if each.outcome in (Outcome.DELETED, Outcome.DELETING)
        }
        # An Event about an Event would expire in its turn, without end.
        told = [each for each in candidates if each.uid in went and each.obj["kind"] != EVENT.kind]
        each_of(partial(announce, ctx), in_handfuls(told))


@step("expire.verify", Expiring, observes=True)
def verify(ctx: Context[Expiring]) -> Next:
    return await_gone(ctx, scopes.stuck_after(ctx.policy))


@step("expire.warn", Expiring)
def warn(ctx: Context[Expiring]) -> Next:
    """In batches of its own, so that no deletion waits for a warning."""
    setbacks: list[Conflict | Transient] = []
    with looking(ctx, warn) as look:
        for scope, obj, why in look_up(ctx, ctx.data.addresses, look.scope_of, warn):
            try:
                if why.warn and not look.in_dry_run(why):
                    give_warning(ctx, look, scope.resource, obj, why)
            except Gone:
                continue
            except WriteDenied as denial:
                return ctx.denied(
                    replace(denial, result=ctx.result(obj, denial.result.outcome, f"a warning is due; {denial}"))
                )
            except Permanent as error:
                ctx.findings.errors.append(f"cannot warn {describe(obj)}: {error}")
            except (Conflict, Transient) as error:
                setbacks.append(error)
    if setbacks:
        raise setbacks[0]
    return Done()


EXPIRE = Chain("object.expire", find, delete.skip_if(nothing_to_delete), verify.skip_if(nothing_leaving), beside=[warn])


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
