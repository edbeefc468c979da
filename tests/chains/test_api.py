"""`deadhead api` as a process, on a real Redis. No worker runs: `take_in` does what one does with an entry."""

import json
import socket
import threading
import time
import tracemalloc
from contextlib import contextmanager

import httpx
import pytest
import uvicorn

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.processes import Process, free_port, python
from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.queue.job import Origin, State, new_job
from deadhead.ledger.results import Findings
from deadhead.ledger.store import AUDIT, EVENTS, key
from deadhead.ledger.workers import Worker
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.events import MAX_EVENT_BYTES, Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome
from producers.api.auth import MAX_BODY_BYTES, Service
from producers.api.jobs import MAX_BACKLOG
from producers.api.server import create_app, serve
from producers.api.tokens import Tokens
from tests.environments import manifest
from tests.harness import start_afresh

POLICY = {
    "clusters": {"eu": {}, "us": {}, "garden": {}},
    "pods": {"clusters": ["eu", "us"]},
    "shoots": {"cluster": "garden", "namespaces": ["dev"], "maxAge": "1h"},
    "seeds": {"cluster": "garden", "members": {"seed-eu": "eu", "seed-us": "us"}},
    "applications": {"cluster": "eu"},
    "environments": {"clusters": ["eu"]},
}
GRANTS = {
    "root": (["*"], ["*"]),
    "eu": (["*"], ["eu"]),
    "us": (["*"], ["us"]),
    "pods": (["pods.collect"], ["*"]),
}
NARROW = {"applier": (["environment.apply"], ["eu"]), "carer": (["seed.care", "pods.collect"], ["garden", "eu"])}
PODS = {"action": "pods.collect", "cluster": "eu"}
JSON = {"Content-Type": "application/json"}


def stored_for_senders(ledger):
    """All but what the API's own heartbeat writes."""
    return set(ledger.store.redis.keys()) - {key(each) for each in ("format", "processes", "epoch", "lost-accepted")}


def token(name):
    return {"Authorization": f"Bearer {name}-0123456789abcdef"}


def client_at(port, **options):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, **options)


