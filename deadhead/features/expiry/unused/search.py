"""One search of a cluster, which answers for every ConfigMap, Secret, claim and ServiceAccount that it had."""

import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from weakref import WeakKeyDictionary

from deadhead.base.errors import DeadheadError
from deadhead.base.patterns import matches, places
from deadhead.base.text import shorten
from deadhead.features.expiry.unused import KINDS, Usage
from deadhead.features.expiry.unused.indirect import Indirect
from deadhead.features.expiry.unused.signs import sign_of_use
from deadhead.features.expiry.unused.words import field_naming, first_word, searchable, words_in
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CLAIM, Obj, Resource, cache_key, describe, dig
from deadhead.kube.queries import PAGE_SIZE
from deadhead.kube.server_warnings import collect_warnings
from deadhead.kube.unparsed import Unparsed
from deadhead.safety.gaps import blocker_among, failed_discovery, groups_that_are_down, unreadable_kind
from deadhead.schema.policy.general import Protect
from deadhead.schema.results import Blocker

THREADS = 4
COOLDOWN_FACTOR = 9
"""After a search, the watcher's next one waits this many times as long as it took."""

NEWER_THAN_THE_SEARCH = Usage("unknown", "it is newer than the search")

_cool_at = WeakKeyDictionary[Cluster, float]()


def cooldown_left(cluster: Cluster) -> float:
    return max(0, _cool_at.get(cluster, 0) - time.monotonic())


@dataclass
class _Target:
    kind: str
    namespace: str
    name: str
    uid: str
    usage: Usage | None = None


class Search:
    """One pass over every object of a cluster. `Surroundings` makes it, and asks it about each candidate."""

    def __init__(
        self, cluster: Cluster, namespaces: Sequence[str], familiar: Collection[str], protect: Protect
    ) -> None:
        """Answers for the objects in `namespaces`, which may be patterns. `familiar` are label and annotation keys."""
        self._cluster, self._familiar, began = cluster, familiar, time.monotonic()
        self._targets: dict[str, _Target] = {}
        self._by_word: dict[bytes, dict[bytes, list[_Target]]] = {}
        """Those not yet seen to be used, by the first word of the name and then by namespace."""
        self._indirect, self._lock = Indirect(), threading.Lock()
        try:
            discovery = cluster.discovery(fresh=True)
            self._gaps = groups_that_are_down(discovery)
        except DeadheadError as error:
            discovery = Discovery()
            self._gaps = [failed_discovery(error)]
        for kind in (each for each in KINDS if any(str(each) == str(served) for served in discovery.resources)):
            self._find_targets(kind, namespaces)
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(self._search, kinds := discovery.stored()))
        self._kinds = len(kinds)
        self._gaps = [gap for gap in self._gaps if not gap.is_ignored(protect)]
        _cool_at[cluster] = (ended := time.monotonic()) + COOLDOWN_FACTOR * (ended - began)

    def usage_of(self, obj: Obj) -> Usage:
        if not (target := self._targets.get(cache_key(obj))):
            return _incomplete(blocker_among(self._gaps)) if self._gaps else NEWER_THAN_THE_SEARCH
        if target.usage and target.usage.verdict == "used":
            return target.usage
        found = [each for each in (target.usage, self._indirect.use_of(obj), sign_of_use(obj, self._familiar)) if each]
        if found:
            return next((each for each in found if each.verdict == "used"), found[0])
        if self._gaps:
            return _incomplete(blocker_among(self._gaps))
        return Usage("unreferenced", f"no object of the cluster's {self._kinds} kinds names it")

    def _find_targets(self, kind: Resource, namespaces: Sequence[str]) -> None:
        try:
            for obj in (
                obj for place in places(namespaces) for obj in self._cluster.list(kind, place, metadata_only=True)
            ):
                if matches(namespace := obj["metadata"]["namespace"], namespaces):
                    target = self._targets[cache_key(obj)] = _Target(
                        kind.kind, namespace, obj["metadata"]["name"], cache_key(obj)
                    )
                    self._by_word.setdefault(first_word(target.name), {}).setdefault(namespace.encode(), []).append(
                        target
                    )
        except DeadheadError as error:
            self._gaps.append(unreadable_kind(kind, None, error))

    def _search(self, resource: Resource) -> None:
        try:
            listed = self._cluster.unparsed(resource)
            with collect_warnings():  # That a kind is deprecated is no news to one who lists them all.
                while page := list(islice(listed, PAGE_SIZE)):
                    with self._lock:  # For each object, the threads would spend their time handing it over.
                        for each in map(searchable, page):
                            self._indirect.take_in(resource, each)
                            for word in self._by_word.keys() & (words := words_in(each.text)):
                                self._follow(resource, each, words, word)
        except DeadheadError as error:
            self._gaps.append(unreadable_kind(resource, None, error))

    def _follow(self, resource: Resource, listed: Unparsed, words: set[bytes], word: bytes) -> None:
        namesakes, uid, custom = self._by_word[word], cache_key(listed.outline), resource.is_custom
        near = namesakes.keys() & words if resource.namespaced else set(namesakes)
        for namespace in list(namesakes) if custom else near:
            for target in namesakes[namespace]:
                if target.uid == uid or (target.usage and namespace not in near):
                    continue
                if not _is_its_volume(obj := listed.parsed(), target) and (field := field_naming(obj, target.name)):
                    where = f"by {describe(obj)}, in {shorten(field, 200)}"
                    # Some add-ons look a name up in their own namespace, as Istio does for a Gateway.
                    target.usage = Usage("used", where) if namespace in near else Usage("unknown", f"perhaps {where}")
            if not (left := [each for each in namesakes[namespace] if not each.usage or each.usage.verdict != "used"]):
                del namesakes[namespace]
            else:
                namesakes[namespace] = left
        if not namesakes:
            del self._by_word[word]


def _is_its_volume(obj: Obj, target: _Target) -> bool:
    """Every bound claim is named by its volume."""
    claim = dig(obj, "spec", "claimRef") if (obj["kind"], target.kind) == ("PersistentVolume", CLAIM.kind) else None
    return bool(claim and (claim.get("namespace"), claim.get("name")) == (target.namespace, target.name))


def _incomplete(blocker: Blocker) -> Usage:
    return Usage("unknown", blocker.problem, blocker)
