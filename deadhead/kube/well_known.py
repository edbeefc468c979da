"""Lists Kubernetes' own kinds as discovery would, for code that has no cluster to ask, such as `policy check`."""

from deadhead.kube.objects import Resource

# Each API version has its kinds, separated by spaces. A kind's short names follow it, each after a colon.
_NAMESPACED = {
    "v1": "ConfigMap:cm Endpoints:ep Event:ev LimitRange:limits PersistentVolumeClaim:pvc Pod:po PodTemplate "
    "ReplicationController:rc ResourceQuota:quota Secret Service:svc ServiceAccount:sa",
    "apps/v1": "ControllerRevision DaemonSet:ds Deployment:deploy ReplicaSet:rs StatefulSet:sts",
    "autoscaling/v2": "HorizontalPodAutoscaler:hpa",
    "batch/v1": "CronJob:cj Job",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "networking.k8s.io/v1": "Ingress:ing NetworkPolicy:netpol",
    "policy/v1": "PodDisruptionBudget:pdb",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding",
    "resource.k8s.io/v1": "ResourceClaim ResourceClaimTemplate",
    "storage.k8s.io/v1": "CSIStorageCapacity",
}
_CLUSTER_SCOPED = {
    "v1": "Namespace:ns Node:no PersistentVolume:pv",
    "admissionregistration.k8s.io/v1": "MutatingWebhookConfiguration ValidatingWebhookConfiguration",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition:crd:crds",
    "apiregistration.k8s.io/v1": "APIService",
    "certificates.k8s.io/v1": "CertificateSigningRequest:csr",
    "networking.k8s.io/v1": "IngressClass",
    "node.k8s.io/v1": "RuntimeClass",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding",
    "scheduling.k8s.io/v1": "PriorityClass:pc",
    "storage.k8s.io/v1": "CSIDriver CSINode StorageClass:sc VolumeAttachment",
}
VERBS = frozenset({"get", "list", "delete"})
"""The verbs that a resource is assumed to support where discovery cannot say."""


def plural_of(kind: str) -> str:
    """Guess the plural of a kind, much as kubectl does without discovery."""
    word = kind.lower()
    if word == "endpoints":
        return word
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    if word.endswith(("s", "x", "ch", "sh")):
        return f"{word}es"
    return f"{word}s"


def _resources_in(table: dict[str, str], *, namespaced: bool) -> list[Resource]:
    resources = []
    for api_version, entries in table.items():
        for entry in entries.split():
            kind, *short_names = entry.split(":")
            resources.append(Resource(api_version, kind, plural_of(kind), namespaced, VERBS, tuple(short_names)))
    return resources


RESOURCES = _resources_in(_NAMESPACED, namespaced=True) + _resources_in(_CLUSTER_SCOPED, namespaced=False)
SHORT_NAMES = {short_name: resource.kind for resource in RESOURCES for short_name in resource.aliases}
"""The kind that each short name stands for."""
CLUSTER_SCOPED = frozenset(resource.kind for resource in RESOURCES if not resource.namespaced)
"""The kinds whose objects have no namespace."""


def is_spelling_of(typed: str, kind: str) -> bool:
    """Tell whether kubectl would take a person's word for `kind`. Plurals are guessed, and an API group is ignored."""
    word, _, _ = typed.lower().partition(".")
    singular = kind.lower()
    spellings = (singular, f"{singular}s", f"{singular}es", f"{singular[:-1]}ies")
    return bool(kind) and (word in spellings or SHORT_NAMES.get(word) == kind)
