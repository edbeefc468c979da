"""Keeps one source's members current. A list that fails changes none of them."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace

from deadhead.base.errors import DeadheadError, Expired
from deadhead.base.logs import log
from deadhead.fleet.sources import Lister, Member
from deadhead.fleet.sources.folder import FolderLister
from deadhead.fleet.sources.gardener import ShootLister
from deadhead.fleet.sources.secrets import SecretLister
from deadhead.kube.cluster import Cluster
from deadhead.schema.fields import CLUSTER_NAME
from deadhead.schema.policy.discover import Source

RETRY = 2


class Follower:
    def __init__(self, name: str, source: Source, hub: Cluster | None, enforcing: bool) -> None:
        self.name, self.terms, self._cap = name, (source, hub, enforcing), source.max_clusters
        self.lister = _lister(name, source, hub, enforcing)
        self.members: dict[str, Member] | None = None
        """None until a list has succeeded."""
        self.problem, self._stopping = "", threading.Event()
        self._listed: dict[str, Member] | None = None

    def look(self) -> None:
        try:
            self._take(self.lister.members())
        except DeadheadError as error:
            self.problem = f"discover.{self.name}: {error}"

    def start(self, changed: Callable[[], None]) -> None:
        threading.Thread(target=self._follow, args=[changed], name=f"discover-{self.name}", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _follow(self, changed: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                for listed in self.lister.changes():
                    if self._stopping.is_set():
                        return
                    if self._take(listed):
                        changed()
            except Expired:
                pass
            except Exception as error:
                problem = f"discover.{self.name}: {error if isinstance(error, DeadheadError) else type(error).__name__}"
                if problem != self.problem:
                    log.error(problem, note="its clusters stay as they are")
                    self.problem = problem
                    changed()
            self._stopping.wait(RETRY)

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
