"""The dispatcher: the loops that run in every worker beside Celery's pool, each on a thread of its own.

| Loop             | Does                                                                          |
|------------------|-------------------------------------------------------------------------------|
| Heartbeat        | Tells the other processes this worker's policy, and does the ledger's upkeep  |
| Intake           | Turns events on the stream into jobs                                          |
| Looks            | Starts jobs for the object records that are due                               |
| Dispatch         | Leases due jobs, and sends them to Celery                                     |
| Fleet            | Follows the clusters that join, leave or fail                                 |
| Cluster checks   | Checks the clusters whose health nobody has reported lately                   |
| Routes           | Starts jobs that send waiting notices                                         |
| Archive          | Copies new audit records and backups to the archive                           |
| Cores            | Keeps the threads on one core while the worker is busy                        |

Every worker runs them, and Redis keeps two workers from doing the same thing twice. A command's temporary worker
leaves intake, looks and cluster checks to the regular workers.

While the live workers do not agree on one policy, as during a rollout, the heartbeat goes on but no work is started.
Events and jobs wait where they are.

A lone event on an idle worker takes a shorter way: intake leases its job as it records it, and runs it on this worker.
While no work comes, the loops slow down, as `pace` explains.

Each public loop method does one round and then waits, so that tests can drive the rounds themselves.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from deadhead.base.cores import CoreKeeper
from deadhead.base.encryption import keyring
from deadhead.base.errors import DeadheadError, NewerFormat, OlderFormat
from deadhead.base.logs import log
from deadhead.base.memory import give_back_free_memory
from deadhead.base.times import HOUR
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger.archive.copier import Copier
from deadhead.ledger.migrations import migrate
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.queue.scheduler import SLOTS_PER_FAILING, Round
from deadhead.ledger.queue.storage import Edit
from deadhead.operations.cluster_checks import ClusterChecker
from deadhead.operations.clusters import publish_clusters
from deadhead.safety.readings import forget_old_readings
from workers.engine.intake import Intake
from workers.engine.looks import Looks
from workers.engine.pace import Pace
from workers.engine.proofs import Proofs
from workers.engine.routes import reconcile_routes
from workers.engine.runtime import Runtime
from workers.engine.upkeep import Upkeep

HEARTBEAT_INTERVAL = 1
"""The seconds between two heartbeats of a busy worker."""
IDLE_HEARTBEAT_INTERVAL = 3
IDLE_PAUSE = 5
"""The most seconds for which any other loop of an idle worker waits. New work ends the wait."""
CLUSTER_REPORT_INTERVAL = 5
"""The seconds between two reports of the fleet to the ledger, and between two rounds of cluster checks."""
SHORTEST_LOOK_PAUSE = 0.02
"""The least wait for the next look, in seconds. Records that are due within this time of each other share a job."""
ARCHIVE_INTERVAL = 10
"""The seconds between two copies to the archive."""
LONGEST_PURGE_INTERVAL = HOUR
"""The archive is searched for expired files this often, or more often if a retention is shorter."""
CORE_INTERVAL = 0.1
"""The seconds between two choices of a core for a busy worker."""
NEARLY_IDLE = 1 / 8
"""The share of its slots up to which a worker starts a lone event's job without asking the scheduler."""
PAUSE_AFTER_ERROR = 0.5
"""The seconds for which a loop waits after a round that has failed."""


class TaskPool(Protocol):
    """Runs the steps of leased jobs. In a worker that is Celery."""

    @property
    def running(self) -> int:
        """How many of this worker's slots are busy."""

    def send(self, job: Job, *, here: bool) -> None:
        """Start the job's chain on this worker if `here`, and else on any worker of its group."""


