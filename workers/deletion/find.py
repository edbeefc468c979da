"""The first step of a bulk deletion: finds the objects that should go.

An event can name one object (`find_by_name`), a bundle of objects (`find_by_addresses`), or none (`sweep`). The first
two leave their candidates in the job's own batch, for the chain's next step. A sweep may find any number of candidates,
so it hands them out as batches that are jobs of their own.

Objects can have a megabyte each, so only a few are held whole at a time. A batch is collected as outlines.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

from deadhead.base.errors import NoAnswer, Permanent, Transient
from deadhead.base.iterators import batched
from deadhead.kube.objects import Obj, cache_key
from deadhead.safety.batch import Address, Batch, Candidate
from deadhead.safety.outlines import outline_of
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE, StepData
from deadhead.schema.results import Outcome, Verdict
from workers.deletion import FAILURES_BEFORE_BACKOFF, map_in_threads
from workers.deletion.reading import WORTH_A_LIST, Allowance, ObjectKey, read_together
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, RequeueAfter
from workers.engine.recorder import GONE_AFTER_A_LOST_ANSWER
from workers.engine.step import Step

Judged = tuple[Scope, Obj, Verdict]
"""An object, with the scope that has judged it and that scope's verdict."""
Keep = Callable[[Obj, Verdict], None]
"""Deals with an object that stays for now, as by warning its owner. By default such an object is only recorded."""
ScopeOf = Callable[[str, str], Scope | None]
"""Returns the scope for an apiVersion and a kind, or None if the policy does not cover that kind."""

EARLIER_BATCHES_RECHECK = 0.25
"""The seconds after which a sweep looks again whether the batches of its last pass have ended."""


@dataclass
class _Round:
    """What one round of `read_and_judge` has done with the addresses. The round's threads share it."""

    allowance: Allowance = field(default_factory=Allowance)
    not_covered: list[Address] = field(default_factory=list)
    unread: list[Address] = field(default_factory=list)
    """The addresses that cannot be read now."""
    left_over: list[Address] = field(default_factory=list)
    """The addresses whose turn came after the allowance was spent. The next round reads them."""


def find_by_name(ctx: Context[Batch], scope: Scope, reason_if_no_rule: str, keep: Keep | None = None) -> Next:
    """Read and judge the one object that the event names. If it should go, make it the batch's candidate."""
    obj = ctx.read(scope.resource, metadata_only=scope.metadata_only)
    if isinstance(obj, Done):
        if ctx.guard.was_deleted_by_an_earlier_attempt(ctx.event.uid or ctx.job.memory.uid):
            return ctx.done(Outcome.DELETED, GONE_AFTER_A_LOST_ANSWER)
        return obj
    verdict = ctx.judge(scope, obj) or Verdict(delete=False, rule="", reason=reason_if_no_rule)
    if verdict.delete or keep:
        return _fill_batch(ctx, _select_candidates(ctx, [(scope, obj, verdict)], keep))
    return ctx.end_as_kept(obj, verdict)


def find_by_addresses(
    ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf, find_step: Step[Any], keep: Keep | None = None
) -> Next:
    """Read and judge the objects at the addresses, and make those that should go the batch's candidates.

    `find_step` is the calling step. Objects that cannot be read now get a new batch that starts there.
    """
    candidates = _select_candidates(ctx, read_and_judge(ctx, addresses, scope_of, find_step), keep)
    return _fill_batch(ctx, map(_with_outline_only, candidates))


def sweep(ctx: Context[Batch], scopes: Sequence[Scope], delete_step: Step[Any], keep: Keep | None = None) -> Next:
    """List and judge all objects of the scopes, and hand out the candidates in batches that start at `delete_step`.

    The lists are read lazily, so the first batches run while the lists go on.
    """
    if not ctx.children.settle_earlier_batches():
        return RequeueAfter(EARLIER_BATCHES_RECHECK)
    ctx.children.restart_stuck_follow_ups()
    candidates = map(_with_outline_only, _select_candidates(ctx, _list_and_judge(ctx, scopes), keep))
    for next_candidates in batched(candidates, BATCH_SIZE):
        ctx.recorder.flush()  # The batch judges by the clocks that this step has started, so they must be stored.
        ctx.children.start_batch(
            delete_step, Batch(candidates=next_candidates, judged_under=ctx.policy.version_on(ctx.job.cluster))
        )
    return Done()


