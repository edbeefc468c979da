"""environment.apply and environment.prune: make a cluster match what Tanka has rendered."""

from collections.abc import Callable

from deadhead.base.errors import Refused
from deadhead.features.tanka.pruning import STUCK_AFTER
from deadhead.schema.results import Outcome
from workers.chains.tanka.applying import apply_all, preview, unapplied
from workers.chains.tanka.desired_states import SUPERSEDED, Progress, desired_state, options, stale_plan
from workers.chains.tanka.pruning import Pruning
from workers.deletion import nothing_leaving, nothing_to_delete
from workers.deletion.verify import await_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next
from workers.engine.step import step


def _explains_a_refusal(work: Callable[[Context[Progress]], Next]) -> Callable[[Context[Progress]], Next]:
    """Tell the sender that its request is wrong in itself. A real one is parked, and a dry run only says so."""

    def run(ctx: Context[Progress]) -> Next:
        try:
            return work(ctx)
        except Refused as refusal:
            ctx.findings.details["refused"] = str(refusal)
            if ctx.guard.dry_run:
                return ctx.done(Outcome.FAILED, str(refusal))
            raise

    return run


@step("environment.apply", Progress, attempts=6)
@_explains_a_refusal
def apply(ctx: Context[Progress]) -> Next:
    desired, _ = desired_state(ctx)
    if ctx.guard.dry_run:
        return preview(ctx, desired)
    if ctx.request.superseded(deleting=False):
        for wanted in unapplied(ctx, desired).values():
            ctx.report(wanted.manifest, Outcome.KEPT, f"not applied: {SUPERSEDED}")
        return _give_way(ctx)
    if refusal := stale_plan(ctx):
        return refusal
    ctx.request.claim()
    return apply_all(ctx, desired)


@step("environment.find", Progress, attempts=6)
@_explains_a_refusal
def find(ctx: Context[Progress]) -> Next:
    pruning = Pruning(ctx)
    if ctx.guard.dry_run:
        return pruning.show(pruning.find())
    if ctx.request.superseded(deleting=True):
        return _give_way(ctx)
    if refusal := stale_plan(ctx):
        return refusal
    # A later pass goes on with what the first has found, so it deletes nothing that was not shown.
    if ctx.data.going is None:
        ctx.data.candidates = pruning.find()
        ctx.request.claim()
        ctx.data.going = sorted(pruning.orphans.going)
    return Continue()


@step("environment.delete", Progress)
@_explains_a_refusal
def delete(ctx: Context[Progress]) -> Next:
    return Pruning(ctx).delete()


@step("environment.verify", Progress, observes=True)
def verify(ctx: Context[Progress]) -> Next:
    return await_gone(ctx, STUCK_AFTER)


_REMOVAL = delete.skip_if(nothing_to_delete), verify.skip_if(nothing_leaving)
APPLY = Chain("environment.apply", apply, find.skip_if(lambda ctx: not options(ctx).prune), *_REMOVAL)
PRUNE = Chain("environment.prune", find, *_REMOVAL)


def _give_way(ctx: Context[Progress]) -> Next:
    for candidate in ctx.data.candidates:
        ctx.report(candidate.obj, Outcome.KEPT, SUPERSEDED)
    ctx.data.candidates = []
    ctx.findings.add(ctx.job.result(Outcome.KEPT, SUPERSEDED))
    return Continue() if ctx.data.leaving else Done()
