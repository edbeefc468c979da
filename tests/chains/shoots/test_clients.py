import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import graphql
import pytest

from deadhead.base.errors import Permanent, Transient
from deadhead.base.processes import free_port
from deadhead.features.shoots.kyma import provisioner as documents
from deadhead.features.shoots.kyma.broker import Broker
from deadhead.features.shoots.kyma.credentials import CLIENT_SECRET, read_secret
from deadhead.features.shoots.kyma.provisioner import Provisioner, UnknownToProvisioner
from deadhead.features.shoots.kyma.records import OperationStatus, Phase, Target
from deadhead.features.shoots.kyma.writes import DEPROVISION, SERVICE_ID, deprovision_instance, deprovision_runtime
from deadhead.sandbox import kyma as stand_ins
from deadhead.sandbox.kyma import graphql_error
from deadhead.sandbox.web import CUT, Reply, WebServer
from deadhead.schema.policy.kyma import Kyma

INSTANCE = Target(id="instance-a", plan_id="plan-1", operation="op-1")
CALLS = {
    "lookup": lambda url, settings: Broker(url, settings).instances(["runtime-a"], "a"),
    "deprovision": lambda url, settings: deprovision_instance(Broker(url, settings), INSTANCE),
    "last_operation": lambda url, settings: Broker(url, settings).progress(INSTANCE),
    "deprovisionRuntime": lambda url, settings: deprovision_runtime(Provisioner(url, settings), "runtime-a", "tenant"),
    "runtimeOperationStatus": lambda url, settings: Provisioner(url, settings).progress("op-1", "tenant"),
}


@pytest.fixture(scope="module")
def server():
    with WebServer(lambda request: server.script(request)) as server:
        yield server


@pytest.fixture
def ask(server):
    def ask(call, *replies):
        """The replies come in turn, and the last one for ever."""
        server.calls.clear()
        server.script = lambda _: replies[min(len(server.calls), len(replies)) - 1]
        return CALLS[call](server.url, Kyma())

    return ask


@pytest.fixture
def tokens(monkeypatch):
    with stand_ins.TokenEndpoint() as tokens:
        monkeypatch.setenv(CLIENT_SECRET, tokens.secret)
        yield tokens


@pytest.fixture
def broker(tokens):
    """Its operations never finish, so it needs no cluster."""
    with stand_ins.Broker(None, tokens=tokens) as broker:
        broker.may_finish.clear()
        broker.add({"metadata": {"name": "a"}})
        yield broker


def client_of(broker, **settings):
    oauth = {"token_url": broker.tokens.url, "client_id": broker.tokens.client_id}
    return Broker(f"{broker.url}/", Kyma(broker_url=broker.url, **oauth, **settings))


def page(ids, total):
    return Reply(200, {"data": [{"instanceID": each} for each in ids], "totalCount": total})


def result(value):
    return Reply(200, {"data": {"result": value}})


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("reply", "failure", "words"),
    [
        (Reply(401, b"Jwt is missing"), Permanent, "answered 401"),
        (Reply(403, b"RBAC: access denied"), Permanent, "answered 403"),
        (Reply(404, b"<html>"), Permanent, "answered 404"),
        (Reply(410, b"<html>"), Permanent, "answered 410"),
        (Reply(412, {"Description": "no version"}), Permanent, "answered 412: no version"),
        (Reply(302, headers={"Location": "/login"}), Permanent, "answered 302"),
        (Reply(429), Transient, "answered 429"),
        (Reply(500, {"description": "no storage"}), Transient, "answered 500: no storage"),
        (Reply(502, {"data": {"result": "op-1"}}), Transient, "answered 502"),
        (Reply(503, b"<html>"), Transient, "answered 503"),
        (Reply(200, b"<html>"), Transient, "is not JSON"),
        (Reply(200, b""), Transient, "is not JSON"),
        (Reply(200, []), Transient, "lacks the expected fields"),
        (CUT, Transient, "cannot reach"),
    ],
)
def test_a_bad_answer_is_classed_and_never_read_as_empty(ask, server, call, reply, failure, words):
    with pytest.raises(failure, match=words):
        ask(call, reply)
    assert len(server.calls) == 1


@pytest.mark.parametrize("call", CALLS)
def test_silence_a_closed_port_and_retry_after(ask, call):
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(Transient, match="no answer in time"):
        CALLS[call](f"http://127.0.0.1:{mute.getsockname()[1]}", Kyma(timeout="50ms"))
    with pytest.raises(Transient, match="connection was refused"):
        CALLS[call](f"http://127.0.0.1:{free_port()}", Kyma())
    for header, seconds in {"7": 7, "Fri, 01 Jan 2999 00:00:00 GMT": 3600, "soon": 0}.items():
        with pytest.raises(Transient) as failure:
            ask(call, Reply(429, headers={"Retry-After": header}))
        assert failure.value.retry_after == seconds


