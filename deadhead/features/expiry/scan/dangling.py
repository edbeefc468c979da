"""Finds the Services, Ingresses, autoscalers, disruption budgets and role bindings whose target is gone.

They are only reported, and never deleted. If a target cannot be read, it counts as being there.
"""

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

_WORKLOAD_KINDS = {resource.kind for resource in USERS if resource != POD} | {"ReplicaSet", "ReplicationController"}
"""The built-in kinds that have a pod template."""

_Labels = dict[str, str]
_LabelIndex = dict[tuple[str, str] | None, list[_Labels]]
"""The labels of many objects. Each object's labels stand under each of its keys and values, and also under None."""


def find_dangling(cluster: Cluster, namespace: str | None) -> Iterator[tuple[Obj, str]]:
    """Yield each dangling object with the reason. With a namespace, cluster-scoped objects are left out."""
    checker = _TargetChecker(cluster)
    checks: dict[str, Callable[[Obj], str | None]] = {
        "services": checker.check_service,
        "ingresses.networking.k8s.io": checker.check_ingress,
        "horizontalpodautoscalers.autoscaling": checker.check_autoscaler,
        "poddisruptionbudgets.policy": checker.check_disruption_budget,
        f"rolebindings.{RBAC_GROUP}": checker.check_binding,
        f"clusterrolebindings.{RBAC_GROUP}": checker.check_binding,
    }
    for resource in cluster.discovery().preferred("list"):
        check = checks.get(str(resource))
        if not check or (namespace and not resource.namespaced):
            continue
        # A list that fails skips the rest of its kind, and a check that fails skips its object.
        with suppress(DeadheadError):
            for obj in cluster.list(resource, namespace):
                with suppress(DeadheadError):
                    if not _is_built_in_or_owned(obj) and (reason := check(obj)):
                        yield obj, reason


def _is_built_in_or_owned(obj: Obj) -> bool:
    metadata = obj["metadata"]
    is_built_in = "kubernetes.io/bootstrapping" in labels(obj) or metadata.get("namespace", "").startswith("kube-")
    return is_built_in or bool(metadata.get("ownerReferences"))


class _TargetChecker:
    """Checks the targets of one cluster's objects. Each check says what is missing, or returns None if nothing is."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pod_labels = cache(self._index_pod_labels)
        self._template_labels = cache(self._index_template_labels)

    def check_service(self, service: Obj) -> str | None:
        selector = dig(service, "spec", "selector")
        if not selector or dig(service, "spec", "type") == "ExternalName":
            return None
        return self._check_selector(service, Selector.from_spec({"matchLabels": selector}))

    def check_disruption_budget(self, budget: Obj) -> str | None:
        selector = Selector.from_spec(dig(budget, "spec", "selector") or {})
        return self._check_selector(budget, selector) if selector.requirements else None

    def check_ingress(self, ingress: Obj) -> str | None:
        backends = [dig(ingress, "spec", "defaultBackend", "service")]
        for rule in dig(ingress, "spec", "rules") or ():
            for path in dig(rule, "http", "paths") or ():
                backends.append(dig(path, "backend", "service"))
        names = set()
        for backend in backends:
            # With that port name, an AWS load balancer reads an annotation in place of a Service.
            if backend and dig(backend, "port", "name") != "use-annotation":
                names.add(backend["name"])
        missing = sorted(name for name in names if self._is_gone(ingress, "v1", "Service", name))
        return f"its Service {', '.join(missing)} does not exist" if missing else None

    def check_autoscaler(self, autoscaler: Obj) -> str | None:
        target = autoscaler["spec"]["scaleTargetRef"]
        if target.get("apiVersion") and self._is_gone(autoscaler, target["apiVersion"], target["kind"], target["name"]):
            return f"its {target['kind']} {target['name']} does not exist"
        return None

    def check_binding(self, binding: Obj) -> str | None:
        role = binding["roleRef"]
        if self._is_gone(binding, f"{RBAC_GROUP}/v1", role["kind"], role["name"]):
            return f"its {role['kind']} {role['name']} does not exist"
        subjects = binding.get("subjects")
        if subjects and all(self._is_a_missing_account(subject, binding) for subject in subjects):
            return f"its ServiceAccount {', '.join(subject['name'] for subject in subjects)} does not exist"
        return None

    def _is_a_missing_account(self, subject: Obj, binding: Obj) -> bool:
        """Tell whether a subject is a ServiceAccount that is gone. Users and groups are no objects, and never are."""
        if subject["kind"] != "ServiceAccount":
            return False
        namespace = subject.get("namespace") or binding["metadata"].get("namespace")
        return self._is_gone({"metadata": {"namespace": namespace}}, "v1", "ServiceAccount", subject["name"])

    def _is_gone(self, referrer: Obj, api_version: str, kind: str, name: str) -> bool:
        """Look for an object as an owner reference would: in the referrer's namespace, if its kind is namespaced."""
        reference = {"apiVersion": api_version, "kind": kind, "name": name}
        return not self._cluster.owning_object(referrer, reference, metadata_only=True)

    def _check_selector(self, obj: Obj, selector: Selector) -> str | None:
        """Check that a selector matches a pod, or else the template of a workload that has no pod just now."""
        # Only labels that meet one of the requirements need to be tried, and the index finds those.
        index_keys: list[tuple[str, str] | None] = [None]
        for requirement in selector.requirements:
            if requirement.operator == "In":
                index_keys = [(requirement.key, value) for value in requirement.values]
                break

        for read_index in (self._pod_labels, self._template_labels):
            index = read_index(obj["metadata"]["namespace"])
            if any(selector.matches(label_set) for key in index_keys for label_set in index.get(key, ())):
                return None
        return f"no pod or pod template has the labels {selector}"

    def _index_pod_labels(self, namespace: str) -> _LabelIndex:
        pods = self._cluster.list(POD, namespace, metadata_only=True)
        return _index_by_label([labels(pod) for pod in pods])

    def _index_template_labels(self, namespace: str) -> _LabelIndex:
        label_sets: list[_Labels] = []
        for resource in self._cluster.discovery().stored():
            if resource.namespaced and (resource.kind in _WORKLOAD_KINDS or resource.is_custom):
                for obj in self._cluster.list(resource, namespace):
                    label_sets += _template_labels_in(obj.get("spec"))
        return _index_by_label(label_sets)


def _index_by_label(label_sets: list[_Labels]) -> _LabelIndex:
    index: _LabelIndex = defaultdict(list)
    for label_set in label_sets:
        index[None].append(label_set)
        for key, value in label_set.items():
            index[key, str(value)].append(label_set)
    return index


def _template_labels_in(value: Any) -> Iterator[_Labels]:
    """Yield every `metadata.labels` at any depth. A custom resource may have its pod template anywhere."""
    if isinstance(value, dict):
        label_set = dig(value, "metadata", "labels")
        if isinstance(label_set, dict):
            yield label_set
        for child in value.values():
            yield from _template_labels_in(child)
    elif isinstance(value, list):
        for child in value:
            yield from _template_labels_in(child)
