"""Describes the policy in force for the console's Policy page: each rule with its terms and counts, and the whole."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from deadhead.base.patterns import matches
from deadhead.base.times import format_duration
from deadhead.ledger import Ledger
from deadhead.operations.object_search import visible_listings
from deadhead.operations.subjects import Limits, Viewer
from deadhead.schema.fields import WITH_UNITS
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import BaseRule, Rule
from deadhead.schema.policy.shoots import Shoots

_SECTION_BY_RULE_PREFIX = {"shoot.": "shoots", "ttl.": "ttl", "pod.": "pods"}
"""The rules that are built into a section have names such as `pod.stale`."""


class RuleSummary(NamedTuple):
    """One row of the table of rules. `rule_summaries` makes it, and the console's `policy.html` renders it."""

    name: str
    kinds: str
    mode: str
    terms: str
    """When the rule deletes, in words."""
    counts: Counter[str]
    """How many results the rule has had with each outcome. The key `upcoming` counts the objects that are yet to go."""


def rule_summaries(ledger: Ledger, policy: Policy, viewer: Viewer) -> list[RuleSummary]:
    """Sum up the rules that users have written, and those built-in rules that have decided anything."""
    counts_by_rule = defaultdict[str, Counter[str]](Counter)
    for (name, cluster, outcome), count in ledger.totals.rule_results().items():
        rule = policy.rule_named(name)
        if any(_may_see_counts_of(rule, cluster, limits) for limits in viewer.grants):
            counts_by_rule[name][outcome] += count

    summaries = [
        _summarise_written_rule(policy, name, rule, counts_by_rule[name])
        for name, rule in visible_rules(ledger, policy, viewer).items()
    ]
    # A built-in rule is known only by its counts, and the ledger does not keep those by namespace or owner.
    if viewer.has_namespace(None) and viewer.has_owner(None):
        summaries += _summarise_built_in_rules(policy, counts_by_rule)

    if viewer.is_unlimited:
        for tally, count in ledger.objects.counts().items():
            for summary in summaries:
                if summary.name == tally.rule and tally.state.is_ahead:
                    summary.counts["upcoming"] += count
    return summaries


def visible_rules(ledger: Ledger, policy: Policy, viewer: Viewer) -> dict[str, BaseRule]:
    """Return, by name, the rules that users have written and that could be about anything that the viewer covers.

    A rule of the main policy does not say whose objects it is for. So someone who is limited to owners sees it only
    while it has plans for one of their objects.
    """
    rules_with_plans = set()
    if any(limits.owners for limits in viewer.grants):
        rules_with_plans = {listing.rule for listing in visible_listings(ledger, viewer)}

    def is_visible(name: str, rule: BaseRule, limits: Limits) -> bool:
        is_a_teams = isinstance(rule, Rule) and rule.owner
        return _may_concern(policy, rule, limits) and bool(not limits.owners or is_a_teams or name in rules_with_plans)

    rules = {}
    for name in policy.rule_names:
        rule = policy.rule_named(name)
        if rule and any(is_visible(name, rule, limits) for limits in viewer.grants):
            rules[name] = rule
    return rules


def readable_policy(policy: Policy) -> Any:
    """Return the policy as plain data, without its defaults, and with durations as people type them, such as `2d`."""
    return policy.model_dump(mode="json", exclude_defaults=True, exclude_none=True, context=WITH_UNITS)


def _may_concern(policy: Policy, rule: BaseRule, limits: Limits) -> bool:
    namespaces = rule.namespaces
    if isinstance(rule, Rule):
        # A team's rule is for that team, and for those who may see every team's objects.
        if rule.owner and not (limits.has_owner(rule.owner) and (limits.owners or limits.has_namespace(None))):
            return False
        clusters: Collection[str] = rule.clusters
    else:
        # A rule for shoots has the cluster of the `shoots` section, and by default its namespaces too.
        clusters = policy.clusters_of("shoots")
        if not namespaces and policy.shoots:
            namespaces = policy.shoots.namespaces
    return _overlap(clusters, limits.clusters) and _overlap(namespaces or ["*"], limits.namespaces or ["*"])


