"""Says which acts apply to an object, so that lists, the object's page and the forms agree on that."""

from typing import Literal

from deadhead.ledger.objects.record import ObjectState
from deadhead.operations.objects import Entry
from producers.api.callers import Caller, Right

Verb = Literal["postpone", "approve", "reject"]

RIGHT_BY_VERB: dict[Verb, Right] = {"postpone": "postpone", "approve": "approve", "reject": "approve"}


def applies(verb: Verb, entry: Entry) -> bool:
    """Tell whether the act can change anything for an object in this state."""
    if verb == "approve":
        return entry.state in (ObjectState.AWAITING_APPROVAL, ObjectState.REJECTED)
    return not (entry.state.is_leaving or entry.state is ObjectState.REJECTED)


def verbs_for(caller: Caller, entry: Entry) -> list[Verb]:
    """Return the acts for which the caller gets a button. What goes only in a dry run needs no postponement."""
    allowed = [verb for verb, right in RIGHT_BY_VERB.items() if caller.may(right, entry.action, entry)]
    return [verb for verb in allowed if applies(verb, entry) and not (verb == "postpone" and entry.dry_run)]
