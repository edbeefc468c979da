"""Keeps the ledger's list of upcoming deletions in step with what a step has seen."""

import threading
from collections.abc import Iterable

from deadhead.fleet.scope import Scope
from deadhead.kube.objects import Obj
from deadhead.kube.sizes import freed_by
from deadhead.ledger.upcoming import Entry, Upcoming
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.results import ObjectResult, Outcome, Result


class Outlook:
    def __init__(self, upcoming: Upcoming, policy: str, writing: bool) -> None:
        self._upcoming, self._policy, self._writing = upcoming, policy, writing
        self._lock, self._noted = threading.RLock(), set[str]()
        self._changes: dict[str, Entry | None] = {}

    def note(self, result: Result, obj: Obj | None = None) -> None:
        if not (self._writing and result.uid):
            return
        entry = None
        if isinstance(result, ObjectResult) and result.due and result.outcome in (Outcome.KEPT, Outcome.HELD):
            entry = Entry(**vars(result), policy=self._policy, freed=freed_by(obj) if obj else {})
        with self._lock:
            self._changes[result.uid] = entry
            self._noted.add(result.uid)
            if len(self._changes) >= BATCH_SIZE:
                self._flush()

    def swept(self, scope: Scope, cluster: str, namespace: str | None, since: float) -> None:
        """What the sweep has not noted is gone, or has no time any more."""
        if self._writing:
            self._flush()
            kind = cluster, scope.action, scope.resource.api_version, scope.resource.kind
            self._upcoming.forget_unseen(kind, namespace, since)

    def close(self, results: Iterable[Result]) -> None:
        for result in results:
            if result.uid not in self._noted or result.outcome is not Outcome.KEPT:
                self.note(result)
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            changes, self._changes = self._changes, {}
            self._upcoming.change([each for each in changes.values() if each], changes)
