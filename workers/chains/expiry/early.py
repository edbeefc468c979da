"""Answers a sender whose request to delete an object now cannot be met."""

from deadhead.features.expiry import scopes
from deadhead.features.expiry.early import EarlyRequest
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.kube.helm.releases import RELEASE, helm_is_at_work, is_release, status_of
from deadhead.kube.objects import NAMESPACE, Obj, describe, is_a, terminating
from deadhead.safety.safeguards import uninstalls_first
from deadhead.safety.scope import Scope
from deadhead.schema.results import Outcome, Verdict
from workers.chains.expiry.judging import ExpiryBatch
from workers.engine.context import Context
from workers.engine.endings import Done, RequeueAfter

NOT_ALLOWED = "no rule allows its early deletion"


def refusal_of(request: EarlyRequest, ctx: Context[ExpiryBatch], scope: Scope) -> Done | RequeueAfter | None:
    """End the job if the request is out of date, or if no rule allows it. Return None if it can be met now.

    A request that is out of date has not failed: its sender wanted something gone that is no longer there.
    """
    obj = ctx.cluster.get(scope.resource, ctx.event.namespace, ctx.event.name or "")
    if not obj or terminating(obj) or ctx.event.uid not in (None, obj["metadata"].get("uid")):
        return None
    now = ctx.now()
    # The rules are asked without the object's protection, since a keep mark is no fault of the request.
    verdict = scope.rule(obj, now)
    if verdict and (verdict.early or verdict.blocker) and not request.predates(obj):
        return _wait_for_helm(request, ctx, obj, verdict) if verdict.early else None

    try:
        outdated = request.why_outdated(obj, Surroundings(ctx.decider.readings(ctx.cluster), ctx.policy))
    except Unanswered:
        outdated = ""
    if outdated:
        # A result without a UID ends no object's record.
        return ctx.done(Outcome.REPLACED if request.predates(obj) else Outcome.KEPT, outdated)
    if verdict and verdict.delete and not verdict.warn_now:  # It is due anyway.
        return None
    reasons = [verdict.reason] if verdict else []
    reasons += scope.describe_mismatches(obj, now)
    return Done(ctx.result(obj, Outcome.FAILED, f"{NOT_ALLOWED}: {'; '.join(reasons) or 'none is about it'}"))


def _wait_for_helm(
    request: EarlyRequest, ctx: Context[ExpiryBatch], obj: Obj, verdict: Verdict
) -> Done | RequeueAfter | None:
    """Wait while a Helm command is working on a release that is to go, as when a merge follows a push at once."""
    releases = [obj] if is_release(obj) else []
    if is_a(NAMESPACE, obj) and uninstalls_first(ctx.policy, verdict):
        releases = list(ctx.cluster.list(RELEASE, obj["metadata"]["name"], metadata_only=True))
    busy = next(filter(helm_is_at_work, releases), None)
    if not busy:
        return None
    problem = f"{describe(busy)} has the status {status_of(busy)}, so a Helm command is at work or has died"
    if ctx.now() - request.sent_at < scopes.stuck_after(ctx.policy):
        return RequeueAfter(problem=problem)
    return Done(ctx.result(obj, Outcome.FAILED, problem))
