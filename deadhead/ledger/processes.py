"""The live processes: workers, watchers and APIs. Each reports in every few seconds, and a silent one is dropped.

Workers write only while they agree on one policy. Watchers share the clusters out by this list.
"""

from typing import Literal

from pydantic import BaseModel

from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.store import Store

SILENT_AFTER = 10
"""Seconds without a heartbeat after which a process counts as dead."""

Role = Literal["worker", "watcher", "api"]


class Heartbeat(BaseModel):
    """What one process says of itself. It passes a new one to `Ledger.beat` with each heartbeat."""

    name: str
    role: Role = "worker"
    policy: str
    """The digest of the process's policy."""
    mode: str
    slots: int = 0
    """How many steps a worker can run at a time."""
    group: str = ""
    """A command's temporary worker has a group, and takes that group's jobs alone."""
    health: str = ""
    """The URL of the process's health check."""
    only: tuple[str, ...] = ()
    """The clusters that a watcher was told to watch."""
    selector: str = ""
    """The labels that those clusters must have."""
    sources: frozenset[str] = frozenset()
    """The sources of discovery whose clusters a watcher knows."""
    key_ids: tuple[str, ...] = ()
    """The ids of a worker's backup keys, with the one that encrypts first."""
    problem: str = ""
    """Why the process is not sure of its policy, if it is not."""
    seen: float = 0
    """When this heartbeat was stored. `Processes.report_in` sets it, and `skew` too."""
    skew: float = 0
    """The seconds by which the process's system clock is ahead of Redis's."""


class Processes:
    """The part of the ledger that has the heartbeats.

    A caller that has read the values of `keys.PROCESSES` in a round trip of its own passes them as `stored`.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def report_in(self, process: Heartbeat) -> list[str]:
        """Store a process's heartbeat, with the present time. Return the heartbeats of all processes."""
        stamped = process.model_copy(update={"seen": self._store.now(), "skew": self._store.skew()})
        pipe = self._redis.pipeline()
        pipe.hset(keys.PROCESSES, process.name, stamped.model_dump_json())
        pipe.expire(keys.PROCESSES, DAY)
        pipe.hvals(keys.PROCESSES)
        *_, stored = pipe.execute()
        return list(stored)

    def sign_off(self, name: str) -> None:
        """Remove a process that is stopping, so that the others need not wait for it to fall silent."""
        self._redis.hdel(keys.PROCESSES, name)

    def alive(self, role: Role | None = None, stored: list[str] | None = None) -> list[Heartbeat]:
        """Return the live processes that have the role, or all of them, by name. Remove those that are silent."""
        if stored is None:
            stored = self._redis.hvals(keys.PROCESSES)
        everyone = sorted(map(Heartbeat.model_validate_json, stored), key=lambda process: process.name)
        cutoff = self._store.now() - SILENT_AFTER
        if silent := [process.name for process in everyone if process.seen < cutoff]:
            self._redis.hdel(keys.PROCESSES, *silent)
        return [process for process in everyone if process.seen >= cutoff and role in (None, process.role)]

    def workers(self, stored: list[str] | None = None) -> list[Heartbeat]:
        return self.alive("worker", stored)

    def has_regular_worker(self) -> bool:
        """Tell whether any worker is alive other than a command's temporary one."""
        return any(not worker.group for worker in self.workers())

    def policies(self, stored: list[str] | None = None) -> dict[str, list[Heartbeat]]:
        """Return the regular workers by the digest of their policy. A command's temporary worker is left out."""
        by_policy: dict[str, list[Heartbeat]] = {}
        for worker in self.workers(stored):
            if not worker.group:
                by_policy.setdefault(worker.policy, []).append(worker)
        return by_policy

    def policy_mismatch(self, digest: str | None = None, stored: list[str] | None = None) -> str:
        """Say why the regular workers do not agree on one policy, or return an empty string if they do.

        With `digest`, they must also agree with the caller, whose policy has that digest.
        """
        by_policy = self.policies(stored)
        for workers in by_policy.values():
            for worker in workers:
                if worker.problem:
                    return f"worker {worker.name} may not have the present policy: {worker.problem}"

        digests = set(by_policy)
        if digest is not None:
            digests.add(digest)
        if len(digests) <= 1:
            return ""

        sides = []
        for policy_digest, workers in by_policy.items():
            worker_names = ", ".join(worker.name for worker in workers)
            sides.append(f"{policy_digest} on {worker_names}")
        if digest and digest not in by_policy:
            sides.append(f"{digest} here")
        return f"the workers' policies differ: {'; '.join(sides)}"
