"""Makes the data files in `compose/chart/files/`, which tell the chart's templates what Deadhead's code knows.

`policy-keys.json` has the keys that a policy may have. The templates build the roles from the other two: `rights.yaml`
has the rights that each part of a policy needs, and `kinds.yaml` resolves the kinds that a policy names.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from compose.generator.examples import example_policy
from compose.generator.files import CHART, OneLine, as_yaml, header
from compose.generator.policy_keys import policy_keys
from compose.generator.rights import LEGEND, other_names_of, rights_by_case
from deadhead.features.expiry.idle.deploys import WITH_DEPLOYS
from deadhead.kube.helm.releases import DRIVERS
from deadhead.kube.objects import EVENT, Resource
from deadhead.kube.well_known import RESOURCES, VERBS, plural_of
from deadhead.safety.protection import OTHER_CLUSTERS, PROJECTS, RETIRED_CLUSTERS, needs_an_opt_in
from deadhead.schema.policy import FEATURE_SECTIONS
from deadhead.schema.policy.kyma import Kyma
from deadhead.schema.policy.rules import built_in_rules

_SETTINGS_THAT_SHAPE_ROLES = ("cluster", "clusters", "namespaces", "include_resources", "exclude_resources")
_RULE_KEYS_THAT_SHAPE_ROLES = (
    *("kinds", "allowKinds", "namespaces", "namespaceSelector", "unused", "empty"),
    *("uninstall", "hooks", "idle", "allowEarly", "dangling"),
)

FURTHER_KINDS = [
    Resource(api_version, kind, plural_of(kind), namespaced=False, verbs=VERBS)
    for api_version, kinds in {
        "admissionregistration.k8s.io/v1": ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"],
        "flowcontrol.apiserver.k8s.io/v1": ["FlowSchema", "PriorityLevelConfiguration"],
        "networking.k8s.io/v1": ["IPAddress", "ServiceCIDR"],
        "resource.k8s.io/v1": ["DeviceClass", "ResourceSlice"],
        "storage.k8s.io/v1": ["VolumeAttributesClass"],
    }.items()
    for kind in kinds
]
"""Kubernetes' own kinds that are not well known. `deadhead policy rbac` finds them by discovery, which Helm cannot."""


def chart_data() -> dict[Path, str]:
    """Return the text of each generated file of the chart."""
    return {
        CHART / "files/policy-keys.json": json.dumps(policy_keys(), indent=1, sort_keys=True) + "\n",
        CHART / "files/kinds.yaml": _kinds_file(),
        CHART / "files/rights.yaml": _rights_file(),
    }


def _kinds_file() -> str:
    """Return the text of `kinds.yaml`."""
    kinds = [_kind_row(kind) for kind in RESOURCES]
    rules = {}
    for name, rule in built_in_rules().items():
        rules[name] = OneLine({key: rule[key] for key in _RULE_KEYS_THAT_SHAPE_ROLES if key in rule})
    without_a_backup = {(EVENT.group, EVENT.kind), *RETIRED_CLUSTERS, *OTHER_CLUSTERS}
    data = {
        "kinds": kinds,
        "furtherKinds": [_kind_row(kind) for kind in FURTHER_KINDS],
        "neverRestored": _short_rows(without_a_backup),
        "neverUninstalled": _short_rows(without_a_backup | PROJECTS),
        "helmRecords": [_kind_row(kind) for kind in DRIVERS.values()],
        "withDeploys": _short_rows((kind.group, kind.kind) for kind in WITH_DEPLOYS),
        "builtInRules": rules,
    }
    explanation = "It has Kubernetes' own kinds, the kinds that roles treat apart, and the kinds of the built-in rules."
    return header("Deadhead's own tables", explanation) + as_yaml(data)


def _short_rows(kinds: Iterable[tuple[str, str]]) -> list[OneLine]:
    """Describe kinds by their API group and plural alone. Each is given as its API group and kind."""
    return [OneLine(group=group, plural=plural_of(kind)) for group, kind in sorted(kinds)]


def _kind_row(kind: Resource) -> OneLine:
    """Describe a kind. `optIn` is the word in `protect.allowKinds` without which the kind is never deleted."""
    row = OneLine(group=kind.group, plural=kind.plural, names=other_names_of(kind), clusterScoped=not kind.namespaced)
    if needs_an_opt_in(example_policy({}), {"apiVersion": kind.api_version, "kind": kind.kind}):
        row["optIn"] = kind.kind
    return row


def _rights_file() -> str:
    """Return the text of `rights.yaml`. It includes the defaults that apply where a policy leaves a setting out."""
    sections = {key: _defaults(section, _SETTINGS_THAT_SHAPE_ROLES) for key, section in FEATURE_SECTIONS.items()}
    data = {
        "sectionDefaults": sections,
        "kymaDefaults": _defaults(Kyma, ["runtimes_namespace"]),
        "cases": rights_by_case(),
    }
    return header("the features' permissions", LEGEND) + as_yaml(data)


def _defaults(model: type[BaseModel], names: Iterable[str]) -> dict[str, Any]:
    """Return the defaults that `model` has for these fields, by their keys in a policy."""
    fields = [model.model_fields[name] for name in names if name in model.model_fields]
    with_default = [field for field in fields if not field.is_required() and field.default is not None]
    return OneLine({str(field.alias): field.default for field in with_default})
