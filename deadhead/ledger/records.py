"""Supplies decisions with what the ledger remembers: rejections, postponements, approvals and deliveries.

`deadhead.safety` may not import the ledger. It declares the interface `RecordSource`, which this module implements.
"""

import math
import time
from collections.abc import Collection

from deadhead.ledger import keys
from deadhead.ledger.comebacks import Comebacks
from deadhead.ledger.objects import Objects
from deadhead.ledger.objects.record import UNKNOWN_TERMS, WarningState
from deadhead.ledger.outbox import Outbox, delivery_job_id
from deadhead.ledger.postponements import Postponements
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.transaction import Transaction
from deadhead.safety.records import Approval, Delivery, Objections, RecordSource, RecordView
from deadhead.schema.results import About, Notice

FRESH_FOR = 1
"""Seconds for which a batch goes on with the objections that it has read, as it does with a permit."""


class StoredRecords(RecordSource):
    """One step's or one command's view of the ledger. `Ledger.records` makes it, for a `Decider`."""

    def __init__(
        self, objects: Objects, postponements: Postponements | None, comebacks: Comebacks, outbox: Outbox, jobs: Jobs
    ) -> None:
        self._objects = objects
        self._postponements = postponements
        self._comebacks = comebacks
        self._outbox = outbox
        self._jobs = jobs
        self._objections = Objections()
        self._read_at = -math.inf

    def read_with(self, pipe: Transaction) -> None:
        """Ask whether any rejection, postponement or comeback exists, in a round trip that is made anyway.

        Usually none does, and then `objections` need not read anything.
        """
        asked_at = time.monotonic()

        def note_reply(keys_found: int) -> None:
            self._read_at = -math.inf if keys_found else asked_at

        pipe.read("EXISTS", keys.REJECTIONS, keys.POSTPONEMENTS, keys.COMEBACKS, then=note_reply)

    def objections(self) -> Objections:
        """Return all rejections, pending postponements and comebacks, as they were at most `FRESH_FOR` seconds ago."""
        now = time.monotonic()
        if now - self._read_at > FRESH_FOR:
            pending = self._postponements.pending() if self._postponements else ()
            self._objections = Objections(self._objects.rejections(), pending, self._comebacks.all())
            self._read_at = now
        return self._objections

    def read(self, about: About, destinations: Collection[str]) -> RecordView:
        """Return what is remembered about one object. `destinations` are those that its warning must reach."""
        # A delivery is noted in the object record before the warning leaves the outbox. Reading the outbox first
        # therefore misses no warning.
        waiting = self._outbox.waiting_warnings(about, destinations) if destinations else {}
        stored = self._objects.get(about.uid or "")
        warning = stored.warning if stored and stored.warning else WarningState(0)
        approval = None
        if stored and stored.approval:
            terms = stored.approval.terms
            approval = Approval(stored.approval.at, None if terms == UNKNOWN_TERMS else terms, stored.approval.by)
        objections = self.objections()
        delivery = self._delivery(about.owner, warning, waiting)
        return RecordView(objections, approval, delivery, warning.announced)

    def _delivery(self, owner: str | None, warning: WarningState, waiting: dict[str, Notice]) -> Delivery:
        """Work out which destinations the warning has reached, and what keeps it from reaching the others."""
        # A warning that went to an earlier owner does not count for the present one.
        reached = dict(warning.reached) if warning.owner == owner else {}
        pending = [
            destination
            for destination, notice in waiting.items()
            if notice.promised
            and notice.owner == owner
            and warning.counts(notice.posted)
            and destination not in reached
        ]
        sending_jobs = self._jobs.get_all([delivery_job_id(destination) for destination in pending])
        problems = {}
        for destination in pending:
            job = sending_jobs.get(delivery_job_id(destination))
            if job and job.summary.problem:
                problems[destination] = job.summary.problem
        # The time 0 stands for a warning that is still on its way.
        return Delivery(reached | dict.fromkeys(pending, 0), problems)