def _may_see_counts_of(rule: BaseRule | None, cluster: str, limits: Limits) -> bool:
    """Tell whether all that a rule has counted on the cluster is within the limits."""
    owner = rule.owner if isinstance(rule, Rule) else None
    return limits.has_cluster(cluster) and limits.has_namespace(None) and limits.has_owner(owner)


def _overlap(left: Collection[str], right: Collection[str]) -> bool:
    """Tell whether a name or pattern on either side matches a pattern on the other side."""
    return any(matches(name, right) for name in left) or any(matches(name, left) for name in right)


def _summarise_written_rule(policy: Policy, name: str, rule: BaseRule, counts: Counter[str]) -> RuleSummary:
    """Sum up an entry of the policy's `rules`, or of `shoots.rules`."""
    if isinstance(rule, Rule):
        section = "ttl"
        kinds = ", ".join(rule.kinds)
        terms = _rule_terms(rule)
    else:
        section = "shoots"
        kinds = "Shoot"
        terms = _shoot_rule_terms(policy, rule)
    mode = "dry-run" if policy.why_dry_run("", section, name) else "enforce"
    return RuleSummary(name, kinds, mode, "; ".join(terms), counts)


def _summarise_built_in_rules(policy: Policy, counts_by_rule: dict[str, Counter[str]]) -> Iterator[RuleSummary]:
    for prefix, section_name in _SECTION_BY_RULE_PREFIX.items():
        section = getattr(policy, section_name)
        if not section:
            continue
        mode = "dry-run" if "dry-run" in (policy.mode, section.mode) else "enforce"
        if isinstance(section, Shoots):
            terms = "; ".join(_shoot_stages(section))
        else:
            terms = f"built into the `{section_name}` section"
        for name, counts in sorted(counts_by_rule.items()):
            if name.startswith(prefix) and counts.total():
                yield RuleSummary(name, section_name, mode, terms, counts)


def _rule_terms(rule: Rule) -> list[str]:
    if rule.since:
        start = f"`{rule.since}`"
    elif rule.counts_from_first_match:
        start = "its first match"
    else:
        start = "its creation"

    terms = [f"{format_duration(rule.after)} after {start}"]
    if rule.unused:
        terms.append("if unused")
    if rule.dangling:
        terms.append("if dangling")
    if rule.keep_newest:
        groups = f" of each `{rule.group_by}`" if rule.group_by else ""
        terms.append(f"keeps the newest {rule.keep_newest}{groups}")
    if rule.empty:
        terms.append("if empty")
    if rule.selector:
        terms.append(f"labelled `{rule.selector}`")
    if rule.when:
        on_one_line = " ".join(rule.when.split())
        terms.append(f"when `{on_one_line}`")
    if rule.warn_for:
        terms.append(f"warned {format_duration(rule.warn_for)} before")
    if rule.approval:
        terms.append("needs approval")
    if rule.schedule:
        terms.append("has a schedule")
    return terms


def _shoot_rule_terms(policy: Policy, rule: BaseRule) -> list[str]:
    if getattr(rule, "keep", False) or not policy.shoots:
        terms = ["keeps them"]
    else:
        terms = _shoot_stages(policy.shoots.with_overrides_of(rule.name))
    if rule.selector:
        terms.append(f"labelled `{rule.selector}`")
    if rule.when:
        terms.append(f"when `{rule.when}`")
    return terms


def _shoot_stages(shoots: Shoots) -> list[str]:
    """Say at which age a shoot goes, and what comes before its deletion."""
    stages = []
    if shoots.max_age:
        stages.append(f"at the age of {format_duration(shoots.max_age)}")
    if shoots.warn_for:
        stages.append(f"warned for {format_duration(shoots.warn_for)}")
    if shoots.hibernate_for:
        stages.append(f"hibernated for {format_duration(shoots.hibernate_for)}")
    if shoots.approval:
        stages.append("needs approval")
    return stages
