"""Finds what a valid policy says in vain, for `deadhead policy check` to warn of. It needs no cluster."""

from collections.abc import Iterator, Mapping, Sequence

from deadhead.features.expiry.rules.kinds import resolve_kind
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Resource
from deadhead.kube.well_known import RESOURCES
from deadhead.safety.protection import needs_an_opt_in
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import Rule
from deadhead.schema.policy.section import Section


def warnings_about_policy(policy: Policy) -> Iterator[str]:
    yield from warnings_about_rules(policy, policy.expiry_rules)
    parts: dict[str, Section] = {key: section for key, section in policy if isinstance(section, Section)}
    parts |= {f"clusters.{name}": access for name, access in policy.clusters.items()}
    parts |= {f"discover.{name}": source for name, source in policy.discover.items()}
    if policy.shoots:
        parts |= {f"shoots.rules.{rule.name}": rule for rule in policy.shoots.rules}
    yield from _overruled_modes(policy, parts)


def warnings_about_rules(policy: Policy, rules: Sequence[Rule]) -> Iterator[str]:
    """Yield the warnings about some of the policy's rules, or about those of a team."""
    well_known = Discovery(list(RESOURCES))
    for rule in rules:
        for resource in dict.fromkeys(resolve_kind(word, well_known) for word in rule.kinds):
            if not isinstance(resource, Resource) or resource.kind in rule.allow_kinds:
                continue
            if needs_an_opt_in(policy, {"apiVersion": resource.api_version, "kind": resource.kind}):
                place = "the main policy's" if rule.owner else "the rule's `allowKinds`, or to"
                remedy = f"add {resource.kind} to {place} `protect.allowKinds`"
                yield f"rule {rule.name} can never delete a {resource.kind}: {remedy}"
    yield from _overruled_modes(policy, {f"rules.{rule.name}": rule for rule in rules})


def _overruled_modes(policy: Policy, parts: Mapping[str, Section]) -> Iterator[str]:
    for key, part in parts.items():
        if part.mode == "enforce" and not policy.enforcing:
            remedy = "set `mode: enforce` at the top of the policy, and `mode: dry-run` on what is not to act yet"
            yield f"`{key}.mode: enforce` has no effect while the whole policy is in dry run: {remedy}"
