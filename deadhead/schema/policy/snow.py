"""The `snow` section, and the `params` of `snow.apply` and `snow.delete`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from deadhead.schema.fields import ClusterName, Digest, Namespaces, Strict
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.registration import FeatureSection


class SnowApplyParams(Strict):
    """The `params` of `snow.apply`."""

    manifests: Digest
    """The SHA-256 digest of the stored manifests, which hold the Cluster and its configs."""
    ssh_public_key: Annotated[str, Field(pattern=r"^ssh-rsa [A-Za-z0-9+/]{100,3000}={0,2}$")] | None = None
    """A public key to import on the devices that lack the cluster's default key. Give one line, without a comment."""


class SnowDeleteParams(Strict):
    """The `params` of `snow.delete`."""

    manifests: Digest
    """The SHA-256 digest of the stored manifests, which hold the Cluster and its configs."""


class Snow(FeatureSection):
    """Lets senders apply and delete the configs of EKS Anywhere clusters on Snow devices."""

    feature_name: ClassVar[str] = "snow"
    actions: ClassVar[Mapping[str, Action]] = {
        "snow.apply": Action(kind="Cluster", params=SnowApplyParams, request=True),
        "snow.delete": Action(kind="Cluster", params=SnowDeleteParams, request=True),
    }

    cluster: ClusterName = "default"
    """The management cluster, to which the configs are written."""
    namespaces: Namespaces | None = None
    """The namespaces in which configs and the devices' credentials may be written or deleted. By default, in all."""
