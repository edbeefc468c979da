"""The steps of `object.expire`, which deletes objects whose TTL or rule says that their time is up.

| Step | Does |
|---|---|
| `expire.find` | Reads and judges the objects that the event is about. Each that stays gets a record and a next look |
| `expire.delete` | Deletes one batch of those that are due, and posts a Kubernetes Event for each |
| `expire.verify` | Waits until they are gone |
| `expire.warn` | Warns owners. It runs beside the chain, in batches of its own, so no deletion waits for it |

The verdicts come from `deadhead.features.expiry`. `judging` applies them for a step and records the objects that stay.
`notices` writes the warnings and the Events, and `early` answers a request to delete now that cannot be met.

A Helm release takes more than one request, so `expire.delete` hands it to a job of its own. `uninstall` has those
steps.
"""

from functools import partial

from deadhead.base.errors import InvalidInput, NotServed
from deadhead.features import expiry
from deadhead.features.expiry import scopes
from deadhead.features.expiry.unused.search import cooldown_left
from deadhead.kube.helm.reading import resources_meant_by
from deadhead.kube.helm.releases import RELEASE
from deadhead.kube.objects import EVENT
from deadhead.safety.batch import Address, Candidate
from deadhead.safety.scope import Scope
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.results import Outcome
from workers.chains.expiry import uninstall
from workers.chains.expiry.early import NOT_ALLOWED, refusal_of
from workers.chains.expiry.judging import ExpiryBatch, early_request, step_judge
from workers.chains.expiry.notices import announce_deletions, warn
from workers.deletion import in_chunks, map_in_threads, nothing_leaving, nothing_to_delete
from workers.deletion.delete import delete_candidates
from workers.deletion.find import ScopeOf, find_by_addresses, find_by_name, sweep
from workers.deletion.verify import wait_until_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Done, Next, RequeueAfter
from workers.engine.step import step
from workers.guard import WriteDenied

SECOND_LOOK = 10
"""A claim that the rule file finds unused is judged again after this many seconds: a new pod may be on its way."""


@step("expire.find", ExpiryBatch)
def find(ctx: Context[ExpiryBatch]) -> Next:
    """Judge the objects that the job is about: a list of them, one by name, one kind, or every kind."""
    params = ctx.params(ExpireParams)
    ctx.data.second_look = None
    if ctx.event.name and not params.kind:
        raise InvalidInput("params.kind is required with a name")
    if params.throttled and (wait := cooldown_left(ctx.cluster)):
        return RequeueAfter(wait)

    addresses = ctx.data.addresses or _addresses_in(params)
    with step_judge(ctx, warn) as judge:
        if addresses:
            return find_by_addresses(ctx, addresses, judge.scope_of, find, judge.keep)
        if not params.kind:
            all_scopes = expiry.FEATURE.scopes_on(ctx.snapshot, ctx.cluster, ctx.findings.errors, judge.clocks)
            return sweep(ctx, all_scopes, delete, judge.keep)

        scope = _scope_of_events_kind(ctx, judge.scope_of, params.api_version, params.kind)
        if isinstance(scope, Done):
            return scope
        request = early_request(ctx)
        if request and (refusal := refusal_of(request, ctx, scope)):
            return refusal
        if ctx.event.name:
            return find_by_name(ctx, scope, "no TTL or rule applies to it", judge.keep)
        return sweep(ctx, [scope], delete, judge.keep)


