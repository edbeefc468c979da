"""The pauses that stand. Each is an entry of its own, so lifting one person's pause leaves every other."""

import secrets

from pydantic import BaseModel

from deadhead.ledger import keys
from deadhead.ledger.store import Store

EVERYWHERE = "*"


class Pause(BaseModel, frozen=True):
    """One person's wish that nothing be written. `operations.holds` makes it, and each admission checks for it."""

    version: int
    """The number by which a person names this pause."""
    cluster: str
    by: str
    reason: str
    """What is shown on everything that it holds."""
    since: float
    until: float | None = None


class Pauses:
    """Part of the ledger."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis

    def add(self, cluster: str | None, by: str, reason: str, until: float | None = None) -> Pause:
        """Add a pause. If the same words stand for that cluster already, return that pause instead."""
        cluster = cluster or EVERYWHERE
        for pause in self.standing():
            if (pause.cluster, pause.reason) == (cluster, reason):
                return pause
        version = 100_000_000 + secrets.randbelow(900_000_000)
        pause = Pause(version=version, cluster=cluster, by=by, reason=reason, since=self._store.now(), until=until)
        pipe = self._redis.pipeline()
        pipe.hset(keys.PAUSES, str(version), pause.model_dump_json())
        pipe.xadd(keys.AUDIT, {"of": "-", "result": ""})  # By this entry, the loss of the pause is noticed.
        pipe.execute()
        return pause

    def lift(self, pause: Pause) -> bool:
        """Lift one pause. Return False if someone else has been quicker."""
        return bool(self._redis.hdel(keys.PAUSES, str(pause.version)))

    def end_those_that_are_over(self) -> list[Pause]:
        now = self._store.now()
        return [pause for pause in self.standing() if pause.until and pause.until <= now and self.lift(pause)]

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
