"""Reads a Tanka Environment: its label, what it adds to each object, and the cluster that it names.

A static environment keeps its spec in `spec.json`. An inline one has it in its Jsonnet, so that only the output of
`tk eval` shows it. The label is a hash of some of the Environment's fields. It deliberately matches Tanka's to the
byte, since an object with any other label is no longer the environment's.
"""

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

NAMESPACED_ANNOTATION = "tanka.dev/namespaced"
"""With any value but "true", this annotation keeps an object from getting the environment's namespace."""

_DEFAULT_LABEL_FIELDS = (".metadata.name", ".metadata.namespace")
_LABEL_LENGTH = 48
"""Tanka keeps this many hex digits of the hash."""


class _TankaModel(Strict):
    """A mapping in Tanka's own file. Unknown keys are ignored, as the file has some that only Tanka needs."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _accept_keys_in_any_case(cls, data: Any) -> Any:
        """Match keys as Go does when it reads JSON. An `apiserver` that was ignored would let any cluster pass."""
        if not isinstance(data, dict):
            return data
        aliases = {str(field.alias).lower(): field.alias for field in cls.model_fields.values()}
        return {aliases.get(key.lower(), key): value for key, value in data.items()}


class ResourceDefaults(_TankaModel):
    """The labels and annotations that every object gets, unless it has its own value for the key."""

    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class Spec(_TankaModel):
    """The fields of an Environment's `spec` that Deadhead uses. The command picks its cluster by them."""

    api_server: str | None = None
    context_names: list[str] | None = None
    """Regular expressions, one of which must match the whole name of the kubeconfig's context."""
    namespace: str = "default"
    """The namespace of the objects that name none. It does not limit an apply or a prune."""
    inject_labels: bool = False
    resource_defaults: ResourceDefaults = Field(default_factory=ResourceDefaults)
    tanka_env_label_from_fields: list[str] | None = None
    """The dotted paths of the Environment's fields that are hashed into its label."""

    @field_validator("context_names")
    @classmethod
    def _check_patterns(cls, patterns: list[str] | None) -> list[str] | None:
        for pattern in patterns or ():
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r:.80} is not a regular expression: {error}") from None
        return patterns

    def allows_cluster(self, server: str, context: str | None) -> bool:
        """Tell whether a cluster may be the environment's. A spec that names no cluster allows every one."""
        if self.api_server and _normalized_url(self.api_server) != _normalized_url(server):
            return False
        return not self.context_names or any(re.fullmatch(pattern, context or "") for pattern in self.context_names)


@dataclass(frozen=True)
class Environment:
    """One Tanka environment. `sources.load_source` makes it for `--env`, and renders the manifests with it."""

    name: str
    entry_file: str
    """The path of its Jsonnet file, from the project's root."""
    label: str
    """The value of its label."""
    spec: Spec

    @staticmethod
    def parse(document: object, name: str, entry_file: str, source: str) -> "Environment":
        """Parse an Environment and compute its label. `source` names the document in error messages.

        As in Tanka, `name` and `entry_file` replace the document's own `metadata.name` and `metadata.namespace`.
        """
        top_level = _mapping_without_nulls(document, source)
        metadata = _mapping_without_nulls(dig(document, "metadata") or {}, source)
        raw_spec = _mapping_without_nulls(dig(document, "spec") or {}, source)
        for key in ("server", "team"):
            if key in top_level:
                problem = f"the deprecated key `{key}` changes the label that Tanka computes"
                raise InvalidInput(f"{source}: {problem}: remove it")
        spec = validate(Spec, raw_spec, f"{source}: spec")

        # The label's fields are read from the Environment as it is after Tanka has loaded it.
        loaded = top_level | {
            "metadata": metadata | {"name": name, "namespace": entry_file},
            "spec": raw_spec | {"namespace": spec.namespace, "apiServer": _with_scheme(spec.api_server or "")},
        }
        paths = spec.tanka_env_label_from_fields or _DEFAULT_LABEL_FIELDS
        hashed_text = ":".join(_label_field(loaded, path, source) for path in paths)
        label = hashlib.sha256(hashed_text.encode()).hexdigest()[:_LABEL_LENGTH]
        return Environment(name, entry_file, label, spec)

    def render(self, obj: Obj) -> Obj:
        """Add the namespace, the label and the defaults to an object, as `tk show` does.

        A cluster-scoped object gets a namespace too. `desired` takes that off, once it has asked the cluster.
        """
        metadata = dict(obj["metadata"])
        accepts_a_namespace = annotations(obj).get(NAMESPACED_ANNOTATION, "true") == "true"
        if self.spec.namespace and metadata.get("namespace") is None and accepts_a_namespace:
            metadata["namespace"] = self.spec.namespace

        defaults = self.spec.resource_defaults
        metadata["labels"] = (defaults.labels or {}) | labels(obj) | {LABEL: self.label}
        if defaults.annotations:
            metadata["annotations"] = defaults.annotations | annotations(obj)
        return obj | {"metadata": metadata}


