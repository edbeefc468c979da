"""Drops the null fields from parsed JSON, since Kubernetes takes a null field for a missing one."""

from typing import Any


def without_nulls(value: Any) -> Any:
    """Return a copy in which no mapping, at any depth, has a field that is null."""
    if isinstance(value, dict):
        return {name: without_nulls(field) for name, field in value.items() if field is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value
