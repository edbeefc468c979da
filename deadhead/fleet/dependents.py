"""What the garbage collector would delete with an object: all that it owns, to any depth.

Owner references point upwards, so this lists the metadata of every kind: in the owner's namespace, or everywhere for
a cluster-scoped owner. A batch scans each place once. Jobs that wait for the same scan share it. Most kinds have
nothing that is owned, and a scan leaves those out if a recent one, begun after its job fell due, has found so.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from weakref import WeakKeyDictionary, WeakValueDictionary

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.fleet.contents import contents
from deadhead.fleet.protection import keep_marks, objection, precious
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import EVENT, POD, Obj, Resource, cache_key, describe, terminating, type_of
from deadhead.kube.server_warnings import collect_warnings
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict

THREADS = 8
NAMED = 5
SURVEY_GOOD_FOR = 10
MANY_NAMESPACES = 3
"""From this many on, it pays to ask once which kinds have no objects at all."""

Rejected = Callable[[str], str | None]
"""Why an approver has refused the deletion of a UID, if one has."""


@dataclass(frozen=True)
class Cascade:
    counts: dict[str, int] = field(default_factory=dict)
    """How many objects of each kind would go."""
    unseen: Sequence[str] = ()
    """The kinds and API groups that could not be listed."""
    objection: Verdict | None = None

    def __str__(self) -> str:
        """For the end of a reason."""
        going = ", ".join(f"{count:,} {kind}" for kind, count in self.counts.items())
        more = f" and {len(self.unseen) - NAMED} more" if len(self.unseen) > NAMED else ""
        unseen = ", ".join(self.unseen[:NAMED]) + more
        return (going and f"; takes with it {going}") + (unseen and f"; cannot look for dependents among {unseen}")


@dataclass
class _Scan:
    lock: threading.Lock = field(default_factory=threading.Lock)
    began: float = -math.inf
    owned: dict[str, list[Obj]] = field(default_factory=dict)
    """By the UID of each owner."""
    unseen: list[str] = field(default_factory=list)
    failure: DeadheadError | None = None


@dataclass(frozen=True)
class _Survey:
    """What a scan of all kinds has found in one place."""

    began: float
    kinds: list[Resource]
    """Those with an object that has an owner."""
    unseen: list[str]


_surveys = WeakKeyDictionary[Cluster, dict[str | None, _Survey]]()
_scans: WeakValueDictionary[tuple[Cluster, str | None], _Scan] = WeakValueDictionary()
_scans_lock = threading.Lock()


class Dependents:
    """One batch's view of one cluster. It uses no scan that began before the batch did."""

    def __init__(self, cluster: Cluster, rejected: Rejected = lambda _: None, due_for: float = 0) -> None:
        """`due_for` is the seconds since the job fell due."""
        self.cluster, self._rejected, self._since = cluster, rejected, time.monotonic()
        self._asked = self._since - due_for
        self._scans: dict[str | None, _Scan] = {}
        self._empty: tuple[float, set[Resource]] | None = None
        self._empty_lock = threading.Lock()

    def rejection(self, obj: Obj) -> Verdict | None:
        reason = None if terminating(obj) else self._rejected(obj["metadata"].get("uid", ""))
        return Verdict(False, "protect.rejected", reason) if reason else None

    def unless_rejected(self, obj: Obj, verdict: Verdict) -> Verdict:
        return ((verdict.delete or verdict.deadline) and self.rejection(obj)) or verdict

    def of(self, obj: Obj, policy: Policy, now: float) -> Cascade:
        if type_of(obj) == (POD.group, POD.kind):
            return Cascade()
        inside = contents(self.cluster, obj)
        for each in inside:
            if found := objection(policy, "", each, now) or self.rejection(each):
                return _barred("holds", each, found)
        scan = self._scan(obj["metadata"].get("namespace"))
        with scan.lock:
            owned, unseen = scan.owned, scan.unseen
        roots = [obj, *inside]
        for each in _beneath(owned, roots, any):
            # A pod's own claim is as ephemeral as the pod.
            ephemeral = type_of(each) == ("", "PersistentVolumeClaim") and all(
                ref["kind"] == POD.kind for ref in _owners(each)
            )
            if found := objection(policy, "", each, now, by_kind=not ephemeral) or self.rejection(each):
                return _barred("owns", each, found)
        going = Counter(each["kind"] for each in (*inside, *_beneath(owned, roots, all)) if each["kind"] != EVENT.kind)
        return Cascade(dict(sorted(going.items())), unseen)

    def counts_for(self, obj: Obj, policy: Policy, then: float) -> dict[str, int]:
        """Of what would go with it at a later time, for a message that is worth giving without them."""
        try:
            return self.of(obj, policy, then).counts
        except DeadheadError:
            return {}

    def _scan(self, namespace: str | None) -> _Scan:
        with _scans_lock:
            scan = self._scans[namespace] = _scans.setdefault((self.cluster, namespace), _Scan())
        with scan.lock:
            if scan.began < self._since:
                (began, empty), scan.failure = self._empty_kinds(), None
                try:
                    scan.owned, scan.unseen = self._look(namespace, began, empty)
                except DeadheadError as error:
                    scan.failure = error
                scan.began = began
            if scan.failure:
                raise scan.failure
        return scan

    def _empty_kinds(self) -> tuple[float, set[Resource]]:
        """Those that a scan can leave out, and the time from which that scan then dates."""
        with self._empty_lock:
            now = time.monotonic()
            if len(self._scans) < MANY_NAMESPACES:
                return now, set()
            if not self._empty or self._empty[0] < now - SURVEY_GOOD_FOR:
                self._empty = now, _without_objects(self.cluster)
            return self._empty

    def _look(
        self, namespace: str | None, began: float, empty: set[Resource]
    ) -> tuple[dict[str, list[Obj]], list[str]]:
        cluster, survey, now = self.cluster, _surveys.get(self.cluster, {}).get(namespace), time.monotonic()
        if survey and survey.began >= max(self._asked, now - SURVEY_GOOD_FOR):
            found, unseen = _list_owned(cluster, survey.kinds, namespace)
            if not unseen:  # Or the API server may have restarted, and forbid everything for a moment.
                return _by_owner(found), survey.unseen
        discovery = cluster.discovery(fresh=True)
        # There are very many Events, and they expire by themselves.
        kinds = [
            each for each in discovery.deletable() if (each.namespaced or not namespace) and each.kind != EVENT.kind
        ]
        kinds = sorted((each for each in kinds if each not in empty), key=precious, reverse=True)
        found, unseen = _list_owned(cluster, kinds, namespace)
        survey = _Survey(began, list(found), [*discovery.broken, *unseen])
        with _scans_lock:
            recent = {
                place: its for place, its in _surveys.get(cluster, {}).items() if its.began > now - SURVEY_GOOD_FOR
            }
            _surveys[cluster] = recent | {namespace: survey}
        return _by_owner(found), survey.unseen


