"""The chain of `seed.care`: check a seed's health, patch its condition, and collect its dead pods.

The job runs on the garden cluster, which has the Seed objects. A seed's member is the cluster that the Seed describes,
and has the ManagedResources and the pods. Each seed has one periodic job, which sleeps between two cycles.

A step whose attempts are used up reports the failure and lets the cycle go on, so a seed's job is never parked.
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

_REQUEST_ERRORS = (Transient, Permanent, InvalidInput)
"""The ways in which a request to a cluster can fail, including a bad kubeconfig."""


class CareData(StepData):
    """What the steps of one cycle leave for each other."""

    health: Health = Health(status="Unknown", reason="", message="")
    """What `check` has found."""
    grace_ends: float | None = None
    """When a `Progressing` condition must turn `False`. The next cycle starts by then."""


@step("seed.check", CareData, attempts=4)
def check(ctx: Context[CareData]) -> Next:
    """Work out the named seed's health. For an event that names no seed, start a job for each seed of the policy."""
    settings = switched_on(ctx.policy.seeds)
    if not ctx.event.name:
        for name in settings.members:
            ctx.children.start(Event(action="seed.care", cluster=ctx.job.cluster, name=name, params=ctx.event.params))
        return Done()
    if ctx.event.name not in settings.members:
        return ctx.done(Outcome.KEPT, "it is not in seeds.members")

    try:
        seed = ctx.read(SEED, metadata_only=True)
    except _REQUEST_ERRORS as error:
        _retry_or_report(ctx, check, error)
        return _schedule_next_cycle(ctx)
    if isinstance(seed, Done):
        return seed
    ctx.data.health = check_health(_member_cluster(ctx), settings.namespaces)
    return Continue()


@step("seed.patch", CareData, attempts=3, backoff="500ms")
def patch(ctx: Context[CareData]) -> Next:
    """Store the health in the Seed's condition. The cycle goes on even if that is denied or fails."""
    try:
        return retry_on_conflict(lambda _: _patch_condition(ctx))
    except WriteDenied as denial:
        ctx.findings.add(denial.result)
    except _REQUEST_ERRORS as error:
        _retry_or_report(ctx, patch, error)
    return Continue()


@step("seed.collect", CareData)
def collect(ctx: Context[CareData]) -> Next:
    """Start a sweep of the member's dead pods, and end the cycle."""
    member = _member_cluster(ctx)
    health = ctx.data.health
    was_checked = health.status != "Unknown"
    if not was_checked:
        ctx.findings.errors.append(f"seed {ctx.event.name}: {health.message}")
    # A sweep of a cluster that is down would only keep a command waiting. The next cycle tries again.
    if not ctx.params(CareParams).health_only and (was_checked or _can_list_pods(member)):
        ctx.children.start(Event(action="pods.collect", cluster=member.name))
    return _schedule_next_cycle(ctx)


CARE = Chain("seed.care", check, patch, collect)


def _patch_condition(ctx: Context[CareData]) -> Next:
    """Read the Seed, and patch its condition if that has to change."""
    settings = switched_on(ctx.policy.seeds)
    health = ctx.data.health
    seed = ctx.read(SEED)
    if isinstance(seed, Done):
        return seed

    condition = next_condition(seed, settings.condition_type, health, settings.threshold, ctx.now())
    summary = f"{condition['type']} is {condition['status']} ({condition['reason']}): {condition['message']}"
    if health.source:
        summary += f" [{health.source}]"
    if changes := condition_patch(seed, condition):
        verdict = Verdict(delete=False, rule="seed.health", reason=summary)
        ctx.guard.patch(ctx.cluster, SEED, seed, changes, verdict, "status")
    if condition["status"] == "Progressing":
        ctx.data.grace_ends = grace_ends(seed, condition, settings.threshold)
    ctx.report(seed, Outcome.DONE, summary)
    return Continue()


def _schedule_next_cycle(ctx: Context[CareData]) -> Done:
    """Return the ending of a cycle, and see to it that the seed's periodic job runs the next one.

    The periodic job itself goes to sleep. Any other job, such as one for a UID, runs once only.
    """
    sync_period = switched_on(ctx.policy.seeds).sync_period
    next_cycle = min(ctx.now() + sync_period, ctx.data.grace_ends or math.inf)
    periodic_event = Event(action="seed.care", cluster=ctx.job.cluster, name=ctx.event.name)
    if ctx.event == periodic_event:
        return Done(until=next_cycle)
    if not ctx.params(CareParams).health_only:
        result = ctx.job.result(Outcome.KEPT, "waiting for the next period")
        ctx.children.start_later(periodic_event, next_cycle, result)
    return Done()


def _retry_or_report(ctx: Context[CareData], failed_step: Step[CareData], error: Exception) -> None:
    """Raise the error again if the engine would retry the step. Otherwise report it, so that the job is not parked."""
    failures = ctx.job.progress.attempts + 1
    if isinstance(error, Transient) and failed_step.retry_delay(ctx.policy, failures) is not None:
        raise error
    ctx.findings.add(ctx.job.result(Outcome.FAILED, str(error)))


def _can_list_pods(member: Cluster) -> bool:
    try:
        member.read(POD.path(), {"limit": 1}, timeout=MEMBER_TIMEOUT)
    except _REQUEST_ERRORS:
        return False
    return True


def _member_cluster(ctx: Context[CareData]) -> Cluster:
    """Return the client of the seed's member. If the fleet lacks that cluster now, every request to it fails."""
    name = switched_on(ctx.policy.seeds).members[ctx.event.name or ""]
    return ctx.snapshot.cluster_or_placeholder(name)
