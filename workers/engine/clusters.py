"""A worker's dealings with a changing fleet: whether a job's cluster is there, is the same, and answers."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary, WeakSet

from deadhead.base.errors import DeadheadError, Transient
from deadhead.base.logs import log
from deadhead.fleet.membership import CLUSTERS_AT_ONCE, Fleet, across
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import PROBE_TIMEOUT, Cluster, Contact
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER, Job, Kind, State

SAME_FOR = 5
"""Seconds for which a cluster is taken to be the one that it was."""
SLOW = 2
"""A job that holds a slot for this long gets its cluster probed."""
TURNS_PER_ROUND = 60
"""In so many turns of `tend`, every failing cluster has been probed."""
UNFINISHED = [state for state in State if not state.ended]


@dataclass(frozen=True)
class Obstacle:
    what: Literal["wait", "hold", "drop"]
    reason: str = ""


class Clusters:
    def __init__(self, fleet: Fleet, ledger: Ledger) -> None:
        self.fleet, self._ledger = fleet, ledger
        # Apart, so that those that hang do not keep one that joins waiting.
        self._first_probes, self._later_probes = (ThreadPoolExecutor(CLUSTERS_AT_ONCE // 2) for _ in range(2))
        self._probing = WeakSet[Cluster]()
        self._since = WeakKeyDictionary[Cluster, tuple[Contact, float | None]]()
        self._tended, self._untidy = Snapshot(fleet.current.policy, {}), False
        self._running_since: dict[str, float] = {}

    def start(self, meet: bool) -> None:
        """With `meet`, each cluster is asked who it is as it joins, and not when its first job runs."""
        if meet:
            self.fleet.on_change = self._meet
        self.fleet.start()

    def stop(self) -> None:
        self.fleet.stop()
        for pool in (self._first_probes, self._later_probes):
            pool.shutdown(wait=False, cancel_futures=True)

    def obstacle(self, snapshot: Snapshot, job: Job) -> Obstacle | None:
        """Why a step cannot run on its cluster now. Once there is none, the snapshot knows that cluster's mode."""
        name, source = job.cluster, snapshot.policy.source_of(job.cluster)
        if job.kind is Kind.BACKGROUND or not (snapshot.policy.discover or len(snapshot.clusters) > 1):
            return None
        if not (cluster := snapshot.clusters.get(name)):
            if member := snapshot.members.get(name):
                return Obstacle("hold", str(member))
            if source and self.fleet.has_left(name):
                return Obstacle("drop", _left(name))
            return Obstacle("wait") if source else None
        if snapshot.policy.discover.keys() - snapshot.listed - snapshot.problems.keys():  # Not yet tried.
            return Obstacle("wait")
        if (source or not (cluster.contact and cluster.contact.fingerprint)) and (
            contact := self._contact(cluster)
        ).problem:
            raise Transient(contact.problem)
        self._meet_possible_twins(snapshot)
        if (since := self._made_again(cluster) if source else 0) is None:
            return Obstacle("wait")
        if _predates(job, since):
            return Obstacle("drop", _made_again(name))
        job.origin = job.origin.changed(at=max(job.origin.at, since))
        return None

    def tend(self) -> None:
        """Every half second, in the process that dispatches."""
        snapshot, before = self.fleet.current, self._tended
        if snapshot is not before:
            if left := before.members.keys() - snapshot.members.keys():
                self._ledger.totals.forget_clusters(left)
            self._untidy |= bool(left or snapshot.listed - before.listed)
            if back := (snapshot.clusters.keys() & snapshot.members.keys()) - before.clusters.keys():
                self._ledger.controls.wake([State.HELD], lambda job: job.cluster in back and bool(job.due))
            self._tended = snapshot
        if len(snapshot.clusters) > 1:
            self._probe_suspects(snapshot)
        if self._untidy:
            self._untidy = False
            try:
                self._drop_jobs(snapshot)
            except DeadheadError:
                self._untidy = True
                raise

    def _meet_possible_twins(self, snapshot: Snapshot) -> None:
        """Ask once who the clusters are whose dry run, pause, schedule or budget would hold any twin of theirs."""
        strangers = {name for name, other in snapshot.clusters.items() if not other.contact}
        if strangers:
            stricter = {*snapshot.in_dry_run, *self._ledger.pauses.reasons(), *snapshot.policy.with_limits_of_their_own}
            across(map(snapshot.cluster, strangers & stricter), lambda other: other.probe(unless_within=math.inf))

    def _contact(self, cluster: Cluster) -> Contact:
        failed = cluster.contact and cluster.contact.problem
        return self._noted(cluster, 2 * PROBE_TIMEOUT, unless_within=0 if failed else SAME_FOR)

    def _noted(self, cluster: Cluster, timeout: float, unless_within: float = 0) -> Contact:
        """A probe, whose result all workers go by."""
        failed = cluster.contact and cluster.contact.problem
        if problem := (contact := cluster.probe(timeout, unless_within)).problem:
            self._ledger.clusters.set_aside(cluster.name)
            if not failed:
                log.warning("cluster set aside", cluster=cluster.name, error=problem)
        elif failed:
            self._ledger.clusters.bring_back(cluster.name)
            log.info("cluster answers again", cluster=cluster.name)
        return contact

    def _made_again(self, cluster: Cluster) -> float | None:
        contact = cluster.contact
        assert contact
        seen, since = self._since.get(cluster, (None, 0))
        if seen is not contact or since is None:
            before, since = since, self._ledger.clusters.made_again(cluster.name, contact.fingerprint)
            self._since[cluster] = contact, since
            self._untidy |= bool(since and since != before)
        return since

    def _meet(self) -> None:
        snapshot = self.fleet.current
        names = dict.fromkeys([*snapshot.in_dry_run, *snapshot.clusters])
        if snapshot.policy.discover or len(names) > 1:
            self._probe(snapshot, names, math.inf)

    def _probe_suspects(self, snapshot: Snapshot) -> None:
        running, now = self._ledger.scheduler.running(), time.monotonic()
        self._running_since = {job: self._running_since.get(job, now) for job in running}
        slow = {cluster for job, cluster in running.items() if now - self._running_since[job] > SLOW}
        failing = set(self._ledger.clusters.failing())
        self._probe(snapshot, slow - failing, PROBE_TIMEOUT)
        # A few at a time, the longest unasked first: a burst of handshakes would delay healthy clusters' steps.
        idle = [each for each in map(snapshot.clusters.get, failing) if each and each not in self._probing]
        idle.sort(key=lambda each: each.contact.at if each.contact else 0)
        self._probe(snapshot, [each.name for each in idle[: 1 + len(failing) // TURNS_PER_ROUND]], PROBE_TIMEOUT)
        if len(slow & failing) > 1:  # Their neighbours may be next.
            self._probe(snapshot, self._ledger.scheduler.clusters_with_due_jobs(), 60)

    def _probe(self, snapshot: Snapshot, names: Iterable[str], unless_within: float) -> None:
        """In the background."""
        for cluster in filter(None, map(snapshot.clusters.get, names)):
            contact = cluster.contact
            if cluster not in self._probing and not (contact and contact.at > time.monotonic() - unless_within):
                self._probing.add(cluster)
                pool = self._later_probes if contact and contact.problem else self._first_probes
                with suppress(RuntimeError):  # The worker is stopping.
                    pool.submit(self._probe_one, cluster, cluster.name in snapshot.members)

    def _probe_one(self, cluster: Cluster, discovered: bool) -> None:
        try:
            if not self._noted(cluster, PROBE_TIMEOUT).problem and discovered:
                self._made_again(cluster)
        except DeadheadError as error:
            log.error(str(error))
        finally:
            self._probing.discard(cluster)

    def _drop_jobs(self, snapshot: Snapshot) -> None:
        """End the jobs and the records of the clusters that have left, or have been made again."""
        jobs = defaultdict[str, list[Job]](list)
        for job in self._ledger.jobs.having(*UNFINISHED):
            if snapshot.policy.source_of(job.cluster) in snapshot.listed and job.kind is not Kind.BACKGROUND:
                jobs[job.cluster].append(job)
        for group in self._ledger.objects.groups():
            if snapshot.policy.source_of(group.cluster) in snapshot.listed:
                jobs.setdefault(group.cluster, [])
        for name, its_jobs in jobs.items():
            if name not in snapshot.members and self.fleet.has_left(name):
                self._drop(its_jobs, _left(name), None)
                self._ledger.objects.forget_cluster(name)
            elif (cluster := snapshot.clusters.get(name)) and (since := self._since.get(cluster, (None, 0))[1]):
                self._drop(its_jobs, _made_again(name), since)
                self._ledger.objects.forget_cluster(name, recorded_before=since)

    def _drop(self, jobs: list[Job], reason: str, since: float | None) -> None:
        def concerned(job: Job) -> bool:
            return since is None or _predates(job, since)

        dropped = [job for job in filter(concerned, jobs) if self._ledger.controls.drop(job.id, reason, concerned)]
        if dropped:
            log.info(reason, jobs_ended=len(dropped))


def _predates(job: Job, moment: float) -> bool:
    """Tell whether the job was meant for the cluster that had its cluster's name until then."""
    # A command names its cluster by fingerprint, and a sweep covers whatever was dropped.
    a_sweep = job.origin.sender == WATCHER and job.kind is Kind.RECONCILE and not job.event.name and job.state.active
    return job.origin.at < moment and not (job.event.fingerprint or a_sweep or job.kind is Kind.BACKGROUND)


def _left(name: str) -> str:
    return f"cluster {name} is not in the fleet"


def _made_again(name: str) -> str:
    return f"cluster {name} is no longer the one that this was meant for"
