"""Says what a caller of the API or the console may do.

A `Grant` gives two things:

- Its `actions` are the events that may be enqueued, such as `pods.collect`. That is what a program needs.
- Its rights, under `can`, are what a person needs: to read, to postpone, to approve and to operate.

Both hold only within the grant's `clusters`, `namespaces` and `owners`. If a grant has actions, its rights are limited
to the work of those actions too. A few actions, such as `object.postpone`, are a person's act on one object. Each of
those takes a right, and cannot be listed under `actions`.

A `Caller` with a static token has one grant. A person who has signed in through a provider may have several, and those
must never add up to more than each gives alone. Two rules see to that:

1. A route or a page gets a caller that is narrowed to the grants with the right that it needs.
2. One grant must answer the whole of a question. `covers` and `has_object` ask in that way. Two separate
   questions, such as `has_cluster` and then `has_namespace`, may be answered by two grants. To ask several things of
   one grant, use `where`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from deadhead.base.patterns import matches
from deadhead.operations.restore import RESTORE_ACTION
from deadhead.schema.actions import ACTIONS
from deadhead.schema.results import About

ALL = "*"
"""Stands for every action or every cluster. Only a grant with no limit on those covers it."""

Right = Literal["read", "postpone", "approve", "operate"]


@dataclass(frozen=True)
class Grant:
    """What one entry of the tokens file allows, and within which limits. `Tokens` makes it, and a `Caller` holds it."""

    actions: frozenset[str] = frozenset()
    """The actions that the holder may enqueue. If there are any, the rights reach no other work either."""
    clusters: frozenset[str] = frozenset({ALL})
    """Names or patterns."""
    can: frozenset[Right] = frozenset()
    namespaces: tuple[str, ...] | None = None
    """Names or patterns, or None if the grant is not limited to namespaces."""
    owners: tuple[str, ...] | None = None
    """Names or patterns, or None if the grant is not limited to the objects of some owners."""

    # What the grant covers, whatever it may do there.

    @property
    def is_unlimited(self) -> bool:
        """Whether the grant covers every action, cluster, namespace and owner. It may still lack rights."""
        return self.covers_all_of(ALL)

    def covers_all_of(self, cluster: str) -> bool:
        """Tell whether the grant covers every action, namespace and owner on the cluster."""
        return self.covers(ALL, About(cluster=cluster, kind=""))

    def covers(self, action: str, about: About) -> bool:
        """Tell whether the grant's limits include this action on this object."""
        return self._covers_action(action) and self.has_object(about)

    def has_object(self, about: About) -> bool:
        """Tell whether the grant covers the object's cluster, its namespace and its owner."""
        return (
            self.has_cluster(about.cluster) and self.has_namespace(about.home_namespace) and self.has_owner(about.owner)
        )

    def has_cluster(self, cluster: str) -> bool:
        if ALL in self.clusters:
            return True
        return cluster != ALL and matches(cluster, self.clusters)

    def has_namespace(self, namespace: str | None) -> bool:
        """Tell whether the grant covers the namespace. None stands for what is in no namespace, or in several."""
        if self.namespaces is None:
            return True
        return bool(namespace and matches(namespace, self.namespaces))

    def has_owner(self, owner: str | None) -> bool:
        """Tell whether the grant covers the owner. None stands for what has no owner, or has several."""
        if self.owners is None:
            return True
        return bool(owner and matches(owner, self.owners))

    # What the grant may do with an action.

    def may_use(self, action: str) -> bool:
        """Tell whether the holder may send the action on some cluster."""
        if right := right_for(action):
            return right in self.can
        return self._lists_action(action)

    def may_use_on(self, action: str, cluster: str) -> bool:
        return self.may_use(action) and self.has_cluster(cluster)

    def may_read(self, action: str, cluster: str) -> bool:
        """Tell whether the holder may read what the action has done on the cluster.

        A holder may read what it may send. With the right `read`, it may read all that the grant covers.
        """
        # /v1/restore takes the right `operate`, and so sends an action that the grant need not list.
        may_send = self.may_use(action) or (action == RESTORE_ACTION and "operate" in self.can)
        has_the_right = "read" in self.can and self._covers_action(action)
        return self.has_cluster(cluster) and (may_send or has_the_right)

    def may_cancel(self, action: str, cluster: str) -> bool:
        """Tell whether the holder may cancel the action's jobs on the cluster, whoever has sent them."""
        has_the_right = "operate" in self.can and self._covers_action(action)
        return self.has_cluster(cluster) and (self.may_use(action) or has_the_right)

    def may_follow(self, action: str, cluster: str) -> bool:
        """Tell whether the holder may see a job's status. Cancelling answers with the status, so that counts too."""
        return self.may_read(action, cluster) or self.may_cancel(action, cluster)

    def _lists_action(self, action: str) -> bool:
        return action in self.actions or ALL in self.actions

    def _covers_action(self, action: str) -> bool:
        """Tell whether the grant's rights reach the action's work. `actions` cannot exclude one that takes a right."""
        return not self.actions or self._lists_action(action) or bool(right_for(action))


