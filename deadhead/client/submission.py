"""What the client, `deadhead submit` and the HTTP API take: an event, and the manifests that a request needs.

Manifests are large and may hold Secrets, so they do not travel in the event. A sender gives them under the key
`manifests`, beside the event's own keys. They are then stored in the ledger, and the event carries only their digest.
"""

import re
from dataclasses import dataclass, replace
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator

from deadhead.base.errors import InvalidInput
from deadhead.features import FEATURES
from deadhead.kube.manifests import encode_manifests
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy

PREPARE = {
    name: feature.prepare_request
    for name, action in ACTIONS.items()
    for feature in FEATURES
    if feature.prepare_request and feature.section == action.section
}
"""For each action that takes manifests: the function that checks them, and finds their target's namespace and name."""
_NOT_STORED_YET = "0" * 64
"""Stands in for the manifests' digest, so that the event can be checked before anything is stored."""


def _check_sender(name: str) -> str:
    if name.casefold() == WATCHER:
        raise ValueError(f"the name {WATCHER} is reserved")
    if not re.fullmatch(r"[-A-Za-z0-9_.:@]{1,100}", name):
        raise ValueError("must be 1 to 100 ASCII letters, digits or -_.:@")
    return name


Sender = Annotated[str, AfterValidator(_check_sender)]
"""A sender's name, as the audit log shows it."""


@dataclass(frozen=True)
class Submission:
    """A checked event with its manifests, which is yet to be sent. Producers make one with `read`, and `send` it."""

    event: Event
    manifests: list[dict[str, Any]] | None = None

    @staticmethod
    def read(data: object) -> "Submission":
        """Check the JSON form of an event, which may have `manifests` beside its own keys. This stores nothing."""
        if not isinstance(data, dict) or "manifests" not in data:
            return Submission(validate(Event, data, "event"))
        fields = dict(data)
        given_manifests = fields.pop("manifests")
        params = fields.get("params", {})
        prepare = PREPARE.get(str(fields.get("action")))
        if not prepare:
            raise InvalidInput(f"manifests: only these actions take them: {', '.join(PREPARE)}")
        if not isinstance(params, dict) or "manifests" in params:
            raise InvalidInput("params: beside manifests, must be a mapping that has no key manifests")

        # A copy through JSON holds only JSON's types, and leaves the caller's objects untouched.
        copied_manifests = orjson.loads(encode_manifests(given_manifests))
        # The manifests decide what the event's target is. The sender may name it too, but no other.
        namespace, name, manifests = prepare(copied_manifests)
        for key, found in (("namespace", namespace), ("name", name)):
            if fields.get(key) not in (None, found):
                raise InvalidInput(f"{key}: the manifests call for {found or 'none'}; give that, or leave it out")
            fields[key] = found
        fields["params"] = params | {"manifests": _NOT_STORED_YET}
        return Submission(validate(Event, fields, "event"), manifests)

    def with_cluster(self, policy: Policy) -> "Submission":
        """Return a copy whose event names its cluster, which the policy checks or fills in."""
        return replace(self, event=self.event.with_cluster(policy))

    def with_fields(self, **fields: object) -> "Submission":
        """Return a copy whose event has these fields replaced. They are not checked."""
        return replace(self, event=self.event.model_copy(update=fields))

    def send(self, ledger: Ledger, sender: str, *, fresh: bool = False) -> str:
        """Store the manifests, append the event to the stream, and return the event's id."""
        if self.manifests is None:
            return ledger.send(self.event, sender, fresh=fresh)
        store = ledger.manifests
        if ledger.stream.knows_key(self.event):
            # An idempotency key that was used before makes no job, so nothing would ever need the manifests.
            return ledger.send(self._event_with(store.digest(self.manifests)), sender, fresh=fresh)
        with store.reserved(self.manifests) as digest:
            return ledger.send(self._event_with(digest), sender, fresh=fresh)

    def _event_with(self, digest: str) -> Event:
        return self.with_fields(params=self.event.params | {"manifests": digest}).event
