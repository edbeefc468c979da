"""The roles that `deadhead policy rbac` prints restore what the policy deleted, without `escalate` or `bind`."""

import secrets

import pytest
import yaml

from deadhead.base.processes import wait_for
from deadhead.kube.objects import CRD, Resource
from deadhead.operations.roles import RoleOptions
from deadhead.sandbox.admin import manifest
from tests.chains.safety.objects import EXPIRED
from tests.environments import workload
from tests.harness import outcomes
from tests.rights import serve_with_roles

RBAC = "rbac.authorization.k8s.io"


@pytest.fixture(scope="module")
def plane(managed_plane):
    """Use a control plane with controllers, because a Namespace goes only where its controller runs."""
    return managed_plane


def role(namespace, name, resource, verb):
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": "Role",
        "metadata": {"namespace": namespace, "name": name},
        "rules": [{"apiGroups": [""], "resources": [resource], "verbs": [verb]}],
    }


def binding(namespace, name, role_kind, role_name):
    return {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding",
        "metadata": {"namespace": namespace, "name": name},
        "roleRef": {"kind": role_kind, "name": role_name},
        "subjects": [{"kind": "User", "name": "someone"}],
    }


def test_a_namespace_comes_back_and_only_what_would_escalate_is_left_to_a_person(system, plane, admin, define):
    namespace = admin.namespace(f"test-{secrets.token_hex(4)}", annotations=EXPIRED)
    core_fields = {"apiVersion": "v1", "metadata": {"namespace": namespace, "name": "plain"}}
    # Deadhead may list pods itself, so it may also grant that.
    restorable = [
        core_fields | {"kind": "ConfigMap"},
        core_fields | {"kind": "ServiceAccount"},
        manifest(Resource("apps/v1", "Deployment", "deployments"), namespace, "web", workload()),
        manifest(define("Widget"), namespace, "custom", {"size": 3}),
        role(namespace, "modest", "pods", "list"),
        binding(namespace, "modest", "Role", "modest"),
    ]
    # These grant rights that Deadhead lacks, so the API server does not let it create them.
    mighty_role = role(namespace, "mighty", "pods/log", "get")
    escalating = [
        mighty_role,
        binding(namespace, "mighty", "Role", "mighty"),
        binding(namespace, "admins", "ClusterRole", "cluster-admin"),
    ]
    password = secrets.token_hex(8)
    restorable.append(core_fields | {"kind": "Secret", "stringData": {"password": password}})
    for obj in [*restorable, *escalating]:
        admin.create(obj)
    ttl = {"includeResources": ["namespaces"], "includeNamespaces": [namespace]}
    serve_with_roles(system, plane, ttl=ttl, protect={"allowKinds": ["Namespace"]})
    event_id = system.send("object.expire", name=namespace, params={"kind": "namespace"})
    assert outcomes(system.settled(event_id, 120)) == {namespace: "deleted"}

    command = system.cli("restore", f"ns/{namespace}", "-o", "json")

    assert command.status == 1, command.stdout
    assert all(map(admin.get, restorable)), command.stdout
    results = command.json["results"]
    reasons = {(result["kind"], result["name"]): result["reason"] for result in results if result["outcome"] != "done"}
    assert reasons.keys() == {("Role", "mighty"), ("RoleBinding", "mighty"), ("RoleBinding", "admins")}
    assert f"Role {namespace}/mighty" in reasons["Role", "mighty"]
    assert "`escalate`" in reasons["Role", "mighty"]
    assert "`bind`" in reasons["RoleBinding", "mighty"]
    assert "`bind`" in reasons["RoleBinding", "admins"]

    # The plain output starts with the manifests that a person must apply, up to YAML's end-of-document mark.
    text = system.cli("restore", f"ns/{namespace}").stdout
    yaml_text, _, _ = text.rpartition("\n...\n")
    manifests = list(yaml.safe_load_all(yaml_text))
    assert len(manifests) == len(command.json["manifests"]) == 3
    assert manifests[0]["rules"] == mighty_role["rules"]
    assert password not in text + command.stdout
    assert "kind: Secret" not in text

    for obj in manifests:
        admin.create(obj)
    assert all(map(admin.get, escalating))


def test_a_crd_comes_back_with_its_objects(system, plane, admin, namespace, define):
    resource = define("Gadget")
    gadget = admin.create(manifest(resource, namespace, "one", {"size": 3}))
    admin.patch(admin.cluster.get(CRD, None, str(resource)), {"metadata": {"labels": {"old": namespace}}})
    rules = [{"name": "old", "kinds": ["crd"], "selector": f"old={namespace}", "after": "0s"}]
    serve_with_roles(system, plane, rules=rules, protect={"allowKinds": [CRD.kind]})
    system.do("object.expire")
    wait_for(lambda: not admin.cluster.get(CRD, None, str(resource)), "the CRD to go")

    command = system.cli("restore", f"crd/{resource}", "-o", "json")

    assert command.outcomes == {str(resource): "done", "one": "done"}
    assert admin.get(gadget)["spec"] == {"size": 3}


@pytest.mark.parametrize(("restore", "outcome"), [(True, "done"), (False, "failed")])
def test_an_object_comes_back_unless_the_roles_were_narrowed(system, plane, rule, plant, sweep, restore, outcome):
    plant()
    serve_with_roles(system, plane, RoleOptions(namespaced=True, restore=restore), rules=[rule()])
    assert outcomes(sweep()) == {"a": "deleted"}

    command = system.cli("restore", "cm/a", "-o", "json")

    assert command.outcomes == {"a": outcome}
    assert command.json["manifests"] == []
