"""Describes the objects that a tree needs as queries, and merges many queries into few, narrow requests.

Two hundred ReplicaSets make two hundred queries for pods, each with its own selector. Those become one request, whose
selector allows every value that any of them does. The request may return too much but never too little, since the
`Reader` then applies each query to what has come back.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from deadhead.base.errors import InvalidInput
from deadhead.features.kubevela.rules import Link
from deadhead.kube.objects import Obj, Resource, dig, type_of
from deadhead.kube.selectors import Requirement, Selector

MAX_SELECTOR_LENGTH = 4000
"""The most characters of values in a merged selector. That fits the 8 KiB which proxies commonly allow a request."""

ANY = Selector(())
"""The selector that matches every object."""

Request = str | Selector
"""The name of one object to get, or the selector of a list."""


@dataclass(frozen=True)
class Query:
    """Asks for a root, or for a parent's children of one kind. The `Graph` makes it, and the `Reader` answers it."""

    resource: Resource
    namespace: str | None
    """None stands for all namespaces, or for a cluster-scoped kind."""
    name: str = ""
    owner: str = ""
    """The UID of the owning object that each result must have."""
    selector: Selector = ANY


def children_query(parent: Obj, link: Link, resource: Resource) -> Query:
    """Make the query for a parent's children of one kind. Raise InvalidInput if the parent's selector is not valid."""
    metadata = parent["metadata"]
    if link is Link.FLUX:
        group, _ = type_of(parent)
        flux_labels = {f"{group}/name": metadata["name"], f"{group}/namespace": metadata.get("namespace", "")}
        return Query(resource, namespace=None, selector=_parse_selector(flux_labels))

    # An owner reference cannot cross namespaces.
    namespace = metadata.get("namespace") if resource.namespaced else None
    if link is Link.NAME:
        return Query(resource, namespace, name=metadata["name"])

    selector = ANY
    if link is Link.SELECTOR:
        selector = _parse_selector(dig(parent, "spec", "selector"))
    elif link is Link.JOB_TEMPLATE:
        selector = _parse_selector(dig(parent, "spec", "jobTemplate", "metadata", "labels"))
    # A parent without a UID owns nothing. An empty `owner` would ask for no owning object at all.
    return Query(resource, namespace, owner=metadata.get("uid") or "none", selector=selector)


def requests_for(queries: Iterable[Query]) -> list[Request]:
    """Return requests that between them fetch all that is wanted of one kind in one namespace, and little else."""
    wanted = dict.fromkeys(query.name or query.selector for query in queries)
    if ANY in wanted:
        return [ANY]
    requests: list[Request] = [name for name in wanted if isinstance(name, str)]
    unmerged = [selector for selector in wanted if isinstance(selector, Selector)]

    # Selectors can be merged if they share a key. Each turn merges those that have the commonest key.
    while len(unmerged) > 1:
        key_counts = Counter(key for selector in unmerged for key in _allowed_values(selector))
        if not key_counts:
            break
        [(commonest_key, _)] = key_counts.most_common(1)
        requests.append(_merge([selector for selector in unmerged if commonest_key in _allowed_values(selector)]))
        unmerged = [selector for selector in unmerged if commonest_key not in _allowed_values(selector)]
    return [*requests, *unmerged]


def _allowed_values(selector: Selector) -> dict[str, tuple[str, ...]]:
    """Return the keys that the selector limits to certain values, with those values."""
    return {
        requirement.key: requirement.values for requirement in selector.requirements if requirement.operator == "In"
    }


def _merge(selectors: list[Selector]) -> Selector:
    """Make one selector that matches all that any of these match.

    Selectors have no "or". So for each key that they all have, the result allows every value that any of them does.
    """
    allowed_by_selector = [_allowed_values(selector) for selector in selectors]
    shared_keys = [key for key in allowed_by_selector[0] if all(key in allowed for allowed in allowed_by_selector)]

    requirements = []
    room = MAX_SELECTOR_LENGTH
    for key in shared_keys:
        values = tuple(sorted({value for allowed in allowed_by_selector for value in allowed[key]}))
        # In the URL, each value is followed by an encoded comma.
        length = sum(len(value) + len("%2C") for value in values)
        if length <= room and "" not in values:
            requirements.append(Requirement(key, "In", values))
            room -= length
        else:
            requirements.append(Requirement(key, "Exists"))
    return Selector(tuple(requirements))


def _parse_selector(written: Any) -> Selector:
    """Parse a LabelSelector, a flat map of labels, or kubectl's text. A custom resource may use any of these."""
    if not written:
        return ANY
    if isinstance(written, str):
        return Selector.parse(written)
    try:
        # In a flat map, `matchLabels` could only be the key of a label, and its value would be a string.
        is_label_selector = not isinstance(written.get("matchLabels", ""), str) or "matchExpressions" in written
        selector = Selector.from_spec(written if is_label_selector else {"matchLabels": written})
        # A bad selector must fail here and alone, and not later inside a request that other parents share.
        if all(_is_valid(requirement) for requirement in selector.requirements):
            return selector
    except (AttributeError, TypeError):
        pass
    raise InvalidInput(f"{written!r:.80} is not a label selector")


def _is_valid(requirement: Requirement) -> bool:
    """Tell whether the requirement has values just if its operator takes them, and means the same as text."""
    takes_values = requirement.operator in ("In", "NotIn")
    if bool(requirement.values) != takes_values:
        return False
    key = requirement.key
    return all(
        Selector.parse(f"{key}={value}") == Selector((Requirement(key, "In", (value,)),))
        for value in requirement.values or [""]
    )
