"""A cluster has one state and one cause in `deadhead clusters`, in `GET /v1/clusters` and on the console's page."""

import html
import json
import re

import pytest

from deadhead.base.errors import Permanent
from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.cluster import Cluster
from deadhead.kube.identity import SYSTEM_NAMESPACE_PATH
from deadhead.ledger import cluster_health
from deadhead.operations import cluster_checks, roles
from deadhead.operations.clusters import NOT_CHECKED, NOT_FOLLOWED, known_clusters
from deadhead.sandbox.accounts import kubeconfig_with_roles
from deadhead.schema.policy import load_policy
from producers.cli.fleet import load_snapshot
from tests.api import client_at, token
from tests.harness import System
from tests.proxy import status_reply

EVERYWHERE = {"clusters": ["*"]}


class Views:
    """Reads each cluster's state and reason in the three places where a person can see them."""

    def __init__(self, system, http):
        self._system = system
        self._http = http

    def command(self):
        return self._states(self._system.cli("clusters", "-o", "json").json)

    def api(self):
        return self._states(self._http.get("/v1/clusters", headers=token("reader")).json())

    def page(self):
        states = {}
        _heading, *rows = re.findall(r"<tr>(.*?)</tr>", self._http.get("/clusters").text, re.DOTALL)
        for row in rows:
            cells = re.findall(r"<td[^>]*>(.*?)</td>", row.replace("<small>", " "), re.DOTALL)
            name, state, _mode, notes, _actions = (html.unescape(re.sub(r"<[^>]+>", "", cell)) for cell in cells)
            # The first cell has the cluster's source after its name.
            states[name.split()[0]] = (state.strip().lower(), notes.strip())
        return states

    def expect_recorded(self, expected):
        """Wait until the API shows these states, and then require the same of the console."""
        try:
            wait_for(lambda: self.api() == expected, "the API to show the states")
        finally:
            # After a time-out, this shows the difference.
            assert self.api() == expected
        assert self.page() == expected

    @staticmethod
    def _states(body):
        return {row["name"]: (row["state"], row["reason"]) for row in body["clusters"]}


@pytest.fixture
def serve_views(system, tmp_path):
    """Starts `deadhead api` under the policy as it is by then, and signs in to its console."""
    secret = token("reader")["Authorization"].removeprefix("Bearer ")
    tokens = tmp_path / "tokens.json"
    tokens.write_text(json.dumps({"tokens": [{"name": "reader", "token": secret, "can": ["read"], **EVERYWHERE}]}))
    port = free_port()

    with client_at(port) as http:

        def serve():
            command = python("producers", "api", "--port", port)
            process = system.start("api", command, {"DEADHEAD_API_TOKENS_FILE": str(tokens)})
            process.wait_until(lambda: "api ready" in process.output())
            assert http.post("/sign-in", data={"token": secret}).status_code == 303
            return Views(system, http)

        yield serve


def access(kubeconfig):
    return {"kubeconfig": str(kubeconfig)}


def without_twins(states):
    """Drop the remark that two names are one cluster, which only a process that has probed both can make."""
    twins = r"(; )?the same cluster as [^;]*"
    return {name: (state, re.sub(twins, "", reason).removeprefix("; ")) for name, (state, reason) in states.items()}


@pytest.mark.parametrize("running", [["worker"], ["watcher"], ["worker", "watcher"]], ids="+".join)
def test_a_cluster_that_refuses_has_one_state_and_cause_everywhere(system, plane, proxy, serve_views, running):
    proxy.intercept = lambda _: status_reply(403, "the gateway says <b>no</b>")
    clusters = {
        "bad-token": access(plane.kubeconfig_for("deadhead", credentials={"token": "s3cret-but-wrong"})),
        "no-roles": access(plane.kubeconfig_for("guest")),
        "gateway": access(proxy.kubeconfig),
        "closed": access(plane.kubeconfig_for("deadhead", server=f"http://127.0.0.1:{free_port()}")),
        "good": access(plane.kubeconfig),
    }
    system.policy(clusters=clusters, pods=EVERYWHERE)
    views = serve_views()
    if "worker" in running:
        system.workers(1)
    if "watcher" in running:
        system.watcher()

    by_the_command = without_twins(views.command())

    causes = {
        "bad-token": "answered 401",
        "no-roles": "answered 403: pods is forbidden",
        "gateway": "answered 403: the gateway says <b>no</b>",
        "closed": "refused",
    }
    for name, cause in causes.items():
        state, reason = by_the_command[name]
        assert state == "failing"
        assert cause in reason
        assert "s3cret" not in reason
    assert by_the_command["good"] == ("ready", "")
    expected = by_the_command | {"good": ("ready", "" if "watcher" in running else NOT_FOLLOWED)}
    wait_for(lambda: without_twins(views.api()) == expected, "the API to agree with the command")
    assert without_twins(views.page()) == expected


