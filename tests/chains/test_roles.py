"""`deadhead policy rbac`, judged by a real API server."""

from types import MappingProxyType

import pytest
import yaml

from deadhead.features.expiry.ttl.claims import USERS
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import API_SERVICE, CRD, Resource
from deadhead.kube.well_known import RESOURCES
from deadhead.operations.roles import FINGERPRINT, Options
from deadhead.safety.gardener import LISTED_BY_PROJECT_MEMBERS
from deadhead.safety.marks import KEEP
from deadhead.sandbox.accounts import kubeconfig_with_roles
from deadhead.schema.policy import load_policy
from tests.e2e.compose.charts import grants_in
from tests.harness import outcomes
from tests.rights import STATEFUL_SET, plant_stateful_set, serve_with_roles

RBAC = "rbac.authorization.k8s.io"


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

    done = system.cli("policy", "rbac", "--namespaced", "--service-account", f"{namespace}/deadhead")

    role, binding = map(admin.create, yaml.safe_load_all(done.stdout))
    assert role["metadata"]["labels"] == binding["metadata"]["labels"] == {KEEP: "true"}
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


def printed(system, *flags, mode="enforce", **sections):
    """The grants that the command prints, and its remarks."""
    system.policy(mode, **sections)
    done = system.cli("policy", "rbac", *flags)
    assert done.status == 0, done.stderr
    return grants_in(done.stdout), done.stderr


def spelt(grants, namespace=""):
    return {f"{grant.verb} {grant.resource}" for grant in grants - {FINGERPRINT} if grant.namespace == namespace}


def test_pods_alone_get_no_wildcard_and_no_secrets(system):
    grants, remarks = printed(system, pods={})
    evidence = {"list persistentvolumeclaims", "list persistentvolumes", "get nodes"}
    assert spelt(grants) == {"get pods", "list pods", "watch pods", "delete pods", *evidence}
    assert remarks == ""


def test_shoots_alone_get_what_a_project_member_has_and_nothing_outside_the_project(system):
    shoots = {"namespaces": ["garden-a"], "maxAge": "1d"}
    grants, remarks = printed(system, shoots=shoots)
    own = {f"{verb} shoots" for verb in ("get", "watch", "patch", "delete")}
    lists = {f"list {resource.plural}" for resource in LISTED_BY_PROJECT_MEMBERS}
    assert (spelt(grants), spelt(grants, "garden-a")) == (set(), {"get namespaces", *own, *lists})
    assert "can read the Secrets in garden-a" in remarks

    ignoring = {"ignoreUnlistable": ["Secret", "cm", "*.operations.gardener.cloud"]}
    narrowed, remarks = printed(system, shoots=shoots, protect=ignoring)
    assert spelt(grants - narrowed, "garden-a") == {"list secrets", "list configmaps", "list bastions"}
    assert "Secrets" not in remarks


def test_a_rule_gets_its_evidence_in_dry_run_and_its_writes_when_it_enforces(system, rule, namespace):
    reading, _ = printed(system, mode="dry-run", rules=[rule()])
    assert spelt(reading, namespace) == {"list *", "get namespaces", "get configmaps", "watch configmaps"}
    definitions = {f"{verb} {kind}" for verb in ("list", "watch") for kind in (CRD.plural, API_SERVICE.plural)}
    assert spelt(reading) == {"list persistentvolumes", "list volumesnapshotcontents", *definitions}

    writing, _ = printed(system, rules=[rule()])
    writes = {"create configmaps", "patch configmaps", "delete configmaps", "create events"}
    assert spelt(writing - reading, namespace) == writes and spelt(writing) == spelt(reading)
    assert printed(system, "--dependents", "--restore", rules=[rule()])[0] == writing


def test_unused_watches_what_holds_a_pod_spec_and_empty_watches_everything(system, rule, namespace):
    grants, _ = printed(system, rules=[rule(unused=True)])
    assert {f"watch {user.plural}" for user in USERS} <= spelt(grants, namespace) and "watch *" not in spelt(grants)
    assert {"list *", "watch *"} <= spelt(printed(system, rules=[{"use": "empty-namespaces"}])[0])


