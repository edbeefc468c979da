"""`deadhead policy rbac` prints the least roles that a policy needs, and a real API server agrees."""

from typing import NamedTuple

import pytest
import yaml

from deadhead.features.expiry.ttl.claims import USERS
from deadhead.kube.cluster import Cluster
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import API_SERVICE, CRD, Resource
from deadhead.kube.well_known import RESOURCES
from deadhead.operations.roles import FINGERPRINT, RoleOptions
from deadhead.safety.gardener import LISTED_BY_PROJECT_MEMBERS
from deadhead.sandbox.accounts import kubeconfig_with_roles
from deadhead.schema.policy import load_policy
from tests.e2e.compose.charts import grants_in
from tests.harness import outcomes
from tests.rights import STATEFUL_SET, plant_stateful_set, serve_with_roles

RBAC = "rbac.authorization.k8s.io"


class PrintedRoles(NamedTuple):
    grants: set
    remarks: str


def print_roles(system, *flags, mode="enforce", **sections):
    """Run `deadhead policy rbac` on a policy with these sections."""
    system.policy(mode, **sections)
    command = system.cli("policy", "rbac", *flags)
    assert command.status == 0, command.stderr
    return PrintedRoles(grants_in(command.stdout), remarks=command.stderr)


def rights_in(grants, namespace=""):
    """Write the grants in one namespace, or else those in the whole cluster, as in `list pods`.

    The right to read kube-system is left out, because every policy gets it.
    """
    return {f"{grant.verb} {grant.resource}" for grant in grants - {FINGERPRINT} if grant.namespace == namespace}


def resources_in(grants):
    return {grant.resource for grant in grants}


def test_the_well_known_kinds_are_as_the_api_server_has_them(admin):
    served = {(resource.api_version, resource.kind): resource for resource in admin.cluster.discovery().resources}

    for known in RESOURCES:
        real = served[known.api_version, known.kind]
        assert (real.plural, real.namespaced) == (known.plural, known.namespaced)
        assert set(known.aliases) <= set(real.aliases)


def test_the_printed_role_alone_lets_a_rule_for_a_custom_kind_work_in_its_namespace(system, plane, admin, namespace):
    widgets = Resource(f"{namespace}.example.com/v1", "Widget", "widgets")
    admin.define(widgets)
    metadata = {"namespace": namespace, "name": "deadhead"}
    account = admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    admin.create({"apiVersion": widgets.api_version, "kind": widgets.kind, "metadata": metadata})
    rules = [{"name": "old", "kinds": [f"widget.{namespace}"], "namespaces": [namespace], "after": "0s"}]
    system.policy(rules=rules)

    command = system.cli("policy", "rbac", "--namespaced", "--service-account", f"{namespace}/deadhead")

    role, binding = map(admin.create, yaml.safe_load_all(command.stdout))
    assert (role["kind"], binding["kind"], role["metadata"]["namespace"]) == ("Role", "RoleBinding", namespace)
    assert role["metadata"]["labels"] == binding["metadata"]["labels"] == {KEEP: "true"}

    token_path = f"{admin.resource_of(account).path_of(account)}/token"
    token = admin.transport.request("POST", token_path, body={"spec": {}})["status"]["token"]
    kubeconfig = plane.kubeconfig_for("account", credentials={"token": token})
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

    command = system.cli("policy", "rbac", *flags)

    assert (command.status, command.stdout) == (2, "")
    assert complaint in command.stderr


def test_pods_alone_get_no_wildcard_and_no_secrets(system):
    grants, remarks = print_roles(system, pods={})

    evidence = {"list persistentvolumeclaims", "list persistentvolumes", "get nodes"}
    assert rights_in(grants) == {"get pods", "list pods", "watch pods", "delete pods", *evidence}
    assert remarks == ""


