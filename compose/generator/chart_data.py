"""The files that tell the chart's templates what Deadhead's code knows."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from compose.generator.files import CHART, OneLine, as_yaml, header
from compose.generator.policy_keys import policy_keys
from compose.generator.rights import LEGEND, names_of, rights_by_case
from deadhead.kube.objects import EVENT
from deadhead.kube.secrets import SECRET_KINDS
from deadhead.kube.well_known import RESOURCES
from deadhead.safety.protection import OTHER_CLUSTERS, RETIRED_CLUSTERS
from deadhead.schema.policy import FEATURE_SECTIONS
from deadhead.schema.policy.kyma import Kyma
from deadhead.schema.policy.rules import built_in_rules

_SETTINGS_THAT_SHAPE_ROLES = ("cluster", "clusters", "namespaces", "include_resources", "exclude_resources")
_RULE_KEYS_THAT_SHAPE_ROLES = ("kinds", "namespaces", "namespaceSelector", "unused", "empty")


def chart_data() -> dict[Path, str]:
    """Return the text of each generated file of the chart."""
    return {
        CHART / "files/policy-keys.json": json.dumps(policy_keys(), indent=1, sort_keys=True) + "\n",
        CHART / "files/kinds.yaml": _kinds_file(),
        CHART / "files/rights.yaml": _rights_file(),
    }


def _kinds_file() -> str:
    kinds = [
        OneLine(group=kind.group, plural=kind.plural, names=names_of(kind), clusterScoped=not kind.namespaced)
        for kind in RESOURCES
    ]
    never_restored = [OneLine(group=group, plural=f"{kind.lower()}s") for group, kind in _without_a_backup()]
    rules = {
        name: OneLine({key: rule[key] for key in _RULE_KEYS_THAT_SHAPE_ROLES if key in rule})
        for name, rule in built_in_rules().items()
    }
    explanation = "It has Kubernetes' own kinds, the kinds that have no backup, and the kinds of the built-in rules."
    data = {"kinds": kinds, "neverRestored": never_restored, "builtInRules": rules}
    return header("Deadhead's own tables", explanation) + as_yaml(data)


def _without_a_backup() -> list[tuple[str, str]]:
    """Return the API group and kind of all that no role may create for a restore: Events, secrets and clusters."""
    secrets = {(group, kind) for kind, group in SECRET_KINDS.items()}
    return sorted({(EVENT.group, EVENT.kind), *secrets, *RETIRED_CLUSTERS, *OTHER_CLUSTERS})


def _rights_file() -> str:
    sections = {key: _defaults(section, _SETTINGS_THAT_SHAPE_ROLES) for key, section in FEATURE_SECTIONS.items()}
    data = {"sectionDefaults": sections, "kymaDefaults": _defaults(Kyma, ["runtimes_namespace"])}
    return header("the features' permissions", LEGEND) + as_yaml(data | {"cases": rights_by_case()})


def _defaults(model: type[BaseModel], names: Iterable[str]) -> dict[str, Any]:
    """Return the defaults that `model` has for these fields, by their keys in a policy."""
    fields = [model.model_fields[name] for name in names if name in model.model_fields]
    with_default = [field for field in fields if not field.is_required() and field.default is not None]
    return OneLine({str(field.alias): field.default for field in with_default})