def locate_environment(path: Path) -> tuple[Path, str]:
    """Return the folder of the environment at `path`, and the path of its Jsonnet file from the project's root."""
    path = Path(os.path.normpath(path.absolute()))
    if not path.exists():
        raise InvalidInput(f"there is no environment at {path}")
    folder = path if path.is_dir() else path.parent
    is_jsonnet_file = path.suffix == ".jsonnet" and path.is_file()
    jsonnet_file = path if is_jsonnet_file else folder / "main.jsonnet"

    # As in Tanka, a tkrc.yaml marks the root even if a jsonnetfile.json is nearer.
    for marker in ("tkrc.yaml", "jsonnetfile.json"):
        for root in jsonnet_file.parents:
            if (root / marker).is_file():
                return folder, jsonnet_file.relative_to(root).as_posix()
    raise InvalidInput(f"{folder} is in no Tanka project: no folder above it has tkrc.yaml or jsonnetfile.json")


def read_static_environment(spec_file: Path, entry_file: str) -> Environment:
    """Read a `spec.json`. As in Tanka, the environment is named after its folder, whatever the file says."""
    documents = read_file(spec_file)
    if len(documents) != 1:
        raise InvalidInput(f"{spec_file}: must hold one environment, and holds {len(documents)}")
    name = Path(entry_file).parent.as_posix()
    return Environment.parse(documents[0].value, name, entry_file, source=str(spec_file))


def _mapping_without_nulls(part: object, source: str) -> Obj:
    if not isinstance(part, dict):
        raise InvalidInput(f"{source}: not a Tanka environment: it, its metadata and its spec must be mappings")
    return {key: value for key, value in part.items() if value is not None}


def _label_field(environment: Obj, path: str, source: str) -> str:
    """Return the value at one path of `tankaEnvLabelFromFields`, as the text that Tanka hashes."""
    keys = path.removeprefix(".").split(".")
    if keys[:2] == ["metadata", "labels"]:
        # The rest of the path is the key of one label, which may have dots.
        keys = ["metadata", "labels", ".".join(keys[2:])]
    value: Any = dig(environment, *keys)
    if not isinstance(value, str | int | float):
        raise InvalidInput(f"{source}: tankaEnvLabelFromFields: {path!r:.80} is no text, number or boolean")
    return value if isinstance(value, str) else json.dumps(value)


def _with_scheme(server: str) -> str:
    return f"https://{server}" if server and "://" not in server else server


def _normalized_url(server: str) -> str:
    """Spell a server's URL for comparing: in lower case, with a scheme, and without the port 443 or a last slash."""
    url = _with_scheme(server).lower()
    return re.sub(r"^(https://[^/]+):443(?=/|$)", r"\1", url).rstrip("/")
