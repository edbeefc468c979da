"""The `ttl` section of the policy."""

from pydantic import Field

from deadhead.schema import Clusters, Strict


class Ttl(Strict):
    clusters: Clusters = Field(default=["default"])
