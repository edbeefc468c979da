"""Whether a caller may name an object or a cluster, or send an event with all that it can cause."""

from dataclasses import replace

from fastapi import HTTPException

from deadhead.base.errors import InvalidInput
from deadhead.features import caused_by
from deadhead.operations.subjects import Subject
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.api.tokens import ALL, Caller


def permitted(policies: list[Policy], caller: Caller, event: Event) -> Event:
    """With its cluster filled in. A refusal names no cluster that the caller has not named."""
    action, cluster = event.action, event.cluster
    refusal = HTTPException(403, f"{caller.name} may not use {action}{f' on {cluster}' if cluster else ''}")
    if not (caller.may(action, cluster) if cluster else caller.may_use(action)):
        raise refusal
    if event.spec.right:  # Its own route checks more.
        raise HTTPException(403, f"send {action} to /v1/{action.partition('.')[2]}")
    # A request's manifests may write anywhere.
    if not caller.has_namespace(None if event.spec.request else event.namespace):
        raise HTTPException(403, f"{caller.name} may use {action} only within {', '.join(caller.namespaces or ())}")
    accepted, errors = [], []
    for policy in policies:
        try:
            accepted.append((policy, event.with_cluster(policy)))
        except InvalidInput as error:
            errors.append(error)
    if not accepted:
        problem = f"is not on for cluster {cluster}" if cluster else "needs a cluster that the policy has it on for"
        raise errors[0] if ALL in caller.clusters else InvalidInput(f"{action} {problem}")
    if len({each.cluster for _, each in accepted}) > 1:
        raise HTTPException(503, "the workers' policies differ on its cluster: name it", {"Retry-After": "10"})
    event = accepted[0][1]
    if not caller.may(action, event.cluster or ""):
        raise refusal
    for other, place in (each for policy, _ in accepted for each in caused_by(policy, event)):
        if not caller.may(other, place):
            raise HTTPException(403, f"this {action} includes {other}, which {caller.name} may not use where it acts")
    return event


def require_object(policy: Policy | None, caller: Caller, subject: Subject) -> Subject:
    """Given a policy, with its cluster filled in."""
    if policy and not subject.cluster:
        if policy.discover or len(policy.clusters) > 1:
            raise InvalidInput("cluster: is required, as the fleet has several")
        subject = replace(subject, cluster=next(iter(policy.clusters)))
    if subject.cluster and not caller.has_cluster(subject.cluster):
        raise HTTPException(403, f"the token of {caller.name} does not cover that cluster")
    if not caller.has_namespace(subject.place):
        raise HTTPException(403, f"the token of {caller.name} covers only {', '.join(caller.namespaces or ())}")
    if policy and subject.cluster and not policy.covers(None, subject.cluster):
        raise InvalidInput(f"unknown cluster {subject.cluster}")
    return subject


def require_cluster(caller: Caller, cluster: str | None) -> None:
    """All of it, or of the fleet."""
    if not caller.has_all_of(cluster or ALL):
        raise HTTPException(403, f"the token of {caller.name} does not cover all of {cluster or 'the fleet'}")