@pytest.mark.parametrize(
    ("call", "reply", "answer"),
    [
        ("deprovision", Reply(202, {"operation": "op-9"}), "op-9"),
        ("deprovision", Reply(200, {}), ""),
        ("deprovision", Reply(410, {}), ""),
        ("last_operation", Reply(200, {"state": "in progress"}), OperationStatus(Phase.RUNNING)),
        ("last_operation", Reply(200, {"state": "succeeded"}), OperationStatus(Phase.SUCCEEDED)),
        ("last_operation", Reply(200, {"state": "failed", "description": "no"}), OperationStatus(Phase.FAILED, "no")),
        (
            "last_operation",
            Reply(404, {"description": "no"}),
            OperationStatus(Phase.FAILED, "the broker answered 404: no"),
        ),
        ("lookup", page([], 0), []),
        ("runtimeOperationStatus", result({"state": "Pending", "lastError": None}), OperationStatus(Phase.RUNNING)),
        ("runtimeOperationStatus", result({"state": "Succeeded"}), OperationStatus(Phase.SUCCEEDED)),
        (
            "runtimeOperationStatus",
            result({"state": "Failed", "message": "gave up", "lastError": {"errMessage": "quota"}}),
            OperationStatus(Phase.FAILED, "gave up: quota"),
        ),
        (
            "runtimeOperationStatus",
            graphql_error("no", 2, "err_db_not_found"),
            OperationStatus(Phase.FAILED, "the Provisioner answered: no"),
        ),
    ],
)
def test_good_answers(ask, call, reply, answer):
    assert ask(call, reply) == answer


@pytest.mark.parametrize(
    ("call", "replies", "failure"),
    [
        ("deprovision", [Reply(400, {"description": "blocked"})], Permanent),
        ("deprovision", [Reply(202, {})], Transient),
        ("last_operation", [Reply(200, {"state": "pondering"})], Transient),
        ("lookup", [Reply(200, {})], Transient),
        ("lookup", [page(["a"], 2), page([], 2)], Transient),
        ("lookup", [page(["a"], 2)], Transient),
        ("lookup", [page(["a"], 3), page(["c"], 2)], Transient),
        ("lookup", [page(["a"], 2), Reply(500)], Transient),
        ("deprovisionRuntime", [graphql_error("no", 2, "err_db_not_found")], UnknownToProvisioner),
        ("deprovisionRuntime", [graphql_error("no", 400, "Object not found")], Permanent),
        ("deprovisionRuntime", [graphql_error("no", 500)], Transient),
        ("deprovisionRuntime", [graphql_error("no", 1, "err_db_internal")], Transient),
        ("deprovisionRuntime", [Reply(422, {"errors": [{"message": "no"}]})], Transient),
        ("deprovisionRuntime", [result(None), result("")], Transient),
    ],
)
def test_refusals_and_partial_answers(ask, call, replies, failure):
    with pytest.raises(failure) as raised:
        ask(call, *replies)
    assert raised.type is failure


def test_the_brokers_requests(broker):
    for instance in ("b/../c?", "d"):
        broker.add({"metadata": {"name": "a"}}, instance)
    broker.page_size, client = 2, client_of(broker)

    found = client.instances(["runtime-a"], "ignored")

    assert [each.id for each in found] == ["instance-a", "b/../c?", "d"]
    assert [(call.query["page"], call.query["state"]) for call in broker.calls] == [(["1"], ["all"]), (["2"], ["all"])]
    assert deprovision_instance(client, found[1]) == deprovision_instance(
        client, found[1]
    ) == "op-1" and broker.started == {"b/../c?": 1}
    assert broker.calls[-1].query == {"service_id": [SERVICE_ID], "plan_id": ["plan-1"], "accepts_incomplete": ["true"]}
    assert broker.calls[-1].headers["x-broker-api-version"] == "2.14"
    with pytest.raises(Permanent, match="no plan id"):
        deprovision_instance(client, Target(id="d"))


def test_a_token_is_shared_and_renewed_when_refused_or_old(broker, tokens):
    client = client_of(broker)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: client.instances([], "a"), range(16)))
        assert len(tokens.calls) == 1
        tokens.expiries.clear()
        assert all(pool.map(lambda _: client.instances([], "a"), range(16)))
        assert len(tokens.calls) == 2

    tokens.expiries["short-lived"] = float("inf")
    tokens.fail_next(Reply(200, {"access_token": "short-lived", "expires_in": 0.01}))
    client = client_of(broker)
    client.instances([], "a")
    time.sleep(0.02)
    broker.calls.clear()
    client.instances([], "a")
    assert (len(tokens.calls), len(broker.calls)) == (4, 1)


