"""Waits until what was deleted is gone. What overstays is stuck, and keeps a job until it goes."""

import math
from dataclasses import replace

from deadhead.base.errors import NotServed
from deadhead.base.times import MINUTE, format_duration, parse_time
from deadhead.kube.objects import CRD, Obj, describe_finalizers
from deadhead.kube.secrets import is_secret
from deadhead.safety import backups
from deadhead.safety.batch import Batch, Candidate
from deadhead.schema.fields import StepData
from deadhead.schema.results import Outcome, Result, Verdict
from workers.deletion import Judge, each_of
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Held, Next, RequeueAfter
from workers.guard import WriteDenied

FIRST_RECHECK, LONGEST_RECHECK = 5, 10 * MINUTE
LONGEST_FORCE_RECHECK = MINUTE
"""A workload is down while its pod waits to be forced, so that is looked at more often."""


def not_gone_yet(
    ctx: Context[StepData], about: Result, since: float, patience: float, words: str
) -> RequeueAfter | Held:
    """Reports an object as deleting or, once `patience` has run out, as stuck. `about` has why it was deleted."""
    waited = max(ctx.now() - since, 0)
    stuck = waited >= patience
    overdue = f"not gone after {format_duration(waited)}" if stuck else ""
    reason = "; ".join(filter(None, (about.reason, overdue, words)))
    result = about.model_copy(update={"outcome": Outcome.STUCK if stuck else Outcome.DELETING, "reason": reason})
    ctx.findings.add(result)
    return Held(result, ctx.now() + min(max(waited / 2, FIRST_RECHECK), LONGEST_RECHECK)) if stuck else RequeueAfter()


def await_gone(ctx: Context[Batch], patience: float, escalate: Judge | None = None) -> Next:
    """Looks at each of the batch's `leaving`. `escalate` may order a forced deletion."""

    def look(candidate: Candidate) -> tuple[Candidate, Next] | None:
        ctx.guard.dependents.setdefault(candidate.uid, candidate.dependents)  # An earlier step has counted them.
        if not (obj := still_there(ctx, candidate)):
            return None
        why = escalate(candidate.resource, obj) if escalate and not candidate.why.force else None
        if why and why.force:
            return _force(ctx, candidate, obj, why)
        # Force leaves only finalizers in the way, and they have had their time. One that is still to come is awaited.
        limit = 0 if candidate.why.force else math.inf if why and why.due else patience
        about = ctx.result(obj, Outcome.DELETING, candidate.why.reason, candidate.why)
        return candidate, not_gone_yet(ctx, about, candidate.deleted_at, limit, describe_finalizers(obj))

    looks, ctx.data.leaving = each_of(look, ctx.data.leaving), []
    for candidate, outcome in looks:
        if isinstance(outcome, Done):  # A dry run has said that it would be forced.
            continue
        if ctx.job.at_its_first_step:  # This is the job of one stuck object.
            ctx.data.leaving = [candidate]
            return outcome
        if isinstance(outcome, Held):
            ctx.children.follow_up(outcome.result, Batch(leaving=[candidate]))
        else:
            ctx.data.leaving.append(candidate)
    return RequeueAfter() if ctx.data.leaving else Continue()


def _force(ctx: Context[Batch], candidate: Candidate, obj: Obj, why: Verdict) -> tuple[Candidate, Next]:
    """Delete an object that has overstayed with no grace period. If the decision is against that, it is stuck."""
    decision = ctx.decide(obj, why)
    if decision.verdict.delete:
        try:
            ctx.guard.delete(ctx.cluster, candidate.resource, decision)
        except WriteDenied as denial:
            ctx.findings.add(denial.result)
            return candidate, ctx.denied(replace(denial, decision=None))
        return replace(candidate, why=why), RequeueAfter()
    reason = decision.verdict.reason
    result = ctx.result(obj, Outcome.STUCK, reason if reason.startswith(why.reason) else f"{why.reason}; {reason}", why)
    ctx.findings.add(result)
    waited = ctx.now() - (parse_time(obj["metadata"].get("deletionTimestamp")) or ctx.now())
    return candidate, Held(result, ctx.now() + min(max(waited / 2, FIRST_RECHECK), LONGEST_FORCE_RECHECK))


def still_there(ctx: Context[Batch], candidate: Candidate) -> Obj | None:
    """The object, or None after reporting it as deleted."""
    obj = read_again(ctx, candidate)
    if obj and obj["metadata"]["uid"] == candidate.uid:
        return obj
    report_gone(ctx, candidate)
    return None


def report_gone(ctx: Context[Batch], candidate: Candidate) -> None:
    notice = f" ({backups.SECRET_NOTICE})" if is_secret(candidate.obj) else ""
    ctx.report(candidate.obj, Outcome.DELETED, candidate.why.reason + notice, candidate.why)


def read_again(ctx: Context[Batch], candidate: Candidate) -> Obj | None:
    resource = candidate.resource
    try:
        return ctx.cluster.get(*candidate.place)
    except NotServed:
        # Objects go with their CRD, and only its absence proves that.
        undefined = "." in resource.group and ctx.cluster.get(CRD, None, str(resource)) is None
        if undefined and resource.api_version not in ctx.cluster.discovery(fresh=True).broken:
            return None
        raise
