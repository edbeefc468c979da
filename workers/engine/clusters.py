"""Keeps a worker's jobs in step with a fleet in which clusters join, leave, fail and are recreated.

A probe asks a cluster for its fingerprint. The cluster's client keeps the last answer, or the error, as its `contact`.
Probes serve three purposes:

- A cluster that does not answer is set aside in the ledger. Its jobs then share a few slots with those of other failing
  clusters, and cannot take up all workers. `proofs` finds such a cluster before its jobs get slots.
- A discovered cluster can be deleted and recreated under the same name. Its new fingerprint shows that, and the jobs
  and records that were meant for the old cluster are dropped.
- Two names can lead to the same cluster. Equal fingerprints show such twins, so that a dry run, a pause or a limit on
  one name holds under the other name too.

Before each step, `ClusterTracker.obstacle` checks the job's cluster. `ClusterTracker.reconcile` does the background
work. A worker with a single, named cluster needs none of this, and makes no probes here.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from deadhead.base.errors import DeadheadError, Transient
from deadhead.base.logs import log
from deadhead.fleet.membership import CLUSTERS_AT_ONCE, Fleet
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster, ProbeResult
from deadhead.kube.queries import PROBE_TIMEOUT
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER, Job, JobKind, State

FINGERPRINT_GOOD_FOR = 5
"""The seconds for which steps trust a discovered cluster's last fingerprint without a new probe."""
SLOW_JOB = 2
"""When a job has held a slot for this many seconds, its cluster is probed."""
ROUNDS_TO_PROBE_ALL = 60
"""Within this many calls of `reconcile`, every failing cluster is probed once."""
URGENT_PROBES = 128
"""The most probes at once for which jobs are waiting. A cluster that hangs keeps one busy for seconds."""
UNFINISHED_STATES = [state for state in State if not state.ended]


@dataclass(frozen=True)
class Obstacle:
    """Why a step cannot run on its cluster now. `ClusterTracker.obstacle` makes it, and `prechecks` acts on it."""

    response: Literal["wait", "hold", "drop"]
    """What the job does about it.

    It waits if this worker has yet to catch up with the fleet. It is held if the cluster is out of service, as while
    it hibernates. It is dropped if the cluster that it was meant for no longer exists.
    """
    reason: str = ""


class _Incarnation(NamedTuple):
    """The ledger's answer about one contact with a discovered cluster."""

    contact: ProbeResult | None
    recreated_at: float | None
    """When this cluster took over its name. It is 0 if it is the first of that name, and None if it is replaced."""


_NOT_ASKED_YET = _Incarnation(contact=None, recreated_at=0)


