"""Confines the events of a caller who is limited to some owners to those owners' objects.

An event names an object, and not its owner. The API cannot read clusters, so it asks a worker whose the object is. It
then binds the event to that object's UID, so that no later object of the same name is meant.
"""

from fastapi import HTTPException

from deadhead.features import actions_caused_by
from deadhead.operations import via_worker
from deadhead.operations.explain import is_not_found
from deadhead.operations.subjects import Subject, kind_with_group
from deadhead.schema.events import Event
from producers.api.callers import Caller
from producers.api.permissions import home_namespace
from producers.api.service import Service


def confined_to_owners(service: Service, caller: Caller, event: Event) -> Event:
    """Return the event as the caller may send it, or refuse it. `authorize_event` has checked all but its owner."""
    cluster = event.cluster or ""
    namespace = None if event.spec.request else home_namespace(event)
    sender = caller.where(lambda grant: grant.may_use_on(event.action, cluster) and grant.has_namespace(namespace))

    # The actions that an event includes, such as a seed's care, are about many objects on other clusters.
    caused = [each for policy in service.policies() for each in actions_caused_by(policy, event)]
    of_any_owner = caller.where(lambda grant: grant.owners is None and grant.has_namespace(namespace))
    if sender.has_owner(None) and all(of_any_owner.may_use_on(action, place) for action, place in caused):
        return event

    owners = ", ".join(sender.owners or ())
    if caused or event.spec.request or not event.name:
        raise HTTPException(
            403, f"{caller.name} may use {event.action} only on one named object of {owners or 'its own'}"
        )

    api_version = event.spec.api_version or event.params.get("apiVersion") or ""
    subject = Subject(kind_with_group(event.kind, api_version), event.name, event.namespace, cluster)
    answer = via_worker.explanation(service.ledger, service.policy, caller.name, subject, sender.covers)

    # The object's record is no substitute for the worker's answer, as the object may have changed hands since.
    uids = {result["uid"] for result in answer["results"]}
    if not uids and not is_not_found(answer["errors"]):
        raise HTTPException(
            503, f"cannot tell whose {subject} is: {'; '.join(answer['errors'])}", {"Retry-After": "10"}
        )
    if event.uid:
        uids &= {event.uid}
    if len(uids) != 1:
        raise HTTPException(403, f"{subject} is not an object of {owners}")
    return event.model_copy(update={"uid": uids.pop()})
