"""The `rules` of the policy: which objects of any kind go, and when.

This module checks a rule and compiles its CEL. It also tells what a rule reads, from which the watcher and the workers
learn how much of each object to fetch and how often to look. `deadhead.features.expiry.rules` applies rules to objects.
"""

import hashlib
import re
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Discriminator, Field, PrivateAttr, Tag, model_validator

from deadhead.base.cel import CLUSTER, NOW, Expression, ResultType, compile_cached
from deadhead.base.cel_fields import KUBERNETES_ESCAPE
from deadhead.base.documents import read_file
from deadhead.base.patterns import matches
from deadhead.base.times import HOUR, MINUTE
from deadhead.kube.helm.releases import means_releases
from deadhead.schema.fields import (
    Clusters,
    Duration,
    KindName,
    LabelSelector,
    NamespacePattern,
    Namespaces,
    Period,
    ShortName,
    spelling_hint,
)
from deadhead.schema.policy.general import Count, Limits, OptInKind
from deadhead.schema.policy.section import Section, SelectsClusters

BUILT_IN = Path(__file__).with_name("built_in_rules.yaml")
NAMESPACE_OBJECT = "namespaceObject"
_VARIABLES = ("object", NAMESPACE_OBJECT, CLUSTER, NOW)
_KINDS_FOR_UNUSED = r"((configmap|secret|persistentvolumeclaim|serviceaccount)s?|cm|pvc|sa)(\.v1\.)?"
"""Matches the lower-case spellings of the kinds that an `unused` rule may name."""
_NAMESPACE_SPELLINGS = {"namespace", "namespaces", "ns"}
_WORKLOAD_SPELLINGS = r"((deployment|statefulset|daemonset|cronjob)s?|deploy|sts|ds|cj)(\.(v1\.)?(apps|batch))?"
"""Matches the lower-case spellings of the workloads that an `idle` rule may name."""
_KINDS_FOR_DANGLING = (
    r"(services?|svc)(\.v1\.)?"
    r"|(ingress(es)?|ing)(\.(v1\.)?networking(\.k8s\.io)?)?"
    r"|(horizontalpodautoscalers?|hpa)(\.(v[12]\.)?autoscaling)?"
    r"|(poddisruptionbudgets?|pdb)(\.(v1\.)?policy)?"
    r"|(cluster)?rolebindings?(\.(v1\.)?rbac(\.authorization\.k8s\.io)?)?"
)
"""Matches the lower-case spellings of the kinds that a `dangling` rule may name."""
_GROUP_TYPE: ResultType = "a string, a whole number or a boolean"
_IN_METADATA_REPLIES = {"apiVersion", "kind", "metadata"}
"""The top-level fields that the API server still sends when it is asked for metadata only."""

Hooks = Literal["run", "skip"]
"""What an uninstall does about a Helm release's `pre-delete` and `post-delete` hooks."""
Condition = Annotated[str, AfterValidator(lambda text: compile_cached(text, _VARIABLES, "a boolean").text)]
Time = Annotated[str, AfterValidator(lambda text: compile_cached(text, _VARIABLES, "a time").text)]
Group = Annotated[str, AfterValidator(lambda text: compile_cached(text, _VARIABLES, _GROUP_TYPE).text)]
# A number or a mapping. The value's shape picks the member, so that an error speaks only of the form that was meant.
RuleBudget = Annotated[
    Annotated[Count, Tag("Count")] | Annotated[Limits, Tag("Limits")],
    Discriminator(lambda value: "Limits" if isinstance(value, dict | Limits) else "Count"),
]


@cache
def built_in_rules() -> dict[str, dict[str, Any]]:
    """Return the built-in rules by name, each as a user would write it."""
    [document] = read_file(BUILT_IN)
    return {rule["name"]: rule for rule in document.value}


