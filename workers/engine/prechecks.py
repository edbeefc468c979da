"""Checks, before each step, that the job still fits this worker's policy and clusters.

A job can wait for days, and can come from a process with another policy or kubeconfig. So the worker trusts nothing
that was true when the job was recorded.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from deadhead.base.errors import InvalidInput, Permanent
from deadhead.base.times import MINUTE
from deadhead.kube.identity import same_cluster
from deadhead.kube.objects import terminating
from deadhead.ledger import Ledger
from deadhead.ledger.objects.record import ObjectState
from deadhead.ledger.queue.job import MAX_CRASHES, UNDO
from deadhead.safety.batch import Batch
from deadhead.schema.results import Outcome
from workers.engine.clusters import Obstacle
from workers.engine.context import Context
from workers.engine.endings import Done, Held, Next, RequeueAfter
from workers.engine.next_state import NotRun
from workers.engine.runtime import Runtime
from workers.engine.step import Step

OUT_OF_SERVICE_RECHECK = 10 * MINUTE
"""The seconds after which a job is tried again if its cluster is out of service. The cluster's return wakes it too."""
ROLLOUT_RECHECK = MINUTE
"""The seconds after which a job is tried again if it waits for the workers to get a watcher's policy."""


def precheck(runtime: Runtime, ctx: Context[Any], step: Step[Any]) -> NotRun | Next | None:
    """Return None if the step may run. Otherwise return how it ends without running, or raise an error."""
    if obstacle := runtime.clusters.obstacle(ctx.snapshot, ctx.job):
        return _ending_for_obstacle(ctx, obstacle)

    job = ctx.job
    previous_policy = job.memory.policy
    previous_traits = job.memory.traits
    traits = ctx.policy.traits_digest(job.cluster)
    job.memory.policy = ctx.policy.digest
    job.memory.traits = traits
    if job.progress.crashes >= MAX_CRASHES:
        raise Permanent(job.summary.problem)
    # No policy can call off an undo step, or the notices about what has already happened.
    if job.progress.step == UNDO or job.is_incidental:
        return None

    try:
        job.event.with_cluster(ctx.policy)
    except InvalidInput as refusal:
        return _ending_for_refusal(runtime.ledger, ctx, refusal)

    terms_have_changed = previous_policy != ctx.policy.digest or previous_traits != traits
    must_rewind = terms_have_changed and not job.at_its_first_step and not step.only_observes
    if not must_rewind:
        _check_cluster_identity(ctx)
        return None

    # If the cluster cannot be read now, the next attempt must still see that the policy has changed.
    job.memory.policy = previous_policy
    job.memory.traits = previous_traits
    _check_cluster_identity(ctx)
    _report_deletions_so_far(ctx, runtime.chains.remaining(job))
    job.memory.policy = ctx.policy.digest
    job.memory.traits = traits
    return NotRun.REWIND


def _report_deletions_so_far(ctx: Context[Any], remaining_steps: Sequence[Step[Any]]) -> None:
    """Report what a batch has deleted, before the job goes back to its first step, which would not find those objects.

    An object that is still on its way out gets a job of its own, at the step that waits for it.
    """
    batch = ctx.data
    if not isinstance(batch, Batch):
        return
    verify_step = next((step for step in remaining_steps if step.only_observes), None)
    unreported = [
        candidate for candidate in batch.candidates if ctx.guard.was_deleted_by_an_earlier_attempt(candidate.uid)
    ]
    for candidate in [*batch.leaving, *unreported]:
        obj = ctx.cluster.find(*candidate.place, metadata_only=True)
        verdict = candidate.verdict
        if not obj or obj["metadata"]["uid"] != candidate.uid:
            ctx.report(candidate.obj, Outcome.DELETED, verdict.reason, verdict)
        elif terminating(obj) and verify_step:
            result = ctx.result(obj, Outcome.DELETING, verdict.reason, verdict)
            leaving = replace(candidate, deleted_at=candidate.deleted_at or ctx.now())
            ctx.children.follow_up(result, Batch(leaving=[leaving]), verify_step)
    ctx.children.flush()
    batch.leaving = []


def _ending_for_obstacle(ctx: Context[Any], obstacle: Obstacle) -> NotRun | Next:
    if obstacle.response == "wait":
        return NotRun.WAIT
    if obstacle.response == "drop":
        ctx.findings.add(ctx.job.result(Outcome.KEPT, obstacle.reason))
        ctx.postponements.abandon(ctx.job.event)
        return NotRun.DROP
    if ctx.job.progress.closing:  # `Held` would close the job, and its undo step would never run.
        return RequeueAfter(problem=obstacle.reason)
    ctx.recorder.job_failed(ObjectState.HELD, obstacle.reason)
    return Held(ctx.job.result(Outcome.HELD, obstacle.reason), ctx.now() + OUT_OF_SERVICE_RECHECK)


def _ending_for_refusal(ledger: Ledger, ctx: Context[Any], refusal: InvalidInput) -> NotRun | Held | Done:
    """Return the ending of a job whose event this worker's policy does not allow."""
    job = ctx.job
    if _waits_for_a_rollout(ledger, ctx):
        reason = f"a watcher has another policy than the workers, and under theirs {refusal}"
        return Held(job.result(Outcome.HELD, reason), ctx.now() + ROLLOUT_RECHECK)
    ctx.findings.add(job.result(Outcome.KEPT, str(refusal)))
    ledger.postponements.abandon(job.event)
    can_reach_cluster = job.cluster in ctx.snapshot.clusters
    return NotRun.UNDO if can_reach_cluster else Done()


def _waits_for_a_rollout(ledger: Ledger, ctx: Context[Any]) -> bool:
    """Tell whether the job may come from a watcher that has got a new policy before the workers."""
    job = ctx.job
    if job.origin.followed:
        return False
    if job.event.spec.undoable and job.event.name:  # What such a job has set on its object is taken back at once.
        return False
    return any(watcher.policy != ctx.policy.digest for watcher in ledger.processes.alive("watcher"))


def _check_cluster_identity(ctx: Context[Any]) -> None:
    """Refuse a job that is meant for another cluster than this worker has under that name.

    That happens when a kubeconfig's context changes. A job whose sender gave no identity is bound to the cluster of its
    first worker. Discovered clusters are not checked here, but by `ClusterTracker`.
    """
    job = ctx.job
    if job.event.fingerprint and not ctx.cluster.has_fingerprint(job.event.fingerprint):
        problem = f"the worker's cluster {job.cluster} is not the one that the sender has under that name"
        raise Permanent(f"refused: {problem}")
    if job.cluster not in ctx.policy.named_clusters:
        return
    identity = ctx.cluster.identity()
    job.origin = job.origin.changed(identity=job.origin.identity or identity)
    if not (same_cluster(job.origin.identity, identity) or ctx.cluster.has_fingerprint(job.origin.identity)):
        raise Permanent(
            f"refused: the worker's cluster {job.cluster} is not the one that this work was meant for. "
            "Check that the watcher and every worker use the same kubeconfig context"
        )
