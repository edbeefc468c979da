"""What the API accepts as an event, from whom, and how much of it."""

import json
import time
import tracemalloc

import pytest

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger.keys import EPOCH, EVENTS, FORMAT, LOSS_ACCEPTED, PROCESSES
from deadhead.ledger.processes import Heartbeat
from deadhead.sandbox.admin import in_parallel
from deadhead.schema.events import MAX_EVENT_BYTES, Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from producers.api.bodies import MAX_BODY_BYTES
from producers.api.jobs import MAX_BACKLOG
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token
from tests.chains.api.callers import GRANTS, NARROW, PODS, POLICY, post, take_in
from tests.environments import manifest

JSON = {"Content-Type": "application/json"}


def stored_for_senders(ledger):
    """All but what the API's own heartbeat writes."""
    return set(ledger.store.redis.keys()) - {FORMAT, PROCESSES, EPOCH, LOSS_ACCEPTED}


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
        ledger.processes.report_in(Heartbeat(name=name, slots=1, policy=policy.digest, mode=policy.mode))

    def answers():
        return [
            post(http, {"action": "pods.collect", "cluster": each}).status_code for each in ("eu", "us", "new", None)
        ]

    assert answers() == [202, 202, 422, 422] and "warnings" not in http.get("/healthz").json()
    joins("old", pods={"clusters": ["eu"]})
    assert answers() == [202, 422, 422, 202] and "differs" in http.get("/healthz").json()["warnings"][0]
    joins("new", pods={"clusters": ["new"]})
    assert answers() == [202, 422, 202, 503]
