import json
import os
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from deadhead.base.errors import Conflict, DeadheadError, Gone, InvalidInput, NotServed, Permanent, Transient
from deadhead.base.times import format_time
from deadhead.kube import cluster as reads
from deadhead.kube import credentials, exec_plugins, writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, POD, Resource
from deadhead.kube.server_warnings import collect_warnings
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.web import CUT, Reply
from tests.proxy import status_reply


def at(kubeconfig, **access):
    return Cluster.connect("garden", kubeconfig, **access)


@pytest.fixture
def cluster(proxy):
    return at(proxy.kubeconfig)


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (status_reply(429), Transient),
        (status_reply(500), Transient),
        (status_reply(401), Transient),
        (Reply(502, b"<html>Bad gateway</html>"), Transient),
        (Reply(200, b"<html>Sign in</html>"), Transient),
        (Reply(200, b""), Transient),
        (Reply(200, {"kind": "Status"}), Transient),
        (CUT, Transient),
        (status_reply(403, "not yet ready to handle request"), Transient),
        (status_reply(403), Permanent),
        (Reply(302, headers={"Location": "/elsewhere"}), Permanent),
        (Reply(404, b"404 page not found"), NotServed),
        (status_reply(409), Conflict),
    ],
)
def test_a_failed_read_is_classed_and_never_means_absent(cluster, proxy, reply, error):
    proxy.intercept = lambda _: reply
    with pytest.raises(error):
        cluster.get(POD, "default", "web")
    with pytest.raises(error):
        list(cluster.list(POD))


def test_retry_after_and_a_time_out(cluster, proxy):
    proxy.intercept = lambda _: status_reply(429, Retry_After="7")
    with pytest.raises(Transient) as raised:
        cluster.get(POD, "default", "web")
    assert raised.value.retry_after == 7
    proxy.intercept = lambda _: time.sleep(1)
    with pytest.raises(Transient, match="no answer in time"):
        list(cluster.list(POD, timeout=0.1))


def test_only_the_servers_word_about_the_object_means_absent(cluster, namespace):
    assert cluster.get(POD, namespace, "web") is None
    with pytest.raises(NotServed, match=r"does not serve widgets\.absent\.example"):
        cluster.get(Resource("absent.example/v1", "Widget", "widgets"), namespace, "web")


@pytest.mark.parametrize("address", [("", None), ("a", ""), (None, "web"), ("a", ".."), ("a", "b/c"), (" ", "b")])
def test_a_blank_never_widens_a_path(address):
    with pytest.raises(InvalidInput):
        POD.path(*address)


def test_a_list_whose_token_expires_starts_over_and_has_each_object_once(cluster, proxy, admin, namespace, monkeypatch):
    monkeypatch.setattr(reads, "PAGE_SIZE", 2)
    for name in "abcde":
        admin.pod(namespace, name)
    proxy.intercept = lambda _: status_reply(410, "too old") if len(proxy.calls) == 2 else None

    listed = [
        (pod["kind"], pod["metadata"]["name"], "spec" in pod)
        for pod in cluster.list(POD, namespace, metadata_only=True)
    ]

    assert listed == [("Pod", name, False) for name in "abcde"] and len(proxy.calls) == 5


def test_a_write_is_refused_unless_the_object_is_as_it_was_read(cluster, admin, namespace):
    read = admin.pod(namespace, "web")
    current = admin.annotate(read, {"note": "x"})
    for write in (writes.delete, lambda *where: writes.patch(*where, {"metadata": {"labels": {"a": "b"}}})):
        with pytest.raises(Conflict):
            write(cluster, POD, read)
    writes.delete(cluster, POD, current)
    with pytest.raises(Gone):
        writes.delete(cluster, POD, current)


def test_discovery_works_on_a_server_that_does_not_aggregate(cluster, proxy):
    aggregated = cluster.discovery()

    def plain(request):
        if request.path == "/apis/batch/v1":
            return status_reply(503)
        return proxy.forward(replace(request, headers=request.headers | {"accept": "application/json"}))

    proxy.intercept = plain
    one_by_one = cluster.discovery(fresh=True)

    assert set(one_by_one.resources) == {each for each in aggregated.resources if each.api_version != "batch/v1"}
    assert "batch/v1" in one_by_one.broken
    with pytest.raises(Transient):
        cluster.resource("batch/v1", "Job")


def test_an_exec_plugin_is_asked_again_when_its_token_is_refused(plane, tmp_path):
    answer = tmp_path / "answer.json"
    version = "client.authentication.k8s.io/v1"
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print(open({str(answer)!r}).read())"]}
    cluster = at(plane.kubeconfig_for("deadhead", credentials={"exec": plugin}))

    answer.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "expired"}}))
    with pytest.raises(Transient, match="401"):
        cluster.get(NAMESPACE, None, "default")
    answer.write_text(answer.read_text().replace("expired", plane.tokens["deadhead"]))
    assert cluster.get(NAMESPACE, None, "default")


def test_a_failing_exec_plugin_is_named(plane):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "no-such-login-tool"}
    with pytest.raises(Transient, match="no-such-login-tool"):
        at(plane.kubeconfig_for("deadhead", credentials={"exec": plugin})).get(NAMESPACE, None, "default")


def test_the_in_cluster_account(plane, tmp_path, monkeypatch):
    from kubernetes.config import incluster_config

    (tmp_path / "token").write_text(plane.tokens["deadhead"])
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(plane.ca_file))
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    assert at(None).get(NAMESPACE, None, "default")


