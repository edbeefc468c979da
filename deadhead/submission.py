"""What the client, `deadhead submit` and the HTTP API take: an event, and the manifests that a request needs."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator

from deadhead.events import Event
from deadhead.ledger import Ledger
from deadhead.ledger.job import WATCHER
from deadhead.policy import Policy
from deadhead.schema import Name, validate


def _not_the_watcher(name: str) -> str:
    if name.casefold() == WATCHER:
        raise ValueError(f"the name {WATCHER} is reserved")
    if len(name) > 100:
        raise ValueError("a sender's name has at most 100 characters")
    return name


Sender = Annotated[Name, AfterValidator(_not_the_watcher)]


@dataclass(frozen=True)
class Submission:
    event: Event
    manifests: list[dict[str, Any]] | None = None

    @staticmethod
    def read(data: object) -> "Submission":
        """Checks the JSON form of an event, which may have `manifests` beside its own keys. Stores nothing."""
        return Submission(validate(Event, data, "event"))

    def placed(self, policy: Policy) -> "Submission":
        return replace(self, event=self.event.placed(policy))

    def having(self, **fields: object) -> "Submission":
        return replace(self, event=self.event.model_copy(update=fields))

    def send(self, ledger: Ledger, sender: str, *, fresh: bool = False) -> str:
        """The event's id."""
        event = self.event
        if self.manifests is not None:
            event = self.having(params=event.params | {"manifests": ledger.shelves.manifests.put(self.manifests)}).event
        return ledger.stream.append(event, sender, fresh=fresh)
