"""Makes small example policies, and asks the features which permissions they need under them. No cluster is read."""

from collections.abc import Iterable
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.features.contract import ClusterView, Permission
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Resource
from deadhead.kube.well_known import RESOURCES
from deadhead.operations.permissions import permissions
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy

Settings = dict[str, Any]
"""A part of a policy, as its YAML would have it."""

THIS_CLUSTER = "default"
"""The cluster whose roles are being generated."""
OTHER_CLUSTER = "other"
"""A second cluster. An example puts work there to keep the rights for that work out of the result."""

LEAST_SETTINGS: dict[str, Settings] = {
    "shoots": {"namespaces": ["garden-dev"], "maxAge": "1d"},
    "seeds": {"members": {"seed": OTHER_CLUSTER}},
    "ttl": {"includeResources": []},
}
"""The settings under which a section needs the least, for the sections where `{}` is invalid or needs more."""


def example_policy(sections: Settings, mode: str = "enforce") -> Policy:
    """Make a policy of `sections`. The policy posts no Kubernetes Events unless `sections` turns them on."""
    document = {"mode": mode, "clusters": {THIS_CLUSTER: {}, OTHER_CLUSTER: {}}, "notify": {"events": False}}
    try:
        return validate(Policy, document | sections, "an example policy")
    except InvalidInput as error:
        raise InvalidInput(f"{error}. A section's required keys go into LEAST_SETTINGS in {__file__}") from None


def permissions_of(policy: Policy, served: Iterable[Resource] = RESOURCES) -> list[Permission]:
    """Return what `policy` needs on `THIS_CLUSTER`, given that the cluster serves the resources in `served`."""
    view = ClusterView(Snapshot(policy, {}), THIS_CLUSTER, Discovery(list(served)))
    return permissions(view)
