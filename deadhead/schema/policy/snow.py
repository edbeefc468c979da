"""The `snow` section, and the `params` of `snow.apply` and `snow.delete`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from deadhead.schema.fields import ClusterName, Digest, Namespaces, Strict
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.registration import FeatureSection


class SnowApplyParams(Strict):
    manifests: Digest
    ssh_public_key: Annotated[str, Field(pattern=r"^ssh-rsa [A-Za-z0-9+/]{100,3000}={0,2}$")] | None = None
    """Imported on the devices that lack the cluster's default key. One line, without a comment."""


class SnowDeleteParams(Strict):
    manifests: Digest


class Snow(FeatureSection):
    feature_name: ClassVar[str] = "snow"
    actions: ClassVar[Mapping[str, Action]] = {
        "snow.apply": Action(kind="Cluster", params=SnowApplyParams, request=True),
        "snow.delete": Action(kind="Cluster", params=SnowDeleteParams, request=True),
    }

    cluster: ClusterName = "default"
    namespaces: Namespaces | None = None
    """Limits where configs, and with them the devices' credentials, may be written or deleted."""
