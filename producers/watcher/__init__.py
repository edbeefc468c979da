"""Turns changes in clusters into events. It decides nothing, so a second watcher does no harm.

The features say which watches they want. This compares them with those that run, and starts and stops the difference.
"""

import itertools
import threading
import time
from collections.abc import Hashable, Sequence

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.logs import log
from deadhead.base.reloading import Reloader
from deadhead.features import features_on
from deadhead.features.contract import View, Watch
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from deadhead.ledger import Ledger
from deadhead.ledger.workers import Worker
from deadhead.monitoring.health import STALLED_AFTER, process_name
from deadhead.schema.policy import Policy
from producers.watcher.discovery import Discoverer
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import Reflector

TICK = 0.5
BEAT, ROLL_CALL = 2, 10
"""In ticks."""


class Watcher:
    def __init__(self, policy: Reloader[Snapshot], ledger: Ledger, only: Sequence[str] = ()) -> None:
        """`only` names this watcher's share of the clusters."""
        self.policy, self.snapshot, self.ledger, self.publisher = policy, policy.current, ledger, Publisher(ledger)
        self._only = [self.snapshot.cluster(name).name for name in only]
        self._reflectors: dict[Hashable, Reflector] = {}
        self._discoverers: dict[str, Discoverer] = {}
        self._lock = threading.RLock()
        self.stopping = threading.Event()
        self._ticked, self._started = time.monotonic(), False
        self._ledger_seen: Hashable = None
        self._in_force: Policy | None = None

    @property
    def clusters(self) -> list[str]:
        return [name for name in self.snapshot.clusters if name in self._only or not self._only]

    @property
    def reflectors(self) -> list[Reflector]:
        with self._lock:
            return list(self._reflectors.values())

    def reconcile(self, cluster: str) -> None:
        """Makes the cluster's running watches the wanted ones."""
        with self._lock:
            wanted = {} if self.stopping.is_set() or cluster not in self.clusters else self._wanted(cluster)
            if not any(watch.rediscover for watch in wanted.values()):
                if discoverer := self._discoverers.pop(cluster, None):
                    discoverer.stop()
            elif cluster not in self._discoverers:
                self._discoverers[cluster] = Discoverer(self, cluster)
                self._discoverers[cluster].start()
            for key, reflector in list(self._reflectors.items()):
                if reflector.cluster.name == cluster and key not in wanted:
                    self._reflectors.pop(key).stop()
            for key in wanted.keys() - self._reflectors.keys():
                changed = self._discoverers[cluster].look_again if wanted[key].rediscover else None
                place = self.snapshot.cluster(cluster)
                self._reflectors[key] = Reflector(wanted[key], place, self.snapshot.policy, self.publisher, changed)
                self._reflectors[key].start()

    def adopt(self, snapshot: Snapshot) -> None:
        """Starts anew only the watches that the change bears on."""
        with self._lock:
            before, self.snapshot = self.snapshot, snapshot
            for key, reflector in list(self._reflectors.items()):
                moved = snapshot.clusters.get(reflector.cluster.name) is not reflector.cluster
                alike = snapshot.policy.decides_alike(before.policy, reflector.watch.sweep.spec.section)
                if moved or not alike or snapshot.policy.watch != before.policy.watch:
                    self._reflectors.pop(key).stop()
            for cluster in {*before.clusters, *snapshot.clusters}:
                self.reconcile(cluster)

    def run(self) -> None:
        """Until `stopping` is set."""
        policy = self.snapshot.policy
        self._require_credentials()
        self._beat()
        self.ledger.wake_outdated(policy)
        self.adopt(self.snapshot)
        if not (self.reflectors or policy.reload):
            raise InvalidInput(f"the policy has nothing to watch on {', '.join(self.clusters)}")
        log.info("watching", clusters=self.clusters, mode=policy.mode)
        self.policy.start()
        self._started, complaint = True, ""
        ticks = itertools.count()
        while not self.stopping.wait(TICK):
            self._ticked = time.monotonic()
            if self.policy.current is not self.snapshot:
                self.adopt(self.policy.current)
            try:
                self._turn(next(ticks))
                complaint = ""
            except DeadheadError as error:
                if str(error) != complaint:
                    log.error(complaint := str(error))
        self.adopt(self.snapshot)

    def liveness(self) -> list[str]:
        idle = time.monotonic() - self._ticked > STALLED_AFTER
        return [f"the watcher's loop has not turned for {STALLED_AFTER} s"] if idle else []

    def readiness(self) -> list[str]:
        problems = [f"{each.name}: {each.unready}" for each in self.reflectors if each.unready]
        return problems if self._started else ["starting"]

    def _wanted(self, cluster: str) -> dict[Hashable, Watch]:
        """By what tells one watch from another."""
        discoverer, policy = self._discoverers.get(cluster), self.snapshot.policy
        view = View(self.snapshot, cluster, discoverer.discovery if discoverer else Discovery())
        watches = (watch for feature in features_on(policy, cluster) for watch in feature.watches(view))
        return {(cluster, each.resource, each.namespace, each.sweep.to_json()): each for each in watches}

    def _turn(self, tick: int) -> None:
        if tick % BEAT == 0:
            self._beat()
        self.publisher.flush()
        for reflector in self.reflectors:
            reflector.sweep_if_due()
        if tick % ROLL_CALL == 0:
            self._call_roll()

    def _beat(self) -> None:
        """Sweeps again where events may have been lost with Redis's data, or ended under an older policy."""
        ledger, policy = self.ledger, self.snapshot.policy
        name, problem = process_name("watcher"), self.policy.problem
        ledger.beat(Worker(name=name, slots=0, policy=policy.digest, mode=policy.mode, problem=problem))
        seen, digests = (ledger.continuity.gaps, ledger.store.server().run_id), list(ledger.workers.policies())
        before, in_force = self._in_force, ledger.policies.get(digests[0]) if len(digests) == 1 else self._in_force
        sweeps = {each.watch.sweep.to_json(): each.watch.sweep for each in self.reflectors}.values()
        if lost := self._ledger_seen not in (None, seen):
            log.warning("Redis may have lost data: sweeping again")
        for sweep in sweeps if lost or in_force is not before else ():
            if lost or (before and in_force and not in_force.decides_alike(before, sweep.spec.section)):
                self.publisher.send(sweep)
        self._ledger_seen, self._in_force = seen, in_force

    def _call_roll(self) -> None:
        """So that a watch that has never synced shows in the metrics, and one that is no longer wanted does not."""
        # An optional kind that we may not watch must not make its whole cluster look silent.
        expected = [each for each in self.reflectors if each.unready or not each.problem]
        for cluster in self.clusters:
            resources = {str(each.watch.resource) for each in expected if each.cluster.name == cluster}
            self.ledger.workers.watching(cluster, resources)

    def _require_credentials(self) -> None:
        """One bad kubeconfig is reported and retried like a dead cluster; with no good one, there is no point."""
        problems = []
        for name in self.clusters:
            try:
                self.snapshot.cluster(name).server()
                return
            except InvalidInput as error:
                problems.append(error)
        raise problems[0]