def test_trouble_with_tokens_names_its_cause_and_no_secret(broker, tokens, monkeypatch):
    def failure(kind):
        with pytest.raises(kind) as raised:
            deprovision_instance(client_of(broker), INSTANCE)
        return str(raised.value)

    tokens.fail_next(Reply(503))
    assert failure(Transient) == "the token endpoint answered 503: no message"
    tokens.fail_next(Reply(401, {"error": f"{tokens.secret} is wrong"}))
    assert failure(Permanent) == "the token endpoint answered 401: [secret] is wrong"
    tokens.intercept = lambda request: Reply(400, {"error": request.headers["authorization"]})
    assert failure(Permanent) == "the token endpoint answered 400: Basic [secret]"
    tokens.intercept = lambda _: None
    tokens.fail_next(Reply(200, {"access_token": "two\nlines"}))
    assert "lacks the expected fields" in failure(Transient)
    broker.intercept = lambda request: Reply(401, {"description": request.headers["authorization"]})
    assert failure(Permanent) == "the broker answered 401: Bearer [secret]" and len(broker.calls) == 2
    monkeypatch.delenv(CLIENT_SECRET)
    assert CLIENT_SECRET in failure(Permanent)


def test_secret_files_are_read_at_each_use(broker, tokens, tmp_path, monkeypatch):
    monkeypatch.delenv(CLIENT_SECRET)
    secret, lookup = tmp_path / "secret", tmp_path / "lookup"
    client = client_of(broker, client_secret_file=secret, lookup_token_file=lookup)
    secret.write_text(f"\ufeff{tokens.secret}\r\n")
    for token in ("first", "rotated"):
        lookup.write_text(f"{token}\n")
        tokens.expiries = {token: float("inf")}
        assert client.instances([], "a") and not tokens.calls
    assert deprovision_instance(client, INSTANCE) == "op-1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_secret_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "secret").write_bytes("pässword 1 \r\n\r\n".encode(encoding))
    assert read_secret(tmp_path / "secret") == "pässword 1"


@pytest.mark.parametrize(
    "content", [None, b"", b"s3cret\ns3cret", b"s3cret\xe4", "“s3cret”".encode(), b"Bearer s3cret"]
)
def test_a_bad_token_file_is_named_and_not_quoted(server, tmp_path, content):
    if content is not None:
        (tmp_path / "token").write_bytes(content)
    with pytest.raises(Permanent, match=re.escape(str(tmp_path))) as failure:
        CALLS["lookup"](server.url, Kyma(broker_url=server.url, lookup_token_file=tmp_path / "token"))
    assert "s3cret" not in str(failure.value)


@pytest.mark.parametrize(
    ("kind", "state", "operation"),
    [
        ("DeprovisionNoInstall", "Pending", "earlier"),
        ("Deprovision", "InProgress", "earlier"),
        ("DeprovisionNoInstall", "Succeeded", "earlier"),
        ("DeprovisionNoInstall", "Failed", "new"),
        ("ProvisionNoInstall", "Succeeded", "new"),
    ],
)
def test_the_provisioner_starts_no_second_operation(ask, kind, state, operation):
    last = {"lastOperationStatus": {"id": "earlier", "operation": kind, "state": state}}

    assert ask("deprovisionRuntime", result(last), result("new")) == operation


def test_our_documents_run_against_upstreams_schema_with_the_id_as_a_variable(upstream_data, server):
    schema = graphql.build_schema((upstream_data / "kyma" / "schema.graphql").read_text())
    for document in (DEPROVISION, documents.OPERATION_STATUS, documents.RUNTIME_STATUS):
        assert graphql.validate(schema, graphql.parse(document)) == []
    done = {"operation": "Provision", "state": "Succeeded"}
    fields = {
        "runtimeStatus": lambda _, id: {"lastOperationStatus": done},
        "deprovisionRuntime": lambda _, id: f"operation on {id}",
        "runtimeOperationStatus": lambda _, id: done | {"message": id},
    }

    def execute(request):
        body = request.json()
        return Reply(200, graphql.graphql_sync(schema, body["query"], fields, None, body["variables"]).formatted)

    server.script, client, awkward = execute, Provisioner(server.url, Kyma()), 'a") } \\ #'

    assert deprovision_runtime(client, awkward, "account-1") == f"operation on {awkward}"
    assert client.progress(awkward, "account-1") == OperationStatus(Phase.SUCCEEDED, awkward)
    assert server.calls[-1].headers["tenant"] == "account-1"
