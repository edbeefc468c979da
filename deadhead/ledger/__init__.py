"""What Deadhead remembers. Only this package knows Redis and its keys, and each key has a bound or an expiry."""

import time
from collections.abc import Callable

from deadhead.ledger.audit import Audit
from deadhead.ledger.blobs import Blobs
from deadhead.ledger.connection import Store, connect
from deadhead.ledger.limits import Limits
from deadhead.ledger.queue.controls import Controls
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.scheduler import Scheduler
from deadhead.ledger.results import May, Reports, Status
from deadhead.ledger.stream import Stream
from deadhead.ledger.workers import Workers


class Ledger:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.stream = Stream(store)
        self.reports = Reports(store)
        self.workers = Workers(store)
        self.jobs = Jobs(store, self.reports, self.workers)
        self.controls = Controls(self.jobs, self.reports)
        self.scheduler = Scheduler(store, self.jobs, self.stream, self.workers)
        self.audit = Audit(store)
        self.limits = Limits(store)
        self.blobs = Blobs(store)

    @staticmethod
    def open(url: str, clock: Callable[[], float] = lambda: time.time()) -> "Ledger":
        """Fails at once if Redis cannot be reached or holds a newer format."""
        store = Store(connect(url), clock)
        store.check_format()
        return Ledger(store)

    def status(self, event_id: str, *, brief: bool = False, may: May | None = None) -> Status | None:
        """What has come of the event with this stream id. None if it is unknown, or too long ago."""
        # In this order, because an entry leaves the stream in the transaction that writes its receipt.
        event_id = self.reports.first_id(event_id)
        if self.stream.holds(event_id):
            return Status(id=event_id, state=State.QUEUED)
        if (first := self.reports.first_id(event_id)) != event_id:
            return self.status(first, brief=brief, may=may)
        if report := self.reports.report_of(event_id):
            return self.reports.status(event_id, report, brief=brief, may=may)
        refusals = (letter.reason for letter in self.stream.dead_letters() if letter.id == event_id)
        return next((Status(id=event_id, state=State.PARKED, errors=[reason]) for reason in refusals), None)

    def jobs_of(self, any_id: str) -> set[str]:
        """The ids of a job, or of an event's job, and of those that it started."""
        report = self.reports.report_of(self.reports.first_id(any_id))
        ids = {head["job"] for head in self.reports.states([report] if report else []).values() if "job" in head}
        job = self.jobs.get(any_id)
        return ids or {any_id, *(job.batches if job else ())}

    def cancel(self, event_id: str, by: str) -> bool:
        """Cancels an event, or its job and those that it started. False if nothing was left to cancel."""
        event_id = self.reports.first_id(event_id)
        if self.stream.holds(event_id):
            self.reports.never_ran(event_id)
            if self.stream.withdraw(event_id):
                return True
        report = self.reports.report_of(event_id)
        heads = self.reports.states([report] if report else []).values()
        return sum(self.controls.cancel(head["job"], by) for head in heads if not State(head["state"]).ended) > 0
