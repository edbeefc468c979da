"""Which objects are orphans, which of those may go, and which desired states the policy allows."""

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.desired import DesiredState
from deadhead.features.tanka.orphans import OrphanRule, is_mass_deletion
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.schema.policy.environments import Environments
from tests.environments import KINDS, manifest

CLUSTER_ROLE = Resource(KINDS["ClusterRole"], "ClusterRole", "clusterroles", namespaced=False)
DISCOVERY = Discovery([CONFIG_MAP, NAMESPACE, CLUSTER_ROLE])


def desired(*objects, **limits):
    return DesiredState.resolve(DISCOVERY, list(objects), "env", Environments(**limits))


def rule(everywhere=False, **limits):
    """Return the rule of an environment whose one manifest is the ConfigMap shop/wanted."""
    return OrphanRule(desired(manifest("ConfigMap", "wanted")), Environments(**limits), everywhere)


def live(kind="ConfigMap", name="x", namespace="shop", label="env", by="tanka", owners=(), **metadata):
    """Return a live object whose field manager is `by`. Its UID is its name, so `owners` are names too."""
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
def test_only_an_undesired_object_that_was_applied_directly_and_is_in_scope_goes(obj, options, expected):
    """`expected` is the id of the verdict's rule, or None if the object is not one that Tanka would prune."""
    verdict = rule(**options).judge(obj)
    if expected is None:
        assert verdict is None
    else:
        assert verdict.rule == f"tanka.{expected}"
        assert verdict.delete is (expected == "orphan")


@pytest.mark.parametrize(
    ("orphans", "size", "is_mass"),
    [(2, 2, False), (3, 5, True), (3, 6, False), (5, 6, True), (6, 11, True), (6, 12, False), (1001, 2000, True)],
)
def test_a_mass_deletion_takes_three_or_more_objects_and_over_half(orphans, size, is_mass):
    assert is_mass_deletion(orphans, size) is is_mass


def test_only_its_own_objects_make_an_environment_large():
    others = [live(namespace="namesake"), live(by="controller"), live(label="other")]
    assert rule().environment_size([live(name="wanted"), live(), *others]) == 2


@pytest.mark.parametrize(
    ("inside", "kept_for"),
    [
        ([live(name="doomed")], None),
        (
            [
                live("Pod", "pod", by="controller", owners=["set"]),
                live("ReplicaSet", "set", by="controller", owners=["doomed"]),
            ],
            None,
        ),
        (
            [
                live("ServiceAccount", "default", by="controller"),
                live(name="kube-root-ca.crt", by="controller"),
                live("Event", by="controller"),
            ],
            None,
        ),
        ([live("Endpoints", by="controller")], None),
        ([live("Endpoints", by="controller", label=None)], "Endpoints shop/x"),
        ([live("ServiceAccount", "default", label="other")], "ServiceAccount shop/default"),
        ([live(by="controller", owners=["doomed", "someone"])], "ConfigMap shop/x"),
        ([live(name="a", owners=["b"]), live(name="b", owners=["a"])], "ConfigMap shop/a"),
    ],
)
def test_a_namespace_is_kept_only_for_what_the_prune_does_not_account_for(inside, kept_for):
    verdict = rule().keep_for_unpruned_contents(inside, going_uids={"doomed"}, deleted_uids=())
    if kept_for is None:
        assert verdict is None
    else:
        assert verdict.reason == f"it holds {kept_for}, which is not being pruned"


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
def test_a_desired_state_that_is_unsound_or_off_limits_is_refused(objects, limits, message):
    with pytest.raises(InvalidInput, match=message):
        desired(*objects, **limits)


def test_the_namespace_that_tanka_gives_a_cluster_scoped_object_is_not_in_use():
    state = desired(manifest("ClusterRole", "a", "default"), manifest("Namespace", "new"), manifest("ConfigMap", "a"))
    assert state.namespaces == {"new", "shop"}
