"""The order in which Tanka applies objects. It prunes them in the reverse."""

from deadhead.kube.objects import Obj

_KINDS = """
    Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy PodDisruptionBudget ServiceAccount Secret
    ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleList
    ClusterRoleBinding ClusterRoleBindingList Role RoleList RoleBinding RoleBindingList Service DaemonSet Pod
    ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job CronJob Ingress APIService
"""
_RANKS = {kind: rank for rank, kind in enumerate(_KINDS.split())}


def stage(obj: Obj) -> int:
    """Custom resources share the last one."""
    return _RANKS.get(obj["kind"], len(_RANKS))


def apply_order(obj: Obj) -> tuple[int, str, str, str]:
    """A key to sort by."""
    metadata = obj["metadata"]
    return stage(obj), obj["kind"], metadata.get("namespace") or "", metadata["name"]
