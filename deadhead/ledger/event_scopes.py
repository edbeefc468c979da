"""Which action, cluster and namespace an event's id stands for: what a token's limits are checked against."""

from contextlib import suppress
from typing import NamedTuple

from deadhead.base.errors import InvalidInput
from deadhead.ledger import Ledger, keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.results import OPEN_LIFETIME
from deadhead.schema.events import Event, parse_event
from deadhead.schema.policy import Policy


class EventScope(NamedTuple):
    action: str
    cluster: str
    namespace: str | None = None


class EventScopes:
    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger, self._policy = ledger, policy
        self._notes = BlobStore(ledger.store, keys.EVENT_SCOPE)

    def note(self, event_id: str, scope: EventScope) -> None:
        """A status can outlast both the entry and the job that would tell."""
        self._notes.put(self._ledger.reports.first_id(event_id), list(scope), OPEN_LIFETIME)

    def of(self, event_id: str) -> EventScope | None:
        """None if the id is unknown, or its event is not one that the policy can place."""
        event_id = self._ledger.reports.first_id(event_id)
        if noted := self._notes.get(event_id):
            return EventScope(*noted)
        with suppress(InvalidInput):
            if event := self._event(event_id):
                return EventScope(
                    event.action, event.cluster or event.with_cluster(self._policy).cluster or "", event.namespace
                )
        return None

    def _event(self, event_id: str) -> Event | None:
        # In the order in which an event travels, so that it cannot slip between two looks.
        if entry := self._ledger.stream.get(event_id):
            return entry.event()
        status = self._ledger.status(event_id, brief=True)
        if status and status.job:
            job = self._ledger.jobs.get(status.job)
            return job.event if job else None
        letters = self._ledger.stream.dead_letters() if status else []
        return next((parse_event(letter.json) for letter in letters if letter.id == event_id), None)
