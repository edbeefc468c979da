"""A Namespace rule with `uninstall: true` takes along all that the Namespace's releases have anywhere."""

import pytest

from deadhead.base.times import DAY
from deadhead.kube.objects import CONFIG_MAP, SECRET
from tests.chains.owners.billed import let_namespace_go
from tests.helm import CLUSTER_ROLE, cluster_role, config_map, hook, job


@pytest.fixture
def rule(namespace):
    def rule(**keys):
        opened = {"kinds": ["Namespace"], "allowKinds": ["Namespace"]}
        return {"name": "r", "namespaces": [namespace], "after": "0s", "uninstall": True, **opened, **keys}

    return rule


@pytest.fixture
def planned(system):
    """Give a function that returns the one result of a plan under the rules."""

    def planned(*rules):
        system.policy(rules=list(rules))
        [result] = system.cli("plan", "-o", "json").json["results"]
        return result

    return planned


def test_its_releases_go_first_and_come_back_with_it(system, admin, namespace, helm, rule):
    elsewhere = admin.namespace(f"{namespace}-elsewhere")
    spared = config_map("spared", namespace=elsewhere, annotations={"helm.sh/resource-policy": "keep"})
    helm.deploy("web", config_map(), cluster_role(), config_map(namespace=elsewhere), spared)
    helm.deploy("db", cluster_role(), driver="configmap")
    system.serve(rules=[rule(budget=1)])

    event = system.send("object.expire", name=namespace, params={"kind": "Namespace"})

    let_namespace_go(admin, namespace)
    assert admin.names(CONFIG_MAP, elsewhere) == ["spared"]
    assert not {f"{namespace}-web", f"{namespace}-db"} & set(admin.names(CLUSTER_ROLE))
    assert admin.names(CONFIG_MAP, namespace) == admin.names(SECRET, namespace) == []
    results = system.settled(event).results
    assert {(result.kind, result.outcome) for result in results} == {("Release", "deleted"), ("Namespace", "deleted")}
    assert system.ledger.limits.spent("objects", DAY) == 1

    assert system.cli("restore", f"namespace/{namespace}").status == 0
    assert (helm.releases(), helm.releases(driver="configmap")) == (["web"], ["db"])
    assert admin.names(CONFIG_MAP, elsewhere) == ["spared", "web"]
    assert {f"{namespace}-web", f"{namespace}-db"} <= set(admin.names(CLUSTER_ROLE))


def test_what_holds_a_release_holds_its_namespace(admin, namespace, helm, rule, planned):
    helm.deploy("web", cluster_role(), hook(job(), "pre-delete"))
    assert planned(rule())["cause"] == "helm-hooks"
    assert planned(rule(hooks="skip"))["dependents"] == {"ClusterRole": 1, "Release": 1, "Secret": 1}

    admin.annotate(admin.cluster.get(CLUSTER_ROLE, None, f"{namespace}-web"), {"deadhead.io/keep": "true"})

    assert f"it holds Release {namespace}/web, which has installed ClusterRole" in planned(rule(hooks="skip"))["reason"]
    assert planned(rule(uninstall=False))["outcome"] == "would-delete"


def test_a_rule_in_dry_run_uninstalls_nothing_for_one_that_enforces(helm, rule, planned):
    helm.deploy("web", cluster_role())

    result = planned(rule(uninstall=False), rule(name="trial", mode="dry-run"))

    assert (result["outcome"], result["dependents"]) == ("would-delete", {"Release": 1, "Secret": 1})


def test_allow_kinds_opens_a_kind_for_its_own_rule_alone(rule, planned):
    closed = rule(name="closed", allowKinds=[])
    assert planned(closed)["rule"] == "protect.kind"

    result = planned(closed, rule(name="open", after="1h"))

    assert (result["outcome"], result["rule"]) == ("kept", "open")
    assert result["due"]


def test_its_restore_leaves_a_later_release_alone(system, admin, namespace, helm, rule):
    helm.deploy("shop", config_map("old"))
    system.serve(rules=[rule()])
    event = system.send("object.expire", name=namespace, params={"kind": "Namespace"})
    let_namespace_go(admin, namespace)
    system.settled(event)
    helm.deploy("shop", config_map("new"), flags=["--create-namespace"])

    system.cli("restore", f"namespace/{namespace}")

    assert admin.names(CONFIG_MAP, namespace) == ["new"]


def test_its_backup_lacks_what_people_deleted_while_it_was_held(system, admin, namespace, helm, rule, plant):
    for _revision in range(2):
        helm.deploy("shop", config_map("old"))
    revoked = plant("revoked")
    system.serve(rules=[rule(budget=0)])
    event = system.send("object.expire", name=namespace, params={"kind": "Namespace"})
    assert [result.outcome for result in system.settled(event).results] == ["held"]
    admin.delete(revoked)
    helm("uninstall", "shop")
    helm.deploy("shop", config_map("new"))
    system.serve(rules=[rule()])
    let_namespace_go(admin, namespace)
    system.rest()

    system.cli("restore", f"namespace/{namespace}")

    assert admin.names(CONFIG_MAP, namespace) == ["new"]
    assert admin.names(SECRET, namespace) == ["sh.helm.release.v1.shop.v1"]
