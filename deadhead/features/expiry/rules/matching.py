"""Judges one object by one rule: whether the rule matches, and when the object's time is up.

A rule's `after` counts from a time that the object states, which is its creation or what `since` gives. A rule that has
a condition and no `since` counts from when the object was first seen to match: see `first_match`. A rule with
`idle` counts from the last deploy. `keepNewest` is applied last, to the objects that the rule otherwise matches.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import cache

from deadhead.base.cel import EvaluationError
from deadhead.base.times import MINUTE, RFC_3339, format_duration, format_time, parse_time
from deadhead.features.expiry.dangling.check import check_targets
from deadhead.features.expiry.early import EarlyRequest
from deadhead.features.expiry.idle.memory import last_deploy
from deadhead.features.expiry.rules.first_match import FirstMatch
from deadhead.features.expiry.rules.newest import Standing
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.selection import why_not_selected
from deadhead.kube.objects import Obj, Resource, labels
from deadhead.kube.selectors import Selector
from deadhead.safety.fields import unknown_field
from deadhead.safety.safeguards import skipped_for_its_manager
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, Rule, built_in_rules
from deadhead.schema.results import Blocker, Verdict

RECHECK_BLOCKED = 10 * MINUTE
"""An object that could not be judged is looked at again after this many seconds."""

_STARTS_OF_BUILT_IN_RULES = {
    "finished-jobs": "when it finished",
    "failed-pods": "when it ended",
    "succeeded-pods": "when it ended",
    "stale-leases": "when it ran out",
}
"""What each built-in rule's `since` gives, in words. Whoever writes `use` has never seen that key."""

StandingOf = Callable[[Rule, Obj, Surroundings, float], Standing]
"""Says where an object stands among those of which a rule keeps the newest."""


def judge_by_rule(
    rule: Rule,
    resource: Resource,
    obj: Obj,
    surroundings: Surroundings,
    clocks: Clocks,
    now: float,
    *,
    early: EarlyRequest | None,
    standing_of: StandingOf,
) -> Verdict | None:
    """Judge an object by one rule, and start or stop its clock. `early` is a sender's request to delete it now.

    Return None only if the rule is known not to match. Any verdict brings the rule's safeguards with it, even one that
    says that the rule has failed on the object.
    """
    clock = FirstMatch(clocks, rule, resource, obj) if rule.counts_from_first_match else None

    # Find out whether the rule matches, and from when its `after` counts.
    try:
        if mismatch(rule, resource, obj, surroundings, now):
            if clock:
                clock.stop()
            return None
        if skip_reason := skipped_for_its_manager(obj, rule, rule.name):
            if clock:
                clock.stop()
            return keeping_verdict(rule, skip_reason)
        standing = standing_of(rule, obj, surroundings, now) if rule.keep_newest else None
        if standing and not standing.may_go:
            if clock:
                clock.stop()
            if standing.is_among_the_newest:
                return None
            return keeping_verdict(rule, f"rule {rule.name} keeps it among the newest: {standing.evidence}")
        namespace = surroundings.namespace_of(obj) if rule.reads_namespace else None
        deploy = last_deploy(surroundings.deploys_of(obj), obj, clocks, rule.match_hash, now) if rule.idle else None
        if deploy:
            start = deploy.at
        else:
            start = clock.started_at(namespace, now) if clock else stated_start(rule, obj, namespace, now)
        goes_early = early and rule.allow_early and not early.why_outdated(obj, surroundings)
        findings = _findings(rule, obj, surroundings, standing)
    except Unanswered as unanswered:
        if clock:
            clock.note_unanswered()
        return _blocked(rule, f"rule {rule.name} cannot judge it: {unanswered.blocker}", unanswered.blocker, now)
    except EvaluationError as error:
        if clock:
            clock.stop()
        return keeping_verdict(rule, f"rule {rule.name} fails on it: {error}")

    if goes_early:
        reason = f"its sender asked for it to go now, as rule {rule.name} allows"
        return Verdict(delete=True, rule=rule.name, reason=reason, approval=rule.approval, deadline=now, early=True)

    # An approval is bound to `expiry`, so that must be the same at every look.
    expiry = start + rule.after
    if clock and not rule.after:
        # A clock starts by Redis's time, which `now` may not have reached. With `after: 0s`, that must not delay.
        start = min(start, now)
    deadline = start + rule.after
    counted_from = f"its last deploy, which was {deploy.description}" if deploy else _describe_start(rule)
    allowance = f"{format_duration(rule.after)} from {counted_from}, {format_time(start)}"
    explanation = "; ".join([f"rule {rule.name} gives it {allowance}", *findings])

    if now < deadline:
        if early and not rule.allow_early:
            explanation += ", and does not have `allowEarly`"
        verdict = keeping_verdict(rule, f"expires at {format_time(deadline)}: {explanation}")
        return replace(verdict, due=deadline, deadline=deadline, expiry=expiry)
    if clock and clock.blocker:
        return _blocked(rule, f"{explanation}; {clock.blocker}", clock.blocker, now)
    verdict = keeping_verdict(rule, f"expired at {format_time(deadline)}: {explanation}")
    return replace(verdict, delete=True, deadline=deadline, expiry=expiry)


