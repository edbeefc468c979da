"""A query says which objects are needed. This turns many of them into few, narrow requests."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.features.kubevela.rules import Link
from deadhead.kube.objects import Obj, Resource, dig, type_of
from deadhead.kube.selectors import Requirement, Selector

MAX_SELECTOR_LENGTH = 4000
"""Encoded, it still fits the 8 KiB that proxies commonly allow a request line."""

ANY = Selector(())

Request = str | Selector
"""A name, or labels."""


@dataclass(frozen=True)
class Query:
    resource: Resource
    namespace: str | None
    name: str = ""
    owner: str = ""
    selector: Selector = ANY


def children_query(parent: Obj, link: Link, resource: Resource) -> Query:
    metadata = parent["metadata"]
    # An owner reference cannot cross namespaces.
    namespace = metadata.get("namespace") if resource.namespaced else None
    if link is Link.NAME:
        return Query(resource, namespace, name=metadata["name"])
    if link is Link.FLUX:
        group = type_of(parent)[0]
        marks = {f"{group}/name": metadata["name"], f"{group}/namespace": metadata.get("namespace", "")}
        return Query(resource, None, selector=_selector(marks))
    stated = {
        Link.SELECTOR: dig(parent, "spec", "selector"),
        Link.JOB_TEMPLATE: dig(parent, "spec", "jobTemplate", "metadata", "labels"),
    }
    return Query(resource, namespace, owner=metadata.get("uid") or "none", selector=_selector(stated.get(link)))


def requests_for(queries: Iterable[Query]) -> list[Request]:
    """Requests that between them return all that is wanted of one kind in one namespace, and little else."""
    asked = dict.fromkeys(query.name or query.selector for query in queries)
    if ANY in asked:
        return [ANY]
    requests: list[Request] = [each for each in asked if isinstance(each, str)]
    selectors = [each for each in asked if isinstance(each, Selector)]
    while len(selectors) > 1 and (keys := Counter(key for each in selectors for key in _allowed_values(each))):
        [(commonest, _)] = keys.most_common(1)
        requests.append(_union([each for each in selectors if commonest in _allowed_values(each)]))
        selectors = [each for each in selectors if commonest not in _allowed_values(each)]
    return [*requests, *selectors]


def _allowed_values(selector: Selector) -> dict[str, tuple[str, ...]]:
    return {each.key: each.values for each in selector.requirements if each.operator == "In"}


def _union(selectors: list[Selector]) -> Selector:
    """Selectors have no "or", so this allows, for each key that they all have, every value that any of them does."""
    allowed = [_allowed_values(selector) for selector in selectors]
    requirements, room = [], MAX_SELECTOR_LENGTH
    for key in (key for key in allowed[0] if all(key in each for each in allowed)):
        values = tuple(sorted({value for each in allowed for value in each[key]}))
        length = sum(len(value) + len("%2C") for value in values)
        if length <= room and all(values):
            requirements.append(Requirement(key, "In", values))
            room -= length
        else:
            requirements.append(Requirement(key, "Exists"))
    return Selector(tuple(requirements))


def _selector(stated: Any) -> Selector:
    """From a LabelSelector, a flat map of labels, or kubectl's text."""
    if not stated:
        return ANY
    if isinstance(stated, str):
        return Selector.parse(stated)
    try:
        structured = not isinstance(stated.get("matchLabels", ""), str) or "matchExpressions" in stated
        selector = Selector.from_spec(stated if structured else {"matchLabels": stated})
        # Checked here, so that a bad one fails alone and not inside a request that others share.
        if all(map(_is_valid, selector.requirements)):
            return selector
    except (AttributeError, TypeError):
        pass
    raise InvalidInput(f"{stated!r:.80} is not a label selector")


def _is_valid(requirement: Requirement) -> bool:
    key, values = requirement.key, requirement.values
    pairs = (
        Selector.parse(f"{key}={value}") == Selector((Requirement(key, "In", (value,)),)) for value in values or [""]
    )
    return bool(values) == (requirement.operator in ("In", "NotIn")) and all(pairs)
