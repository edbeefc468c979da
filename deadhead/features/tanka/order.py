"""The order in which objects are applied, which deliberately matches Tanka's. They are pruned in the reverse order."""

from deadhead.kube.objects import Obj

_KINDS = """
    Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy PodDisruptionBudget ServiceAccount Secret
    ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleList
    ClusterRoleBinding ClusterRoleBindingList Role RoleList RoleBinding RoleBindingList Service DaemonSet Pod
    ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job CronJob Ingress APIService
"""
_RANKS = {kind: rank for rank, kind in enumerate(_KINDS.split())}


def kind_rank(obj: Obj) -> int:
    """Return the place of an object's kind in the order. A higher rank is applied later, and pruned earlier.

    All kinds that Tanka does not list, such as custom resources, share the highest rank.
    """
    return _RANKS.get(obj["kind"], len(_RANKS))


def apply_order(obj: Obj) -> tuple[int, str, str, str]:
    """Return the key that sorts objects into the order of an apply."""
    metadata = obj["metadata"]
    return kind_rank(obj), obj["kind"], metadata.get("namespace") or "", metadata["name"]
