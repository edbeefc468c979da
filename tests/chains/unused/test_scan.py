"""`deadhead scan` on a real API server that holds every case."""

import csv
import io

import pytest
import yaml

from deadhead.kube.objects import SECRET, Resource
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.kube.recorded import Recorded
from deadhead.sandbox.control_plane import ControlPlane
from tests.chains.unused.cases import CASES, DANGLING, HEALTHY
from tests.chains.unused.manifests import CLUSTER_SCOPED, CM, PVC, VERSIONS, VOLUME, binding, obj, plant, pod
from tests.commands import in_process
from tests.proxy import FaultProxy, status_reply


@pytest.fixture(scope="module")
def littered(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("littered"), audit=True) as plane:
        admin, plane.kept = plane.admin, {}
        for kind in ("Alertmanager", "Addon", "ClusterAddon"):
            admin.define(Resource(VERSIONS[kind], kind, f"{kind.lower()}s", kind not in CLUSTER_SCOPED))
        for number, (case, (kept, *beside)) in enumerate(CASES.items()):
            home, name = admin.namespace(f"case-{number}"), kept["metadata"]["name"]
            name = f"kept-{number}" if name == "user" and case != "ExternalSecret's default" else name
            plane.kept[case] = plant(admin, home, kept | {"metadata": kept["metadata"] | {"name": name}})
            for each in (obj(kept["kind"], f"stray-{number}", {"labels": {"team": "a"}}), *beside):
                plant(admin, home, each, name)
        for each in HEALTHY + DANGLING:
            plant(admin, admin.namespace("loose"), each)
        yield plane


def scan(plane, *flags, user="deadhead"):
    return in_process("scan", *flags, env={"KUBECONFIG": str(plane.kubeconfig_for(user))})


@pytest.fixture(scope="module")
def scanned(littered):
    command = scan(littered, "-o", "json")
    assert (command.status, command.json["errors"], littered.writes()) == (0, [], []) and "s3cret" not in command.stdout
    return command.json


@pytest.mark.parametrize("case", CASES)
def test_it_is_used_or_unknown_and_the_stray_beside_it_is_found(littered, scanned, case):
    kept = littered.kept[case]["metadata"]
    beside = [each for each in scanned["results"] if each["namespace"] == kept["namespace"]]
    [own], [stray] = (
        [each for each in beside if wanted(each)]
        for wanted in (lambda it: it["uid"] == kept["uid"], lambda it: it["name"].startswith("stray"))
    )

    assert own["outcome"] == "kept" and own["reason"].startswith(("used: ", "unknown: "))
    assert (stray["outcome"], stray["rule"]) == ("would-delete", "unused")


def test_the_evidence_names_the_user_and_the_field(littered, scanned):
    kept = littered.kept["init container envFrom"]["metadata"]
    [reason] = [each["reason"] for each in scanned["results"] if each["uid"] == kept["uid"]]
    assert reason == f"used: by Pod {kept['namespace']}/user, in spec.initContainers[0].envFrom[0].configMapRef.name"


def test_only_what_dangles_is_reported_and_no_role_policy_or_crd(scanned):
    loose = [each for each in scanned["results"] if each["namespace"] == "loose" or each["kind"] in CLUSTER_SCOPED]
    assert sorted((each["kind"], each["name"], each["rule"], each["outcome"]) for each in loose) == sorted(
        (each["kind"], "gone", "dangling", "kept") for each in DANGLING
    )
    assert "CustomResourceDefinition" not in {each["kind"] for each in scanned["results"]}


def test_a_crd_is_searched_in_a_version_that_it_serves_and_so_is_an_ephemeral_container(littered):
    admin, home = littered.admin, littered.admin.namespace("versions")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [
        {"name": name, "served": on, "storage": on, "schema": schema} for name, on in (("v2", False), ("v1", True))
    ]
    names = {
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
            "spec": names,
        }
    )
    for each in (
        obj(CM, "by-old"),
        obj(CM, "by-debugger"),
        obj(CM, "stray"),
        obj("Old", spec={"a": "by-old"}) | {"apiVersion": "old.test/v1"},
    ):
        plant(admin, home, each)
    debugger = {"name": "d", "image": "i", "envFrom": [{"configMapRef": {"name": "by-debugger"}}]}
    admin.patch(plant(admin, home, pod()), {"spec": {"ephemeralContainers": [debugger]}}, "ephemeralcontainers")

    found = scan(littered, "-n", home, "-o", "json").outcomes

    assert [found[name] for name in ("by-old", "by-debugger", "stray")] == ["kept", "kept", "would-delete"]


