"""Says which targets an object refers to, by name or by labels. Nothing here makes a request."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from deadhead.features.expiry.ttl.claims import USERS
from deadhead.kube.objects import (
    CLUSTER_ROLE,
    DEPLOYMENT,
    POD,
    RBAC_GROUP,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    ROLE,
    SERVICE,
    SERVICE_ACCOUNT,
    STATEFUL_SET,
    Obj,
    Resource,
    annotations,
    dig,
    group_of,
    labels,
)
from deadhead.kube.selectors import Selector

WORKLOADS = (*(kind for kind in USERS if kind != POD), REPLICA_SET, REPLICATION_CONTROLLER)
"""The built-in kinds that have a pod template."""

AUTOSCALERS = "horizontalpodautoscalers.autoscaling"
SELECTING_PODS = ("services", "poddisruptionbudgets.policy")
"""The resources whose targets are pods and pod templates, which they select by labels."""
TARGET_KINDS: dict[str, tuple[Resource, ...]] = {
    **dict.fromkeys(SELECTING_PODS, tuple(USERS)),
    "ingresses.networking.k8s.io": (SERVICE,),
    AUTOSCALERS: (DEPLOYMENT, STATEFUL_SET, REPLICA_SET, REPLICATION_CONTROLLER),
    f"rolebindings.{RBAC_GROUP}": (ROLE, CLUSTER_ROLE, SERVICE_ACCOUNT),
    f"clusterrolebindings.{RBAC_GROUP}": (CLUSTER_ROLE, SERVICE_ACCOUNT),
}
"""Each resource that can dangle, with the built-in kinds that are watched for its targets."""

_ANSWERS_WITHOUT_A_BACKEND = ("permanent-redirect", "temporal-redirect", "default-backend", "-snippet")
"""With an annotation whose key ends so, an ingress controller can answer requests although the backends are gone."""


class Name(NamedTuple):
    """A target that an object refers to by its name."""

    group: str
    kind: str
    namespace: str | None
    """Where the target is, if its kind is namespaced."""
    name: str


class References(NamedTuple):
    """What one object needs in order to be of any use. `references_of` makes it, for `check` and for the watcher."""

    selector: Selector | None = None
    """A pod or a pod template in the object's namespace must have these labels."""
    required: Name | None = None
    """This target must exist."""
    alternatives: tuple[Name, ...] = ()
    """One of these targets must exist, if there are any."""
    has_other_alternatives: bool = False
    """The object also serves something that cannot be looked up, so it works without any of `alternatives`."""

    @property
    def names(self) -> tuple[Name, ...]:
        return (self.required, *self.alternatives) if self.required else self.alternatives


def references_of(obj: Obj) -> References:
    """Return the targets of an object whose resource is in `TARGET_KINDS`."""
    match obj["kind"]:
        case "Service":
            return _of_service(obj)
        case "PodDisruptionBudget":
            selector = Selector.from_spec(dig(obj, "spec", "selector") or {})
            return References(selector if selector.requirements else None)
        case "Ingress":
            return _of_ingress(obj)
        case "HorizontalPodAutoscaler":
            return _of_autoscaler(obj)
        case "RoleBinding" | "ClusterRoleBinding":
            return _of_binding(obj)
    return References()


def is_built_in_or_owned(obj: Obj) -> bool:
    """Tell whether Kubernetes or an owning object looks after the object, which then never counts as dangling."""
    metadata = obj["metadata"]
    is_built_in = "kubernetes.io/bootstrapping" in labels(obj) or metadata.get("namespace", "").startswith("kube-")
    return is_built_in or bool(metadata.get("ownerReferences"))


def template_labels_in(value: Any) -> Iterator[dict[str, str]]:
    """Yield every `metadata.labels` at any depth. A custom resource may have its pod template anywhere."""
    if isinstance(value, dict):
        label_set = dig(value, "metadata", "labels")
        if isinstance(label_set, dict):
            yield label_set
        for child in value.values():
            yield from template_labels_in(child)
    elif isinstance(value, list):
        for child in value:
            yield from template_labels_in(child)


def _of_service(service: Obj) -> References:
    selector = dig(service, "spec", "selector")
    if not selector or dig(service, "spec", "type") == "ExternalName":
        return References()
    return References(Selector.from_spec({"matchLabels": selector}))


def _of_ingress(ingress: Obj) -> References:
    backends = [dig(ingress, "spec", "defaultBackend")]
    for rule in dig(ingress, "spec", "rules") or ():
        backends += [path.get("backend") for path in dig(rule, "http", "paths") or ()]

    services = set()
    has_others = any(key.endswith(_ANSWERS_WITHOUT_A_BACKEND) for key in annotations(ingress))
    for backend in filter(None, backends):
        service = backend.get("service")
        # With that port name, an AWS load balancer reads an annotation in place of a Service.
        if service and dig(service, "port", "name") != "use-annotation":
            services.add(Name("", SERVICE.kind, ingress["metadata"]["namespace"], service["name"]))
        else:
            has_others = True
    return References(alternatives=tuple(sorted(services)), has_other_alternatives=has_others)


def _of_autoscaler(autoscaler: Obj) -> References:
    target = dig(autoscaler, "spec", "scaleTargetRef")
    if not dig(target, "apiVersion"):
        return References()
    namespace = autoscaler["metadata"]["namespace"]
    return References(required=Name(group_of(target["apiVersion"]), target["kind"], namespace, target["name"]))


def _of_binding(binding: Obj) -> References:
    namespace = binding["metadata"].get("namespace")
    reference = binding.get("roleRef")
    if not reference:
        return References()
    role = Name(RBAC_GROUP, reference["kind"], namespace if reference["kind"] == ROLE.kind else None, reference["name"])

    # Users and groups are no objects, and are never gone.
    subjects = binding.get("subjects") or ()
    if any(subject["kind"] != SERVICE_ACCOUNT.kind for subject in subjects):
        return References(required=role)
    accounts = [
        Name("", subject["kind"], subject.get("namespace") or namespace, subject["name"]) for subject in subjects
    ]
    return References(required=role, alternatives=tuple(accounts))