@pytest.fixture(scope="module")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="module")
def http(shared_redis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    grants = [
        {"name": name, "token": f"{name}-0123456789abcdef", "actions": actions, "clusters": clusters}
        for name, (actions, clusters) in (GRANTS | NARROW).items()
    ]
    (folder / "tokens.json").write_text(json.dumps({"tokens": grants}))
    (folder / "policy.json").write_text(json.dumps(POLICY))
    env = {
        "DEADHEAD_REDIS_URL": shared_redis.url,
        "DEADHEAD_POLICY": str(folder / "policy.json"),
        "DEADHEAD_API_TOKENS_FILE": str(folder / "tokens.json"),
    }
    port = free_port()
    with Process("api", python("producers", "api", "--port", port), folder / "api.log", env) as process:
        process.wait_until(lambda: "api ready" in process.output())
        with client_at(port, headers=token("root")) as http:
            yield http
    assert process.exit_status == 0
    assert "Traceback" not in process.output() and "0123456789abcdef" not in process.output()


@pytest.fixture
def ledger(shared_redis):
    ledger = Ledger.open(shared_redis.url)
    start_afresh(ledger)
    return ledger


@contextmanager
def in_a_thread(service):
    server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, client_at(listener.getsockname()[1]) as http:
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            yield http
        finally:
            server.should_exit = True
            thread.join()


def post(http, event, name="root", key=None):
    return http.post("/v1/events", json=event, headers=token(name) | ({"Idempotency-Key": key} if key else {}))


def take_in(ledger, event_id):
    entry = ledger.stream.get(event_id)
    ledger.jobs.accept(entry.event(), Origin(sender=entry.sender), event_id)
    ledger.stream.acknowledge(event_id)
    return ledger.jobs.get(ledger.status(event_id).job)


def who_sees(http, path):
    return [name for name in GRANTS if http.get(path, headers=token(name)).status_code == 200]


def test_an_event_is_accepted_placed_followed_and_cancelled(http, ledger):
    reply = post(http, {"action": "application.tree", "dryRun": True}, "eu")

    event_id, location = reply.json()["id"], reply.headers["Location"]
    entry = ledger.stream.get(event_id)
    assert (reply.status_code, location) == (202, f"/v1/jobs/{event_id}")
    assert (entry.sender, entry.event()) == ("eu", Event(action="application.tree", cluster="eu", dry_run=True))
    queued = {"job": None, "state": "queued", "settled": False, "results": [], "errors": [], "details": {}}
    assert http.get(location).json() == {"id": event_id, **queued}
    job = take_in(ledger, event_id)
    for _ in range(2):
        cancelled = http.post(f"{location}/cancel", headers=token("eu")).json()
        assert (cancelled["job"], cancelled["state"], cancelled["settled"]) == (job.id, "cancelled", True)
        assert cancelled["results"][0]["reason"] == "cancelled by eu"


def test_every_route_under_v1_needs_a_token_and_is_described(http, ledger):
    paths = http.get("/openapi.json").json()["paths"]
    routes = [(method, path) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert len(routes) == 5
    for method, path in routes:
        assert paths[path][method]["security"] and "401" in paths[path][method]["responses"]
        for header in (b"", b"Bearer", b"Bearer wrong", b"Basic root-0123456789abcdef", b"Bearer \xff"):
            reply = http.request(method, path, json=PODS, headers={"Authorization": header})
            assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
    body = paths["/v1/events"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert {"action", "manifests"} < body["properties"].keys()
    assert http.get("/v1/audit/").status_code == 404, "and no redirect"
    assert http.get("/healthz", headers={"Authorization": ""}).status_code == 200
    assert "deadhead_redis_up 1" in http.get("/metrics", headers={"Authorization": ""}).text
    assert ledger.stream.backlog() == 0


@pytest.mark.parametrize(
    ("name", "event", "status", "detail"),
    [
        ("us", PODS, 403, "us may not use pods.collect on eu"),
        ("pods", {"action": "shoot.retire"}, 403, "pods may not use shoot.retire"),
        ("eu", {"action": "shoot.retire"}, 403, "eu may not use shoot.retire"),
        ("eu", PODS | {"cluster": "nowhere"}, 403, "eu may not use pods.collect on nowhere"),
        ("eu", {"action": "shoot.retire", "cluster": "eu"}, 422, "shoot.retire is not on for cluster eu"),
        ("eu", {"action": "pods.collect"}, 422, "pods.collect needs a cluster that the policy has it on for"),
        ("root", {"action": "pods.collect"}, 422, "pods.collect needs a cluster: one of eu, us"),
        ("root", PODS | {"cluster": "gardn"}, 422, "unknown cluster gardn (known: eu, us)"),
        (
            "root",
            {"action": "object.expire"},
            422,
            "object.expire is off: the policy has no `ttl` section and no rules",
        ),
        ("root", PODS | {"dryrun": True}, 422, "event: dryrun: unknown key (did you mean dryRun?)"),
        ("root", [PODS], 422, "event: must be a mapping of keys to values"),
    ],
)
def test_an_event_is_refused_with_its_cause_and_no_foreign_clusters_name(http, ledger, name, event, status, detail):
    reply = post(http, event, name)
    assert (reply.status_code, reply.json(), ledger.stream.backlog()) == (status, {"detail": detail}, 0)


def test_bodies_are_held_to_their_form_and_size(http, ledger):
    event = json.dumps(PODS)
    cases = [
        (b"action=pods.collect", JSON, 400),
        (b"", JSON, 400),
        (b'{"action": "\xff"}', JSON, 400),
        (b"[" * 100_000, JSON, 400),
        (event, {"Content-Type": "text/plain"}, 415),
        (event, {}, 415),
        (event.ljust(MAX_EVENT_BYTES + 1), JSON, 413),
        (b" " * (MAX_BODY_BYTES + 1), JSON, 413),
        ((b" " * 2**20 for _ in range(9)), JSON, 413),
        (event.ljust(MAX_EVENT_BYTES), JSON, 202),
        (event.encode("utf-8-sig"), {"Content-Type": "Application/JSON; charset=utf-8"}, 202),
        (event.encode("utf-16"), JSON, 202),
    ]
    replies = [http.post("/v1/events", content=body, headers=headers) for body, headers, _ in cases]
    assert [reply.status_code for reply in replies] == [status for _, _, status in cases]
    assert ledger.stream.backlog() == 3


def test_manifests_may_be_large_and_are_stored_only_for_a_caller_who_may_send_them(http, ledger):
    metadata = {"namespace": "shop", "name": "a", "labels": {"tanka.dev/environment": "shop"}}
    manifests = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "x" * 2**21}}]
    request = {"action": "environment.apply", "manifests": manifests}

    assert post(http, request, "us").status_code == 403
    assert not stored_for_senders(ledger)
    event = ledger.stream.get(post(http, request, "eu").json()["id"]).event()
    assert (event.name, ledger.blobs.manifests.get(event.params["manifests"])) == ("shop", manifests)


