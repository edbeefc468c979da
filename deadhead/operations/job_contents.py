"""Finds out which objects a job is about.

The work queue stores a job's data without reading it, so the queue cannot tell. This module looks in three places:

- The event may name one object.
- The event may be a bundle, into which the watcher has packed several objects as its `params`.
- The steps may have left a batch in the job's data. A batch first has only addresses, and then judged candidates.

A sweep has none of these, and so is about no object in particular.
"""

from typing import Any

from deadhead.base.text import printable, shorten
from deadhead.kube.objects import POD
from deadhead.ledger.queue.job import Job, JobKind
from deadhead.safety.batch import Address, Batch, Candidate
from deadhead.schema.results import About, Outcome, result_for

OBJECTS_IN_A_LABEL = 3
"""A job's label names this many objects, and counts the rest."""


def candidates_of(job: Job) -> list[Candidate]:
    """Return the objects of the job's batch that have been judged, and are not yet gone."""
    batch = Batch.model_validate(job.memory.data)
    return batch.candidates + batch.leaving


def addresses_of(job: Job) -> list[Address]:
    """Return the objects that the job is working on, as far as their kinds are known."""
    event = job.event
    batch = Batch.model_validate(job.memory.data)
    candidates = batch.candidates + batch.leaving
    if candidates:
        return [Address.of(candidate.obj) for candidate in candidates]
    if event.name:
        api_version = event.spec.api_version or event.params.get("apiVersion", "")
        return [Address(api_version, event.kind, event.namespace, event.name)]
    if batch.addresses:
        return batch.addresses
    if job.is_incidental:
        return []
    bundle = event.params.get("objects") or event.params.get("pods") or []
    return [_bundled_address(member) for member in bundle]


def batch_objects(job: Job) -> list[About]:
    """Return the objects of the job's batch or bundle. The list is empty if the job has neither."""
    candidates = candidates_of(job)
    if candidates:
        # A result is an `About` that has its owner filled in. Its outcome means nothing here.
        return [
            result_for("", job.cluster, candidate.obj, Outcome.DONE, "", why=candidate.verdict)
            for candidate in candidates
        ]
    if job.event.name:
        return []
    return [
        About(cluster=job.cluster, kind=address.kind, namespace=address.namespace, name=address.name)
        for address in addresses_of(job)
    ]


def target_of(job: Job) -> About:
    """Return what the job's event names: an object or, for a sweep, a namespace or a cluster."""
    return job.result(Outcome.DONE, "")


def uids_of(job: Job) -> set[str]:
    """Return the UIDs of the job's target and of its candidates, as far as they are known."""
    uids = [job.memory.uid, job.event.uid]
    uids += [candidate.uid for candidate in candidates_of(job)]
    return {uid for uid in uids if uid}


def label_of(job: Job) -> str:
    """Make the label that Flower shows for a job: its target, or the first objects of its batch."""
    may_have_a_batch = (job.kind is JobKind.SUBTASK or job.event.params) and not job.event.name
    batch = addresses_of(job) if may_have_a_batch else []
    if not batch:
        return job.target

    kinds = "+".join(dict.fromkeys(address.kind for address in batch))
    paths = ["/".join(filter(None, (address.namespace, address.name))) for address in batch[:OBJECTS_IN_A_LABEL]]
    label = printable(shorten(f"{job.cluster}/{kinds}/{', '.join(paths)}", 200))
    if len(batch) > OBJECTS_IN_A_LABEL:
        label += f" and {len(batch) - OBJECTS_IN_A_LABEL} more"
    return label


def _bundled_address(member: dict[str, Any]) -> Address:
    """Read one member of a bundle. The members of a bundle of pods do not state their kind."""
    api_version = member.get("apiVersion", POD.api_version)
    kind = member.get("kind", POD.kind)
    return Address(api_version, kind, member.get("namespace"), member["name"])