@step("expire.delete", ExpiryBatch)
def delete(ctx: Context[ExpiryBatch]) -> Next:
    """Delete the batch's candidates, and post a Kubernetes Event for each that has gone."""
    batch = ctx.data
    batch.candidates = uninstall.hand_over_releases(ctx, batch.candidates)
    candidates = batch.candidates  # `delete_candidates` replaces the batch's list with those that are left.

    # An earlier look does not count as the first. It may have been a moment ago, or may have found the claim in use.
    needs_second_look = any(scopes.needs_a_second_look(ctx.policy, candidate) for candidate in candidates)
    if needs_second_look and not ctx.guard.dry_run:
        batch.second_look = batch.second_look or ctx.now() + SECOND_LOOK
        wait = batch.second_look - ctx.now()
        if wait > 0:
            return RequeueAfter(wait)

    # That an object is unchanged does not vouch for its namespace, its controller, its clock or its warning.
    reread = needs_second_look or any(ctx.policy.rule_named(candidate.verdict.rule) for candidate in candidates)
    to_uninstall: list[Candidate] = []
    try:
        with step_judge(ctx, warn, deleting=True) as judge:

            def on_denial(candidate: Candidate, denial: WriteDenied) -> None:
                judge.void_if_protected(candidate.obj, denial.result.rule)

            return delete_candidates(
                ctx,
                judge.judge_again,
                reread=reread,
                verify_step=verify,
                on_denied=on_denial,
                on_uninstall=to_uninstall.append,
            )
    finally:
        for candidate in to_uninstall:
            uninstall.hand_over(ctx, candidate)
        # Even if some deletions have failed, the others are announced now, as a retry no longer has them.
        map_in_threads(partial(announce_deletions, ctx), in_chunks(_to_announce(ctx, candidates)))


@step("expire.verify", ExpiryBatch, only_observes=True)
def verify(ctx: Context[ExpiryBatch]) -> Next:
    return wait_until_gone(ctx, scopes.stuck_after(ctx.policy))


EXPIRE = Chain(
    "object.expire",
    find,
    delete.skip_if(nothing_to_delete),
    verify.skip_if(nothing_leaving),
    side_steps=[warn],
    side_chain=[*uninstall.STEPS, verify.skip_if(nothing_leaving)],
)


def _addresses_in(params: ExpireParams) -> list[Address]:
    return [Address(named.api_version, named.kind, named.namespace, named.name) for named in params.objects or ()]


def _scope_of_events_kind(
    ctx: Context[ExpiryBatch], scope_of: ScopeOf, api_version: str | None, kind: str
) -> Scope | Done:
    """Find the scope of the kind that the event names. If that kind cannot expire, return the job's ending instead."""
    if api_version:
        resources = [ctx.cluster.resource(api_version, kind)]
    else:
        resources = resources_meant_by(kind, ctx.cluster.discovery(fresh=True), ctx.event.namespace)
    if len(resources) > 1 and RELEASE in resources:
        # A CRD of that name is meant, unless the event names an object that only Helm has.
        served = [resource for resource in resources if resource != RELEASE]
        name = ctx.event.name
        is_helms = name and not any(ctx.cluster.find(resource, ctx.event.namespace, name) for resource in served)
        resources = [RELEASE] if is_helms else served
    if not resources:
        broken_groups = "".join(f"; {problem}" for problem in ctx.cluster.discovery().broken.values())
        raise NotServed(f"cluster {ctx.job.cluster} serves no kind {kind}{broken_groups}", 404)

    candidates = [scope for resource in resources if (scope := scope_of(resource.api_version, resource.kind))]
    if not candidates:
        reason = f"neither the ttl section nor a rule covers {resources[0]}"
        if early_request(ctx):
            return ctx.done(Outcome.FAILED, f"{NOT_ALLOWED}: {reason}")
        return ctx.done(Outcome.KEPT, reason)
    if len(candidates) > 1:
        versions = ", ".join(scope.resource.api_version for scope in candidates)
        raise InvalidInput(f"several API groups have a {kind}: set params.apiVersion to one of {versions}")
    [scope] = candidates
    if ctx.event.namespace and not scope.resource.namespaced:
        raise InvalidInput(f"a {kind} is in no namespace: give its name alone")
    return scope


def _to_announce(ctx: Context[ExpiryBatch], candidates: list[Candidate]) -> list[Candidate]:
    """Pick the candidates whose deletion the cluster has accepted in this step."""
    accepted = (Outcome.DELETED, Outcome.DELETING)
    deleted_uids = {result.uid for result in ctx.findings.results.values() if result.outcome in accepted}
    deleted = [candidate for candidate in candidates if candidate.uid in deleted_uids]
    # An Event about an Event would expire in its turn, without end.
    return [candidate for candidate in deleted if candidate.obj["kind"] != EVENT.kind]
