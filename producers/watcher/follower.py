"""Lists one resource, watches it from that list's version, and speaks only of changes that matter."""

import random
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import structlog

from deadhead.errors import DeadheadError, Expired, Permanent
from deadhead.events import Event
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource
from deadhead.ledger import Ledger
from deadhead.policy import Watch
from producers.watcher.outlet import Bundle, Outlet

log = structlog.get_logger()

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 10
LONGEST_BACKOFF_IF_FORBIDDEN = 300


@dataclass(frozen=True)
class Source:
    cluster: str
    resource: Resource
    sweep: Event
    """Sent after each list, to cover whatever happened unseen."""
    mark: Callable[[Obj], Hashable]
    """All of an object that can alter a decision. An event is sent when it changes, unless it is None."""
    event: Callable[[Obj], Event | None]
    namespace: str | None = None
    selector: str | None = None
    metadata_only: bool = False
    deletions_matter: bool = True
    """If not, only the list's version is needed, and the objects are left to the sweep."""
    bundle: Bundle | None = None
    overdue: Callable[[Any], bool] | None = None
    """Whether a mark shows work left undone. If given, the periodic list is made only while one does."""
    optional: bool = False
    """If so, the watcher is ready even while it is forbidden to watch this."""
    stirred: Callable[[], None] = lambda: None
    """Called after each list and each change."""


class Follower(threading.Thread):
    def __init__(self, source: Source, cluster: Cluster, settings: Watch, ledger: Ledger, outlet: Outlet) -> None:
        super().__init__(name=f"{cluster.name}/{source.resource}", daemon=True)
        self.source, self._cluster, self._settings = source, cluster, settings
        self._ledger, self._outlet = ledger, outlet
        self._stopping = threading.Event()
        self._known: dict[str, tuple[Hashable, Event | None]] = {}
        self.problem = "not synced yet"
        self._listed = self._forbidden = False

    @property
    def obstacle(self) -> str:
        return "" if self._forbidden and self.source.optional else self.problem

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        backoff = FIRST_BACKOFF
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                self._watch_from(self._relist())
                continue
            except Expired:
                log.info("the watch expired: listing again", source=self.name)
            except DeadheadError as error:
                if str(error) != self.problem:
                    log.error(str(error), source=self.name, note="retrying")
                self.problem = str(error)
                self._forbidden = isinstance(error, Permanent) and error.status == 403
            except Exception as error:
                log.exception("the watch failed, and goes on", source=self.name)
                self.problem = type(error).__name__
            longest = LONGEST_BACKOFF_IF_FORBIDDEN if self._forbidden else LONGEST_BACKOFF
            backoff = FIRST_BACKOFF if time.monotonic() - began > LONGEST_BACKOFF else min(2 * backoff, longest)
            self._stopping.wait(backoff * random.uniform(0.5, 1))

    def _relist(self) -> str:
        source, before = self.source, self._known
        # Taken first: a change during the list is then seen twice, and never missed.
        version = self._cluster.version(source.resource, source.namespace)
        known = {}
        if source.deletions_matter or source.overdue:
            listed = self._cluster.list(
                source.resource, source.namespace, selector=source.selector, metadata_only=source.metadata_only
            )
            known = {obj["metadata"]["uid"]: entry for obj in listed if (entry := self._entry(obj))[0] is not None}
        if source.deletions_matter and self._listed:
            for uid, (_, event) in (before | known).items():
                if event and before.get(uid) != known.get(uid):  # It came, changed or went while we were blind.
                    self._outlet.send(event, source.bundle)
        self._outlet.send(source.sweep)
        self._known, self._listed = known, True
        self._synced()
        source.stirred()
        return version

    def _watch_from(self, version: str) -> None:
        source, resync_at = self.source, time.monotonic() + self._settings.resync
        if source.resource.verbs and "watch" not in source.resource.verbs:
            self._stopping.wait(self._settings.resync)
            return
        while not self._stopping.is_set():
            opened = time.monotonic()
            if opened >= resync_at:
                if not source.overdue or any(source.overdue(mark) for mark, _ in self._known.values()):
                    return
                resync_at = opened + self._settings.resync
            for change, obj in self._cluster.watch(
                source.resource,
                source.namespace,
                version,
                deadline=max(min(self._settings.deadline, resync_at - opened), 2),
                selector=source.selector,
                metadata_only=source.metadata_only,
            ):
                if self._stopping.is_set():
                    return
                if change != "BOOKMARK":
                    self._notice(obj, deleted=change == "DELETED")
                    source.stirred()
                version = obj["metadata"]["resourceVersion"]
            self._synced()
            self._stopping.wait(opened + FIRST_BACKOFF - time.monotonic())  # In case it ends at once, each time.

    def _notice(self, obj: Obj, deleted: bool) -> None:
        uid = obj["metadata"]["uid"]
        old_mark, old_event = self._known.get(uid, (None, None))
        mark, event = (None, old_event) if deleted else self._entry(obj)
        if event and mark != old_mark and (self.source.deletions_matter or not deleted):
            self._outlet.send(event, self.source.bundle)
        if mark is None:
            self._known.pop(uid, None)
        else:
            self._known[uid] = mark, event

    def _entry(self, obj: Obj) -> tuple[Hashable, Event | None]:
        if (mark := self.source.mark(obj)) is None:
            return None, None
        if (known := self._known.get(obj["metadata"]["uid"])) and known[0] == mark:
            return known
        try:
            return mark, self.source.event(obj)
        except ValueError:  # No event can spell its name, but a sweep will find it.
            return mark, self.source.sweep

    def _synced(self) -> None:
        if self.problem:
            log.info("synced", source=self.name)
        self.problem, self._forbidden = "", False
        self._ledger.roster.synced(self._cluster.name, str(self.source.resource))
