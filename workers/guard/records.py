"""A write as the ledger knows it: its audit record, and its charge to the budgets."""

from collections.abc import Iterable
from dataclasses import dataclass

from deadhead.base.text import shorten
from deadhead.fleet.owners import known_owner
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger.audit import Record
from deadhead.ledger.limits import Charge
from deadhead.ledger.queue.job import Job
from deadhead.safety.decision import Decision
from deadhead.safety.protection import budget_of
from deadhead.safety.wording import what_goes_with_it
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict


@dataclass(frozen=True)
class Write:
    """What the audit record is about."""

    cluster: Cluster
    obj: Obj
    verb: str
    why: Verdict
    decision: Decision | None = None
    """The decision that allows it, if it deletes the object or prepares that."""


def record_of(policy: Policy, job: Job, write: Write, freed: dict[str, int] | None = None) -> Record:
    metadata, why, decision = write.obj["metadata"], write.why, write.decision
    return Record(
        sender=job.origin.sender,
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
        evidence=shorten(why.reason + (what_goes_with_it(decision) if decision else "")),
        dependents=decision.dependents if decision else {},
        freed=freed or {},
    )


def charge_for(policy: Policy, cluster: str, obj: Obj, rules: Iterable[str], deletes: bool) -> Charge:
    """Charge the fleet's budget, the cluster's, and that of each of the rules."""
    budget, limits = budget_of(obj), policy.budget
    own = {name: rule.limit(budget) for name in rules if (rule := policy.rule_named(name))}
    own[f"{budget}/{cluster}"] = getattr(limits.per_cluster, budget)
    narrower = tuple((breaker, limit) for breaker, limit in own.items() if limit is not None)
    return Charge(budget, obj["metadata"]["uid"], getattr(limits, budget), limits.per, deletes, narrower)
