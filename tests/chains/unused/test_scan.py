"""`deadhead scan` on a real API server that holds every case."""

import csv
import io

import pytest
import yaml

from deadhead.kube.objects import SECRET, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.kube.recorded import RecordedCluster
from deadhead.sandbox.control_plane import ControlPlane
from tests.chains.unused.cases import CASES, DANGLING, HEALTHY
from tests.chains.unused.manifests import CLUSTER_SCOPED, CM, PVC, VERSIONS, VOLUME, binding, obj, plant, pod
from tests.commands import in_process
from tests.proxy import FaultProxy, status_reply

RBAC_KINDS = ("ClusterRole", "ClusterRoleBinding")


@pytest.fixture(scope="module")
def littered(tmp_path_factory):
    """Start an API server with a namespace for each case. `kept` has each case's object that must stay."""
    with ControlPlane(tmp_path_factory.mktemp("littered"), audit=True) as plane:
        admin = plane.admin
        for kind in ("Alertmanager", "Addon", "ClusterAddon"):
            admin.define(Resource(VERSIONS[kind], kind, f"{kind.lower()}s", namespaced=kind not in CLUSTER_SCOPED))
        plane.kept = {case: plant_case(admin, number, case) for number, case in enumerate(CASES)}
        for manifest in HEALTHY + DANGLING:
            plant(admin, admin.namespace("loose"), manifest)
        yield plane


def plant_case(admin, number, case):
    """Create a case's objects, and a stray of the same kind that nothing uses. Return the object that must stay."""
    kept, *beside = CASES[case]
    home = admin.namespace(f"case-{number}")
    name = kept["metadata"]["name"]
    if name == "user" and case != "ExternalSecret's default":  # That case is about sharing the name of its user.
        name = f"kept-{number}"
    created = plant(admin, home, kept | {"metadata": kept["metadata"] | {"name": name}})
    stray = obj(kept["kind"], f"stray-{number}", {"labels": {"team": "a"}})
    for manifest in (stray, *beside):
        plant(admin, home, manifest, name)
    return created


def scan(plane, *flags, user="deadhead"):
    return in_process("scan", *flags, env={"KUBECONFIG": str(plane.kubeconfig_for(user))})


@pytest.fixture(scope="module")
def scanned(littered):
    """Scan the whole cluster once. The scan must be complete, write nothing and show no Secret's value."""
    command = scan(littered, "-o", "json")
    assert (command.status, command.json["errors"]) == (0, [])
    assert littered.writes() == []
    assert "s3cret" not in command.stdout
    return command.json


@pytest.mark.parametrize("case", CASES)
def test_a_referenced_object_is_used_or_unknown_and_the_stray_beside_it_is_found(littered, scanned, case):
    metadata = littered.kept[case]["metadata"]
    in_namespace = [result for result in scanned["results"] if result["namespace"] == metadata["namespace"]]
    [referenced] = [result for result in in_namespace if result["uid"] == metadata["uid"]]
    [stray] = [result for result in in_namespace if result["name"].startswith("stray")]

    assert referenced["outcome"] == "kept"
    assert referenced["reason"].startswith(("used: ", "unknown: "))
    assert referenced["finding"] != "delete"
    assert (stray["outcome"], stray["rule"]) == ("would-delete", "unused")
    assert stray["finding"] == "review" or (stray["finding"], stray["kind"]) == ("delete", CM)


def test_the_evidence_names_the_user_and_the_field(littered, scanned):
    kept = littered.kept["init container envFrom"]["metadata"]
    [reason] = [result["reason"] for result in scanned["results"] if result["uid"] == kept["uid"]]
    assert reason == f"used: by Pod {kept['namespace']}/user, in spec.initContainers[0].envFrom[0].configMapRef.name"


def test_only_what_dangles_is_reported_and_no_role_policy_or_crd(scanned):
    results = scanned["results"]
    loose = [result for result in results if result["namespace"] == "loose" or result["kind"] in RBAC_KINDS]
    reported = sorted((result["kind"], result["name"], result["rule"], result["outcome"]) for result in loose)

    dangling = [(manifest["kind"], "gone", "dangling", "kept") for manifest in DANGLING]
    assert reported == sorted([*dangling, ("Deployment", "user", "at-zero", "kept")])
    assert "CustomResourceDefinition" not in {result["kind"] for result in results}