@pytest.mark.parametrize(
    ("flag", "lost", "remark"),
    [
        ("--no-dependents", {"*", "persistentvolumes", "volumesnapshotcontents"}, "blocked until you grant `list`"),
        ("--no-restore", {"configmaps"}, "cannot bring anything back"),
        (
            "--namespaced",
            {"namespaces", "persistentvolumes", "volumesnapshotcontents", CRD.plural, API_SERVICE.plural},
            "so deletions that take a claim are blocked",
        ),
    ],
)
def test_each_way_to_narrow_the_roles_says_what_it_costs(system, rule, flag, lost, remark):
    default, default_remarks = printed(system, rules=[rule()])
    narrowed, remarks = printed(system, flag, rules=[rule()])
    assert {grant.resource for grant in default - narrowed} == lost
    assert remark in remarks and remark not in default_remarks


def test_no_wildcard_is_granted_for_evidence_that_may_go_unseen(system, rule):
    rules = [rule(unused=True), {"use": "empty-namespaces"}]
    grants, _ = printed(system, rules=rules, protect={"ignoreUnlistable": ["*"], "allowKinds": ["Namespace"]})
    assert {grant.resource for grant in grants} == {"configmaps", "namespaces", "events", CRD.plural, "apiservices"}

    some = {"ignoreUnlistable": ["secrets"]}
    assert "--no-wildcards" in printed(system, rules=rules, protect=some)[1]
    resources = {grant.resource for grant in printed(system, "--no-wildcards", rules=rules, protect=some)[0]}
    assert {"leases", "shoots", "nodes"} <= resources and resources.isdisjoint({"*", "secrets"})


def test_without_its_cluster_a_ttl_on_every_kind_gets_the_built_in_kinds_and_a_remark(system):
    grants, remarks = printed(system, ttl={}, clusters={"default": {"kubeconfig": "nowhere.yaml"}})
    assert "delete deployments" in spelt(grants) and "delete shoots" not in spelt(grants)
    assert "may lack custom kinds" in remarks and "nowhere.yaml" in remarks


def test_the_widest_roles_reach_no_subresource_and_cannot_escalate(system, plane, define):
    widgets = define("Widget")
    system.policy(ttl={}, environments={}, pods={}, protect={"allowKinds": ["Namespace", CRD.kind]})
    account = Cluster.connect("account", kubeconfig_with_roles(plane, load_policy(system.policy_file)))

    def may(verb, target, group=""):
        resource, _, subresource = target.partition("/")
        return account.allows({"verb": verb, "group": group, "resource": resource, "subresource": subresource})

    for verb in ("get", "create", "patch", "delete"):
        assert may(verb, "pods") and may(verb, widgets.plural, widgets.group)
        for target in ("pods/exec", "pods/ephemeralcontainers", "nodes/proxy", "serviceaccounts/token"):
            assert not may(verb, target), (verb, target)
    for verb in ("escalate", "bind"):
        assert not may(verb, "roles", RBAC) and not may(verb, "clusterroles", RBAC)
    assert not may("impersonate", "serviceaccounts") and not may("create", "secrets") and not may("patch", "nodes")


class TestAStatefulSetThatOwnsAClaim:
    SECTIONS = MappingProxyType(
        {"ttl": {"includeResources": ["statefulsets"]}, "protect": {"allowKinds": ["PersistentVolumeClaim"]}}
    )

    @pytest.fixture
    def expire(self, system, plane, admin, namespace):
        plant_stateful_set(admin, namespace, "marked", annotations={KEEP: "true"})
        plant_stateful_set(admin, namespace, "control")

        def expire(options):
            serve_with_roles(system, plane, options, **self.SECTIONS)
            system.do("object.expire", namespace=namespace)
            return admin.names(STATEFUL_SET, namespace)

        return expire

    def test_the_default_roles_see_the_claims_keep_mark(self, expire):
        assert expire(Options()) == ["marked"]

    def test_roles_without_the_lists_delete_nothing_until_they_are_granted(self, expire):
        assert expire(Options(dependents=False)) == ["control", "marked"]
        assert expire(Options()) == ["marked"]