def test_each_token_has_idempotency_keys_of_its_own(http, ledger):
    first = post(http, PODS, "eu", "k").json()

    assert post(http, PODS, "eu", "k").json() == post(http, PODS | {"idempotencyKey": "k"}, "eu").json() == first
    reused = post(http, PODS | {"namespace": "apps"}, "eu", "k")
    assert (reused.status_code, reused.json()["detail"]) == (409, "the idempotency key k was used for another event")
    assert post(http, PODS | {"idempotencyKey": "other"}, "eu", "k").status_code == 422
    assert post(http, PODS, "eu", "k" * 256).status_code == 422
    others = [post(http, PODS, "root", "k"), post(http, PODS | {"cluster": "us"}, "us", "k")]
    assert len({first["id"], *(reply.json()["id"] for reply in others)}) == ledger.stream.backlog() == 3


def test_a_job_is_seen_and_cancelled_only_within_a_tokens_limits(http, ledger):
    def xadd(event):
        return ledger.stream.append_unchecked(json.dumps(event), "stream")

    unplaced, recorded, refused, garbage = map(xadd, [{"action": "application.tree"}, PODS, PODS, "?"])
    outlived = post(http, PODS | {"cluster": "us"}).json()["id"]
    take_in(ledger, recorded)
    ledger.store.redis.delete(key("job", take_in(ledger, outlived).id))
    for event_id in (refused, garbage):
        ledger.stream.dead_letter(ledger.stream.get(event_id), "refused")
    ledger.reports.alias("a-celery-task", recorded)
    expected = {
        unplaced: ["root", "eu"],
        recorded: ["root", "eu", "pods"],
        "a-celery-task": ["root", "eu", "pods"],
        refused: ["root", "eu", "pods"],
        outlived: ["root", "us", "pods"],
        garbage: ["root"],
        "1-1": [],
    }

    assert {event_id: who_sees(http, f"/v1/jobs/{event_id}") for event_id in expected} == expected
    for event_id in (unplaced, recorded):
        foreign = http.post(f"/v1/jobs/{event_id}/cancel", headers=token("us"))
        assert (foreign.status_code, foreign.text) == (404, http.post("/v1/jobs/1-1/cancel").text)
        assert ledger.status(event_id).state is State.QUEUED
        assert http.post(f"/v1/jobs/{event_id}/cancel", headers=token("eu")).json()["state"] == "cancelled"
        assert who_sees(http, f"/v1/jobs/{event_id}") == expected[event_id]
    assert http.post(f"/v1/jobs/{refused}/cancel").status_code == 409


def test_nothing_that_a_job_outside_the_tokens_limits_has_found_is_shown(http, ledger):
    location = post(http, PODS).headers["Location"]
    parent = take_in(ledger, event_id := location.rpartition("/")[2])
    child = ledger.jobs.child(parent, Origin(sender="root"), new_job(Event(action="pods.collect", cluster="us")))
    ledger.jobs.change_all([child], parent=parent)
    for job in map(ledger.jobs.get, ledger.jobs_of(event_id)):
        findings = Findings(errors=[job.cluster], details={job.cluster: 1})
        findings.add(job.result(Outcome.DELETED, ""))
        ledger.reports.add(ledger.store.redis, job, findings)

    def clusters(name):
        status = http.get(location, headers=token(name)).json()
        return [each["cluster"] for each in status["results"]], status["errors"], sorted(status["details"])

    assert (clusters("root"), clusters("eu")) == ((["eu", "us"],) * 3, (["eu"],) * 3)


def test_a_tree_needs_its_action_and_cluster(http, ledger):
    ledger.blobs.trees.put("eu/shop/web", {"nodes": [1]}, 60)
    assert http.get("/v1/trees/eu/shop/web").json() == {"nodes": [1]}
    assert who_sees(http, "/v1/trees/eu/shop/web") == ["root", "eu"]
    assert http.get("/v1/trees/eu/shop/other").status_code == 404
    assert http.get("/v1/trees/eu/shop/other", headers=token("us")).status_code == 403


