"""A limited token is not told of other clusters or of other people's rules, in a reason or in an error."""

from contextlib import ExitStack

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from deadhead.operations.via_worker import CANNOT_EXPLAIN, NO_ANSWER
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import TOKEN_SUFFIX, in_a_thread, token, write_tokens_file
from tests.proxy import status_reply


@pytest.fixture
def serve_api(system, namespace):
    """Starts the API under the policy as it is by then, and returns a client."""
    grants = {
        "all": {"can": ["read"]},
        "one-cluster": {"can": ["read"], "clusters": ["default"]},
        "team": {"can": ["read"], "namespaces": [namespace]},
    }
    tokens_file = write_tokens_file(system.folder / "tokens.json", grants)

    with ExitStack() as stack:

        def serve():
            local = follow_policy()
            tokens = Reloader(lambda _: Tokens(tokens_file, local.current.policy))
            return stack.enter_context(in_a_thread(Service(local, system.ledger, tokens)))

        yield serve


def explain(http, caller, namespace, name):
    query = {"cluster": "default", "kind": "cm", "namespace": namespace, "name": name}
    return http.get("/v1/explain", params=query, headers=token(caller)).json()


def test_a_token_for_one_cluster_is_not_told_that_clusters_other_name(system, namespace, rule, plant, serve_api):
    system.serve(clusters={"default": {}, "hidden-twin": {"mode": "dry-run"}}, rules=[rule()])
    plant("a")
    http = serve_api()

    def clusters_for(caller):
        return http.get("/v1/clusters", headers=token(caller)).text

    explanation = str(explain(http, "one-cluster", namespace, "a"))
    wait_for(lambda: "the same cluster as hidden-twin" in clusters_for("all"), "the twins to be published")

    http.post("/sign-in", data={"token": f"one-cluster{TOKEN_SUFFIX}"})
    for answer in (explanation, clusters_for("one-cluster"), http.get("/clusters").text):
        assert "the same cluster as" in answer
        assert "hidden-twin" not in answer


def test_a_limited_token_gets_none_of_the_workers_errors(system, namespace, rule, plant, serve_api):
    system.serve(rules=[rule(), rule(name="hidden-rule", kinds=["nosuchkind"])])
    plant("a")
    http = serve_api()
    assert "hidden-rule" in str(explain(http, "all", namespace, "a")["errors"])

    for caller in ("team", "one-cluster"):
        found = explain(http, caller, namespace, "a")
        assert (len(found["results"]), found["errors"]) == (1, [])
        [not_found] = explain(http, caller, namespace, "b")["errors"]
        assert "does not exist" in not_found


def test_an_object_that_cannot_be_read_does_not_pass_for_one_that_does_not_exist(
    system, namespace, rule, proxy, serve_api
):
    proxy.intercept = lambda request: status_reply(500, "hidden cause") if "/configmaps/a" in request.path else None
    system.serve(clusters={"default": {"kubeconfig": str(proxy.kubeconfig)}}, rules=[rule()])
    http = serve_api()

    assert "hidden cause" in str(explain(http, "all", namespace, "a")["errors"])
    assert explain(http, "team", namespace, "a")["errors"] == [CANNOT_EXPLAIN]


def test_a_limited_token_is_told_that_no_worker_has_answered(system, namespace, rule, serve_api):
    system.policy(rules=[rule()])

    assert explain(serve_api(), "team", namespace, "a")["errors"] == [NO_ANSWER]
