"""Custom rules in ConfigMaps add kinds of children to the built-in ones."""

import json

import pytest

from deadhead.features.kubevela.rules import BUILT_IN, FORMAT_LABEL, Link, with_custom_rules

STATEFUL = """
- parentResourceType: {group: apps, kind: StatefulSet}
  childrenResourceType:
  - {apiVersion: v1, kind: Pod}
  - {apiVersion: apps/v1, kind: ControllerRevision}
"""


def config_map(rules, text_format=""):
    metadata = {"namespace": "vela-system", "name": "mine", "labels": {FORMAT_LABEL: text_format}}
    return {"kind": "ConfigMap", "metadata": metadata, "data": {"rules": rules}}


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (config_map("- a: [b"), "not valid YAML"),
        (config_map("- childrenResourceType: []"), "0.parentResourceType: is required"),
        (config_map("parentResourceType: {kind: A}"), "list"),
        (config_map(STATEFUL, "toml"), "not yaml or json"),
        (config_map(None), "no key named rules"),
    ],
)
def test_custom_rules_only_add_and_a_broken_config_map_is_named(broken, complaint):
    warnings = []

    rules = with_custom_rules([broken, config_map(STATEFUL)], warnings)

    # Pod is a built-in child, which keeps its link.
    children = [(rule.kind, rule.link) for rule in rules["apps", "StatefulSet"]]
    assert children == [("Pod", Link.SELECTOR), ("ControllerRevision", Link.OWNER)]
    [warning] = warnings
    assert "ConfigMap vela-system/mine" in warning
    assert complaint in warning
    assert len(BUILT_IN["apps", "StatefulSet"]) == 1, "the built-in rules themselves must not change"


def test_an_added_childs_link_follows_its_parent_and_its_flag():
    children = [{"apiVersion": "a/v1", "kind": "A"}, {"apiVersion": "v1", "kind": "B", "defaultLabelSelector": True}]
    parents = [{"group": "helm.toolkit.fluxcd.io", "kind": "HelmRelease"}, {"kind": "Node"}]
    text = json.dumps([{"parentResourceType": parent, "childrenResourceType": children} for parent in parents])

    rules = with_custom_rules([config_map(text, "json")], warnings=[])

    added_to_flux = rules["helm.toolkit.fluxcd.io", "HelmRelease"][-2:]
    assert [rule.link for rule in added_to_flux] == [Link.FLUX, Link.SELECTOR]
    assert [rule.link for rule in rules["", "Node"]] == [Link.OWNER, Link.SELECTOR]
