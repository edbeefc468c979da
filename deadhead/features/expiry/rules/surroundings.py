"""What a rule may ask about an object beyond itself. Each answer is read once, and a failure is never read as "no"."""

import threading
from functools import cache

from deadhead.base.errors import DeadheadError, Permanent, Transient
from deadhead.features.expiry.rules.kinds import rules_on
from deadhead.features.expiry.unanswered import Unanswered, read_owner
from deadhead.features.expiry.unused import Usage
from deadhead.features.expiry.unused.search import Search
from deadhead.fleet.contents import comes_with_a_namespace
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, Obj, controller, describe
from deadhead.kube.selectors import Selector
from deadhead.schema.policy import Policy

_LIKELY = ("pods", "deployments", "services", "secrets")


class Surroundings:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster, self._policy, self._owners = cluster, policy, dict[str, bool]()
        self._search: Search | None = None
        self._searching = threading.Lock()
        self._namespace, self.occupant = cache(self._read_namespace), cache(self._first_occupant)
        self._discovery = cache(lambda: cluster.discovery(fresh=True))

    def namespace_of(self, obj: Obj) -> Obj | None:
        """A Namespace's is itself, and any other cluster-scoped object has none."""
        if not (name := obj["metadata"].get("namespace")):
            return obj if (obj["apiVersion"], obj["kind"]) == (NAMESPACE.api_version, NAMESPACE.kind) else None
        if isinstance(found := self._namespace(name), str):
            raise Unanswered(found)
        return found

    def living_controller(self, obj: Obj) -> str | None:
        if not (reference := controller(obj)):
            return None
        name, uid = f"{reference['kind']} {reference['name']}", reference["uid"]
        if uid not in self._owners:
            try:
                owner = read_owner(self._cluster, obj, reference, metadata_only=True)
                self._owners[uid] = bool(owner and owner["metadata"].get("uid") == uid)
            except Permanent:
                self._owners[uid] = True
        return name if self._owners[uid] else None

    def usage_of(self, obj: Obj) -> Usage:
        with self._searching:
            if not self._search:
                rules = [each for each in rules_on(self._policy, self._cluster.name) if each.unused]
                selectors = [Selector.parse(each.selector) for each in rules if each.selector]
                familiar = {requirement.key for each in selectors for requirement in each.requirements}
                self._search = Search(
                    self._cluster, [name for each in rules for name in each.namespaces or ()], familiar
                )
        return self._search.usage_of(obj)

    def _read_namespace(self, name: str) -> Obj | str:
        try:
            return self._cluster.get(NAMESPACE, None, name) or f"its namespace {name} is gone"
        except Permanent as error:
            return f"cannot read its namespace: {error}"

    def _first_occupant(self, namespace: str) -> str | None:
        """Most namespaces are settled by the first kind or two."""
        discovery = self._discovery()
        kinds = sorted(
            (each for each in discovery.deletable() if each.namespaced), key=lambda e: e.plural not in _LIKELY
        )
        try:
            inside = (
                obj
                for kind in kinds
                if kind.plural != "events"
                for obj in self._cluster.list(kind, namespace, metadata_only=True)
            )
            if found := next((each for each in inside if not comes_with_a_namespace(each)), None):
                return describe(found)
            if discovery.broken:
                raise Transient("; ".join(discovery.broken.values()))
        except DeadheadError as error:
            raise Unanswered(f"cannot tell what it holds: {error}") from None
        return None
