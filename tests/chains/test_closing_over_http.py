"""CI closes a preview with a token that is limited to its namespaces, and is told truly what has come of that."""

import json

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.reloading import Reloader
from deadhead.base.times import HOUR
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import NAMESPACE, terminating
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token, write_tokens_file
from tests.helm import CLUSTER_ROLE, JOB, cluster_role, config_map, end_job, hook, job

HELD_BY_A_FINALIZER = {"finalizers": ["example.com/hold"]}


class Ci:
    """A CI job with the token `ci`, which covers the test's namespace alone. The token `other` covers another."""

    def __init__(self, http, namespace):
        self.http = http
        self._namespace = namespace

    def post(self, **event):
        return self.http.post("/v1/events", json={"action": "object.expire", **event}, headers=token("ci"))

    def close(self, release=None):
        """Ask for a release to go now, or else for the Namespace. Return the event's id."""
        if release:
            reply = self.post(namespace=self._namespace, name=release, params={"kind": "Release", "now": True})
        else:
            reply = self.post(name=self._namespace, params={"kind": "Namespace", "now": True})
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, event_id):
        return self.http.get(f"/v1/jobs/{event_id}", headers=token("ci")).json()

    def concluded(self, event_id, passing=("pending",)):
        """Poll until the conclusion is none of `passing`, and return it with each visible outcome by kind."""
        job = wait_for(lambda: (job := self.job(event_id))["conclusion"] not in passing and job, "a conclusion")
        return job["conclusion"], {result["kind"]: result["outcome"] for result in job["results"]}


@pytest.fixture
def serve(system, namespace):
    """Give a function that starts a worker with a rule for Namespaces and one for releases. Keywords change both."""

    def serve(**keys):
        shared = {"namespaces": [namespace], "idle": True, "after": "3d", "allowEarly": True, **keys}
        whole = {"name": "namespaces", "kinds": ["Namespace"], "allowKinds": ["Namespace"], "uninstall": True}
        system.serve(rules=[whole | shared, {"name": "releases", "kinds": ["releases.helm.sh"], **shared}])

    return serve


@pytest.fixture
def ci(system, namespace, tmp_path):
    system.policy()
    grant = {"actions": ["object.expire"], "clusters": ["default"]}
    grants = {"ci": grant | {"namespaces": [namespace]}, "other": grant | {"namespaces": ["other"]}}
    tokens_file = write_tokens_file(tmp_path / "tokens.json", grants)
    local = follow_policy()
    tokens = Reloader(lambda _: Tokens(tokens_file, local.current.policy))
    with in_a_thread(Service(local, system.ledger, tokens)) as http:
        yield Ci(http, namespace)


def test_a_token_reaches_no_other_namespace(system, admin, namespace, serve, ci):
    other = admin.namespace(f"{namespace}-other")
    serve(after="0s", namespaces=[other])
    now = {"kind": "Namespace", "now": True}
    listed = {"objects": [{"apiVersion": "v1", "kind": "Namespace", "name": other}]}

    refused = [
        ci.post(name=other, params=now),
        ci.post(params={"kind": "Namespace"}),
        ci.post(params=listed),
        ci.post(name=namespace, params=now | {"apiVersion": "example.com/v1"}),
        ci.post(name=namespace, params={"kind": "ClusterRole", "now": True}),
        ci.post(namespace=other, name=namespace, params=now),
    ]
    confined = [
        ci.post(namespace=namespace, name=other, params=now),
        ci.post(namespace=namespace, params={"kind": "Namespace"}),
        ci.post(namespace=namespace, params=listed),
        ci.post(namespace=namespace),
    ]

    assert {reply.status_code for reply in refused} == {403}
    assert [ci.concluded(reply.json()["id"])[0] for reply in confined] == ["failed", "failed", "succeeded", "succeeded"]
    assert not terminating(admin.cluster.get(NAMESPACE, None, other))
    # The rule does take that Namespace, for a sender without limits. The token cannot follow that event.
    event_id = system.send("object.expire", name=other, params={"kind": "Namespace"})
    wait_for(lambda: terminating(admin.cluster.get(NAMESPACE, None, other)), "its deletion")
    assert ci.http.get(f"/v1/jobs/{event_id}", headers=token("ci")).status_code == 404


