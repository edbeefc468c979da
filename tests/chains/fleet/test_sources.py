"""Which clusters each kind of source discovers, which it refuses, and how it gets their credentials."""

import base64
import json
import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import format_time
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply
from producers.cli.fleet import load_snapshot
from tests.proxy import status_reply

ARGO = {"argocd.argoproj.io/secret-type": "cluster"}


def states(rows):
    return {name: row["state"] for name, row in rows.items()}


@pytest.mark.parametrize(
    ("section", "change", "reason"),
    [
        ("user", {"exec": {"command": "touch", "args": ["ran"], "apiVersion": "v1"}}, "`exec`, which would run"),
        ("user", {"auth-provider": {"name": "gcp"}}, "`auth-provider`"),
        ("user", {"tokenFile": "token"}, "`tokenFile`, which is a file path"),
        ("user", {"client-certificate": "a.crt", "client-key": "a.key"}, "is a file path"),
        ("user", {"as": "admin"}, "`as`, which is impersonation"),
        ("user", {"as-groups": ["system:masters"]}, "is impersonation"),
        ("cluster", {"certificate-authority": "ca.crt"}, "is a file path"),
        ("cluster", {"proxy-url": "http://127.0.0.1:1"}, "`proxy-url`, which is not in the source's `allow`"),
        ("cluster", {"insecure-skip-tls-verify": True}, "`insecure-skip-tls-verify`"),
        ("cluster", {"server": "http://127.0.0.1:1"}, "not an https URL"),
        ("cluster", {"server": "https://u:s3cret@127.0.0.1:1"}, "without credentials"),
    ],
)
def test_a_kubeconfig_from_a_secret_is_only_data(
    system, plane, put_secret, secrets_source, list_clusters, section, change, reason
):
    config = plane.inline_kubeconfig("s3cret")
    config[f"{section}s"][0][section] |= change
    put_secret("bad", value=config)
    system.policy(discover={"capi": secrets_source}, pods={"clusters": ["capi.*"]})

    row = list_clusters()["capi.bad"]

    assert row["state"] == "refused"
    assert reason in row["reason"]
    assert "s3cret" not in row["reason"]
    assert "Left out: cluster capi.bad is refused" in system.cli("plan").stderr
    assert not (system.folder / "ran").exists(), "the kubeconfig's command must not have run"


def test_secrets_are_selected_read_and_capped_oldest_first(system, member, put_secret, secrets_source, list_clusters):
    insecure = member.inline_kubeconfig()
    insecure["clusters"][0]["cluster"] = {"server": member.url, "insecure-skip-tls-verify": True}
    put_secret("z-oldest", kubeconfig=insecure)
    put_secret("unselected", labels={}, value=member.inline_kubeconfig())
    put_secret("no-key", other="x")
    put_secret("broken", value="users: [{name: a, user: {token: s3cret}")
    time.sleep(1.1)  # Creation timestamps have whole seconds, and the next Secret must be newer.
    put_secret("a-newest", value=member.inline_kubeconfig())
    secrets_source["secrets"]["allow"] = ["insecure-skip-tls-verify"]
    system.policy(discover={"capi": secrets_source | {"maxClusters": 1}})

    rows = list_clusters()

    refused = dict.fromkeys(("capi.a-newest", "capi.broken", "capi.no-key"), "refused")
    assert states(rows) == {"default": "ready", "capi.z-oldest": "ready", **refused}
    assert "maxClusters allows only 1" in rows["capi.a-newest"]["reason"]
    assert "s3cret" not in str(rows)
    assert "no key kubeconfig or value" in rows["capi.no-key"]["reason"]


def test_argo_cds_cluster_secrets_are_read_and_the_unsafe_ones_refused(
    system, member, namespace, put_secret, list_clusters
):
    tls = {"caData": base64.b64encode(member.ca_file.read_bytes()).decode()}
    good = {"server": member.url, "config": {"bearerToken": member.tokens["deadhead"], "tlsClientConfig": tls}}
    put_secret("good", ARGO, **good)
    put_secret("repository", {"argocd.argoproj.io/secret-type": "repository"}, **good)
    put_secret("unmanaged", ARGO, {"argocd.argoproj.io/skip-reconcile": "true"}, **good)
    put_secret("own", ARGO, **good | {"server": "https://kubernetes.default.svc"})
    put_secret("aws", ARGO, **good | {"config": {"awsAuthConfig": {"clusterName": "a"}}})
    put_secret("plugin", ARGO, **good | {"config": {"execProviderConfig": {"command": "a"}}})
    put_secret("garbled", ARGO, **good | {"config": "[1]"})
    system.policy(discover={"argo": {"secrets": {"namespace": namespace, "format": "argocd"}}})

    rows = list_clusters()

    refused = {f"argo.{name}": "refused" for name in ("unmanaged", "own", "aws", "plugin", "garbled")}
    assert states(rows) == {"default": "ready", "argo.good": "ready", **refused}
    assert rows["argo.good"] == {
        "name": "argo.good",
        "source": "argo",
        "state": "ready",
        "mode": "dry-run",
        "reason": "",
    }


