"""What the steps of an environment's job share: their data, the request's params, and its desired state.

The desired state is checked again in every step that acts on it, and is never put over a newer one.
"""

from pydantic import Field

from deadhead.base.errors import InvalidInput, InvalidRequest
from deadhead.features.tanka.desired import DesiredState
from deadhead.kube.discovery import Discovery
from deadhead.safety.batch import Batch
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.environments import ApplyParams
from deadhead.schema.results import Outcome
from workers.engine.context import Context
from workers.engine.endings import Done

SUPERSEDED = "superseded by a newer request for this environment"


class EnvironmentData(Batch):
    """What the steps of an apply or a prune leave for each other, and for their own next round."""

    applied: list[int] = Field(default=[])
    """The positions in the desired state of the objects that are done, so that a later round goes on with the rest."""
    refused: list[int] = Field(default=[])
    """The positions of the objects that are refused for good. They are skipped while the apply waits for others."""
    waiting_since: float = 0
    """When the apply began to wait for a CRD to be served, or 0 if it does not wait for one."""
    changed_at: float = 0
    """When the apply last created or changed an object."""
    created: int = 0
    """How many objects the apply has created. The check for a mass deletion leaves them out."""
    going: list[str] | None = None
    """The search's `OrphanFinder.going_uids`. It is None until the orphans are found."""


def request_params(ctx: Context[EnvironmentData]) -> ApplyParams:
    """Return the params of either action. Those of a prune are a subset of an apply's."""
    return ctx.params(ApplyParams)


def load_desired_state(ctx: Context[EnvironmentData]) -> tuple[DesiredState, Discovery]:
    """Load the request's manifests, and check them against the present policy and a fresh discovery."""
    stored = ctx.manifests.get(ctx.request.digest)
    discovery = ctx.cluster.discovery(fresh=True)
    try:
        desired = DesiredState.resolve(discovery, stored, ctx.event.name or "", switched_on(ctx.policy.environments))
    except InvalidInput as error:
        raise InvalidRequest(str(error)) from None
    return desired, discovery


def fail_if_plan_is_stale(ctx: Context[EnvironmentData]) -> Done | None:
    """End the job if other manifests were acted on between its sender's dry run and this request.

    Requests are numbered as they arrive, and `params.asOf` is the number of the dry run.
    """
    newest = ctx.request.newest()
    plan_number = request_params(ctx).as_of
    if plan_number is None or newest.digest == ctx.request.digest:
        return None
    if not plan_number < newest.number < ctx.job.number:
        return None
    reason = "other manifests were sent for this environment since the plan was made: plan again"
    return ctx.done(Outcome.FAILED, reason)
