"""The policy file: what Deadhead may touch, where, and how much of it. A section that is absent is off."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import Field, PrivateAttr, model_validator

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.patterns import is_pattern, matches
from deadhead.base.settings import Settings, own_namespaces
from deadhead.schema.fields import (
    ClusterName,
    Mode,
    ShortName,
    Strict,
    nearest,
    validate,
)
from deadhead.schema.policy.applications import Applications
from deadhead.schema.policy.discover import Source
from deadhead.schema.policy.environments import Environments
from deadhead.schema.policy.general import Budget, ClusterAccess, Limits, Protect, Retention, Retry, Watch
from deadhead.schema.policy.notify import Notify, Route
from deadhead.schema.policy.owners import Owners
from deadhead.schema.policy.pods import Pods
from deadhead.schema.policy.registration import feature_sections
from deadhead.schema.policy.rules import BaseRule, Rule
from deadhead.schema.policy.schedule import Closed, Schedule, closed
from deadhead.schema.policy.section import Section
from deadhead.schema.policy.seeds import Seeds
from deadhead.schema.policy.shoots import Shoots
from deadhead.schema.policy.snow import Snow
from deadhead.schema.policy.ttl import Ttl

DEFAULT_FILE = Path("deadhead.yaml")
SYSTEM_NAMESPACES = ("kube-system", "kube-public", "kube-node-lease")

Part = TypeVar("Part", bound=Strict)


class Policy(Strict):
    mode: Mode = "dry-run"
    """A ceiling: a section, cluster or source may say `dry-run`, and none can lift one."""
    reload: bool = False
    """The watcher, workers and the API follow this file, and the files that it names."""
    clusters: Annotated[dict[ClusterName, ClusterAccess], Field(min_length=1)] = Field(
        default={"default": ClusterAccess()}
    )
    schedule: Schedule | None = None
    discover: dict[ShortName, Source] = Field(default={})
    protect: Protect = Protect()
    budget: Budget = Budget()
    # A field whose type is a FeatureSection registers that feature.
    shoots: Shoots | None = None
    seeds: Seeds | None = None
    pods: Pods | None = None
    applications: Applications | None = None
    environments: Environments | None = None
    snow: Snow | None = None
    ttl: Ttl | None = None
    rules: list[Rule] = Field(default=[])
    """For any kind. They run as `object.expire`, and the earliest due time wins."""
    retries: dict[str, Retry] = Field(default={})
    watch: Watch = Watch()
    retention: Retention = Retention()
    owners: Owners | None = None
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
        for name in self.clusters:
            if source := self.source_of(name):
                raise ValueError(f"clusters.{name}: names that start with {source}. belong to discover.{source}")
        for name, each in self.discover.items():
            if each.hub and each.hub not in self.clusters:
                problem = f"`clusters` has none named {each.hub} ({nearest(each.hub, list(self.clusters))})"
                raise ValueError(f"discover.{name}: {problem}")
        for place, name in self._cluster_names():
            if not self.may_have(name):
                known = [*self.named_clusters, *(f"{source}.*" for source in self.discover)]
                problem = f"matches {name}" if is_pattern(name) else f"is named {name}"
                raise ValueError(f"{place}: no cluster {problem} ({nearest(name, known)})")
        return self

    @model_validator(mode="after")
    def _owners_can_be_found(self) -> Self:
        if any(each.owners for each in self.routes) and not (self.owners and self.owners.sources):
            raise ValueError("notify.routes: a route names owners, and owners.from does not say where to find them")
        return self

    @model_validator(mode="after")
    def _rules_can_be_told_apart(self) -> Self:
        rules: list[BaseRule] = [*self.rules, *(self.shoots.rules if self.shoots else ())]
        for name, count in Counter(each.name for each in rules).items():
            if count > 1:
                raise ValueError(f"two rules are named {name}")
        for rule in rules:
            if rule.budget is not None and rule.name in Limits.model_fields:
                raise ValueError(f"rule {rule.name} has a budget, and needs another name than that of the fleet's")
        return self

    def _cluster_names(self) -> list[tuple[str, str]]:
        """Each name or pattern that a section uses, with its place."""
        used = [("seeds.members", name) for name in (self.seeds.members.values() if self.seeds else ())]
        used += [(key, name) for key, value in self if isinstance(value, Section) for name in _clusters_in(value)]
        used += [(f"rules.{rule.name}", name) for rule in self.rules for name in rule.clusters]
        used += [(f"notify.routes.{at}", name) for at, route in enumerate(self.routes) for name in route.clusters or ()]
        if self.shoots and self.shoots.kyma and self.shoots.kyma.runtimes_cluster:
            used.append(("shoots.kyma.runtimesCluster", self.shoots.kyma.runtimes_cluster))
        return used

    @property
    def named_clusters(self) -> dict[str, ClusterAccess]:
        """Beside `discover`, the current context is a cluster only if something asks for it: `*` does not."""
        if not self.discover or "clusters" in self.model_fields_set:
            return self.clusters
        used = [name for _, name in self._cluster_names()] + [each.hub for each in self.discover.values()]
        return self.clusters if "default" in used else {}

    def source_of(self, cluster: str) -> str | None:
        """The source that a cluster of this name would come from."""
        source, dot, _ = cluster.partition(".")
        return source if dot and source in self.discover else None

    def may_have(self, pattern: str) -> bool:
        """Whether a cluster has, or could be discovered under, a name that fits."""
        start = re.split(r"[*?]", pattern)[0]
        open_ended = is_pattern(pattern) and any(f"{source}.".startswith(start) for source in self.discover)
        return open_ended or bool(self.source_of(start)) or any(matches(name, [pattern]) for name in self.clusters)

    def clusters_of(self, section: str | None) -> list[str]:
        """The names and patterns of the clusters on which a section's action is on; none if it is off."""
        return list(dict.fromkeys(name for *_, names in self._coverage(section) for name in names))

    def covers(self, section: str | None, cluster: str) -> bool:
        known = cluster in self.named_clusters or self.source_of(cluster)
        return bool(known) and matches(cluster, self.clusters_of(section))

    @property
    def max_postpone(self) -> float:
        return (self.owners or Owners()).max_postpone

    @property
    def routes(self) -> list[Route]:
        return self.notify.routes if self.notify else []

    @property
    def rule_names(self) -> list[str]:
        return list(self._rules)

    def rule_named(self, name: str) -> BaseRule | None:
        return self._rules.get(name)

    def why_dry_run(self, cluster: str, section: str | None = None, rule: str = "") -> str:
        """The key that keeps a section, or one of its rules, from writing to a cluster. Empty if none does."""
        levels = self._levels(cluster, section, rule)
        return next((f"`{key}mode` is dry-run" for key, each in levels if each.mode == "dry-run"), "")

    def closed(self, clusters: Iterable[str], section: str | None, rules: Iterable[str], now: float) -> Closed | None:
        """Return None while the schedules of all these clusters and rules are open."""
        schedules = {
            f"{key}schedule": part.schedule
            for cluster, rule in product(clusters, rules)
            for key, part in self._levels(cluster, section, rule)
            if part.schedule
        }
        return closed(list(schedules.items()), now) if schedules else None

    @cached_property
    def protected_namespaces(self) -> tuple[str, ...]:
        """The names and patterns of the namespaces in which nothing is deleted."""
        return *SYSTEM_NAMESPACES, *own_namespaces(), *self.protect.namespaces

    @property
    def with_limits_of_their_own(self) -> list[str]:
        """The named clusters that have a schedule or a budget of their own."""
        budgeted = any(limit is not None for _, limit in self.budget.per_cluster)
        return [name for name, access in self.named_clusters.items() if budgeted or access.schedule]

    @cached_property
    def warns_of_expiry(self) -> bool:
        return bool(self.ttl and (self.ttl.warn_for or self.ttl.delete_notification)) or any(
            rule.warn_for for rule in self.rules
        )

    @cached_property
    def has_schedules(self) -> bool:
        sections = [section for _, section in self if isinstance(section, Section)]
        parts: list[Section] = [*sections, *self.clusters.values(), *self.discover.values(), *self._rules.values()]
        return bool(self.schedule) or any(part.schedule for part in parts)

    @cached_property
    def _rules(self) -> dict[str, BaseRule]:
        return {each.name: each for each in (*self.rules, *(self.shoots.rules if self.shoots else ()))}

    def _levels(self, cluster: str, section: str | None, rule: str) -> list[tuple[str, "Section | Policy"]]:
        """The parts of the policy that have a say, each with the start of its keys."""
        found: list[tuple[str, Section | Policy | None]] = [
            ("", self),
            (f"clusters.{cluster}.", self.clusters.get(cluster)),
        ]
        found.append((f"discover.{(source := self.source_of(cluster))}.", self.discover.get(source or "")))
        if section == "ttl":  # `rules` run as its action, but are no part of it.
            by_rules = rule in self._rules if rule else any(matches(cluster, each.clusters) for each in self.rules)
            found.append(("ttl.", None if by_rules else self.ttl))
        elif section:
            covering = self._coverage(section)
            found += [
                (f"{key}.", each) for key, each, names in covering if section != "pods" or matches(cluster, names)
            ]
        found.append((f"{'shoots.' * (section == 'shoots')}rules.{rule}.", self._rules.get(rule)))
        return [(key, each) for key, each in found if each]

    def _coverage(self, section: str | None) -> list[tuple[str, Section | None, list[str]]]:
        """The parts that switch on a section's action, each with its key and clusters."""
        if section is None:
            return [("", None, ["*"])]
        settings = getattr(self, section)
        found = [(section, settings, _clusters_in(settings))] if settings else []
        if section == "pods" and self.seeds:  # Seed care collects on its members, with or without that section.
            found.append(("seeds", self.seeds, list(self.seeds.members.values())))
        return found + [("rules", each, each.clusters) for each in self.rules if section == "ttl"]

    @property
    def enforcing(self) -> bool:
        """Whether anything can be written at all."""
        return self.mode == "enforce"

    @property
    def files(self) -> list[Path]:
        """Those that it was read from."""
        return self._files

    @cached_property
    def digest(self) -> str:
        """Equal for processes that decide alike, wherever each keeps its files."""
        left_out: dict[str, Any] = {"reload": True, "clusters": {"__all__": {"kubeconfig"}}}
        if not self.named_clusters:
            left_out["clusters"] = True
        return hashlib.sha256(self.model_dump_json(exclude=left_out).encode()).hexdigest()[:12]

    def decides_alike(self, other: "Policy", section: str | None, cluster: str) -> bool:
        """Whether that section's verdicts on that cluster are the same under both."""

        def terms(policy: Policy) -> object:
            settings = section and getattr(policy, section)
            rules = settings and settings.model_dump_json(exclude={"clusters"})
            if section == "ttl":
                ours = [each for each in policy.rules if matches(cluster, each.clusters)]
                listed = settings and matches(cluster, settings.clusters)
                rules = rules, listed, [each.model_dump_json(exclude={"clusters"}) for each in ours]
            dry_run, owners = policy.why_dry_run(cluster, section), policy.owners and policy.owners.sources
            schedules = [part.schedule for _, part in policy._levels(cluster, section, "")]
            return policy.covers(section, cluster), dry_run, policy.protect, rules, owners or None, schedules

        return self is other or terms(self) == terms(other)

    def published(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True, exclude=None if self.named_clusters else {"clusters"})

    @staticmethod
    def read(path: Path) -> "Policy":
        documents, files = read_file(path), [path.absolute()]
        if len(documents) != 1:
            raise InvalidInput(f"{path}: a policy is one YAML document, and this file holds {len(documents)}")
        policy = validate(Policy, documents[0].value, str(path), folder=path.absolute().parent, files=files)
        policy._files = files  # noqa: SLF001
        return policy


FEATURE_SECTIONS = feature_sections(Policy)
"""The registered features: the type of each one's section, by its key."""


def switched_on(section: Part | None) -> Part:
    """For code that runs only where its section is there."""
    assert section is not None
    return section


def _clusters_in(section: Any) -> list[str]:
    return list(getattr(section, "clusters", None) or [section.cluster])


def _first_blank(data: object) -> str | None:
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        if value is None:
            return str(key)
        if inner := _first_blank(value):
            return f"{key}.{inner}"
    return None


def load_policy(path: Path | None = None) -> Policy:
    """The policy at `path`, DEADHEAD_POLICY or ./deadhead.yaml. With none: dry run, pods only."""
    path = path or Settings().policy or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    return Policy.read(path) if path else Policy(pods=Pods())
