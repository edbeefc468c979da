"""Blocks a rule whose expressions name a field that the kind does not have.

In CEL, `has()` and `?.` treat a misspelt field as an absent one, so a typing error can make a rule match everything.
Each field is therefore looked up in the schema that the cluster publishes. Where that does not have the field, the
offline schema is asked too, which knows built-in kinds, Shoots and every kind's metadata:

- A field that either schema has is right. On a cluster that is older than the field, it is simply absent.
- A field in a schemaless part of the cluster's schema is right, unless the offline schema knows that part and lacks it.
- If the cluster's schema cannot be read, only a field that the offline schema has is right.

The last case accepts nothing that the first would not. So a failed request can block more objects, but never fewer.
"""

import math
import threading
from collections.abc import Iterable, Set
from dataclasses import dataclass
from time import monotonic
from weakref import WeakKeyDictionary

from deadhead.base.cel_fields import FieldPath, FieldRead
from deadhead.base.errors import DeadheadError
from deadhead.base.times import MINUTE
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, Resource
from deadhead.kube.schemas import ANY_KIND, Schema
from deadhead.kube.schemas.offline import offline_schema
from deadhead.safety.field_lookup import Lookup, best_alternative, look_up
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, BaseRule
from deadhead.schema.results import Blocker

SCHEMA_LIFETIME = 5 * MINUTE
"""A schema is read again after this many seconds, since a CRD can gain or lose fields."""
FAILURE_LIFETIME = 10
"""A schema that could not be read is asked for again after this many seconds."""


def unknown_field(cluster: Cluster, resource: Resource, rule: BaseRule) -> Blocker | None:
    """Return what keeps `rule` from deleting objects of this kind, or None if all the fields that it reads exist.

    The answer is remembered, so this may be called for every object, from any thread. A cluster's failure is never
    raised.
    """
    expressions = rule.expressions
    if not expressions:
        return None
    cache = _caches.get(cluster) or _caches.setdefault(cluster, _ClusterCache())
    question = (resource.api_version, resource.kind, rule.name, *expressions.items())
    answer = cache.answers.get(question)
    if answer is None or answer.expires <= monotonic():
        check = _Check(cluster, cache, resource, rule)
        blocker = check.first_blocker()
        answer = _Answer(blocker, min(check.expires, monotonic() + SCHEMA_LIFETIME))
        cache.remember(question, answer)
    return answer.blocker


class SoundRules:
    """Picks the rules that have no unknown field. A judge of many objects makes one for its cluster and kind.

    It remembers them for a second, because even `unknown_field` takes long if it is called for each rule and object.
    """

    def __init__(self, cluster: Cluster, resource: Resource, rules: Iterable[BaseRule]) -> None:
        self._cluster = cluster
        self._resource = resource
        self._rules = {rule.name: rule for rule in rules}
        self._sound_names: set[str] = set()
        self._expires = -math.inf

    def among(self, names: Set[str]) -> Set[str]:
        """Return those of the names whose rules read only fields that the kind has."""
        if self._expires <= monotonic():
            self._sound_names = set()
            self._expires = monotonic() + 1
        sound_names = self._sound_names
        for name in names - sound_names:
            if not unknown_field(self._cluster, self._resource, self._rules[name]):
                sound_names.add(name)
        return names & sound_names


@dataclass(frozen=True)
class _Answer:
    """The outcome of one check, and when it expires in `time.monotonic` seconds."""

    blocker: Blocker | None
    expires: float


@dataclass(frozen=True)
class _PublishedSchema:
    """Holds what a cluster answered when asked for one kind's schema. With no API server, both parts are empty."""

    expires: float
    schema: Schema | None = None
    failure: str = ""


