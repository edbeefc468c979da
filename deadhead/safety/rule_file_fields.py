"""Finds misspelt fields in the JMESPath of a kube-janitor rule file.

A field that does not exist is null there, so its negation matches every object. These rules often cover several kinds,
and rely on a field being null for some of them. So a field counts as misspelt only if none of the rule's kinds has it,
and it is plainly a mistake for one. Of a custom kind, only the metadata is known.
"""

from functools import lru_cache
from typing import Any

import jmespath

from deadhead.base.cel_fields import FieldPath, Into
from deadhead.kube.schemas import ANY_KIND
from deadhead.kube.schemas.offline import known_kind, offline_schema
from deadhead.safety.field_lookup import look_up
from deadhead.schema.policy.ttl_rules import JanitorRule
from deadhead.schema.results import Blocker

_SELECTIONS = ("subexpression", "index_expression", "pipe", "flatten")
"""In these nodes, each child selects from what the one before it has selected."""
_PROJECTIONS = ("projection", "filter_projection", "value_projection")
"""In these nodes, the first child selects a list or a map, and the others see its elements."""


@lru_cache(maxsize=1024)
def misspelt_field_in(rule: JanitorRule) -> Blocker | None:
    """Return what keeps the rule from judging any object, or None if it reads no field that is plainly misspelt."""
    paths: list[FieldPath] = []
    _collect_paths(jmespath.compile(rule.jmespath).parsed, FieldPath("@"), paths)
    for path in paths:
        # kube-janitor adds `_context` to each object, so no schema has it.
        if path.steps[0] == "_context":
            continue
        complaint = _complaint_about(path, rule)
        if complaint:
            remedy = f"correct the field in rule {rule.id} of the rule file"
            return Blocker(f"unknown-field:{rule.id}", f"rule {rule.id}: `jmespath` {complaint}", remedy)
    return None


def _complaint_about(path: FieldPath, rule: JanitorRule) -> str | None:
    """Say what is wrong with a field that none of the rule's kinds has, or return None if it may be right."""
    # The fields that every kind has are checked first, since the models of the built-in kinds are slow to import.
    if look_up(path, ANY_KIND).is_found:
        return None
    lookups = {}
    for plural in rule.resources:
        resource = known_kind(plural) if plural != "*" else None
        if resource:
            lookups[resource.kind] = look_up(path, offline_schema(resource))
        else:
            lookups["an object"] = look_up(path, ANY_KIND)
    if not all(lookup.is_missing for lookup in lookups.values()):
        return None
    for kind, lookup in lookups.items():
        if lookup.is_plainly_a_mistake:
            return lookup.complaint(kind)
    return None


def _collect_paths(node: Any, place: FieldPath | None, paths: list[FieldPath]) -> FieldPath | None:
    """Add to `paths` each field that a node of JMESPath's syntax tree reads when it is applied to the value at `place`.

    Return the place of the node's own value, or None if that value is computed and so has no place in the object.
    """
    if place is None or node["type"] in ("expref", "slice"):
        return None
    if node["type"] == "field":
        paths.append(place.then(node["value"]))
        return paths[-1]
    if node["type"] == "index":
        return place.then(Into.INDEX)
    if node["type"] in ("identity", "current"):
        return place

    children = node["children"]
    if node["type"] in _SELECTIONS:
        for child in children:
            place = _collect_paths(child, place, paths)
        return place
    if node["type"] in _PROJECTIONS:
        collection = _collect_paths(children[0], place, paths)
        place = collection.then(Into.INDEX) if collection else None
        children = children[1:]
    for child in children:
        _collect_paths(child, place, paths)
    return None
