"""Checks a desired state. The sender does so to fail early, and the worker again because it trusts no sender."""

import re
from collections import defaultdict
from typing import Any

import orjson

from deadhead.base.documents import MAX_BYTES, MAX_DEPTH, Document
from deadhead.base.errors import InvalidInput
from deadhead.base.text import counted
from deadhead.features.tanka.order import apply_order
from deadhead.kube.manifests import Manifest, extract, identity, refuse_duplicates
from deadhead.kube.objects import LABEL_VALUE, Obj, labels
from deadhead.schema.policy.environments import MAX_OBJECTS

LABEL = "tanka.dev/environment"


def prepare(manifests: list[Obj]) -> tuple[str | None, str, list[Obj]]:
    """The event's namespace and name, and the manifests to store for it."""
    if not isinstance(manifests, list):
        raise InvalidInput("manifests: must be a list of objects")
    documents = (Document(each, f"manifests[{index}]") for index, each in enumerate(_as_json(manifests)))
    return None, *desired_state(extract(each for each in documents if each.value is not None))


def desired_state(manifests: list[Manifest]) -> tuple[str, list[Obj]]:
    """The label of the one environment that `manifests` belong to, and its objects in Tanka's order."""
    if not manifests:
        raise InvalidInput(
            "the desired state is empty, which would make an orphan of everything"
            " (into a pipe, `tk show` prints nothing without --dangerous-allow-redirect)"
        )
    by_label: dict[str, list[Manifest]] = defaultdict(list)
    for manifest in manifests:
        by_label[_label_of(manifest)].append(manifest)
    if len(by_label) > 1:
        found = [
            f"{label} ({counted(len(its), 'object')}, such as {its[0].position})" for label, its in by_label.items()
        ]
        raise InvalidInput(f"{len(found)} environments are mixed; choose one with --env: {'; '.join(found[:10])}")
    if len(manifests) > MAX_OBJECTS:
        raise InvalidInput(f"{len(manifests):,} objects are more than the limit of {MAX_OBJECTS:,}")
    refuse_duplicates(manifests)
    return next(iter(by_label)), sorted((each.obj for each in manifests), key=apply_order)


def is_environment(obj: Obj) -> bool:
    return identity(obj)[:2] == ("tanka.dev", "Environment")


def _label_of(manifest: Manifest) -> str:
    if is_environment(manifest.obj):
        raise manifest.refusal("is a Tanka environment itself: give what `tk show` renders, or name it with --env")
    if not (label := labels(manifest.obj).get(LABEL)):
        raise manifest.refusal(f"has no {LABEL} label: render it with spec.injectLabels, or give --env")
    if not re.fullmatch(LABEL_VALUE, label):
        raise manifest.refusal(f"has a {LABEL} label that is not a valid label value")
    return label


def _as_json(manifests: list[Obj]) -> list[Any]:
    """A copy that is plain JSON, inside the limits that files have."""
    try:
        encoded = orjson.dumps(manifests)
    except orjson.JSONEncodeError as error:
        raise InvalidInput(f"manifests: not JSON, or nested too deeply: {error}") from None
    if len(encoded) > MAX_BYTES:
        raise InvalidInput(f"manifests: larger than the limit of {MAX_BYTES // 2**20} MiB")
    copy: list[Any] = orjson.loads(encoded)
    level = copy
    for _ in range(MAX_DEPTH):
        nested = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [inner for values in nested for inner in values]
    if level:
        raise InvalidInput(f"manifests: nested deeper than the limit of {MAX_DEPTH} levels")
    return copy
