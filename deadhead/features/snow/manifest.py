"""Parses one object of a cluster file into its typed fields.

Parsing does not stop at a mistake, so that one run can report them all. A field of the wrong type is reported and then
read as absent. An unknown key is reported and dropped.
"""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson
from pydantic import ValidationError

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.features.snow.kinds import CLUSTER
from deadhead.features.snow.models import Metadata, SnowModel
from deadhead.features.snow.problems import Problem, Problems, for_object, raise_if_errors, under_field, warning
from deadhead.kube.objects import DNS_LABEL, Obj, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.schema.fields import spelling_hint

MAX_OBJECT_BYTES = 2**18
"""Limits an object's size as JSON. A request comes from outside, and the worker parses it again in every step."""

_TOP_LEVEL_KEYS = ["apiVersion", "kind", "metadata", "spec", "status"]
_MESSAGE_BY_PYDANTIC_ERROR = {
    "string_type": "must be text",
    "int_type": "must be a whole number, without quotes or a unit",
    "bool_type": "must be true or false, without quotes",
    "list_type": "must be a list",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
}

SpecT = TypeVar("SpecT", bound=SnowModel)


@dataclass
class TypedManifest(Generic[SpecT]):
    """One parsed object of a cluster file. `parse_manifest` makes it, and a `ClusterConfig` holds it."""

    resource: Resource
    metadata: Metadata
    spec: SpecT
    problems: list[Problem]
    """What parsing has found, such as unknown keys and fields of the wrong type."""

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    def __str__(self) -> str:
        return f"{self.resource.kind} {shorten(self.name, 80)}".strip()

    def to_object(self, default_namespace: str = "") -> Obj:
        """Return a Kubernetes object, without the metadata that a server sets."""
        metadata = self.metadata.model_dump(include={"name", "namespace", "labels", "annotations"})
        metadata["namespace"] = metadata["namespace"] or default_namespace
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {key: value for key, value in metadata.items() if value},
            "spec": self.spec.to_dict(),
        }


def is_object_name(name: str) -> bool:
    """Tell whether `name` is a DNS subdomain, which is what an API server accepts as a name for most kinds."""
    return len(name) <= 253 and re.fullmatch(rf"{DNS_LABEL}(\.{DNS_LABEL})*", name) is not None


def parse_manifest(resource: Resource, model: type[SpecT], obj: Obj) -> TypedManifest[SpecT]:
    """Parse an object, with its spec as `model`. Only an object that is too large or is not JSON raises."""
    _check_size(resource, obj)

    # An unknown key is an error in the Cluster only, since EKS Anywhere parses the other kinds leniently.
    strict = resource == CLUSTER
    metadata, problems = _parse_section(Metadata, obj, "metadata", strict=strict)
    spec, spec_problems = _parse_section(model, obj, "spec", strict=strict)
    # kubectl's copy of the manifest repeats the whole spec, with any secret in it.
    metadata.annotations.pop(LAST_APPLIED, None)

    problems += [_unknown_key(key, _TOP_LEVEL_KEYS, strict) for key in obj if key not in _TOP_LEVEL_KEYS]
    if obj.get("apiVersion") != resource.api_version:
        problems.append(Problem("apiVersion", f"must be {resource.api_version}"))
    if metadata.namespace and not re.fullmatch(DNS_LABEL, metadata.namespace):
        problems.append(Problem("metadata.namespace", "must be lower-case letters, digits and hyphens"))

    manifest = TypedManifest(resource, metadata, spec, problems=[])
    manifest.problems += for_object(manifest, problems + spec_problems)
    return manifest


def live_spec(model: type[SpecT], obj: Obj) -> SpecT:
    """Parse the spec of an object from a cluster. Unknown fields are dropped, and a field of the wrong type raises."""
    spec, problems = _parse_section(model, obj, "spec", strict=False)
    raise_if_errors(for_object(f"the live {obj['kind']} {obj['metadata']['name']}", problems))
    return spec


def _check_size(resource: Resource, obj: Obj) -> None:
    try:
        size = len(orjson.dumps(obj))
    except TypeError:
        raise InvalidInput(f"a {resource.kind} holds something that JSON cannot express") from None
    if size > MAX_OBJECT_BYTES:
        raise InvalidInput(f"a {resource.kind} is larger than the limit of {MAX_OBJECT_BYTES // 2**10} KiB")


def _parse_section(model: type[SpecT], obj: Obj, key: str, *, strict: bool) -> tuple[SpecT, list[Problem]]:
    """Parse an object's `metadata` or `spec`, and return it with its problems.

    Each field of the wrong type is reported and removed, and the rest is parsed again, so that the rules can still
    check the rest. That ends, because every field of the models has a default.
    """
    # The section is kept under its key, so that it can itself be removed if it is not a mapping.
    remaining = {key: copy.deepcopy(obj.get(key))}
    problems = []
    while True:
        section = remaining.get(key)
        try:
            parsed = model.model_validate({} if section is None else section)
        except ValidationError as error:
            for detail in error.errors():
                problems.append(_type_problem(key, detail))
                _remove_field(remaining, (key, *detail["loc"]))
        else:
            problems += under_field(key, _drop_unknown_keys(parsed, strict))
            return parsed, problems


def _type_problem(section: str, detail: Mapping[str, Any]) -> Problem:
    """Turn one of pydantic's errors into a Problem."""
    field = section + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])
    pydantic_message = detail["msg"].removeprefix("Value error, ")
    return Problem(shorten(field, 300), _MESSAGE_BY_PYDANTIC_ERROR.get(detail["type"], pydantic_message))


def _remove_field(root: Obj, path: Sequence[str | int]) -> None:
    """Remove the value at `path`. A bad item takes its whole list, so that no other item gets a wrong index."""
    while isinstance(path[-1], int):
        path = path[:-1]
    *steps, last_key = path
    parent: Any = root
    for step in steps:
        parent = parent[int(step)] if isinstance(parent, list) else parent.get(step, {})
    parent.pop(last_key, None)


def _unknown_key(key: str, known_keys: list[str], strict: bool) -> Problem:
    field = shorten(key, 80)
    suggestion = spelling_hint(key, known_keys)
    # A key in the wrong case is always an error. EKS Anywhere's command line reads `amiId` as `amiID`, and an API
    # server drops it, so neither meaning can be assumed.
    if key.casefold() in (known_key.casefold() for known_key in known_keys):
        return Problem(field, f"wrong case ({suggestion})")
    if strict:
        return Problem(field, f"unknown key ({suggestion})")
    return warning(field, f"unknown key, which is ignored ({suggestion})")


def _drop_unknown_keys(model: SnowModel, strict: bool) -> Problems:
    """Remove the unknown keys from a model and from those inside it, and yield a problem for each."""
    attribute_by_key = {field.alias or name: name for name, field in type(model).model_fields.items()}
    known_keys = [*attribute_by_key, *model.unchecked_keys]
    extra = model.model_extra or {}
    for key in list(extra):
        if key not in model.unchecked_keys:
            del extra[key]
            yield _unknown_key(key, known_keys, strict)

    for key, attribute in attribute_by_key.items():
        value = getattr(model, attribute)
        if isinstance(value, SnowModel):
            yield from under_field(key, _drop_unknown_keys(value, strict))
        elif isinstance(value, list):
            for index, item in enumerate(value):
                if isinstance(item, SnowModel):
                    yield from under_field(f"{key}[{index}]", _drop_unknown_keys(item, strict))
