"""Combines the rules that match one object, and says which of them leave a managed object alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from deadhead.kube.objects import Obj
from deadhead.safety.managers import Manager, ManagingSystem, manager_of
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Hooks, Rule
from deadhead.schema.policy.ttl import Ttl
from deadhead.schema.results import Verdict

RULE_FILE_PREFIX = "ttl.rule."
"""The names of the rules in a kube-janitor rule file start with this."""


def under_every_safeguard(winner: Verdict, others: Sequence[Verdict]) -> Verdict:
    """Put the verdict that sets the time under the safeguards of the other rules that match.

    Their approval and their warning are merged here. Their schedules and budgets apply by way of `Verdict.rule_names`.
    A rule in dry run and a rule that could not be evaluated count too: putting a rule in dry run,
    or breaking it, must never let more be deleted.
    """
    if not others:
        return winner
    matching = (winner, *others)
    return replace(
        winner,
        other_matches=tuple(others),
        approval=any(verdict.approval for verdict in matching),
        warn_for=max(verdict.warn_for for verdict in matching),
        hibernate_for=max(verdict.hibernate_for for verdict in matching),
    )


def rule_behind(policy: Policy, rule_name: str) -> Rule | Ttl | None:
    """Find the rule of that name, or the section that names its rule file. A TTL on an object has neither."""
    if rule_name.startswith(RULE_FILE_PREFIX):
        return policy.ttl
    rule = policy.rule_named(rule_name)
    return rule if isinstance(rule, Rule) else None


def uninstalls_first(policy: Policy, verdict: Verdict) -> bool:
    """Tell whether a rule that matches a Namespace wants its Helm releases uninstalled before it goes."""
    return any(isinstance(rule, Rule) and rule.uninstall for rule in _rules_in_force(policy, verdict))


def hooks_setting(policy: Policy, verdict: Verdict) -> Hooks | None:
    """Say whether the verdict's uninstall runs or skips delete hooks. Return None if no matching rule says.

    A hook may save data, so one rule that runs hooks outweighs any that skip them. If that rule is in dry run or has
    failed on the release, it may not run them, and they are not skipped either.
    """
    settings = {rule.hooks for rule in _rules_in_force(policy, verdict)}
    if "run" in settings:
        return "run"
    others = [_source_of(policy, other) for other in verdict.other_matches]
    may_want_them_run = any(rule and rule.hooks == "run" for rule in others)
    return "skip" if "skip" in settings and not may_want_them_run else None


def _source_of(policy: Policy, verdict: Verdict) -> Rule | Ttl | None:
    """Find the rule that has given a verdict, or the `ttl` section for any TTL."""
    return policy.ttl if verdict.rule.startswith("ttl.") else rule_behind(policy, verdict.rule)


def _rules_in_force(policy: Policy, verdict: Verdict) -> Iterator[Rule | Ttl]:
    """Yield the verdict's own rule, and each other rule that certainly matches and is in no dry run of its own."""
    for match in (verdict, *verdict.other_matches):
        rule = _source_of(policy, match)
        if rule and (match is verdict or (match.deadline and rule.mode != "dry-run")):
            yield rule


def leaves_to(manager: Manager, rule: Rule | Ttl | None) -> bool:
    """Tell whether the rule skips what `manager` manages. A TTL on the object is its author's word, and never does."""
    if rule is None or rule.managed:
        return False
    skips_helm_releases = isinstance(rule, Rule) and rule.skip_helm
    return manager.recreates_by_itself or skips_helm_releases


def skipped_for_its_manager(obj: Obj, rule: Rule | Ttl, rule_name: str) -> str | None:
    """Say why a rule skips the object, going by its own marks, or return None if the rule does not.

    Helm is left to the decision, because it takes evidence to know whether a release is installed.
    """
    manager = manager_of(obj)
    if manager and manager.system is not ManagingSystem.HELM and leaves_to(manager, rule):
        return left_to_its_manager(rule_name, "it", manager)
    return None


def left_to_its_manager(rule_name: str, subject: str, manager: Manager) -> str:
    """Word the reason why a rule skips a managed object. `subject` names that object at the start of the sentence."""
    key = "`ttl.managed: true`" if rule_name.startswith(RULE_FILE_PREFIX) else "`managed: true`"
    name = rule_name.removeprefix(RULE_FILE_PREFIX)
    return f"{subject} is managed by {manager}, so rule {name} leaves it alone unless it has {key}"
