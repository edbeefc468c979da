"""What a TTL or a rule may ask about an object beyond itself. A read that fails is never taken for a "no"."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

from deadhead.base.errors import DeadheadError, NotServed
from deadhead.features.expiry.rules.kinds import rules_on
from deadhead.features.expiry.ttl import claims
from deadhead.features.expiry.unused import Usage
from deadhead.features.expiry.unused.search import Search
from deadhead.kube.objects import NAMESPACE, POD, Obj, Resource, controller, describe, is_a
from deadhead.kube.selectors import Selector
from deadhead.kube.well_known import plural_of
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.safety.gaps import Gap, blocker_among, groups_that_are_down, unreadable_kind
from deadhead.safety.readings import Reading, Readings
from deadhead.safety.surveys import Surveyor, surveyed_kinds
from deadhead.schema.policy import Policy
from deadhead.schema.results import Blocker

_LIKELY_OCCUPANTS = ("pods", "deployments", "services", "secrets")

T = TypeVar("T")


class Unanswered(Exception):
    """A verdict needs something that cannot be read for now. That blocks its own object alone."""

    def __init__(self, blocker: Blocker) -> None:
        super().__init__(blocker.problem)
        self.blocker = blocker


class Surroundings:
    """Answers the questions about one object. A `Judge` makes one for each, and the objects share the `readings`.

    Each method raises Unanswered if the cluster does not show the answer.
    """

    def __init__(self, readings: Readings, policy: Policy) -> None:
        self._readings = readings
        self._policy = policy
        self.cluster = readings.cluster
        self.read_at = math.inf
        """When the oldest reading that was used began, by the monotonic clock."""
        self.too_slow = False
        """Whether one of them took so long that nothing can be deleted by it."""

    def namespace_of(self, obj: Obj) -> Obj | None:
        """Return the object's Namespace. A Namespace's is itself, and any other cluster-scoped object has none."""
        if not (name := obj["metadata"].get("namespace")):
            return obj if is_a(NAMESPACE, obj) else None
        found = self._read(("namespace", name), partial(self.cluster.get, NAMESPACE, None, name))
        if isinstance(found, DeadheadError):
            raise Unanswered(unreadable_kind(NAMESPACE, None, found, "get", excusable=False).blocker)
        if found is None:
            raise Unanswered(Blocker("namespace-gone", f"its namespace {name} is gone", "delete it by hand"))
        return found

    def owner(self, obj: Obj, reference: Obj, *, metadata_only: bool = False) -> Obj | NotServed | None:
        """Read what an owner reference names. Return the error if the cluster does not serve that kind."""
        read = partial(self.cluster.owner, obj, reference, metadata_only=metadata_only, proven=True)
        found = self._read(("owner", reference["uid"], metadata_only), read)
        if isinstance(found, DeadheadError) and not isinstance(found, NotServed):
            kind = Resource(reference["apiVersion"], reference["kind"], plural_of(reference["kind"]))
            blocker = unreadable_kind(kind, obj["metadata"].get("namespace"), found, excusable=False).blocker
            problem = f"its owner, {reference['kind']} {reference['name']}, cannot be read: {blocker.problem}"
            raise Unanswered(Blocker(blocker.cause, problem, blocker.remedy))
        return found

    def living_controller(self, obj: Obj) -> str | None:
        """Name the object's controller, unless that is proven to be gone."""
        if not (reference := controller(obj)):
            return None
        owner = self.owner(obj, reference, metadata_only=True)
        alive = isinstance(owner, NotServed) or (owner and owner["metadata"].get("uid") == reference["uid"])
        return f"{reference['kind']} {reference['name']}" if alive else None

    def occupant(self, namespace: str) -> str | None:
        """Name an object in the namespace that is not in every one. The first kind or two settle most namespaces."""
        surveyor = Surveyor(self._readings)
        discovery = self._use(surveyor.discovery())
        if isinstance(discovery, Gap):
            raise Unanswered(discovery.blocker)
        gaps = groups_that_are_down(discovery)
        kinds = surveyed_kinds(discovery, namespace)
        for kind in sorted(kinds, key=lambda kind: kind.plural not in _LIKELY_OCCUPANTS):
            objects = self._use(surveyor.outlines(kind, namespace))
            if isinstance(objects, Gap):
                gaps.append(objects)
            elif occupant := next((obj for obj in objects if not comes_with_a_namespace(obj)), None):
                return describe(occupant)
        self._require_complete(gaps)
        return None

    def usage_of(self, obj: Obj) -> Usage:
        search = self._use(self._readings.read(("search", self._policy.digest), self._search))
        usage = search.usage_of(obj)
        if usage.blocker:
            raise Unanswered(usage.blocker)
        return usage

    def claim_context(self, claim: Obj) -> Obj:
        """Return the `_context` that kube-janitor's rules see for a claim."""
        namespace, names = claim["metadata"]["namespace"], claims.spellings(claim["metadata"]["name"])
        gaps = []
        for kind in claims.USERS:
            used = self._read(("claims", str(kind), namespace), partial(self._claims_used_by, kind, namespace))
            if isinstance(used, DeadheadError):
                gaps.append(unreadable_kind(kind, namespace, used))
            elif names & used:
                self._require_complete([gap for gap in gaps if gap.resource == POD])
                return claims.MOUNTED if kind == POD else claims.REFERENCED
        self._require_complete(gaps)
        return claims.UNUSED

    def _claims_used_by(self, kind: Resource, namespace: str) -> set[str]:
        return {name for user in self.cluster.list(kind, namespace) for name in claims.claims_of(kind, user)}

    def _search(self) -> Search:
        rules = [rule for rule in rules_on(self._policy, self.cluster.name) if rule.unused]
        selectors = [Selector.parse(rule.selector) for rule in rules if rule.selector]
        familiar = {requirement.key for selector in selectors for requirement in selector.requirements}
        namespaces = [name for rule in rules for name in rule.namespaces or ()]
        return Search(self.cluster, namespaces, familiar, self._policy.protect)

    def _require_complete(self, gaps: list[Gap]) -> None:
        if blocking := [gap for gap in gaps if not gap.is_ignored(self._policy.protect)]:
            raise Unanswered(blocker_among(blocking))

    def _read(self, key: Hashable, read: Callable[[], T]) -> T | DeadheadError:
        """Read once for all objects. A failure is remembered too, so that a batch does not ask again for each."""

        def attempt() -> T | DeadheadError:
            try:
                return read()
            except DeadheadError as error:
                return error.with_traceback(None)

        return self._use(self._readings.read(key, attempt))

    def _use(self, reading: Reading[T]) -> T:
        if not isinstance(reading.value, Gap):  # That blocks by itself, unless the policy lets its kind go unseen.
            self.read_at = min(self.read_at, reading.began)
            self.too_slow |= reading.too_slow
        return reading.value
