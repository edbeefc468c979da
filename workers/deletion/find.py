"""The first step of a bulk deletion: finds the objects that should go.

An event can name one object (`find_by_name`), a bundle of objects (`find_by_addresses`), or none (`sweep`). The first
two leave their candidates in the job's own batch, for the chain's next step. A sweep may find any number of candidates,
so it hands them out as batches that are jobs of their own.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

from deadhead.base.errors import NoAnswer, Permanent, Transient
from deadhead.kube.objects import Obj, cache_key
from deadhead.safety.batch import Address, Batch, Candidate
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE, StepData
from deadhead.schema.results import Outcome, Verdict
from workers.deletion import FAILURES_BEFORE_BACKOFF, map_in_threads
from workers.deletion.reading import WORTH_A_LIST, ObjectKey, read_together
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, RequeueAfter
from workers.engine.step import Step

Judged = tuple[Scope, Obj, Verdict]
"""An object, with the scope that has judged it and that scope's verdict."""
Keep = Callable[[Obj, Verdict], None]
"""Deals with an object that stays for now, as by warning its owner. By default such an object is only recorded."""
ScopeOf = Callable[[str, str], Scope | None]
"""Returns the scope for an apiVersion and a kind, or None if the policy does not cover that kind."""

EARLIER_BATCHES_RECHECK = 0.25
"""The seconds after which a sweep looks again whether the batches of its last pass have ended."""


def find_by_name(ctx: Context[Batch], scope: Scope, reason_if_no_rule: str, keep: Keep | None = None) -> Next:
    """Read and judge the one object that the event names. If it should go, make it the batch's candidate."""
    obj = ctx.read(scope.resource, metadata_only=scope.metadata_only)
    if isinstance(obj, Done):
        if ctx.guard.was_deleted_by_an_earlier_attempt(ctx.event.uid or ctx.job.memory.uid):
            return ctx.done(Outcome.DELETED, "it is gone, after an earlier attempt to delete it whose answer was lost")
        return obj
    verdict = ctx.judge(scope, obj) or Verdict(delete=False, rule="", reason=reason_if_no_rule)
    if verdict.delete or keep:
        return _fill_batch(ctx, [(scope, obj, verdict)], keep)
    return ctx.end_as_kept(obj, verdict)


def find_by_addresses(
    ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf, find_step: Step[Any], keep: Keep | None = None
) -> Next:
    """Read and judge the objects at the addresses, and make those that should go the batch's candidates.

    `find_step` is the calling step. Objects that cannot be read now get a new batch that starts there.
    """
    return _fill_batch(ctx, read_and_judge(ctx, addresses, scope_of, find_step), keep)


def sweep(ctx: Context[Batch], scopes: Sequence[Scope], delete_step: Step[Any], keep: Keep | None = None) -> Next:
    """List and judge all objects of the scopes, and hand out the candidates in batches that start at `delete_step`.

    The lists are read lazily, so the first batches run while the lists go on.
    """
    if not ctx.children.settle_earlier_batches():
        return RequeueAfter(EARLIER_BATCHES_RECHECK)
    ctx.children.restart_stuck_follow_ups()
    candidates = _select_candidates(ctx, _list_and_judge(ctx, scopes), keep)
    while next_candidates := list(islice(candidates, BATCH_SIZE)):
        ctx.recorder.flush()  # The batch judges by the clocks that this step has started, so they must be stored.
        ctx.children.start_batch(delete_step, Batch(candidates=next_candidates, judged_under=ctx.policy.digest))
    return Done()


def leave_to_its_record(ctx: Context[StepData], obj: Obj, verdict: Verdict) -> None:
    """Record an object that stays for now. Report it too, if a sender follows the job."""
    result, _ = ctx.record_staying(obj, verdict)
    if ctx.job.reports:
        ctx.findings.add(result)


