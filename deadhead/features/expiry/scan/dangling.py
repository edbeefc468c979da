"""Services, Ingresses, autoscalers, disruption budgets and bindings whose target is gone. In doubt, it is not."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from deadhead.base.errors import DeadheadError
from deadhead.features.expiry.ttl.claims import USERS
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import POD, RBAC_GROUP, Obj, dig, labels
from deadhead.kube.selectors import Selector

_WITH_TEMPLATES = {each.kind for each in USERS} - {POD.kind} | {"ReplicaSet", "ReplicationController"}


def dangling(cluster: Cluster, namespace: str | None) -> Iterator[tuple[Obj, str]]:
    targets = _Targets(cluster)
    checks: dict[str, Callable[[Obj], str | None]] = {
        "services": targets.of_service,
        "ingresses.networking.k8s.io": targets.of_ingress,
        "horizontalpodautoscalers.autoscaling": targets.of_autoscaler,
        "poddisruptionbudgets.policy": targets.of_budget,
        f"rolebindings.{RBAC_GROUP}": targets.of_binding,
        f"clusterrolebindings.{RBAC_GROUP}": targets.of_binding,
    }
    for resource in cluster.discovery().preferred("list"):
        if (check := checks.get(str(resource))) and (resource.namespaced or not namespace):
            with suppress(DeadheadError):
                for obj in filter(_is_someones_own, cluster.list(resource, namespace)):
                    with suppress(DeadheadError):
                        yield from [(obj, reason)] if (reason := check(obj)) else ()


def _is_someones_own(obj: Obj) -> bool:
    metadata = obj["metadata"]
    built_in = "kubernetes.io/bootstrapping" in labels(obj) or metadata.get("namespace", "").startswith("kube-")
    return not (built_in or metadata.get("ownerReferences"))


class _Targets:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._label_sets = cluster, cache(self._read_label_sets)

    def of_service(self, service: Obj) -> str | None:
        if (selector := dig(service, "spec", "selector")) and dig(service, "spec", "type") != "ExternalName":
            return self._selects_nothing(service, Selector.from_spec({"matchLabels": selector}))
        return None

    def of_budget(self, budget: Obj) -> str | None:
        selector = Selector.from_spec(dig(budget, "spec", "selector") or {})
        return self._selects_nothing(budget, selector) if selector.requirements else None

    def of_ingress(self, ingress: Obj) -> str | None:
        paths = (path for rule in dig(ingress, "spec", "rules") or () for path in dig(rule, "http", "paths") or ())
        backends = [
            dig(ingress, "spec", "defaultBackend", "service"),
            *(dig(each, "backend", "service") for each in paths),
        ]
        # With that port name, an AWS load balancer reads an annotation in place of a Service.
        names = {each["name"] for each in backends if each and dig(each, "port", "name") != "use-annotation"}
        missing = sorted(name for name in names if self._is_gone(ingress, "v1", "Service", name))
        return f"its Service {', '.join(missing)} does not exist" if missing else None

    def of_autoscaler(self, autoscaler: Obj) -> str | None:
        target = autoscaler["spec"]["scaleTargetRef"]
        if target.get("apiVersion") and self._is_gone(autoscaler, target["apiVersion"], target["kind"], target["name"]):
            return f"its {target['kind']} {target['name']} does not exist"
        return None

    def of_binding(self, binding: Obj) -> str | None:
        role, subjects = binding["roleRef"], binding.get("subjects") or ()
        if self._is_gone(binding, f"{RBAC_GROUP}/v1", role["kind"], role["name"]):
            return f"its {role['kind']} {role['name']} does not exist"
        for each in subjects:
            home = {"metadata": {"namespace": each.get("namespace") or binding["metadata"].get("namespace")}}
            if each["kind"] != "ServiceAccount" or not self._is_gone(home, "v1", each["kind"], each["name"]):
                return None
        return f"its ServiceAccount {', '.join(each['name'] for each in subjects)} does not exist" if subjects else None

    def _is_gone(self, beside: Obj, api_version: str, kind: str, name: str) -> bool:
        return not self._cluster.owner(
            beside, {"apiVersion": api_version, "kind": kind, "name": name}, metadata_only=True
        )

    def _selects_nothing(self, obj: Obj, selector: Selector) -> str | None:
        narrowest = next((each for each in selector.requirements if each.operator == "In"), None)
        keys = [(narrowest.key, value) for value in narrowest.values] if narrowest else [None]
        for of_templates in (False, True):
            by_label = self._label_sets(obj["metadata"]["namespace"], of_templates)
            if any(selector.matches(each) for key in keys for each in by_label.get(key, ())):
                return None
        return f"no pod or pod template has the labels {selector}"

    def _read_label_sets(
        self, namespace: str, of_templates: bool
    ) -> dict[tuple[str, str] | None, list[dict[str, str]]]:
        """Those of pods or of templates: by each label, and all of them under None."""
        found = (
            [] if of_templates else [labels(each) for each in self._cluster.list(POD, namespace, metadata_only=True)]
        )
        for resource in self._cluster.discovery().stored() if of_templates else ():
            if resource.namespaced and (resource.kind in _WITH_TEMPLATES or resource.is_custom):
                found += [
                    each for obj in self._cluster.list(resource, namespace) for each in _templates_in(obj.get("spec"))
                ]
        by_label = defaultdict[tuple[str, str] | None, list[dict[str, str]]](list)
        for each in found:
            for key in (None, *((key, str(value)) for key, value in each.items())):
                by_label[key].append(each)
        return by_label


def _templates_in(value: Any) -> Iterator[dict[str, str]]:
    if isinstance(found := dig(value, "metadata", "labels"), dict):
        yield found
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _templates_in(inner)
