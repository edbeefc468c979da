"""Supplies decisions with what the ledger remembers: rejections, postponements, approvals and deliveries."""

import math
import time

from deadhead.ledger.blobs import Blobs
from deadhead.ledger.outbox import Outbox
from deadhead.ledger.postponements import POSTPONEMENTS, Postponements
from deadhead.ledger.queue.job import route_job_id
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.rejections import REASONS
from deadhead.ledger.store import Store
from deadhead.safety.records import Approval, Delivery, Objections, Records

FRESH_FOR = 1
"""Seconds for which a batch goes on with the objections that it has read, as it does with a permit."""


class StoredRecords(Records):
    """One step's or one command's view of the ledger. `Ledger.records` makes it, for a `Decider`."""

    def __init__(self, store: Store, blobs: Blobs, outbox: Outbox, jobs: Jobs) -> None:
        self._store = store
        self._blobs = blobs
        self._outbox = outbox
        self._jobs = jobs
        self._objections = Objections()
        self._read_at = -math.inf

    def read_with(self, pipe: Transaction) -> None:
        """Ask in a round trip that is made anyway whether anyone has objected. Usually no one has."""
        asked_at = time.monotonic()

        def note(keys_found: int) -> None:
            self._read_at = -math.inf if keys_found else asked_at

        pipe.read("EXISTS", REASONS, POSTPONEMENTS, then=note)

    def objections(self) -> Objections:
        if (now := time.monotonic()) - self._read_at > FRESH_FOR:
            self._objections = Objections(self._store.redis.hgetall(REASONS), Postponements(self._store).pending())
            self._read_at = now
        return self._objections

    def approval(self, uid: str) -> Approval | None:
        stored = self._blobs.approvals.get(uid)
        if not stored:
            return None
        fields = stored if isinstance(stored, dict) else {}  # Release 0.1 stored only the approver's name.
        return Approval(fields.get("at", math.inf), fields.get("terms"))

    def announced(self, uid: str) -> float:
        return float(self._blobs.announced.get(uid) or 0)

    def delivery(self, uid: str) -> Delivery | None:
        if not (receipt := self._outbox.receipt(uid)):
            return None
        pending = [destination for destination, reached in receipt.delivered.items() if not reached]
        senders = {destination: self._jobs.get(route_job_id(destination)) for destination in pending}
        problems = {destination: job.problem for destination, job in senders.items() if job and job.problem}
        return Delivery(receipt.owner, receipt.delivered, problems)
