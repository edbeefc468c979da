"""The loops beside the pool in every worker: events become jobs, and due jobs become Celery chains."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from deadhead.errors import DeadheadError, InvalidInput, NewerFormat
from deadhead.ledger.job import Job, Origin, State
from deadhead.ledger.records import Edit
from deadhead.ledger.roster import Worker
from deadhead.ledger.stream import Entry
from workers.run import Runtime

log = structlog.get_logger()

HEARTBEAT = 2


class Dispatcher:
    def __init__(self, runtime: Runtime, worker: Worker, send: Callable[[Job], None]) -> None:
        self._policy, self._ledger = runtime.policy, runtime.ledger
        self._worker, self._send = worker, send
        self._stopping = threading.Event()
        self._format_known = True
        self.last_round = time.monotonic()

    def join(self) -> None:
        """Reports in, and has every resting job decided again that another policy has decided."""
        self._ledger.roster.report_in(self._worker)
        if not self._worker.crew:
            self._ledger.controls.wake([State.SLEEPING, State.HELD], lambda job: job.policy != self._policy.digest)

    def start(self) -> None:
        self.join()
        # A command's temporary worker leaves the stream to the regular ones.
        loops = [self._beat, self.dispatch] + ([] if self._worker.crew else [self.take_in])
        for loop in loops:
            threading.Thread(target=self._repeat, args=[loop], name=loop.__name__, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def take_in(self, block: float = 5) -> None:
        entries = self._ledger.stream.read(self._worker.name, block)
        if entries:
            self._ledger.store.check_format()
            self._record(entries)

    def dispatch(self, block: float = 2) -> None:
        schedule = self._ledger.schedule
        due = schedule.take(self._worker.crew, several_clusters=len(self._policy.clusters) > 1)
        for job in due.jobs:
            self._send(job)
        self.last_round = time.monotonic()
        if due.idle_for and block:
            schedule.wait_for_bell(self._worker.crew, min(due.idle_for, block))

    def _record(self, entries: list[Entry]) -> None:
        jobs = self._ledger.jobs
        arrivals = [arrival for entry in entries if (arrival := self._arrival(entry))]
        with suppress(NewerFormat):
            jobs.change_all(arrivals)
            return
        for arrival in arrivals:
            try:
                jobs.change_all([arrival])
            except NewerFormat as error:  # Its entry stays pending, for a newer worker to reclaim.
                log.error(str(error))

    def _arrival(self, entry: Entry) -> Edit[None] | None:
        """None for an entry that is refused or repeats another. It is settled here."""
        ledger = self._ledger
        try:
            event = entry.event()
            first = ledger.stream.first_with_key(event, entry.id)
            event = event.placed(self._policy)
        except InvalidInput as error:
            log.warning("event refused", id=entry.id, reason=str(error))
            ledger.stream.bury(entry, str(error))
            return None
        if first != entry.id:
            ledger.reports.alias(entry.id, first)
            ledger.stream.acknowledge(entry.id)
            return None
        origin = Origin(sender=entry.sender, fresh=entry.fresh)
        return ledger.jobs.arrival(event, origin, entry.id, partial(ledger.stream.acknowledge, entry.id))

    def _beat(self) -> None:
        ledger = self._ledger
        try:
            ledger.store.check_format()
        except NewerFormat:
            self._format_known = False
            raise
        self._format_known = True
        ledger.roster.report_in(self._worker)
        if not self._worker.crew:
            self._record(ledger.stream.reclaim(self._worker.name))
        # A command's policy is not the fleet's, and has no say in how long the fleet keeps its records.
        ledger.audit.trim(math.inf if self._worker.crew else self._policy.retention.audit)
        self._stopping.wait(HEARTBEAT)

    def _repeat(self, loop: Callable[[], None]) -> None:
        complaint = ""
        while not self._stopping.is_set():
            try:
                if self._format_known or loop == self._beat:
                    loop()
                    complaint = ""
                    continue
            except DeadheadError as error:
                if str(error) != complaint:
                    log.error(complaint := str(error))
            except Exception:
                log.exception("the dispatcher failed, and goes on")
            self._stopping.wait(0.5)
