"""Postpones and explains by way of a worker.

Both need a cluster: a postponement is written on its object, and an explanation judges the live object. The HTTP API,
the console and the Python client have no credentials for clusters, so they send an event, which a worker carries out.
`deadhead postpone` does the same, because only a worker's guard may write.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.base.times import format_duration, parse_duration
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.results import Status
from deadhead.operations import objects
from deadhead.operations.archive_access import HISTORY_IS_MISSING, without_archive
from deadhead.operations.explain import (
    Explanation,
    add_archived_history,
    audit_records_about,
    is_not_found,
    not_found_message,
)
from deadhead.operations.history_pages import cut_to_visible
from deadhead.operations.jobs import job_json
from deadhead.operations.subjects import Subject, Visible, everything
from deadhead.operations.waiting import wait_until_settled
from deadhead.safety.scope import split_off_mismatches
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.policy.owners import PostponeParams
from deadhead.schema.results import About

WORKER_TIMEOUT = 15
"""How many seconds to wait for a worker's answer. A person or an HTTP request is waiting meanwhile."""
NO_ANSWER = "no worker has answered, so the object's present state is unknown: check that one is running"
CANNOT_EXPLAIN = (
    "a worker could not read the object: check its kind and namespace, and that its cluster is ready; "
    "a token with no limits is told the cause"
)
CHANGES_NOTHING = "that changes nothing"
"""A worker says this of a postponement that ends before the object would go anyway."""
_ROUNDING_TOLERANCE = 0.001
"""A length is the difference of two times, so one that equals its limit can come out this many seconds longer."""


@dataclass(frozen=True)
class Delay:
    """How a person wants an object postponed, as they have typed it.

    Each front end makes one for `postponement_event`.
    """

    length: str | None = None
    """A duration from now, such as `3d`."""
    until: str | None = None
    """A time, in place of a length."""
    cancel: bool = False
    """Take back the postponement that the object has."""
    reason: str = ""


def postponement_event(
    ledger: Ledger, policy: Policy | None, subject: Subject, delay: Delay, visible: Visible = everything
) -> Event:
    """Make the event for a postponement, which the caller then sends.

    Given a policy, this refuses at once what a worker would refuse later.
    """
    params: dict[str, Any] = {"reason": delay.reason}
    if delay.length is not None:
        parse_duration(delay.length)  # This raises a plainer error than the validation of the event would.
        params["for"] = delay.length
    if delay.until is not None:
        params["until"] = delay.until
    if delay.cancel:
        params["cancel"] = delay.cancel
    event = _event_about(policy, "object.postpone", subject, params)

    now = ledger.store.now()
    length = validate(PostponeParams, event.params, "postpone").end(now) - now
    max_length = policy.max_postpone if policy else math.inf
    if not delay.cancel and (problem := postponement_problem(length, max_length)):
        raise InvalidInput(problem)
    # Only its record tells whose an object is, so a caller who is limited to owners can postpone no other.
    of_any_owner = About(cluster=event.cluster or "", kind="", namespace=subject.place)
    is_limited_to_owners = not visible(event.action, of_any_owner)
    if subject.version is None and not is_limited_to_owners:
        return event

    # Bind the event to the very object that the person was shown, or that is theirs.
    records = objects.records_matching(ledger, replace(subject, cluster=event.cluster), visible)
    if subject.version is None:
        record_to_bind = objects.choose_one(subject, records, "waiting to be deleted")
        return event.model_copy(update={"uid": record_to_bind.place.uid})
    record = records[0] if records else None
    objects.require_version(record, subject.version)
    assert record
    bound_params = dict(event.params)
    if delay.cancel:
        # A cancellation brings a deletion nearer, so the worker checks the version again.
        bound_params["version"] = subject.version
    return event.model_copy(update={"uid": record.place.uid, "params": bound_params})


def postponement_problem(length: float, limit: float) -> str:
    """Say what is wrong with a postponement of `length` seconds, or return an empty string if nothing is."""
    if length <= 0:
        return "the time to postpone it until has passed already: give a later one"
    if length > limit + _ROUNDING_TOLERANCE:
        return f"owners.maxPostpone allows at most {format_duration(limit)}"
    return ""


