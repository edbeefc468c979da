"""Tells an object's owner that it is to expire, or has."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from deadhead.base.errors import Conflict, Gone, Permanent, Transient
from deadhead.base.logs import log
from deadhead.base.times import format_time
from deadhead.features.expiry.events import notice, warned
from deadhead.fleet.clocks import WARNINGS
from deadhead.kube.objects import EVENT, Obj, Resource, describe
from deadhead.safety.batch import Candidate
from deadhead.schema.results import Outcome, Verdict
from workers.chains.expiry.judging import Expiring, Look
from workers.engine.context import Context
from workers.guard import WriteDenied


def give_warning(ctx: Context[Expiring], look: Look, resource: Resource, obj: Obj, why: Verdict) -> None:
    """Warn of the deletion, unless the evidence shows that it would not be made."""
    why = replace(why, deadline=why.deadline or why.due)
    verdict, decision = look.unless_it_would_stay(obj, why)
    if verdict is not why:
        ctx.findings.add(ctx.stays(obj, verdict)[0])
        return

    # Its owner is told when it will really go.
    goes = ctx.decider.on_schedule(ctx.event.action, ctx.cluster, why).deadline or why.deadline
    told = replace(why, deadline=goes, warn_for=why.warn_for if why.promised_for else 0)
    warning = ctx.guard.notices.draft(ctx.cluster, decision, "warned", told)
    why = replace(why, due=goes) if why.promised_for else why
    if obj["kind"] != EVENT.kind:
        with suppress(Conflict):
            ctx.guard.create(ctx.cluster, EVENT, notice(obj, why, ctx.now(), warning.advice), why)
    outlook = f"; warned, and to be deleted at {format_time(why.due or 0)}" if why.promised_for else ""
    written = replace(why, delete=False, reason=why.reason + outlook)
    marked = ctx.guard.warn(ctx.cluster, resource, obj, warned(why), written, warning)
    if why.promised_for:
        look.clocks.restart(WARNINGS, obj, format_time(why.promised_for))

    result = ctx.result(obj, Outcome.KEPT, why.reason + (outlook or "; warned"), told)
    ctx.findings.add(result := result.model_copy(update={"dependents": decision.dependents}))
    # The next look finds what is due after the warning.
    ctx.recorder.stays(marked, result, replace(told, warn=False), ctx.now() + ctx.lag(), expected=why.deadline)


def announce(ctx: Context[Expiring], deleted: list[Candidate]) -> None:
    events = [(notice(each.obj, each.why, ctx.now()), each.why) for each in deleted]
    with ExitStack() as stack:
        with suppress(Transient):  # Then each asks for itself.
            stack.enter_context(ctx.guard.expecting_to_create(ctx.cluster, events))
        for candidate, (event, why) in zip(deleted, events, strict=True):
            try:
                with suppress(Conflict):
                    ctx.guard.create(ctx.cluster, EVENT, event, why)
            except (Gone, Permanent, Transient, WriteDenied) as error:
                log.warning("deleted, but its Event was not posted", object=describe(candidate.obj), error=str(error))