def _barred(how: str, dependent: Obj, why: Verdict) -> Cascade:
    return Cascade(
        objection=Verdict(False, "protect.cascade", f"it {how} {describe(dependent)}: {why.reason}", why.due)
    )


def _owners(obj: Obj) -> list[Obj]:
    return obj["metadata"].get("ownerReferences") or []


def _beneath(owned: dict[str, list[Obj]], roots: list[Obj], enough: Callable[[Iterable[bool]], bool]) -> Iterator[Obj]:
    """An object is collected once `all` its owners are gone. It is at risk once `any` is: the others may follow."""
    going = {each["metadata"].get("uid") for each in roots}
    waiting = list(going)
    while waiting:
        for each in owned.get(waiting.pop(), ()):
            if (uid := cache_key(each)) not in going and enough(ref["uid"] in going for ref in _owners(each)):
                going.add(uid)
                waiting.append(uid)
                yield each


def _list_owned(
    cluster: Cluster, kinds: list[Resource], namespace: str | None
) -> tuple[dict[Resource, list[Obj]], list[str]]:
    """The objects that have an owner, and the kinds that could not be listed."""

    def read(resource: Resource, last_try: bool = False) -> list[Obj] | None:
        try:
            with collect_warnings():  # That a kind is deprecated is no news to one who lists them all.
                return [_slim(each) for each in cluster.list(resource, namespace, metadata_only=True) if _owners(each)]
        except Permanent:
            return None
        except Transient as error:
            # An add-on's API can be down for weeks. Any other failure is the API server's, and passes.
            if error.status not in (500, 503) or "." not in resource.group.removesuffix(".k8s.io"):
                raise Transient(f"cannot look for dependents among {resource}: {error}", error.retry_after) from None
            return None if last_try else read(resource, last_try=True)

    with ThreadPoolExecutor(THREADS) as pool:
        lists = dict(zip(kinds, pool.map(read, kinds), strict=True))
    return {kind: its for kind, its in lists.items() if its}, [str(kind) for kind, its in lists.items() if its is None]


def _without_objects(cluster: Cluster) -> set[Resource]:
    """In any doubt a kind is not among them, and each namespace's own list shows what is wrong."""

    def has_none(resource: Resource) -> bool:
        with suppress(DeadheadError), collect_warnings():
            return not any(cluster.list(resource, metadata_only=True, page_size=1))
        return False

    with suppress(DeadheadError), ThreadPoolExecutor(THREADS) as pool:
        kinds = [each for each in cluster.discovery().deletable() if each.namespaced]
        return set(compress(kinds, pool.map(has_none, kinds)))
    return set()


def _by_owner(lists: dict[Resource, list[Obj]]) -> dict[str, list[Obj]]:
    owned: dict[str, list[Obj]] = {}
    for obj in (obj for found in lists.values() for obj in found):
        for reference in _owners(obj):
            owned.setdefault(reference["uid"], []).append(obj)
    return owned


def _slim(obj: Obj) -> Obj:
    metadata = {name: obj["metadata"].get(name) for name in ("namespace", "name", "uid")}
    owners = [{"kind": each["kind"], "uid": each["uid"]} for each in _owners(obj)]
    return {
        "apiVersion": obj["apiVersion"],
        "kind": obj["kind"],
        "metadata": metadata | keep_marks(obj) | {"ownerReferences": owners},
    }
