"""One search of a cluster, which answers for all of its ConfigMaps, Secrets, claims and ServiceAccounts at once.

The search first lists those objects, its targets, and indexes them by name. It then lists every object of every kind.
Parsing them all would take too long, so it splits each object's raw JSON into words and looks those up in the index.
Only an object that has all words of a target's name is parsed, to confirm the mention and to find its field.

A mention counts as a use if the object also has the target's namespace among its words, as every object in that
namespace does, or if the object is cluster-scoped. A target that is known to be used leaves the index.
"""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import orjson

from deadhead.base.errors import DeadheadError
from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.base.text import shorten
from deadhead.features.expiry.unused import KINDS, Usage
from deadhead.features.expiry.unused.indirect import IndirectReferences
from deadhead.features.expiry.unused.readers import ApiReaders
from deadhead.features.expiry.unused.signs import sign_of_use, unfamiliar_marks
from deadhead.features.expiry.unused.words import field_naming, searchable, words_in, words_of
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CLAIM, Obj, Resource, cache_key, describe, dig
from deadhead.kube.server_warnings import collect_warnings
from deadhead.kube.unparsed import Unparsed
from deadhead.safety.gaps import blocker_among, failed_discovery, groups_that_are_down, unreadable_kind
from deadhead.schema.policy.general import Protect

THREADS = 4
"""How many kinds are listed at a time."""
BYTES_PER_TURN = 2**20
"""A thread collects about this many bytes of listed objects, and then takes its turn at the index."""
COOLDOWN_FACTOR = 9
"""After a search, a throttled one waits this many times as long as that took. So they take a tenth of the time."""

NEWER_THAN_THE_SEARCH = Usage("unknown", "it was created after the search for its uses began")

_cooldown_ends = WeakKeyDictionary[Cluster, float]()
"""For each cluster that this process has searched: when the cool-down ends, in `time.monotonic` seconds."""


def cooldown_left(cluster: Cluster) -> float:
    """Return how many seconds a throttled sweep must still wait before it searches the cluster."""
    return max(0, _cooldown_ends.get(cluster, 0) - time.monotonic())


@dataclass
class _Target:
    """An object whose name the search looks for."""

    kind: str
    namespace: str
    name: str
    uid: str
    usage: Usage | None = None
    """The best mention so far. None if there has been none."""

    @property
    def is_used(self) -> bool:
        return self.usage is not None and self.usage.status == "used"


