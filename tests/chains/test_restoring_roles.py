"""The roles that `deadhead policy rbac` prints restore what the policy deleted, without `escalate` or `bind`."""

import secrets

import pytest
import yaml

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CRD, Resource
from deadhead.operations.roles import Options
from deadhead.sandbox.admin import manifest
from tests.chains.safety.objects import EXPIRED
from tests.environments import workload
from tests.harness import outcomes
from tests.rights import serve_with_roles

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture(scope="module")
def plane(managed_plane):
    """A Namespace goes only where its controller runs."""
    return managed_plane


def role_and_binding(namespace, name, rule):
    head = {"apiVersion": f"{RBAC}/v1", "metadata": {"namespace": namespace, "name": name}}
    grant = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "User", "name": "someone"}]}
    return [head | {"kind": "Role", "rules": [rule]}, head | {"kind": "RoleBinding"} | grant]


def test_a_namespace_comes_back_and_only_what_would_escalate_is_left_to_a_person(system, plane, admin, define):
    namespace = admin.namespace(f"test-{secrets.token_hex(4)}", annotations=EXPIRED)
    password = secrets.token_hex(8)
    core = {"apiVersion": "v1", "metadata": {"namespace": namespace, "name": "plain"}}
    modest = role_and_binding(namespace, "modest", {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]})
    mighty = role_and_binding(namespace, "mighty", {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]})
    admins = mighty[1] | {"metadata": {"namespace": namespace, "name": "admins"}}
    admins["roleRef"] = {"kind": "ClusterRole", "name": "cluster-admin"}
    restorable = [
        core | {"kind": "ConfigMap"},
        core | {"kind": "ServiceAccount"},
        manifest(Resource("apps/v1", "Deployment", "deployments"), namespace, "web", workload()),
        manifest(define("Widget"), namespace, "custom", {"size": 3}),
        *modest,
    ]
    for obj in [*restorable, *mighty, admins, core | {"kind": "Secret", "stringData": {"password": password}}]:
        admin.create(obj)
    ttl = {"includeResources": ["namespaces"], "includeNamespaces": [namespace]}
    serve_with_roles(system, plane, ttl=ttl, protect={"allowKinds": ["Namespace", "Secret"]})
    deletion = system.send("object.expire", name=namespace, params={"kind": "namespace"})
    assert outcomes(system.settled(deletion, 120)) == {namespace: "deleted"}

    command = system.cli("restore", f"ns/{namespace}", "-o", "json")

    assert command.status == 1 and all(map(admin.get, restorable)), command.stdout
    results = command.json["results"]
    failed = {(result["kind"], result["name"]): result["reason"] for result in results if result["outcome"] != "done"}
    assert failed.keys() == {("Role", "mighty"), ("RoleBinding", "mighty"), ("RoleBinding", "admins")}
    assert f"Role {namespace}/mighty" in failed["Role", "mighty"] and "`escalate`" in failed["Role", "mighty"]
    assert "`bind`" in failed["RoleBinding", "mighty"] and "`bind`" in failed["RoleBinding", "admins"]

    text = system.cli("restore", f"ns/{namespace}").stdout
    printed = list(yaml.safe_load_all(text.rpartition("\n...\n")[0]))
    assert printed[0]["rules"] == mighty[0]["rules"] and len(printed) == len(command.json["manifests"]) == 3
    assert password not in text + command.stdout and "kind: Secret" not in text
    for obj in printed:
        admin.create(obj)
    assert all(map(admin.get, [*mighty, admins]))


def test_a_crd_comes_back_with_its_objects(system, plane, admin, namespace, define):
    resource = define("Gadget")
    gadget = admin.create(manifest(resource, namespace, "one", {"size": 3}))
    admin.patch(admin.cluster.get(CRD, None, str(resource)), {"metadata": {"labels": {"old": namespace}}})
    rules = [{"name": "old", "kinds": ["crd"], "selector": f"old={namespace}", "after": "0s"}]
    serve_with_roles(system, plane, rules=rules, protect={"allowKinds": [CRD.kind]})
    system.do("object.expire")
    wait_for(lambda: not admin.cluster.get(CRD, None, str(resource)), "the CRD to go")

    command = system.cli("restore", f"crd/{resource}", "-o", "json")

    assert command.outcomes == {str(resource): "done", "one": "done"} and admin.get(gadget)["spec"] == {"size": 3}


@pytest.mark.parametrize(("restore", "outcome"), [(True, "done"), (False, "failed")])
def test_an_object_comes_back_unless_the_roles_were_narrowed(system, plane, rule, plant, sweep, restore, outcome):
    plant()
    serve_with_roles(system, plane, Options(namespaced=True, restore=restore), rules=[rule()])
    assert outcomes(sweep()) == {"a": "deleted"}

    command = system.cli("restore", "cm/a", "-o", "json")

    assert (command.outcomes, command.json["manifests"]) == ({"a": outcome}, [])
