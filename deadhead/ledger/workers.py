"""Who is alive, and the running totals that metrics are made of."""

from collections import Counter
from collections.abc import Collection

from pydantic import BaseModel, Field

from deadhead.base.times import DAY, format_time
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.queue.job import Job
from deadhead.ledger.results import Findings
from deadhead.ledger.store import DEAD_LETTERS, WORKERS, Store, key
from deadhead.schema.results import Outcome, Result

SILENT_AFTER = 10
RULE_RESULTS = key("rule-results")
_OTHERS = key("processes")


class Worker(BaseModel, serialize_by_alias=True, validate_by_name=True):
    name: str
    slots: int
    policy: str
    mode: str
    group: str = Field(default="", alias="crew")
    health: str = ""
    """The URL of its health check."""
    seen: float = 0
    problem: str = ""
    """Why it is not sure of its policy."""
    skew: float = 0
    """How far its clock is ahead of Redis's."""


class Workers:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis

    def report_in(self, worker: Worker) -> None:
        """The watcher and the API report in too, with no slots."""
        seen = worker.model_copy(update={"seen": self._store.now(), "skew": self._store.skew()})
        where = WORKERS if worker.slots else _OTHERS
        self._redis.pipeline().hset(where, worker.name, seen.model_dump_json()).expire(where, DAY).execute()

    def sign_off(self, name: str) -> None:
        self._redis.hdel(WORKERS, name)

    def alive(self, where: str = WORKERS) -> list[Worker]:
        return self.alive_among(self._redis.hvals(where), where)

    def alive_among(self, records: list[str], where: str = WORKERS) -> list[Worker]:
        everyone = [Worker.model_validate_json(raw) for raw in records]
        cutoff = self._store.now() - SILENT_AFTER
        if silent := [worker.name for worker in everyone if worker.seen < cutoff]:
            self._redis.hdel(where, *silent)
        return [worker for worker in everyone if worker.seen >= cutoff]

    def processes(self) -> list[Worker]:
        """The live workers, watchers and APIs."""
        return self.alive() + self.alive(_OTHERS)

    def dispute(self, digest: str | None = None, records: list[str] | None = None) -> str:
        """Why the regular workers have no one policy, or not that one. Empty if they have."""
        groups = self.policies(records)
        if unsure := next((each for group in groups.values() for each in group if each.problem), None):
            return f"worker {unsure.name} is not sure of its policy: {unsure.problem}"
        if len(groups.keys() | {digest} - {None}) > 1:
            named = "; ".join(f"{name} on {', '.join(each.name for each in group)}" for name, group in groups.items())
            return f"the workers' policies differ: {named}" + ("" if digest in (None, *groups) else f"; {digest} here")
        return ""

    def policies(self, records: list[str] | None = None) -> dict[str, list[Worker]]:
        """The live workers by the digest of their policy. A command's temporary worker is not one of them."""
        groups: dict[str, list[Worker]] = {}
        alive = self.alive() if records is None else self.alive_among(records)
        for worker in sorted(alive, key=lambda each: each.name):
            if not worker.group:
                groups.setdefault(worker.policy, []).append(worker)
        return groups

    def undelivered(self, queue: str) -> int:
        """The messages on a Celery queue that no worker has taken."""
        return int(self._redis.llen(queue))

    def dead_letter_count(self) -> int:
        return int(self._redis.xlen(DEAD_LETTERS))

    def count(self, pipe: Pipeline, before: Job, after: Job, findings: Findings) -> None:
        action, retried = after.event.action, after.attempts > before.attempts
        counts = Counter(result.outcome for result in findings.results.values())
        if retried:  # Not the last word.
            del counts[Outcome.FAILED]
        if before.polls:  # Counted at the first look.
            del counts[Outcome.DELETING]
        if before.outcome is Outcome.STUCK:
            del counts[Outcome.STUCK]
        for outcome, count in counts.items():
            pipe.hincrby(key("outcomes"), f"{action} {outcome}", count)
        # What would be deleted is counted with the dry runs, once for each object.
        counted = counts.keys() & {Outcome.DELETED, Outcome.HELD, Outcome.BLOCKED, Outcome.STUCK, Outcome.FAILED}
        ruled = (each for each in findings.results.values() if each.rule and each.outcome in counted)
        for name, count in Counter(f"{each.rule} {each.cluster} {each.outcome}" for each in ruled).items():
            pipe.hincrby(RULE_RESULTS, name, count)
        if retried:
            pipe.hincrby(key("retries"), action, 1)
        if counts[Outcome.DELETED]:
            self._count_by_day(
                pipe, action, [each for each in findings.results.values() if each.outcome is Outcome.DELETED]
            )

    def _count_by_day(self, pipe: Pipeline, action: str, deleted: list[Result]) -> None:
        """Twice, so that only those who are limited to some namespaces have to read the larger hash."""
        for by_namespace in (False, True):
            name = _deletions_key(format_time(self._store.now())[:10], by_namespace)
            places = Counter(f"{action} {each.cluster} {(each.place or '') * by_namespace}" for each in deleted)
            for place, count in places.items():
                pipe.hincrby(name, place, count)
            pipe.expire(name, 15 * DAY)

    def deletions(self, day: str, by_namespace: bool) -> list[tuple[list[str], int]]:
        """Each count with its action, cluster and namespace."""
        return [
            (place.split(" "), int(count))
            for place, count in self._redis.hgetall(_deletions_key(day, by_namespace)).items()
        ]

    def outcomes(self) -> dict[tuple[str, str], int]:
        """Totals by action and outcome."""
        return {_pair(name): int(count) for name, count in self._redis.hgetall(key("outcomes")).items()}

    def rule_results(self) -> dict[tuple[str, ...], int]:
        """Totals by rule, cluster and outcome."""
        return {tuple(name.split(" ")): int(count) for name, count in self._redis.hgetall(RULE_RESULTS).items()}

    def forget_totals(self, clusters: Collection[str]) -> None:
        if names := [" ".join(each) for each in self.rule_results() if each[1] in clusters]:
            self._redis.hdel(RULE_RESULTS, *names)

    def retries(self) -> dict[str, int]:
        """Totals by action."""
        return {action: int(count) for action, count in self._redis.hgetall(key("retries")).items()}


def _deletions_key(day: str, by_namespace: bool) -> str:
    return key("deletions-by-namespace" if by_namespace else "deletions", day)


def _pair(name: str) -> tuple[str, str]:
    return name.partition(" ")[::2]