class BaseRule(Section):
    """The keys that the top-level rules and the shoots' rules share."""

    name: ShortName
    """The rule's name, which results and the audit log show. No two rules may have the same.

    It is required, unless the rule has `use`.
    """
    namespaces: Namespaces | None = None
    """The rule matches only objects in namespaces with these names or patterns. By default, it matches in all.

    A Namespace counts as being in itself. Other cluster-scoped objects match only `*`.
    """
    exclude_namespaces: list[NamespacePattern] = Field(default=[])
    """The rule matches nothing in namespaces with these names or patterns."""
    selector: LabelSelector | None = None
    """The rule matches only objects whose labels match this selector, which is written as for kubectl."""
    when: Condition | None = None
    """The rule matches only objects for which this CEL is `true`.

    It can read `object`, `namespaceObject` and `now`. A top-level rule also has `cluster.name` and `cluster.labels`.
    """
    recheck: Period | None = None
    """How often objects are judged again, for a rule whose match can change with no change to the object.

    By default that is `1m` for a rule that reads `now`, and `1h` with `empty`, `unused` or `dangling`. For a rule of
    `shoots` that reads `now` or `namespaceObject`, it is `10m`.
    """
    budget: RuleBudget | None = None
    """The most deletions that this rule may make in the period `budget.per`. Its breaker holds this rule alone.

    Give one number, or a mapping with a number for each sort of object. A sort that is left out gets the smallest.
    """
    _constants: dict[str, Any] = PrivateAttr(default={})

    @cached_property
    def condition(self) -> Expression | None:
        """`when`, compiled."""
        return None if self.when is None else self._compiled(self.when, "a boolean")

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        """The rule's CEL expressions, by their keys in the policy."""
        return {"when": self.condition} if self.condition else {}

    def limit_for(self, budget: str) -> int | None:
        """Return the rule's own limit on deleting `shoots`, `pods` or `objects`, or None if the rule has no budget.

        If the rule's budget is a mapping that leaves this sort out, its smallest number applies. Whoever wrote a
        mapping meant the rule to have a limit.
        """
        if not isinstance(self.budget, Limits):
            return self.budget
        limits: dict[str, int] = self.budget.model_dump(exclude_none=True)
        smallest = min(limits.values(), default=None)
        return limits.get(budget, smallest)

    def _compiled(self, text: str, result_type: ResultType) -> Expression:
        return compile_cached(text, _VARIABLES, result_type).with_constants(self._constants)


