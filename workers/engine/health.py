"""A worker's health. Celery can stop consuming while its process lives on, so this looks for progress."""

import threading
import time
from typing import Any

from celery import signals

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.ledger.processes import Heartbeat
from deadhead.monitoring.health import STALLED_AFTER, HealthServer
from workers.engine import compat
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import Runtime
from workers.guard.permits import GOOD_FOR

INTERVAL = 1


class Health:
    def __init__(self, runtime: Runtime, worker: Heartbeat, dispatcher: Dispatcher, queue: str) -> None:
        self._ledger, self._worker, self._dispatcher, self._queue = runtime.ledger, worker, dispatcher, queue
        self._turned = self._kept_up = self._excused = time.monotonic()
        self._stopping = False
        self._server = HealthServer(runtime.ledger, runtime.policy, self.liveness, self.readiness)
        worker.health = self._server.url

    def attach(self, app: Any) -> None:
        """Call before Celery builds the worker."""
        compat.call_in_event_loop(app, INTERVAL, self._note_turn)
        signals.worker_ready.connect(self._start, weak=False)
        signals.task_received.connect(self._note_keeping_up, weak=False)
        signals.worker_shutting_down.connect(self._note_stopping, weak=False)

    def liveness(self) -> list[str]:
        signs = {
            "Celery's event loop has not turned": self._turned,
            "Celery has left waiting tasks on the queue, with slots free,": self._kept_up,
            "the dispatcher has not finished a round": self._dispatcher.last_round,
        }
        cutoff = time.monotonic() - STALLED_AFTER
        if self._stopping or self._excused > cutoff:
            return []
        return [f"{sign} for {STALLED_AFTER} s" for sign, last in signs.items() if last < cutoff]

    def readiness(self) -> list[str]:
        """Report ready only once no worker can write under another policy, since a rollout ends on that word."""
        if self._stopping:
            return ["stopping"]
        first_beat = self._dispatcher.first_beat
        if first_beat is None:
            return ["starting"]
        if self._dispatcher.dispute and time.monotonic() - first_beat < GOOD_FOR:
            return ["workers with another policy may still use the permits that they took ahead"]
        return []

    def _start(self, **_: Any) -> None:
        self._excused = time.monotonic()
        self._server.start()
        threading.Thread(target=self._observe, name="health-check", daemon=True).start()

    def _observe(self) -> None:
        while not self._stopping:
            time.sleep(INTERVAL)
            try:
                self._ledger.store.check_format()
                if compat.tasks_taken() >= self._worker.slots or not self._ledger.scheduler.undelivered(self._queue):
                    self._note_keeping_up()
            except DeadheadError:  # Nothing moves without Redis, and a restart would not bring it back.
                self._excused = time.monotonic()
            except Exception:
                log.exception("the health check failed, and goes on")

    def _note_turn(self) -> None:
        self._turned = time.monotonic()

    def _note_keeping_up(self, **_: Any) -> None:
        self._kept_up = time.monotonic()

    def _note_stopping(self, **_: Any) -> None:
        self._stopping = True
