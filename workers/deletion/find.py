"""Finds what must go: by one name, by a bundle of names, or by a sweep that lists and hands out batches."""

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
from workers.deletion import FAILURES_BEFORE_BACKOFF, each_of
from workers.deletion.reading import WORTH_A_LIST, Place, read_together
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, RequeueAfter
from workers.engine.step import Step

Judged = tuple[Scope, Obj, Verdict]
Keep = Callable[[Obj, Verdict], None]
"""Takes care of an object that stays for now. Without one, each such object is only recorded."""
ScopeOf = Callable[[str, str], Scope | None]
"""The scope for an apiVersion and a kind, if there is one."""


def by_name(ctx: Context[Batch], scope: Scope, otherwise: str, keep: Keep | None = None) -> Next:
    """`otherwise` is the reason for keeping an object that the rule is not about."""
    if isinstance(obj := ctx.read(scope.resource, metadata_only=scope.metadata_only), Done):
        ours = ctx.guard.deleted_unanswered(ctx.event.uid or ctx.job.memory.uid)
        return ctx.done(Outcome.DELETED, "gone after a deletion whose answer was lost") if ours else obj
    verdict = ctx.judge(scope, obj) or Verdict(False, "", otherwise)
    return _take(ctx, [(scope, obj, verdict)], keep) if verdict.delete or keep else ctx.kept(obj, verdict)


def by_names(
    ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf, find: Step[Any], keep: Keep | None = None
) -> Next:
    return _take(ctx, look_up(ctx, addresses, scope_of, find), keep)


def sweep(ctx: Context[Batch], scopes: Sequence[Scope], delete: Step[Any], keep: Keep | None = None) -> Next:
    """The first batches run while the lists go on."""
    if not ctx.children.settle_earlier_batches():
        return RequeueAfter(0.25)
    ctx.children.follow_up_again()
    candidates = _candidates(ctx, _listed(ctx, scopes), keep)
    while share := list(islice(candidates, BATCH_SIZE)):
        ctx.recorder.flush()  # The batch judges by the clocks that this step has started.
        ctx.children.start_batch(delete, Batch(candidates=share, judged_under=ctx.policy.digest))
    return Done()


def leave_to_its_record(ctx: Context[StepData], obj: Obj, verdict: Verdict) -> None:
    """Record an object that stays for now, and report it if anyone can ask."""
    result, _ = ctx.stays(obj, verdict)
    if ctx.job.reports:
        ctx.findings.add(result)


def look_up(ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf, again: Step[Any]) -> list[Judged]:
    """Reads and judges each. Those that cannot be read now hold up no others: a batch at `again` retries them."""
    addresses = [each for each in addresses if ctx.event.namespace in (None, each.namespace)]
    scope_of = cache(scope_of)
    unread: list[Address] = []
    not_covered: list[Address] = []
    errors: list[Permanent | Transient] = []
    failures: Counter[str] = Counter()
    listed = _listed_among(ctx, addresses, scope_of)

    def look(address: Address) -> Judged | None:
        if failures[address.api_version] >= FAILURES_BEFORE_BACKOFF:
            unread.append(address)
            return None
        try:
            if not (scope := scope_of(address.api_version, address.kind)):
                not_covered.append(address)
                return None
            place = scope.resource, address.namespace, address.name
            obj = listed.get(place) or ctx.cluster.get(*place, metadata_only=scope.metadata_only)
            if not obj or ctx.data.revisit:
                ctx.recorder.found(address, obj)
            verdict = obj and ctx.judge(scope, obj)
            return (scope, obj, verdict) if obj and verdict else None
        except (Permanent, Transient) as error:
            if isinstance(error, Permanent) and ctx.is_awaited:  # Otherwise no one would hear of it, so it is retried.
                ctx.findings.errors.append(str(error))
                return None
            failures[address.api_version] += 1
            errors.append(error)
            unread.append(address)
        return None

    judged = each_of(look, addresses)
    ctx.recorder.not_covered(not_covered)
    if unread and len(unread) == len(addresses):
        raise errors[0]
    if unread:
        ctx.children.start_batch(again, Batch(addresses=unread, revisit=ctx.data.revisit))
    return judged


def _listed_among(ctx: Context[Batch], addresses: list[Address], scope_of: ScopeOf) -> dict[Place, Obj]:
    found: dict[Place, Obj] = {}
    for kind, count in Counter(each[:2] for each in addresses).items():
        with suppress(Permanent, Transient):  # The look at each of them says so.
            if count >= WORTH_A_LIST and (scope := scope_of(*kind)):
                places = ((scope.resource, each.namespace, each.name) for each in addresses if each[:2] == kind)
                found |= read_together(ctx.cluster, places, metadata_only=scope.metadata_only)
    return found


def _listed(ctx: Context[Batch], scopes: Sequence[Scope]) -> Iterator[Judged]:
    """Each object once, whatever groups serve it. Among several kinds, one that fails is named and passed over."""
    seen: set[str] = set()
    for scope in scopes:
        try:
            with ctx.recorder.sweeping(scope, ctx.event.namespace):
                for obj in scope.objects(ctx.cluster, ctx.event.namespace):
                    if (verdict := ctx.judge(scope, obj)) and cache_key(obj) not in seen:
                        seen.add(cache_key(obj))
                        yield scope, obj, verdict
        except (Permanent, Transient) as error:
            if len(scopes) == 1 or (isinstance(error, NoAnswer) and ctx.cluster.probe().problem):
                raise
            ctx.findings.errors.append(f"{scope.resource}: {error}")


def _take(ctx: Context[Batch], judged: Iterable[Judged], keep: Keep | None) -> Next:
    ctx.data.candidates, ctx.data.judged_under = list(_candidates(ctx, judged, keep)), ctx.policy.digest
    return Continue()


def _candidates(ctx: Context[Batch], judged: Iterable[Judged], keep: Keep | None) -> Iterator[Candidate]:
    for scope, obj, verdict in judged:
        if verdict.delete and verdict.warn and not ctx.guard.in_dry_run(ctx.cluster, verdict):
            verdict = replace(verdict, delete=False)
        if verdict.delete:
            yield ctx.candidate(scope.resource, obj, verdict)
        elif keep:
            keep(obj, verdict)
        else:
            leave_to_its_record(ctx, obj, verdict)
