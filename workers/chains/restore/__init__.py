"""The chain of `object.restore`: recreates deleted objects from their backups, and never overwrites an object.

Its one step goes over the objects twice. It first creates them, in an order in which each finds what it needs. It then
gives them back their owner references, which need the new UIDs. One object's failure stops no other: a failure that may
pass is tried a few more times, after all the other objects have had their turn.

| Module | Says |
|---|---|
| `plan` | Which objects come back, and in which order |
| `manifests` | What of a saved object its author wrote |
| `creation` | Whether one object is created, and how a dry run finds that out |
| `claims` | Which volume a claim gets |
| `ownership` | Who owns the new object and its fields |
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
    retries: int = 0
    """How many of `RETRY_DELAYS` have been used."""


@step("object.restore", RestoreData)
def restore(ctx: Context[RestoreData]) -> Next:
    """Recreate the objects whose backups the event names, and report a result for each."""
    data = ctx.data
    plan = Plan(ctx, data.holders)
    try:
        failures = _create_all(ctx, plan)
        if failures:
            data.retries += 1
            return RequeueAfter(RETRY_DELAYS[data.retries - 1], problem=failures[0])
        _hand_back_all(ctx, plan)
    except WriteDenied as denial:
        return ctx.end_as_denied(_as_queued(ctx, denial))
    return Done()


RESTORE = Chain("object.restore", restore)


def _create_all(ctx: Context[RestoreData], plan: Plan) -> list[str]:
    """Create each object that has had no result yet. Return the reasons of those that are to be tried again."""
    data = ctx.data
    creator = Creator(ctx, plan, data.holders, is_a_retry=data.retries > 0)
    may_retry = data.retries < len(RETRY_DELAYS) and not ctx.guard.dry_run
    settled = {*data.done, *data.created}
    failures = []
    for item in plan.items:
        if item.uid in settled:
            continue
        creation = _create(plan, creator, item)
        if creation.may_pass and may_retry:
            failures.append(creation.reason)
            continue
        if creation.new_uid:
            data.created[item.uid] = _Created(uid=creation.new_uid, reason=creation.reason)
        else:
            data.done.append(item.uid)
        ctx.report(item.saved.outline(), creation.outcome, creation.reason)
    return failures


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
