"""shoot.retire: check, route, stage, have the shoot deleted, and wait until it is gone.

check ─> route ─> stage ─┬─> confirm ─────> delete ─┬─> wait     directly
                         └─> deprovision ─> poll ───┘            through Kyma
"""

from dataclasses import replace

from deadhead.base.errors import Conflict, Gone, Permanent
from deadhead.base.times import format_time, parse_time
from deadhead.features.shoots import rules
from deadhead.features.shoots.gardener import key_rotation
from deadhead.features.shoots.kyma.marks import outline
from deadhead.features.shoots.kyma.records import Phase
from deadhead.features.shoots.stages import HIBERNATED_AT, current_stage
from deadhead.kube.objects import SHOOT, annotations, proves_gone, terminating
from deadhead.ledger.queue.job import State
from deadhead.safety.decision import Stage
from deadhead.safety.marks import WARNED_FOR
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome, Verdict
from workers.chains.shoots import kyma
from workers.chains.shoots.verdicts import (
    Retirement,
    Stale,
    decided,
    deleted,
    departed,
    judge,
    scope,
    stale_shoot,
    take_back,
)
from workers.deletion.find import leave_to_its_record
from workers.deletion.verify import not_gone_yet
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, RequeueAfter, Rest
from workers.engine.step import ends_if_denied, step
from workers.guard import WriteDenied


@step("shoot.check", Retirement)
@ends_if_denied
def check(ctx: Context[Retirement]) -> Next:
    if not ctx.event.name:
        return _sweep(ctx)
    if isinstance(shoot := kyma.shoot_or_outline(ctx), Done):
        return shoot
    if (work := kyma.recall(ctx)) and not work.having(Phase.NEW, Phase.FAILED):
        return Continue(poll)
    if ctx.guard.dry_run and (decision := scope(ctx).decide(ctx.decider, ctx.cluster, shoot)):
        ctx.guard.check(ctx.cluster, decision)  # In a dry run this always ends the step, with what would happen.
    leaving = terminating(shoot) and not work
    if not (leaving and ctx.data.asked) and isinstance(kept := judge(ctx, shoot), Rest):
        return kept
    ctx.data.shoot = outline(shoot)
    if leaving:
        return Continue(wait)
    return kyma.choose_route(ctx) if _no_one_to_ask(ctx) else Continue()


@step("shoot.route", Retirement)
@ends_if_denied
def route(ctx: Context[Retirement]) -> Next:
    return kyma.choose_route(ctx)


@step("shoot.stage", Retirement)
@ends_if_denied
def stage(ctx: Context[Retirement]) -> Next:
    if isinstance(found := stale_shoot(ctx), Rest):
        return found
    shoot, why = found
    if terminating(shoot):
        return Continue(wait)
    if not (current := current_stage(shoot, why, ctx.now())):
        return Continue()
    if current.changes:
        if ctx.job.progress.refused and ctx.data.refusal:
            raise Permanent(ctx.data.refusal)
        if "spec" in current.changes and (busy := key_rotation(shoot, ctx.now())):
            return ctx.kept(shoot, busy)
        why = replace(why, reason=ctx.data.kyma.explain(why.reason)) if ctx.data.kyma else why
        if isinstance(decision := decided(ctx, shoot, why, Stage(current.name)), Rest):
            return decision
        ctx.data.staging = True  # A patch whose answer is lost may have worked.
        if kept := kyma.begin_stage(ctx, decision, current.changes):
            return kept
    if ctx.data.staging or ctx.job.progress.crashes:
        told = replace(current.keeps(why), warn_for=why.warn_for if current.name == "warn" else 0)
        told = ctx.decider.on_schedule(ctx.event.action, ctx.cluster, told)
        warning = ctx.guard.notices.draft(ctx.cluster, ctx.decide(shoot, why, Stage.WARN), current.topic, told)
        ctx.guard.notices.given.append(warning)
    # The shoot was read before its stage was written on it.
    marks = annotations(shoot) | {WARNED_FOR: format_time(current.deletion_at)}
    return ctx.kept(shoot | {"metadata": shoot["metadata"] | {"annotations": marks}}, current.keeps(why))


@step("shoot.confirm", Retirement)
@ends_if_denied
def confirm(ctx: Context[Retirement]) -> Next:
    return found if isinstance(found := _confirmed_shoot(ctx), Rest) else Continue()


@step("shoot.delete", Retirement, backoff="2s")
@ends_if_denied
def delete(ctx: Context[Retirement]) -> Next:
    if isinstance(found := _confirmed_shoot(ctx), Rest):
        return found
    shoot, why = found
    if terminating(shoot):
        return Continue()
    if isinstance(decision := decided(ctx, shoot, why), Rest):
        return decision
    asked_before, ctx.data.asked = ctx.data.asked, True  # A call that times out may have worked.
    try:
        reply = ctx.guard.delete(ctx.cluster, SHOOT, decision)
    except (Conflict, Gone, Permanent, WriteDenied) as refusal:
        ctx.data.asked = asked_before
        if isinstance(refusal, WriteDenied):
            take_back(ctx, shoot, Verdict(False, "shoot.withheld", str(refusal)), stages=False)
        if rules.DUAL_APPROVAL_REFUSAL not in str(refusal):
            raise
        command = f"kubectl delete shoot {ctx.event.name} -n {ctx.event.namespace}"
        reason = f"confirmed; dual approval applies, so a second person must run `{command}`"
        return ctx.denied(WriteDenied(ctx.result(shoot, Outcome.HELD, reason, why), decision))
    return deleted(ctx) if proves_gone(reply, shoot["metadata"]["uid"]) else Continue()


