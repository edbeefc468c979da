"""The loops beside the pool in every worker: events become jobs, and due jobs become Celery chains."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from deadhead.base.errors import DeadheadError, InvalidInput, NewerFormat
from deadhead.base.logs import log
from deadhead.ledger.queue.job import Job, Origin, State
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.stream import Entry
from deadhead.ledger.workers import Worker
from workers.engine.execute import Runtime

HEARTBEAT = 2


class Dispatcher:
    def __init__(self, runtime: Runtime, worker: Worker, send: Callable[[Job], None]) -> None:
        self._policy, self._ledger = runtime.snapshot.policy, runtime.ledger
        self._worker, self._send = worker, send
        self._stopping = threading.Event()
        self._format_known = True
        self.last_round = time.monotonic()

    def join(self) -> None:
        """Reports in, and has every resting job decided again that another policy has decided."""
        self._ledger.workers.report_in(self._worker)
        if not self._worker.group:
            self._ledger.controls.wake([State.SLEEPING, State.HELD], lambda job: job.policy != self._policy.digest)

    def start(self) -> None:
        self.join()
        # A command's temporary worker leaves the stream to the regular ones.
        loops = [self._beat, self.dispatch] + ([] if self._worker.group else [self.take_in])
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
        scheduler = self._ledger.scheduler
        due = scheduler.take(self._worker.group, several_clusters=len(self._policy.clusters) > 1)
        for job in due.jobs:
            self._send(job)
        self.last_round = time.monotonic()
        if due.idle_for and block:
            scheduler.wait_for_wake_up(self._worker.group, min(due.idle_for, block))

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
            event = event.with_cluster(self._policy)
        except InvalidInput as error:
            log.warning("event refused", id=entry.id, reason=str(error))
            ledger.stream.dead_letter(entry, str(error))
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
        ledger.workers.report_in(self._worker)
        if not self._worker.group:
            self._record(ledger.stream.reclaim(self._worker.name))
        # A command's policy is not the fleet's, and has no say in how long the fleet keeps its records.
        ledger.audit.trim(math.inf if self._worker.group else self._policy.retention.audit)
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
