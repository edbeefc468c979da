"""What discovery would say of Kubernetes' own kinds, for where no cluster can be asked."""

from deadhead.kube.objects import Resource

# Each kind with its short names.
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


def plural_of(kind: str) -> str:
    """A guess, as kubectl's."""
    word = kind.lower()
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return word if word == "endpoints" else word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")


RESOURCES = [
    Resource(api_version, kind, plural_of(kind), table is _NAMESPACED, VERBS, tuple(aliases))
    for table in (_NAMESPACED, _CLUSTER_SCOPED)
    for api_version, kinds in table.items()
    for kind, *aliases in (each.split(":") for each in kinds.split())
]
SHORT_NAMES = {alias: each.kind for each in RESOURCES for alias in each.aliases}
CLUSTER_SCOPED = frozenset(each.kind for each in RESOURCES if not each.namespaced)