def test_a_crd_is_searched_in_a_version_that_it_serves_and_so_is_an_ephemeral_container(littered):
    admin = littered.admin
    home = admin.namespace("versions")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [
        {"name": "v2", "served": False, "storage": False, "schema": schema},
        {"name": "v1", "served": True, "storage": True, "schema": schema},
    ]
    definition = {
        "group": "old.test",
        "scope": "Namespaced",
        "names": {"kind": "Old", "plural": "olds"},
        "versions": versions,
    }
    admin.install(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "olds.old.test"},
            "spec": definition,
        }
    )
    for manifest in (
        obj(CM, "by-old"),
        obj(CM, "by-debugger"),
        obj(CM, "stray"),
        obj("Old", spec={"a": "by-old"}) | {"apiVersion": "old.test/v1"},
    ):
        plant(admin, home, manifest)
    debugger = {"name": "d", "image": "i", "envFrom": [{"configMapRef": {"name": "by-debugger"}}]}
    admin.patch(plant(admin, home, pod()), {"spec": {"ephemeralContainers": [debugger]}}, "ephemeralcontainers")

    found = scan(littered, "-n", home, "-o", "json").outcomes

    assert [found[name] for name in ("by-old", "by-debugger", "stray")] == ["kept", "kept", "would-delete"]


@pytest.fixture(scope="module")
def wasteful(littered):
    """Name a namespace that has two unused claims and a failed pod."""
    admin = littered.admin
    home = admin.namespace("totals")
    for name in ("first-claim", "second-claim"):
        plant(admin, home, obj(PVC, name))
    # That a claim's own volume names it is no use of the claim.
    bound = {"hostPath": {"path": "/first-claim"}, "claimRef": {"namespace": home, "name": "first-claim"}}
    plant(admin, home, obj("PersistentVolume", "bound", spec=VOLUME | bound))
    failed = plant(admin, home, pod({"resources": {"requests": {"cpu": "1500m", "memory": "512Mi"}}}))
    admin.set_status(failed, {"phase": "Failed", "startTime": "2020-01-01T00:00:00Z"})
    return home


def test_csv_has_a_row_for_each_finding(littered, wasteful):
    rows = csv.DictReader(io.StringIO(scan(littered, "-n", wasteful, "-o", "csv").stdout))

    assert sorted(row["rule"] for row in rows) == ["failed-pods", "idle-namespace", "unused", "unused"]


def test_the_proposed_policy_is_a_dry_run_that_covers_the_findings(littered, wasteful, tmp_path):
    proposed = scan(littered, "-n", wasteful, "-o", "policy").stdout
    policy_file = tmp_path / "proposed.yaml"
    policy_file.write_text(proposed)

    planned = in_process("plan", "--policy", policy_file, "-o", "json", env={"KUBECONFIG": str(littered.kubeconfig)})

    assert yaml.safe_load(proposed)["mode"] == "dry-run"
    # The claims are kept for now, because the proposed rule gives them a week.
    assert planned.outcomes == {"first-claim": "kept", "second-claim": "kept", "user": "would-delete"}


def test_a_namespace_that_does_not_exist_is_refused(littered):
    assert scan(littered, "-n", "typo").status == 2


def test_with_narrow_rights_the_scan_says_what_it_could_not_see(littered):
    admin = littered.admin
    home = admin.namespace("narrow")
    plant(admin, home, binding("RoleBinding", "cluster-admin", {"kind": "User", "name": "guest"}))
    plant(admin, home, obj(CM, "stray"))
    admin.pod(home, "failed", {"phase": "Failed", "startTime": "2020-01-01T00:00:00Z"})

    command = scan(littered, "-n", home, "-o", "json", user="guest")

    assert (command.status, command.outcomes) == (1, {"stray": "kept", "failed": "would-delete"})
    assert "unknown: " in command.stdout
    assert "not allowed to list in all namespaces: " in command.json["errors"][0]


def test_a_cluster_that_could_not_be_scanned_is_not_shown_as_clean(littered):
    with FaultProxy(littered) as proxy:
        proxy.intercept = lambda request: (
            status_reply(500) if request.path.endswith("/customresourcedefinitions") else None
        )
        command = in_process("scan", env={"KUBECONFIG": str(proxy.kubeconfig)})

    assert (command.status, command.stdout) == (1, "")
    assert "may be hiding some kinds" in command.stderr


def test_no_value_of_a_secret_is_kept_and_they_are_listed_again_only_for_the_search(littered):
    home = littered.admin.namespace("values")
    applied = {"annotations": {LAST_APPLIED: '{"stringData":"hunter2"}'}}
    plant(littered.admin, home, obj("Secret", "key", applied, type="example.com/key", stringData={"a": "hunter2"}))
    recorded = RecordedCluster(littered.admin.cluster, home, lambda resource: resource.kind == "Secret")

    [kept] = recorded.list(SECRET, home)

    assert (kept["type"], set(kept)) == ("example.com/key", {"apiVersion", "kind", "metadata", "type"})
    assert "hunter2" not in str(kept)
    with FaultProxy(littered) as proxy:
        in_process("scan", env={"KUBECONFIG": str(proxy.kubeconfig)})
    assert [call.path for call in proxy.calls].count(SECRET.path()) == 2
