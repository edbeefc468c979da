"""Keeps the ledger's list of upcoming and blocked deletions in step with what a step has seen."""

import threading
from collections.abc import Iterable

from deadhead.base.times import format_time
from deadhead.kube.objects import Obj
from deadhead.kube.sizes import freed_by
from deadhead.ledger import Ledger
from deadhead.ledger.upcoming import Entry
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.results import ObjectResult, Outcome, Result
from workers.guard.notices import LONGEST_BACKOFF


class Outlook:
    """Notes, for one step, which objects have a time to go and which are blocked. The step's context makes it."""

    def __init__(self, ledger: Ledger, policy: str, writing: bool, by_time: bool) -> None:
        """Without `by_time`, the action's objects have no time to go, and only blocked ones are listed."""
        self._upcoming, self._now = ledger.upcoming, ledger.store.now
        self._policy, self._writing, self._by_time = policy, writing, by_time
        self._lock, self._noted = threading.RLock(), set[str]()
        self._changes: dict[str, Entry | None] = {}
        self.any_is_blocked = False
        """Whether the ledger listed any blocked object when the step began."""

    def note(self, result: Result, obj: Obj | None = None) -> None:
        blocked = result.outcome is Outcome.BLOCKED
        uid = result.uid
        if not (self._writing and uid and (self._by_time or blocked or self.any_is_blocked)):
            return
        if blocked:
            result = result.model_copy(update={"due": format_time(self._now() + LONGEST_BACKOFF)})
        listed = blocked or (self._by_time and result.outcome in (Outcome.KEPT, Outcome.HELD))
        entry = None
        if listed and isinstance(result, ObjectResult) and result.due:
            entry = Entry(**vars(result), policy=self._policy, freed=freed_by(obj) if obj else {})
        with self._lock:
            self._changes[uid] = entry
            self._noted.add(uid)
            if len(self._changes) >= BATCH_SIZE:
                self._flush()

    def swept(self, scope: Scope, cluster: str, namespace: str | None, since: float) -> None:
        """What the sweep has not noted is gone, or has no time any more."""
        if self._writing and (self._by_time or self.any_is_blocked):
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
