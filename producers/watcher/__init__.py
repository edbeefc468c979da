"""Turns changes in clusters into events. It decides nothing, so a second watcher does no harm.

The features say which watches they want. This compares them with those that run, and starts and stops the difference.
"""

import threading
import time
from collections.abc import Hashable, Sequence

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.logs import log
from deadhead.features import features_on
from deadhead.features.contract import View, Watch
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import State
from deadhead.monitoring.health import STALLED_AFTER
from producers.watcher.discovery import Discoverer
from producers.watcher.publisher import Publisher
from producers.watcher.reflector import Reflector

TICK = 0.5
ROLL_CALL = 5


class Watcher:
    def __init__(self, snapshot: Snapshot, ledger: Ledger, only: Sequence[str] = ()) -> None:
        """`only` names this watcher's share of the clusters."""
        self.snapshot, self.ledger, self.publisher = snapshot, ledger, Publisher(ledger)
        self._only = [snapshot.cluster(name).name for name in only]
        self._reflectors: dict[Hashable, Reflector] = {}
        self._discoverers: dict[str, Discoverer] = {}
        self._lock = threading.RLock()
        self.stopping = threading.Event()
        self._ticked = time.monotonic()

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

    def run(self) -> None:
        """Until `stopping` is set."""
        epoch, policy = self.ledger.store.epoch(), self.snapshot.policy
        self._require_credentials()
        self.ledger.controls.wake(
            [State.SLEEPING, State.HELD], lambda job: job.cluster in self.clusters and job.policy != policy.digest
        )
        for cluster in self.clusters:
            self.reconcile(cluster)
        if not self.reflectors:
            raise InvalidInput(f"the policy has nothing to watch on {', '.join(self.clusters)}")
        log.info("watching", clusters=self.clusters, mode=policy.mode)
        complaint, roll_called = "", float("-inf")
        while not self.stopping.wait(TICK):
            self._ticked = time.monotonic()
            try:
                self.publisher.flush()
                for reflector in self.reflectors:
                    reflector.sweep_if_due()
                if self._ticked - roll_called >= ROLL_CALL:
                    epoch, complaint, roll_called = self._call_roll(epoch), "", self._ticked
            except DeadheadError as error:
                if str(error) != complaint:
                    log.error(complaint := str(error))
        for cluster in self.clusters:
            self.reconcile(cluster)

    def liveness(self) -> list[str]:
        idle = time.monotonic() - self._ticked > STALLED_AFTER
        return [f"the watcher's loop has not turned for {STALLED_AFTER} s"] if idle else []

    def readiness(self) -> list[str]:
        problems = [f"{each.name}: {each.unready}" for each in self.reflectors if each.unready]
        return problems if self.reflectors else ["starting"]

    def _wanted(self, cluster: str) -> dict[Hashable, Watch]:
        """By what tells one watch from another. Its functions follow from the policy."""
        discoverer, policy = self._discoverers.get(cluster), self.snapshot.policy
        view = View(self.snapshot, cluster, discoverer.discovery if discoverer else Discovery())
        watches = (watch for feature in features_on(policy, cluster) for watch in feature.watches(view))
        return {(policy.digest, cluster, each.resource, each.namespace, each.sweep.to_json()): each for each in watches}

    def _call_roll(self, epoch: str) -> str:
        """So that a watch that has never synced shows in the metrics, and one that is no longer wanted does not."""
        # An optional kind that we may not watch must not make its whole cluster look silent.
        expected = [each for each in self.reflectors if each.unready or not each.problem]
        for cluster in self.clusters:
            resources = {str(each.watch.resource) for each in expected if each.cluster.name == cluster}
            self.ledger.workers.watching(cluster, resources)
        if (current := self.ledger.store.epoch()) != epoch:
            log.warning("Redis may have lost data: sweeping again")
            for sweep in {each.watch.sweep.to_json(): each.watch.sweep for each in self.reflectors}.values():
                self.publisher.send(sweep)
        return current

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
