"""What every route works with: the policy in force, the ledger and the tokens."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.event_scopes import EventScope, EventScopes
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.api.tokens import Caller, Tokens


@dataclass(frozen=True)
class Service:
    local: Reloader[Snapshot]
    ledger: Ledger
    tokens: Reloader[Tokens]
    flower_url: str = ""
    root_path: str = ""

    def policies(self) -> list[Policy]:
        """Those that it answers by: the workers', and several only while they disagree."""
        return self.ledger.policies.in_use(self.local.current.policy)

    @property
    def policy(self) -> Policy:
        return self.policies()[0]

    @property
    def event_scopes(self) -> EventScopes:
        return EventScopes(self.ledger, self.policy)

    def send(self, caller: Caller, event: Event, namespace: str | None) -> str:
        """An event that the caller has been found to have the right for."""
        event_id = self.ledger.send(event, caller.name, fresh=True)
        self.event_scopes.note(event_id, EventScope(event.action, event.cluster or "", namespace))
        return event_id


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