class _ClusterCache:
    """Remembers one cluster's schemas and the answers that rest on them.

    It must not refer to that cluster, or its entry in the weak dictionary `_caches` would never be freed.
    """

    def __init__(self) -> None:
        self.answers: dict[tuple[object, ...], _Answer] = {}
        self._answers_lock = threading.Lock()
        self._published: dict[tuple[str, str], _PublishedSchema] = {}
        self._request_locks: dict[tuple[str, str], threading.Lock] = {}

    def remember(self, question: tuple[object, ...], answer: _Answer) -> None:
        """Store an answer, and drop the expired ones, which may be about rules that no longer exist."""
        # Readers take no lock, so the dictionary is replaced and never changed.
        with self._answers_lock:
            now = monotonic()
            current = {key: cached for key, cached in self.answers.items() if cached.expires > now}
            self.answers = current | {question: answer}

    def published(self, cluster: Cluster, resource: Resource) -> _PublishedSchema:
        """Return a kind's schema. Threads that want the same kind share one request, and other kinds do not wait."""
        kind = (resource.api_version, resource.kind)
        with self._request_locks.setdefault(kind, threading.Lock()):
            if kind not in self._published or self._published[kind].expires <= monotonic():
                self._published[kind] = _request_schema(cluster, resource)
            return self._published[kind]


_caches: WeakKeyDictionary[Cluster, _ClusterCache] = WeakKeyDictionary()


def _request_schema(cluster: Cluster, resource: Resource) -> _PublishedSchema:
    try:
        schema = cluster.schema(resource)
    except DeadheadError as error:
        return _PublishedSchema(monotonic() + FAILURE_LIFETIME, failure=str(error) or type(error).__name__)
    return _PublishedSchema(monotonic() + SCHEMA_LIFETIME, schema)


class _Check:
    """Checks one rule against one kind on one cluster."""

    def __init__(self, cluster: Cluster, cache: _ClusterCache, resource: Resource, rule: BaseRule) -> None:
        self._cluster = cluster
        self._cache = cache
        self._resource = resource
        self._rule = rule
        self._used: dict[Resource, _PublishedSchema] = {}

    @property
    def expires(self) -> float:
        """When the first of the schemas that the check has used must be read again."""
        return min((published.expires for published in self._used.values()), default=math.inf)

    def first_blocker(self) -> Blocker | None:
        for key, expression in self._rule.expressions.items():
            for read in expression.fields_read(self._resource.kind):
                if blocker := self._blocker_for(key, read):
                    return blocker
        return None

    def _blocker_for(self, key: str, read: FieldRead) -> Blocker | None:
        """Check one read of a field. `key` is the rule's key that holds the expression, such as `when`."""
        # The fields that every kind has need no request.
        if any(look_up(path, ANY_KIND).is_found for path in read):
            return None
        lookup = best_alternative(self._look_up(path) for path in read)
        if lookup.is_found:
            return None

        name = self._rule.name
        subject = self._subject_of(lookup.path)
        published = self._published(subject)
        if lookup.is_plainly_a_mistake or (lookup.is_missing and published.schema):
            return Blocker(
                cause=f"unknown-field:{name}",
                problem=f"rule {name}: `{key}` {lookup.complaint(subject.kind)}",
                remedy=f"correct the field in rule {name}, or read it only for the kinds that have it",
            )
        if published.failure:
            unchecked = f"rule {name}: `{key}` reads {lookup.field}"
            return Blocker(
                cause="cannot-read-schema",
                problem=f"{unchecked}, and the schema of {subject.kind} cannot be read: {published.failure}",
                remedy="make the cluster serve /openapi/v3 for the rule's kinds, and allow Deadhead to get it",
            )
        # The field is schemaless, or there is no cluster that could say whether it is newer than the offline schema.
        return None

    def _look_up(self, path: FieldPath) -> Lookup:
        """Look a path up in the cluster's schema, and in the offline schema if the cluster's does not have it."""
        subject = self._subject_of(path)
        schema = self._published(subject).schema
        if schema is None:
            return look_up(path, offline_schema(subject))
        on_the_cluster = look_up(path, schema)
        if on_the_cluster.is_found:
            return on_the_cluster
        # Believe the schema that follows the path further. If both stop at one step, believe one that knows the names.
        offline = look_up(path, offline_schema(subject))
        return max(on_the_cluster, offline, key=lambda lookup: (lookup.depth, lookup.is_missing))

    def _subject_of(self, path: FieldPath) -> Resource:
        """Return the kind that a path starts from, which is the object's or its Namespace's."""
        return NAMESPACE if path.variable == NAMESPACE_OBJECT else self._resource

    def _published(self, subject: Resource) -> _PublishedSchema:
        if subject not in self._used:
            self._used[subject] = self._cache.published(self._cluster, subject)
        return self._used[subject]
