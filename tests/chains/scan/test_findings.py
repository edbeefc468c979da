"""What `deadhead scan` makes of single cases, each in a namespace of its own."""

import json
import secrets
import subprocess

import pytest
import yaml

from deadhead.base.binaries import find_binary
from deadhead.kube.objects import CRD, Resource
from deadhead.sandbox.control_plane import ControlPlane
from tests.chains.unused.manifests import ACCOUNT, CM, PVC, SA, SECRET, VOLUME, binding, obj, plant, pod, spec, workload
from tests.commands import in_process
from tests.helm import config_map
from tests.proxy import FaultProxy, Reply, status_reply

FINISHED = {"phase": "Succeeded", "startTime": "2020-01-01T00:00:00Z"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Start an API server for this file. A scan reads all of a cluster, and takes any word in it for a mention."""
    with ControlPlane(tmp_path_factory.mktemp("findings")) as plane:
        yield plane


@pytest.fixture
def create(admin, namespace):
    return lambda manifest, name="none": plant(admin, namespace, manifest, name)


@pytest.fixture
def scan(plane, namespace):
    """Give a function that scans the test's namespace, and returns the results by name."""

    def scan(via=plane, status=0):
        command = in_process("scan", "-n", namespace, "-o", "json", env={"KUBECONFIG": str(via.kubeconfig)})
        assert command.status == status, command.stdout + command.stderr
        return {result["name"]: result for result in command.json["results"]}

    return scan


def role(kind, name, verbs, resources, **more):
    return obj(kind, name, rules=[{"apiGroups": [""], "verbs": verbs, "resources": resources, **more}])


def of_role(manifest):
    return manifest | {"roleRef": manifest["roleRef"] | {"kind": "Role"}}


class TestReadsThroughTheApi:
    @pytest.mark.parametrize(
        "grant",
        [
            [binding("ClusterRoleBinding", "cluster-admin", ACCOUNT)],
            [role("Role", "r", ["get"], ["secrets"]), of_role(binding("RoleBinding", "r", ACCOUNT))],
            [binding("RoleBinding", "edit", {"kind": "Group", "name": "system:serviceaccounts:HOME"})],
            [binding("RoleBinding", "edit", {"kind": "User", "name": "system:serviceaccount:HOME:NAME"})],
        ],
    )
    def test_a_secret_beside_a_workload_that_may_read_it_is_for_review_and_no_rule_takes_it(self, create, scan, grant):
        create(obj(SECRET, "repo-credentials"))
        for manifest in (pod(serviceAccountName="NAME"), *grant):
            create(manifest, "backups")

        result = scan()["repo-credentials"]

        assert (result["outcome"], result["finding"]) == ("kept", "review")
        assert result["reason"].startswith("unknown: the rights of Pod ")

    @pytest.mark.parametrize(
        ("its_role", "account"),
        [
            (role("Role", "r", ["get"], ["configmaps"]), "backups"),
            (role("Role", "r", ["create"], ["secrets"]), "backups"),
            (role("Role", "r", ["get"], ["secrets"], resourceNames=["another"]), "backups"),
            (role("Role", "r", ["get"], ["secrets"]), "no-workload-has-it"),
        ],
    )
    def test_other_rights_hide_nothing(self, create, scan, its_role, account):
        for manifest in (obj(SECRET, "stray"), pod(serviceAccountName="backups"), its_role):
            create(manifest)
        create(of_role(binding("RoleBinding", "r", ACCOUNT)), account)

        assert scan()["stray"]["outcome"] == "would-delete"

    @pytest.mark.parametrize(("kind", "outcome"), [("RoleBinding", "kept"), ("ClusterRoleBinding", "would-delete")])
    def test_a_workload_elsewhere_counts_only_if_it_was_given_this_namespace(self, admin, create, scan, kind, outcome):
        elsewhere = admin.namespace(f"elsewhere-{secrets.token_hex(4)}")
        plant(admin, elsewhere, pod(serviceAccountName="operator"))
        create(binding(kind, "cluster-admin", {"kind": SA, "name": "operator", "namespace": elsewhere}))
        create(obj(CM, "stray"))

        assert scan()["stray"]["outcome"] == outcome

    def test_a_workload_that_may_create_pods_may_mount_any_claim(self, create, scan):
        grant = (role("Role", "r", ["create"], ["pods"]), of_role(binding("RoleBinding", "r", ACCOUNT)))
        for manifest in (obj(PVC, "home-of-a-user"), pod(serviceAccountName="NAME"), *grant):
            create(manifest, "hub")

        assert scan()["home-of-a-user"]["outcome"] == "kept"


def test_the_claim_of_an_uninstalled_release_is_found(helm, scan):
    helm.deploy("db", obj(PVC, "db-data", {"annotations": {"helm.sh/resource-policy": "keep"}}))
    helm("uninstall", "db")

    result = scan()["db-data"]

    assert (result["finding"], result["category"]) == ("review", "left-behind")
    assert "its chart asks Helm to keep it" in result["evidenceAgainst"]


def test_a_company_wide_label_hides_nothing_and_one_that_is_read_does(create, scan):
    create(obj(CM, "labelled", {"labels": {"example.com/cost-center": "42"}}))
    create(obj(CM, "dashboard", {"labels": {"grafana_dashboard": "1"}}))
    create(obj(CM, "alert-rules", {"labels": {"loki_rule": "1"}}))
    create(pod({"env": [{"name": "LABEL", "value": "loki_rule"}]}))

    results = scan()

    assert [results[name]["finding"] for name in ("labelled", "dashboard", "alert-rules")] == ["review", None, None]


def test_the_schema_of_a_crd_is_not_searched_and_its_annotations_are(admin, create, namespace, scan):
    schema = {"type": "object", "description": "The config of a thing.", "properties": {"config": {"type": "string"}}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": "Config", "plural": "configs"}
    metadata = {"name": "configs.things.test", "annotations": {"example.com/ca-from": f"{namespace}/authority"}}
    definition = {"group": "things.test", "scope": "Namespaced", "names": names, "versions": [version]}
    admin.install({"apiVersion": CRD.api_version, "kind": CRD.kind, "metadata": metadata, "spec": definition})
    create(pod())
    create(obj(CM, "config"))
    create(obj(CM, "authority"))

    results = scan()

    assert (results["config"]["finding"], results["authority"]["finding"]) == ("delete", None)


@pytest.mark.parametrize("driver", ["secret", "configmap"])
def test_what_an_earlier_revision_of_a_release_names_is_used(helm, create, scan, driver):
    create(obj(CM, "legacy-settings"))
    helm.deploy("shop", obj(CM, "app", data={"include": "legacy-settings"}), driver=driver)
    helm.deploy("shop", config_map(), driver=driver)

    result = scan()["legacy-settings"]

    assert result["finding"] is None
    assert "sh.helm.release.v1.shop.v1, in data.release" in result["reason"]


def test_an_account_that_is_named_after_a_cluster_scoped_object_is_unknown(admin, create, scan):
    admin.define(Resource("example.com/v1", "ClusterAddon", "clusteraddons", namespaced=False))
    create(obj("ClusterAddon", "provider-aws"))
    create(obj(SA, "extension-provider-aws"))

    result = scan()["extension-provider-aws"]

    assert result["finding"] is None
    assert result["reason"] == "unknown: its name may be derived from that of ClusterAddon provider-aws"


def test_a_kind_whose_list_is_a_status_is_skipped_only_if_it_stores_nothing(plane, admin, create, scan):
    admin.define(Resource("project.openshift.io/v1", "ProjectRequest", "projectrequests", namespaced=False))
    create(pod())
    create(obj(CM, "stray"))
    success = Reply(200, b'{"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"}')

    with FaultProxy(plane) as proxy:
        proxy.intercept = lambda request: success if request.path.endswith("/projectrequests") else None
        assert scan(via=proxy)["stray"]["finding"] == "delete"

        proxy.intercept = lambda request: success if request.path.endswith("/leases") else None
        assert scan(via=proxy, status=1)["stray"]["finding"] == "review"


def test_an_api_whose_service_is_gone_is_found_and_hides_no_other_finding(plane, admin, create):
    create(obj(CM, "beside-a-broken-api"))

    with admin.api_that_is_down("gone.test"):
        command = in_process("scan", "-o", "json", env={"KUBECONFIG": str(plane.kubeconfig)})

    results = {result["name"]: result for result in command.json["results"]}
    assert command.status == 1
    assert results["v1beta1.gone.test"]["category"] == "service-gone"
    assert results["beside-a-broken-api"]["finding"] == "review"


@pytest.mark.parametrize("plural", ["pods", "cronjobs"])
def test_nothing_is_called_waste_for_want_of_a_list_of_its_users(plane, create, scan, plural):
    create(obj(CM, "settings"))
    create(obj(PVC, "data"))

    with FaultProxy(plane) as proxy:
        proxy.intercept = lambda request: status_reply(500) if request.path.endswith(f"/{plural}") else None
        results = scan(via=proxy, status=1)

    assert [name for name, result in results.items() if result["finding"]] == []


def test_what_is_too_young_for_its_rule_is_listed_with_its_age_and_a_new_pod_is_not(admin, create, scan):
    admin.set_status(create(obj("Pod", "just-done", spec=spec())), {"phase": "Succeeded"})
    create(obj("Pod", "just-made", spec=spec()))

    results = scan()

    assert (results["just-done"]["finding"], results["just-done"]["outcome"]) == ("delete", "kept")
    assert results["just-done"]["ageSeconds"] < 3600
    assert results["just-made"]["finding"] is None


@pytest.mark.parametrize("status", [FINISHED, {"phase": "Succeeded"}], ids=["due", "too young"])
def test_what_would_take_a_secret_with_it_needs_a_review(admin, create, scan, status):
    finished = admin.set_status(create(pod()), status)
    reference = {"apiVersion": "v1", "kind": "Pod", "name": "user", "uid": finished["metadata"]["uid"]}
    create(obj(SECRET, "its-key", {"ownerReferences": [reference]}))

    result = scan()["user"]

    assert (result["finding"], result["evidenceAgainst"]) == ("review", ["it takes 1 Secret with it"])


def test_a_config_map_is_safe_to_delete_only_beside_a_workload(create, scan):
    create(obj(CM, "settings"))
    assert scan()["settings"]["finding"] == "review"

    create(pod())
    assert scan()["settings"]["finding"] == "delete"


def test_a_deeply_nested_object_counts_as_a_mention(plane, admin, namespace, create, scan):
    admin.define(Resource("example.com/v1", "Addon", "addons"))
    nested = "deep-settings"
    for _ in range(270):
        nested = [nested]
    create(obj(CM, "deep-settings"))
    addon = json.dumps(obj("Addon", spec={"values": nested}))
    kubectl = [find_binary("kubectl"), "--kubeconfig", plane.kubeconfig, "--cache-dir", plane.folder / "cache"]
    subprocess.run([*kubectl, "create", "-n", namespace, "-f", "-"], input=addon.encode(), check=True)

    assert scan()["deep-settings"]["reason"].startswith("used: by Addon ")


def test_a_volume_whose_claim_is_gone_is_found_before_a_controller_has_released_it(plane, admin, create, namespace):
    bound = {"hostPath": {"path": "/data"}, "claimRef": {"namespace": namespace, "name": "gone"}}
    admin.set_status(create(obj("PersistentVolume", namespace, spec=VOLUME | bound)), {"phase": "Bound"})

    results = in_process("scan", "-o", "json", env={"KUBECONFIG": str(plane.kubeconfig)}).json["results"]

    [volume] = [result for result in results if (result["kind"], result["name"]) == ("PersistentVolume", namespace)]
    assert (volume["category"], volume["storageBytes"]) == ("released-volume", 2 * 2**30)


def test_a_workload_whose_pods_cannot_be_created_is_found_with_its_load_balancer(admin, create, scan):
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}
    admin.set_status(create(workload("Deployment")), {"conditions": [failure]})
    create(obj("Service", "web", spec={"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]}))

    results = scan()

    assert (results["user"]["category"], results["web"]["category"]) == ("no-pods", "idle-load-balancer")


def test_a_proposal_keeps_the_policys_brakes_and_leaves_out_the_teams_rules(plane, create, namespace, tmp_path):
    (tmp_path / "teams").mkdir()
    owners = {"from": ["label:team"]}
    brakes = {"budget": {"objects": 5}, "schedule": {"timezone": "UTC"}}
    (tmp_path / "policy.yaml").write_text(json.dumps(brakes | {"owners": owners | {"rulesFolder": "teams"}}))
    arguments = ("scan", "-n", namespace, "-o", "policy", "--policy", tmp_path / "policy.yaml")

    proposed = yaml.safe_load(in_process(*arguments, env={"KUBECONFIG": str(plane.kubeconfig)}).stdout)

    assert {key: proposed[key] for key in ("budget", "schedule", "owners")} == brakes | {"owners": owners}


def test_a_keep_mark_settles_a_finding(admin, create, namespace, scan):
    standby = create(workload("Deployment", replicas=0))
    assert scan()["user"]["category"] == "at-zero"

    admin.annotate(standby, {"deadhead.io/keep": "true"})
    assert "user" not in scan()

    admin.annotate(standby, {"deadhead.io/keep": None})
    admin.annotate(obj("Namespace", namespace), {"deadhead.io/keep": "true"})
    assert scan() == {}


def test_a_clusters_text_stays_text_in_a_terminal_a_page_and_a_policy(plane, create, namespace):
    name = "<img src=x>\x1b[2J\nmode: enforce"
    dangling = binding("RoleBinding", "no-such-role", {"kind": "User", "name": "someone"})
    create(dangling | {"metadata": {"name": name, "annotations": {"team": name}}})

    def printed(output):
        return in_process("scan", "-n", namespace, "-o", output, env={"KUBECONFIG": str(plane.kubeconfig)}).stdout

    assert "<img src=x>\\x1b[2J\\nmode" in printed("table")
    assert "\x1b" not in printed("table")
    assert "&lt;img src=x&gt;" in printed("html")
    assert "<img" not in printed("html")
    assert "\nmode: enforce" not in printed("policy")


@pytest.mark.parametrize(
    ("prices", "problem"),
    [
        ("storage", "is not KEY=VALUE"),
        ("storage=0,08", "is not KEY=VALUE"),
        ("storage=cheap", "is not a number"),
        ("storage=nan", "storage"),
        ("storage=-1", "storage"),
        ("loadbalancer=18", "did you mean loadBalancer?"),
    ],
)
def test_bad_prices_are_refused(prices, problem):
    command = in_process("scan", "--prices", prices)

    assert command.status == 2
    assert command.stderr.startswith("deadhead: --prices: ")
    assert problem in command.stderr
