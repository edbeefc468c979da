"""A cluster as one pass of lists has found it, for a command that asks about the same objects many times."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import orjson

from deadhead.base.errors import DeadheadError
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Obj, Resource
from deadhead.kube.provenance import LAST_APPLIED

THREADS = 4


class _Entry(NamedTuple):
    outline: Obj
    whole: bytes
    """As JSON, which takes a fifth of the memory."""


class Recorded(Cluster):
    """Where a kind may not be listed everywhere, it has what `fallback`, a namespace, holds."""

    def __init__(
        self,
        live: Cluster,
        fallback: str,
        is_secret: Callable[[Resource], bool],
        progress: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self.name, self._live, self._fallback, self._found = live.name, live, fallback, live.discovery(fresh=True)
        self._entries = defaultdict[str, defaultdict[str | None, dict[str, _Entry]]](lambda: defaultdict(dict))
        self.failures: dict[str, DeadheadError] = {}
        self._narrowed, self._is_secret = set[str](), is_secret
        with ThreadPoolExecutor(THREADS) as pool:
            for done, _ in enumerate(pool.map(self._record, kinds := self._found.stored()), 1):
                progress(done, len(kinds))

    def passed(self, now: float) -> float:
        return self._live.passed(now)

    def discovery(self, *, fresh: bool = False) -> Discovery:
        return self._found

    def get(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        if not (entry := self._entries[str(resource)].get(namespace if resource.namespaced else None, {}).get(name)):
            self._require_whole(resource, namespace)
            return None
        return entry.outline if metadata_only else orjson.loads(entry.whole)

    def _record(self, resource: Resource) -> None:
        for namespace in (None, self._fallback):
            try:
                for obj in self._live.list(resource, namespace, metadata_only=self._is_secret(resource), ahead=True):
                    obj["metadata"].pop("managedFields", None)
                    self._keep(resource, obj)
            except DeadheadError as error:
                self.failures.setdefault(str(resource), error)
                if error.status == 403 and resource.namespaced:
                    continue
            else:
                self._narrowed |= {str(resource)} if namespace else set()
            return

    def _keep(self, resource: Resource, obj: Obj) -> None:
        metadata = obj["metadata"]
        annotations = {key: value for key, value in (metadata.get("annotations") or {}).items() if key != LAST_APPLIED}
        outline = {
            "apiVersion": obj["apiVersion"],
            "kind": obj["kind"],
            "metadata": metadata | {"annotations": annotations},
        }
        whole = bytes(memoryview(orjson.dumps(obj)))  # A copy, without the room that orjson leaves at its end.
        self._entries[str(resource)][metadata.get("namespace")][metadata["name"]] = _Entry(outline, whole)

    def _require_whole(self, resource: Resource, namespace: str | None) -> None:
        if str(resource) in self.failures and not (str(resource) in self._narrowed and namespace == self._fallback):
            raise self.failures[str(resource)]

    def list(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **_: Any
    ) -> Iterator[Obj]:
        if self._is_secret(resource) and not metadata_only:  # Their values are kept nowhere.
            narrowed = str(resource) in self._narrowed
            yield from self._live.list(resource, namespace or (self._fallback if narrowed else None))
            self._require_whole(resource, namespace)
            return
        by_namespace = self._entries[str(resource)]
        for entries in (
            [by_namespace.get(namespace, {})] if namespace and resource.namespaced else by_namespace.values()
        ):
            for entry in entries.values():
                yield entry.outline if metadata_only else orjson.loads(entry.whole)
        self._require_whole(resource, namespace)