def test_shoots_alone_get_what_a_project_member_has_and_nothing_outside_the_project(system):
    grants, remarks = print_roles(system, shoots={"namespaces": ["garden-a"], "maxAge": "1d"})

    on_shoots = {f"{verb} shoots" for verb in ("get", "watch", "patch", "delete")}
    lists = {f"list {resource.plural}" for resource in LISTED_BY_PROJECT_MEMBERS}
    assert rights_in(grants, "garden-a") == {"get namespaces", *on_shoots, *lists}
    assert rights_in(grants) == set()
    assert "can read the Secrets in garden-a" in remarks


def test_shoots_get_no_list_of_a_kind_that_may_go_unseen_however_it_is_spelt(system):
    shoots = {"namespaces": ["garden-a"], "maxAge": "1d"}
    default = print_roles(system, shoots=shoots)

    protect = {"ignoreUnlistable": ["Secret", "cm", "*.operations.gardener.cloud"]}
    narrowed = print_roles(system, shoots=shoots, protect=protect)

    lost_rights = rights_in(default.grants - narrowed.grants, "garden-a")
    assert lost_rights == {"list secrets", "list configmaps", "list bastions"}
    assert "Secrets" not in narrowed.remarks


def test_a_rule_gets_its_evidence_in_dry_run_and_its_writes_when_it_enforces(system, rule, namespace):
    in_dry_run = print_roles(system, mode="dry-run", rules=[rule()]).grants
    enforcing = print_roles(system, "--no-restore", rules=[rule()]).grants

    assert rights_in(in_dry_run, namespace) == {"list *", "get namespaces", "get configmaps", "watch configmaps"}
    on_definitions = {f"{verb} {kind}" for verb in ("list", "watch") for kind in (CRD.plural, API_SERVICE.plural)}
    assert rights_in(in_dry_run) == {"list persistentvolumes", "list volumesnapshotcontents", *on_definitions}

    writes = {"patch configmaps", "delete configmaps", "create events"}
    assert rights_in(enforcing - in_dry_run, namespace) == writes
    assert rights_in(enforcing) == rights_in(in_dry_run)


def test_the_rights_for_dependents_and_restores_are_granted_by_default(system, rule):
    default = print_roles(system, rules=[rule()])
    explicit = print_roles(system, "--dependents", "--restore", rules=[rule()])

    assert explicit.grants == default.grants


