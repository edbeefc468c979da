"""seed.care: check a seed's health, patch its condition, collect its dead pods, and do so again after the period.

A step whose attempts are used up reports that and lets the cycle go on, so a seed's job is never parked.
"""

import math

from deadhead.base.errors import InvalidInput, Permanent, Transient, retry_on_conflict
from deadhead.features.seeds.conditions import SEED, condition_patch, grace_ends, next_condition
from deadhead.features.seeds.health import MEMBER_TIMEOUT, Health, check_health
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import POD
from deadhead.schema.events import Event
from deadhead.schema.fields import StepData
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.seeds import CareParams
from deadhead.schema.results import Outcome, Verdict
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next
from workers.engine.step import Step, step
from workers.guard import WriteDenied

_FAILURES = (Transient, Permanent, InvalidInput)


class Care(StepData):
    health: Health = Health("Unknown", "", "")
    grace_ends: float | None = None


@step("seed.check", Care, attempts=4)
def check(ctx: Context[Care]) -> Next:
    settings = switched_on(ctx.policy.seeds)
    if not ctx.event.name:
        for name in settings.members:
            ctx.children.start(Event(action="seed.care", cluster=ctx.job.cluster, name=name, params=ctx.event.params))
        return Done()
    if ctx.event.name not in settings.members:
        return ctx.done(Outcome.KEPT, "it is not in seeds.members")
    try:
        if isinstance(seed := ctx.read(SEED, metadata_only=True), Done):
            return seed
    except _FAILURES as error:
        _retry_or_report(ctx, check, error)
        return _come_back(ctx)
    ctx.data.health = check_health(_member(ctx), settings.namespaces)
    return Continue()


@step("seed.patch", Care, attempts=3, backoff="500ms")
def patch(ctx: Context[Care]) -> Next:
    try:
        return retry_on_conflict(lambda _: _patch(ctx))
    except WriteDenied as denial:
        ctx.findings.add(denial.result)
    except _FAILURES as error:
        _retry_or_report(ctx, patch, error)
    return Continue()


@step("seed.collect", Care)
def collect(ctx: Context[Care]) -> Next:
    member, health = _member(ctx), ctx.data.health
    if health.status == "Unknown":
        ctx.findings.errors.append(f"seed {ctx.event.name}: {health.message}")
    if not ctx.params(CareParams).health_only and (health.status != "Unknown" or _answers(member)):
        ctx.children.start(Event(action="pods.collect", cluster=member.name))
    return _come_back(ctx)


CARE = Chain("seed.care", check, patch, collect)


def _patch(ctx: Context[Care]) -> Next:
    settings, health = switched_on(ctx.policy.seeds), ctx.data.health
    if isinstance(seed := ctx.read(SEED), Done):
        return seed
    new = next_condition(seed, settings.condition_type, health, settings.threshold, ctx.now())
    summary = f"{new['type']} is {new['status']} ({new['reason']}): {new['message']}"
    summary += health.source and f" [{health.source}]"
    if changes := condition_patch(seed, new):
        ctx.guard.patch(ctx.cluster, SEED, seed, changes, Verdict(False, "seed.health", summary), "status")
    if new["status"] == "Progressing":
        ctx.data.grace_ends = grace_ends(seed, new, settings.threshold)
    ctx.report(seed, Outcome.DONE, summary)
    return Continue()


def _come_back(ctx: Context[Care]) -> Done:
    """A seed has one periodic job. Any other, such as one for a UID, runs once and leaves the rest to that one."""
    until = min(ctx.now() + switched_on(ctx.policy.seeds).sync_period, ctx.data.grace_ends or math.inf)
    periodic = Event(action="seed.care", cluster=ctx.job.cluster, name=ctx.event.name)
    if ctx.event == periodic:
        return Done(until=until)
    if not ctx.params(CareParams).health_only:
        ctx.children.start_later(periodic, until, ctx.job.result(Outcome.KEPT, "waiting for the next period"))
    return Done()


def _retry_or_report(ctx: Context[Care], failed: Step[Care], error: Exception) -> None:
    if isinstance(error, Transient) and failed.delay(ctx.policy, ctx.job.progress.attempts + 1) is not None:
        raise error
    ctx.findings.add(ctx.job.result(Outcome.FAILED, str(error)))


def _answers(member: Cluster) -> bool:
    """A collection on a cluster that is down would only keep a command waiting. The next period tries again."""
    try:
        member.read(POD.path(), {"limit": 1}, timeout=MEMBER_TIMEOUT)
    except _FAILURES:
        return False
    return True


def _member(ctx: Context[Care]) -> Cluster:
    name = switched_on(ctx.policy.seeds).members[ctx.event.name or ""]
    return ctx.snapshot.clusters.get(name) or Cluster.absent(name)
