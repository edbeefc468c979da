"""Lists the safeguards that differ between two policies, for `deadhead plan --against`.

A rule can lose its approval while no object matches it, and a shorter warning or a larger budget moves no deletion.
A reviewer must see those changes all the same. They are found from the policies alone, with their defaults filled in.
"""

from collections.abc import Iterator
from typing import NamedTuple

import orjson
from pydantic import BaseModel

from deadhead.schema.fields import WITH_UNITS
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import BaseRule
from deadhead.schema.policy.section import Section

_SAFEGUARD_KEYS = {
    "allowEarly",
    "allowKinds",
    "approval",
    "budget",
    "hibernateFor",
    "hooks",
    "keep",
    "managed",
    "mode",
    "owned",
    "protect",
    "schedule",
    "skipHelm",
    "warnFor",
}
ABSENT = "absent"
UNSET = "not set"


class SafeguardChange(NamedTuple):
    """One setting that differs, with its two values as text. `safeguard_changes` makes it, for a command to print."""

    key: str
    """The setting's path, such as `rules.previews.approval`. If one policy lacks a part, it is the part's path."""
    before: str
    after: str


def safeguard_changes(old: Policy, new: Policy) -> list[SafeguardChange]:
    """Compare the safeguards of the policy itself, and of each of its clusters, sections, rules and teams' rules."""
    old_parts = _parts_by_path(old)
    new_parts = _parts_by_path(new)
    changes = []
    for path in new_parts | old_parts:
        if path not in old_parts:
            changes.append(SafeguardChange(path, ABSENT, _describe_part(new_parts[path], new)))
        elif path not in new_parts:
            changes.append(SafeguardChange(path, _describe_part(old_parts[path], old), ABSENT))
        else:
            changes += _changes_within(path, old_parts[path], new_parts[path])
    return changes


def _parts_by_path(policy: Policy) -> dict[str, BaseModel]:
    """Return all that can have safeguards. A team's rule has the path `rules.OWNER:NAME`, as its name is in results."""
    return dict(_parts(policy, "")) | {f"rules.{rule.name}": rule for rule in policy.expiry_rules}


def _parts(model: BaseModel, path: str) -> Iterator[tuple[str, BaseModel]]:
    """Yield a part of the policy and each part inside it that can have safeguards, after their paths."""
    yield path, model
    for name, field in type(model).model_fields.items():
        value = getattr(model, name)
        inner_path = _join(path, field.alias or name)
        if isinstance(value, Section):
            yield from _parts(value, inner_path)
        elif isinstance(value, dict):
            yield from ((_join(inner_path, key), part) for key, part in value.items() if isinstance(part, Section))
        elif isinstance(value, list):
            yield from ((_join(inner_path, rule.name), rule) for rule in value if isinstance(rule, BaseRule))


def _changes_within(path: str, old: BaseModel, new: BaseModel) -> list[SafeguardChange]:
    before = _safeguards_of(old)
    after = _safeguards_of(new)
    return [
        SafeguardChange(_join(path, key), before.get(key, UNSET), after.get(key, UNSET))
        for key in after | before
        if before.get(key) != after.get(key)
    ]


def _describe_part(part: BaseModel, policy: Policy) -> str:
    """Sum up a part that only one of the policies has: its mode, and the safeguards that are not at their defaults."""
    settings = _safeguards_of(part, only_given=True)
    own_mode = settings.pop("mode", policy.mode)
    mode = own_mode if policy.enforcing else policy.mode
    return ", ".join([f"mode: {mode}", *(f"{key}: {value}" for key, value in settings.items())])


def _safeguards_of(part: BaseModel, *, only_given: bool = False) -> dict[str, str]:
    """Return the value of each of a part's own safeguards as text, by its dotted key."""
    names = {name for name, field in type(part).model_fields.items() if field.alias in _SAFEGUARD_KEYS}
    settings = part.model_dump(
        mode="json", include=names, exclude_none=True, exclude_defaults=only_given, context=WITH_UNITS
    )
    return dict(_flattened(settings, ""))


def _flattened(settings: dict[str, object], path: str) -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, _join(path, key))
        else:
            yield _join(path, key), value if isinstance(value, str) else orjson.dumps(value).decode()


def _join(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key