@step("shoot.deprovision", Retirement, backoff="2s")
@ends_if_denied
def deprovision(ctx: Context[Retirement]) -> Next:
    return kyma.ask(ctx)


@step("shoot.poll", Retirement, attempts=20, backoff="2s", observes=True)
def poll(ctx: Context[Retirement]) -> Next:
    if isinstance(work := kyma.follow(ctx), Continue | Rest):
        return work
    if not work.having(Phase.NEW, Phase.RUNNING):
        raise Permanent(work.describe(Phase.FAILED))
    return _not_gone_yet(ctx, work.since, work.describe(Phase.NEW, Phase.RUNNING, Phase.FAILED))


@step("shoot.wait", Retirement, attempts=20, backoff="2s", observes=True)
def wait(ctx: Context[Retirement]) -> Next:
    ctx.data.asked = True
    if isinstance(shoot := departed(ctx, ctx.read(SHOOT)), Done):
        return shoot
    ctx.data.since = parse_time(shoot["metadata"].get("deletionTimestamp")) or ctx.data.since or ctx.now()
    return _not_gone_yet(ctx, ctx.data.since, rules.describe_deletion(shoot), hopeless=rules.deletion_failed(shoot))


@step("shoot.withdraw", Retirement)
@ends_if_denied
def withdraw(ctx: Context[Retirement]) -> Next:
    """A job that only ran out of attempts keeps its stages. A parked one keeps its approval, as it may be retried."""
    shoot = ctx.cluster.get(SHOOT, ctx.event.namespace, ctx.event.name or "")
    if shoot and ctx.event.uid in (None, shoot["metadata"]["uid"]):
        for_good, why = (
            ctx.job.progress.closing is not State.PARKED,
            Verdict(False, f"job.{ctx.job.progress.closing}", ctx.job.summary.reason),
        )
        if ctx.job.progress.refused and HIBERNATED_AT in annotations(shoot):
            ctx.data.refusal = f"{why.reason}; its stages are taken back, and `deadhead retry` starts them again"
        if busy := take_back(ctx, shoot, why, stages=for_good or ctx.job.progress.refused):
            return RequeueAfter(problem=busy.reason)
        if for_good and not ctx.guard.dry_run:
            ctx.recorder.rescued(shoot)
            if (work := kyma.recall(ctx)) and work.finished:
                kyma.forget(ctx, work)
    return Done()


def _no_one_to_ask(ctx: Context[Retirement]) -> bool:
    """Then choosing the route needs no task of its own."""
    return not switched_on(ctx.policy.shoots).kyma


def _unstaged(ctx: Context[Retirement]) -> bool:
    return not ctx.data.staged or bool(kyma.recall(ctx))


RETIRE = Chain(
    "shoot.retire",
    check.may_branch(poll, wait),
    route.skip_if(_no_one_to_ask),
    stage.skip_if(_unstaged).may_branch(wait),
    confirm.skip_if(lambda ctx: ctx.data.kyma),
    delete.skip_if(lambda ctx: ctx.data.kyma),
    deprovision.skip_if(lambda ctx: not ctx.data.kyma),
    poll.skip_if(lambda ctx: not ctx.data.kyma),
    wait,
    undo=withdraw,
)


def _not_gone_yet(ctx: Context[Retirement], since: float, words: str, hopeless: bool = False) -> Next:
    patience = 0 if hopeless else switched_on(ctx.policy.shoots).stuck_after
    outcome = not_gone_yet(ctx, ctx.job.result(Outcome.DELETING, ""), since, patience, words)
    return Done() if ctx.guard.dry_run else outcome


def _confirmed_shoot(ctx: Context[Retirement]) -> Stale | Rest:
    found = stale_shoot(ctx)
    if isinstance(found, Rest) or terminating(found.shoot) or rules.confirmed(found.shoot):
        return found
    shoot, why = found
    if isinstance(decision := decided(ctx, shoot, why), Rest):
        return decision
    return Stale(ctx.guard.prepare(ctx.cluster, SHOOT, decision, rules.confirmation(shoot), "confirm"), why)


def _sweep(ctx: Context[Retirement]) -> Next:
    """Each stale shoot gets a job of its own, as one may take an hour and fail by itself."""
    shoots, listed = scope(ctx), set()
    with ctx.recorder.sweeping(shoots, ctx.event.namespace):
        for shoot in shoots.objects(ctx.cluster, ctx.event.namespace):
            listed.add(shoot["metadata"]["uid"])
            if (verdict := ctx.judge(shoots, shoot)) and not verdict.delete and not rules.bears_our_marks(shoot):
                leave_to_its_record(ctx, shoot, verdict)
            else:
                ctx.children.start(shoots.event(ctx.job.cluster, shoot))
    for event in kyma.left_behind(ctx, listed):
        ctx.children.start(event)
    return Done()
