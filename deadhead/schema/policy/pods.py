"""The `pods` section, and the `params` of `pods.collect`."""

from typing import Annotated

from pydantic import Field

from deadhead.base.times import MINUTE
from deadhead.schema.fields import (
    BATCH_SIZE,
    Clusters,
    Name,
    Namespace,
    Period,
    Strict,
)
from deadhead.schema.policy.section import Section


class Pods(Section):
    clusters: Clusters = Field(default=["default"])
    stuck_after: Period = 5 * MINUTE


class PodName(Strict):
    namespace: Namespace
    name: Name


class CollectParams(Strict):
    pods: Annotated[list[PodName], Field(min_length=1, max_length=BATCH_SIZE)] | None = None
    """Look at just these pods, in one job."""
