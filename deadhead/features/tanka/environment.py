"""A Tanka Environment: its label, what it adds to each object, and the cluster that it names."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field, field_validator, model_validator

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.request import LABEL
from deadhead.kube.objects import Obj, annotations, dig, labels
from deadhead.schema.fields import Strict, validate

NAMESPACED = "tanka.dev/namespaced"

_DEFAULT_LABEL_FIELDS = (".metadata.name", ".metadata.namespace")


class _Lenient(Strict):
    """The file is Tanka's, and has keys that only Tanka needs."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, given: Any) -> Any:
        """As Go reads JSON. An `apiserver` that was ignored would let any cluster pass."""
        known = {str(field.alias).lower(): field.alias for field in cls.model_fields.values()}
        return {known.get(key.lower(), key): v for key, v in given.items()} if isinstance(given, dict) else given


class ResourceDefaults(_Lenient):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Spec(_Lenient):
    api_server: str | None = None
    context_names: list[str] | None = None
    namespace: str = "default"
    inject_labels: bool = False
    resource_defaults: ResourceDefaults = Field(default_factory=ResourceDefaults)
    tanka_env_label_from_fields: list[str] | None = None

    @field_validator("context_names")
    @classmethod
    def _are_patterns(cls, patterns: list[str] | None) -> list[str] | None:
        for pattern in patterns or ():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r:.80} is not a regular expression: {error}") from None
        return patterns

    def names(self, server: str, context: str | None) -> bool:
        """Whether this may be the environment's cluster. A spec that names none rules none out."""
        if self.api_server and _address(self.api_server) != _address(server):
            return False
        return not self.context_names or any(re.fullmatch(each, context or "") for each in self.context_names)


@dataclass(frozen=True)
class Environment:
    name: str
    entry: str
    """Its Jsonnet file, from the project's root."""
    label: str
    spec: Spec

    @staticmethod
    def of(document: object, name: str, entry: str, source: str) -> "Environment":
        """`name` and `entry` replace the name and namespace that `document` has, as in Tanka."""
        parts: list[Any] = [document, dig(document, "metadata") or {}, dig(document, "spec") or {}]
        if not all(isinstance(part, dict) for part in parts):
            raise InvalidInput(f"{source}: not a Tanka environment: it, its metadata and its spec must be mappings")
        whole, metadata, given = ({key: v for key, v in part.items() if v is not None} for part in parts)
        for key in sorted(whole.keys() & {"server", "team"}):
            raise InvalidInput(f"{source}: the deprecated key `{key}` changes the label that Tanka computes: remove it")
        spec = validate(Spec, given, f"{source}: spec")
        whole["metadata"] = metadata | {"name": name, "namespace": entry}
        whole["spec"] = given | {"namespace": spec.namespace, "apiServer": _with_scheme(spec.api_server or "")}
        values = [_field(whole, path, source) for path in spec.tanka_env_label_from_fields or _DEFAULT_LABEL_FIELDS]
        return Environment(name, entry, hashlib.sha256(":".join(values).encode()).hexdigest()[:48], spec)

    def render(self, obj: Obj) -> Obj:
        """`obj` as `tk show` has it, but a cluster-scoped one has a namespace too until discovery is asked."""
        defaults, metadata = self.spec.resource_defaults, dict(obj["metadata"])
        if (
            self.spec.namespace
            and metadata.get("namespace") is None
            and annotations(obj).get(NAMESPACED, "true") == "true"
        ):
            metadata["namespace"] = self.spec.namespace
        metadata["labels"] = (defaults.labels or {}) | labels(obj) | {LABEL: self.label}
        if defaults.annotations:
            metadata["annotations"] = defaults.annotations | annotations(obj)
        return obj | {"metadata": metadata}


def entry_of(path: Path) -> tuple[Path, str]:
    """The folder of the environment at `path`, and its Jsonnet file from the project's root."""
    path = Path(os.path.normpath(path.absolute()))
    if not path.exists():
        raise InvalidInput(f"there is no environment at {path}")
    folder = path if path.is_dir() else path.parent
    main = path if path.suffix == ".jsonnet" and path.is_file() else folder / "main.jsonnet"
    for marker in ("tkrc.yaml", "jsonnetfile.json"):
        if root := next((each for each in main.parents if (each / marker).is_file()), None):
            return folder, main.relative_to(root).as_posix()
    raise InvalidInput(f"{folder} is in no Tanka project: no folder above it has tkrc.yaml or jsonnetfile.json")


def read_static(spec_file: Path, entry: str) -> Environment:
    documents = read_file(spec_file)
    if len(documents) != 1:
        raise InvalidInput(f"{spec_file}: must hold one environment, and holds {len(documents)}")
    return Environment.of(documents[0].value, Path(entry).parent.as_posix(), entry, str(spec_file))


def _field(environment: Obj, path: str, source: str) -> str:
    keys = path.removeprefix(".").split(".")
    if keys[:2] == ["metadata", "labels"]:
        keys[2:] = [".".join(keys[2:])]  # The key of a label may have dots.
    value: Any = dig(environment, *keys)
    if not isinstance(value, str | int | float):
        raise InvalidInput(f"{source}: tankaEnvLabelFromFields: {path!r:.80} is no text, number or boolean")
    return value if isinstance(value, str) else json.dumps(value)


def _with_scheme(server: str) -> str:
    return f"https://{server}" if server and "://" not in server else server


def _address(server: str) -> str:
    return re.sub(r"^(https://[^/]+):443(?=/|$)", r"\1", _with_scheme(server).lower()).rstrip("/")
