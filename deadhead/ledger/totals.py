"""The running totals that metrics and the overview are made of.

Two jobs can delete one object at the same moment, and both then see it gone. Only the first to end its step counts
the deletion and announces it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from deadhead.base.times import DAY, HOUR, format_day
from deadhead.ledger import keys
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.series import Pair, read_totals, series_of
from deadhead.ledger.store import Store
from deadhead.schema.results import Outcome, Result

_COUNTED_BY_RULE = {Outcome.DELETED, Outcome.HELD, Outcome.BLOCKED, Outcome.STUCK, Outcome.FAILED}
"""`would-delete` is left out, because the log of dry runs counts that, once for each object."""


class Totals:
    """The part of the ledger that has the totals. The engine adds to them in the transaction that ends a step."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def without_repeated_deletions(self, transaction: Transaction, results: Sequence[Result]) -> list[Result]:
        """Leave out each deletion that was counted before, and have the transaction mark the others as counted."""
        uids = [result.uid for result in results if result.uid and result.outcome is Outcome.DELETED]
        if not uids:
            return list(results)
        counted_times = self._redis.zmscore(keys.COUNTED, uids)
        counted = {uid for uid, counted_at in zip(uids, counted_times, strict=True) if counted_at}
        now = self._store.now()
        for uid in set(uids) - counted:
            # If another job counts this deletion first, the transaction fails and is made again without it.
            transaction.require("ZSCORE", keys.COUNTED, uid, reply=None)
            transaction.zadd(keys.COUNTED, {uid: now})
        transaction.zremrangebyscore(keys.COUNTED, "-inf", now - HOUR)
        transaction.expire(keys.COUNTED, HOUR)
        return [result for result in results if not (result.outcome is Outcome.DELETED and result.uid in counted)]

    def count(
        self, transaction: Transaction, action: str, results: Sequence[Result], leaving: Sequence[str] = ()
    ) -> None:
        """Add a step's results to the totals by action, by rule, by owner and by day.

        `leaving` has the UIDs of the objects that the job still waits for, such as parts of a release that has gone.
        """
        by_outcome = Counter(result.outcome for result in results)
        for outcome, count in by_outcome.items():
            transaction.hincrby(keys.OUTCOMES, f"{action} {outcome}", count)

        by_rule = Counter(
            f"{result.rule} {result.cluster} {result.outcome}"
            for result in results
            if result.rule and result.outcome in _COUNTED_BY_RULE
        )
        for field, count in by_rule.items():
            transaction.hincrby(keys.RULE_RESULTS, field, count)

        deleted = [result for result in results if result.outcome is Outcome.DELETED]
        if deleted:
            self._count_by_day(transaction, action, deleted)
            self._count_by_owner(transaction, deleted, leaving)

    def count_retry(self, transaction: Transaction, action: str) -> None:
        transaction.hincrby(keys.RETRIES, action, 1)

    def deletions(self, day: str, by_namespace: bool) -> list[tuple[list[str], int]]:
        """Return a day's counts, each with its action, cluster and namespace. The last is empty unless asked for."""
        family = keys.DELETIONS_BY_NAMESPACE if by_namespace else keys.DELETIONS_BY_DAY
        return [(place.split(" "), int(count)) for place, count in self._redis.hgetall(family.of(day)).items()]

    def outcomes(self) -> dict[tuple[str, ...], int]:
        """Return the totals by action and outcome."""
        return self._read_counts(keys.OUTCOMES)

    def rule_results(self) -> dict[tuple[str, ...], int]:
        """Return the totals by rule, cluster and outcome."""
        return self._read_counts(keys.RULE_RESULTS)

    def saved(self) -> dict[Pair, Counter[str]]:
        """Return how many objects were deleted, and what that has saved, by rule and owner."""
        return read_totals(self._redis, keys.SAVED)

    def upcoming(self) -> dict[Pair, Counter[str]]:
        """Return how many objects have a time to go, and what that will save, by rule and owner."""
        return read_totals(self._redis, keys.UPCOMING)

    def retries(self) -> dict[str, int]:
        """Return the totals by action."""
        return {action: int(count) for action, count in self._redis.hgetall(keys.RETRIES).items()}

    def forget_clusters(self, clusters: Collection[str]) -> None:
        """Remove the totals by rule of clusters that have left the fleet."""
        fields = [
            " ".join([rule, cluster, *rest]) for rule, cluster, *rest in self.rule_results() if cluster in clusters
        ]
        if fields:
            self._redis.hdel(keys.RULE_RESULTS, *fields)

    def _read_counts(self, key: str) -> dict[tuple[str, ...], int]:
        """Read a hash of counts, and split each field's name into its labels."""
        return {tuple(field.split(" ")): int(count) for field, count in self._redis.hgetall(key).items()}

    def _count_by_owner(self, transaction: Transaction, deleted: list[Result], leaving: Sequence[str]) -> None:
        uids_by_labels = defaultdict(list)
        for result in deleted:
            uids_by_labels[result.rule, result.owner].append(result.uid or "")
        for (rule, owner), uids in uids_by_labels.items():
            transaction.count_deletions(series_of(Pair.of(rule, owner)), uids, list(leaving), self._store.now())

    def _count_by_day(self, transaction: Transaction, action: str, deleted: list[Result]) -> None:
        """Count by cluster and by namespace. Only a reader who is limited to some namespaces needs the larger hash."""
        day = format_day(self._store.now())
        by_cluster = Counter(f"{action} {result.cluster} " for result in deleted)
        by_namespace = Counter(f"{action} {result.cluster} {result.home_namespace or ''}" for result in deleted)
        for family, counts in ((keys.DELETIONS_BY_DAY, by_cluster), (keys.DELETIONS_BY_NAMESPACE, by_namespace)):
            for place, count in counts.items():
                transaction.hincrby(family.of(day), place, count)
            transaction.expire(family.of(day), 15 * DAY)