def test_a_folder_and_a_pattern_never_bring_in_the_current_context(
    system, admin, member, namespace, folder, evict, list_clusters
):
    for name in ("edge.eu.yaml", ".hidden", "edge.eu.yaml~", "twice.yaml", "twice.json", "with space"):
        (folder / name).write_bytes(member.kubeconfig.read_bytes())
    (folder / "README.md").write_text("# Our clusters\nOne file each.")
    system.policy(discover={"lab": {"folder": "fleet"}}, pods={"clusters": ["*"]})
    evict("theirs")
    admin.pod(namespace, "ours", EVICTED)

    refused = dict.fromkeys(("lab.README", "lab.twice", "lab.with space"), "refused")
    assert states(list_clusters()) == {"lab.edge.eu": "ready", **refused}
    planned = system.cli("plan", "-o", "json").json["results"]
    planned_pods = [(result["cluster"], result["name"]) for result in planned if result["namespace"] == namespace]
    assert planned_pods == [("lab.edge.eu", "theirs")]


def test_a_source_that_cannot_be_listed_is_an_error_of_every_command(system):
    system.policy(discover={"lab": {"folder": "missing"}}, pods={"clusters": ["*"]})

    for command in (["clusters"], ["plan"], ["run"], ["explain", "pod/a", "-n", "b"], ["doctor"]):
        done = system.cli(*command)
        assert done.status == 1, command
        assert "discover.lab: cannot read" in done.stdout + done.stderr, command


@pytest.fixture
def garden(proxy, member):
    """The proxy, as a stand-in for Gardener's two kubeconfig subresources, which a CRD cannot have.

    `issued` lists the requests for credentials. A test may set their `lifetime`, or a `refusal` to answer with.
    """

    def issue(request):
        if not request.path.endswith("kubeconfig"):
            return None
        _, _, subresource = request.path.rpartition("/shoots/")
        proxy.issued.append((subresource, request.json()["kind"]))
        config = base64.b64encode(json.dumps(member.inline_kubeconfig()).encode()).decode()
        status = {"kubeconfig": config, "expirationTimestamp": format_time(time.time() + proxy.lifetime)}
        return proxy.refusal or Reply(201, {"status": status})

    proxy.issued = []
    proxy.lifetime = 3600
    proxy.refusal = None
    proxy.intercept = issue
    return proxy


@pytest.mark.parametrize(
    ("policy_mode", "source_mode", "role"),
    [("enforce", "enforce", "Admin"), ("enforce", "dry-run", "Viewer"), ("dry-run", "enforce", "Viewer")],
)
def test_shoots_get_the_least_credentials_and_only_when_awake(
    system, admin, namespace, garden, list_clusters, policy_mode, source_mode, role
):
    shoots = {
        name: plant_shoot(admin, namespace, name, labels={"tier": "dev"}) for name in ("up", "down", "waking", "new")
    }
    plant_shoot(admin, namespace, "unselected")
    admin.patch(shoots["down"], {"spec": {"hibernation": {"enabled": True}}})
    admin.set_status(shoots["waking"], {"hibernated": True})
    admin.set_status(shoots["new"], {"lastOperation": {"type": "Create", "state": "Processing"}})
    selection = {"namespaces": [f"{namespace}*"], "selector": "tier=dev"}
    system.policy(policy_mode, via=garden, discover={"dev": {"gardener": selection, "mode": source_mode}})

    found = {name.removeprefix(f"dev.{namespace}."): state for name, state in states(list_clusters()).items()}

    assert found == {"default": "ready", "up": "ready", "down": "asleep", "waking": "asleep", "new": "pending"}
    assert garden.issued == [(f"up/{role.lower()}kubeconfig", f"{role}KubeconfigRequest")]


def test_credentials_are_renewed_before_they_expire_and_serve_on_while_that_fails(system, admin, namespace, garden):
    plant_shoot(admin, namespace, "dev")
    system.policy(via=garden, discover={"dev": {"gardener": {"namespaces": [namespace]}}})
    cluster = load_snapshot().cluster(f"dev.{namespace}.dev")
    garden.lifetime = 12
    began = time.monotonic()
    cluster.read("/version")
    garden.refusal = status_reply(500)

    wait_for(lambda: cluster.read("/version") and len(garden.issued) == 2, "a renewal")

    # A renewal is due after half of the lifetime at the earliest. The old credentials serve until they expire.
    assert time.monotonic() - began > 4
    assert not cluster.probe().problem
    assert "no credentials for cluster" in wait_for(lambda: cluster.probe().problem, "them to expire")
    garden.refusal = None
    wait_for(lambda: not cluster.probe().problem, "new ones")


def test_a_hibernated_shoots_work_waits_and_its_watches_stop(system, admin, member, namespace, garden, evict):
    shoot = plant_shoot(admin, namespace, "dev")
    name = f"dev.{namespace}.dev"
    source = {"gardener": {"namespaces": [namespace]}, "mode": "enforce"}
    system.policy(via=garden, discover={"dev": source}, pods={"clusters": ["dev.*"]})
    worker = system.worker()
    watcher = system.watcher().watcher
    wait_for(lambda: name in watcher.clusters and name in worker.clusters(), "the shoot to join")

    admin.patch(shoot, {"spec": {"hibernation": {"enabled": True}}})
    wait_for(lambda: name not in [*watcher.clusters, *worker.clusters()], "its watches and its work to stop")
    pod = evict("web")
    event = system.send("pods.collect", cluster=name, namespace=namespace, name="web")
    [held] = system.settled(event).results
    assert (held.outcome, held.reason) == ("held", f"cluster {name} is asleep: its shoot is hibernated")
    assert not watcher.readiness(), "a sleeping cluster must not make the watcher unready"
    assert system.cli("run").status == 0
    assert member.admin.get(pod)

    admin.patch(shoot, {"spec": {"hibernation": {"enabled": False}}})
    system.until(event, lambda status: status.state.ended)
    wait_for(lambda: name in watcher.clusters and not member.admin.get(pod), "its work to go on")
