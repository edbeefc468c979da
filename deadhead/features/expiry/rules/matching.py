"""Whether one rule matches one object, and when its time is up."""

from datetime import datetime

from deadhead.base.cel import EvaluationError
from deadhead.base.times import RFC_3339, format_duration, format_time, parse_time
from deadhead.features.expiry.rules.surroundings import Surroundings
from deadhead.features.expiry.unanswered import ASK_AGAIN, Unanswered
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.selection import left_out
from deadhead.kube.objects import Obj, cache_key, labels
from deadhead.kube.selectors import Selector
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, Rule
from deadhead.schema.results import Verdict


def mismatch(rule: Rule, obj: Obj, around: Surroundings, now: float) -> str:
    """Why it does not match. Raises EvaluationError or Unanswered if that cannot be told."""
    if why := left_out(rule, obj):
        return why
    namespace = around.namespace_of(obj) if rule.reads_namespace else None
    if rule.namespace_selector and not (
        namespace and Selector.parse(rule.namespace_selector).matches(labels(namespace))
    ):
        return f"the namespace's labels do not match {rule.namespace_selector}"
    if rule.condition and not rule.condition.holds({"object": obj, NAMESPACE_OBJECT: namespace}, now):
        return "`when` is false"
    if not (rule.owned or rule.unused) and (owner := around.living_controller(obj)):
        return f"it is left to its controller, {owner}, as the rule does not say `owned: true`"
    if rule.empty and (occupant := around.occupant(obj["metadata"]["name"])):
        return f"it holds {occupant}"
    if rule.unused and (usage := around.usage_of(obj)).verdict != "unreferenced":
        if usage.incomplete:
            raise Unanswered(str(usage))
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


def entry_by_name(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}"


def judge_by_rule(
    rule: Rule, obj: Obj, around: Surroundings, clocks: Clocks, clock: str, now: float, early: bool
) -> Verdict | None:
    """None if it does not match. `clock` is the name of this rule's for this kind."""
    uid = cache_key(obj)
    # A pod names what it uses, and that is all the watcher has to stop a clock by.
    entry = entry_by_name(obj["metadata"].get("namespace"), obj["metadata"]["name"]) if rule.unused else uid
    try:
        if mismatch(rule, obj, around, now):
            if rule.counts_from_first_match:
                clocks.stop(clock, entry)
            return None
        if rule.counts_from_first_match:
            origin = f"when it was first seen {'unreferenced' if rule.unused else 'to match'}"
            if (reading := clocks.read(clock, entry)) and rule.unused and reading.about != uid:
                clocks.stop(clock, entry)
                reading = None
            start = reading.since if reading else clocks.start(clock, entry, now, uid if rule.unused else "")
            start = start if rule.after else min(start, now)
        else:
            start = stated_start(rule, obj, around.namespace_of(obj) if rule.reads_namespace else None, now)
            origin = "the time that `since` gives" if rule.since else "its creation"
    except Unanswered as error:
        clocks.read(clock, entry)  # Or a sweep would take its object to be gone.
        return Verdict(False, rule.name, f"rule {rule.name} keeps it; {error}", now + ASK_AGAIN)
    except EvaluationError as error:
        if rule.counts_from_first_match:
            clocks.stop(clock, entry)
        return Verdict(False, rule.name, f"rule {rule.name} fails on it: {error}")
    if early and rule.allow_early:
        return Verdict(
            True,
            rule.name,
            f"its sender asked for it to go now, as rule {rule.name} allows",
            approval=rule.approval,
            deadline=now,
        )
    end = start + rule.after
    source = f"rule {rule.name} gives it {format_duration(rule.after)} from {origin}, {format_time(start)}"
    source += f"; {around.usage_of(obj).evidence}" if rule.unused else ""
    if now >= end:
        return Verdict(
            True, rule.name, f"expired at {format_time(end)}: {source}", approval=rule.approval, deadline=end
        )
    refusal = ", and does not have `allowEarly`" * early
    return Verdict(False, rule.name, f"expires at {format_time(end)}: {source}{refusal}", end, deadline=end)