def test_the_audit_log_is_filtered_paged_and_limited_to_the_token(http, ledger):
    rows = [("old", "eu", "Pod"), ("a", "eu", "Pod"), ("b", "us", "Pod"), ("c", "eu", "Secret"), ("d", "eu", "Pod")]
    event_id = post(http, PODS).json()["id"]
    jobs, ids = {"c": take_in(ledger, event_id).id}, {}
    for name, cluster, kind in rows:
        action = "pods.collect" if kind == "Pod" else "object.expire"
        fixed = {"sender": "ci", "job": jobs.get(name, "j"), "verb": "delete", "rule": "r", "evidence": "e"}
        record = Record(action=action, cluster=cluster, kind=kind, name=name, **fixed)
        ids[name] = ledger.store.redis.xadd(AUDIT, {"json": record.model_dump_json()}, "9-0" if name == "old" else "*")
    ledger.audit.conclude([(ids["a"], "accepted")])

    def page(caller, **query):
        found = http.get("/v1/audit", params=query, headers=token(caller)).json()
        return " ".join(record["name"] for record in found["records"]), found["next"]

    assert [page(name)[0] for name in GRANTS] == ["d c b a old", "d c a old", "b", "d b a old"]
    assert page("root", kind="pod", cluster="eu", since="1h") == ("d a", None)
    assert page("us", cluster="eu") == page("root", name="") == ("", None)
    names, cursor = page("eu", limit=2)
    assert (names, page("eu", limit=2, before=cursor)) == ("d c", ("a old", None))
    assert http.get("/v1/audit", params={"before": ids["b"]}).json()["records"][0]["result"] == "accepted"
    assert page("root", job=event_id) == page("root", job=jobs["c"]) == ("c", None)
    for wrong in ({"clutser": "eu"}, {"since": "3"}, {"limit": 1001}, {"before": "9" * 20 + "-0"}):
        reply = http.get("/v1/audit", params=wrong)
        assert reply.status_code == 422 and reply.json()["detail"].startswith(*wrong)


def test_a_full_backlog_refuses_new_events_and_still_answers_a_repeated_one(http, ledger):
    pipe = ledger.store.redis.pipeline()
    for _ in range(MAX_BACKLOG - 1):
        pipe.xadd(EVENTS, {"json": "{}"})
    pipe.execute()
    last = post(http, PODS, key="last").json()
    take_in(ledger, last["id"])  # A due job counts as its event did.

    refused = post(http, PODS, key="new")
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "10")
    assert post(http, PODS, key="last").json() == last
    http.post(f"/v1/jobs/{last['id']}/cancel")
    assert post(http, PODS, key="new").status_code == 202


def test_without_tokens_programs_are_served_and_web_pages_are_not(redis_server):
    pages = [{"Host": "rebound.example:80"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}]
    service = Service(
        Reloader(lambda _: Snapshot.of(validate(Policy, POLICY, "policy"))), Ledger.open(redis_server.url), tokens=None
    )
    with in_a_thread(service) as http:
        for host in ("localhost:1", "[::1]:1", "127.0.0.1"):
            accepted = http.post("/v1/events", json=PODS, headers={"Host": host, "Idempotency-Key": "k"})
            assert accepted.status_code == 202
        location = accepted.headers["Location"]
        for headers in pages:
            assert http.post("/v1/events", json=PODS, headers=headers).status_code == 403
            assert http.post(f"{location}/cancel", headers=headers).status_code == 403
            assert http.get("/v1/audit", headers=headers).status_code == 403
        [(_, fields)] = service.ledger.store.redis.xrange(EVENTS)
        assert (fields["sender"], json.loads(fields["json"])["idempotencyKey"]) == ("http", "k")

        redis_server.stop()
        for reply in (http.get("/healthz"), http.get(location), http.post("/v1/events", json=PODS)):
            assert (reply.status_code, reply.headers["Retry-After"]) == (503, "5")
        redis_server.start()
        assert (http.get("/healthz").status_code, http.get(location).json()["state"]) == (200, "queued")


def test_it_says_why_it_does_not_listen(shared_redis, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="without tokens: set DEADHEAD_API_TOKENS_FILE"):
        serve("0.0.0.0", free_port())  # No Redis is named, so it could not listen even if this check were broken.
    monkeypatch.setenv("DEADHEAD_REDIS_URL", shared_redis.url)
    with (
        socket.create_server(("127.0.0.1", 0)) as other_owner,
        pytest.raises(DeadheadError, match="cannot listen on 127"),
    ):
        serve(*other_owner.getsockname())


