"""Reads the other objects that a verdict depends on: an object's Namespace, its owning objects and its users.

A read that fails is never taken for a "no". It raises Unanswered, which blocks that one object and no other. What has
been read is shared by all objects of a step, and each verdict notes how old the oldest reading behind it is.
"""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

from deadhead.base.errors import DeadheadError, NotServed
from deadhead.features.expiry.idle.search import Deploys, DeploySearch
from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.unused import Usage
from deadhead.features.expiry.unused.search import Search
from deadhead.fleet.owners import owner_named_on
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import NAMESPACE, POD, Obj, Resource, controller, describe, is_a
from deadhead.kube.selectors import Selector
from deadhead.kube.well_known import plural_of
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.safety.gaps import EvidenceGap, blocker_among, groups_that_are_down, unreadable_kind
from deadhead.safety.readings import Reading, Readings
from deadhead.safety.surveys import Surveyor, surveyed_kinds
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Rule
from deadhead.schema.results import Blocker

_LIKELY_OCCUPANTS = ("pods", "deployments", "services", "secrets")
"""These are listed first, because one of them usually shows that a namespace is not empty."""

T = TypeVar("T")


class Unanswered(Exception):
    """A verdict needs something that cannot be read for now. That blocks its own object alone."""

    def __init__(self, blocker: Blocker) -> None:
        super().__init__(blocker.problem)
        self.blocker = blocker