def leave_to_its_record(ctx: Context[StepData], obj: Obj, verdict: Verdict) -> None:
    """Record an object that stays for now. Report it too, if a sender follows the job."""
    result, _ = ctx.record_staying(obj, verdict)
    if ctx.job.reports:
        ctx.findings.add(result)


def read_and_judge(
    ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf, retry_step: Step[Any]
) -> Iterator[Judged]:
    """Read and judge the objects at the addresses. Yield those that exist and that a rule is about.

    The objects are read in rounds, each of which ends when its `Allowance` is spent. Most batches take one round.

    Objects that cannot be read now hold up no others: a new batch that starts at `retry_step` tries them again. If no
    object at all can be read, the first error is raised, and the step is retried as a whole.
    """
    # An event that names a namespace is confined to it, whatever else its addresses say.
    addresses = [address for address in addresses if ctx.event.namespace in (None, address.namespace)]
    scope_of = cache(scope_of)
    errors: list[Permanent | Transient] = []
    failures_by_api_version: Counter[str] = Counter()
    listed = _read_by_listing(ctx, addresses, scope_of)

    def read_and_judge_one(this_round: _Round, address: Address) -> Judged | None:
        scope = scope_of(address.api_version, address.kind)
        if not scope:
            this_round.not_covered.append(address)
            return None
        key = (scope.resource, address.namespace, address.name)
        obj = listed.pop(key, None) or ctx.cluster.get(*key, metadata_only=scope.metadata_only)
        if not obj or ctx.data.revisit:
            ctx.recorder.found(address, obj)
        if not obj:
            return None
        verdict = ctx.judge(scope, obj)
        if not verdict:
            return None
        this_round.allowance.charge(obj)
        return scope, obj, verdict

    def try_one(this_round: _Round, address: Address) -> Judged | None:
        if this_round.allowance.is_spent:
            this_round.left_over.append(address)
            return None
        if failures_by_api_version[address.api_version] >= FAILURES_BEFORE_BACKOFF:
            this_round.unread.append(address)
            return None
        try:
            return read_and_judge_one(this_round, address)
        except (Permanent, Transient) as error:
            # A permanent error is reported to whoever awaits the job. If nobody would hear of it, it is retried.
            if isinstance(error, Permanent) and ctx.is_awaited:
                ctx.findings.errors.append(str(error))
            else:
                failures_by_api_version[address.api_version] += 1
                errors.append(error)
                this_round.unread.append(address)
            return None

    to_read = addresses
    while to_read:
        this_round = _Round()
        judged = map_in_threads(partial(try_one, this_round), to_read)
        ctx.recorder.not_covered(this_round.not_covered)
        if len(this_round.unread) == len(addresses):
            raise errors[0]
        if this_round.unread:
            ctx.children.start_batch(retry_step, Batch(addresses=this_round.unread, revisit=ctx.data.revisit))
        yield from judged
        del judged  # Otherwise these objects would stay in memory during the next round.
        to_read = this_round.left_over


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


def _fill_batch(ctx: Context[Batch], candidates: Iterable[Candidate]) -> Continue:
    """Leave the objects that should go in the job's own batch, for the chain's next step."""
    ctx.data.candidates = list(candidates)
    ctx.data.judged_under = ctx.policy.version_on(ctx.job.cluster)
    return Continue()


def _with_outline_only(candidate: Candidate) -> Candidate:
    """Drop the part of the candidate's object that a batch would not store anyway."""
    return replace(candidate, obj=outline_of(candidate.obj))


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
