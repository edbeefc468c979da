"""Answers a worker's liveness and readiness probes.

Celery can stop consuming while its process lives on. So the worker counts as alive only while it shows three signs of
progress: Celery's event loop turns, Celery takes waiting tasks when it has free slots, and the dispatcher finishes
rounds. Time without Redis is not held against the worker, because a restart would not bring Redis back.
"""

import threading
import time
from typing import Any

from celery import signals

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.rights import Use
from deadhead.monitoring.health import STALLED_AFTER, Checks, HealthServer
from workers.engine import compat
from workers.engine.dispatcher import Dispatcher
from workers.engine.local_tasks import came_through_the_broker
from workers.engine.runtime import Runtime
from workers.guard.permits import GOOD_FOR

CHECK_INTERVAL = STALLED_AFTER / 9
"""The seconds between two looks for signs of progress."""
IN_DOUBT_AFTER = STALLED_AFTER / 3
"""After this many seconds without one of the signs, the worker finds out whether Redis is the cause."""


class WorkerHealth:
    """Watches one regular worker's progress, for its probes. `workers.celery` makes it."""

    def __init__(self, runtime: Runtime, heartbeat: Heartbeat, dispatcher: Dispatcher, queue: str) -> None:
        """`queue` is the Celery queue of the steps."""
        self._ledger = runtime.ledger
        self._heartbeat = heartbeat
        self._dispatcher = dispatcher
        self._queue = queue
        self._is_stopping = False

        now = time.monotonic()
        self._loop_turned_at = now
        self._kept_up_at = now
        """When Celery last took a task, had no free slot, or had no task waiting."""
        self._excused_at = now
        """When the worker last had a good reason to make no progress: it was starting, or Redis was unusable."""

        self._checks = Checks(runtime.ledger, runtime.policy, self.liveness, self.readiness, uses=(Use.CELERY,))

    def attach(self, app: Any, server: HealthServer) -> None:
        """Subscribe to Celery's event loop and signals, and answer the probes. Call this before Celery starts."""
        compat.call_in_event_loop(app, CHECK_INTERVAL, self._note_loop_turn)
        signals.worker_ready.connect(self._start, weak=False)
        signals.task_received.connect(self._note_task, weak=False)
        signals.worker_shutting_down.connect(self._note_stopping, weak=False)
        threading.Thread(target=self._observe_queue, name="health-check", daemon=True).start()
        server.checks = self._checks

    def liveness(self) -> list[str]:
        """Return the reasons for which the worker should be restarted. A healthy worker has none."""
        cutoff = time.monotonic() - STALLED_AFTER
        if self._is_stopping or self._excused_at > cutoff:
            return []
        return [
            f"{problem} for {STALLED_AFTER} s"
            for problem, last_progress in self._last_progress_by_problem().items()
            if last_progress < cutoff
        ]

    def readiness(self) -> list[str]:
        """Return the reasons for which the worker is not ready.

        A rollout ends when its workers are ready. So this worker is ready only once no other worker can write under
        another policy: the others must have been able to see its heartbeat, and their permits must have lapsed.
        """
        if self._is_stopping:
            return ["stopping"]
        first_heartbeat_at = self._dispatcher.first_heartbeat_at
        if first_heartbeat_at is None:
            return ["starting"]
        if self._dispatcher.policy_mismatch and time.monotonic() - first_heartbeat_at < GOOD_FOR:
            return ["workers with another policy may still use the permits that they took ahead"]
        return []

    def _last_progress_by_problem(self) -> dict[str, float]:
        return {
            "Celery's event loop has made no progress": self._loop_turned_at,
            "Celery has left waiting tasks on the queue, with slots free,": self._kept_up_at,
            "the dispatcher has not finished a round": self._dispatcher.last_dispatch_at,
        }

    def _start(self, **_: Any) -> None:
        self._excused_at = time.monotonic()

    def _observe_queue(self) -> None:
        """Keep noting the times at which Celery has a good reason to take no task."""
        while not self._is_stopping:
            time.sleep(CHECK_INTERVAL)
            try:
                all_slots_are_busy = compat.reserved_task_count() >= self._heartbeat.slots
                if all_slots_are_busy or not self._ledger.scheduler.undelivered(self._queue):
                    self._note_keeping_up()
                if min(self._last_progress_by_problem().values()) < time.monotonic() - IN_DOUBT_AFTER:
                    self._ledger.store.check_format()
                    self._ledger.store.check_usable(Use.CELERY)
            except DeadheadError:
                self._excused_at = time.monotonic()
            except Exception:
                log.exception("the health check failed, and will be tried again")

    def _note_loop_turn(self) -> None:
        self._loop_turned_at = time.monotonic()

    def _note_task(self, request: Any, **_: Any) -> None:
        if came_through_the_broker(request):
            self._note_keeping_up()

    def _note_keeping_up(self) -> None:
        self._kept_up_at = time.monotonic()

    def _note_stopping(self, **_: Any) -> None:
        self._is_stopping = True
