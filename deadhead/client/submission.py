"""What the client, `deadhead submit` and the HTTP API take: an event, and the manifests that a request needs."""

import re
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator

from deadhead.base.errors import InvalidInput
from deadhead.features import FEATURES
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import WATCHER
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy

PREPARE = {
    name: each.prepare
    for name, action in ACTIONS.items()
    for each in FEATURES
    if each.prepare and each.section == action.section
}
_NOT_STORED_YET = "0" * 64


def _sender(name: str) -> str:
    if name.casefold() == WATCHER:
        raise ValueError(f"the name {WATCHER} is reserved")
    if not re.fullmatch(r"[-A-Za-z0-9_.:@]{1,100}", name):
        raise ValueError("must be 1 to 100 ASCII letters, digits or -_.:@")
    return name


Sender = Annotated[str, AfterValidator(_sender)]


@dataclass(frozen=True)
class Submission:
    event: Event
    manifests: list[dict[str, Any]] | None = None

    @staticmethod
    def read(data: object) -> "Submission":
        """Checks the JSON form of an event, which may have `manifests` beside its own keys. Stores nothing."""
        if not isinstance(data, dict) or "manifests" not in data:
            return Submission(validate(Event, data, "event"))
        fields = dict(data)
        given, params = fields.pop("manifests"), fields.get("params", {})
        if not (prepare := PREPARE.get(str(fields.get("action")))):
            raise InvalidInput(f"manifests: only these actions take them: {', '.join(PREPARE)}")
        if not isinstance(params, dict) or "manifests" in params:
            raise InvalidInput("params: beside manifests, must be a mapping that has no key manifests")
        namespace, name, manifests = prepare(_plain_list(given))
        for key, found in (("namespace", namespace), ("name", name)):
            if fields.get(key) not in (None, found):
                raise InvalidInput(f"{key}: the manifests call for {found or 'none'}; give that, or leave it out")
            fields[key] = found
        fields["params"] = params | {"manifests": _NOT_STORED_YET}
        return Submission(validate(Event, fields, "event"), manifests)

    def with_cluster(self, policy: Policy) -> "Submission":
        return replace(self, event=self.event.with_cluster(policy))

    def having(self, **fields: object) -> "Submission":
        return replace(self, event=self.event.model_copy(update=fields))

    def send(self, ledger: Ledger, sender: str, *, fresh: bool = False) -> str:
        """The event's id."""
        if self.manifests is None:
            return ledger.send(self.event, sender, fresh=fresh)
        store = ledger.blobs.manifests
        # A key that was used before makes no job, whatever comes with it.
        is_repeat = ledger.stream.knows_key(self.event)
        with nullcontext(store.digest(self.manifests)) if is_repeat else store.reserved(self.manifests) as digest:
            event = self.having(params=self.event.params | {"manifests": digest}).event
            return ledger.send(event, sender, fresh=fresh)


def _plain_list(manifests: object) -> list[Any]:
    if not isinstance(manifests, list):
        raise InvalidInput("manifests: must be a list of objects")
    try:
        return list(orjson.loads(orjson.dumps(manifests)))
    except orjson.JSONEncodeError as error:
        raise InvalidInput(f"manifests: not JSON, or nested too deeply: {error}") from None
