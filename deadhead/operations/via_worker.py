"""Postpone and explain for those who cannot reach a cluster: each is an event, which a worker carries out."""

from contextlib import suppress
from typing import Any

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.processes import wait_for
from deadhead.base.times import format_duration, parse_duration
from deadhead.ledger import Ledger
from deadhead.ledger.results import Status
from deadhead.operations.explain import Explanation, history
from deadhead.operations.jobs import job_json
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import About

WORKER_TIMEOUT = 15


def postponement(policy: Policy | None, subject: Subject, length: str, reason: str = "") -> Event:
    """Given a policy, it refuses at once what a worker would."""
    if policy and parse_duration(length) > (limit := policy.max_postpone):
        raise InvalidInput(f"owners.maxPostpone allows at most {format_duration(limit)}")
    return _event(policy, "object.postpone", subject, {"for": length, "reason": reason})


def explanation(
    ledger: Ledger, policy: Policy | None, by: str, subject: Subject, visible: Visible = everything
) -> dict[str, Any]:
    """As `deadhead explain -o json` prints it. If no worker answers, it has the object's history and an error."""
    event = _event(policy, "object.explain", subject, {}).model_copy(update={"dry_run": True, "uid": None})
    status = settled(ledger, ledger.send(event, by, fresh=True)) if ledger.workers.alive() else None
    if status and "explanation" in status.details:
        found: dict[str, Any] = status.details["explanation"]
    else:
        problems = [*status.errors, *(each.reason for each in status.results)] if status else []
        errors = problems or ["no worker has answered, so what it is now is unknown"]
        found = Explanation(errors=errors, writes=history(ledger, subject, event.cluster)).in_json()
    for key in ("results", "records"):
        found[key] = [each for each in found[key] if visible(each["action"] or event.action, About(**each))]
    jobs = filter(None, (ledger.jobs.get(each["id"]) for each in found["jobs"]))
    return found | {"jobs": list(filter(None, (job_json(each, visible) for each in jobs)))}


def settled(ledger: Ledger, event_id: str, timeout: float = WORKER_TIMEOUT) -> Status | None:
    """Its status once it has settled, or as it stands when `timeout` has run out."""
    with suppress(DeadheadError):
        wait_for(lambda: (found := ledger.status(event_id, brief=True)) and found.settled, "a worker", timeout, 0.03)
    return ledger.status(event_id)


def _event(policy: Policy | None, action: str, subject: Subject, params: dict[str, str]) -> Event:
    kind = "namespaces" if subject.is_a("Namespace") and not subject.namespace else subject.kind
    fields = {"action": action, **vars(subject), "params": {"kind": kind, **params}}
    event = validate(Event, {name: value for name, value in fields.items() if name != "kind"}, action)
    return event.with_cluster(policy) if policy else event
