"""Whether one rule matches one object, and when its time is up."""

from dataclasses import replace
from datetime import datetime

from deadhead.base.cel import EvaluationError
from deadhead.base.times import MINUTE, RFC_3339, format_duration, format_time, parse_time
from deadhead.features.expiry.rules.first_match import FirstMatch
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.selection import left_out
from deadhead.kube.objects import Obj, Resource, labels
from deadhead.kube.selectors import Selector
from deadhead.safety.fields import unknown_field
from deadhead.safety.safeguards import skipped_for_its_manager
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, Rule
from deadhead.schema.results import Verdict

ASK_AGAIN = 10 * MINUTE


def mismatch(rule: Rule, resource: Resource, obj: Obj, around: Surroundings, now: float) -> str:
    """Say why the rule does not match. Raise EvaluationError or Unanswered if that cannot be told."""
    if why := left_out(rule, obj):
        return why
    namespace = around.namespace_of(obj) if rule.reads_namespace else None
    if rule.namespace_selector and not (
        namespace and Selector.parse(rule.namespace_selector).matches(labels(namespace))
    ):
        return f"the namespace's labels do not match {rule.namespace_selector}"
    if blocker := unknown_field(around.cluster, resource, rule):
        raise Unanswered(blocker)
    if rule.condition and not rule.condition.holds({"object": obj, NAMESPACE_OBJECT: namespace}, now):
        return "`when` is false"
    if not (rule.owned or rule.unused) and (owner := around.living_controller(obj)):
        return f"it is left to its controller, {owner}, as the rule does not say `owned: true`"
    if rule.empty and (occupant := around.occupant(obj["metadata"]["name"])):
        return f"it holds {occupant}"
    if rule.unused and (usage := around.usage_of(obj)).verdict != "unreferenced":
        return str(usage)
    return ""


def stated_start(rule: Rule, obj: Obj, namespace: Obj | None, now: float) -> float:
    """By `since`, or else the object's creation."""
    if not rule.start:
        value: object = obj["metadata"].get("creationTimestamp")
    else:
        value = rule.start.value({"object": obj, NAMESPACE_OBJECT: namespace}, now)
    if isinstance(value, str) and RFC_3339.fullmatch(value):
        value = parse_time(value.upper())
    else:
        value = value.timestamp() if isinstance(value, datetime) else None
    if not value or value <= 0:  # A Go program writes the year 1, or 1970, for "never".
        raise EvaluationError(
            "`since` gives no timestamp or RFC 3339 text" if rule.start else "it has no creation time"
        )
    return value


def judge_by_rule(
    rule: Rule, resource: Resource, obj: Obj, around: Surroundings, clocks: Clocks, now: float, early: bool
) -> Verdict | None:
    """Return None if the rule is known not to match. Any other verdict brings the rule's safeguards with it."""
    clock = FirstMatch(clocks, rule, resource, obj) if rule.counts_from_first_match else None

    def keeps(reason: str) -> Verdict:
        return Verdict(False, rule.name, reason, approval=rule.approval, warn_for=rule.warn_for)

    try:
        if mismatch(rule, resource, obj, around, now):
            if clock:
                clock.stop()
            return None
        if skipped := skipped_for_its_manager(obj, rule, rule.name):
            if clock:
                clock.stop()
            return keeps(skipped)
        namespace = around.namespace_of(obj) if rule.reads_namespace else None
        start = clock.started_at(namespace, now) if clock else stated_start(rule, obj, namespace, now)
        use = f"; {around.usage_of(obj).evidence}" if rule.unused else ""
    except Unanswered as unanswered:
        # Nothing has shown that its match has ended, so its clock runs on.
        blocked = keeps(f"rule {rule.name} cannot judge it: {unanswered.blocker}")
        return replace(blocked, blocker=unanswered.blocker, due=now + ASK_AGAIN)
    except EvaluationError as error:
        if clock:
            clock.stop()
        return keeps(f"rule {rule.name} fails on it: {error}")

    if early and rule.allow_early:
        reason = f"its sender asked for it to go now, as rule {rule.name} allows"
        return Verdict(True, rule.name, reason, approval=rule.approval, deadline=now, early=True)
    expiry = start + rule.after
    if clock and not rule.after:  # A clock starts by Redis's time, which `now` may not have reached.
        start = min(start, now)
    end = start + rule.after
    source = f"rule {rule.name} gives it {format_duration(rule.after)} from {_origin(rule)}, {format_time(start)}{use}"
    if now < end:
        refusal = ", and does not have `allowEarly`" if early else ""
        return replace(keeps(f"expires at {format_time(end)}: {source}{refusal}"), due=end, deadline=end, expiry=expiry)
    if clock and clock.blocker:
        return replace(keeps(f"{source}; {clock.blocker}"), blocker=clock.blocker, due=now + ASK_AGAIN)
    return replace(keeps(f"expired at {format_time(end)}: {source}"), delete=True, deadline=end, expiry=expiry)


def _origin(rule: Rule) -> str:
    if rule.counts_from_first_match:
        return "when it was first seen unreferenced" if rule.unused else "when it was first seen to match"
    return "the time that `since` gives" if rule.since else "its creation"
