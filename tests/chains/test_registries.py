"""The registries agree with each other, with the folders, and with the roles that are shipped."""

import importlib
import pkgutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest
import yaml

import workers.chains
from deadhead import features
from deadhead.features import FEATURES
from deadhead.features.contract import View
from deadhead.fleet.snapshot import Snapshot
from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.samples import SAMPLES, Deleting
from workers.chains import CHAINS, pods, seeds
from workers.engine.chain import Chain, Chains

RBAC = Path(__file__).parents[2] / "compose/kubernetes/rbac"


def modules_in(package):
    return {each.name for each in pkgutil.iter_modules(package.__path__)}


def test_every_action_has_one_chain_one_sample_and_its_feature():
    assert sorted(ACTIONS) == sorted(chain.action for chain in CHAINS) == sorted(SAMPLES)
    sections = sorted(feature.section for feature in FEATURES)
    assert sections == sorted({action.section for action in ACTIONS.values()} - {None})
    assert set(sections) <= Policy.model_fields.keys()


def test_every_folder_is_registered_under_one_name():
    names = modules_in(features) - {"contract"}
    assert names == modules_in(workers.chains) - {"restore", "owners"}
    for name in names:
        feature = importlib.import_module(f"deadhead.features.{name}").FEATURE
        chains = [each for each in vars(getattr(workers.chains, name)).values() if isinstance(each, Chain)]
        assert feature in FEATURES and set(chains) <= set(CHAINS), name
        assert {ACTIONS[chain.action].section for chain in chains} == {feature.section}, name


def test_every_chain_that_waits_for_a_deletion_is_under_the_contract():
    deleting = {chain.action for chain in CHAINS if any(step.observes for step in chain.steps)}
    assert deleting == {action for action, sample in SAMPLES.items() if issubclass(sample, Deleting)}


def granted(role):
    rules = (rule for each in yaml.safe_load_all((RBAC / f"{role}.yaml").read_text()) for rule in each.get("rules", ()))
    return {right for rule in rules for right in product(rule["apiGroups"], rule["resources"], rule["verbs"])}


def test_each_role_grants_what_its_feature_asks_for_and_no_more(system, admin, namespace):
    asked, further = {}, {}
    for feature in FEATURES:
        sample = next(each for name, each in SAMPLES.items() if ACTIONS[name].section == feature.section)
        sections = sample(system, admin, namespace).sections() | {"notify": {}}
        sections.get("shoots", {}).update(namespaces=[namespace, "garden"], kyma={"runtimesCluster": "default"})
        view = View(Snapshot.of(validate(Policy, sections, "policy")), "default", admin.cluster.discovery())
        for each in feature.permissions(view):
            role = (each.section or feature.section).rpartition(".")[2]
            resource = "/".join(filter(None, (each.resource.plural, each.subresource)))
            asked.setdefault(role, set()).update(product([each.resource.group], [resource], each.verbs))
            further[role] = sample.further_verbs

    assert asked.keys() == {path.stem for path in RBAC.iterdir()} - {"base"}
    for role, rights in asked.items():
        lists_every_kind = ("*", "*", "list") in granted(role)
        assert all(verb == "list" and lists_every_kind for *_, verb in rights - granted(role)), role
        assert {verb for *_, verb in granted(role) - rights} <= further[role], role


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
