"""Whether a caller may send an event: by the workers' policy, and for all that the event can cause."""

from fastapi import HTTPException

from deadhead.base.errors import InvalidInput
from deadhead.features import caused_by
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.api.tokens import ALL, Caller


def permitted(policies: list[Policy], caller: Caller, event: Event) -> Event:
    """With its cluster filled in. A refusal names no cluster that the caller has not named."""
    action, cluster = event.action, event.cluster
    refusal = HTTPException(403, f"{caller.name} may not use {action}{f' on {cluster}' if cluster else ''}")
    if not (caller.may(action, cluster) if cluster else caller.may_use(action)):
        raise refusal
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
