"""A cluster as one pass of lists has found it, for a command that asks about the same objects many times."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from deadhead.base.errors import DeadheadError
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Obj, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.kube.schemas import Schema
from deadhead.kube.server_warnings import collect_warnings
from deadhead.kube.unparsed import Unparsed

THREADS = 4


class Recorded(Cluster):
    """Where a kind may not be listed everywhere, it has what `fallback`, a namespace, holds.

    Of a secret it keeps the metadata and the type. Only `unparsed` gives the values, for which it lists them again.
    """

    is_live = False

    def __init__(
        self,
        live: Cluster,
        fallback: str,
        is_secret: Callable[[Resource], bool],
        progress: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self.name, self._live, self._fallback, self._found = live.name, live, fallback, live.discovery(fresh=True)
        self.contact = live.contact
        self._entries = defaultdict[str, defaultdict[str | None, dict[str, Unparsed]]](lambda: defaultdict(dict))
        self.failures: dict[str, DeadheadError] = {}
        self._narrowed, self._is_secret = set[str](), is_secret
        with ThreadPoolExecutor(THREADS) as pool:
            for done, _ in enumerate(pool.map(self._record, kinds := self._found.stored()), 1):
                progress(done, len(kinds))

    def passed(self, now: float) -> float:
        return self._live.passed(now)

    def discovery(self, *, fresh: bool = False) -> Discovery:
        return self._found

    def schema(self, resource: Resource) -> Schema | None:
        return self._live.schema(resource)

    def get(self, resource: Resource, namespace: str | None, name: str, *, metadata_only: bool = False) -> Obj | None:
        if not (entry := self._entries[str(resource)].get(namespace if resource.namespaced else None, {}).get(name)):
            self._require_whole(resource, namespace)
            return None
        return entry.outline if metadata_only else entry.parsed()

    find = get

    def _record(self, resource: Resource) -> None:
        by_namespace = self._entries[str(resource)]
        for namespace in (None, self._fallback):
            try:
                with collect_warnings():  # That a kind is deprecated is no news to one who lists them all.
                    for entry in self._live.unparsed(resource, namespace):
                        metadata = entry.outline["metadata"]
                        (metadata.get("annotations") or {}).pop(LAST_APPLIED, None)  # Its text has it.
                        kept = _without_values(entry) if self._is_secret(resource) else entry
                        by_namespace[metadata.get("namespace")][metadata["name"]] = kept
            except DeadheadError as error:
                self.failures.setdefault(str(resource), error)
                if error.status == 403 and resource.namespaced:
                    continue
            else:
                self._narrowed |= {str(resource)} if namespace else set()
            return

    def _require_whole(self, resource: Resource, namespace: str | None) -> None:
        if str(resource) in self.failures and not (str(resource) in self._narrowed and namespace == self._fallback):
            raise self.failures[str(resource)]

    def unparsed(self, resource: Resource, namespace: str | None = None) -> Iterator[Unparsed]:
        if self._is_secret(resource):
            narrowed = str(resource) in self._narrowed
            yield from self._live.unparsed(resource, namespace or (self._fallback if narrowed else None))
            self._require_whole(resource, namespace)
        else:
            yield from self._recorded(resource, namespace)

    def _recorded(self, resource: Resource, namespace: str | None) -> Iterator[Unparsed]:
        by_namespace = self._entries[str(resource)]
        if namespace and resource.namespaced:
            yield from by_namespace.get(namespace, {}).values()
        else:
            yield from (entry for entries in by_namespace.values() for entry in entries.values())
        self._require_whole(resource, namespace)

    def list(
        self, resource: Resource, namespace: str | None = None, *, metadata_only: bool = False, **_: Any
    ) -> Iterator[Obj]:
        return (each.outline if metadata_only else each.parsed() for each in self._recorded(resource, namespace))


def _without_values(secret: Unparsed) -> Unparsed:
    return Unparsed.of(secret.outline | {"type": secret.parsed().get("type")})
