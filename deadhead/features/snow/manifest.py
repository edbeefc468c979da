"""One object of a cluster file, read into its typed fields."""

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
from deadhead.features.snow.parts import Metadata, Part
from deadhead.features.snow.problems import Problem, Problems, about, refuse_errors, under
from deadhead.kube.objects import DNS_LABEL, Obj, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.schema.fields import nearest

MAX_OBJECT_BYTES = 2**18

_TOP_KEYS = ["apiVersion", "kind", "metadata", "spec", "status"]
_EXPECTED = {
    "string_type": "must be text",
    "int_type": "must be a whole number, without quotes or a unit",
    "bool_type": "must be true or false, without quotes",
    "list_type": "must be a list",
    "dict_type": "must be a mapping of keys to values",
    "model_type": "must be a mapping of keys to values",
}

Spec = TypeVar("Spec", bound=Part)


@dataclass
class Manifest(Generic[Spec]):
    resource: Resource
    metadata: Metadata
    spec: Spec
    problems: list[Problem]
    """Fields of the wrong type, which read as absent, and unknown keys."""

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    def __str__(self) -> str:
        return f"{self.resource.kind} {shorten(self.name, 80)}".strip()

    def written(self, namespace: str = "") -> Obj:
        """As a manifest, in `namespace` if it names none."""
        metadata = self.metadata.model_dump(include={"name", "namespace", "labels", "annotations"})
        metadata["namespace"] = metadata["namespace"] or namespace
        return {
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {key: value for key, value in metadata.items() if value},
            "spec": self.spec.written(),
        }


def is_object_name(name: str) -> bool:
    return len(name) <= 253 and re.fullmatch(rf"{DNS_LABEL}(\.{DNS_LABEL})*", name) is not None


def read_manifest(resource: Resource, model: type[Spec], obj: Obj) -> Manifest[Spec]:
    try:
        size = len(orjson.dumps(obj))
    except TypeError:
        raise InvalidInput(f"a {resource.kind} holds something that JSON cannot express") from None
    if size > MAX_OBJECT_BYTES:
        raise InvalidInput(f"a {resource.kind} is larger than the limit of {MAX_OBJECT_BYTES // 2**10} KiB")
    strict = resource == CLUSTER  # Upstream parses the other kinds leniently.
    metadata, problems = _read_part(Metadata, obj, "metadata", strict)
    spec, spec_problems = _read_part(model, obj, "spec", strict)
    problems += [_unknown(key, _TOP_KEYS, strict) for key in obj if key not in _TOP_KEYS]
    metadata.annotations.pop(LAST_APPLIED, None)
    if obj.get("apiVersion") != resource.api_version:
        problems.append(Problem("apiVersion", f"must be {resource.api_version}"))
    if metadata.namespace and not re.fullmatch(DNS_LABEL, metadata.namespace):
        problems.append(Problem("metadata.namespace", "must be lower-case letters, digits and hyphens"))
    manifest = Manifest(resource, metadata, spec, [])
    manifest.problems += about(manifest, problems + spec_problems)
    return manifest


def live_spec(model: type[Spec], obj: Obj) -> Spec:
    """The spec of an object from a cluster, without the fields that this version does not know."""
    spec, problems = _read_part(model, obj, "spec")
    refuse_errors(about(f"the live {obj['kind']} {obj['metadata']['name']}", problems))
    return spec


def _read_part(model: type[Spec], obj: Obj, key: str, strict: bool = False) -> tuple[Spec, list[Problem]]:
    """A field of the wrong type is reported and left out, so that the rules can still check the rest."""
    holder, problems = {key: copy.deepcopy(obj.get(key))}, []
    while True:
        try:
            part = model.model_validate({} if holder.get(key) is None else holder[key])
        except ValidationError as error:
            for each in error.errors():
                problems.append(_describe(key, each))
                _leave_out(holder, (key, *each["loc"]))
        else:
            return part, [*problems, *under(key, _drop_unknown_keys(part, strict))]


def _describe(key: str, error: Mapping[str, Any]) -> Problem:
    field = key + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error["loc"])
    return Problem(shorten(field, 300), _EXPECTED.get(error["type"], error["msg"].removeprefix("Value error, ")))


def _leave_out(holder: Any, path: Sequence[str | int]) -> None:
    """Takes the whole list for a bad item, so that no other item is reported under a wrong index."""
    while isinstance(path[-1], int):
        path = path[:-1]
    for step in path[:-1]:
        holder = holder[int(step)] if isinstance(holder, list) else holder.get(step, {})
    holder.pop(path[-1], None)


def _unknown(key: str, known: list[str], strict: bool) -> Problem:
    # Upstream's command line reads `amiId` as `amiID` and an API server drops it, so neither can be assumed.
    miscased = key.casefold() in (each.casefold() for each in known)
    problem = "wrong case" if miscased else "unknown key" if strict else "unknown key, which is ignored"
    return Problem(shorten(key, 80), f"{problem} ({nearest(key, known)})", warning=not (miscased or strict))


def _drop_unknown_keys(part: Part, strict: bool) -> Problems:
    fields = {field.alias or name: name for name, field in type(part).model_fields.items()}
    extra, unread = part.model_extra or {}, part.unread.split()
    known = [*fields, *unread]
    for key in [key for key in extra if key not in unread]:
        del extra[key]
        yield _unknown(key, known, strict)
    for key, name in fields.items():
        value = getattr(part, name)
        places = {f"{key}[{n}]": item for n, item in enumerate(value)} if isinstance(value, list) else {key: value}
        for place, inner in places.items():
            if isinstance(inner, Part):
                yield from under(place, _drop_unknown_keys(inner, strict))
