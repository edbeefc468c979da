"""The policy in force, for people: each rule's terms and counts, and all of it with durations as they are typed."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from deadhead.base.patterns import matches
from deadhead.base.times import format_duration
from deadhead.ledger import Ledger
from deadhead.operations.subjects import Viewer
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import BaseRule, Rule
from deadhead.schema.policy.shoots import Shoots

_RATES = ("requestsPerSecond", "perMinute")
"""Every other fraction in a policy is a duration."""


class RuleSummary(NamedTuple):
    name: str
    kinds: str
    mode: str
    terms: str
    counts: Counter[str]
    """By outcome, and `upcoming`."""


def rule_summaries(ledger: Ledger, policy: Policy, viewer: Viewer) -> list[RuleSummary]:
    """The policy's own rules, and those of its sections that have decided anything."""
    counts = defaultdict[str, Counter[str]](Counter)
    for (name, cluster, outcome), count in ledger.totals.rule_results().items():
        counts[name][outcome] += count * viewer.has_cluster(cluster)
    found = []
    for name in policy.rule_names:
        if (rule := policy.rule_named(name)) and rule_concerns(policy, rule, viewer):
            section = "ttl" if isinstance(rule, Rule) else "shoots"
            kinds, terms = (
                (", ".join(rule.kinds), _terms(rule))
                if isinstance(rule, Rule)
                else ("Shoot", _shoot_terms(policy, rule))
            )
            mode = "dry-run" if policy.why_dry_run("", section, name) else "enforce"
            found.append(RuleSummary(name, kinds, mode, terms, counts[name]))
    for prefix, section in (("shoot", "shoots"), ("ttl", "ttl"), ("pod", "pods")):
        if settings := getattr(policy, section):
            mode = "dry-run" if "dry-run" in (policy.mode, settings.mode) else "enforce"
            terms = _ages(settings) if isinstance(settings, Shoots) else f"built into the `{section}` section"
            names = sorted(each for each in counts if each.startswith(f"{prefix}.") and counts[each].total())
            found += [
                RuleSummary(each, section, mode, terms, counts[each]) for each in names if viewer.has_namespace(None)
            ]
    for tally, count in ledger.objects.counts().items() if viewer.is_unlimited else ():
        for summary in found:
            if summary.name == tally.rule and tally.state.is_ahead:
                summary.counts["upcoming"] += count
    return found


def rule_concerns(policy: Policy, rule: BaseRule, viewer: Viewer) -> bool:
    """Whether it could be about anything of the viewer's."""
    clusters = rule.clusters if isinstance(rule, Rule) else policy.clusters_of("shoots")
    namespaces = rule.namespaces or (None if isinstance(rule, Rule) or not policy.shoots else policy.shoots.namespaces)
    return _overlap(clusters, viewer.clusters) and _overlap(namespaces or ["*"], viewer.namespaces or ["*"])


def readable(policy: Policy) -> Any:
    def spelt(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: spelt(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [spelt(each) for each in value]
        return format_duration(value, units=4) if isinstance(value, float) and key not in _RATES else value

    return spelt(policy.model_dump(mode="json", exclude_defaults=True, exclude_none=True))


def _overlap(ones: Any, others: Any) -> bool:
    return any(matches(each, others) for each in ones) or any(matches(each, ones) for each in others)


def _terms(rule: Rule) -> str:
    start = f"`{rule.since}`" if rule.since else "its first match" if rule.counts_from_first_match else "its creation"
    return _joined(
        f"{format_duration(rule.after)} after {start}",
        rule.unused and "if unused",
        rule.empty and "if empty",
        rule.selector and f"labelled `{rule.selector}`",
        rule.when and f"when `{' '.join(rule.when.split())}`",
        rule.warn_for and f"warned {format_duration(rule.warn_for)} before",
        rule.approval and "needs approval",
        rule.schedule and "has a schedule",
    )


def _shoot_terms(policy: Policy, rule: BaseRule) -> str:
    ages = "keeps them" if getattr(rule, "keep", False) or not policy.shoots else _ages(policy.shoots.under(rule.name))
    return _joined(ages, rule.selector and f"labelled `{rule.selector}`", rule.when and f"when `{rule.when}`")


def _ages(shoots: Shoots) -> str:
    return _joined(
        shoots.max_age and f"at the age of {format_duration(shoots.max_age)}",
        shoots.warn_for and f"warned for {format_duration(shoots.warn_for)}",
        shoots.hibernate_for and f"hibernated for {format_duration(shoots.hibernate_for)}",
        shoots.approval and "needs approval",
    )


def _joined(*parts: object) -> str:
    return "; ".join(str(each) for each in parts if each)
