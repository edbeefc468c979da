"""The policy file: what Deadhead may touch, where, and how much of it. A section that is absent is off."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from deadhead.documents import read_file
from deadhead.errors import InvalidInput
from deadhead.kyma.settings import Kyma
from deadhead.schema import (
    ClusterName,
    Clusters,
    Duration,
    File,
    Kind,
    LabelSelector,
    Name,
    NamespacePattern,
    Namespaces,
    Period,
    Strict,
    nearest,
    validate,
)
from deadhead.settings import Settings
from deadhead.times import DAY, HOUR, MINUTE
from deadhead.ttl.settings import Ttl

DEFAULT_FILE = Path("deadhead.yaml")

Count = Annotated[int, Field(ge=0)]


class ClusterAccess(Strict):
    kubeconfig: File | None = None
    context: Annotated[str, Field(pattern=r"\S")] | None = None
    requests_per_second: Annotated[float, Field(gt=0)] | None = None
    """A cap for each process."""


class Protect(Strict):
    namespaces: list[NamespacePattern] = Field(default=[])
    allow_kinds: list[Literal["Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim"]] = (
        Field(default=[])
    )


class Budget(Strict):
    shoots: Count = 10
    pods: Count = 20_000
    objects: Count = 500
    per: Period = HOUR


class Shoots(Strict):
    cluster: ClusterName = "default"
    namespaces: Namespaces
    max_age: Period
    selector: LabelSelector = "owner.do-not-delete!=true"
    stuck_after: Period = 2 * HOUR
    allow_early: bool = False
    approval: bool = False
    warn_for: Duration = 0
    hibernate_for: Duration = 0
    kyma: Kyma | None = None


class Seeds(Strict):
    cluster: ClusterName = "default"
    members: Annotated[dict[Name, ClusterName], Field(min_length=1)]
    sync_period: Period = 30
    threshold: Duration = 0
    condition_type: Kind = "SeedSystemComponentsHealthy"
    namespaces: Namespaces = Field(default=["garden", "istio-system"])


class Pods(Strict):
    clusters: Clusters = Field(default=["default"])
    stuck_after: Period = 5 * MINUTE


class Applications(Strict):
    cluster: ClusterName = "default"
    sync_period: Period = 5 * MINUTE


class Environments(Strict):
    clusters: Clusters = Field(default=["default"])
    namespaces: Annotated[list[NamespacePattern], Field(min_length=1)] | None = None
    cluster_kinds: list[Kind] | None = None


class Snow(Strict):
    cluster: ClusterName = "default"
    namespaces: Namespaces | None = None
    """Limits where configs, and with them the devices' credentials, may be written or deleted."""


class Retry(Strict):
    attempts: Annotated[int, Field(ge=1, le=1000)] | None = None
    backoff: Period | None = None


class Watch(Strict):
    resync: Period = 10 * MINUTE
    deadline: Period = 20
    """How long a watch may stay silent before it is opened again."""


class Retention(Strict):
    audit: Period = 30 * DAY
    backups: Period = 7 * DAY


class Notify(Strict):
    events: bool = True
    """Post Kubernetes Events on shoots."""
    webhook_url_file: File | None = None
    """A webhook's URL is its secret, so it is read from here or from DEADHEAD_WEBHOOK_URL."""
    format: Literal["json", "slack"] = "json"


class Policy(Strict):
    mode: Literal["dry-run", "enforce"] = "dry-run"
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
        used += [(section, name) for section in _SECTIONS for name in self.clusters_of(section)]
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

    @cached_property
    def digest(self) -> str:
        """Equal for processes that decide alike, wherever each keeps its kubeconfigs."""
        paths = {"clusters": {"__all__": {"kubeconfig"}}}
        return hashlib.sha256(self.model_dump_json(exclude=paths).encode()).hexdigest()[:12]


_SECTIONS = ("shoots", "seeds", "pods", "applications", "environments", "snow", "ttl")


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
    if path is None:
        return Policy(pods=Pods())
    documents = read_file(path)
    if len(documents) != 1:
        raise InvalidInput(f"{path}: a policy is one YAML document, and this file holds {len(documents)}")
    return validate(Policy, documents[0].value, str(path), path.absolute().parent)
