"""Checks the fields that a policy's expressions read, without a cluster. `policy check` and `policy test` use this.

Only the offline schemas are at hand, so a field can be plainly wrong, right, or left for `deadhead.safety.fields` to
check against the cluster before a deletion.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from deadhead.base.cel import Expression
from deadhead.base.errors import InvalidInput
from deadhead.kube.objects import NAMESPACE, SHOOT, Resource
from deadhead.kube.schemas import ANY_KIND
from deadhead.kube.schemas.offline import known_kind, offline_schema
from deadhead.safety.field_lookup import Lookup, best_alternative, look_up
from deadhead.safety.rule_file_fields import misspelt_field_in
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import NAMESPACE_OBJECT, BaseRule, Rule
from deadhead.schema.policy.teams import Team

_Kinds = dict[str, Resource | None]
"""This maps the name of each of a rule's kinds to its resource, or to None if only a cluster can know the kind."""


@dataclass(frozen=True)
class _Remark:
    """Something to say about one field, in words that follow the name of the rule and its key."""

    text: str
    is_an_error: bool


def check_fields(policy: Policy) -> list[str]:
    """Raise InvalidInput for the fields that are plainly wrong. Return notes on those that only a cluster can judge."""
    rules_with_kinds: list[tuple[BaseRule, _Kinds]] = [(rule, _kinds_of(rule)) for rule in policy.rules]
    if policy.shoots:
        rules_with_kinds += [(rule, {SHOOT.kind: SHOOT}) for rule in policy.shoots.rules]
    blockers = map(misspelt_field_in, policy.ttl.rules if policy.ttl else ())
    return _check(rules_with_kinds, [blocker.problem for blocker in blockers if blocker])


def check_fields_of_team(team: Team) -> list[str]:
    """Do as `check_fields` does for one team's rules. Raise InvalidInput too if its file is broken."""
    problems = [team.describe_problem()] if team.problem else []
    return _check([(rule, _kinds_of(rule)) for rule in team.rules_in_force], problems)


def _check(rules_with_kinds: list[tuple[BaseRule, _Kinds]], other_errors: list[str]) -> list[str]:
    is_an_error_by_remark: dict[str, bool] = {}
    for rule, kinds in rules_with_kinds:
        for key, expression in rule.expressions.items():
            for remark in _remarks(expression, kinds):
                is_an_error_by_remark[f"rule {rule.name}: `{key}` {remark.text}"] = remark.is_an_error
    errors = [text for text, is_an_error in is_an_error_by_remark.items() if is_an_error] + other_errors
    if errors:
        raise InvalidInput("; ".join(errors))
    return list(is_an_error_by_remark)


def _kinds_of(rule: Rule) -> _Kinds:
    kinds: _Kinds = {}
    for word in rule.kinds:
        resource = known_kind(word)
        kinds[resource.kind if resource else word] = resource
    return kinds


def _remarks(expression: Expression, kinds: _Kinds) -> Iterator[_Remark]:
    """Look up each field that the expression reads, for each of its rule's kinds."""
    for kind, resource in kinds.items():
        for read in expression.fields_read(resource.kind if resource else None):
            # Try first the fields that every kind has. That avoids importing the `kubernetes` package's models.
            if any(look_up(path, ANY_KIND).is_found for path in read):
                continue
            lookups = []
            for path in read:
                subject = NAMESPACE if path.variable == NAMESPACE_OBJECT else resource
                lookups.append(look_up(path, offline_schema(subject) if subject else ANY_KIND))
            lookup = best_alternative(lookups)
            if lookup.path.variable == NAMESPACE_OBJECT:
                yield from _remarks_on(lookup, NAMESPACE.kind, kinds={})
            else:
                yield from _remarks_on(lookup, kind, kinds)


def _remarks_on(lookup: Lookup, kind: str, kinds: _Kinds) -> Iterator[_Remark]:
    """Say what follows from one lookup for one kind. `kinds` are all of the rule's kinds."""
    if lookup.is_found:
        return
    if lookup.is_undescribed:
        text = f"reads {lookup.field} of {kind}, which will be checked against the cluster's schema"
        yield _Remark(text, is_an_error=False)
    elif other_kind := _kind_that_has(lookup, kinds):
        # The rule would delete no object of this kind, and `!has()` of such a field is true for all of them.
        problem = f"reads {lookup.field}, which {other_kind} has and {kind} does not"
        remedy = f"give {kind} a rule of its own, or read the field only where object.kind == '{other_kind}'"
        yield _Remark(f"{problem}: {remedy}", is_an_error=True)
    elif lookup.is_plainly_a_mistake:
        yield _Remark(lookup.complaint(kind), is_an_error=True)
    else:
        next_step = "The field may be newer than Deadhead, so it will be checked against the cluster"
        text = f"{lookup.complaint(kind)}. {next_step}"
        yield _Remark(text, is_an_error=False)


def _kind_that_has(missing: Lookup, kinds: _Kinds) -> str | None:
    """Name another of the rule's kinds that has the field which one of them lacks."""
    field = missing.path.first(missing.depth + 1)
    for kind, resource in kinds.items():
        if resource and look_up(field, offline_schema(resource)).is_found:
            return kind
    return None
