"""Keeps one cluster's list of kinds current, for the features that watch any kind."""

import threading
from typing import TYPE_CHECKING

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.kube.discovery import Discovery

if TYPE_CHECKING:
    from producers.watcher import Watcher


SETTLING = (0.3, 2, 10)
"""Discovery lags behind a change, so it is read again after each of these pauses."""
RETRY = 60


class Discoverer(threading.Thread):
    def __init__(self, watcher: "Watcher", cluster: str) -> None:
        super().__init__(name=f"{cluster}/discovery", daemon=True)
        self._watcher, self._cluster, self.discovery = watcher, cluster, Discovery()
        self._changed, self._stopping = threading.Event(), threading.Event()
        self.look_again = self._changed.set
        self._problems: set[str] = set()

    def stop(self) -> None:
        self._stopping.set()
        self._changed.set()

    def run(self) -> None:
        pauses = iter(SETTLING)
        while not self._stopping.is_set():
            self._changed.clear()
            self._look()
            if self._changed.wait(next(pauses, self._patience())):
                self._stopping.wait(SETTLING[0])
                pauses = iter(SETTLING)

    def _patience(self) -> float | None:
        """How long to go without discovery: for ever, while nothing is broken and every change is seen."""
        if self._problems:
            return RETRY
        ours = (each for each in self._watcher.reflectors if each.cluster.name == self._cluster)
        blind = any(each.watch.rediscover and each.problem for each in ours)
        return self._watcher.snapshot.policy.watch.resync if blind else None

    def _look(self) -> None:
        try:
            self.discovery = self._watcher.snapshot.cluster(self._cluster).discovery(fresh=True)
            self._watcher.reconcile(self._cluster)
            problems = set(self.discovery.broken.values())
        except DeadheadError as error:
            problems = {str(error)}
        except Exception as error:
            log.exception("discovery failed, and goes on", source=self.name)
            problems = {type(error).__name__}
        for problem in problems - self._problems:
            log.error(problem, source=self.name, note="retrying")
        self._problems = problems
