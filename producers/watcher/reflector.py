"""Lists one resource, watches it from that list's version, and speaks only of changes that matter."""

import random
import threading
import time
from collections.abc import Callable, Hashable

from deadhead.base.errors import DeadheadError, Expired, Permanent, Transient
from deadhead.base.logs import log
from deadhead.features.contract import Watch
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, cache_key
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.watcher.publisher import Publisher

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 10
LONGEST_BACKOFF_IF_FORBIDDEN = 300


class Reflector(threading.Thread):
    def __init__(
        self, watch: Watch, cluster: Cluster, policy: Policy, publisher: Publisher, changed: Callable[[], None] | None
    ) -> None:
        """`changed` is called after each list and each change."""
        super().__init__(name=f"{cluster.name}/{watch.resource}", daemon=True)
        self.watch, self.cluster, self._settings, self._publisher = watch, cluster, policy.watch, publisher
        self._changed, self._swept = changed or (lambda: None), time.monotonic()
        self._stopping = threading.Event()
        self._known: dict[str, tuple[Hashable, Event | None]] = {}
        self.problem = "not synced yet"
        self._listed = self._forbidden = False

    @property
    def unready(self) -> str:
        return "" if self._forbidden and self.watch.optional else self.problem

    def stop(self) -> None:
        self._stopping.set()

    def sweep_if_due(self) -> None:
        if self.watch.period and time.monotonic() - self._swept >= self.watch.period:
            self._publisher.send(self.watch.sweep)
            self._swept = time.monotonic()

    def run(self) -> None:
        backoff = FIRST_BACKOFF
        while not self._stopping.is_set():
            began, asked = time.monotonic(), 0.0
            try:
                self._watch_from(self._relist())
                continue
            except Expired:
                log.info("the watch expired: listing again", source=self.name)
            except DeadheadError as error:
                self._report(error)
                asked = error.retry_after if isinstance(error, Transient) else 0
            except Exception as error:
                log.exception("the watch failed, and goes on", source=self.name)
                self.problem = type(error).__name__
            longest = LONGEST_BACKOFF_IF_FORBIDDEN if self._forbidden else LONGEST_BACKOFF
            backoff = FIRST_BACKOFF if time.monotonic() - began > LONGEST_BACKOFF else min(2 * backoff, longest)
            self._stopping.wait(max(asked, backoff * random.uniform(0.5, 1)))

    def _relist(self) -> str:
        watch, before = self.watch, self._known
        # Taken first: a change during the list is then seen twice, and never missed.
        version = self.cluster.version(watch.resource, watch.namespace)
        known = {}
        if watch.deletions_matter or watch.overdue:
            listed = self.cluster.list(
                watch.resource, watch.namespace, selector=watch.selector, metadata_only=watch.metadata_only
            )
            known = {cache_key(obj): entry for obj in listed if (entry := self._entry(obj))[0] is not None}
        if watch.deletions_matter and self._listed:
            for uid, (_, event) in (before | known).items():
                if event and before.get(uid) != known.get(uid):  # It came, changed or went while we were blind.
                    self._publisher.send(event, watch.bundle)
        self._publisher.send(watch.sweep)
        self._known, self._listed = known, True
        self._synced()
        self._changed()
        return version

    def _watch_from(self, version: str) -> None:
        watch, resync_at = self.watch, time.monotonic() + self._settings.resync
        if not version or (watch.resource.verbs and "watch" not in watch.resource.verbs):
            self._stopping.wait(self._settings.resync)
            return
        while not self._stopping.is_set():
            opened = time.monotonic()
            if opened >= resync_at:
                if not watch.overdue or any(watch.overdue(change_key) for change_key, _ in self._known.values()):
                    return
                resync_at = opened + self._settings.resync
            try:
                for change, obj in self.cluster.watch(
                    watch.resource,
                    watch.namespace,
                    version,
                    deadline=max(min(self._settings.deadline, resync_at - opened), 2),
                    selector=watch.selector,
                    metadata_only=watch.metadata_only,
                ):
                    if self._stopping.is_set():
                        return
                    if change != "BOOKMARK":
                        self._notice(obj, deleted=change == "DELETED")
                        self._changed()
                    version = obj["metadata"].get("resourceVersion") or version
            except Transient as error:
                if error.status != 429:
                    raise
                self._report(error)  # A server that sheds load is not helped by a list.
                self._stopping.wait(error.retry_after or random.uniform(1, 2))
                continue
            self._synced()
            self._stopping.wait(opened + FIRST_BACKOFF - time.monotonic())  # In case it ends at once, each time.

    def _report(self, error: DeadheadError) -> None:
        if str(error) != self.problem:
            log.error(str(error), source=self.name, note="retrying")
        self.problem, self._forbidden = str(error), isinstance(error, Permanent) and error.status == 403

    def _notice(self, obj: Obj, deleted: bool) -> None:
        uid = cache_key(obj)
        old_key, old_event = self._known.get(uid, (None, None))
        change_key, event = (None, old_event) if deleted else self._entry(obj)
        if event and change_key != old_key and (self.watch.deletions_matter or not deleted):
            self._publisher.send(event, self.watch.bundle)
        if change_key is None:
            self._known.pop(uid, None)
        else:
            self._known[uid] = change_key, event

    def _entry(self, obj: Obj) -> tuple[Hashable, Event | None]:
        if (change_key := self.watch.change_key(obj)) is None:
            return None, None
        if (known := self._known.get(cache_key(obj))) and known[0] == change_key:
            return known
        try:
            return change_key, self.watch.event(obj)
        except ValueError:  # No event can spell its name, but a sweep will find it.
            return change_key, self.watch.sweep

    def _synced(self) -> None:
        if self.problem:
            log.info("synced", source=self.name)
        self.problem, self._forbidden = "", False
        self._publisher.synced(self.cluster.name, str(self.watch.resource))
