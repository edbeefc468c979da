"""A write as the ledger knows it: its audit record, and its charge to the budgets."""

from dataclasses import dataclass

from deadhead.base.text import shorten
from deadhead.fleet.dependents import Cascade
from deadhead.fleet.owners import known_owner
from deadhead.fleet.protection import budget_of
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger.audit import Record
from deadhead.ledger.limits import Charge
from deadhead.ledger.queue.job import Job
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict


@dataclass(frozen=True)
class Write:
    """What the audit record is about."""

    cluster: Cluster
    obj: Obj
    verb: str
    why: Verdict


def record_of(
    policy: Policy, job: Job, write: Write, cascade: Cascade | None, freed: dict[str, int] | None = None
) -> Record:
    metadata, why = write.obj["metadata"], write.why
    cascade = (why.delete and cascade) or Cascade()
    return Record(
        sender=job.sender,
        job=job.id,
        action=job.event.action,
        verb=write.verb,
        cluster=write.cluster.name,
        kind=write.obj["kind"],
        namespace=metadata.get("namespace"),
        name=metadata.get("name"),
        uid=metadata.get("uid"),
        owner=why.owner or known_owner(policy, write.cluster, write.obj),
        rule=why.rule,
        evidence=shorten(f"{why.reason}{cascade}"),
        dependents=cascade.counts,
        freed=freed or {},
    )


def charge_for(policy: Policy, job: Job, obj: Obj, why: Verdict, deletes: bool) -> Charge:
    budget, limits, rule = budget_of(obj), policy.budget, policy.rule_named(why.rule)
    own = {why.rule: rule and rule.limit(budget), f"{budget}/{job.cluster}": getattr(limits.per_cluster, budget)}
    narrower = tuple((breaker, limit) for breaker, limit in own.items() if limit is not None)
    return Charge(budget, obj["metadata"]["uid"], getattr(limits, budget), limits.per, deletes, narrower)
