"""What every step of shoot.retire does first: read the shoot and decide again, taking back our marks if it stays."""

from dataclasses import replace
from typing import NamedTuple

from pydantic import Field

from deadhead.features import shoots
from deadhead.features.shoots.gardener import migration
from deadhead.features.shoots.kyma.marks import routing
from deadhead.features.shoots.kyma.records import Deprovisioning
from deadhead.features.shoots.rules import withdrawal
from deadhead.features.shoots.stages import staged, unstaging
from deadhead.kube.objects import SHOOT, Obj, terminating
from deadhead.safety.decision import Decision, Stage, State
from deadhead.safety.protection import REJECTED_RULE
from deadhead.safety.scope import Scope
from deadhead.schema.fields import StepData
from deadhead.schema.policy.shoots import RetireParams
from deadhead.schema.results import Outcome, Verdict
from workers.engine.context import Context
from workers.engine.endings import Done, Rest

VANISHED = "gone"
"""The resourceVersion of a shoot of which only the outline is left."""


class Retirement(StepData):
    shoot: Obj = Field(default={})
    """Its outline, as it was when its route was chosen."""
    kyma: Deprovisioning | None = None
    """What to deprovision, or None for the direct route."""
    why: str = "seen gone"
    rule: str = ""
    """The one by which it is stale, and which has chosen its stages."""
    staged: bool = True
    """Whether the rules that match call for a warning or a hibernation."""
    staging: bool = False
    """A stage has been begun, and is still to be announced."""
    refusal: str = ""
    """Why its stages were taken back. They do not start again until someone asks for this very shoot."""
    asked: bool | None = None
    since: float | None = None


class Stale(NamedTuple):
    shoot: Obj
    why: Verdict


def scope(ctx: Context[Retirement]) -> Scope:
    return shoots.scope(ctx.snapshot, ctx.params(RetireParams).now)


def stale_shoot(ctx: Context[Retirement]) -> Stale | Rest:
    """The shoot and why it must go, once it has a route. Done if it need not go, or not that way."""
    found = judge(ctx, departed(ctx, ctx.read(SHOOT)))
    return found if isinstance(found, Rest) else rerouted(ctx, found.shoot) or found


def judge(ctx: Context[Retirement], shoot: Obj | Done) -> Stale | Rest:
    if isinstance(shoot, Done):
        return shoot
    verdict, named = ctx.judge(scope(ctx), shoot), ctx.policy.rule_named
    by_rules = ctx.data.rule and ctx.policy.shoots and ctx.policy.shoots.rules
    if by_rules and shoot["metadata"].get("resourceVersion") == VANISHED:  # No `when` can read it now.
        verdict = ctx.decider.unless_objected_to(ctx.cluster, shoot, Verdict(True, ctx.data.rule, ctx.data.why))
    assert verdict, "every shoot gets a verdict"
    if verdict.blocker:  # Nothing has shown that it is to stay, so its stages go on.
        take_back(ctx, shoot, verdict, stages=False)
        return ctx.kept(shoot, verdict)
    if not verdict.delete:
        return spare(ctx, shoot, verdict)
    if not terminating(shoot) and (busy := migration(shoot, ctx.now())):
        take_back(ctx, shoot, busy, stages=False)
        return ctx.kept(shoot, busy)
    other_terms = named(verdict.rule) is not named(ctx.data.rule) or (staged(verdict) and not ctx.data.staged)
    if ctx.job.progress.step and other_terms and not terminating(shoot):
        changed = Verdict(False, "shoot.changed", "another rule has just come to match it", ctx.now() + 1)
        take_back(ctx, shoot, changed, stages=False)
        return ctx.kept(shoot, changed)
    ctx.data.why, ctx.data.rule = verdict.reason, verdict.rule
    ctx.data.staged = staged(verdict)
    return Stale(shoot, verdict)


def decided(ctx: Context[Retirement], shoot: Obj, why: Verdict, stage: Stage = Stage.DELETE) -> Decision | Rest:
    """Get the decision on a stale shoot. If what covers it or goes with it keeps it, take back our marks."""
    decision = ctx.decide(shoot, why, stage)
    if decision.state is not State.KEPT or ctx.guard.in_dry_run(ctx.cluster, why):
        return decision
    kept = decision.verdict
    if kept.rule == why.rule:  # It only waits for the time that was announced.
        take_back(ctx, shoot, kept, stages=False)
        return ctx.kept(shoot, kept)
    if kept.rule != REJECTED_RULE:
        ctx.recorder.rescued(shoot)
    return spare(ctx, shoot, kept)


def rerouted(ctx: Context[Retirement], shoot: Obj) -> Rest | None:
    """The job starts again if what chose its route has changed."""
    if routing(shoot) == routing(ctx.data.shoot) or terminating(shoot):
        return None
    why = Verdict(False, "kyma.changed", "its runtime id or account has just changed", ctx.now() + 1)
    take_back(ctx, shoot, why, stages=False)
    return ctx.kept(shoot, why)


def spare(ctx: Context[Retirement], shoot: Obj | Done, why: Verdict) -> Rest:
    """Leaves the shoot as it was before we touched it."""
    if isinstance(shoot, Done):
        return shoot
    if busy := take_back(ctx, shoot, why, stages=True):
        why = replace(busy, reason=f"{why.reason}; {busy.reason}")
    return ctx.kept(shoot, why)


def departed(ctx: Context[Retirement], shoot: Obj | Done) -> Obj | Done:
    """Once we have asked for its deletion, a shoot that is no longer there counts as deleted."""
    ours = isinstance(shoot, Done) and (
        ctx.data.asked or ctx.guard.deleted_unanswered(ctx.event.uid or ctx.job.memory.uid)
    )
    return deleted(ctx) if ours else shoot


def deleted(ctx: Context[Retirement]) -> Done:
    return Done(ctx.job.result(Outcome.DELETED, ctx.data.why).model_copy(update={"rule": ctx.data.rule or None}))


def take_back(ctx: Context[Retirement], shoot: Obj, why: Verdict, *, stages: bool) -> Verdict | None:
    """Withdraws our confirmation and, with `stages`, our warning and hibernation. Says why, if that must wait."""
    if terminating(shoot) or ctx.guard.dry_run:
        return None
    if changes := withdrawal(shoot):
        shoot = ctx.guard.undo(ctx.cluster, SHOOT, shoot, changes, "withdraw", why)
    if stages and (changes := unstaging(shoot, ctx.policy.shoots, ctx.now())):
        if "spec" in changes and (busy := migration(shoot, ctx.now())):
            return replace(busy, reason=f"still hibernated: {busy.reason}")
        ctx.guard.undo(ctx.cluster, SHOOT, shoot, changes, "unstage", why)
    return None
