"""Holds what every route of the API and every page of the console works with: the policy, the ledger and the tokens."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.event_scopes import EventScope, EventScopes
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.savings import Prices
from producers.api.callers import Caller
from producers.api.tokens import Tokens


@dataclass(frozen=True)
class Service:
    """The state of one API process. `serve` makes it, and routes get it through `CurrentService`."""

    local: Reloader[Snapshot]
    """The process's own policy file. HTTP requests are judged by it only while no worker's policy can be read."""
    ledger: Ledger
    tokens: Reloader[Tokens]
    flower_url: str = ""
    """Where people reach Flower, with no slash at the end. If it is empty, the console has no links to Flower."""
    root_path: str = ""
    """The prefix that a proxy passes on, such as `/deadhead`."""
    console_url: str = ""
    """Where people reach the console, with no slash at the end. If it is empty, the policy or the request says."""

    def __post_init__(self) -> None:
        # After a wipe, Redis names no archive until a worker has started.
        self.ledger.archive.local_url = self._archive_in_local_policy

    def _archive_in_local_policy(self) -> str | None:
        archive = self.local.current.policy.archive
        return archive.url if archive else None

    def policies(self) -> list[Policy]:
        """Read the workers' policies from Redis. There are several only while the workers disagree."""
        return self.ledger.policies.in_use(self.local.current.policy)

    @property
    def policy(self) -> Policy:
        """The policy in force, which is read anew on each use. While the workers disagree, it is one of theirs."""
        return self.policies()[0]

    @property
    def prices(self) -> Prices | None:
        return self.ledger.policies.prices(self.policy)

    @property
    def event_scopes(self) -> EventScopes:
        return EventScopes(self.ledger, self.policy)

    def send(self, caller: Caller, event: Event, namespace: str | None) -> str:
        """Send an event that the route has authorized already, and return the event's id.

        `namespace` is the one that a token must cover to follow the job. It can differ from the event's, as when the
        event is about a Namespace.
        """
        event_id = self.ledger.send(event, caller.name, fresh=True)
        self.event_scopes.note(event_id, EventScope(event.action, event.cluster or "", namespace, caller.name))
        return event_id


async def _service_of_app(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


CurrentService = Annotated[Service, Depends(_service_of_app)]
"""A route's parameter of this type gets the process's `Service`."""