class Search:
    """One pass over every object of a cluster. `Surroundings` makes it, and asks it about each candidate."""

    def __init__(
        self, cluster: Cluster, namespaces: Sequence[str], familiar_keys: Collection[str], protect: Protect
    ) -> None:
        """Search the cluster now, for references to the objects in `namespaces`, which may be patterns.

        `familiar_keys` are the keys of labels and annotations that are no sign of use.
        """
        began = time.monotonic()
        self._cluster = cluster
        self._familiar_keys = familiar_keys
        self._targets: dict[str, _Target] = {}
        # The targets that are not yet known to be used, by one word of their name and then by their namespace.
        self._index: dict[bytes, dict[bytes, list[_Target]]] = {}
        self._targets_per_word = Counter[bytes]()
        self._indirect = IndirectReferences()
        self._readers = ApiReaders()
        # The threads hold this while they use the index or the two collections above.
        self._lock = threading.Lock()

        try:
            discovery = cluster.discovery(fresh=True)
            self._gaps = groups_that_are_down(discovery)
        except DeadheadError as error:
            discovery = Discovery()
            self._gaps = [failed_discovery(error)]

        served = {str(resource) for resource in discovery.resources}
        for resource in KINDS:
            if str(resource) in served:
                self._find_targets(resource, namespaces)

        resources = discovery.stored()
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._search_kind, resources))
        self._kinds_searched = len(resources)
        self._gaps = [gap for gap in self._gaps if not gap.is_ignored(protect)]

        ended = time.monotonic()
        _cooldown_ends[cluster] = ended + COOLDOWN_FACTOR * (ended - began)

    def usage_of(self, obj: Obj, more_familiar_keys: Collection[str] = ()) -> Usage:
        """Tell whether an object is used. It is unreferenced only if the search was complete and found nothing."""
        target = self._targets.get(cache_key(obj))
        if not target:
            return self._incomplete() if self._gaps else NEWER_THAN_THE_SEARCH
        if target.usage and target.is_used:
            return target.usage

        # A certain use wins over a possible one.
        answers = (target.usage, self._indirect.usage_of(obj), sign_of_use(obj))
        findings = [usage for usage in answers if usage]
        for usage in findings:
            if usage.status == "used":
                return usage
        if findings:
            return findings[0]

        doubts = list(unfamiliar_marks(obj, {*self._familiar_keys, *more_familiar_keys}).values())
        if reader := self._readers.reader_of(target.kind, target.namespace):
            doubts.append(f"the rights of {reader} let it use any {target.kind} here through the API")
        if self._gaps:
            incomplete = self._incomplete()
            if not doubts:
                return replace(incomplete, doubts=(incomplete.evidence,))
            doubts.append(incomplete.evidence)
        if doubts:
            return Usage("unknown", doubts[0], doubts=tuple(doubts))
        return Usage("unreferenced", f"no object of the cluster's {self._kinds_searched} kinds names it")

    def _incomplete(self) -> Usage:
        blocker = blocker_among(self._gaps)
        return Usage("unknown", blocker.problem, blocker)

    def _find_targets(self, resource: Resource, namespaces: Sequence[str]) -> None:
        try:
            for place in namespaces_to_list(namespaces):
                for obj in self._cluster.list(resource, place, metadata_only=True):
                    if matches(obj["metadata"]["namespace"], namespaces):
                        self._add_target(resource, obj)
        except DeadheadError as error:
            self._gaps.append(unreadable_kind(resource, None, error))

    def _add_target(self, resource: Resource, obj: Obj) -> None:
        target = _Target(resource.kind, obj["metadata"]["namespace"], obj["metadata"]["name"], cache_key(obj))
        self._targets[target.uid] = target
        # Many names can share words, as all of Helm's records start with `sh.helm`. The rarest word sets one apart.
        word = min(words_of(target.name), key=self._targets_per_word.__getitem__)
        self._targets_per_word[word] += 1
        targets_by_namespace = self._index.setdefault(word, {})
        targets_by_namespace.setdefault(target.namespace.encode(), []).append(target)

    def _search_kind(self, resource: Resource) -> None:
        try:
            listing = self._cluster.unparsed(resource)
            # The server's warnings are dropped: that a kind is deprecated is no news to one who lists them all.
            with collect_warnings():
                for turn in _in_turns(listing):
                    # With the lock taken for each object, the threads would spend their time handing it over.
                    with self._lock:
                        for listed in turn:
                            self._search_object(resource, searchable(listed))
        except DeadheadError as error:
            self._gaps.append(unreadable_kind(resource, None, error))
        except (RecursionError, orjson.JSONDecodeError):
            self._gaps.append(unreadable_kind(resource, None, DeadheadError("one of them is nested too deeply")))

    def _search_object(self, resource: Resource, listed: Unparsed) -> None:
        self._indirect.collect(resource, listed)
        self._readers.collect(resource, listed)
        words = words_in(listed.text)
        for word in self._index.keys() & words:
            self._check_mentions(resource, listed, words, word)

    def _check_mentions(self, resource: Resource, listed: Unparsed, words: set[bytes], word: bytes) -> None:
        """Check whether an object that has `word` among its `words` mentions the targets that are indexed under it."""
        targets_by_namespace = self._index[word]
        own_uid = cache_key(listed.outline)
        # These are the namespaces in which a mention by this object counts as a use.
        in_reach = targets_by_namespace.keys() & words if resource.namespaced else set(targets_by_namespace)
        # A custom resource may mean any namespace. Some add-ons look a name up in their own, as Istio does for a
        # Gateway's certificate.
        to_check = list(targets_by_namespace) if resource.is_custom else in_reach

        for namespace in to_check:
            is_certain = namespace in in_reach
            for target in targets_by_namespace[namespace]:
                adds_nothing = target.usage and not is_certain
                if target.uid != own_uid and not adds_nothing and words.issuperset(words_of(target.name)):
                    _note_mention(listed.parsed(), target, is_certain=is_certain)

            remaining = [target for target in targets_by_namespace[namespace] if not target.is_used]
            if remaining:
                targets_by_namespace[namespace] = remaining
            else:
                del targets_by_namespace[namespace]
        if not targets_by_namespace:
            del self._index[word]


def _in_turns(listing: Iterable[Unparsed]) -> Iterator[list[Unparsed]]:
    """Group the objects into lists of about `BYTES_PER_TURN`."""
    turn = []
    size = 0
    for listed in listing:
        turn.append(listed)
        size += len(listed.text)
        if size >= BYTES_PER_TURN:
            yield turn
            turn = []
            size = 0
    yield turn


def _note_mention(obj: Obj, target: _Target, *, is_certain: bool) -> None:
    """Set the target's usage, if `obj` really has the target's whole name in one of its fields."""
    if _is_volume_of(obj, target):
        return
    if field := field_naming(obj, target.name):
        evidence = f"by {describe(obj)}, in {shorten(field, 200)}"
        target.usage = Usage("used", evidence) if is_certain else Usage("unknown", f"perhaps {evidence}")


def _is_volume_of(obj: Obj, target: _Target) -> bool:
    """Tell whether `obj` is the target's own volume. That names every bound claim, so it does not count as a use."""
    if obj["kind"] != "PersistentVolume" or target.kind != CLAIM.kind:
        return False
    claim = dig(obj, "spec", "claimRef")
    return bool(claim and claim.get("namespace") == target.namespace and claim.get("name") == target.name)
