"""The pauses that stand. Each is an entry of its own, so lifting one person's pause leaves every other."""

import secrets

from pydantic import BaseModel

from deadhead.ledger import keys
from deadhead.ledger.store import Store

EVERYWHERE = "*"
"""The cluster of a pause that holds all clusters."""


class Pause(BaseModel, frozen=True):
    """One person's order that nothing be written. `operations.holds` makes it, and each admission checks for it."""

    version: int
    """The number by which a person names this pause."""
    cluster: str
    by: str
    reason: str
    """The text that is shown on everything that the pause holds."""
    since: float
    until: float | None = None
    """When the pause ends by itself, if it does."""


class Pauses:
    """The part of the ledger that stores pauses. lua/admit_writes.lua is what enforces them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def add(self, cluster: str | None, by: str, reason: str, until: float | None = None) -> Pause:
        """Add a pause. If one with the same reason stands for that cluster, return that pause instead."""
        cluster = cluster or EVERYWHERE
        for pause in self.standing():
            if pause.cluster == cluster and pause.reason == reason:
                return pause
        version = 100_000_000 + secrets.randbelow(900_000_000)  # Any number of nine digits.
        pause = Pause(version=version, cluster=cluster, by=by, reason=reason, since=self._store.now(), until=until)
        pipe = self._redis.pipeline()
        pipe.hset(keys.PAUSES, str(version), pause.model_dump_json())
        # This entry belongs to no audit record. It is there so that `continuity` notices a loss of the pause.
        pipe.xadd(keys.AUDIT, {"of": "-", "result": ""})
        pipe.execute()
        return pause

    def lift(self, pause: Pause) -> bool:
        """Lift one pause. Return False if someone else has been quicker."""
        return bool(self._redis.hdel(keys.PAUSES, str(pause.version)))

    def lift_expired(self) -> list[Pause]:
        """Lift the pauses whose time is up. Return those that this call has lifted, so each is reported only once."""
        now = self._store.now()
        expired = [pause for pause in self.standing() if pause.until and pause.until <= now]
        return [pause for pause in expired if self.lift(pause)]

    def standing(self) -> list[Pause]:
        """Return every pause, the oldest first."""
        pauses = map(Pause.model_validate_json, self._redis.hvals(keys.PAUSES))
        return sorted(pauses, key=lambda pause: pause.since)

    def reasons(self) -> dict[str, str]:
        """Return why each cluster is paused. `EVERYWHERE` stands for all of them."""
        by_cluster: dict[str, list[str]] = {}
        for pause in self.standing():
            by_cluster.setdefault(pause.cluster, []).append(pause.reason)
        return {cluster: "; ".join(reasons) for cluster, reasons in by_cluster.items()}
