"""Specifies that the registries agree with each other, with the folders, and with the roles that are shipped."""

import importlib
import pkgutil
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import yaml

import workers.chains
from deadhead import features
from deadhead.features import FEATURES
from deadhead.features.contract import ClusterView
from deadhead.fleet.snapshot import Snapshot
from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.samples import SAMPLES, Deleting
from workers.chains import CHAINS, pods, seeds
from workers.engine.chain import Chain, Chains

RBAC_FOLDER = Path(__file__).parents[2] / "compose/kubernetes/rbac"


def module_names_in(package):
    return {module.name for module in pkgutil.iter_modules(package.__path__)}


def test_every_action_has_one_chain_and_one_sample():
    assert sorted(chain.action for chain in CHAINS) == sorted(ACTIONS)
    assert sorted(SAMPLES) == sorted(ACTIONS)


def test_every_section_with_actions_has_one_feature():
    sections = [feature.section for feature in FEATURES]

    assert sorted(sections) == sorted({action.section for action in ACTIONS.values() if action.section})
    assert set(sections) <= Policy.model_fields.keys()


def test_a_feature_and_its_chains_are_registered_under_the_same_name():
    names = module_names_in(features) - {"contract"}
    # The chains of `restore` and `owners` belong to no feature.
    assert names == module_names_in(workers.chains) - {"restore", "owners"}

    for name in names:
        feature = importlib.import_module(f"deadhead.features.{name}").FEATURE
        chain_module = getattr(workers.chains, name)
        chains = [value for value in vars(chain_module).values() if isinstance(value, Chain)]
        assert feature in FEATURES, name
        assert set(chains) <= set(CHAINS), name
        assert {ACTIONS[chain.action].section for chain in chains} == {feature.section}, name


def test_every_chain_that_waits_for_a_deletion_is_under_the_contract():
    waiting_actions = {chain.action for chain in CHAINS if any(step.only_observes for step in chain.steps)}

    assert waiting_actions == {action for action, sample in SAMPLES.items() if issubclass(sample, Deleting)}


def rights_granted_by(role):
    """Return each API group, resource and verb that the shipped role's file grants."""
    rights = set()
    for document in yaml.safe_load_all((RBAC_FOLDER / f"{role}.yaml").read_text()):
        for rule in document.get("rules", ()):
            rights.update(product(rule["apiGroups"], rule["resources"], rule["verbs"]))
    return rights


def view_with_everything_on(sample):
    """Return a view under the sample's policy, with the options switched on that need rights of their own."""
    sections = sample.sections() | {"notify": {}}
    if "shoots" in sections:
        sections["shoots"].update(namespaces=[sample.namespace, "garden"], kyma={"runtimesCluster": "default"})
    policy = validate(Policy, sections, "policy")
    return ClusterView(Snapshot.of(policy), "default", sample.admin.cluster.discovery())


def test_each_action_agrees_with_its_resources_on_whether_they_are_namespaced(system, admin, namespace):
    scopes = []
    for action_name, sample_class in SAMPLES.items():
        view = view_with_everything_on(sample_class(system, admin, namespace))
        for feature in FEATURES:
            if feature.section == ACTIONS[action_name].section:
                scopes += feature.scopes(view)

    assert scopes
    for scope in scopes:
        assert ACTIONS[scope.action].namespaced in (None, scope.resource.namespaced), scope.action


def test_each_role_grants_what_its_feature_asks_for_and_no_more(system, admin, namespace):
    asked_by_role = defaultdict(set)
    further_verbs_by_role = {}
    for feature in FEATURES:
        sample_class = next(sample for action, sample in SAMPLES.items() if ACTIONS[action].section == feature.section)
        sample = sample_class(system, admin, namespace)
        for permission in feature.permissions(view_with_everything_on(sample)):
            # A role is named after the last part of its section, such as `kyma` for `shoots.kyma`.
            role = (permission.section or feature.section).split(".")[-1]
            resource = "/".join(filter(None, (permission.resource.plural, permission.subresource)))
            asked_by_role[role].update((permission.resource.group, resource, verb) for verb in permission.verbs)
            further_verbs_by_role[role] = sample.further_verbs

    assert asked_by_role.keys() == {path.stem for path in RBAC_FOLDER.iterdir()} - {"base"}
    for role, asked in asked_by_role.items():
        granted = rights_granted_by(role)
        missing_verbs = {verb for _group, _resource, verb in asked - granted}
        extra_verbs = {verb for _group, _resource, verb in granted - asked}
        covered_by_a_wildcard = {"list"} if ("*", "*", "list") in granted else set()
        assert missing_verbs <= covered_by_a_wildcard, role
        assert extra_verbs <= further_verbs_by_role[role], role


@pytest.mark.parametrize(
    ("steps", "undo", "complaint"),
    [
        ((pods.find, pods.delete, pods.find), None, "a step is repeated"),
        ((pods.find, seeds.check), None, "differ in the type of their data"),
        ((pods.find, pods.delete.may_branch(pods.find)), None, "a step that does not follow it"),
        ((pods.find.may_branch(pods.verify), pods.delete), None, "a step that does not follow it"),
        ((pods.find,), pods.verify, "if its action is undoable"),
    ],
)
def test_a_malformed_chain_fails_as_it_is_declared(steps, undo, complaint):
    with pytest.raises(ValueError, match=complaint):
        Chain("pods.collect", *steps, undo=undo)


def test_two_steps_cannot_share_a_name():
    namesake = replace(pods.delete, name=pods.find.name)

    with pytest.raises(ValueError, match=r"two steps are named pods\.find"):
        Chains([pods.COLLECT, Chain("object.restore", namesake)])
