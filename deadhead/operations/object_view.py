"""Gathers what the console's page about one object shows.

`view_of` reads only the ledger, so the page needs no worker and adds no job. `ask_a_worker` has the live object judged,
when a person asks for that. Both give the same answer for another's object as for one that does not exist.
"""

from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from deadhead.kube.objects import NAMESPACE
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.objects.record import ObjectRecord
from deadhead.operations import via_worker
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.explain import MAX_AUDIT_RECORDS, is_not_found
from deadhead.operations.history import records_about
from deadhead.operations.jobs import job_json
from deadhead.operations.objects import Entry, entry_of
from deadhead.operations.subjects import Subject, Viewer, Visible
from deadhead.safety.scope import split_off_mismatches
from deadhead.schema.policy import Policy
from deadhead.schema.savings import Prices

NOTHING_FOUND = "No worker has found such an object among those that you may see."
NO_WORKER = "No worker is running, so the live object cannot be read now."


@dataclass
class ObjectView:
    """What the ledger knows about the objects of one name. `view_of` makes it, and `object.html` renders it."""

    entries: list[Entry]
    """Usually there is one. Two API groups can share a kind, and with no watcher an earlier object's record stays."""
    namespace: Entry | None
    """For an object with no record: its Namespace, if that has a time to go."""
    history: list[AuditRecord]
    """The newest first."""
    gaps: list[str]
    """Why older history is missing, if it is."""
    jobs: list[dict[str, Any]]

    @property
    def deletion(self) -> AuditRecord | None:
        """The deletion of the last object of that name, unless anything shows that there is another since."""
        for record in self.history:
            if record.may_have_deleted:
                return None if self.entries else record
            if record.verb == "create" and not record.result.startswith("refused"):
                return None
        return None


class LiveVerdict(NamedTuple):
    """What a worker makes of one live object. It is part of the `LiveAnswer`."""

    result: dict[str, Any]
    """As `deadhead explain -o json` has it."""
    reason: str
    mismatches: list[str]
    """Why each other rule does not match. A limited viewer gets none, as those rules may be other teams'."""


class LiveAnswer(NamedTuple):
    """A worker's answer, cut to what the viewer may see. `ask_a_worker` makes it, and `object.html` renders it."""

    verdicts: list[LiveVerdict]
    errors: list[str]


def records_named(ledger: Ledger, subject: Subject, visible: Visible) -> list[ObjectRecord]:
    """Return the listed records of exactly this cluster, namespace and name, the one that has changed last first."""
    # A Namespace may be named as being in itself, but its record has no namespace.
    is_in_itself = subject.matches_kind(NAMESPACE.kind) and subject.namespace == subject.name
    namespace = None if is_in_itself else subject.namespace
    records = [
        record
        for record in ledger.objects.named([(subject.cluster or "", namespace, subject.name)])
        if record.state
        and subject.matches(record.about())
        and subject.matches_group(record.place.api_version)
        and visible(record.place.action, record.about())
    ]
    return sorted(records, key=lambda record: record.updated, reverse=True)


def view_of(ledger: Ledger, subject: Subject, visible: Visible, prices: Prices | None) -> ObjectView:
    """Describe the subject, which must have its cluster."""
    records = records_named(ledger, subject, visible)

    namespace = None
    if subject.namespace and not records:
        its_namespace = Subject(NAMESPACE.kind, subject.namespace, None, subject.cluster)
        leaving = [record for record in records_named(ledger, its_namespace, visible) if record.due_for_its_contents]
        namespace = entry_of(leaving[0], prices) if leaving else None

    gaps: list[str] = []
    audit_records = (record for record in records_about(ledger, subject) if visible(record.action, record))
    history = [record.as_shown(prices) for record in islice(noting_gaps(audit_records, gaps), MAX_AUDIT_RECORDS)]

    stored_jobs = ledger.jobs.get_all([record.job for record in records if record.job]).values()
    jobs = [job_json(job, visible) for job in stored_jobs if not job.state.ended]
    entries = [entry_of(record, prices) for record in records]
    return ObjectView(entries, namespace, history, gaps, jobs=[job for job in jobs if job])


def ask_a_worker(ledger: Ledger, policy: Policy, by: str, subject: Subject, viewer: Viewer) -> LiveAnswer:
    """Have a worker read the object from its cluster, and say what the rules make of it now."""
    if not ledger.processes.workers():
        return LiveAnswer([], [NO_WORKER])
    explanation = via_worker.explanation(without_archive(ledger), policy, by, subject, viewer.covers)

    verdicts = []
    for result in explanation["results"]:
        reason, mismatches = split_off_mismatches(result["reason"])
        verdicts.append(LiveVerdict(result, reason, mismatches if viewer.is_unlimited else []))
    if not viewer.is_unlimited and is_not_found(explanation["errors"]):
        return LiveAnswer(verdicts, [NOTHING_FOUND])
    return LiveAnswer(verdicts, explanation["errors"])
