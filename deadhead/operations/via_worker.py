"""Postpone and explain for those who cannot reach a cluster: each is an event, which a worker carries out."""

import math
from dataclasses import dataclass, replace
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.base.times import format_duration, parse_duration
from deadhead.ledger import Ledger
from deadhead.ledger.results import Status
from deadhead.operations import objects
from deadhead.operations.explain import Explanation, history
from deadhead.operations.jobs import job_json
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.operations.waiting import wait_until_settled
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.owners import PostponeParams
from deadhead.schema.results import About

WORKER_TIMEOUT = 15


@dataclass(frozen=True)
class Delay:
    """How a person wants an object postponed: for a period, until a time, or no longer."""

    length: str | None = None
    until: str | None = None
    cancel: bool = False
    reason: str = ""


def postponement(
    ledger: Ledger, policy: Policy | None, subject: Subject, delay: Delay, visible: Visible = everything
) -> Event:
    """Make the event for a postponement. Given a policy, refuse at once what a worker would."""
    given = {"for": delay.length, "until": delay.until, "cancel": delay.cancel or None, "reason": delay.reason}
    params: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if delay.length is not None:
        parse_duration(delay.length)
    event = _event(policy, "object.postpone", subject, params)
    now = ledger.store.now()
    length = validate(PostponeParams, event.params, "postpone").end(now) - now
    if not delay.cancel and (problem := unacceptable(length, policy.max_postpone if policy else math.inf)):
        raise InvalidInput(problem)
    if subject.version is None:
        return event
    shown = next(iter(objects.named(ledger, replace(subject, cluster=event.cluster), visible)), None)
    objects.require_version(shown, subject.version)
    assert shown
    # A cancellation brings a deletion nearer, so the worker checks its version again.
    version = {"version": subject.version} if delay.cancel else {}
    return event.model_copy(update={"uid": shown.place.uid, "params": event.params | version})


def unacceptable(length: float, limit: float) -> str:
    """Say what is wrong with a postponement of that length. Empty if nothing is."""
    if length <= 0:
        return "the time to postpone it until has passed already"
    return f"owners.maxPostpone allows at most {format_duration(limit)}" if length > limit + 0.001 else ""


def explanation(
    ledger: Ledger, policy: Policy | None, by: str, subject: Subject, visible: Visible = everything
) -> dict[str, Any]:
    """As `deadhead explain -o json` prints it. If no worker answers, it has the object's history and an error."""
    event = _event(policy, "object.explain", subject, {}).model_copy(update={"dry_run": True, "uid": None})
    subject_there = replace(subject, cluster=event.cluster, uid=None)
    status = settled(ledger, ledger.send(event, by, fresh=True)) if ledger.processes.workers() else None
    if status and "explanation" in status.details:
        found: dict[str, Any] = status.details["explanation"]
    else:
        problems = [*status.errors, *(each.reason for each in status.results)] if status else []
        errors = problems or ["no worker has answered, so what it is now is unknown"]
        found = Explanation(errors=errors, writes=history(ledger, subject, event.cluster)).in_json()
    # The record needs no worker, and is read last so that its version is the newest.
    found["objects"] = [
        objects.entry_of(record).model_dump() for record in objects.named(ledger, subject_there, visible)
    ]
    for key in ("results", "records"):
        found[key] = [each for each in found[key] if visible(each["action"] or event.action, About(**each))]
    jobs = filter(None, (ledger.jobs.get(each["id"]) for each in found["jobs"]))
    return found | {"jobs": list(filter(None, (job_json(each, visible) for each in jobs)))}


def settled(ledger: Ledger, event_id: str, timeout: float = WORKER_TIMEOUT) -> Status | None:
    return wait_until_settled(ledger, [event_id], timeout)[event_id]


def _event(policy: Policy | None, action: str, subject: Subject, params: dict[str, Any]) -> Event:
    kind = "namespaces" if subject.is_a("Namespace") and not subject.namespace else subject.kind
    fields = {"action": action, **vars(subject), "params": {"kind": kind, **params}}
    event = validate(Event, {name: value for name, value in fields.items() if name not in ("kind", "version")}, action)
    return event.with_cluster(policy) if policy else event
