"""The loops beside the pool in every worker: heartbeat, intake, due records, due jobs, the fleet, and routes.

While the live workers do not agree on one policy, only the heartbeat goes on. Events and jobs wait where they are.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from deadhead.base.errors import DeadheadError, NewerFormat, OlderFormat
from deadhead.base.logs import log
from deadhead.ledger.migrations import migrate
from deadhead.ledger.migrations.format_2 import take_in_stragglers
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import Job
from deadhead.operations.cluster_checks import ClusterChecker
from deadhead.operations.clusters import publish_clusters
from deadhead.safety.readings import forget_old_readings
from deadhead.schema.policy import Policy
from workers.engine.execute import Runtime
from workers.engine.intake import Intake
from workers.engine.looks import Looks
from workers.engine.routes import tend_routes

HEARTBEAT, PUBLISH_CLUSTERS_EVERY = 1, 5
SHORTEST_PAUSE = 0.02
"""Records that are due within this time of each other share a job."""


class Dispatcher:
    def __init__(self, runtime: Runtime, worker: Heartbeat, send: Callable[[Job], None]) -> None:
        self._runtime, self._ledger, self._worker, self._send = runtime, runtime.ledger, worker, send
        self._intake, self._stopping = Intake(runtime, worker.name), threading.Event()
        self._format_known, self._settled_on, self._publish_at = True, "", 0.0
        self._checker = ClusterChecker(self._ledger)
        self._looks = Looks(runtime.ledger, runtime.chains)
        self.dispute = ""
        self.first_beat: float | None = None
        """When the other workers could first see this one, by the monotonic clock."""
        self.last_round = time.monotonic()

    def start(self) -> None:
        with suppress(DeadheadError):  # The loop says what is wrong.
            self.beat()
        # A command's temporary worker leaves the stream to the regular ones.
        loops: list[Callable[[], None]] = [self._keep_beating, self.dispatch]
        if not self._worker.group:
            loops += [self.take_in, self.look, self.check_clusters]
        for loop in [*loops, self.tend, self.notify]:
            threading.Thread(target=self._repeat, args=[loop], name=loop.__name__, daemon=True).start()

    def stop(self) -> None:
        self._runtime.stopping.set()
        self._stopping.set()
        self._runtime.clusters.stop()
        self._checker.stop()

    def beat(self) -> None:
        ledger, worker = self._ledger, self._worker
        worker.problem, policy = self._runtime.policy.problem, self._runtime.snapshot.policy
        worker.policy, worker.mode = policy.digest, policy.mode
        ledger.policies.publish(policy)
        ledger.beat(worker)
        for pause in ledger.pauses.end_those_that_are_over():
            ledger.audit.note("deadhead", "resume", "the pause has ended by itself", pause.cluster)
            ledger.controls.release()
        if (dispute := worker.problem or ledger.processes.dispute(policy.digest)) != self.dispute:
            log.warning(f"{dispute}; work waits" if dispute else "the policy is settled", policy=policy.digest)
        self.dispute = dispute
        self.first_beat = self.first_beat or time.monotonic()
        if dispute:
            self._settled_on = ""
        elif worker.group:  # A command's policy is not the fleet's, and has no say in what the fleet keeps.
            ledger.audit.trim(math.inf)
        else:
            self._keep_house(policy)

    def take_in(self, block: float = 5) -> None:
        if self.dispute:
            self._stopping.wait(0.1)
        else:
            self._intake.take_in(block)

    def look(self, pause: float = 0.5) -> None:
        idle_for = pause if self.dispute else self._looks.start_due(self._runtime.snapshot.policy)
        if idle_for:
            self._stopping.wait(min(max(idle_for, SHORTEST_PAUSE), pause))

    def dispatch(self, block: float = 2) -> None:
        scheduler, group, idle_for = self._ledger.scheduler, self._worker.group, 0.25
        if not self.dispute:
            due = scheduler.take(group, several_clusters=len(self._runtime.snapshot.clusters) > 1)
            idle_for = due.idle_for
            for job in due.jobs:
                self._send(job)
        self.last_round = time.monotonic()
        if idle_for and block:
            scheduler.wait_for_wake_up(group, min(idle_for, block))

    def tend(self, pause: float = 0.5) -> None:
        forget_old_readings()
        if not self.dispute:
            self._runtime.clusters.tend()
            if not self._worker.group and time.monotonic() > self._publish_at:
                publish_clusters(self._ledger, self._runtime.snapshot)
                self._publish_at = time.monotonic() + PUBLISH_CLUSTERS_EVERY
        self._stopping.wait(pause)

    def check_clusters(self) -> None:
        """Wait, and then check. A worker that is starting is busy with its first probes and the waiting jobs."""
        if not self._stopping.wait(PUBLISH_CLUSTERS_EVERY):
            self._checker.check_overdue(self._runtime.snapshot)

    def notify(self, pause: float = 1) -> None:
        if not self.dispute and (policy := self._runtime.snapshot.policy).enforcing:
            tend_routes(self._ledger, policy, self._worker.group)
        self._stopping.wait(pause)

    def _keep_house(self, policy: Policy) -> None:
        ledger = self._ledger
        if self._settled_on != policy.digest:
            self._intake.reclaim(own=True)
            ledger.wake_outdated(policy)
            self._settled_on = policy.digest
        self._intake.reclaim()
        take_in_stragglers(ledger)
        ledger.audit.trim(policy.retention.audit)
        ledger.audit.names.extend()

    def _keep_beating(self) -> None:
        try:
            self.beat()
        except OlderFormat:  # Redis has gone back to an old dump, or an earlier release has found it empty.
            self._format_known = False
            migrate(self._ledger)
            raise
        except NewerFormat:
            self._format_known = False
            raise
        self._format_known = True
        self._stopping.wait(HEARTBEAT)

    def _repeat(self, loop: Callable[[], None]) -> None:
        complaint = ""
        while not self._stopping.is_set():
            try:
                if self._format_known or loop == self._keep_beating:
                    loop()
                    complaint = ""
                    continue
            except DeadheadError as error:
                if str(error) != complaint:
                    log.error(complaint := str(error))
            except Exception:
                log.exception("the dispatcher failed, and goes on")
            self._stopping.wait(0.5)
