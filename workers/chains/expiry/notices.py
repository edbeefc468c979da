"""Tells an object's owner that the object is going to expire, or that it has been deleted."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from deadhead.base.errors import Conflict, Gone, Permanent, Transient
from deadhead.base.logs import log
from deadhead.base.times import format_time
from deadhead.features.expiry.events import kubernetes_event, warning_patch
from deadhead.fleet.clocks import WARNINGS
from deadhead.kube.objects import EVENT, Obj, Resource, describe
from deadhead.safety.batch import Candidate
from deadhead.schema.results import Outcome, Verdict, with_savings
from workers.chains.expiry.judging import ExpiryBatch, StepJudge, step_judge
from workers.deletion.find import read_and_judge
from workers.engine.context import Context
from workers.engine.endings import Done, Next
from workers.engine.step import step
from workers.guard import WriteDenied


@step("expire.warn", ExpiryBatch)
def warn(ctx: Context[ExpiryBatch]) -> Next:
    """Judge the batch's objects again, and give each warning that is still due."""
    # One object's failure must not keep the others from being warned, so the step is retried only at the end.
    retryable_errors: list[Conflict | Transient] = []
    with step_judge(ctx, warn) as judge:
        for scope, obj, verdict in read_and_judge(ctx, ctx.data.addresses, judge.scope_of, warn):
            try:
                if verdict.warn_now and not judge.in_dry_run(verdict):
                    give_warning(ctx, judge, scope.resource, obj, verdict)
            except Gone:
                continue
            except WriteDenied as denial:
                result = ctx.result(obj, denial.result.outcome, f"a warning is due; {denial}")
                return ctx.end_as_denied(replace(denial, result=result))
            except Permanent as error:
                ctx.findings.errors.append(f"cannot warn {describe(obj)}: {error}")
            except (Conflict, Transient) as error:
                retryable_errors.append(error)
    if retryable_errors:
        raise retryable_errors[0]
    return Done()


def give_warning(ctx: Context[ExpiryBatch], judge: StepJudge, resource: Resource, obj: Obj, verdict: Verdict) -> None:
    """Warn of a deletion by a Kubernetes Event, an annotation and a notice, unless the evidence would stop it.

    With `verdict.warned_expiry`, this is the warning of `warnFor`, which starts a clock and delays the deletion.
    Otherwise it is that of `ttl.deleteNotification`, which only informs.
    """
    verdict = replace(verdict, deadline=verdict.deadline or verdict.due)
    decision = judge.decide_ahead(obj, verdict)
    if overruling := judge.overruling_verdict(obj, decision):
        result, _ = ctx.record_staying(obj, overruling)
        ctx.findings.add(result)
        return

    # The owner is told when the object will really go, which a closed schedule may put later.
    real_deadline = ctx.decider.on_schedule(ctx.event.action, ctx.cluster, verdict).deadline or verdict.deadline
    announced = replace(verdict, deadline=real_deadline, warn_for=verdict.warn_for if verdict.warned_expiry else 0)
    notice = ctx.guard.notices.draft(ctx.cluster, decision, "warned", announced)
    outlook = ""
    if verdict.warned_expiry:
        verdict = replace(verdict, due=real_deadline)
        outlook = f"; warned, and to be deleted at {format_time(real_deadline or 0)}"

    # An Event about an Event would expire in its turn.
    if obj["kind"] != EVENT.kind:
        ctx.guard.post_event(ctx.cluster, kubernetes_event(obj, verdict, ctx.now(), notice.advice), verdict)
    audited = replace(verdict, delete=False, reason=verdict.reason + outlook)
    annotated_obj = ctx.guard.warn(ctx.cluster, resource, obj, warning_patch(verdict), audited, notice)
    if verdict.warned_expiry:
        judge.clocks.restart(WARNINGS, obj, format_time(verdict.warned_expiry))

    result = ctx.result(obj, Outcome.KEPT, verdict.reason + (outlook or "; warned"), announced)
    result = with_savings(result.model_copy(update={"dependents": decision.dependents}), decision.savings)
    ctx.findings.add(result)
    # The object is looked at again at once, and that look finds what is due after the warning.
    next_look = ctx.now() + ctx.lag()
    ctx.recorder.stays(annotated_obj, result, replace(announced, warn_now=False), next_look, expected=verdict.deadline)


def announce_deletions(ctx: Context[ExpiryBatch], deleted: list[Candidate]) -> None:
    """Post a Kubernetes Event for each deleted object. A failure is only logged, since the deletion has been made."""
    events = [
        (kubernetes_event(candidate.obj, candidate.verdict, ctx.now()), candidate.verdict) for candidate in deleted
    ]
    with ExitStack() as stack:
        # Take all the permits in one round trip. If that fails, each write asks for its own.
        with suppress(Transient):
            stack.enter_context(ctx.guard.expecting_to_post(ctx.cluster, events))
        for candidate, (event, verdict) in zip(deleted, events, strict=True):
            try:
                ctx.guard.post_event(ctx.cluster, event, verdict)
            except (Gone, Permanent, Transient, WriteDenied) as error:
                log.warning("deleted, but its Event was not posted", object=describe(candidate.obj), error=str(error))
