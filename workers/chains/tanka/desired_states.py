"""The desired state of an environment's job: checked again in every step, and never put over a newer one."""

from pydantic import Field

from deadhead.base.errors import InvalidInput, Refused
from deadhead.features.tanka.desired import Desired
from deadhead.kube.discovery import Discovery
from deadhead.safety.batch import Batch
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.environments import ApplyParams
from deadhead.schema.results import Outcome
from workers.engine.context import Context
from workers.engine.endings import Done

SUPERSEDED = "superseded by a newer request for this environment"


class Progress(Batch):
    applied: list[int] = Field(default=[])
    """The positions of the objects that are done, so that a later attempt goes on with the rest."""
    refused: list[int] = Field(default=[])
    """Those that are not tried again while we wait for others."""
    waiting_since: float = 0
    changed_at: float = 0
    created: int = 0
    going: list[str] | None = None
    """Once the orphans are found: their UIDs, and those of what the garbage collector will take with them."""


def options(ctx: Context[Progress]) -> ApplyParams:
    """A prune's params are a part of an apply's."""
    return ctx.params(ApplyParams)


def desired_state(ctx: Context[Progress]) -> tuple[Desired, Discovery]:
    stored, discovery = ctx.blobs.manifests.get(ctx.request.digest), ctx.cluster.discovery(fresh=True)
    try:
        return Desired.on(discovery, stored, ctx.event.name or "", switched_on(ctx.policy.environments)), discovery
    except InvalidInput as error:
        raise Refused(str(error)) from None


def stale_plan(ctx: Context[Progress]) -> Done | None:
    newest, as_of = ctx.request.newest(), options(ctx).as_of
    if as_of is None or newest.digest == ctx.request.digest or not as_of < newest.number < ctx.job.number:
        return None
    return ctx.done(
        Outcome.FAILED, "other manifests were sent for this environment since the plan was made: plan again"
    )
