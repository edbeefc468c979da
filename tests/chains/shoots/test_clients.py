"""The clients of the Kyma broker and the Provisioner, against scripted replies and against the stand-ins."""

import math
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
from deadhead.features.shoots.kyma.records import KymaTarget, OperationStatus, Phase
from deadhead.features.shoots.kyma.writes import DEPROVISION, SERVICE_ID, deprovision_instance, deprovision_runtime
from deadhead.sandbox import kyma as stand_ins
from deadhead.sandbox.kyma import graphql_error
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply, WebServer
from deadhead.schema.policy.kyma import Kyma

INSTANCE = KymaTarget(id="instance-a", plan_id="plan-1", operation="op-1")
# Each call that the clients can make, given a URL and the settings.
CALLS = {
    "lookup": lambda url, settings: Broker(url, settings).instances(["runtime-a"], "a"),
    "deprovision": lambda url, settings: deprovision_instance(Broker(url, settings), INSTANCE),
    "last_operation": lambda url, settings: Broker(url, settings).progress(INSTANCE),
    "deprovisionRuntime": lambda url, settings: deprovision_runtime(Provisioner(url, settings), "runtime-a", "tenant"),
    "runtimeOperationStatus": lambda url, settings: Provisioner(url, settings).progress("op-1", "tenant"),
}


@pytest.fixture(scope="module")
def server():
    """A web server that answers by its `script`, which each test sets."""
    with WebServer(lambda request: server.script(request)) as server:
        yield server


@pytest.fixture
def ask(server):
    def ask(call, *replies):
        """Make one of CALLS. The server gives the replies in turn, and then repeats the last one."""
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
    """The stand-in, with one instance. Its operations never finish, so it needs no cluster."""
    with stand_ins.BrokerStandIn(None, tokens=tokens) as broker:
        broker.may_finish.clear()
        broker.add({"metadata": {"name": "a"}})
        yield broker


def client_of(broker, **settings):
    oauth = {"token_url": broker.tokens.url, "client_id": broker.tokens.client_id}
    return Broker(f"{broker.url}/", Kyma(broker_url=broker.url, **oauth, **settings))


def page(ids, total):
    """Make one page of the Kyma broker's list of instances."""
    return Reply(200, {"data": [{"instanceID": instance_id} for instance_id in ids], "totalCount": total})


def result(value):
    """Make a successful reply of the Provisioner."""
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
        (CLOSE_CONNECTION, Transient, "cannot reach"),
    ],
)
def test_a_bad_answer_is_classed_and_never_read_as_empty(ask, server, call, reply, failure, words):
    with pytest.raises(failure, match=words):
        ask(call, reply)
    assert len(server.calls) == 1


@pytest.mark.parametrize("call", CALLS)
def test_a_server_that_stays_silent_is_a_transient_error(call):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        _, port = silent.getsockname()
        with pytest.raises(Transient, match="no answer in time"):
            CALLS[call](f"http://127.0.0.1:{port}", Kyma(timeout="50ms"))


@pytest.mark.parametrize("call", CALLS)
def test_a_closed_port_is_a_transient_error(call):
    with pytest.raises(Transient, match="connection was refused"):
        CALLS[call](f"http://127.0.0.1:{free_port()}", Kyma())


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("Fri, 01 Jan 2999 00:00:00 GMT", 3600), ("soon", 0)])
def test_retry_after_is_passed_on_up_to_an_hour(ask, call, header, seconds):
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
def test_a_good_answer_is_understood(ask, call, reply, answer):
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
def test_a_refusal_or_a_partial_answer_is_an_error_of_the_right_class(ask, call, replies, failure):
    with pytest.raises(failure) as raised:
        ask(call, *replies)
    assert raised.type is failure


# An instance id that would change a request's path unless it is quoted.
AWKWARD_ID = "b/../c?"


def test_a_lookup_reads_every_page(broker):
    for instance_id in (AWKWARD_ID, "d"):
        broker.add({"metadata": {"name": "a"}}, instance_id)
    broker.page_size = 2

    instances = client_of(broker).instances(["runtime-a"], "ignored")

    assert [instance.id for instance in instances] == ["instance-a", AWKWARD_ID, "d"]
    assert [(call.query["page"], call.query["state"]) for call in broker.calls] == [(["1"], ["all"]), (["2"], ["all"])]


def test_deprovisioning_an_instance_twice_starts_one_operation(broker):
    broker.add({"metadata": {"name": "a"}}, AWKWARD_ID)
    client = client_of(broker)
    _, instance = client.instances(["runtime-a"], "ignored")

    operations = [deprovision_instance(client, instance) for _ in range(2)]

    assert operations == ["op-1", "op-1"]
    assert broker.started == {AWKWARD_ID: 1}
    assert broker.calls[-1].query == {"service_id": [SERVICE_ID], "plan_id": ["plan-1"], "accepts_incomplete": ["true"]}
    assert broker.calls[-1].headers["x-broker-api-version"] == "2.14"


