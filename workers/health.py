"""A worker's health. Celery can stop consuming while its process lives on, so this looks for progress."""

import threading
import time
from typing import Any

import structlog
from celery import bootsteps, signals
from celery.worker import state

from deadhead.errors import DeadheadError
from deadhead.health import STALLED_AFTER, HealthServer
from deadhead.ledger.roster import Worker
from workers.dispatcher import Dispatcher
from workers.run import Runtime

log = structlog.get_logger()

INTERVAL = 1


class Vitals:
    def __init__(self, runtime: Runtime, worker: Worker, dispatcher: Dispatcher, queue: str) -> None:
        self._ledger, self._worker, self._dispatcher, self._queue = runtime.ledger, worker, dispatcher, queue
        self._turned = self._kept_up = self._excused = time.monotonic()
        self._stopping = False
        self._policies = {worker.policy}
        self._server = HealthServer(runtime.ledger, runtime.policy, self.stalls, self.obstacles)
        worker.health = self._server.url

    def attach(self, app: Any) -> None:
        """Call before Celery builds the worker."""
        turned = self._note_turn

        class Pulse(bootsteps.StartStopStep):  # type: ignore[misc]
            # A step is started again after each reconnection, which clears the loop's timers.
            def start(self, consumer: Any) -> None:
                self.timer = consumer.timer.call_repeatedly(INTERVAL, turned)

            def stop(self, _consumer: Any) -> None:
                self.timer.cancel()

        app.steps["consumer"].add(Pulse)
        signals.worker_ready.connect(self._start, weak=False)
        signals.task_received.connect(self._note_keeping_up, weak=False)
        signals.worker_shutting_down.connect(self._note_stopping, weak=False)

    def stalls(self) -> list[str]:
        signs = {
            "Celery's event loop has not turned": self._turned,
            "Celery has left waiting tasks on the queue, with slots free,": self._kept_up,
            "the dispatcher has not finished a round": self._dispatcher.last_round,
        }
        cutoff = time.monotonic() - STALLED_AFTER
        if self._stopping or self._excused > cutoff:
            return []
        return [f"{sign} for {STALLED_AFTER} s" for sign, last in signs.items() if last < cutoff]

    def obstacles(self) -> list[str]:
        return ["stopping"] if self._stopping else []

    def _start(self, **_: Any) -> None:
        self._excused = time.monotonic()
        self._server.start()
        threading.Thread(target=self._observe, name="vitals", daemon=True).start()

    def _observe(self) -> None:
        while not self._stopping:
            time.sleep(INTERVAL)
            try:
                self._ledger.store.check_format()
                if len(state.reserved_requests) >= self._worker.slots or not self._ledger.roster.undelivered(
                    self._queue
                ):
                    self._note_keeping_up()
                self._compare_policies()
            except DeadheadError:  # Nothing moves without Redis, and a restart would not bring it back.
                self._excused = time.monotonic()
            except Exception:
                log.exception("the health check failed, and goes on")

    def _compare_policies(self) -> None:
        groups = self._ledger.roster.policies()
        if len(groups) > 1 and groups.keys() != self._policies:
            workers = {digest: [each.name for each in group] for digest, group in groups.items()}
            log.warning("workers' policies differ", policy=self._worker.policy, workers=workers)
        self._policies = set(groups)

    def _note_turn(self) -> None:
        self._turned = time.monotonic()

    def _note_keeping_up(self, **_: Any) -> None:
        self._kept_up = time.monotonic()

    def _note_stopping(self, **_: Any) -> None:
        self._stopping = True
