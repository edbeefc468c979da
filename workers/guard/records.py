"""Describes a write in the terms that the ledger needs: its audit record, and its charge to the budgets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from deadhead.base.text import shorten
from deadhead.fleet.owners import owner_if_known
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.breakers import NO_OWNER, Breaker
from deadhead.ledger.limits import Charge
from deadhead.ledger.queue.job import Job, JobKind
from deadhead.safety.decision import Decision
from deadhead.safety.protection import budget_of
from deadhead.safety.wording import describe_dependents
from deadhead.schema.policy import Policy
from deadhead.schema.results import SavedObject, Verdict
from deadhead.schema.savings import Savings


@dataclass(frozen=True)
class Write:
    """One write that the guard is about to make. The guard makes this, and words the audit record from it."""

    cluster: Cluster
    obj: Obj
    verb: str
    """The word for the write in the audit log, such as `delete` or `hibernate`."""
    verdict: Verdict
    """The rule that asks for the write, and its reason."""
    decision: Decision | None = None
    """The decision that allows the write. Only a write that deletes the object, or prepares that, has one."""


def audit_record_of(
    policy: Policy, job: Job, write: Write, savings: Savings | None = None, contents: Sequence[SavedObject] = ()
) -> AuditRecord:
    """Word the audit record of a write. A deletion has its savings and its backup's contents."""
    metadata = write.obj["metadata"]
    verdict = write.verdict
    decision = write.decision
    evidence = verdict.reason
    if decision:
        evidence += describe_dependents(decision)
    return AuditRecord(
        sender=job.origin.sender,
        approver=decision.approver if decision else None,
        job=job.id,
        # A job that sends messages has only borrowed its action, and one message can be about several.
        action="" if job.kind is JobKind.BACKGROUND else job.event.action,
        verb=write.verb,
        cluster=write.cluster.name,
        kind=write.obj["kind"],
        namespace=metadata.get("namespace"),
        name=metadata.get("name"),
        uid=metadata.get("uid"),
        owner=verdict.owner or owner_if_known(policy, write.cluster, write.obj),
        rule=verdict.rule,
        evidence=shorten(evidence),
        dependents=decision.dependents if decision else {},
        freed=dict(savings.freed) if savings else {},
        retained=savings.retained if savings else {},
        holders=savings.holders if savings else {},
        contents=list(contents),
    )


def charge_for(
    policy: Policy, cluster: str, obj: Obj, owner: str | None, rules: Iterable[str], deletes: bool
) -> Charge:
    """Work out which budgets a write counts against: the fleet's, the cluster's, the owner's and each rule's.

    Unless the write `deletes`, it only reserves a place for the deletion that is to follow.
    """
    budget = budget_of(obj)
    limits_by_breaker: dict[str, int | None] = {}
    for name in rules:
        rule = policy.rule_named(name)
        if rule:
            limits_by_breaker[name] = rule.limit_for(budget)
    limits_by_breaker[Breaker(budget, owner=owner or NO_OWNER).name] = getattr(policy.budget.per_owner, budget)
    limits_by_breaker[Breaker(budget, cluster).name] = getattr(policy.budget.per_cluster, budget)
    narrower_limits = tuple((breaker, limit) for breaker, limit in limits_by_breaker.items() if limit is not None)
    fleet_limit = getattr(policy.budget, budget)
    return Charge(budget, obj["metadata"]["uid"], fleet_limit, policy.budget.per, deletes, narrower_limits)
