"""What the garbage collector would delete with an object: all that it owns, to any depth.

Owner references point upwards, so this lists the metadata of every kind: in the owner's namespace, or everywhere for
a cluster-scoped owner. A batch scans each place once. Jobs that wait for the same scan share it.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.fleet.contents import contents
from deadhead.fleet.protection import keep_marks, objection, precious, type_of
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import EVENT, POD, Obj, Resource, cache_key, describe
from deadhead.schema.policy import Policy
from deadhead.schema.results import Verdict

THREADS = 8
NAMED = 5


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


_scans: WeakValueDictionary[tuple[Cluster, str | None], _Scan] = WeakValueDictionary()
_scans_lock = threading.Lock()


class Dependents:
    """One batch's view of one cluster. It uses no scan that began before the batch did."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self._since = cluster, time.monotonic()
        self._scans: dict[str | None, _Scan] = {}

    def of(self, obj: Obj, policy: Policy, now: float) -> Cascade:
        if type_of(obj) == (POD.group, POD.kind):
            return Cascade()
        inside = contents(self.cluster, obj)
        for each in inside:
            if found := objection(policy, "", each, now):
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
            if found := objection(policy, "", each, now, by_kind=not ephemeral):
                return _barred("owns", each, found)
        going = Counter(each["kind"] for each in (*inside, *_beneath(owned, roots, all)) if each["kind"] != EVENT.kind)
        return Cascade(dict(sorted(going.items())), unseen)

    def _scan(self, namespace: str | None) -> _Scan:
        with _scans_lock:
            scan = self._scans[namespace] = _scans.setdefault((self.cluster, namespace), _Scan())
        with scan.lock:
            if scan.began < self._since:
                began, scan.failure = time.monotonic(), None
                try:
                    scan.owned, scan.unseen = _list_owned(self.cluster, namespace)
                except DeadheadError as error:
                    scan.failure = error
                scan.began = began
            if scan.failure:
                raise scan.failure
        return scan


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


def _list_owned(cluster: Cluster, namespace: str | None) -> tuple[dict[str, list[Obj]], list[str]]:
    discovery = cluster.discovery(fresh=True)
    # There are very many Events, and they expire by themselves.
    kinds = [each for each in discovery.deletable() if (each.namespaced or not namespace) and each.kind != EVENT.kind]
    kinds.sort(key=precious, reverse=True)

    def read(resource: Resource, last_try: bool = False) -> list[Obj] | None:
        try:
            return [_slim(each) for each in cluster.list(resource, namespace, metadata_only=True) if _owners(each)]
        except Permanent:
            return None
        except Transient as error:
            # An add-on's API can be down for weeks. Any other failure is the API server's, and passes.
            if error.status not in (500, 503) or "." not in resource.group.removesuffix(".k8s.io"):
                raise Transient(f"cannot look for dependents among {resource}: {error}", error.retry_after) from None
            return None if last_try else read(resource, last_try=True)

    owned: dict[str, list[Obj]] = {}
    with ThreadPoolExecutor(THREADS) as pool:
        lists = list(pool.map(read, kinds))
    for obj in (obj for found in lists for obj in found or ()):
        for reference in _owners(obj):
            owned.setdefault(reference["uid"], []).append(obj)
    return owned, [*discovery.broken, *(str(each) for each, found in zip(kinds, lists, strict=True) if found is None)]


def _slim(obj: Obj) -> Obj:
    metadata = {name: obj["metadata"].get(name) for name in ("namespace", "name", "uid")}
    owners = [{"kind": each["kind"], "uid": each["uid"]} for each in _owners(obj)]
    return {
        "apiVersion": obj["apiVersion"],
        "kind": obj["kind"],
        "metadata": metadata | keep_marks(obj) | {"ownerReferences": owners},
    }
