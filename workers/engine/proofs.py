"""Keeps clusters that hang from taking a worker's slots, by asking for proof that a cluster answers.

A step on a cluster that hangs holds its slot until its request times out. A few dozen such clusters would stop all
work, and nothing shows beforehand which clusters they are. So the scheduler gives a cluster its full share of the slots
only if the cluster is proven, which means that it has just answered. A busy cluster is proven by its own traffic.

The other clusters share a few slots. When those are taken, a cluster with due jobs is probed on a thread, which takes
no slot. If it answers, its jobs start at once. If it does not, it is set aside.
"""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.kube.cluster import Cluster
from deadhead.kube.queries import PROBE_TIMEOUT
from workers.engine.clusters import URGENT_PROBES, ClusterTracker, last_probe_failed

ANSWER_GOOD_FOR = 1
"""The seconds for which any reply proves a cluster."""
PROOF_KEPT_FOR = 30
"""The seconds for which a probe's proof waits for a free slot, so that a long queue is not probed over and over."""


class Proofs:
    """One dispatcher's knowledge of which clusters have just answered."""

    def __init__(self, clusters: ClusterTracker, on_proof: Callable[[], object]) -> None:
        """`on_proof` is called after each probe, on the probe's thread, to lease the jobs that have waited for it."""
        self._clusters = clusters
        self._on_proof = on_proof
        self._threads = ThreadPoolExecutor(URGENT_PROBES, thread_name_prefix="proof")
        self._being_probed: set[str] = set()
        self._unused_since: dict[str, float] = {}

    def is_proven(self, name: str) -> bool:
        """Tell whether a job of the cluster may take any slot. One without a client sends no request, and may."""
        cluster = self._clusters.fleet.current.clusters.get(name)
        if not cluster or cluster.has_answered_within(ANSWER_GOOD_FOR):
            return True
        probed_at = self._unused_since.get(name)
        return probed_at is not None and time.monotonic() - probed_at < PROOF_KEPT_FOR

    def has_failed(self, name: str) -> bool:
        """Tell whether the cluster has failed this worker's last probe of it."""
        cluster = self._clusters.fleet.current.clusters.get(name)
        return bool(cluster and last_probe_failed(cluster))

    def note_lease(self, name: str) -> None:
        """Use up a probe's proof. From now on, the replies to the job's own requests must prove the cluster."""
        self._unused_since.pop(name, None)

    def seek(self, names: Iterable[str]) -> None:
        """Start a probe of each of these clusters, unless one is under way."""
        clients = self._clusters.fleet.current.clusters
        for name in names:
            if name in clients and name not in self._being_probed:
                self._being_probed.add(name)
                with suppress(RuntimeError):  # The worker is stopping.
                    self._threads.submit(self._probe, clients[name])

    def stop(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _probe(self, cluster: Cluster) -> None:
        try:
            contact = self._clusters.probe_and_publish(cluster, PROBE_TIMEOUT, unless_within=ANSWER_GOOD_FOR)
            if not contact.problem:
                self._unused_since[cluster.name] = time.monotonic()
            self._on_proof()
        except DeadheadError as error:
            log.error(str(error))
        finally:
            self._being_probed.discard(cluster.name)
