"""The running totals that metrics and the overview are made of.

Two jobs can delete one object at the same moment, and both then see it gone. Only the first to end its step counts
the deletion and announces it.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from deadhead.base.times import DAY, HOUR, format_time
from deadhead.ledger import keys
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.store import Store
from deadhead.schema.results import Outcome, Result

_COUNTED_BY_RULE = {Outcome.DELETED, Outcome.HELD, Outcome.BLOCKED, Outcome.STUCK, Outcome.FAILED}
"""What would be deleted is counted by the log of dry runs, once for each object."""


class Totals:
    """Part of the ledger. The engine adds to the totals in the transaction that ends a step."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def without_repeated_deletions(self, transaction: Transaction, results: Sequence[Result]) -> list[Result]:
        """Leave out each deletion that was counted before, and have the transaction mark the others as counted."""
        uids = [result.uid for result in results if result.uid and result.outcome is Outcome.DELETED]
        if not uids:
            return list(results)
        counted = {uid for uid, score in zip(uids, self._redis.zmscore(keys.COUNTED, uids), strict=True) if score}
        now = self._store.now()
        for uid in set(uids) - counted:
            transaction.provided("ZSCORE", keys.COUNTED, uid, answers=None)
            transaction.zadd(keys.COUNTED, {uid: now})
        transaction.zremrangebyscore(keys.COUNTED, "-inf", now - HOUR).expire(keys.COUNTED, HOUR)
        return [result for result in results if not (result.outcome is Outcome.DELETED and result.uid in counted)]

    def count(self, transaction: Transaction, action: str, results: Sequence[Result]) -> None:
        for outcome, count in Counter(result.outcome for result in results).items():
            transaction.hincrby(keys.OUTCOMES, f"{action} {outcome}", count)
        ruled = [result for result in results if result.rule and result.outcome in _COUNTED_BY_RULE]
        for name, count in Counter(f"{result.rule} {result.cluster} {result.outcome}" for result in ruled).items():
            transaction.hincrby(keys.RULE_RESULTS, name, count)
        if deleted := [result for result in results if result.outcome is Outcome.DELETED]:
            self._count_by_day(transaction, action, deleted)

    def count_retry(self, transaction: Transaction, action: str) -> None:
        transaction.hincrby(keys.RETRIES, action, 1)

    def deletions(self, day: str, by_namespace: bool) -> list[tuple[list[str], int]]:
        """Return one day's counts, each with its action, cluster and namespace."""
        family = keys.DELETIONS_BY_NAMESPACE if by_namespace else keys.DELETIONS_BY_DAY
        return [(place.split(" "), int(count)) for place, count in self._redis.hgetall(family.of(day)).items()]

    def outcomes(self) -> dict[tuple[str, ...], int]:
        """Return the totals by action and outcome."""
        return self._by_words(keys.OUTCOMES)

    def rule_results(self) -> dict[tuple[str, ...], int]:
        """Return the totals by rule, cluster and outcome."""
        return self._by_words(keys.RULE_RESULTS)

    def retries(self) -> dict[str, int]:
        """Return the totals by action."""
        return {action: int(count) for action, count in self._redis.hgetall(keys.RETRIES).items()}

    def forget_clusters(self, clusters: Collection[str]) -> None:
        if names := [" ".join(words) for words in self.rule_results() if words[1] in clusters]:
            self._redis.hdel(keys.RULE_RESULTS, *names)

    def _by_words(self, key: str) -> dict[tuple[str, ...], int]:
        return {tuple(name.split(" ")): int(count) for name, count in self._redis.hgetall(key).items()}

    def _count_by_day(self, transaction: Transaction, action: str, deleted: list[Result]) -> None:
        """Count twice, so that only those who are limited to some namespaces have to read the larger hash."""
        day = format_time(self._store.now())[:10]
        by_cluster = Counter(f"{action} {result.cluster} " for result in deleted)
        by_namespace = Counter(f"{action} {result.cluster} {result.place or ''}" for result in deleted)
        for family, counts in ((keys.DELETIONS_BY_DAY, by_cluster), (keys.DELETIONS_BY_NAMESPACE, by_namespace)):
            for place, count in counts.items():
                transaction.hincrby(family.of(day), place, count)
            transaction.expire(family.of(day), 15 * DAY)