def test_a_broken_kubeconfig_is_named_and_not_quoted(plane, tmp_path):
    (tmp_path / "broken").write_text("users: [{token: s3cret")
    for cluster, message in (
        (at(tmp_path / "absent"), "no kubeconfig at"),
        (at(tmp_path / "broken"), "not a valid kubeconfig"),
        (at(plane.kubeconfig, context="other"), "other"),
    ):
        with pytest.raises(InvalidInput, match=message) as raised:
            cluster.fingerprint()
        assert "s3cret" not in str(raised.value)


def test_a_fingerprint_holds_across_rights_and_differs_across_clusters(plane, managed_plane):
    ours, guest, other = at(plane.kubeconfig), at(plane.kubeconfig_for("guest")), at(managed_plane.kubeconfig)
    assert guest.fingerprint().startswith("/") and ours.has_fingerprint(guest.fingerprint())
    assert not other.has_fingerprint(ours.fingerprint()) and not other.has_fingerprint(guest.fingerprint())


def test_two_clusters_behind_one_gateway_have_two_fingerprints(plane, tmp_path):
    def fingerprint(path):
        config = plane.kubeconfig_for("guest").read_text().replace(plane.url, plane.url + path)
        (tmp_path / "config").write_text(config)
        return at(tmp_path / "config").fingerprint()

    assert fingerprint("/clusters/a") == fingerprint("/clusters/a/") != fingerprint("/clusters/b")


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (
            Reply(307, headers={"Location": "https://sso.test/login?state=s3cret"}),
            "redirect to https://sso.test/login,",
        ),
        (Reply(503, b"upstream connect error\n"), "503: upstream connect error$"),
        (Reply(502, b"<html><h1>Bad gateway</h1></html>"), "502: Bad gateway$"),
        (status_reply(422, f"Invalid value: {'x' * 5000}: field is immutable"), "Invalid value.*field is immutable$"),
    ],
)
def test_the_cause_of_a_refusal_is_shown(cluster, proxy, reply, cause):
    proxy.intercept = lambda _: reply
    with pytest.raises(DeadheadError, match=cause):
        cluster.get(POD, "default", "web")


def test_a_servers_warning_is_passed_on(plane):
    cluster = at(plane.kubeconfig)
    with collect_warnings() as warnings:
        list(cluster.list(Resource("v1", "Endpoints", "endpoints")))
    assert len(warnings) == 1 and "Endpoints is deprecated" in warnings[0]


def test_a_throttled_page_is_asked_for_again_when_the_server_says(cluster, proxy, admin, namespace, monkeypatch):
    monkeypatch.setattr(reads, "PAGE_SIZE", 2)
    monkeypatch.setattr(reads, "time", SimpleNamespace(sleep=(waits := []).append))
    for name in "abc":
        admin.pod(namespace, name)
    proxy.intercept = lambda _: status_reply(429, Retry_After="30") if len(proxy.calls) == 2 else None

    assert len(list(cluster.list(POD, namespace))) == 3
    assert waits == [30] and len(proxy.calls) == 3 and proxy.calls[1].target == proxy.calls[2].target


def shell_plugin(script):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}}


def test_an_exec_token_is_used_until_it_expires(plane, tmp_path, monkeypatch):
    status = {"token": plane.tokens["deadhead"], "expirationTimestamp": format_time(time.time() + 120)}
    answer = json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
    cluster = at(
        plane.kubeconfig_for("deadhead", credentials=shell_plugin(f"echo >> {tmp_path}/runs; echo '{answer}'"))
    )
    for later, runs in ((0, 1), (60, 1), (121, 2)):
        clock = SimpleNamespace(time=time.time, monotonic=lambda later=later: time.monotonic() + later)
        monkeypatch.setattr(credentials, "time", clock)
        assert all(in_parallel(lambda _: cluster.get(NAMESPACE, None, "default"), range(16)))
        assert len((tmp_path / "runs").read_text()) == runs


def test_an_exec_plugin_that_hangs_is_ended_with_its_children_and_run_once_for_all(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(exec_plugins, "TIMEOUT", 5)
    os.mkfifo(held := tmp_path / "held")
    reader = os.open(held, os.O_RDONLY | os.O_NONBLOCK)
    cluster = at(plane.kubeconfig_for("deadhead", credentials=shell_plugin(f"(echo; sleep 3600) > {held} & wait")))

    def read(_):
        with pytest.raises(Transient, match="did not finish within 5 s"):
            cluster.get(NAMESPACE, None, "default")

    in_parallel(read, range(8))
    os.set_blocking(reader, True)
    with os.fdopen(reader) as pipe:
        assert pipe.read() == "\n"  # It ends only when no process holds it.


def test_a_refused_token_does_not_move_a_process_to_another_current_context(proxy, plane, tmp_path):
    config = json.loads(proxy.kubeconfig.read_text())
    cluster = at(proxy.kubeconfig)
    cluster.get(NAMESPACE, None, "default")
    config["contexts"].append({"name": "other", "context": config["contexts"][0]["context"]})
    proxy.kubeconfig.write_text(json.dumps(config | {"current-context": "other"}))
    proxy.intercept = lambda _: status_reply(401) if len(proxy.calls) == 2 else None

    assert cluster.get(NAMESPACE, None, "default") and cluster.context() == "sandbox"


def test_an_oidc_provider_is_refused_before_its_refresh_token_is_spent(plane):
    provider = {"name": "oidc", "config": {"refresh-token": "s3cret", "id-token": "s3cret"}}
    with pytest.raises(InvalidInput, match="use an exec plugin") as raised:
        at(plane.kubeconfig_for("deadhead", credentials={"auth-provider": provider})).server()
    assert "s3cret" not in str(raised.value)


def test_no_token_goes_over_a_network_in_the_clear(plane):
    login = credentials.Credentials(plane.kubeconfig_for("guest", server="http://api.corp.test"), None).login()
    assert login.headers == []