class Surroundings:
    """Answers the rules' questions about one object. A `Judge` makes one for each object, with shared `readings`.

    Each method raises Unanswered if the cluster does not show the answer.
    """

    def __init__(self, readings: Readings, policy: Policy) -> None:
        self._readings = readings
        self._policy = policy
        self.cluster = readings.cluster
        self.read_at = math.inf
        """When the oldest reading that was used began, in `time.monotonic` seconds. It is infinite if none was."""
        self.too_slow = False
        """Whether a reading took so long that it is already too old to delete by."""

    def namespace_of(self, obj: Obj) -> Obj | None:
        """Return the object's Namespace. A Namespace's is itself, and any other cluster-scoped object has none."""
        name = obj["metadata"].get("namespace")
        if not name:
            return obj if is_a(NAMESPACE, obj) else None
        found = self._read(("namespace", name), partial(self.cluster.get, NAMESPACE, None, name))
        if isinstance(found, DeadheadError):
            raise Unanswered(unreadable_kind(NAMESPACE, None, found, "get", excusable=False).blocker)
        if found is None:
            raise Unanswered(Blocker("namespace-gone", f"its namespace {name} is gone", "delete it by hand"))
        return found

    def is_within_reach(self, rule: Rule, obj: Obj) -> bool:
        """Tell whether a rule may be about the object at all. A team's rule is about that team's objects alone."""
        if rule.owner is None:
            return True
        sources = self._policy.owner_sources
        owner = owner_named_on(obj, sources)
        if not owner and (namespace := self.namespace_of(obj)):
            owner = owner_named_on(namespace, sources)
        return owner == rule.owner

    def owning_object(self, obj: Obj, reference: Obj, *, metadata_only: bool = False) -> Obj | NotServed | None:
        """Read the object that one of the owner references of `obj` names.

        Return None if it is proven to be gone, and the error if the cluster does not serve its kind.
        """
        read = partial(self.cluster.owning_object, obj, reference, metadata_only=metadata_only, proven=True)
        # The key says what is read. Anyone can write any UID into a reference, so that must not stand for the answer.
        address = (obj["metadata"].get("namespace"), reference["apiVersion"], reference["kind"], reference["name"])
        found = self._read(("owner", *address, metadata_only), read)
        if isinstance(found, DeadheadError) and not isinstance(found, NotServed):
            kind = Resource(reference["apiVersion"], reference["kind"], plural_of(reference["kind"]))
            blocker = unreadable_kind(kind, obj["metadata"].get("namespace"), found, excusable=False).blocker
            problem = f"its owning object, {reference['kind']} {reference['name']}, cannot be read: {blocker.problem}"
            raise Unanswered(Blocker(blocker.cause, problem, blocker.remedy))
        return found

    def living_controller(self, obj: Obj) -> str | None:
        """Name the object's controller, unless that is proven to be gone."""
        reference = controller(obj)
        if not reference:
            return None
        found = self.owning_object(obj, reference, metadata_only=True)
        # A controller whose kind is not served cannot be shown to be gone, so it counts as living.
        is_alive = isinstance(found, NotServed) or (found and found["metadata"].get("uid") == reference["uid"])
        return f"{reference['kind']} {reference['name']}" if is_alive else None

    def occupant(self, namespace: str) -> str | None:
        """Name an object in the namespace beyond those that every namespace is given. Return None if it is empty."""
        surveyor = Surveyor(self._readings)
        discovery = self.discovery()
        gaps = groups_that_are_down(discovery)
        kinds = surveyed_kinds(discovery, namespace)
        for kind in sorted(kinds, key=lambda kind: kind.plural not in _LIKELY_OCCUPANTS):
            objects = self._use(surveyor.outlines(kind, namespace))
            if isinstance(objects, EvidenceGap):
                gaps.append(objects)
            elif occupant := next((obj for obj in objects if not comes_with_a_namespace(obj)), None):
                return describe(occupant)
        self.require_complete(gaps)
        return None

    def usage_of(self, obj: Obj, rule: Rule) -> Usage:
        """Tell whether anything refers to the object. One search of the whole cluster answers for all objects."""
        usage = self.search().usage_of(obj, _keys_selected_by([rule]))
        if usage.blocker:
            raise Unanswered(usage.blocker)
        return usage

    def search(self) -> Search:
        """Return the search for the users of objects in the namespaces of the policy's `unused` rules."""
        return self._use(self._readings.read(("search", self._policy.version_on(self.cluster.name)), self._search))

    def claim_context(self, claim: Obj) -> Obj:
        """Return the `_context` that kube-janitor's rules see for a claim."""
        namespace = claim["metadata"]["namespace"]
        names = claims.spellings(claim["metadata"]["name"])
        gaps = []
        for kind in claims.USERS:
            used = self._read(("claims", str(kind), namespace), partial(self._claims_used_by, kind, namespace))
            if isinstance(used, DeadheadError):
                gaps.append(unreadable_kind(kind, namespace, used))
            elif names & used:
                # One user settles that the claim is referenced. Only unread pods leave open whether it is mounted.
                self.require_complete([gap for gap in gaps if gap.resource == POD])
                return claims.MOUNTED if kind == POD else claims.REFERENCED
        self.require_complete(gaps)
        return claims.UNUSED

    def deploys_of(self, obj: Obj, *, excusable: bool = False) -> Deploys:
        """Return the deploys in a Namespace, of a Helm release or of a workload.

        A kind that cannot be listed may hide a deploy, so `protect.ignoreUnlistable` counts only if `excusable`.
        """
        namespace = obj["metadata"].get("namespace") or obj["metadata"]["name"]
        search = self.shared(("deploys", namespace), partial(DeploySearch, Surveyor(self._readings), namespace))
        gaps = search.gaps_about(obj)
        self.require_complete(gaps if excusable else [gap.inexcusable() for gap in gaps])
        return search.deploys_of(obj)

    def discovery(self) -> Discovery:
        discovery = self._use(Surveyor(self._readings).discovery())
        if isinstance(discovery, EvidenceGap):
            raise Unanswered(discovery.blocker)
        return discovery

    def shared(self, key: Hashable, read: Callable[[], T]) -> T:
        """Call `read` once for all objects that ask under this key, and again whenever its answer has grown old."""
        return self._use(self._readings.read(key, read))

    def derived(self, key: Hashable, derive: Callable[["Surroundings"], T]) -> T:
        """Do as `shared` does, for an answer that follows from the policy and from other readings too.

        `derive` gets surroundings of its own, and its answer is as old as the oldest reading that it has used.
        """

        def read() -> Reading[T]:
            own = Surroundings(self._readings, self._policy)
            reading = Readings.once(self.cluster).read(key, partial(derive, own))
            return Reading(reading.value, min(reading.began, own.read_at), reading.too_slow or own.too_slow)

        return self._use(self._readings.combine((key, self._policy.version_on(self.cluster.name)), read))

    def require_complete(self, gaps: list[EvidenceGap]) -> None:
        """Raise Unanswered if something could not be listed, unless `protect.ignoreUnlistable` excuses it."""
        blocking = [gap for gap in gaps if not gap.is_ignored(self._policy.protect)]
        if blocking:
            raise Unanswered(blocker_among(blocking))

    def _claims_used_by(self, kind: Resource, namespace: str) -> set[str]:
        return {name for user in self.cluster.list(kind, namespace) for name in claims.claims_of(kind, user)}

    def _search(self) -> Search:
        rules = [rule for rule in self._policy.rules_on(self.cluster.name) if rule.unused]
        # A label that a rule selects by is there for Deadhead, and is no sign that something else reads the object.
        # A team can say that only for its own rule.
        familiar_keys = _keys_selected_by([rule for rule in rules if rule.owner is None])
        namespaces = [name for rule in rules for name in rule.namespaces or ()]
        return Search(self.cluster, namespaces, familiar_keys, self._policy.protect)

    def _read(self, key: Hashable, read: Callable[[], T]) -> T | DeadheadError:
        """Read once for all objects. A failure is remembered too, so that a batch does not ask again for each."""

        def attempt() -> T | DeadheadError:
            try:
                return read()
            except DeadheadError as error:
                return error.with_traceback(None)

        return self.shared(key, attempt)

    def _use(self, reading: Reading[T]) -> T:
        """Return a reading's value, and note that the verdict now rests on a reading of that age."""
        # A gap's age does not matter: it blocks by itself, unless the policy lets its kind go unseen.
        if not isinstance(reading.value, EvidenceGap):
            self.read_at = min(self.read_at, reading.began)
            self.too_slow |= reading.too_slow
        return reading.value


def _keys_selected_by(rules: list[Rule]) -> set[str]:
    selectors = [Selector.parse(rule.selector) for rule in rules if rule.selector]
    return {requirement.key for selector in selectors for requirement in selector.requirements}
