"""Sums up an event's work in one word, on which a program such as a CI job can act.

The state of a job does not say whether its work has succeeded: a request that no rule allows ends as `finished` too.
Nor do the results alone: an object's result is `failed` while its step waits for another attempt or for a Helm hook.
"""

from enum import StrEnum

from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import State
from deadhead.ledger.results import Status
from deadhead.operations.job_contents import uids_of
from deadhead.schema.results import Outcome


class Conclusion(StrEnum):
    """What has come of an event's work as a whole."""

    PENDING = "pending"
    """The work goes on, and may yet end in any way."""
    DELETING = "deleting"
    """The cluster has accepted every deletion. All that is left is to wait until the objects are gone."""
    SUCCEEDED = "succeeded"
    """The work is done. The policy or a keep mark may have kept an object, as its result then says."""
    HELD = "held"
    """The work waits for a pause, a budget, a schedule or an approval, and goes on after that."""
    BLOCKED = "blocked"
    """Evidence or an opt-in is missing. The result has the remedy."""
    FAILED = "failed"
    """The work was refused or cancelled, has failed for good, or has left an object stuck."""


def conclusion_of(ledger: Ledger, status: Status) -> Conclusion:
    """Sum up a status, which must have all of its results and not only those that one token may see."""
    if not status.settled:
        is_deleting = not has_failures(status) and _only_waits_for_deleted_objects(ledger, status)
        return Conclusion.DELETING if is_deleting else Conclusion.PENDING

    outcomes = {result.outcome for result in status.results}
    if has_failures(status) or status.state in (State.PARKED, State.STUCK, State.CANCELLED):
        return Conclusion.FAILED
    if Outcome.BLOCKED in outcomes:
        return Conclusion.BLOCKED
    if Outcome.HELD in outcomes or status.state is State.HELD:
        return Conclusion.HELD
    return Conclusion.DELETING if Outcome.DELETING in outcomes else Conclusion.SUCCEEDED


def has_failures(status: Status) -> bool:
    """Tell whether the status has an error, or an object that has failed or is stuck."""
    return bool(status.errors) or any(result.outcome in (Outcome.FAILED, Outcome.STUCK) for result in status.results)


def _only_waits_for_deleted_objects(ledger: Ledger, status: Status) -> bool:
    """Tell whether the cluster has accepted the deletion of every object that an active job is about.

    One result of `deleting` does not prove that. It may be about a part of a release whose hooks are still to run.
    """
    leaving_uids = {result.uid for result in status.results if result.outcome is Outcome.DELETING}
    if not leaving_uids:
        return False
    deleted_uids = {result.uid for result in status.results if result.outcome is Outcome.DELETED}
    jobs = ledger.jobs.get_all(ledger.jobs_of(status.id)).values()
    uids_by_job = [uids_of(job) for job in jobs if job.state.active]
    # A job that knows no UID has yet to find its objects.
    return bool(uids_by_job) and all(uids and uids <= leaving_uids | deleted_uids for uids in uids_by_job)