def mismatch(rule: Rule, resource: Resource, obj: Obj, surroundings: Surroundings, now: float) -> str:
    """Say why the rule does not match the object, or return "" if it does. `keepNewest` is left out of this.

    Raise EvaluationError or Unanswered if that cannot be told. The checks that read the most come last.
    """
    if reason := why_not_selected(rule, obj):
        return reason
    if not surroundings.is_within_reach(rule, obj):
        return "it is not that team's object"

    namespace = surroundings.namespace_of(obj) if rule.reads_namespace else None
    if rule.namespace_selector:
        is_selected = namespace and Selector.parse(rule.namespace_selector).matches(labels(namespace))
        if not is_selected:
            return f"the namespace's labels do not match {rule.namespace_selector}"

    if blocker := unknown_field(surroundings.cluster, resource, rule):
        raise Unanswered(blocker)
    if rule.condition and not rule.condition.holds({"object": obj, NAMESPACE_OBJECT: namespace}, now):
        return "`when` is false"

    # Nothing that is owned counts as unused or as dangling, so those rules need not read the controller.
    if not (rule.owned or rule.unused or rule.dangling) and (controller := surroundings.living_controller(obj)):
        return f"it is left to its controller, {controller}, as the rule does not say `owned: true`"
    if rule.empty and (occupant := surroundings.occupant(obj["metadata"]["name"])):
        return f"it holds {occupant}"
    if rule.unused:
        usage = surroundings.usage_of(obj, rule)
        if usage.status != "unreferenced":
            return str(usage)
    if rule.dangling:
        targets = check_targets(obj, surroundings)
        if not targets.dangles:
            return targets.evidence
    return ""


def stated_start(rule: Rule, obj: Obj, namespace: Obj | None, now: float) -> float:
    """Return the time that the rule's `since` gives, or else the object's creation. Raise EvaluationError if none."""
    if rule.since_expression:
        start = _as_timestamp(rule.since_expression.value({"object": obj, NAMESPACE_OBJECT: namespace}, now))
    else:
        start = _as_timestamp(obj["metadata"].get("creationTimestamp"))
    if not start or start <= 0:  # A Go program writes the year 1, or 1970, for "never".
        problem = "`since` gives no timestamp or RFC 3339 text" if rule.since_expression else "it has no creation time"
        raise EvaluationError(problem)
    return start


def _findings(rule: Rule, obj: Obj, surroundings: Surroundings, standing: Standing | None) -> list[str]:
    """Say what the other objects have shown about one that the rule matches."""
    findings = []
    if rule.unused:
        findings.append(surroundings.usage_of(obj, rule).evidence)
    if rule.dangling:
        findings.append(check_targets(obj, surroundings).evidence)
    if standing:
        findings.append(standing.evidence)
    return findings


def keeping_verdict(rule: Rule, reason: str) -> Verdict:
    """Make a verdict that sets no time for a deletion, and carries the rule's safeguards."""
    return Verdict(delete=False, rule=rule.name, reason=reason, approval=rule.approval, warn_for=rule.warn_for)


def _blocked(rule: Rule, reason: str, blocker: Blocker, now: float) -> Verdict:
    return replace(keeping_verdict(rule, reason), blocker=blocker, due=now + RECHECK_BLOCKED)


def _as_timestamp(value: object) -> float | None:
    if isinstance(value, str) and RFC_3339.fullmatch(value):
        return parse_time(value.upper())
    if isinstance(value, datetime):
        return value.timestamp()
    return None


def _describe_start(rule: Rule) -> str:
    if rule.dangling:
        return "when it was first seen dangling"
    if rule.counts_from_first_match:
        return "when it was first seen unreferenced" if rule.unused else "when it was first seen to match"
    if rule.since:
        return _words_by_built_in_since().get(rule.since, "the time that `since` gives")
    return "its creation"


@cache
def _words_by_built_in_since() -> dict[str, str]:
    """Look the words up by the expression, since a rule with `use` may have a `since` of its own."""
    return {built_in_rules()[name]["since"]: words for name, words in _STARTS_OF_BUILT_IN_RULES.items()}
