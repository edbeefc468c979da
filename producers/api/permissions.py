"""Checks what an HTTP request names against the limits of its caller's token. The API and the console both do that.

A refusal never names a cluster that the caller has not named, so a limited token cannot learn which clusters exist.
"""

from dataclasses import replace

from fastapi import HTTPException

from deadhead.base.errors import InvalidInput
from deadhead.features import actions_caused_by
from deadhead.kube.objects import NAMESPACE
from deadhead.operations.subjects import Subject
from deadhead.safety.protection import EXPIRE
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.api.callers import ALL, Caller


def authorize_event(policies: list[Policy], caller: Caller, event: Event) -> Event:
    """Refuse an event unless the token covers it and all that it can cause. Return it with its cluster filled in.

    `policies` are those of the workers. There are several only while the workers disagree, and any of them may be the
    one that runs the event.
    """
    action = event.action
    on_cluster = f" on {event.cluster}" if event.cluster else ""
    refusal = HTTPException(403, f"{caller.name} may not use {action}{on_cluster}")

    # First check what the event itself says, before any answer can depend on the policy.
    sender = caller.where(lambda grant: grant.may_use(action))
    if named_cluster := event.cluster:
        sender = sender.where(lambda grant: grant.has_cluster(named_cluster))
    if not sender.grants:
        raise refusal
    if event.spec.required_right:
        # An action such as `object.postpone` has a route of its own, which checks more.
        _, _, route = action.partition(".")
        raise HTTPException(403, f"send {action} to /v1/{route}")
    # A request's manifests may write anywhere, whichever namespace its event names.
    namespace = None if event.spec.request else home_namespace(event)
    is_limited_to_namespaces = any(grant.namespaces is not None for grant in caller.grants)
    if is_limited_to_namespaces and _names_a_namespace(event):
        # The version keeps the event from meaning a custom kind that is also called Namespace.
        event = event.model_copy(update={"params": event.params | {"apiVersion": NAMESPACE.api_version}})
    if not sender.has_namespace(namespace):
        raise HTTPException(403, f"{caller.name} may use {action} only within {_namespaces_of(sender)}")
    caller = caller.where(lambda grant: grant.has_namespace(namespace))

    # Then check the cluster that the policy gives it, and the other actions that it carries out.
    event, accepting_policies = _fill_in_cluster(policies, caller, event)
    if not caller.may_use_on(action, event.cluster or ""):
        raise refusal
    for policy in accepting_policies:
        for caused_action, cluster in actions_caused_by(policy, event):
            if not caller.may_use_on(caused_action, cluster):
                problem = f"this {action} includes {caused_action}, which {caller.name} may not use where it acts"
                raise HTTPException(403, problem)
    return event


def authorize_object(caller: Caller, subject: Subject, policy: Policy | None = None) -> Subject:
    """Refuse an object whose cluster or namespace the token does not cover.

    Given a policy, also require the object to be in one of the policy's clusters, and return the subject with that
    cluster filled in. Leave the policy out where the object is looked up in the ledger, and so needs no cluster.
    """
    if policy and not subject.cluster:
        if policy.discover or len(policy.clusters) > 1:
            raise InvalidInput("cluster: is required, as the fleet has several")
        only_cluster = next(iter(policy.clusters))
        subject = replace(subject, cluster=only_cluster)
    if cluster := subject.cluster:
        caller = caller.where(lambda grant: grant.has_cluster(cluster))
    if not caller.grants:
        raise HTTPException(403, f"the token of {caller.name} does not cover that cluster")
    if not caller.has_namespace(subject.place):
        raise HTTPException(403, f"the token of {caller.name} covers only {_namespaces_of(caller)}")
    if policy and subject.cluster and not policy.covers(None, subject.cluster):
        raise InvalidInput(f"unknown cluster {subject.cluster}")
    return subject


def authorize_whole_cluster(caller: Caller, cluster: str | None) -> None:
    """Refuse a token that does not cover every action and namespace of the cluster. None stands for the whole fleet."""
    if not caller.covers_all_of(cluster or ALL):
        raise HTTPException(403, f"the token of {caller.name} does not cover all of {cluster or 'the fleet'}")


def home_namespace(event: Event) -> str | None:
    """Return the namespace that the event is confined to, if any. A Namespace counts as being in itself."""
    return event.name if _names_a_namespace(event) else event.namespace


def _names_a_namespace(event: Event) -> bool:
    """Tell whether the event asks for one Namespace to expire."""
    is_core_kind = event.kind == NAMESPACE.kind and event.params.get("apiVersion") in (None, NAMESPACE.api_version)
    return event.action == EXPIRE and is_core_kind and bool(event.name) and not event.namespace


def _fill_in_cluster(policies: list[Policy], caller: Caller, event: Event) -> tuple[Event, list[Policy]]:
    """Return the event with its cluster, and the policies that have the event's action on for that cluster."""
    accepting_policies = []
    placed_events = []
    errors = []
    for policy in policies:
        try:
            placed_events.append(event.with_cluster(policy))
            accepting_policies.append(policy)
        except InvalidInput as error:
            errors.append(error)

    if not placed_events:
        # The policy's own message lists clusters, so it is only for a token that covers all of them.
        if ALL in caller.clusters:
            raise errors[0]
        if event.cluster:
            raise InvalidInput(f"{event.action} is not on for cluster {event.cluster}")
        raise InvalidInput(f"{event.action} needs a cluster that the policy has it on for")
    if len({placed.cluster for placed in placed_events}) > 1:
        raise HTTPException(503, "the workers' policies differ on its cluster: name it", {"Retry-After": "10"})
    return placed_events[0], accepting_policies


def _namespaces_of(caller: Caller) -> str:
    return ", ".join(caller.namespaces or ())
