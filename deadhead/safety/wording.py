"""Turns a Decision into the result that people read."""

from dataclasses import replace

from deadhead.fleet.owners import approval_command
from deadhead.kube.objects import describe_finalizers, terminating
from deadhead.safety.decision import Decision, DecisionState
from deadhead.schema.results import Outcome, Result, Verdict, result_for, with_savings

KINDS_NAMED = 5
"""A reason names this many unseen kinds, and counts the rest."""
_OUTCOMES_THAT_STAY = {
    DecisionState.KEPT: Outcome.KEPT,
    DecisionState.BLOCKED: Outcome.BLOCKED,
    DecisionState.STUCK: Outcome.STUCK,
}


def planned_result(decision: Decision) -> Result:
    """Say what would happen, for `plan`, `explain` and a dry run."""
    verdict = decision.verdict
    obj = decision.obj
    if decision.state in _OUTCOMES_THAT_STAY or decision.state is DecisionState.AWAITING_WARNING:
        return denied_result(decision)
    if terminating(obj) and not verdict.force:
        return _result(decision, Outcome.KEPT, f"already being deleted; {describe_finalizers(obj)}", verdict)

    reason = verdict.reason + describe_dependents(decision)
    earlier_steps = []
    if decision.state is DecisionState.AWAITING_APPROVAL:
        earlier_steps.append(f"it waits for `{approval_command(obj)}`")
    if verdict.pending_stages:
        earlier_steps.append(verdict.pending_stages)
    if earlier_steps:
        reason += f"; first {'; then '.join(earlier_steps)}"
    if closed := decision.closed:
        return _result(decision, Outcome.HELD, f"{reason}; {closed.reason}", replace(verdict, deadline=closed.opens))
    return _result(decision, Outcome.WOULD_DELETE, reason, verdict)


def denied_result(decision: Decision) -> Result:
    """Say why a real run makes no write."""
    verdict = decision.verdict
    if outcome := _OUTCOMES_THAT_STAY.get(decision.state):
        return _result(decision, outcome, verdict.reason, verdict)
    if decision.state is DecisionState.AWAITING_APPROVAL:
        waits_for = f"waiting for `{approval_command(decision.obj)}`"
        deadline = None
    elif decision.state is DecisionState.AWAITING_SCHEDULE and decision.closed:
        waits_for = decision.closed.reason
        deadline = decision.closed.opens
    else:
        waits_for = decision.waits_for
        deadline = verdict.deadline
    return _result(decision, Outcome.HELD, f"{verdict.reason}; {waits_for}", replace(verdict, deadline=deadline))


def describe_dependents(decision: Decision) -> str:
    """Word the end of a reason: the dependents, and the kinds among which none could be looked for."""
    ending = ""
    if decision.dependents:
        ending += "; takes with it " + ", ".join(f"{count:,} {kind}" for kind, count in decision.dependents.items())
    if decision.unseen:
        ending += "; cannot look for dependents among " + ", ".join(decision.unseen[:KINDS_NAMED])
    if len(decision.unseen) > KINDS_NAMED:
        ending += f" and {len(decision.unseen) - KINDS_NAMED} more"
    return ending


def _result(decision: Decision, outcome: Outcome, reason: str, verdict: Verdict) -> Result:
    proposal = decision.proposal
    result = result_for(
        proposal.action, proposal.cluster, decision.obj, outcome, reason, decision.dependents, verdict, decision.owner
    )
    return with_savings(result, decision.savings)
