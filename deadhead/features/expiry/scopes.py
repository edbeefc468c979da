"""Which kinds can expire under a policy, and by which rule. Whatever gives objects an expiry comes in here."""

from collections.abc import Callable
from functools import partial

from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.ttl.copies import Original, live_originals
from deadhead.features.expiry.ttl.rules import BY_RULE, judge_expiry, needs_context
from deadhead.fleet.batch import Candidate
from deadhead.fleet.scope import Scope
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import NAMESPACE, Obj, Resource
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.ttl import Ttl
from deadhead.schema.results import Verdict


def covers(policy: Policy, resource: Resource) -> bool:
    return (resource.namespaced or str(resource) == str(NAMESPACE)) and _ttl(policy).covers_resource(resource.plural)


def kinds(policy: Policy, discovery: Discovery) -> list[Resource]:
    return [each for each in discovery.deletable() if covers(policy, each)]


def scopes_on(policy: Policy, cluster: Cluster) -> Callable[[Resource], Scope]:
    """They share what they read about other objects."""
    return partial(scope, policy, context=claims.live_context(cluster), original=live_originals(cluster))


def scope(policy: Policy, resource: Resource, context: claims.Context, original: Original = lambda *_: None) -> Scope:
    """Without `original`, no annotation counts as a copy: that is for the watcher, which only asks for a look."""

    def rule(obj: Obj, now: float) -> Verdict | None:
        return judge_expiry(obj, resource, _ttl(policy), context, original, now)

    reads_body = any(each.reads_body for each in _ttl(policy).rules_for(resource.plural))
    return Scope(policy, "object.expire", resource, rule, metadata_only=not reads_body)


def read_beside(policy: Policy, resource: Resource) -> list[Resource]:
    """The other kinds on which a verdict about this one can depend."""
    return list(claims.USERS) if needs_context(resource, _ttl(policy)) else []


def rests_on_others(policy: Policy, candidate: Candidate) -> bool:
    """If so, an unchanged version of the object does not prove that its verdict still holds."""
    return candidate.why.rule.startswith(BY_RULE) and bool(read_beside(policy, candidate.resource))


def warns(policy: Policy) -> bool:
    return bool(_ttl(policy).delete_notification)


def stuck_after(policy: Policy) -> float:
    return _ttl(policy).stuck_after


def due_event(cluster: str) -> Event:
    """The event of the one job that sleeps for all of a cluster's objects."""
    return Event(action="object.expire", cluster=cluster, params={"due": True})


def _ttl(policy: Policy) -> Ttl:
    return switched_on(policy.ttl)