class Rule(SelectsClusters, BaseRule):
    """Selects objects of any kind, and says how long they may stay."""

    model_config = ConfigDict(
        json_schema_extra={"required": [], "anyOf": [{"required": ["use"]}, {"required": ["name", "kinds", "after"]}]}
    )

    use: str | None = Field(default=None, exclude=True)
    """The name of a built-in rule to start from. `deadhead policy rules` prints them.

    Any key beside `use` overrides the built-in rule's, except that `excludeNamespaces` add up.
    """
    clusters: Clusters = Field(default=["default"])
    """The names or patterns of the clusters on which the rule applies.

    A kind that a cluster does not serve is an error if the cluster is named in full. Otherwise `doctor` warns of it.
    """
    kinds: Annotated[list[KindName], Field(min_length=1)]
    """The kinds that the rule is about, each spelt in any way that kubectl takes. There is no wildcard.

    `releases.helm.sh` stands for Helm's releases. This key is required, unless the rule has `use`.
    """
    allow_kinds: list[OptInKind] = Field(default=[])
    """The kinds that this rule alone may delete, beside those of `protect.allowKinds`."""
    namespace_selector: LabelSelector | None = None
    """The rule matches only objects whose namespace has labels that match this selector."""
    empty: bool = False
    """The rule matches only a Namespace that holds nothing of its own.

    It may hold Events, the ServiceAccount `default` and the ConfigMap `kube-root-ca.crt`.
    """
    unused: bool = False
    """The rule matches only a ConfigMap, Secret, claim or ServiceAccount that nothing in the cluster refers to."""
    dangling: bool = False
    """The rule matches only a Service, Ingress, autoscaler, disruption budget or role binding whose target is gone."""
    keep_newest: Annotated[int, Field(ge=1)] | None = None
    """Of the objects of one kind in one namespace that the rule otherwise matches, this many of each group stay.

    The newest are those with the latest `since`, or else the latest creation.
    """
    group_by: Group | None = None
    """CEL that gives an object's group for `keepNewest`. By default, all objects are in one group."""
    owned: bool = False
    """The rule also matches an object that a living controller owns. Otherwise that is left to its controller.

    A controller whose kind the cluster does not serve counts as living.
    """
    managed: bool = False
    """The rule also deletes what Argo CD or Flux would recreate."""
    skip_helm: bool = False
    """The rule leaves alone what belongs to an installed Helm release, or may belong to Argo CD 2.

    It also leaves a Namespace that holds such an object. Every built-in rule sets this.
    """
    uninstall: bool = False
    """Before a Namespace goes, its Helm releases are uninstalled, so that nothing of theirs stays elsewhere."""
    hooks: Hooks | None = None
    """Says whether an uninstall runs or skips a release's delete hooks. Without it, a release that has any is blocked.

    Whoever can install a release chooses its hooks, and Deadhead creates them with its own account.
    """
    idle: bool = False
    """`after` counts from the last deploy: a Helm revision, a new workload, or a change to a pod template."""
    since: Time | None = None
    """CEL that gives the time from which `after` counts, as a timestamp or as RFC 3339 text."""
    after: Duration
    """How long a matching object may stay. This key is required, unless the rule has `use`.

    This counts from `since` or from the last deploy, if the rule has `since` or `idle`. Otherwise it counts from when
    the object was first seen to match, if the rule has `when`, `empty`, `unused` or `dangling`, and else from the
    object's creation.
    """
    warn_for: Duration = 0
    """Nothing goes until its warning has stood this long."""
    approval: bool = False
    """Each deletion waits until a person runs `deadhead approve`."""
    allow_early: bool = False
    """With this, a CI job can delete a matching object at once, for example when its pull request closes.

    The event must have `params.now` and the object's name. It skips `after` and `warnFor`.
    """
    _secrets_are_hidden: bool = PrivateAttr(default=False)

    @model_validator(mode="before")
    @classmethod
    def _merge_with_built_in_rule(cls, data: Any) -> Any:
        """Lay the keys that the user wrote over those of the built-in rule that `use` names."""
        name = data.get("use") if isinstance(data, dict) else None
        if not isinstance(name, str):
            return data
        if name not in built_in_rules():
            raise ValueError(
                f"use: there is no built-in rule {name!r:.60} ({spelling_hint(name, list(built_in_rules()))})"
            )
        built_in = built_in_rules()[name]
        rule = built_in | data
        # The user cannot see a built-in rule's exclusions, and would wait in vain for the rule to match.
        excluded = built_in.get("excludeNamespaces", ())
        namespaces = data.get("namespaces")
        if namespaces and isinstance(namespaces, list) and all(matches(str(name), excluded) for name in namespaces):
            raise ValueError(f"namespaces: can never match, since the built-in rule leaves out {', '.join(excluded)}")
        # Exclusions add up. A value that is no list is left as it is, so that the field's own check refuses it.
        if isinstance(data.get("excludeNamespaces"), list):
            rule["excludeNamespaces"] = [*excluded, *data["excludeNamespaces"]]
        return rule

    @model_validator(mode="after")
    def _says_what_it_selects(self) -> Self:
        if self.unused and not self.namespaces:
            raise ValueError(
                "unused: needs `namespaces`, since no search sees a program read an object through the API"
            )
        if self.unused and self.since:
            raise ValueError("since: an unused object's clock starts when it is first seen unreferenced")
        if self.unused and not all(re.fullmatch(_KINDS_FOR_UNUSED, kind.lower()) for kind in self.kinds):
            raise ValueError("unused: is for ConfigMaps, Secrets, PersistentVolumeClaims and ServiceAccounts")

        # A `when` that reads neither the object nor its namespace, such as `true`, narrows nothing.
        when_narrows = self.condition and (self.condition.reads("object") or self.condition.reads(NAMESPACE_OBJECT))
        state_narrows = self.empty or self.dangling
        if not (when_narrows or state_narrows or self.namespaces or self.selector or self.namespace_selector):
            raise ValueError(f'{self.name} selects every object of its kinds: narrow it, or say `namespaces: ["*"]`')
        if self.empty and not self._is_about_namespaces:
            raise ValueError("empty: is for `kinds: [Namespace]`")
        return self

    @model_validator(mode="after")
    def _fits_its_kinds(self) -> Self:
        if self.uninstall and not self._is_about_namespaces:
            raise ValueError("uninstall: is for `kinds: [Namespace]`")
        if self.hooks and not (self.uninstall or any(map(means_releases, self.kinds))):
            raise ValueError("hooks: is for `kinds: [releases.helm.sh]`, or for a rule with `uninstall: true`")
        if self.idle and (self.since or self.empty):
            raise ValueError("idle: counts from the last deploy, so it goes with neither `since` nor `empty`")
        if self.idle and not all(map(_can_be_idle, self.kinds)):
            raise ValueError(
                "idle: is for Namespaces, releases.helm.sh, Deployments, StatefulSets, DaemonSets and CronJobs"
            )
        return self

    @model_validator(mode="after")
    def _has_keys_that_go_together(self) -> Self:
        if self.group_by and not self.keep_newest:
            raise ValueError("groupBy: needs `keepNewest`, which says how many objects of each group stay")
        if self.dangling and not all(re.fullmatch(_KINDS_FOR_DANGLING, kind.lower()) for kind in self.kinds):
            raise ValueError(
                "dangling: is for Services, Ingresses, HorizontalPodAutoscalers, PodDisruptionBudgets, "
                "RoleBindings and ClusterRoleBindings"
            )
        if self.dangling and self.since:
            raise ValueError("since: a dangling object's clock starts when it is first seen without its target")
        if self.dangling and self.owned:
            raise ValueError("owned: an object that is owned never counts as dangling")
        return self

    @model_validator(mode="after")
    def _reads_what_a_cluster_has(self) -> Self:
        for key, expression in self.expressions.items():
            fields_read = expression.paths.get(CLUSTER) or {}
            for field in fields_read.keys() - {"name", "labels"}:
                raise ValueError(f"{key}: reads cluster.{field:.60}, and a cluster has only `name` and `labels`")
            for label in filter(KUBERNETES_ESCAPE.search, fields_read.get("labels") or ()):
                raise ValueError(f"{key}: no label is called {label:.60}: write a key as in cluster.labels['a-b']")
        return self

    def on_cluster(self, name: str, labels: Mapping[str, str], *, secrets_are_hidden: bool) -> "Rule":
        """Return the rule as it applies on one cluster, with the CEL variable `cluster` filled in.

        Where Secrets are hidden, the rule's clocks have not seen all uses. They then run under another `match_hash`.
        """
        secrets_are_hidden = secrets_are_hidden and (self.unused or self.empty or self.idle)
        if not (secrets_are_hidden or self.reads(CLUSTER)):
            return self
        # `model_copy` would keep the cached properties too.
        fields = {key: getattr(self, key) for key in type(self).model_fields}
        rule = type(self).model_construct(self.model_fields_set, **fields)
        rule._constants = {CLUSTER: {"name": name, "labels": dict(labels)}}  # noqa: SLF001
        rule._secrets_are_hidden = secrets_are_hidden  # noqa: SLF001
        return rule

    @property
    def owner(self) -> str | None:
        """The team from whose file the rule comes, and whose objects alone it reaches. None for the policy's own."""
        return None

    @property
    def _is_about_namespaces(self) -> bool:
        return all(kind.lower() in _NAMESPACE_SPELLINGS for kind in self.kinds)

    @cached_property
    def since_expression(self) -> Expression | None:
        """`since`, compiled."""
        return None if self.since is None else self._compiled(self.since, "a time")

    @cached_property
    def group_expression(self) -> Expression | None:
        """`groupBy`, compiled."""
        return None if self.group_by is None else self._compiled(self.group_by, _GROUP_TYPE)

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        by_key = {"when": self.condition, "since": self.since_expression, "groupBy": self.group_expression}
        return {key: expression for key, expression in by_key.items() if expression}

    @cached_property
    def counts_from_first_match(self) -> bool:
        """Whether `after` counts from when an object was first seen to match, which takes a clock for each object."""
        return not (self.since or self.idle) and bool(self.when or self.empty or self.unused or self.dangling)

    @cached_property
    def match_hash(self) -> str:
        """A hash of the keys that say which objects the rule matches. The rule's clocks are stored under it.

        So an edit that may make the rule match other objects starts its clocks again, and a new `name` or `after` does
        not. The hash must stay the same from one release to the next.
        """
        fields = {"namespaces", "exclude_namespaces", "namespace_selector", "selector"}
        fields |= {"empty", "unused", "owned", "idle", "dangling", "keep_newest", "group_by"}
        selection = self.model_dump_json(include=fields, exclude_defaults=True)
        condition = (self.when or "").strip()
        view = "without Secrets" if self._secrets_are_hidden else ""
        return hashlib.sha256((selection + condition + (self.owner or "") + view).encode()).hexdigest()[:16]

    @property
    def sweep_period(self) -> float | None:
        """The seconds between sweeps of the rule's kinds, or None if watches alone show when a match begins."""
        if self.recheck:
            return self.recheck
        if self.unused or self.empty or self.dangling:
            return HOUR  # These list many kinds, which is too costly to do often.
        return MINUTE if self.reads(NOW) else None

    def reads(self, variable: str) -> bool:
        """Tell whether `when`, `since` or `groupBy` reads a CEL variable, such as `now`."""
        expressions = (self.condition, self.since_expression, self.group_expression)
        return any(expression and expression.reads(variable) for expression in expressions)

    @cached_property
    def reads_namespace(self) -> bool:
        """Whether judging an object takes its Namespace, which may also name its owner."""
        return bool(self.namespace_selector or self.owner) or self.reads(NAMESPACE_OBJECT)

    @cached_property
    def reads_status(self) -> bool:
        """Whether `when` can depend on the object's `status`."""
        if not self.condition:
            return False
        # None means that the expression takes the object as a whole.
        fields = self.condition.paths.get("object", {})
        return fields is None or "status" in fields

    @cached_property
    def reads_body(self) -> bool:
        """Whether judging an object takes more of it than its metadata."""
        if self.unused or self.dangling:
            return True
        for expression in self.expressions.values():
            fields = expression.paths.get("object", {})
            if fields is None or not fields.keys() <= _IN_METADATA_REPLIES:
                return True
        return False


def _can_be_idle(kind: str) -> bool:
    word = kind.lower()
    return word in _NAMESPACE_SPELLINGS or means_releases(word) or bool(re.fullmatch(_WORKLOAD_SPELLINGS, word))
