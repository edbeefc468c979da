"""Which kinds are looked for beneath which, and how: KubeVela's built-in rules, and those of its ConfigMaps."""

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
FORMAT_LABEL = "rules.oam.dev/resource-format"

GroupKind = tuple[str, str]


class Link(Enum):
    """What makes an object a parent's child."""

    OWNER = auto()
    SELECTOR = auto()
    """It is owned, and matches the parent's `spec.selector`."""
    JOB_TEMPLATE = auto()
    """It is owned, and has the labels of the parent's job template."""
    NAME = auto()
    FLUX = auto()
    """Flux's labels on it name the parent. It may be in any namespace."""


@dataclass(frozen=True)
class Child:
    api_version: str
    kind: str
    link: Link
    older_version: str = ""
    """Used where `api_version` is not served."""

    @property
    def type(self) -> GroupKind:
        return group_of(self.api_version), self.kind


Rules = dict[GroupKind, tuple[Child, ...]]

_PODS = (Child("v1", "Pod", Link.SELECTOR),)
_GATEWAY_API = "gateway.networking.k8s.io"
_FLUX_PARENTS = ("helm.toolkit.fluxcd.io", "HelmRelease"), ("kustomize.toolkit.fluxcd.io", "Kustomization")
_FLUX_CHILDREN = (
    *(Child("apps/v1", kind, Link.FLUX) for kind in ("Deployment", "StatefulSet", "DaemonSet")),
    *(Child("batch/v1", kind, Link.FLUX) for kind in ("Job", "CronJob")),
    *(Child("v1", kind, Link.FLUX) for kind in ("ConfigMap", "Secret", "Service", "PersistentVolumeClaim")),
    Child("networking.k8s.io/v1", "Ingress", Link.FLUX),
    *(Child(f"{_GATEWAY_API}/v1", kind, Link.FLUX, f"{_GATEWAY_API}/v1beta1") for kind in ("HTTPRoute", "Gateway")),
    Child("v1", "ServiceAccount", Link.FLUX),
    *(Child("rbac.authorization.k8s.io/v1", kind, Link.FLUX) for kind in ("Role", "RoleBinding")),
)

BUILT_IN: Rules = {
    ("apps", "Deployment"): (Child("apps/v1", "ReplicaSet", Link.SELECTOR),),
    ("apps", "ReplicaSet"): _PODS,
    ("apps", "StatefulSet"): _PODS,
    ("apps", "DaemonSet"): _PODS,
    ("batch", "Job"): _PODS,
    ("batch", "CronJob"): (Child("batch/v1", "Job", Link.JOB_TEMPLATE),),
    ("", "Service"): (
        Child("discovery.k8s.io/v1", "EndpointSlice", Link.OWNER, "discovery.k8s.io/v1beta1"),
        Child("v1", "Endpoints", Link.NAME),
    ),
    **dict.fromkeys(_FLUX_PARENTS, _FLUX_CHILDREN),
}


class _Written(BaseModel):
    """Unknown keys pass, as they do in KubeVela, whose ConfigMaps these are."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class _ParentType(_Written):
    group: str | None = None
    kind: str = Field(min_length=1)


class _ChildType(_Written):
    api_version: str = Field(min_length=1)
    kind: str = Field(min_length=1)
    default_label_selector: bool | None = None


class _Rule(_Written):
    parent_resource_type: _ParentType
    children_resource_type: list[_ChildType] | None = None


def rule_config_maps(hub: Cluster) -> list[Obj]:
    namespace = os.environ.get("KUBEVELA_SYSTEM_NAMESPACE") or os.environ.get("DEFAULT_VELA_NS") or "vela-system"
    return list(hub.list(CONFIG_MAP, namespace, selector=RULES_LABEL))


def with_custom_rules(config_maps: Iterable[Obj], warnings: list[str]) -> Rules:
    """Custom rules only add: a child that a parent already has stays as it is."""
    rules = dict(BUILT_IN)
    for config_map in config_maps:
        try:
            written = _parse(config_map)
        except InvalidInput as error:
            warnings.append(f"custom rules are left out: {error}")
            continue
        for rule in written:
            parent = rule.parent_resource_type.group or "", rule.parent_resource_type.kind
            for each in rule.children_resource_type or ():
                known = rules.get(parent, ())
                if not any(_same_type(each, child) for child in known):
                    rules[parent] = (*known, Child(each.api_version, each.kind, _link(parent, each)))
    return rules


def types_beneath(rules: Rules, parent: GroupKind) -> set[GroupKind]:
    """At any depth."""
    found: set[GroupKind] = set()
    parents = [parent]
    while parents:
        new = {child.type for child in rules.get(parents.pop(), ())} - found
        found |= new
        parents += new
    return found


def _parse(config_map: Obj) -> list[_Rule]:
    source = describe(config_map)
    if (form := labels(config_map).get(FORMAT_LABEL) or "yaml") not in ("yaml", "json"):
        raise InvalidInput(f"{source}: {FORMAT_LABEL} is {form}, not yaml or json")
    if (text := dig(config_map, "data", "rules")) is None:
        raise InvalidInput(f"{source} has no key named rules")
    documents: list[Any] = [document.value for document in read_bytes(text.encode(), source)]
    return [rule for document in documents for rule in validate(RootModel[list[_Rule]], document, source).root]


def _same_type(written: _ChildType, child: Child) -> bool:
    return written.kind == child.kind and written.api_version in (child.api_version, child.older_version)


def _link(parent: GroupKind, written: _ChildType) -> Link:
    if written.default_label_selector:
        return Link.SELECTOR
    return Link.FLUX if parent in _FLUX_PARENTS else Link.OWNER