def test_a_terminating_namespace_is_no_refusal_however_often_it_is_closed(helm, serve, ci):
    helm.deploy("web", cluster_role())
    serve()

    event_id = ci.close()

    assert ci.concluded(event_id) == ("deleting", {"Namespace": "deleting", "Release": "deleted"})
    assert ci.http.get(f"/v1/jobs/{event_id}", headers=token("other")).status_code == 404
    assert ci.http.post(f"/v1/jobs/{event_id}/cancel", headers=token("other")).status_code == 404
    again = ci.close()
    assert ci.concluded(again)[0] == "succeeded"
    assert ci.job(again)["results"][0]["reason"].startswith("already being deleted")


def test_submit_does_not_fail_for_a_namespace_that_is_still_terminating(system, namespace, serve):
    params = json.dumps({"kind": "Namespace", "now": True})
    submit = ("submit", "object.expire", namespace, "--params", params, "--idempotency-key", "once", "-o", "json")
    serve()
    system.stop_workers()
    unanswered = system.cli(*submit, "--wait", "--timeout", "10ms")
    assert unanswered.status == 1

    system.worker()
    system.until(unanswered.json["id"], lambda status: [result.outcome for result in status.results] == ["deleting"])
    accepted = system.cli(*submit, "--wait", "--timeout", "10ms")

    assert (accepted.status, accepted.outcomes, accepted.json["errors"]) == (0, {namespace: "deleting"}, [])


def test_what_is_stuck_outside_the_tokens_namespaces_is_a_failure(system, admin, namespace, helm, serve, ci):
    helm.deploy("web", cluster_role(**HELD_BY_A_FINALIZER))
    serve()
    event_id = ci.close("web")
    assert ci.concluded(event_id) == ("deleting", {"Release": "deleted"})

    system.skip(HOUR)

    assert ci.concluded(event_id, passing=("pending", "deleting")) == ("failed", {"Release": "deleted"})
    status = wait_for(lambda: (status := ci.job(event_id))["errors"] and status, "the error")
    assert "outside this token's limits" in status["errors"][0]
    assert f"{namespace}-web" not in json.dumps(status)
    admin.patch(admin.cluster.get(CLUSTER_ROLE, None, f"{namespace}-web"), {"metadata": {"finalizers": None}})


def test_nothing_is_concluded_while_a_hook_runs(admin, namespace, helm, serve, ci):
    helm.deploy("web", config_map(**HELD_BY_A_FINALIZER), hook(job(), "post-delete"))
    serve(hooks="run")
    event_id = ci.close("web")

    running = wait_for(lambda: admin.cluster.get(JOB, namespace, "web"), "the hook")
    status = wait_for(lambda: "waiting for" in json.dumps(status := ci.job(event_id)) and status, "the wait for it")
    assert status["conclusion"] == "pending"
    end_job(admin, running, succeeded=False)

    assert ci.concluded(event_id)[0] == "failed"


def test_each_thing_in_the_way_has_its_conclusion(system, helm, serve, ci):
    helm.deploy("hooked", hook(job(), "pre-delete"))
    helm.deploy("marked", config_map(labels={KEEP: "true"}))
    helm.deploy("web")
    serve()

    assert ci.concluded(ci.close("hooked")) == ("blocked", {"Release": "blocked"})
    assert ci.concluded(ci.close("marked")) == ("succeeded", {"Release": "kept"})
    system.cli("pause")
    event_id = ci.close("web")
    assert ci.concluded(event_id) == ("held", {"Release": "held"})
    system.cli("resume")
    assert ci.concluded(event_id, passing=("pending", "held")) == ("succeeded", {"Release": "deleted"})


@pytest.mark.parametrize("release", ["web", None])
def test_a_preview_that_is_reopened_can_be_closed_again(system, helm, serve, ci, release):
    helm.deploy("web")
    serve()
    system.cli("pause")
    first = ci.close(release)
    assert ci.concluded(first)[0] == "held"
    helm.deploy("web")
    system.cli("resume")
    assert ci.concluded(first, passing=("pending", "held"))[0] == "succeeded"
    assert helm.releases() == ["web"]

    _, outcomes = ci.concluded(ci.close(release))

    assert outcomes["Release"] == "deleted"
    assert helm.releases() == []
