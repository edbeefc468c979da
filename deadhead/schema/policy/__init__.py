"""The policy file: what Deadhead may touch, where, and how much of it. A section that is absent is off."""

import hashlib
from functools import cached_property, reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import Field, PrivateAttr, model_validator

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.settings import Settings
from deadhead.schema.fields import (
    ClusterName,
    Strict,
    nearest,
    validate,
)
from deadhead.schema.policy.applications import Applications
from deadhead.schema.policy.environments import Environments
from deadhead.schema.policy.general import Budget, ClusterAccess, Notify, Protect, Retention, Retry, Watch
from deadhead.schema.policy.pods import Pods
from deadhead.schema.policy.seeds import Seeds
from deadhead.schema.policy.shoots import Shoots
from deadhead.schema.policy.snow import Snow
from deadhead.schema.policy.ttl import Ttl

DEFAULT_FILE = Path("deadhead.yaml")
_NEWER_KEYS = [
    ("retention", "backup_megabytes"),
    ("notify", "ca_file"),
    ("shoots", "ignore_scheduled_wake_ups"),
    ("shoots", "kyma", "ca_file"),
]
"""At their defaults they are no part of the digest, so that workers of two releases agree during an upgrade."""

Section = TypeVar("Section", bound=Strict)


class Policy(Strict):
    mode: Literal["dry-run", "enforce"] = "dry-run"
    reload: bool = False
    """The watcher, workers and the API follow this file, and the files that it names."""
    clusters: Annotated[dict[ClusterName, ClusterAccess], Field(min_length=1)] = Field(
        default={"default": ClusterAccess()}
    )
    protect: Protect = Protect()
    budget: Budget = Budget()
    shoots: Shoots | None = None
    seeds: Seeds | None = None
    pods: Pods | None = None
    applications: Applications | None = None
    environments: Environments | None = None
    snow: Snow | None = None
    ttl: Ttl | None = None
    retries: dict[str, Retry] = Field(default={})
    watch: Watch = Watch()
    retention: Retention = Retention()
    notify: Notify | None = None
    _files: list[Path] = PrivateAttr(default=[])

    @model_validator(mode="before")
    @classmethod
    def _no_blank_values(cls, data: Any) -> Any:
        """`namespaces:` with nothing after it must not read as "no limit"."""
        if blank := _first_blank(data):
            raise ValueError(f"{blank}: has no value; give one ({{}} for a section's defaults) or remove it")
        return data

    @model_validator(mode="after")
    def _clusters_are_defined(self) -> Self:
        used = [("seeds.members", name) for name in (self.seeds.members.values() if self.seeds else ())]
        sections = [name for name, value in self if hasattr(value, "cluster") or hasattr(value, "clusters")]
        used += [(section, name) for section in sections for name in self.clusters_of(section)]
        if self.shoots and self.shoots.kyma and self.shoots.kyma.runtimes_cluster:
            used.append(("shoots.kyma.runtimesCluster", self.shoots.kyma.runtimes_cluster))
        for section, name in used:
            if name not in self.clusters:
                raise ValueError(f"{section}: no cluster is named {name} ({nearest(name, list(self.clusters))})")
        return self

    def clusters_of(self, section: str) -> list[str]:
        """The clusters that a section covers; none if it is off."""
        settings = getattr(self, section)
        names = [] if settings is None else getattr(settings, "clusters", None) or [settings.cluster]
        if section == "pods" and self.seeds:  # Seed care collects on its members, with or without that section.
            names = [*names, *self.seeds.members.values()]
        return list(dict.fromkeys(names))

    @property
    def enforcing(self) -> bool:
        return self.mode == "enforce"

    @property
    def files(self) -> list[Path]:
        """Those that it was read from."""
        return self._files

    @cached_property
    def digest(self) -> str:
        """Equal for processes that decide alike, wherever each keeps its files."""
        left_out: dict[str, Any] = {"reload": True, "clusters": {"__all__": {"kubeconfig"}}}
        for *path, key in _NEWER_KEYS:
            section = reduce(lambda parent, name: getattr(parent, name, None), path, cast(Any, self))
            if section and getattr(section, key) == type(section).model_fields[key].default:
                reduce(lambda inner, name: inner.setdefault(name, {}), path, left_out)[key] = True
        return hashlib.sha256(self.model_dump_json(exclude=left_out).encode()).hexdigest()[:12]

    def decides_alike(self, other: "Policy", section: str | None) -> bool:
        """Whether that section's verdicts are the same under both."""
        keys = {"mode", "protect", section or "mode"}
        same_clusters = not section or self.clusters_of(section) == other.clusters_of(section)
        return same_clusters and self.model_dump_json(include=keys) == other.model_dump_json(include=keys)

    def published(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)

    @staticmethod
    def read(path: Path) -> "Policy":
        documents, files = read_file(path), [path.absolute()]
        if len(documents) != 1:
            raise InvalidInput(f"{path}: a policy is one YAML document, and this file holds {len(documents)}")
        policy = validate(Policy, documents[0].value, str(path), folder=path.absolute().parent, files=files)
        policy._files = files  # noqa: SLF001
        return policy


def switched_on(section: Section | None) -> Section:
    """For code that runs only where its section is there."""
    assert section is not None
    return section


def _first_blank(data: object) -> str | None:
    for key, value in data.items() if isinstance(data, dict) else ():
        if value is None:
            return str(key)
        if inner := _first_blank(value):
            return f"{key}.{inner}"
    return None


def load_policy(path: Path | None = None) -> Policy:
    """The policy at `path`, DEADHEAD_POLICY or ./deadhead.yaml. With none: dry run, pods only."""
    path = path or Settings().policy or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    return Policy.read(path) if path else Policy(pods=Pods())
