"""The chain of `object.restore`: recreates deleted objects from their backups, and never overwrites an object.

Its one step goes over the objects twice. It first creates them, in an order in which each finds what it needs. It then
gives them back their owner references, which need the new UIDs. One object's failure stops no other. A failure that may
pass is tried a few more times. Workloads wait for those tries of a Secret or a claim, or they would make an empty one.

| Module | Says |
|---|---|
| `plan` | Which objects come back, and in which order |
| `manifests` | What of a saved object its author wrote |
| `creation` | Whether one object is created, and how a dry run finds that out |
| `claims` | Which volume a claim gets |
| `ownership` | Who owns the new object and its fields |
| `releases` | Whether a later Helm release has taken the name |
| `refusals` | What a person can do about a refusal |
"""

from dataclasses import replace

from pydantic import BaseModel, Field

from deadhead.base.errors import Conflict, Gone, NoAnswer, Permanent, Transient
from deadhead.kube.objects import Obj
from deadhead.schema.fields import StepData
from deadhead.schema.results import Outcome
from workers.chains.restore.creation import Creation, Creator
from workers.chains.restore.ownership import current_references, hand_back
from workers.chains.restore.plan import Item, Plan
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Done, Next, RequeueAfter
from workers.engine.step import step
from workers.guard import WriteDenied

RETRY_DELAYS = (1, 2, 4)
"""The seconds before each further try of the objects whose failure may pass."""


class _Created(BaseModel):
    """An object that this restore has made."""

    uid: str
    reason: str


class RestoreData(StepData):
    """What one run of the step leaves for the next. Objects are named by their former UIDs."""

    created: dict[str, _Created] = Field(default={})
    done: list[str] = Field(default=[])
    """The objects that have their final result."""
    holders: list[tuple[str, str]] = Field(default=[])
    """The kind and the name of each Namespace and CRD among those that were created."""
    failed_tries: dict[str, int] = Field(default={})
    """How often each object has failed in a way that may pass."""


@step("object.restore", RestoreData)
def restore(ctx: Context[RestoreData]) -> Next:
    """Recreate the objects whose backups the event names, and report a result for each."""
    data = ctx.data
    plan = Plan(ctx, data.holders)
    try:
        if retry := _create_all(ctx, plan):
            return retry
        _hand_back_all(ctx, plan)
    except WriteDenied as denial:
        return ctx.end_as_denied(_as_queued(ctx, denial))
    return Done()


RESTORE = Chain("object.restore", restore)


def _create_all(ctx: Context[RestoreData], plan: Plan) -> RequeueAfter | None:
    """Create each object that has had no result yet. If some are to be tried again, return the step's ending."""
    data = ctx.data
    creator = Creator(ctx, plan, data.holders, tried_before=set(data.failed_tries))
    settled = {*data.done, *data.created}
    retry = None
    has_to_wait_for_data = False
    for item in plan.items:
        if item.uid in settled:
            continue
        if has_to_wait_for_data and not item.comes_before_workloads:
            break
        creation = _create(plan, creator, item)
        failed_tries = data.failed_tries.get(item.uid, 0)
        if creation.may_pass and failed_tries < len(RETRY_DELAYS) and not ctx.guard.dry_run:
            data.failed_tries[item.uid] = failed_tries + 1
            retry = retry or RequeueAfter(RETRY_DELAYS[failed_tries], problem=creation.reason)
            has_to_wait_for_data = item.comes_before_workloads
            continue
        if creation.new_uid:
            data.created[item.uid] = _Created(uid=creation.new_uid, reason=creation.reason)
        else:
            data.done.append(item.uid)
        ctx.report(item.saved.outline(), creation.outcome, creation.reason)
    return retry


def _create(plan: Plan, creator: Creator, item: Item) -> Creation:
    try:
        return creator.create(item, plan.open(item))
    except NoAnswer:
        raise  # The cluster itself is away, so the whole step is retried.
    except (Permanent, Transient) as error:
        return Creation(Outcome.FAILED, str(error), may_pass=isinstance(error, Transient))


def _hand_back_all(ctx: Context[RestoreData], plan: Plan) -> None:
    """Give each created object its owner references and field managers, and report its final result."""
    data = ctx.data
    new_uids = {former_uid: created.uid for former_uid, created in data.created.items()}
    done = set(data.done)
    for item in plan.items:
        created = data.created.get(item.uid)
        if not created or item.uid in done:
            continue
        try:
            differences = _hand_back(ctx, plan.open(item), created.uid, new_uids)
        except NoAnswer:
            raise
        except (Permanent, Transient, Conflict, Gone) as error:
            differences = [f"it could not be handed back to its owning objects and field managers: {error}"]
        reason = "; ".join([created.reason, *differences])
        ctx.report(item.saved.outline(), Outcome.DONE, f"dry run: would be {reason}" if ctx.guard.dry_run else reason)
        data.done.append(item.uid)


def _hand_back(ctx: Context[RestoreData], saved: Obj, new_uid: str, new_uids: dict[str, str]) -> list[str]:
    references, differences = current_references(ctx, saved, new_uids)
    if not ctx.guard.dry_run:
        hand_back(ctx, saved, new_uid, references)
    return differences


def _as_queued(ctx: Context[RestoreData], denial: WriteDenied) -> WriteDenied:
    """Word a hold as being about the whole restore, which has not been refused and goes on by itself."""
    is_a_pause = not denial.retry_in and not denial.interrupted
    reason = f"queued until the pause ends: {denial}" if is_a_pause else f"queued: {denial}"
    return replace(denial, result=ctx.job.result(Outcome.HELD, reason))