def test_a_token_must_cover_all_that_an_event_can_cause(http, ledger):
    apply = {"action": "environment.apply", "manifests": [manifest("ConfigMap", "a")]}
    care = {"action": "seed.care"}
    answers = [
        post(http, apply, "applier"),
        post(http, apply | {"params": {"prune": True}}, "applier"),
        post(http, care | {"name": "seed-eu"}, "carer"),
        post(http, care | {"name": "seed-us"}, "carer"),
        post(http, care, "carer"),
        post(http, care | {"params": {"healthOnly": True}}, "carer"),
    ]
    assert [each.status_code for each in answers] == [202, 403, 202, 403, 403, 202]
    assert "environment.prune" in answers[1].json()["detail"] and ledger.stream.backlog() == 3


@pytest.mark.parametrize(
    ("name", "head", "status"),
    [
        ("pods", {"action": "environment.apply"}, 413),
        ("applier", {"action": "environment.prune"}, 403),
        ("applier", {"action": "environment.apply", "cluster": "us"}, 403),
        ("applier", {"action": "environment.apply", "params": {"prune": True}}, 403),
        ("applier", {"action": "environment.apply"}, 413),
        ("root", {"action": "pods.collect"}, 413),
        ("root", {"action": 1}, 413),
    ],
)
def test_a_large_body_is_refused_before_it_is_parsed(shared_redis, ledger, tmp_path, name, head, status):
    body = b'{"manifests": [' + b"{}," * (MAX_BODY_BYTES // 3 - 100) + b"{}], " + json.dumps(head).encode()[1:]
    actions, clusters = (GRANTS | NARROW)[name]
    grant = {"name": name, "token": f"{name}-0123456789abcdef", "actions": actions, "clusters": clusters}
    (tmp_path / "tokens").write_text(json.dumps({"tokens": [grant]}))
    policy = validate(Policy, POLICY, "policy")
    tokens = Reloader(lambda _: Tokens(tmp_path / "tokens", policy))
    with in_a_thread(Service(Reloader(lambda _: Snapshot.of(policy)), ledger, tokens)) as http:
        tracemalloc.start()
        reply = http.post("/v1/events", content=body, headers=JSON | token(name))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert reply.status_code == status and peak < 6 * MAX_BODY_BYTES
    assert not ledger.stream.backlog() and not ledger.store.redis.keys("deadhead:manifests*")


def test_bodies_that_repeat_an_idempotency_key_are_not_stored(http, ledger):
    def send(number):
        large = manifest("ConfigMap", "a", data={"filler": f"{number:>{2**20}}"})
        return post(http, {"action": "environment.apply", "manifests": [large]}, key="once").status_code

    assert sorted(in_parallel(send, range(15))) == [202] + [409] * 14
    assert len(ledger.store.redis.keys("deadhead:manifests:*")) == 1


def test_stored_manifests_have_a_total(http, ledger):
    def send(number):
        large = manifest("ConfigMap", "a", data={"filler": f"{number:>{3 * 2**20}}"})
        return post(http, {"action": "environment.apply", "manifests": [large]})

    ledger.store.redis.config_set("maxmemory", 40 * 2**20)
    try:
        time.sleep(1.1)
        *accepted, refused = map(send, (0, 1, 2, 2, 3))
    finally:
        ledger.store.redis.config_set("maxmemory", 0)
    assert {each.status_code for each in accepted} == {202}
    assert refused.status_code == 503 and "their limit of 10 MiB" in refused.json()["detail"]


def test_it_answers_by_the_workers_policy_and_refuses_nothing_on_the_word_of_one(http, ledger):
    def joins(name, **sections):
        policy = validate(Policy, {"clusters": {"eu": {}, "new": {}}, **sections}, "policy")
        ledger.policies.publish(policy)
        ledger.workers.report_in(Worker(name=name, slots=1, policy=policy.digest, mode=policy.mode))

    def answers():
        return [
            post(http, {"action": "pods.collect", "cluster": each}).status_code for each in ("eu", "us", "new", None)
        ]

    assert answers() == [202, 202, 422, 422] and "warnings" not in http.get("/healthz").json()
    joins("old", pods={"clusters": ["eu"]})
    assert answers() == [202, 422, 422, 202] and "differs" in http.get("/healthz").json()["warnings"][0]
    joins("new", pods={"clusters": ["new"]})
    assert answers() == [202, 422, 202, 503]
