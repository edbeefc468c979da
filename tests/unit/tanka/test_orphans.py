import pytest

from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.desired import Desired
from deadhead.features.tanka.orphans import OrphanRule, is_mass_deletion
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.schema.policy.environments import Environments
from tests.environments import KINDS, manifest

DISCOVERY = Discovery([CONFIG_MAP, NAMESPACE, Resource(KINDS["ClusterRole"], "ClusterRole", "clusterroles", False)])


def desired(*objects, **limits):
    return Desired.on(DISCOVERY, list(objects), "env", Environments(**limits))


def rule(everywhere=False, **limits):
    return OrphanRule(desired(manifest("ConfigMap", "wanted")), Environments(**limits), everywhere)


def live(kind="ConfigMap", name="x", namespace="shop", label="env", by="tanka", owners=(), **metadata):
    metadata |= {"uid": name, "managedFields": [{"manager": by}]}
    metadata.setdefault("ownerReferences", [{"uid": owner} for owner in owners])
    return manifest(kind, name, namespace, label, metadata=metadata)


@pytest.mark.parametrize(
    ("obj", "options", "expected"),
    [
        (live(), {}, "orphan"),
        (live(by="kubectl-client-side-apply"), {}, "orphan"),
        (live(by="kustomize-controller"), {}, "orphan"),
        (live(by="other", annotations={LAST_APPLIED: ""}), {}, "orphan"),
        (live(owners=["not-a-controller"]), {}, "orphan"),
        (live(by="kube-controller-manager"), {}, None),
        (live(label="other"), {}, None),
        (live(name="wanted"), {}, None),
        (live(name="wanted") | {"apiVersion": "v2"}, {}, None),
        (live(ownerReferences=[{"controller": True, "kind": "Db", "name": "d"}]), {"everywhere": True}, "controlled"),
        (live(namespace="other"), {}, "scope"),
        (live(namespace="other"), {"everywhere": True}, "orphan"),
        (live(namespace="other"), {"everywhere": True, "namespaces": ["sh*"]}, "scope"),
        (live("Namespace", "shop", None), {}, "scope"),
        (live("Namespace", "other", None), {"everywhere": True, "namespaces": ["shop"]}, "scope"),
        (live("ClusterRole", "x", None), {"everywhere": True}, "orphan"),
        (live("ClusterRole", "x", None), {"everywhere": True, "namespaces": ["shop"]}, "scope"),
        (live("ClusterRole", "x", None), {"everywhere": True, "cluster_kinds": []}, "scope"),
        (live("ClusterRole", "x", None), {"everywhere": True, "cluster_kinds": ["ClusterRole"]}, "orphan"),
    ],
)
def test_the_rule(obj, options, expected):
    verdict = rule(**options).judge(obj)
    assert (verdict and (verdict.rule, verdict.delete)) == (expected and (f"tanka.{expected}", expected == "orphan"))


@pytest.mark.parametrize(
    ("doomed", "size", "mass"),
    [(2, 2, False), (3, 5, True), (3, 6, False), (5, 6, True), (6, 11, True), (6, 12, False), (1001, 2000, True)],
)
def test_mass_deletion(doomed, size, mass):
    assert is_mass_deletion(doomed, size) is mass


def test_only_its_own_objects_make_an_environment_large():
    others = [live(namespace="namesake"), live(by="controller"), live(label="other")]
    assert rule().environment_size([live(name="wanted"), live(), *others]) == 2


@pytest.mark.parametrize(
    ("inside", "kept_for"),
    [
        ([live(name="doomed")], None),
        ([live("Pod", "pod", by="c", owners=["set"]), live("ReplicaSet", "set", by="c", owners=["doomed"])], None),
        (
            [live("ServiceAccount", "default", by="c"), live(name="kube-root-ca.crt", by="c"), live("Event", by="c")],
            None,
        ),
        ([live("Endpoints", by="c")], None),
        ([live("Endpoints", by="c", label=None)], "Endpoints shop/x"),
        ([live("ServiceAccount", "default", label="other")], "ServiceAccount shop/default"),
        ([live(by="c", owners=["doomed", "someone"])], "ConfigMap shop/x"),
        ([live(name="a", owners=["b"]), live(name="b", owners=["a"])], "ConfigMap shop/a"),
    ],
)
def test_what_keeps_a_namespace(inside, kept_for):
    verdict = rule().keep_for_unpruned_contents(inside, {"doomed"}, ())
    assert (verdict and verdict.reason) == (kept_for and f"it holds {kept_for}, which is not being pruned")


@pytest.mark.parametrize(
    ("objects", "limits", "message"),
    [
        ([manifest("ConfigMap", "a", label="other")], {}, "belong to the environment other"),
        ([manifest("ConfigMap", "a", None)], {}, "has no namespace"),
        ([manifest("ConfigMap", "a", "vault")], {"namespaces": ["shop"]}, "environments.namespaces"),
        ([manifest("Namespace", "vault")], {"namespaces": ["shop"]}, "environments.namespaces"),
        ([manifest("ClusterRole", "a", "shop")], {"namespaces": ["shop"]}, "environments.clusterKinds"),
        ([manifest("ClusterRole", "a", "x"), manifest("ClusterRole", "a", "y")], {}, "duplicate"),
    ],
)
def test_a_desired_state_is_refused(objects, limits, message):
    with pytest.raises(InvalidInput, match=message):
        desired(*objects, **limits)


def test_the_namespace_that_tanka_gives_a_cluster_scoped_object_is_not_in_use():
    state = desired(manifest("ClusterRole", "a", "default"), manifest("Namespace", "new"), manifest("ConfigMap", "a"))
    assert state.namespaces == {"new", "shop"}
