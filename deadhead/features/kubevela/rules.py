"""Says which kinds are looked for beneath which, and how.

These are KubeVela's rules for a resource tree, and have nothing to do with the policy's rules. Some are built in. An
operator adds others in labelled ConfigMaps on the hub, which are read anew for each tree.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, RootModel
from pydantic.alias_generators import to_camel

from deadhead.base.documents import read_bytes
from deadhead.base.errors import InvalidInput
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CONFIG_MAP, Obj, describe, dig, group_of, labels
from deadhead.schema.fields import validate

RULES_LABEL = "rules.oam.dev/resources"
"""The label of a ConfigMap that holds custom rules."""
FORMAT_LABEL = "rules.oam.dev/resource-format"
"""The label that says whether such a ConfigMap's rules are YAML or JSON."""

GroupKind = tuple[str, str]


class Link(Enum):
    """What makes an object a parent's child."""

    OWNER = auto()
    """The child has an owner reference to the parent."""
    SELECTOR = auto()
    """The child has that owner reference, and matches the parent's `spec.selector`."""
    JOB_TEMPLATE = auto()
    """The child has that owner reference, and the labels of the parent's job template."""
    NAME = auto()
    """The child has the parent's name and namespace."""
    FLUX = auto()
    """Flux's labels on the child name the parent. The child may be in any namespace."""


@dataclass(frozen=True)
class ChildRule:
    """One kind of child that a parent can have. `BUILT_IN` and the ConfigMaps give these, and the `Graph` uses them."""

    api_version: str
    kind: str
    link: Link
    older_version: str = ""
    """The API version to use on a cluster that does not serve `api_version`."""

    @property
    def type(self) -> GroupKind:
        return group_of(self.api_version), self.kind


ChildRules = dict[GroupKind, tuple[ChildRule, ...]]
"""The rules for each kind of parent."""

_PODS = (ChildRule("v1", "Pod", Link.SELECTOR),)
_GATEWAY_API = "gateway.networking.k8s.io"
_FLUX_PARENTS = ("helm.toolkit.fluxcd.io", "HelmRelease"), ("kustomize.toolkit.fluxcd.io", "Kustomization")
_FLUX_CHILDREN = (
    *(ChildRule("apps/v1", kind, Link.FLUX) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    *(ChildRule("batch/v1", kind, Link.FLUX) for kind in ("Job", "CronJob")),
    *(ChildRule("v1", kind, Link.FLUX) for kind in ("ConfigMap", "Secret", "Service", "PersistentVolumeClaim")),
    ChildRule("networking.k8s.io/v1", "Ingress", Link.FLUX),
    *(ChildRule(f"{_GATEWAY_API}/v1", kind, Link.FLUX, f"{_GATEWAY_API}/v1beta1") for kind in ("HTTPRoute", "Gateway")),
    ChildRule("v1", "ServiceAccount", Link.FLUX),
    *(ChildRule("rbac.authorization.k8s.io/v1", kind, Link.FLUX) for kind in ("Role", "RoleBinding")),
)

BUILT_IN: ChildRules = {
    ("apps", "Deployment"): (ChildRule("apps/v1", "ReplicaSet", Link.SELECTOR),),
    ("apps", "ReplicaSet"): _PODS,
    ("apps", "StatefulSet"): _PODS,
    ("apps", "DaemonSet"): _PODS,
    ("batch", "Job"): _PODS,
    ("batch", "CronJob"): (ChildRule("batch/v1", "Job", Link.JOB_TEMPLATE),),
    ("", "Service"): (
        ChildRule("discovery.k8s.io/v1", "EndpointSlice", Link.OWNER, "discovery.k8s.io/v1beta1"),
        ChildRule("v1", "Endpoints", Link.NAME),
    ),
    **dict.fromkeys(_FLUX_PARENTS, _FLUX_CHILDREN),
}


class _ConfigMapModel(BaseModel):
    """The base of the models for a custom rule. Unknown keys pass, as in KubeVela, whose ConfigMaps these are."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class _ParentType(_ConfigMapModel):
    group: str | None = None
    kind: str = Field(min_length=1)


class _ChildType(_ConfigMapModel):
    api_version: str = Field(min_length=1)
    kind: str = Field(min_length=1)
    default_label_selector: bool | None = None


class _Rule(_ConfigMapModel):
    parent_resource_type: _ParentType
    children_resource_type: list[_ChildType] | None = None


def rule_config_maps(hub: Cluster) -> list[Obj]:
    """List the ConfigMaps of custom rules. KubeVela's own environment variables name their namespace."""
    namespace = os.environ.get("KUBEVELA_SYSTEM_NAMESPACE") or os.environ.get("DEFAULT_VELA_NS") or "vela-system"
    return list(hub.list(CONFIG_MAP, namespace, selector=RULES_LABEL))


def with_custom_rules(config_maps: Iterable[Obj], warnings: list[str]) -> ChildRules:
    """Return the built-in rules plus those of the ConfigMaps. A ConfigMap that is not valid only adds a warning.

    Custom rules only add. A kind of child that a parent already has keeps its rule.
    """
    rules = dict(BUILT_IN)
    for config_map in config_maps:
        try:
            custom_rules = _parse_config_map(config_map)
        except InvalidInput as error:
            warnings.append(f"custom rules are left out: {error}")
            continue
        for custom_rule in custom_rules:
            parent = (custom_rule.parent_resource_type.group or "", custom_rule.parent_resource_type.kind)
            for child in custom_rule.children_resource_type or ():
                existing = rules.get(parent, ())
                if not any(_covers(rule, child) for rule in existing):
                    rules[parent] = (*existing, ChildRule(child.api_version, child.kind, _choose_link(parent, child)))
    return rules


def types_beneath(rules: ChildRules, parent: GroupKind) -> set[GroupKind]:
    """Return the kinds that can lie beneath a kind, at any depth."""
    reached: set[GroupKind] = set()
    to_visit = [parent]
    while to_visit:
        children = {rule.type for rule in rules.get(to_visit.pop(), ())}
        to_visit += children - reached
        reached |= children
    return reached


def _parse_config_map(config_map: Obj) -> list[_Rule]:
    source = describe(config_map)
    text_format = labels(config_map).get(FORMAT_LABEL) or "yaml"
    if text_format not in ("yaml", "json"):
        raise InvalidInput(f"{source}: {FORMAT_LABEL} is {text_format}, not yaml or json")
    text = dig(config_map, "data", "rules")
    if text is None:
        raise InvalidInput(f"{source} has no key named rules")
    # The one parser reads both formats.
    documents: list[Any] = [document.value for document in read_bytes(text.encode(), source)]
    return [rule for document in documents for rule in validate(RootModel[list[_Rule]], document, source).root]


def _covers(rule: ChildRule, child: _ChildType) -> bool:
    return child.kind == rule.kind and child.api_version in (rule.api_version, rule.older_version)


def _choose_link(parent: GroupKind, child: _ChildType) -> Link:
    if child.default_label_selector:
        return Link.SELECTOR
    return Link.FLUX if parent in _FLUX_PARENTS else Link.OWNER