EVERYTHING = Grant(actions=frozenset({ALL}), can=frozenset(get_args(Right)))
"""The grant of the generated token, and of a sign-in link that names no owner."""


@dataclass(frozen=True)
class Caller:
    """Whoever has sent an HTTP request, with their grants. `Tokens` makes it, and each route and page asks it.

    `can`, `may` and `with_right` name a right, and so look at every grant. All other questions are put only to the
    grants to which the caller is narrowed. Each is true if it is true of one of those; `Grant` explains them.
    """

    name: str
    """The name that the audit log shows."""
    all_grants: tuple[Grant, ...]
    digest: str = field(default="", repr=False)
    """The SHA-256 of a static token, to which a session of the console is bound."""
    narrowed_to: tuple[Grant, ...] | None = None

    @property
    def grants(self) -> tuple[Grant, ...]:
        """The grants to which the caller is narrowed."""
        return self.all_grants if self.narrowed_to is None else self.narrowed_to

    # Narrowing.

    def with_right(self, *rights: Right) -> "Caller":
        """Keep only the grants that give one of the rights. This replaces any earlier narrowing."""
        return self.with_all_grants().where(lambda grant: not grant.can.isdisjoint(rights))

    def where(self, test: Callable[[Grant], bool]) -> "Caller":
        """Narrow the caller further, to the grants that pass the test."""
        return replace(self, narrowed_to=tuple(grant for grant in self.grants if test(grant)))

    def with_all_grants(self) -> "Caller":
        return replace(self, narrowed_to=None)

    # Rights.

    @property
    def can(self) -> frozenset[Right]:
        """The rights that the caller has somewhere. `may` tells whether one of them holds for an object."""
        return frozenset(right for grant in self.all_grants for right in grant.can)

    def may(self, right: Right, action: str, about: About) -> bool:
        """Tell whether one grant both gives the right, and covers this action on this object."""
        return any(right in grant.can and grant.covers(action, about) for grant in self.all_grants)

    # The limits of all grants together. These are for showing to a person, and decide nothing.

    @property
    def clusters(self) -> frozenset[str]:
        return frozenset(cluster for grant in self.grants for cluster in grant.clusters)

    @property
    def namespaces(self) -> tuple[str, ...] | None:
        return _union(grant.namespaces for grant in self.grants)

    @property
    def owners(self) -> tuple[str, ...] | None:
        return _union(grant.owners for grant in self.grants)

    # What the caller covers.

    @property
    def is_unlimited(self) -> bool:
        return any(grant.is_unlimited for grant in self.grants)

    def covers_all_of(self, cluster: str) -> bool:
        return any(grant.covers_all_of(cluster) for grant in self.grants)

    def covers(self, action: str, about: About) -> bool:
        return any(grant.covers(action, about) for grant in self.grants)

    def has_object(self, about: About) -> bool:
        return any(grant.has_object(about) for grant in self.grants)

    def has_cluster(self, cluster: str) -> bool:
        return any(grant.has_cluster(cluster) for grant in self.grants)

    def has_namespace(self, namespace: str | None) -> bool:
        return any(grant.has_namespace(namespace) for grant in self.grants)

    def has_owner(self, owner: str | None) -> bool:
        return any(grant.has_owner(owner) for grant in self.grants)

    # What the caller may do with an action.

    def may_use(self, action: str) -> bool:
        return any(grant.may_use(action) for grant in self.grants)

    def may_use_on(self, action: str, cluster: str) -> bool:
        return any(grant.may_use_on(action, cluster) for grant in self.grants)

    def may_read(self, action: str, cluster: str) -> bool:
        return any(grant.may_read(action, cluster) for grant in self.grants)

    def may_cancel(self, action: str, cluster: str) -> bool:
        return any(grant.may_cancel(action, cluster) for grant in self.grants)

    def may_follow(self, action: str, cluster: str) -> bool:
        return any(grant.may_follow(action, cluster) for grant in self.grants)


def caller_with_every_right(name: str, digest: str = "") -> Caller:
    """Describe the holder of the generated token, or of a sign-in link that names no owner."""
    return Caller(name, (EVERYTHING,), digest)


def right_for(action: str) -> str:
    """Return the right that an action takes, or an empty string for an ordinary or unknown action."""
    return ACTIONS[action].required_right if action in ACTIONS else ""


def _union(limits: Iterable[tuple[str, ...] | None]) -> tuple[str, ...] | None:
    """Join several lists of names. Return None, which stands for no limit, if any of them is None."""
    names: list[str] = []
    for limit in limits:
        if limit is None:
            return None
        names += limit
    return tuple(dict.fromkeys(names))
