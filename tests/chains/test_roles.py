"""`deadhead policy rbac`, judged by a real API server."""

import pytest
import yaml

from deadhead.kube.objects import Resource
from deadhead.kube.well_known import RESOURCES
from tests.harness import outcomes


def test_the_well_known_kinds_are_as_the_api_server_has_them(admin):
    served = {(each.api_version, each.kind): each for each in admin.cluster.discovery().resources}
    for each in RESOURCES:
        real = served[each.api_version, each.kind]
        assert (real.plural, real.namespaced) == (each.plural, each.namespaced) and {*each.aliases} <= {*real.aliases}


def test_roles_alone_let_a_rule_for_a_custom_kind_work_in_its_namespace_and_nowhere_else(
    system, plane, admin, namespace
):
    admin.define(widget := Resource(f"{namespace}.example.com/v1", "Widget", "widgets"))
    metadata = {"namespace": namespace, "name": "deadhead"}
    account = admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    admin.create({"apiVersion": widget.api_version, "kind": widget.kind, "metadata": metadata})
    rules = [{"name": "old", "kinds": [f"widget.{namespace}"], "namespaces": [namespace], "after": "0s"}]
    system.policy(rules=rules)

    printed = system.cli("policy", "rbac", "--namespaced", "--service-account", f"{namespace}/deadhead")

    role, binding = map(admin.create, yaml.safe_load_all(printed.stdout))
    assert (role["kind"], binding["kind"], role["metadata"]["namespace"]) == ("Role", "RoleBinding", namespace)
    token = admin.transport.request("POST", f"{admin.resource_of(account).path_of(account)}/token", body={"spec": {}})
    kubeconfig = plane.kubeconfig_for("account", credentials={"token": token["status"]["token"]})
    system.serve(rules=rules, clusters={"default": {"kubeconfig": str(kubeconfig)}})
    assert outcomes(system.do("object.expire")) == {"deadhead": "deleted"}


@pytest.mark.parametrize(
    ("sections", "flags", "complaint"),
    [
        ({"pods": {}}, ["--namespaced"], "`pods` needs pods in the whole cluster"),
        ({"pods": {}}, ["--service-account", "deadhead"], "is not a service account"),
        ({"pods": {}}, ["--cluster", "defualt"], "default"),
        ({"clusters": {"a": {}, "b": {}}}, [], "give --cluster"),
        ({"rules": [{"name": "r", "kinds": ["Jbo"], "selector": "a=b", "after": "1d"}]}, [], "no kind Jbo"),
    ],
)
def test_what_cannot_be_printed_is_refused_by_name(system, sections, flags, complaint):
    system.policy(**sections)
    done = system.cli("policy", "rbac", *flags)
    assert (done.status, done.stdout) == (2, "") and complaint in done.stderr