def explanation(
    ledger: Ledger, policy: Policy | None, by: str, subject: Subject, visible: Visible = everything
) -> dict[str, Any]:
    """Ask a worker to explain an object, and return the answer as `deadhead explain -o json` prints it.

    If no worker answers, the explanation has only what the ledger knows, and an error that says so.
    """
    # The question is about whichever object has the name now, so a UID is dropped.
    event = _event_about(policy, "object.explain", subject, {}).model_copy(update={"dry_run": True, "uid": None})
    prices = ledger.policies.prices(policy)
    status = None
    if ledger.processes.workers():
        event_id = ledger.send(event, by, fresh=True)
        status = wait_until_settled(ledger, [event_id], WORKER_TIMEOUT)[event_id]

    if status and "explanation" in status.details:
        answer: dict[str, Any] = status.details["explanation"]
    else:
        errors = _why_no_explanation(status)
        writes = audit_records_about(without_archive(ledger), subject, event.cluster, errors, prices)
        answer = Explanation(errors=errors, writes=writes).as_json()
    if ledger.archive.url():
        add_archived_history(ledger, replace(subject, cluster=event.cluster, uid=None), event.cluster, answer, prices)

    # The object records need no worker. They are read last, so that their versions are the newest.
    records = objects.records_matching(ledger, replace(subject, cluster=event.cluster, uid=None), visible)
    answer["objects"] = [objects.entry_of(record, prices).model_dump() for record in records]

    # The worker knows nothing of the caller's limits, so its answer is cut to them here.
    had_results = bool(answer["results"])
    for key in ("results", "records"):
        answer[key] = [item for item in answer[key] if visible(item["action"] or event.action, About(**item))]
    if not visible("*", About(cluster=event.cluster or "", kind="")):
        for result in answer["results"]:
            result["reason"], _ = split_off_mismatches(result["reason"])
        # What the caller may not see is answered exactly as what does not exist.
        if not answer["results"] and (had_results or is_not_found(answer["errors"])):
            answer["errors"] = [not_found_message(subject), *filter(_is_a_gap, answer["errors"])]
    if not visible("*", About(cluster="*", kind="")):
        answer["errors"] = _errors_for_a_limited_caller(answer["errors"], has_results=bool(answer["results"]))
    answer["records"] = [cut_to_visible(AuditRecord(**fields), visible).model_dump() for fields in answer["records"]]
    answer["jobs"] = _visible_jobs(ledger, [shown["id"] for shown in answer["jobs"]], visible)
    return answer


def _why_no_explanation(status: Status | None) -> list[str]:
    """Say why the job of an `object.explain` event has left no explanation."""
    problems = []
    if status:
        problems = [*status.errors, *(result.reason for result in status.results)]
    return problems or [NO_ANSWER]


def _errors_for_a_limited_caller(errors: list[str], *, has_results: bool) -> list[str]:
    """Leave out the worker's own errors, which may name other teams' rules, other clusters and API groups."""
    gaps = list(filter(_is_a_gap, errors))
    if has_results:
        return gaps
    causes = [error for error in errors if error == NO_ANSWER or is_not_found([error])]
    return (causes or [CANNOT_EXPLAIN]) + gaps


def _is_a_gap(error: str) -> bool:
    return error.startswith(HISTORY_IS_MISSING)


def _visible_jobs(ledger: Ledger, job_ids: list[str], visible: Visible) -> list[dict[str, Any]]:
    """Read the jobs again, and describe as much of each as the caller may see."""
    shown_jobs = []
    for job_id in job_ids:
        job = ledger.jobs.get(job_id)
        if job and (shown := job_json(job, visible)):
            shown_jobs.append(shown)
    return shown_jobs


def _event_about(policy: Policy | None, action: str, subject: Subject, params: dict[str, Any]) -> Event:
    """Make and validate an event about the subject. Given a policy, fill in the cluster if the subject has none."""
    # A token's limits were checked on the assumption that this is a Namespace (see `Subject.place`). So any API group
    # that the caller has put after the kind is dropped, lest the event reach a custom kind of that name.
    is_a_namespace = subject.matches_kind("Namespace") and not subject.namespace
    kind = "namespaces" if is_a_namespace else subject.kind
    fields = {
        "action": action,
        "name": subject.name,
        "namespace": subject.namespace,
        "cluster": subject.cluster,
        "uid": subject.uid,
        "params": {"kind": kind, **params},
    }
    event = validate(Event, fields, action)
    return event.with_cluster(policy) if policy else event
