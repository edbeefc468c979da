"""Keeps one source's members current. A list that fails changes none of them."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.fleet.sources import Lister, Member
from deadhead.fleet.sources.folder import FolderLister
from deadhead.fleet.sources.gardener import ShootLister
from deadhead.fleet.sources.secrets import SecretLister
from deadhead.kube.cluster import Cluster
from deadhead.schema.fields import CLUSTER_NAME
from deadhead.schema.policy.discover import Source


class Follower:
    """Holds the members of one source, within its cap. The `Fleet` makes one for each source of the policy."""

    def __init__(self, name: str, source: Source, hub: Cluster | None, enforcing: bool) -> None:
        self.name, self.terms, self._cap = name, (source, hub, enforcing), source.max_clusters
        self.lister = _lister(name, source, hub, enforcing)
        self.members: dict[str, Member] | None = None
        """None until a list has succeeded."""
        self.problem, self._stopping = "", threading.Event()
        self._listed: dict[str, Member] | None = None
        self._changed: Callable[[], None] = lambda: None

    def look(self) -> None:
        try:
            self._take(self.lister.members())
        except DeadheadError as error:
            self.problem = f"discover.{self.name}: {error}"

    def start(self, changed: Callable[[], None]) -> None:
        """Follow the source in a thread, which calls `changed` when the members or the problem have changed."""
        self._changed = changed
        name = f"discover-{self.name}"
        threading.Thread(target=self.lister.follow, args=[self, self._stopping], name=name, daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def on_members(self, listed: dict[str, Member]) -> None:
        if not self._stopping.is_set() and self._take(listed):
            self._changed()

    def on_failure(self, error: Exception) -> None:
        # The text of an unforeseen error might quote a Secret.
        cause = str(error) if isinstance(error, DeadheadError) else type(error).__name__
        problem = f"discover.{self.name}: {cause}"
        if problem != self.problem and not self._stopping.is_set():
            log.error(problem, note="its clusters stay as they are")
            self.problem = problem
            self._changed()

    def _take(self, listed: dict[str, Member]) -> bool:
        """Whether anything has changed."""
        if listed == self._listed and not self.problem:
            return False
        members, room = {}, self._cap
        for member in sorted(listed.values(), key=lambda each: (each.created, each.name)):
            if not re.fullmatch(CLUSTER_NAME, member.name):
                member = _refused(member, "a cluster's name has at most 253 letters, digits or -_.")
            elif member.state != "refused" and (room := room - 1) < 0:
                member = _refused(member, f"discover.{self.name}.maxClusters allows only {self._cap:,}")
            known = (self.members or {}).get(member.name)
            members[member.name] = known if known and known == member else member  # It keeps its connections.
        self._listed, self.members, self.problem = listed, members, ""
        return True


def _refused(member: Member, reason: str) -> Member:
    return replace(member, state="refused", reason=reason, connect=None)


def _lister(name: str, source: Source, hub: Cluster | None, enforcing: bool) -> Lister:
    if source.gardener and hub:
        return ShootLister(name, source.gardener, hub, source.requests_per_second, admin=enforcing)
    if source.secrets and hub:
        return SecretLister(name, source.secrets, hub, source.requests_per_second)
    assert source.folder
    return FolderLister(name, source.folder, source.requests_per_second)