class ClusterTracker:
    """One worker's knowledge of which clusters exist and answer. The `Runtime` makes it, and all threads share it."""

    def __init__(self, fleet: Fleet, ledger: Ledger) -> None:
        self.fleet = fleet
        self._ledger = ledger
        # Failing clusters have a pool of their own, so that their hanging probes do not delay a cluster that joins.
        self._probe_pool = ThreadPoolExecutor(CLUSTERS_AT_ONCE // 2)
        self._failing_probe_pool = ThreadPoolExecutor(CLUSTERS_AT_ONCE // 2)
        self._twins_lock = threading.Lock()
        self._being_probed = WeakSet[Cluster]()
        self._incarnations = WeakKeyDictionary[Cluster, _Incarnation]()
        self._reconciled_snapshot = Snapshot(fleet.current.policy, {})
        self.has_suspects = False
        """Whether any cluster was set aside, or had a job running, at the last `reconcile`."""
        self._may_have_obsolete_jobs = False
        self._running_since: dict[str, float] = {}
        """When this worker first saw each running job, by the job's id, in `time.monotonic` seconds."""

    def start(self, probe_on_join: bool) -> None:
        """Start to follow the fleet.

        With `probe_on_join`, each cluster is probed as it joins, and not by its first job.
        """
        if probe_on_join:
            self.fleet.on_change = self._probe_new_clusters
        self.fleet.start()

    def stop(self) -> None:
        """Stop following the fleet, without waiting for the probes that are under way."""
        self.fleet.stop()
        for pool in (self._probe_pool, self._failing_probe_pool):
            pool.shutdown(wait=False, cancel_futures=True)

    def obstacle(self, snapshot: Snapshot, job: Job) -> Obstacle | None:
        """Say why the job's step cannot run on its cluster now. Raise Transient if the cluster does not answer.

        Once this has returned None, the snapshot knows enough of the cluster's twins to tell the cluster's mode.
        """
        name = job.cluster
        is_discovered = bool(snapshot.policy.source_of(name))
        has_a_fleet = snapshot.policy.discover or len(snapshot.clusters) > 1
        if job.kind is JobKind.BACKGROUND or not has_a_fleet:
            return None

        cluster = snapshot.clusters.get(name)
        if not cluster:
            return self._obstacle_without_client(snapshot, name, is_discovered)
        # A source that has not been tried yet may hold a twin of this cluster.
        untried_sources = snapshot.policy.discover.keys() - snapshot.listed - snapshot.problems.keys()
        if untried_sources:
            return Obstacle("wait")
        if problem := _why_labels_are_unknown(snapshot, job):
            return Obstacle("hold", problem)

        has_fingerprint = cluster.contact and cluster.contact.fingerprint
        if is_discovered or not has_fingerprint:
            self._require_recent_contact(cluster)
        if not snapshot.policy.why_dry_run(name):  # No twin can make a dry run stricter.
            self._probe_possible_twins(snapshot)

        recreated_at = self._recreated_at(cluster) if is_discovered else 0
        if recreated_at is None:  # Other processes already see a later cluster under this name.
            return Obstacle("wait")
        if _predates(job, recreated_at):
            return Obstacle("drop", _recreated_reason(name))
        job.origin = job.origin.changed(at=max(job.origin.at, recreated_at))
        return None

    def why_traits_are_outdated(self, snapshot: Snapshot, job: Job) -> str:
        """Say what has happened to the traits of the job's cluster since the snapshot. Return "" if nothing has."""
        current = self.fleet.current
        if current is snapshot:
            return ""
        if current.policy.traits_digest(job.cluster) != snapshot.policy.traits_digest(job.cluster):
            return f"the labels or namespaces of cluster {job.cluster} have changed"
        return _why_labels_are_unknown(current, job)

    def reconcile(self) -> None:
        """Act on changes in the fleet, and probe the clusters that may be failing. Call this twice a second."""
        snapshot = self.fleet.current
        if snapshot is not self._reconciled_snapshot:
            self._handle_fleet_change(self._reconciled_snapshot, snapshot)
            self._reconciled_snapshot = snapshot
        if len(snapshot.clusters) > 1:
            self._probe_suspects(snapshot)
        if self._may_have_obsolete_jobs:
            # The flag is cleared first, because another thread may set it again meanwhile.
            self._may_have_obsolete_jobs = False
            try:
                self._drop_obsolete_jobs(snapshot)
            except DeadheadError:
                self._may_have_obsolete_jobs = True
                raise

    def _obstacle_without_client(self, snapshot: Snapshot, name: str, is_discovered: bool) -> Obstacle | None:
        """Return the obstacle for a cluster that the snapshot has no client for."""
        if member := snapshot.members.get(name):
            return Obstacle("hold", str(member))
        if not is_discovered:  # The policy does not know the name, and the next precheck refuses the job for that.
            return None
        if self.fleet.has_left(name):
            return Obstacle("drop", _left_reason(name))
        return Obstacle("wait")

    def _handle_fleet_change(self, before: Snapshot, snapshot: Snapshot) -> None:
        departed = before.members.keys() - snapshot.members.keys()
        if departed:
            self._ledger.totals.forget_clusters(departed)
        # A source's first list may show that clusters have left while no worker was looking.
        newly_listed_sources = snapshot.listed - before.listed
        if departed or newly_listed_sources:
            self._may_have_obsolete_jobs = True

        back_in_service = (snapshot.clusters.keys() & snapshot.members.keys()) - before.clusters.keys()
        if recovered_sources := before.problems.keys() - snapshot.problems.keys():
            back_in_service |= {
                name for name in snapshot.clusters if snapshot.policy.source_of(name) in recovered_sources
            }
        if back_in_service:
            self._ledger.controls.wake([State.HELD], lambda job: job.cluster in back_in_service and bool(job.due))

    # Probes for which a step waits

    def _require_recent_contact(self, cluster: Cluster) -> None:
        """Probe the cluster unless it has just answered. Raise Transient if it does not answer."""
        reuse_within = 0 if last_probe_failed(cluster) else FINGERPRINT_GOOD_FOR
        contact = self.probe_and_publish(cluster, 2 * PROBE_TIMEOUT, unless_within=reuse_within)
        if contact.problem:
            raise Transient(contact.problem)

    def _probe_possible_twins(self, snapshot: Snapshot) -> None:
        """Probe, once, each cluster whose dry run, pause, schedule or budget would also hold for a twin of it."""
        never_probed = {name for name, cluster in snapshot.clusters.items() if not cluster.contact}
        if not never_probed:
            return
        restricted = {*snapshot.in_dry_run, *self._ledger.pauses.reasons(), *snapshot.policy.clusters_with_own_limits}
        # The first step does this for all. Other steps wait for it, and then find nothing left to probe.
        with self._twins_lock, ThreadPoolExecutor(URGENT_PROBES) as pool:
            candidates = map(snapshot.cluster, never_probed & restricted)
            list(pool.map(_await_first_probe, [cluster for cluster in candidates if not cluster.contact]))

    def probe_and_publish(self, cluster: Cluster, timeout: float, unless_within: float = 0) -> ProbeResult:
        """Probe the cluster, and set it aside or bring it back in the ledger, which all workers go by."""
        was_failing = last_probe_failed(cluster)
        contact = cluster.probe(timeout, unless_within)
        if contact.problem:
            self._ledger.clusters.set_aside(cluster.name)
            if not was_failing:
                log.warning("cluster set aside", cluster=cluster.name, error=contact.problem)
        elif was_failing:
            self._ledger.clusters.bring_back(cluster.name)
            log.info("cluster answers again", cluster=cluster.name)
        return contact

    def _recreated_at(self, cluster: Cluster) -> float | None:
        """Return when a probed cluster took over its name, as `_Incarnation` has it. Ask the ledger once per probe."""
        contact = cluster.contact
        assert contact
        known = self._incarnations.get(cluster, _NOT_ASKED_YET)
        if known.contact is contact and known.recreated_at is not None:
            return known.recreated_at

        recreated_at = self._ledger.clusters.recreated_at(cluster.name, contact.fingerprint)
        self._incarnations[cluster] = _Incarnation(contact, recreated_at)
        if recreated_at and recreated_at != known.recreated_at:
            self._may_have_obsolete_jobs = True
        return recreated_at

    # Probes in the background

    def _probe_new_clusters(self) -> None:
        """Probe the clusters that have never been probed. Those in dry run go first, as every step waits for them."""
        snapshot = self.fleet.current
        names = dict.fromkeys([*snapshot.in_dry_run, *snapshot.clusters])
        if snapshot.policy.discover or len(names) > 1:
            self._probe_in_background(snapshot, names, unless_within=math.inf)

    def _probe_suspects(self, snapshot: Snapshot) -> None:
        """Probe the clusters whose jobs are slow, and a few of those that have been set aside."""
        cluster_by_job = self._ledger.scheduler.running()
        now = time.monotonic()
        self._running_since = {job_id: self._running_since.get(job_id, now) for job_id in cluster_by_job}
        slow = {name for job_id, name in cluster_by_job.items() if now - self._running_since[job_id] > SLOW_JOB}
        failing = set(self._ledger.clusters.failing())
        self.has_suspects = bool(failing or cluster_by_job)
        self._probe_in_background(snapshot, slow - failing, unless_within=PROBE_TIMEOUT)

        # Failing clusters are probed a few at a time, because a burst of TLS handshakes would delay healthy clusters'
        # steps. The cluster whose last probe is the oldest goes first.
        failing_clusters = filter(None, map(snapshot.clusters.get, failing))
        waiting = [cluster for cluster in failing_clusters if cluster not in self._being_probed]
        waiting.sort(key=lambda cluster: cluster.contact.at if cluster.contact else 0)
        count = 1 + len(failing) // ROUNDS_TO_PROBE_ALL
        self._probe_in_background(snapshot, [cluster.name for cluster in waiting[:count]], unless_within=PROBE_TIMEOUT)

    def _probe_in_background(self, snapshot: Snapshot, names: Iterable[str], unless_within: float) -> None:
        """Start a probe of each named cluster, unless one is under way or has ended within that many seconds."""
        for name in names:
            cluster = snapshot.clusters.get(name)
            if not cluster or cluster in self._being_probed:
                continue
            contact = cluster.contact
            if contact and contact.at > time.monotonic() - unless_within:
                continue
            self._being_probed.add(cluster)
            pool = self._failing_probe_pool if contact and contact.problem else self._probe_pool
            with suppress(RuntimeError):  # The pool has been shut down, as the worker is stopping.
                pool.submit(self._run_background_probe, cluster, is_discovered=cluster.name in snapshot.members)

    def _run_background_probe(self, cluster: Cluster, is_discovered: bool) -> None:
        try:
            contact = self.probe_and_publish(cluster, PROBE_TIMEOUT)
            if is_discovered and not contact.problem:
                self._recreated_at(cluster)  # If it has been recreated, the next `reconcile` drops the old jobs.
        except DeadheadError as error:
            log.error(str(error))
        finally:
            self._being_probed.discard(cluster)

    # Dropping the work of clusters that no longer exist

    def _drop_obsolete_jobs(self, snapshot: Snapshot) -> None:
        """End the jobs and the object records of the clusters that have left, or have been recreated."""
        for name, jobs in self._jobs_by_discovered_cluster(snapshot).items():
            if name not in snapshot.members and self.fleet.has_left(name):
                self._drop_jobs(jobs, _left_reason(name), asked_before=None)
                self._ledger.objects.forget_cluster(name)
            elif cluster := snapshot.clusters.get(name):
                recreated_at = self._incarnations.get(cluster, _NOT_ASKED_YET).recreated_at
                if recreated_at:
                    self._drop_jobs(jobs, _recreated_reason(name), asked_before=recreated_at)
                    self._ledger.objects.forget_cluster(name, recorded_before=recreated_at)

    def _jobs_by_discovered_cluster(self, snapshot: Snapshot) -> dict[str, list[Job]]:
        """Return the unfinished jobs of each cluster that has jobs or records, and whose source has been listed."""
        jobs_by_cluster = defaultdict[str, list[Job]](list)
        for job in self._ledger.jobs.in_states(*UNFINISHED_STATES):
            if snapshot.policy.source_of(job.cluster) in snapshot.listed and job.kind is not JobKind.BACKGROUND:
                jobs_by_cluster[job.cluster].append(job)
        for group in self._ledger.objects.groups():
            if snapshot.policy.source_of(group.cluster) in snapshot.listed:
                jobs_by_cluster.setdefault(group.cluster, [])
        return jobs_by_cluster

    def _drop_jobs(self, jobs: list[Job], reason: str, asked_before: float | None) -> None:
        """Drop the jobs that were meant for the cluster as it was before that time. Given None, drop them all."""

        def is_obsolete(job: Job) -> bool:
            return asked_before is None or _predates(job, asked_before)

        dropped_count = 0
        for job in jobs:
            # The ledger asks again about the job as it is stored, since a new event may have reached it.
            if is_obsolete(job) and self._ledger.controls.drop(job.id, reason, is_obsolete):
                dropped_count += 1
        if dropped_count:
            log.info(reason, jobs_ended=dropped_count)


def _await_first_probe(cluster: Cluster) -> None:
    """Probe a cluster that has never been probed. Wait no longer for its login than for its answer."""
    probe = threading.Thread(target=cluster.probe, kwargs={"max_age": math.inf}, daemon=True)
    probe.start()
    probe.join(PROBE_TIMEOUT)
    if probe.is_alive():
        cluster.note_overdue_probe()


def _why_labels_are_unknown(snapshot: Snapshot, job: Job) -> str:
    """Say why a job that goes by its cluster's labels must wait for their source. They may have changed unseen."""
    policy = snapshot.policy
    problem = snapshot.problems.get(policy.source_of(job.cluster) or "")
    if problem and not job.is_incidental and policy.reads_labels_for(job.event.spec.section, job.cluster):
        return f"the policy goes by the labels of cluster {job.cluster}, which cannot be read: {problem}"
    return ""


def last_probe_failed(cluster: Cluster) -> bool:
    return bool(cluster.contact and cluster.contact.problem)


def _predates(job: Job, recreated_at: float) -> bool:
    """Tell whether the job was meant for an earlier cluster, which had the same name until `recreated_at`."""
    # A command's job names its cluster by fingerprint, and is checked by that.
    if job.event.fingerprint or job.kind is JobKind.BACKGROUND:
        return False
    # A watcher's sweep is as good for the new cluster, where it covers whatever the dropped jobs would have done.
    is_a_sweep = job.origin.sender == WATCHER and job.kind is JobKind.RECONCILE and not job.event.name
    if is_a_sweep and job.state.active:
        return False
    return job.origin.at < recreated_at


def _left_reason(name: str) -> str:
    return f"cluster {name} is not in the fleet"


def _recreated_reason(name: str) -> str:
    return f"cluster {name} has been recreated or replaced since this job was made, so the job is dropped"
