"""Finds the action, cluster and namespace that an event's id stands for.

A token of the HTTP API may be limited to some actions, clusters and namespaces. When its holder asks about an event by
id, the API checks those limits against the event's scope.
"""

from contextlib import suppress
from typing import NamedTuple

from deadhead.base.errors import InvalidInput
from deadhead.ledger import Ledger, keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.queue.job import OPEN_LIFETIME
from deadhead.schema.events import Event, parse_event
from deadhead.schema.policy import Policy


class EventScope(NamedTuple):
    """What a token must cover to follow an event."""

    action: str
    cluster: str
    namespace: str | None = None
    sender: str | None = None
    """Who has sent it over HTTP. A caller who is limited to some owners may follow only their own events."""


class EventScopes:
    """Notes and looks up the scopes of events. The HTTP API makes it. The policy gives the default cluster."""

    def __init__(self, ledger: Ledger, policy: Policy) -> None:
        self._ledger = ledger
        self._policy = policy
        self._notes = BlobStore(ledger.store, keys.EVENT_SCOPE)

    def note(self, event_id: str, scope: EventScope) -> None:
        """Store an event's scope, because its status can outlast both the stream's entry and the job."""
        self._notes.put(self._ledger.reports.first_id(event_id), list(scope), OPEN_LIFETIME)

    def of(self, event_id: str) -> EventScope | None:
        """Return an event's scope. Return None if the id is unknown, or the event is invalid under the policy."""
        event_id = self._ledger.reports.first_id(event_id)
        if noted := self._notes.get(event_id):
            return EventScope(*noted)
        with suppress(InvalidInput):
            if event := self._find_event(event_id):
                cluster = event.cluster or event.with_cluster(self._policy).cluster or ""
                return EventScope(event.action, cluster, event.namespace)
        return None

    def _find_event(self, event_id: str) -> Event | None:
        """Look on the stream, in the job and among the dead letters.

        That is the order in which an event travels, so the event cannot slip between two reads.
        """
        if entry := self._ledger.stream.get(event_id):
            return entry.event()
        status = self._ledger.status(event_id, brief=True)
        if not status:
            return None
        if status.job:
            job = self._ledger.jobs.get(status.job)
            return job.event if job else None
        for letter in self._ledger.stream.dead_letters():
            if letter.id == event_id:
                return parse_event(letter.json)
        return None