def test_totals_csv_and_a_policy_for_what_was_found(littered, tmp_path):
    admin, home = littered.admin, littered.admin.namespace("totals")
    for name in ("first-claim", "second-claim"):
        plant(admin, home, obj(PVC, name))
    plant(
        admin,
        home,
        obj(
            "PersistentVolume",
            "bound",
            spec=VOLUME
            | {"hostPath": {"path": "/first-claim"}, "claimRef": {"namespace": home, "name": "first-claim"}},
        ),
    )
    failed = plant(admin, home, pod({"resources": {"requests": {"cpu": "1500m", "memory": "512Mi"}}}))
    admin.set_status(failed, {"phase": "Failed", "startTime": "2020-01-01T00:00:00Z"})

    assert [line.split() for line in scan(littered, "-n", home).stdout.splitlines()[1:3]] == [
        ["default", home, PVC, "2", "4Gi"],
        ["default", home, "Pod", "1", "1.5", "512Mi"],
    ]
    rows = csv.DictReader(io.StringIO(scan(littered, "-n", home, "-o", "csv").stdout))
    assert sorted(each["rule"] for each in rows) == ["failed-pods", "unused", "unused"]
    (tmp_path / "p.yaml").write_text(proposed := scan(littered, "-n", home, "-o", "policy").stdout)
    planned = in_process(
        "plan", "--policy", tmp_path / "p.yaml", "-o", "json", env={"KUBECONFIG": str(littered.kubeconfig)}
    )
    assert yaml.safe_load(proposed)["mode"] == "dry-run" and planned.outcomes == {
        "first-claim": "kept",
        "second-claim": "kept",
        "user": "would-delete",
    }
    assert scan(littered, "-n", "typo").status == 2


def test_with_narrow_rights_it_says_what_it_could_not_see(littered):
    admin, home = littered.admin, littered.admin.namespace("narrow")
    plant(admin, home, binding("RoleBinding", "cluster-admin", {"kind": "User", "name": "guest"}))
    plant(admin, home, obj(CM, "stray"))
    admin.pod(home, "failed", {"phase": "Failed", "startTime": "2020-01-01T00:00:00Z"})

    command = scan(littered, "-n", home, "-o", "json", user="guest")

    assert (command.status, command.outcomes) == (1, {"stray": "kept", "failed": "would-delete"})
    assert "unknown: " in command.stdout and "not allowed to list in all namespaces: " in command.json["errors"][0]


def test_a_cluster_that_could_not_be_scanned_is_not_shown_as_clean(littered):
    with FaultProxy(littered) as proxy:
        proxy.intercept = lambda request: (
            status_reply(500) if request.path.endswith("/customresourcedefinitions") else None
        )
        command = in_process("scan", env={"KUBECONFIG": str(proxy.kubeconfig)})

    assert (command.status, command.stdout) == (1, "") and "may be hiding some kinds" in command.stderr


def test_no_value_of_a_secret_is_kept_and_they_are_listed_again_only_for_the_search(littered):
    home, applied = littered.admin.namespace("values"), {"annotations": {LAST_APPLIED: '{"stringData":"hunter2"}'}}
    plant(littered.admin, home, obj("Secret", "key", applied, type="example.com/key", stringData={"a": "hunter2"}))
    recorded = Recorded(littered.admin.cluster, home, lambda each: each.kind == "Secret")

    [kept] = recorded.list(SECRET, home)

    assert (kept["type"], set(kept)) == ("example.com/key", {"apiVersion", "kind", "metadata", "type"})
    assert "hunter2" not in str(kept)
    with FaultProxy(littered) as proxy:
        in_process("scan", env={"KUBECONFIG": str(proxy.kubeconfig)})
    assert [each.path for each in proxy.calls].count(SECRET.path()) == 2
