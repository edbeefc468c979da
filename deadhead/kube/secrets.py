"""Names the kinds whose values are never shown or stored unencrypted: Kubernetes' Secrets, and Gardener's like them."""

from deadhead.kube.objects import Obj, Resource, group_of

SECRET_KINDS = {"Secret": "", "InternalSecret": "core.gardener.cloud", "ShootState": "core.gardener.cloud"}
"""The API group of each such kind."""


def is_secret(obj: Obj) -> bool:
    return SECRET_KINDS.get(obj["kind"]) == group_of(obj["apiVersion"])


def is_secret_kind(resource: Resource) -> bool:
    return SECRET_KINDS.get(resource.kind) == resource.group