class TestTheRightsToRestore:
    def granted(self, system, *flags, **sections):
        """Return the grants that `--no-restore` takes away, with the remarks on the roles that have them."""
        default = print_roles(system, *flags, **sections)
        narrowed = print_roles(system, "--no-restore", *flags, **sections)
        assert narrowed.grants <= default.grants
        return PrintedRoles(default.grants - narrowed.grants, default.remarks)

    def test_a_rule_gets_every_kind_that_its_objects_can_own_in_its_namespace_alone(
        self, system, rule, namespace, define
    ):
        widgets = define("Widget")

        grants, remarks = self.granted(system, rules=[rule()])

        assert {(grant.namespace, grant.verb) for grant in grants} == {(namespace, "create"), (namespace, "patch")}
        assert {"configmaps", "secrets", "deployments", "rolebindings", widgets.plural} <= resources_in(grants)
        assert resources_in(grants).isdisjoint({"*", "events", "shoots", "namespaces", "clusterroles"})
        assert f"in {namespace}, and so run code as any service account there" in remarks

    def test_without_them_nothing_but_events_is_created_and_the_remarks_say_so(self, system, rule):
        grants, remarks = print_roles(system, "--no-restore", rules=[rule()])

        assert {grant.resource for grant in grants if grant.verb == "create"} == {"events"}
        assert "cannot bring anything back" in remarks
        assert "run code" not in remarks

    def test_a_ttl_may_make_a_missing_namespace_but_no_other_cluster_scoped_kind(self, system):
        # The TTL covers Namespaces, but protect.allowKinds does not let it delete them.
        grants, _ = self.granted(system, ttl={})

        assert "create namespaces" in rights_in(grants)
        assert resources_in(grants).isdisjoint({"nodes", "clusterroles", "persistentvolumes"})

    def test_a_cluster_scoped_kind_that_may_go_gets_every_kind(self, system):
        sections = {"ttl": {"includeResources": ["namespaces"]}}

        allowed, _ = self.granted(system, **sections, protect={"allowKinds": ["Namespace"]})
        not_allowed, _ = self.granted(system, **sections)

        assert {"create secrets", "create clusterrolebindings", "patch storageclasses"} <= rights_in(allowed)
        assert resources_in(allowed).isdisjoint({"*", "events", "shoots"})
        assert rights_in(not_allowed) == {"create namespaces"}

    def test_volumes_may_be_patched_once_claims_may_go_unless_the_roles_are_namespaced(self, system, rule):
        sections = {"rules": [rule()], "protect": {"allowKinds": ["PersistentVolumeClaim"]}}

        namespaced = self.granted(system, "--namespaced", **sections)

        assert rights_in(self.granted(system, **sections).grants) == {"patch persistentvolumes"}
        assert rights_in(namespaced.grants) == set()
        assert "cannot bind a claim to its retained volume" in namespaced.remarks

    def test_senders_of_environments_gain_no_kind_to_apply_but_a_pruned_claim_can_be_bound(self, system):
        protect = {"allowKinds": ["Namespace", "PersistentVolumeClaim"]}

        grants, _ = self.granted(system, environments={}, protect=protect)

        assert rights_in(grants) == {"patch persistentvolumes"}

    def test_a_kind_that_may_go_unseen_is_left_out(self, system, rule):
        grants, _ = self.granted(system, rules=[rule()], protect={"ignoreUnlistable": ["secrets"]})

        assert "deployments" in resources_in(grants)
        assert "secrets" not in resources_in(grants)


def test_a_rule_for_unused_objects_watches_only_what_holds_a_pod_spec(system, rule, namespace):
    grants, _ = print_roles(system, rules=[rule(unused=True)])

    assert {f"watch {resource.plural}" for resource in USERS} <= rights_in(grants, namespace)
    assert "watch *" not in rights_in(grants)


def test_a_rule_for_dangling_autoscalers_reads_no_kind_that_may_go_unseen(system, rule, namespace):
    sections = {"rules": [rule(kinds=["hpa"], dangling=True)], "protect": {"ignoreUnlistable": ["secrets"]}}

    named, _ = print_roles(system, "--no-wildcards", **sections)
    without_evidence, _ = print_roles(system, **sections | {"protect": {"ignoreUnlistable": ["*"]}})

    assert "watch shoots" in rights_in(named, namespace)
    assert resources_in(named | without_evidence).isdisjoint({"*", "secrets"})


def test_keeping_the_newest_takes_no_further_right(system, rule):
    keeping = print_roles(system, rules=[rule(keepNewest=2, groupBy="object.metadata.labels.app")])

    assert keeping.grants == print_roles(system, rules=[rule()]).grants


def test_a_rule_for_empty_namespaces_watches_everything(system):
    grants, _ = print_roles(system, rules=[{"use": "empty-namespaces"}])

    assert {"list *", "watch *"} <= rights_in(grants)


@pytest.mark.parametrize(
    ("flag", "lost_resources", "remark"),
    [
        ("--no-dependents", {"*", "persistentvolumes", "volumesnapshotcontents"}, "blocked until you grant `list`"),
        (
            "--namespaced",
            {"namespaces", "persistentvolumes", "volumesnapshotcontents", CRD.plural, API_SERVICE.plural},
            "so deletions that take a claim are blocked",
        ),
    ],
)
def test_each_way_to_narrow_the_roles_says_what_it_costs(system, rule, flag, lost_resources, remark):
    default = print_roles(system, rules=[rule()])
    narrowed = print_roles(system, flag, rules=[rule()])

    assert resources_in(default.grants - narrowed.grants) == lost_resources
    assert remark in narrowed.remarks
    assert remark not in default.remarks


