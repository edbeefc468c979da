"""Tells an object's owner that it is to expire, or has."""

from contextlib import ExitStack, suppress
from dataclasses import replace

from deadhead.base.errors import Conflict, Gone, Permanent, Transient
from deadhead.base.logs import log
from deadhead.base.times import format_time
from deadhead.features.expiry.events import notice, warned
from deadhead.fleet.clocks import WARNINGS, clock_name
from deadhead.kube.objects import EVENT, Obj, Resource, cache_key, describe
from deadhead.safety.batch import Candidate
from deadhead.safety.decision import Stage
from deadhead.schema.results import Outcome, Verdict
from workers.chains.expiry.judging import Expiring, Look
from workers.engine.context import Context
from workers.guard import WriteDenied


def give_warning(ctx: Context[Expiring], look: Look, resource: Resource, obj: Obj, why: Verdict) -> None:
    """Warn of the deletion, unless the evidence shows that it would not be made."""
    told = replace(why, deadline=why.deadline or why.due, warn_for=why.warn_for if why.promised_for else 0)
    decision = ctx.decide(obj, replace(told, delete=True), Stage.WARN, at=told.deadline)
    if not decision.verdict.delete:
        result, due = ctx.stays(obj, decision.verdict)
        ctx.findings.add(result)
        ctx.outlook.note(result, obj)
        look.stays_after_all(resource, obj, result, due)
        return
    warning = ctx.guard.notices.draft(ctx.cluster, decision, "warned", told)
    if obj["kind"] != EVENT.kind:
        with suppress(Conflict):
            ctx.guard.create(ctx.cluster, EVENT, notice(obj, why, ctx.now(), warning.advice), why)
    outlook = f"; warned, and to be deleted at {format_time(why.due or 0)}" if why.promised_for else ""
    ctx.guard.warn(
        ctx.cluster, resource, obj, warned(why), replace(why, delete=False, reason=why.reason + outlook), warning
    )
    if why.promised_for:
        look.clocks.restart(clock_name(WARNINGS, resource), cache_key(obj), format_time(why.promised_for))
        look.look_again(obj, ctx.now())  # That look finds what is due next.
    ctx.findings.add(result := ctx.result(obj, Outcome.KEPT, why.reason + (outlook or "; warned"), why))
    ctx.outlook.note(result, obj)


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
