"""The chains `environment.apply` and `environment.prune`, which make a cluster match what Tanka has rendered.

A prune has three steps: find the orphans, delete them, and verify that they are gone. An apply has one step of its own,
and with `params.prune` goes on with those three. So nothing is pruned unless every object was applied.

This module has the steps. `applying` and `pruning` do their work, and `desired_states` has what they share. The rules
are in `deadhead/features/tanka/`.
"""

from collections.abc import Callable

from deadhead.base.errors import InvalidRequest
from deadhead.features.tanka.pruning import STUCK_AFTER
from deadhead.schema.results import Outcome
from workers.chains.tanka.applying import apply_all, preview_all, unapplied_objects
from workers.chains.tanka.desired_states import (
    SUPERSEDED,
    EnvironmentData,
    fail_if_plan_is_stale,
    load_desired_state,
    request_params,
)
from workers.chains.tanka.pruning import Pruner
from workers.deletion import nothing_leaving, nothing_to_delete
from workers.deletion.verify import wait_until_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next
from workers.engine.step import step

StepWork = Callable[[Context[EnvironmentData]], Next]


def _reports_refusals(work: StepWork) -> StepWork:
    """Let a step tell the sender, in the job's details, that the request is wrong in itself.

    A real request is then parked. A dry run only reports the failure and ends.
    """

    def run(ctx: Context[EnvironmentData]) -> Next:
        try:
            return work(ctx)
        except InvalidRequest as refusal:
            ctx.findings.details["refused"] = str(refusal)
            if ctx.guard.dry_run:
                return ctx.done(Outcome.FAILED, str(refusal))
            raise

    return run


@step("environment.apply", EnvironmentData, attempts=6)
@_reports_refusals
def apply(ctx: Context[EnvironmentData]) -> Next:
    """Apply the manifests, unless a newer request has acted on other ones."""
    desired, _ = load_desired_state(ctx)
    if ctx.guard.dry_run:
        return preview_all(ctx, desired)
    if ctx.request.superseded(deleting=False):
        for wanted in unapplied_objects(ctx, desired).values():
            ctx.report(wanted.manifest, Outcome.KEPT, f"not applied: {SUPERSEDED}")
        return _give_way(ctx)
    if failure := fail_if_plan_is_stale(ctx):
        return failure
    ctx.request.mark_acted_on()
    return apply_all(ctx, desired)


@step("environment.find", EnvironmentData, attempts=6)
@_reports_refusals
def find(ctx: Context[EnvironmentData]) -> Next:
    """Search for the orphans, unless a newer request has arrived. A dry run ends here."""
    pruner = Pruner(ctx)
    if ctx.guard.dry_run:
        return pruner.preview(pruner.find())
    if ctx.request.superseded(deleting=True):
        return _give_way(ctx)
    if failure := fail_if_plan_is_stale(ctx):
        return failure

    # A job that starts again goes on with what it found the first time, so it deletes nothing that was not shown.
    has_searched = ctx.data.going is not None
    if not has_searched:
        ctx.data.candidates = pruner.find()
        ctx.request.mark_acted_on()
        ctx.data.going = sorted(pruner.finder.going_uids)
    return Continue()


@step("environment.delete", EnvironmentData)
@_reports_refusals
def delete(ctx: Context[EnvironmentData]) -> Next:
    return Pruner(ctx).delete()


@step("environment.verify", EnvironmentData, only_observes=True)
def verify(ctx: Context[EnvironmentData]) -> Next:
    return wait_until_gone(ctx, STUCK_AFTER)


_REMOVAL_STEPS = (delete.skip_if(nothing_to_delete), verify.skip_if(nothing_leaving))
APPLY = Chain("environment.apply", apply, find.skip_if(lambda ctx: not request_params(ctx).prune), *_REMOVAL_STEPS)
PRUNE = Chain("environment.prune", find, *_REMOVAL_STEPS)


def _give_way(ctx: Context[EnvironmentData]) -> Next:
    """Write nothing more for a superseded request. Deletions that were already made are still followed to their end."""
    for candidate in ctx.data.candidates:
        ctx.report(candidate.obj, Outcome.KEPT, SUPERSEDED)
    ctx.data.candidates = []
    ctx.findings.add(ctx.job.result(Outcome.KEPT, SUPERSEDED))
    return Continue() if ctx.data.leaving else Done()