def test_no_wildcard_is_granted_if_every_kind_may_go_unseen(system, rule):
    rules = [rule(unused=True), {"use": "empty-namespaces"}]

    grants, _ = print_roles(system, rules=rules, protect={"ignoreUnlistable": ["*"], "allowKinds": ["Namespace"]})

    assert resources_in(grants) == {"configmaps", "namespaces", "events", CRD.plural, "apiservices"}


def test_a_single_kind_that_may_go_unseen_is_left_out_only_with_no_wildcards(system, rule):
    sections = {"rules": [rule(unused=True), {"use": "empty-namespaces"}], "protect": {"ignoreUnlistable": ["secrets"]}}

    assert "--no-wildcards" in print_roles(system, **sections).remarks

    resources = resources_in(print_roles(system, "--no-wildcards", **sections).grants)
    assert {"leases", "shoots", "nodes"} <= resources
    assert resources.isdisjoint({"*", "secrets"})


def test_without_its_cluster_a_ttl_on_every_kind_gets_the_built_in_kinds_and_a_remark(system):
    grants, remarks = print_roles(system, ttl={}, clusters={"default": {"kubeconfig": "nowhere.yaml"}})

    assert "delete deployments" in rights_in(grants)
    assert "delete shoots" not in rights_in(grants)
    assert "may lack custom kinds" in remarks
    assert "nowhere.yaml" in remarks


def test_the_widest_roles_reach_no_subresource_and_cannot_escalate(system, plane, define):
    widgets = define("Widget")
    system.policy(ttl={}, environments={}, pods={}, protect={"allowKinds": ["Namespace", CRD.kind]})
    account = Cluster.connect("account", kubeconfig_with_roles(plane, load_policy(system.policy_file)))

    def may(verb, target, group=""):
        resource, _, subresource = target.partition("/")
        return account.allows({"verb": verb, "group": group, "resource": resource, "subresource": subresource})

    for verb in ("get", "create", "patch", "delete"):
        assert may(verb, "pods")
        assert may(verb, widgets.plural, widgets.group)
        for target in ("pods/exec", "pods/ephemeralcontainers", "nodes/proxy", "serviceaccounts/token"):
            assert not may(verb, target), (verb, target)
    for verb in ("escalate", "bind"):
        assert not may(verb, "roles", RBAC)
        assert not may(verb, "clusterroles", RBAC)
    assert not may("impersonate", "serviceaccounts")
    assert not may("create", "shoots", "core.gardener.cloud")
    assert not may("patch", "nodes/status")
    assert not may("patch", "certificatesigningrequests/approval", "certificates.k8s.io")


class TestAStatefulSetThatOwnsAClaim:
    @pytest.fixture
    def survivors_with(self, system, plane, admin, namespace):
        """A function that sweeps two expired StatefulSets under the roles for some options, and names those left.

        The claim of `marked` has a keep mark, and the claim of `control` has none.
        """
        plant_stateful_set(admin, namespace, "marked", annotations={KEEP: "true"})
        plant_stateful_set(admin, namespace, "control")
        sections = {"ttl": {"includeResources": ["statefulsets"]}, "protect": {"allowKinds": ["PersistentVolumeClaim"]}}

        def survivors_with(options):
            serve_with_roles(system, plane, options, **sections)
            system.do("object.expire", namespace=namespace)
            return admin.names(STATEFUL_SET, namespace)

        return survivors_with

    def test_the_default_roles_see_the_claims_keep_mark(self, survivors_with):
        assert survivors_with(RoleOptions()) == ["marked"]

    def test_roles_without_the_lists_delete_nothing_until_they_are_granted(self, survivors_with):
        assert survivors_with(RoleOptions(dependents=False)) == ["control", "marked"]
        assert survivors_with(RoleOptions()) == ["marked"]
