"""Turns changes in clusters into events. It decides nothing, so a second watcher does no harm."""

import threading
import time
from collections.abc import Sequence

import structlog

from deadhead.errors import DeadheadError, InvalidInput
from deadhead.health import STALLED_AFTER
from deadhead.kube.fleet import Fleet
from deadhead.ledger import Ledger
from deadhead.ledger.job import State
from deadhead.policy import Policy
from producers.plugins import modules_of
from producers.watcher import feeds
from producers.watcher.follower import Follower, Source
from producers.watcher.outlet import Outlet

log = structlog.get_logger()

TICK = 0.5
ROLL_CALL = 5


class Watcher:
    def __init__(self, policy: Policy, ledger: Ledger, only: Sequence[str] = ()) -> None:
        """`only` names this watcher's share of the clusters."""
        self.policy, self.ledger, self.fleet = policy, ledger, Fleet(policy)
        self.clusters = [self.fleet[name].name for name in only or policy.clusters]
        self.outlet = Outlet(ledger)
        self.followers: list[Follower] = []
        self.stopping = threading.Event()
        self._ticked = time.monotonic()
        self._roll_called = float("-inf")

    def follow(self, source: Source) -> Follower | None:
        """Starts to watch `source`, if its cluster is this watcher's."""
        if source.cluster not in self.clusters:
            return None
        follower = Follower(source, self.fleet[source.cluster], self.policy.watch, self.ledger, self.outlet)
        self.followers.append(follower)
        follower.start()
        return follower

    def unfollow(self, follower: Follower) -> None:
        follower.stop()
        self.followers.remove(follower)

    def run(self) -> None:
        """Until `stopping` is set."""
        epoch = self.ledger.store.epoch()
        self._require_credentials()
        self.ledger.controls.wake(
            [State.SLEEPING, State.HELD], lambda job: job.cluster in self.clusters and job.policy != self.policy.digest
        )
        for feed in modules_of(feeds):
            feed.watch(self)
        if not self.followers:
            raise InvalidInput(f"the policy has nothing to watch on {', '.join(self.clusters)}")
        log.info("watching", clusters=self.clusters, mode=self.policy.mode)
        complaint = ""
        while not self.stopping.wait(TICK):
            self._ticked = time.monotonic()
            try:
                self.outlet.flush()
                if self._ticked - self._roll_called < ROLL_CALL:
                    continue
                self._call_roll()
                if (current := self.ledger.store.epoch()) != epoch:
                    log.warning("Redis may have lost data: sweeping again")
                    for sweep in {each.source.sweep.to_json(): each.source.sweep for each in self.followers}.values():
                        self.outlet.send(sweep)
                epoch, complaint = current, ""
            except DeadheadError as error:
                if str(error) != complaint:
                    log.error(complaint := str(error))

    def stalls(self) -> list[str]:
        idle = time.monotonic() - self._ticked > STALLED_AFTER
        return [f"the watcher's loop has not turned for {STALLED_AFTER} s"] if idle else []

    def obstacles(self) -> list[str]:
        problems = [f"{each.name}: {each.obstacle}" for each in self.followers if each.obstacle]
        return problems if self.followers else ["starting"]

    def _call_roll(self) -> None:
        """So that a watch that has never synced shows in the metrics, and one that is no longer wanted does not."""
        # An optional kind that we may not watch must not make its whole cluster look silent.
        expected = [each.source for each in self.followers if each.obstacle or not each.problem]
        for cluster in self.clusters:
            self.ledger.roster.watching(cluster, {str(each.resource) for each in expected if each.cluster == cluster})
        self._roll_called = self._ticked

    def _require_credentials(self) -> None:
        """One bad kubeconfig is reported and retried like a dead cluster; with no good one, there is no point."""
        problems = []
        for name in self.clusters:
            try:
                self.fleet[name].server()
                return
            except InvalidInput as error:
                problems.append(error)
        raise problems[0]
