"""The `environments` section, and the `params` of `environment.apply` and `environment.prune`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

from pydantic import Field

from deadhead.schema.fields import Clusters, Digest, Kind, Namespaces, Strict, Token
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.registration import FeatureSection

MAX_OBJECTS = 20_000


class PruneParams(Strict):
    manifests: Digest
    everywhere: bool = False
    """Also delete orphans that are cluster-scoped, or in a namespace that the manifests do not use."""
    allow_mass_delete: bool = False
    uids: Annotated[list[Token], Field(max_length=MAX_OBJECTS)] | None = None
    """Delete no orphans but these: the ones that a dry run has shown."""
    as_of: Annotated[int, Field(ge=0)] | None = None
    """From the `details` of that dry run. The request is refused if other manifests have come in since."""


class ApplyParams(PruneParams):
    force: bool = False
    """Take over fields that another manager has set."""
    prune: bool = False
    """Prune once every object is applied."""


class Environments(FeatureSection):
    feature_name: ClassVar[str] = "tanka"
    actions: ClassVar[Mapping[str, Action]] = {
        "environment.apply": Action(kind="Environment", params=ApplyParams, namespaced=False, request=True),
        "environment.prune": Action(kind="Environment", params=PruneParams, namespaced=False, request=True),
    }

    clusters: Clusters = Field(default=["default"])
    namespaces: Namespaces | None = None
    cluster_kinds: list[Kind] | None = None