class Dispatcher:
    """Runs a worker's loops. `workers.celery` makes one, and starts it when Celery is ready."""

    def __init__(self, runtime: Runtime, heartbeat: Heartbeat, pool: TaskPool) -> None:
        """Prepare the loops. `heartbeat` describes this worker."""
        self._runtime = runtime
        self._ledger = runtime.ledger
        self._heartbeat = heartbeat
        self._is_regular_worker = not heartbeat.group
        self._pool = pool
        self._public_key = keyring().public_key
        heartbeat.key_ids = keyring().ids
        self._intake = Intake(runtime, heartbeat.name, self._start_at_once)
        self._upkeep = Upkeep(runtime.ledger, self._intake)
        self._looks = Looks(runtime.ledger, runtime.chains)
        self._checker = ClusterChecker(runtime.ledger)
        self._proofs = Proofs(runtime.clusters, on_proof=self._lease_and_send)
        self.leasing = threading.RLock()
        """Is held while jobs are leased. Several threads do that, and each would count the same slots as free."""
        self._copier = Copier(runtime.ledger)
        self._cores = CoreKeeper()
        self._last_purge = -math.inf
        self._stopping = threading.Event()
        self._pace = Pace(self._stopping)
        self._understands_ledger_format = True
        self._agreed_digest = ""
        """The digest of the policy on which the workers agreed at the last heartbeat. Empty if they did not agree."""
        self._reported_snapshot: Snapshot | None = None
        self._next_cluster_report = 0.0
        self.policy_mismatch = ""
        """Why the workers have no common policy, as of the last heartbeat. Empty if they have one."""
        self.first_heartbeat_at: float | None = None
        """When the other workers could first see this worker, in `time.monotonic` seconds."""
        self.last_dispatch_at = time.monotonic()
        """When the dispatch loop last finished a round, in `time.monotonic` seconds."""

    def start(self) -> None:
        """Send the first heartbeat, and start a thread for each loop."""
        with suppress(DeadheadError):  # The heartbeat loop meets the same error, and logs it.
            self.send_heartbeat()
        loops: list[Callable[[], None]] = [self._heartbeat_round, self.dispatch_due_jobs]
        if self._is_regular_worker:
            loops += [self.take_in_events, self.start_due_looks, self.check_clusters]
        loops += [self.reconcile_fleet, self.start_deliveries, self.copy_to_archive, self._adjust_cores]
        for loop in loops:
            threading.Thread(target=self._repeat, args=[loop], name=loop.__name__, daemon=True).start()

    def stop(self) -> None:
        """End the loops after their present rounds, and interrupt the writes of the running steps."""
        self._runtime.stopping.set()
        self._stopping.set()
        self._pace.note_work()  # This ends the long waits of idle loops.
        self._runtime.clusters.stop()
        self._checker.stop()
        self._proofs.stop()

    def send_heartbeat(self) -> None:
        """Send a heartbeat, find out whether the workers agree on the policy, and if so do the ledger's upkeep."""
        ledger = self._ledger
        heartbeat = self._heartbeat

        # Tell the other processes which policy this worker has.
        heartbeat.problem = self._runtime.policy.problem
        policy = self._runtime.snapshot.policy
        heartbeat.policy = policy.digest
        heartbeat.mode = policy.mode
        is_upkeep_due = self._upkeep.is_due(policy)
        if is_upkeep_due:
            # Senders take the published key as soon as they see a regular worker, so the key comes first.
            if self._is_regular_worker and self._public_key and ledger.manifests.publish_key(self._public_key):
                ledger.controls.wake([State.HELD])  # Deletions may have been held for want of a key.
            ledger.policies.publish(policy)
            self._upkeep.note_round(policy)
        heartbeats = ledger.beat(heartbeat)
        ledger.audit.send_unsent_results()

        for pause in ledger.pauses.lift_expired() if ledger.continuity.known.pauses else ():
            ledger.audit.note("deadhead", "resume", "the pause has ended by itself", pause.cluster)
            ledger.controls.release()

        # Compare that policy with the other workers'.
        mismatch = heartbeat.problem or ledger.processes.policy_mismatch(policy.digest, heartbeats)
        if mismatch != self.policy_mismatch:
            log.warning(
                f"{mismatch}; work waits" if mismatch else "all workers have the same policy again",
                policy=policy.digest,
            )
        self.policy_mismatch = mismatch
        if self.first_heartbeat_at is None:
            self.first_heartbeat_at = time.monotonic()

        if mismatch:
            self._agreed_digest = ""
        elif self._is_regular_worker:
            have_just_agreed = self._agreed_digest != policy.digest
            if have_just_agreed:
                self._pace.note_work()
                self._upkeep.take_up_waiting_work(policy)
                self._agreed_digest = policy.digest
            self._intake.reclaim()
            if is_upkeep_due or self._pace.is_busy:
                self._upkeep.tidy(policy)
        else:
            # A command's policy is not the fleet's. It cannot switch an archive off, or shorten the audit log.
            if policy.archive:
                ledger.archive.use(policy.archive.url)
            ledger.audit.trim(math.inf)

    def take_in_events(self, block: float = 5) -> None:
        """Turn the next events into jobs. Wait up to `block` seconds for an event to arrive."""
        if self.policy_mismatch:
            self._stopping.wait(0.1)
        else:
            self._intake.take_in(block)

    def start_due_looks(self, pause: float = 0.5) -> None:
        """Start jobs for the object records that are due. Then wait for the next one, for up to `pause` seconds."""
        idle_for = pause if self.policy_mismatch else self._looks.start_due(self._runtime.snapshot.policy)
        if idle_for:
            wait = max(idle_for, SHORTEST_LOOK_PAUSE)
            self._pace.wait(min(wait, pause), min(wait, IDLE_PAUSE))

    def dispatch_due_jobs(self, block: float = IDLE_PAUSE) -> None:
        """Lease the jobs whose turn has come, and send them. Then wait up to `block` seconds for more to be due."""
        idle_for = self._lease_and_send()
        self.last_dispatch_at = time.monotonic()
        if idle_for and block and self._ledger.scheduler.wait_for_wake_up(self._heartbeat.group, min(idle_for, block)):
            self._pace.note_work()

    def reconcile_fleet(self, pause: float = 0.5) -> None:
        """Free memory, act on changes in the fleet and report the fleet. Then wait for `pause` seconds."""
        forget_old_readings()
        if self._pace.has_just_come_to_rest():
            give_back_free_memory()
        if not self.policy_mismatch:
            self._runtime.clusters.reconcile()
            if self._is_regular_worker:
                self._report_fleet()
        # A source may change at any time, and a failing cluster must be probed until it answers.
        if self._runtime.snapshot.policy.discover or self._runtime.clusters.has_suspects:
            self._stopping.wait(pause)
        else:
            self._pace.wait(pause, IDLE_PAUSE)

    def check_clusters(self) -> None:
        """Wait, and then check the clusters whose check is overdue.

        The wait comes first, because a worker that is starting is busy with its first probes and the waiting jobs.
        """
        is_stopping = self._stopping.wait(CLUSTER_REPORT_INTERVAL)
        if not is_stopping:
            self._checker.check_overdue(self._runtime.snapshot)

    def start_deliveries(self, pause: float = 1) -> None:
        """Give each destination with notices a job. Then wait for `pause` seconds, in which more notices gather."""
        if not self.policy_mismatch:
            policy = self._runtime.snapshot.policy
            if policy.enforcing:
                reconcile_routes(self._ledger, policy, self._heartbeat.group)
        self._pace.wait(pause, IDLE_PAUSE)

    def copy_to_archive(self, pause: float = ARCHIVE_INTERVAL) -> None:
        """Copy what is new to the archive, and now and then delete what has expired. Then wait for `pause` seconds."""
        try:
            if self._copier.copy():
                self._purge_archive_if_due()
        finally:
            self._stopping.wait(pause)

    def _adjust_cores(self) -> None:
        self._cores.adjust()
        self._pace.wait(CORE_INTERVAL, IDLE_PAUSE)

    def _lease_and_send(self) -> float:
        """Do one round of the scheduler, and return the seconds for which there is no point in another."""
        if self.policy_mismatch or self._stopping.is_set():
            return 0.25
        with self.leasing:
            several_clusters = len(self._runtime.snapshot.clusters) > 1
            due = self._ledger.scheduler.take(
                self._heartbeat.group, several_clusters=several_clusters, is_proven=self._proofs.is_proven
            )
            for job in due.jobs:
                self._send(job, here=self._is_within_own_share(due))
            self._proofs.seek(due.unproven_clusters)
        return due.idle_for

    def _is_within_own_share(self, due: Round) -> bool:
        """Tell whether this worker should run one more job itself. Otherwise the broker finds a worker for the job."""
        if due.worker_count <= 1:
            return True
        # The last slot is left to the message that Celery may be waiting for on the broker already.
        running = self._pool.running
        return running < min(due.running_count / due.worker_count, self._heartbeat.slots - 1)

    def _start_at_once(self, edit: Edit[None]) -> bool:
        """Record a lone event and run its job here, if this worker is nearly idle. Return whether it was recorded.

        The scheduler's limits matter only where slots are scarce. So its round is skipped, and so is the wake-up.
        """
        assert edit.new
        with self.leasing:
            if self.policy_mismatch or self._stopping.is_set() or not self._has_a_slot_to_spare(edit.new.cluster):
                return False
            leased = self._ledger.scheduler.record_and_lease(edit)
            for job in leased or ():
                self._send(job, here=True)
        return leased is not None

    def _has_a_slot_to_spare(self, cluster_name: str) -> bool:
        clusters = self._runtime.snapshot.clusters
        slots = self._heartbeat.slots
        if len(clusters) <= 1 or self._proofs.is_proven(cluster_name):
            return self._pool.running <= slots * NEARLY_IDLE
        # The cluster may hang. That can be risked only with the share that the scheduler would give it.
        return not self._pool.running and slots >= SLOTS_PER_FAILING and not self._proofs.has_failed(cluster_name)

    def _send(self, job: Job, *, here: bool) -> None:
        self._proofs.note_lease(job.cluster)
        self._pool.send(job, here=here)
        self._pace.note_work()

    def _report_fleet(self) -> None:
        """Report the fleet now and then, and at once if it has changed, since a pause may go by the new labels."""
        snapshot = self._runtime.snapshot
        if snapshot is not self._reported_snapshot or time.monotonic() > self._next_cluster_report:
            publish_clusters(self._ledger, snapshot)
            self._reported_snapshot = snapshot
            self._next_cluster_report = time.monotonic() + CLUSTER_REPORT_INTERVAL

    def _purge_archive_if_due(self) -> None:
        policy = self._runtime.snapshot.policy
        retention = policy.retention
        now = self._ledger.store.now()
        is_due = now - self._last_purge >= min(retention.audit, retention.backups, LONGEST_PURGE_INTERVAL)
        # Only a policy on which the regular workers agree says how long the archive keeps things.
        if is_due and self._agreed_digest == policy.digest:
            self._last_purge = now
            self._copier.remove_expired(retention)

    def _heartbeat_round(self) -> None:
        """Send a heartbeat and wait. If the ledger has another format than this version's, halt the other loops."""
        try:
            self.send_heartbeat()
        except OlderFormat:  # Redis has gone back to an old dump, or an earlier release has found it empty.
            self._understands_ledger_format = False
            migrate(self._ledger)
            raise
        except NewerFormat:
            self._understands_ledger_format = False
            raise
        self._understands_ledger_format = True
        self._pace.wait(HEARTBEAT_INTERVAL, IDLE_HEARTBEAT_INTERVAL)

    def _repeat(self, run_round: Callable[[], None]) -> None:
        """Run a loop's rounds until the worker stops. No error ends it, and a repeated DeadheadError is logged once."""
        last_error = ""
        while not self._stopping.is_set():
            try:
                if self._understands_ledger_format or run_round == self._heartbeat_round:
                    run_round()
                    last_error = ""
                    continue
            except DeadheadError as error:
                if str(error) != last_error:
                    last_error = str(error)
                    log.error(last_error)
            except Exception:
                log.exception("a round of the dispatcher failed, and will be tried again")
            self._stopping.wait(PAUSE_AFTER_ERROR)
