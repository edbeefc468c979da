"""Says what a caller of the API or the console may do, whether a token or a grant has given that.

A caller can have two things:

- Its `actions` are the events that it may enqueue, such as `pods.collect`. That is what a program needs.
- Its rights, under `can`, are what a person needs: to read, to postpone, to approve and to operate.

Both hold only within the caller's `clusters`, `namespaces` and `owners`. If a caller has actions, its rights are
limited to the work of those actions too.

A few actions, such as `object.postpone`, are a person's act on one object. Each of those takes a right, and cannot be
listed under `actions`.
"""

from dataclasses import dataclass, field
from typing import Literal, get_args

from deadhead.base.patterns import matches
from deadhead.operations.restore import RESTORE_ACTION
from deadhead.schema.actions import ACTIONS
from deadhead.schema.results import About

ALL = "*"
"""Stands for every action or every cluster. Only a token with no limit on those covers it."""

Right = Literal["read", "postpone", "approve", "operate"]


@dataclass(frozen=True)
class Caller:
    """The holder of one token, with the token's limits. `Tokens` makes it, and each route and page asks it."""

    name: str
    """The name that the audit log shows."""
    actions: frozenset[str]
    """The actions that the caller may enqueue. If there are any, the caller's rights reach no other work either."""
    clusters: frozenset[str]
    """Names or patterns."""
    can: frozenset[Right] = frozenset()
    namespaces: tuple[str, ...] | None = None
    """Names or patterns, or None if the token is not limited to namespaces."""
    owners: tuple[str, ...] | None = None
    """Names or patterns, or None if the token is not limited to the objects of some owners."""
    digest: str = field(default="", repr=False)
    """The SHA-256 of the token, to which a session of the console is bound."""

    # What the token covers, whatever it may do there.

    @property
    def is_unlimited(self) -> bool:
        """Whether the token covers every action, cluster, namespace and owner. It may still lack rights."""
        return self.covers_all_of(ALL)

    def covers_all_of(self, cluster: str) -> bool:
        """Tell whether the token covers every action, namespace and owner on the cluster."""
        return self.covers(ALL, About(cluster=cluster, kind=""))

    def covers(self, action: str, about: About) -> bool:
        """Tell whether the token's limits include this action on this object."""
        return self._covers_action(action) and self.has_object(about)

    def has_object(self, about: About) -> bool:
        """Tell whether the token covers the object's cluster, its namespace and its owner."""
        return (
            self.has_cluster(about.cluster) and self.has_namespace(about.home_namespace) and self.has_owner(about.owner)
        )

    def has_cluster(self, cluster: str) -> bool:
        if ALL in self.clusters:
            return True
        return cluster != ALL and matches(cluster, self.clusters)

    def has_namespace(self, namespace: str | None) -> bool:
        """Tell whether the token covers the namespace. None stands for what is in no namespace, or in several."""
        if self.namespaces is None:
            return True
        return bool(namespace and matches(namespace, self.namespaces))

    def has_owner(self, owner: str | None) -> bool:
        """Tell whether the token covers the owner. None stands for what has no owner, or has several."""
        if self.owners is None:
            return True
        return bool(owner and matches(owner, self.owners))

    # What the token may do with an action.

    def may_use(self, action: str) -> bool:
        """Tell whether the caller may send the action on some cluster."""
        if right := right_for(action):
            return right in self.can
        return self._lists_action(action)

    def may_use_on(self, action: str, cluster: str) -> bool:
        return self.may_use(action) and self.has_cluster(cluster)

    def may_read(self, action: str, cluster: str) -> bool:
        """Tell whether the caller may read what the action has done on the cluster.

        A caller may read what it may send. With the right `read`, it may read all that its token covers.
        """
        # /v1/restore takes the right `operate`, and so sends an action that the token need not list.
        may_send = self.may_use(action) or (action == RESTORE_ACTION and "operate" in self.can)
        has_the_right = "read" in self.can and self._covers_action(action)
        return self.has_cluster(cluster) and (may_send or has_the_right)

    def may_cancel(self, action: str, cluster: str) -> bool:
        """Tell whether the caller may cancel the action's jobs on the cluster, whoever has sent them."""
        has_the_right = "operate" in self.can and self._covers_action(action)
        return self.has_cluster(cluster) and (self.may_use(action) or has_the_right)

    def may_follow(self, action: str, cluster: str) -> bool:
        """Tell whether the caller may see a job's status. Cancelling answers with the status, so that counts too."""
        return self.may_read(action, cluster) or self.may_cancel(action, cluster)

    def _lists_action(self, action: str) -> bool:
        return action in self.actions or ALL in self.actions

    def _covers_action(self, action: str) -> bool:
        """Tell whether the token's rights reach the action's work. `actions` cannot exclude one that takes a right."""
        return not self.actions or self._lists_action(action) or bool(right_for(action))


def caller_with_every_right(name: str, digest: str = "") -> Caller:
    """Describe the holder of the generated token, or of a sign-in link."""
    return Caller(
        name=name,
        actions=frozenset({ALL}),
        clusters=frozenset({ALL}),
        can=frozenset(get_args(Right)),
        digest=digest,
    )


def right_for(action: str) -> str:
    """Return the right that an action takes, or an empty string for an ordinary or unknown action."""
    return ACTIONS[action].required_right if action in ACTIONS else ""