def read_and_judge(
    ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf, retry_step: Step[Any]
) -> list[Judged]:
    """Read and judge the objects at the addresses. Return those that exist and that a rule is about.

    Objects that cannot be read now hold up no others: a new batch that starts at `retry_step` tries them again. If no
    object at all can be read, the first error is raised, and the step is retried as a whole.
    """
    # An event that names a namespace is confined to it, whatever else its addresses say.
    addresses = [address for address in addresses if ctx.event.namespace in (None, address.namespace)]
    scope_of = cache(scope_of)
    unread: list[Address] = []
    not_covered: list[Address] = []
    errors: list[Permanent | Transient] = []
    failures_by_api_version: Counter[str] = Counter()
    listed = _read_by_listing(ctx, addresses, scope_of)

    def read_and_judge_one(address: Address) -> Judged | None:
        scope = scope_of(address.api_version, address.kind)
        if not scope:
            not_covered.append(address)
            return None
        key = (scope.resource, address.namespace, address.name)
        obj = listed.get(key) or ctx.cluster.get(*key, metadata_only=scope.metadata_only)
        if not obj or ctx.data.revisit:
            ctx.recorder.found(address, obj)
        if not obj:
            return None
        verdict = ctx.judge(scope, obj)
        return (scope, obj, verdict) if verdict else None

    def try_one(address: Address) -> Judged | None:
        if failures_by_api_version[address.api_version] >= FAILURES_BEFORE_BACKOFF:
            unread.append(address)
            return None
        try:
            return read_and_judge_one(address)
        except (Permanent, Transient) as error:
            # A permanent error is reported to whoever awaits the job. If nobody would hear of it, it is retried.
            if isinstance(error, Permanent) and ctx.is_awaited:
                ctx.findings.errors.append(str(error))
            else:
                failures_by_api_version[address.api_version] += 1
                errors.append(error)
                unread.append(address)
            return None

    judged = map_in_threads(try_one, addresses)
    ctx.recorder.not_covered(not_covered)
    if unread and len(unread) == len(addresses):
        raise errors[0]
    if unread:
        ctx.children.start_batch(retry_step, Batch(addresses=unread, revisit=ctx.data.revisit))
    return judged


def _read_by_listing(ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf) -> dict[ObjectKey, Obj]:
    """Return the objects at those addresses for which a list is cheaper than a GET for each."""
    addresses_by_type: dict[tuple[str, str], list[Address]] = {}
    for address in addresses:
        addresses_by_type.setdefault((address.api_version, address.kind), []).append(address)

    found: dict[ObjectKey, Obj] = {}
    for (api_version, kind), of_this_type in addresses_by_type.items():
        if len(of_this_type) < WORTH_A_LIST:
            continue
        with suppress(Permanent, Transient):  # Reading the objects one by one meets the same error, and handles it.
            if scope := scope_of(api_version, kind):
                wanted = ((scope.resource, address.namespace, address.name) for address in of_this_type)
                found |= read_together(ctx.cluster, wanted, metadata_only=scope.metadata_only)
    return found


def _list_and_judge(ctx: Context[Batch], scopes: Sequence[Scope]) -> Iterator[Judged]:
    """Yield each object of the scopes that a rule is about, once only, even if several API groups serve it.

    If one of several scopes cannot be listed, its error is reported and the other scopes go on.
    """
    seen_uids: set[str] = set()
    for scope in scopes:
        try:
            with ctx.recorder.sweeping(scope, ctx.event.namespace):
                for obj in scope.list_objects(ctx.cluster, ctx.event.namespace):
                    verdict = ctx.judge(scope, obj)
                    if verdict and cache_key(obj) not in seen_uids:
                        seen_uids.add(cache_key(obj))
                        yield scope, obj, verdict
        except (Permanent, Transient) as error:
            if len(scopes) == 1:
                raise
            cluster_is_down = isinstance(error, NoAnswer) and ctx.cluster.probe().problem
            if cluster_is_down:
                raise
            ctx.findings.errors.append(f"{scope.resource}: {error}")


def _fill_batch(ctx: Context[Batch], judged: Iterable[Judged], keep: Keep | None) -> Continue:
    """Leave the objects that should go in the job's own batch, for the chain's next step."""
    ctx.data.candidates = list(_select_candidates(ctx, judged, keep))
    ctx.data.judged_under = ctx.policy.digest
    return Continue()


def _select_candidates(ctx: Context[Batch], judged: Iterable[Judged], keep: Keep | None) -> Iterator[Candidate]:
    """Yield a candidate for each object that should go now. Pass the other objects to `keep`, or record them."""
    for scope, obj, verdict in judged:
        # An object whose owner has yet to be warned stays. A dry run warns nobody, and goes on to show the deletion.
        if verdict.delete and verdict.warn_now and not ctx.guard.in_dry_run(ctx.cluster, verdict):
            verdict = replace(verdict, delete=False)
        if verdict.delete:
            yield ctx.candidate(scope.resource, obj, verdict)
        elif keep:
            keep(obj, verdict)
        else:
            leave_to_its_record(ctx, obj, verdict)
