"""The live processes: workers, watchers and APIs. Each reports in every second, and one that falls silent is dropped.

Workers write only while they agree on one policy. Watchers share the clusters out by this list.
"""

from typing import Literal

from pydantic import BaseModel

from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.store import Store

SILENT_AFTER = 10

Role = Literal["worker", "watcher", "api"]


class Heartbeat(BaseModel):
    """What one process says of itself."""

    name: str
    role: Role = "worker"
    policy: str
    mode: str
    slots: int = 0
    group: str = ""
    """A command's temporary worker has a group, and takes that group's jobs alone."""
    health: str = ""
    """The URL of its health check."""
    only: tuple[str, ...] = ()
    """The clusters that a watcher was told to watch."""
    sources: frozenset[str] = frozenset()
    """The sources of discovery whose clusters a watcher knows."""
    problem: str = ""
    """Why it is not sure of its policy."""
    seen: float = 0
    skew: float = 0
    """How far its clock is ahead of Redis's."""


class Processes:
    """Part of the ledger. A caller that has read the hash in a round trip of its own passes it as `stored`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def report_in(self, process: Heartbeat) -> None:
        seen = process.model_copy(update={"seen": self._store.now(), "skew": self._store.skew()})
        pipe = self._redis.pipeline()
        pipe.hset(keys.PROCESSES, process.name, seen.model_dump_json()).expire(keys.PROCESSES, DAY).execute()

    def sign_off(self, name: str) -> None:
        self._redis.hdel(keys.PROCESSES, name)

    def alive(self, role: Role | None = None, stored: list[str] | None = None) -> list[Heartbeat]:
        """Return the live processes that have the role, or all of them, in the order of their names."""
        stored = self._redis.hvals(keys.PROCESSES) if stored is None else stored
        everyone = sorted(map(Heartbeat.model_validate_json, stored), key=lambda process: process.name)
        cutoff = self._store.now() - SILENT_AFTER
        if silent := [process.name for process in everyone if process.seen < cutoff]:
            self._redis.hdel(keys.PROCESSES, *silent)
        return [process for process in everyone if process.seen >= cutoff and role in (None, process.role)]

    def workers(self, stored: list[str] | None = None) -> list[Heartbeat]:
        return self.alive("worker", stored)

    def policies(self, stored: list[str] | None = None) -> dict[str, list[Heartbeat]]:
        """Return the regular workers by the digest of their policy. A command's temporary worker is left out."""
        by_policy: dict[str, list[Heartbeat]] = {}
        for worker in self.workers(stored):
            if not worker.group:
                by_policy.setdefault(worker.policy, []).append(worker)
        return by_policy

    def dispute(self, digest: str | None = None, stored: list[str] | None = None) -> str:
        """Say why the regular workers have no one policy, or not the one with this digest. Empty if they have."""
        by_policy = self.policies(stored)
        for workers in by_policy.values():
            for worker in workers:
                if worker.problem:
                    return f"worker {worker.name} is not sure of its policy: {worker.problem}"
        if len(by_policy.keys() | {digest} - {None}) <= 1:
            return ""
        sides = [f"{name} on {', '.join(worker.name for worker in workers)}" for name, workers in by_policy.items()]
        if digest and digest not in by_policy:
            sides.append(f"{digest} here")
        return f"the workers' policies differ: {'; '.join(sides)}"
