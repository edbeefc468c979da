"""Keeps an older desired state from being put over a newer one.

The requests for one target run one at a time, in the order of their arrival. But a request that is held or parked lets
later ones pass, and may wake up after them. So Redis remembers two things about each target: the last request that has
arrived, and the newest request that was acted on. A step asks `Request.superseded` before it writes.
"""

from typing import NamedTuple

from deadhead.ledger import keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.queue.job import OPEN_LIFETIME, Job
from deadhead.ledger.store import Store


class DesiredState(NamedTuple):
    """A request that was acted on. `Request` stores the newest one for each target."""

    number: int
    """The request's place in the order of arrival."""
    digest: str
    """The digest of the request's manifests, or "absent" if it asked for their objects to be deleted."""


class Request:
    """One job's view of the other requests for its target. A step finds it at `ctx.request`."""

    def __init__(self, store: Store, job: Job) -> None:
        self._redis = store.redis
        self._desired_states = BlobStore(store, keys.DESIRED)
        self._job = job
        self.digest: str = job.event.params.get("manifests", "")

    def newest(self) -> DesiredState:
        """Return the newest request that was acted on. Its number is 0 if there has been none."""
        if stored := self._desired_states.get(self._job.target):
            return DesiredState(**stored)
        return DesiredState(number=0, digest="")

    def mark_acted_on(self, *, absent: bool = False) -> None:
        """Note that this request is being acted on, unless a later one has been. Call this before the first write.

        With `absent`, the desired state is that the manifests' objects are gone.
        """
        if self._job.number > self.newest().number:
            desired = DesiredState(self._job.number, "absent" if absent else self.digest)
            self._desired_states.put(self._job.target, desired._asdict(), 2 * OPEN_LIFETIME)

    def superseded(self, *, deleting: bool) -> bool:
        """Tell whether this request must give way to a later one.

        A write gives way once a later request has acted on another desired state. A deletion gives way as soon as a
        later request has arrived, since that request may want the object that would be deleted.
        """
        if deleting:
            return self._last_arrival() > self._job.number
        newest = self.newest()
        return newest.number > self._job.number and newest.digest != self.digest

    def _last_arrival(self) -> int:
        number = self._redis.zscore(keys.LATEST_REQUEST.of(self._job.target), "arrived")
        return int(number or 0)
