"""Supplies decisions with what the ledger remembers: rejections, postponements, approvals and deliveries."""

import math
import time
from collections.abc import Collection

from deadhead.ledger import keys
from deadhead.ledger.objects import Objects
from deadhead.ledger.objects.record import UNKNOWN_TERMS, Warned
from deadhead.ledger.outbox import Outbox, sender_of
from deadhead.ledger.postponements import Postponements
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.transaction import Transaction
from deadhead.safety.records import Approval, Delivery, Objections, Record, Records
from deadhead.schema.results import About, Notice

FRESH_FOR = 1
"""Seconds for which a batch goes on with the objections that it has read, as it does with a permit."""


class StoredRecords(Records):
    """One step's or one command's view of the ledger. `Ledger.records` makes it, for a `Decider`."""

    def __init__(self, objects: Objects, postponements: Postponements | None, outbox: Outbox, jobs: Jobs) -> None:
        self._objects = objects
        self._postponements = postponements
        self._outbox = outbox
        self._jobs = jobs
        self._objections = Objections()
        self._read_at = -math.inf

    def read_with(self, pipe: Transaction) -> None:
        """Ask in a round trip that is made anyway whether anyone has objected. Usually no one has."""
        asked_at = time.monotonic()

        def note(keys_found: int) -> None:
            self._read_at = -math.inf if keys_found else asked_at

        pipe.read("EXISTS", keys.REJECTIONS, keys.POSTPONEMENTS, then=note)

    def objections(self) -> Objections:
        if (now := time.monotonic()) - self._read_at > FRESH_FOR:
            pending = self._postponements.pending() if self._postponements else ()
            self._objections = Objections(self._objects.rejections(), pending)
            self._read_at = now
        return self._objections

    def of(self, about: About, destinations: Collection[str]) -> Record:
        # A delivery reaches the record before it leaves the outbox, so in this order none is missed.
        waiting = self._outbox.waiting_warnings(about, destinations) if destinations else {}
        stored = self._objects.get(about.uid or "")
        warning = (stored and stored.warning) or Warned(0)
        approval = None
        if stored and stored.approval:
            terms = stored.approval.terms
            approval = Approval(stored.approval.at, None if terms == UNKNOWN_TERMS else terms)
        return Record(self.objections(), approval, self._delivery(about.owner, warning, waiting), warning.announced)

    def _delivery(self, owner: str | None, warning: Warned, waiting: dict[str, Notice]) -> Delivery:
        reached = dict(warning.reached) if warning.owner == owner else {}
        pending = [
            destination
            for destination, notice in waiting.items()
            if notice.promised
            and notice.owner == owner
            and warning.counts(notice.posted)
            and destination not in reached
        ]
        senders = self._jobs.get_all(list(map(sender_of, pending)))
        problems = {
            destination: sender.summary.problem
            for destination in pending
            if (sender := senders.get(sender_of(destination))) and sender.summary.problem
        }
        return Delivery(reached | dict.fromkeys(pending, 0), problems)
