"""Checks that a list of manifests is the desired state of exactly one environment.

The sender does so to fail early, and the worker does so again because it trusts no sender.
"""

import re
from collections import defaultdict
from typing import Any

import orjson

from deadhead.base.documents import MAX_BYTES, MAX_DEPTH, Document
from deadhead.base.errors import InvalidInput
from deadhead.base.text import counted
from deadhead.features.tanka.order import apply_order
from deadhead.kube.manifests import Manifest, encode_manifests, extract_manifests, refuse_duplicates
from deadhead.kube.objects import LABEL_VALUE, Obj, labels, type_of
from deadhead.schema.policy.environments import MAX_OBJECTS

LABEL = "tanka.dev/environment"
"""The label that Tanka gives to each object of an environment. Its value is also the name of the request's event."""


def prepare(manifests: list[Obj]) -> tuple[str | None, str, list[Obj]]:
    """Return a request's namespace and name, and the objects to store for it. An environment has no namespace."""
    values = _copy_as_plain_json(manifests)
    documents = (Document(value, f"manifests[{index}]") for index, value in enumerate(values) if value is not None)
    label, objects = check_desired_state(extract_manifests(documents))
    return None, label, objects


def check_desired_state(manifests: list[Manifest]) -> tuple[str, list[Obj]]:
    """Return the label of the one environment that `manifests` belong to, and its objects in Tanka's order."""
    if not manifests:
        raise InvalidInput(
            "the desired state is empty, which would make an orphan of everything"
            " (into a pipe, `tk show` prints nothing without --dangerous-allow-redirect)"
        )
    by_label: dict[str, list[Manifest]] = defaultdict(list)
    for manifest in manifests:
        by_label[_label_of(manifest)].append(manifest)
    if len(by_label) > 1:
        raise _mixed_environments(by_label)
    if len(manifests) > MAX_OBJECTS:
        raise InvalidInput(f"{len(manifests):,} objects are more than the limit of {MAX_OBJECTS:,}")
    refuse_duplicates(manifests)
    [label] = by_label
    return label, sorted((manifest.obj for manifest in manifests), key=apply_order)


def is_environment(obj: Obj) -> bool:
    """Tell whether `obj` is Tanka's own Environment, as `tk eval` shows an inline one."""
    return type_of(obj) == ("tanka.dev", "Environment")


def _label_of(manifest: Manifest) -> str:
    if is_environment(manifest.obj):
        raise manifest.refusal("is a Tanka environment itself: give what `tk show` renders, or name it with --env")
    label = labels(manifest.obj).get(LABEL)
    if not label:
        raise manifest.refusal(f"has no {LABEL} label: render it with spec.injectLabels, or give --env")
    # The value goes into a label selector, whose meaning a comma or an operator would change.
    if not re.fullmatch(LABEL_VALUE, label):
        raise manifest.refusal(f"has a {LABEL} label that is not a valid label value")
    return label


def _mixed_environments(by_label: dict[str, list[Manifest]]) -> InvalidInput:
    summaries = [
        f"{label} ({counted(len(manifests), 'object')}, such as {manifests[0].position})"
        for label, manifests in by_label.items()
    ]
    return InvalidInput(f"{len(summaries)} environments are mixed; choose one with --env: {'; '.join(summaries[:10])}")


def _copy_as_plain_json(manifests: list[Obj]) -> list[Any]:
    """Copy manifests through JSON, and hold them to the limits on size and depth that files have."""
    encoded = encode_manifests(manifests)
    if len(encoded) > MAX_BYTES:
        raise InvalidInput(f"manifests: larger than the limit of {MAX_BYTES // 2**20} MiB")
    copy: list[Any] = orjson.loads(encoded)

    # Go down one level of nesting at a time. Whatever is left after the last allowed level is too deep.
    level = copy
    for _ in range(MAX_DEPTH):
        level = _next_level(level)
    if level:
        raise InvalidInput(f"manifests: nested deeper than the limit of {MAX_DEPTH} levels")
    return copy


def _next_level(values: list[Any]) -> list[Any]:
    """Return all that the mappings and lists among `values` hold directly."""
    children: list[Any] = []
    for value in values:
        if isinstance(value, dict):
            children += value.values()
        elif isinstance(value, list):
            children += value
    return children
