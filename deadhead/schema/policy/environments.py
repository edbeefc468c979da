"""The `environments` section, and the `params` of `environment.apply` and `environment.prune`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from deadhead.schema.fields import Clusters, Digest, Kind, Namespaces, Strict, Token
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.registration import FeatureSection

MAX_OBJECTS = 20_000
"""The most objects that one environment may have."""


class PruneParams(Strict):
    """The `params` of `environment.prune`."""

    manifests: Digest
    """The SHA-256 digest of the stored manifests, which hold the desired objects."""
    everywhere: bool = False
    """Also delete orphans that are cluster-scoped, or in a namespace that the manifests do not use."""
    allow_mass_delete: bool = False
    """Prune even if three or more objects go, and they are over half of the environment."""
    uids: Annotated[list[Token], Field(max_length=MAX_OBJECTS)] | None = None
    """Delete no orphans but these: the ones that a dry run has shown."""
    as_of: Annotated[int, Field(ge=0)] | None = None
    """Copied from the `details` of that dry run. The request is refused if other manifests have come in since."""


class ApplyParams(PruneParams):
    """The `params` of `environment.apply`."""

    force: bool = False
    """Take over fields that another manager has set."""
    prune: bool = False
    """Prune once every object is applied."""


class Environments(FeatureSection):
    """Lets senders apply and prune Tanka environments."""

    feature_name: ClassVar[str] = "tanka"
    actions: ClassVar[Mapping[str, Action]] = {
        "environment.apply": Action(kind="Environment", params=ApplyParams, namespaced=False, request=True),
        "environment.prune": Action(kind="Environment", params=PruneParams, namespaced=False, request=True),
    }

    clusters: Clusters = Field(default=["default"])
    """The names or patterns of the clusters on which environments may be applied and pruned."""
    namespaces: Namespaces | None = None
    """The names or patterns of the namespaces that may be touched, as Namespace objects too. By default, all may."""
    cluster_kinds: list[Kind] | None = None
    """The cluster-scoped kinds that may be touched. By default all may, but only Namespace if `namespaces` is set."""
