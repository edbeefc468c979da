"""Keeps an older desired state from being put over a newer one. Requests for one target run one at a time."""

from typing import NamedTuple

from deadhead.ledger import keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.storage import LIFETIME
from deadhead.ledger.store import Store


class Claim(NamedTuple):
    number: int
    digest: str


class Request:
    """One job's view of the other requests for its target."""

    def __init__(self, store: Store, job: Job) -> None:
        self._redis, self._claims, self._job = store.redis, BlobStore(store, keys.DESIRED), job
        self.digest: str = job.event.params.get("manifests", "")

    def newest(self) -> Claim:
        """The newest request that was acted on."""
        if claim := self._claims.get(self._job.target):
            return Claim(**claim)
        return Claim(0, "")

    def claim(self, *, absent: bool = False) -> None:
        """Call before acting. With `absent`, the desired state is that the manifests' objects are gone."""
        if self._job.number > self.newest().number:
            claim = Claim(self._job.number, "absent" if absent else self.digest)
            self._claims.put(self._job.target, claim._asdict(), 2 * LIFETIME)

    def superseded(self, *, deleting: bool) -> bool:
        """A write gives way once a later request has acted on another state.

        A deletion gives way as soon as a later request waits, since that one may want what this would delete.
        """
        if deleting:
            return self._last_arrival() > self._job.number
        newest = self.newest()
        return newest.number > self._job.number and newest.digest != self.digest

    def _last_arrival(self) -> int:
        return int(self._redis.zscore(keys.LATEST_REQUEST.of(self._job.target), "arrived") or 0)