@pytest.mark.parametrize("running", ["worker", "watcher"])
def test_an_account_that_may_not_read_kube_system_is_ready(
    system, plane, namespace, rule, serve_views, running, monkeypatch
):
    # The roles that the policy needs, except that the right to read kube-system is for another Namespace.
    monkeypatch.setattr(roles, "FINGERPRINT", roles.FINGERPRINT._replace(name=namespace))
    system.policy(rules=[rule()])
    narrow = kubeconfig_with_roles(plane, load_policy(system.policy_file))
    with pytest.raises(Permanent, match="forbidden"):
        Cluster.connect("default", narrow).read(SYSTEM_NAMESPACE_PATH)
    system.policy(clusters={"default": access(narrow)}, rules=[rule()])
    views = serve_views()

    if running == "worker":
        system.workers(1)
    else:
        system.watcher()

    assert views.command() == {"default": ("ready", "")}
    views.expect_recorded({"default": ("ready", NOT_FOLLOWED if running == "worker" else "")})


def test_a_dead_watcher_is_not_a_dead_cluster(system, serve_views):
    system.policy(pods={})
    views = serve_views()
    views.expect_recorded({"default": ("unknown", f"{NOT_CHECKED}; {NOT_FOLLOWED}")})
    watcher = System.watcher(system)  # A process, which can be killed.
    system.workers(1)
    views.expect_recorded({"default": ("ready", "")})

    watcher.kill()

    views.expect_recorded({"default": ("ready", NOT_FOLLOWED)})
    assert views.command() == {"default": ("ready", "")}


def test_a_cluster_fails_when_its_role_is_withdrawn_and_recovers(system, proxy, serve_views, monkeypatch):
    monkeypatch.setattr(cluster_checks, "SHORTEST_INTERVAL", 1)
    system.policy(via=proxy, pods={}, watch={"deadline": "2s"})
    views = serve_views()
    system.watcher()
    views.expect_recorded({"default": ("ready", "")})

    proxy.intercept = lambda request: status_reply(403, "no pods") if request.path.endswith("/pods") else None

    failing = {"default": ("failing", "cluster default answered 403: no pods")}
    assert views.command() == failing
    views.expect_recorded(failing)
    proxy.intercept = lambda _: None
    views.expect_recorded({"default": ("ready", "")})


def test_a_missing_crd_is_a_remark_on_a_ready_cluster(system, proxy, namespace, serve_views):
    proxy.intercept = lambda request: status_reply(404) if "gardener" in request.path else None
    system.policy(via=proxy, pods={}, shoots={"namespaces": [namespace], "maxAge": "1h"})
    views = serve_views()
    system.watcher()

    assert views.command() == {"default": ("ready", "")}
    missing = "cluster default does not serve shoots.core.gardener.cloud in core.gardener.cloud/v1beta1"
    views.expect_recorded({"default": ("ready", f"a watch is failing: {missing}")})


@pytest.mark.parametrize(("allowed", "state"), [("/configmaps", "ready"), ("/nothing", "failing")])
def test_of_optional_kinds_one_that_can_be_listed_is_enough(system, proxy, list_clusters, allowed, state):
    def refuse_other_lists(request):
        return status_reply(403) if "limit" in request.query and not request.path.endswith(allowed) else None

    proxy.intercept = refuse_other_lists
    system.policy(via=proxy, ttl={"includeResources": ["configmaps", "services"]})

    assert list_clusters()["default"]["state"] == state


def test_a_cluster_with_nothing_to_watch_is_checked_too_and_misses_no_watcher(system, plane, proxy):
    proxy.intercept = lambda _: status_reply(403)
    clusters = {"default": {}, "hub": access(plane.kubeconfig), "gateway": access(proxy.kubeconfig)}
    system.policy(clusters=clusters, pods={"clusters": ["default"]})
    snapshot = load_snapshot()

    cluster_checks.ClusterChecker(system.ledger).check_overdue(snapshot)

    wait_for(lambda: len(system.ledger.cluster_health.checks()) == 3, "the checks")
    states = {status.name: (status.state, status.reason) for status in known_clusters(system.ledger, snapshot.policy)}
    assert states == {
        "default": ("ready", NOT_FOLLOWED),
        "hub": ("ready", ""),
        "gateway": ("failing", "cluster gateway answered 403: injected fault"),
    }


def test_an_old_check_lapses_and_every_key_expires(system):
    system.policy(pods={})
    health = system.ledger.cluster_health
    redis = system.ledger.store.redis
    health.note_checks({"default": "it was down"})
    health.note_followed({"default": ""})
    assert health.claim_check("default", 60)
    assert not health.claim_check("default", 60)
    assert [redis.ttl(name) > 0 for name in redis.keys("deadhead:cluster-*")] == [True] * 3

    system.skip(cluster_health.CHECK_COUNTS_FOR + 1)

    [status] = known_clusters(system.ledger, load_policy(system.policy_file))
    assert (status.state, status.reason) == ("unknown", f"{NOT_CHECKED}; {NOT_FOLLOWED}")
    health.forget_lapsed()
    assert redis.keys("deadhead:cluster-*") == ["deadhead:cluster-check:default"]
