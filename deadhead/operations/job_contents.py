"""Reads which objects a job is about, out of its event and of what its steps have left. The queue cannot tell."""

from deadhead.base.text import printable, shorten
from deadhead.kube.objects import POD
from deadhead.ledger.queue.job import Job, Kind
from deadhead.safety.batch import Address, Batch, Candidate
from deadhead.schema.results import About, Outcome, result_for

NAMED_IN_A_LABEL = 3


def candidates_of(job: Job) -> list[Candidate]:
    """Return the objects of its batch that have been judged, and are not yet gone."""
    batch = Batch.model_validate(job.memory.data)
    return batch.candidates + batch.leaving


def addresses_of(job: Job) -> list[Address]:
    """Return the objects that it is working on, as far as their kinds are known."""
    event, batch = job.event, Batch.model_validate(job.memory.data)
    if judged := batch.candidates + batch.leaving:
        return [Address.of(candidate.obj) for candidate in judged]
    if event.name:
        api_version = event.spec.api_version or event.params.get("apiVersion", "")
        return [Address(api_version, event.kind, event.namespace, event.name)]
    bundled = [] if job.is_incidental else event.params.get("objects") or event.params.get("pods") or []
    return batch.addresses or [
        Address(one.get("apiVersion", POD.api_version), one.get("kind", POD.kind), one.get("namespace"), one["name"])
        for one in bundled
    ]


def named_by(job: Job) -> list[About]:
    """Return the objects of its batch or bundle, if it has one."""
    if judged := candidates_of(job):
        return [result_for("", job.cluster, one.obj, Outcome.DONE, "", why=one.why) for one in judged]
    addresses = [] if job.event.name else addresses_of(job)
    return [About(cluster=job.cluster, kind=one.kind, namespace=one.namespace, name=one.name) for one in addresses]


def uids_of(job: Job) -> set[str]:
    return set(filter(None, (job.memory.uid, job.event.uid, *(candidate.uid for candidate in candidates_of(job)))))


def label_of(job: Job) -> str:
    """Name its target, or the first objects of its batch, for Flower."""
    may_have_a_batch = (job.kind is Kind.SUBTASK or job.event.params) and not job.event.name
    if not (named := named_by(job) if may_have_a_batch else []):
        return job.target
    kinds = "+".join(dict.fromkeys(about.kind for about in named))
    names = ", ".join("/".join(filter(None, (about.namespace, about.name))) for about in named[:NAMED_IN_A_LABEL])
    label = printable(shorten(f"{job.cluster}/{kinds}/{names}", 200))
    more = len(named) - NAMED_IN_A_LABEL
    return f"{label} and {more} more" if more > 0 else label