def test_an_instance_without_a_plan_cannot_be_deprovisioned(broker):
    with pytest.raises(Permanent, match="no plan id"):
        deprovision_instance(client_of(broker), KymaTarget(id="instance-a"))


def test_threads_share_one_token_and_renew_it_once_when_it_is_refused(broker, tokens):
    client = client_of(broker)

    def look_up_in_parallel():
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(lambda _: client.instances([], "a"), range(16)))

    look_up_in_parallel()
    assert len(tokens.calls) == 1

    tokens.expiries.clear()  # This revokes the token.
    look_up_in_parallel()
    assert len(tokens.calls) == 2


def test_a_token_is_renewed_when_it_is_old_without_being_refused_first(broker, tokens):
    # The token claims a short life, though the Kyma broker would accept it for ever.
    tokens.expiries["short-lived"] = math.inf
    tokens.fail_next(Reply(200, {"access_token": "short-lived", "expires_in": 0.01}))
    client = client_of(broker)
    client.instances([], "a")
    time.sleep(0.02)  # The token's lifetime passes.
    broker.calls.clear()

    client.instances([], "a")

    assert len(tokens.calls) == 2
    assert len(broker.calls) == 1


def error_of_deprovisioning(broker, error_class):
    with pytest.raises(error_class) as raised:
        deprovision_instance(client_of(broker), INSTANCE)
    return str(raised.value)


def test_trouble_at_the_token_endpoint_is_named(broker, tokens):
    tokens.fail_next(Reply(503))
    assert error_of_deprovisioning(broker, Transient) == "the token endpoint answered 503: no message"

    tokens.fail_next(Reply(200, {"access_token": "two\nlines"}))
    assert "lacks the expected fields" in error_of_deprovisioning(broker, Transient)


def test_a_client_secret_that_the_token_endpoint_echoes_is_withheld(broker, tokens):
    tokens.fail_next(Reply(401, {"error": f"{tokens.secret} is wrong"}))
    assert error_of_deprovisioning(broker, Permanent) == "the token endpoint answered 401: [secret] is wrong"

    tokens.intercept = lambda request: Reply(400, {"error": request.headers["authorization"]})
    assert error_of_deprovisioning(broker, Permanent) == "the token endpoint answered 400: Basic [secret]"


def test_a_second_401_is_final_and_an_echoed_token_is_withheld(broker):
    broker.intercept = lambda request: Reply(401, {"description": request.headers["authorization"]})

    assert error_of_deprovisioning(broker, Permanent) == "the broker answered 401: Bearer [secret]"
    assert len(broker.calls) == 2


def test_a_missing_client_secret_names_its_variable(broker, monkeypatch):
    monkeypatch.delenv(CLIENT_SECRET)

    assert CLIENT_SECRET in error_of_deprovisioning(broker, Permanent)


def test_secret_files_are_read_at_each_use(broker, tokens, tmp_path, monkeypatch):
    monkeypatch.delenv(CLIENT_SECRET)
    secret_file = tmp_path / "secret"
    lookup_token_file = tmp_path / "lookup"
    client = client_of(broker, client_secret_file=secret_file, lookup_token_file=lookup_token_file)
    # With a byte order mark and a Windows line ending.
    secret_file.write_text(f"\ufeff{tokens.secret}\r\n")

    for token in ("first", "rotated"):
        lookup_token_file.write_text(f"{token}\n")
        tokens.expiries = {token: math.inf}
        assert client.instances([], "a")
        assert not tokens.calls, "a lookup with its own token needs no OAuth2 token"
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
    resolvers = {
        "runtimeStatus": lambda _, id: {"lastOperationStatus": done},
        "deprovisionRuntime": lambda _, id: f"operation on {id}",
        "runtimeOperationStatus": lambda _, id: done | {"message": id},
    }

    def execute(request):
        body = request.json()
        return Reply(200, graphql.graphql_sync(schema, body["query"], resolvers, None, body["variables"]).formatted)

    server.script = execute
    client = Provisioner(server.url, Kyma())
    # This id would break a document if it were pasted into the text.
    awkward = 'a") } \\ #'

    assert deprovision_runtime(client, awkward, "account-1") == f"operation on {awkward}"
    assert client.progress(awkward, "account-1") == OperationStatus(Phase.SUCCEEDED, awkward)
    assert server.calls[-1].headers["tenant"] == "account-1"
