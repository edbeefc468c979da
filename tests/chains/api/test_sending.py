"""What the API accepts as an event, from whom, and how much of it."""

import json
import time
import tracemalloc

import pytest

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import Snapshot
from deadhead.ledger.keys import EPOCH, EVENTS, FORMAT, LOSS_ACCEPTED, PROCESSES
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import Origin, State, new_job
from deadhead.ledger.store import FRESH_FOR
from deadhead.sandbox.admin import in_parallel
from deadhead.schema.events import MAX_EVENT_BYTES, Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from producers.api.bodies import MAX_BODY_BYTES, MIB
from producers.api.jobs import MAX_BACKLOG
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import in_a_thread, token, write_tokens_file
from tests.chains.api.callers import COLLECT_IN_EU, GRANTS, POLICY, submit, take_in
from tests.environments import manifest

JSON = {"Content-Type": "application/json"}


def keys_stored_for_senders(ledger):
    """Return all keys in Redis, except those that the API's own heartbeat writes."""
    return set(ledger.store.redis.keys()) - {FORMAT, PROCESSES, EPOCH, LOSS_ACCEPTED}


def large_apply(number, size):
    """Make an `environment.apply` with about `size` bytes of manifests, which differ for each `number`."""
    config_map = manifest("ConfigMap", "a", data={"filler": str(number).rjust(size)})
    return {"action": "environment.apply", "manifests": [config_map]}


def test_an_event_is_given_its_cluster_and_can_be_followed(http, ledger):
    reply = submit(http, {"action": "application.tree", "dryRun": True}, "eu")

    event_id = reply.json()["id"]
    assert reply.status_code == 202
    assert reply.headers["Location"] == f"/v1/jobs/{event_id}"
    entry = ledger.stream.get(event_id)
    assert entry.sender == "eu"
    assert entry.event() == Event(action="application.tree", cluster="eu", dry_run=True)
    assert http.get(reply.headers["Location"]).json() == {
        "id": event_id,
        "job": None,
        "state": "queued",
        "settled": False,
        "conclusion": "pending",
        "results": [],
        "errors": [],
        "details": {},
    }


def test_cancelling_twice_gives_the_same_answer(http, ledger):
    event_id = submit(http, {"action": "application.tree", "dryRun": True}, "eu").json()["id"]
    job = take_in(ledger, event_id)

    for _ in range(2):
        status = http.post(f"/v1/jobs/{event_id}/cancel", headers=token("eu")).json()

        assert (status["job"], status["state"], status["settled"]) == (job.id, "cancelled", True)
        assert status["results"][0]["reason"] == "cancelled by eu"


@pytest.mark.parametrize(("cluster", "status", "state"), [("eu", 200, State.CANCELLED), ("us", 403, State.QUEUED)])
def test_cancelling_takes_a_token_that_covers_the_jobs_that_were_started(http, ledger, cluster, status, state):
    event_id = submit(http, {"action": "seed.care", "name": f"seed-{cluster}"}).json()["id"]
    parent = take_in(ledger, event_id)
    origin = Origin(sender="root")
    child = new_job(Event(action="pods.collect", cluster=cluster))
    ledger.jobs.change_all([ledger.jobs.edit_to_start(child, origin, parent)])

    reply = http.post(f"/v1/jobs/{event_id}/cancel", headers=token("carer"))

    assert reply.status_code == status
    assert [ledger.jobs.get(job.id).state for job in (parent, child)] == [state, state]


@pytest.mark.parametrize(
    ("caller", "event", "status", "detail"),
    [
        ("us", COLLECT_IN_EU, 403, "us may not use pods.collect on eu"),
        ("pods", {"action": "shoot.retire"}, 403, "pods may not use shoot.retire"),
        ("eu", {"action": "shoot.retire"}, 403, "eu may not use shoot.retire"),
        ("eu", COLLECT_IN_EU | {"cluster": "nowhere"}, 403, "eu may not use pods.collect on nowhere"),
        ("eu", {"action": "shoot.retire", "cluster": "eu"}, 422, "shoot.retire is not on for cluster eu"),
        ("eu", {"action": "pods.collect"}, 422, "pods.collect needs a cluster that the policy has it on for"),
        ("root", {"action": "pods.collect"}, 422, "pods.collect needs a cluster: one of eu, us"),
        ("root", COLLECT_IN_EU | {"cluster": "gardn"}, 422, "unknown cluster gardn (known: eu, us)"),
        (
            "root",
            {"action": "object.expire"},
            422,
            "object.expire is off: the policy has no `ttl` section and no rules",
        ),
        ("root", COLLECT_IN_EU | {"dryrun": True}, 422, "event: dryrun: unknown key (did you mean dryRun?)"),
        ("root", [COLLECT_IN_EU], 422, "event: must be a mapping of keys to values"),
    ],
)
def test_an_event_is_refused_with_its_cause_and_no_foreign_clusters_name(http, ledger, caller, event, status, detail):
    reply = submit(http, event, caller)

    assert (reply.status_code, reply.json()) == (status, {"detail": detail})
    assert ledger.stream.backlog() == 0


def test_a_token_must_cover_all_that_an_event_can_cause(http, ledger):
    apply = {"action": "environment.apply", "manifests": [manifest("ConfigMap", "a")]}
    assert submit(http, apply, "applier").status_code == 202
    with_prune = submit(http, apply | {"params": {"prune": True}}, "applier")
    assert with_prune.status_code == 403
    assert "environment.prune" in with_prune.json()["detail"]

    # Caring for a seed collects the pods of the seed's own cluster, and `carer` may do that on `eu` but not on `us`.
    care = {"action": "seed.care"}
    assert submit(http, care | {"name": "seed-eu"}, "carer").status_code == 202
    assert submit(http, care | {"name": "seed-us"}, "carer").status_code == 403
    assert submit(http, care, "carer").status_code == 403
    assert submit(http, care | {"params": {"healthOnly": True}}, "carer").status_code == 202

    assert ledger.stream.backlog() == 3


def test_an_event_is_judged_by_the_workers_policies_and_passes_if_any_of_them_allows_it(http, ledger):
    def join_worker(name, **sections):
        policy = validate(Policy, {"clusters": {"eu": {}, "new": {}}, **sections}, "policy")
        ledger.policies.publish(policy)
        ledger.processes.report_in(Heartbeat(name=name, slots=1, policy=policy.digest, mode=policy.mode))

    def status_by_cluster():
        return {
            cluster: submit(http, {"action": "pods.collect", "cluster": cluster}).status_code
            for cluster in ("eu", "us", "new", None)
        }

    # With no worker, the API's own policy counts.
    assert status_by_cluster() == {"eu": 202, "us": 202, "new": 422, None: 422}
    assert "warnings" not in http.get("/healthz").json()

    join_worker("old", pods={"clusters": ["eu"]})
    assert status_by_cluster() == {"eu": 202, "us": 422, "new": 422, None: 202}
    assert "differs" in http.get("/healthz").json()["warnings"][0]

    # The two workers would give an event with no cluster different clusters.
    join_worker("new", pods={"clusters": ["new"]})
    assert status_by_cluster() == {"eu": 202, "us": 422, "new": 202, None: 503}


class TestIdempotencyKeys:
    def test_a_key_in_the_header_or_in_the_event_gives_the_first_id_again(self, http, ledger):
        first = submit(http, COLLECT_IN_EU, "eu", key="k").json()

        assert submit(http, COLLECT_IN_EU, "eu", key="k").json() == first
        assert submit(http, COLLECT_IN_EU | {"idempotencyKey": "k"}, "eu").json() == first
        assert ledger.stream.backlog() == 1

    def test_a_key_cannot_be_used_for_another_event(self, http, ledger):
        submit(http, COLLECT_IN_EU, "eu", key="k")

        reply = submit(http, COLLECT_IN_EU | {"namespace": "apps"}, "eu", key="k")

        assert (reply.status_code, reply.json()["detail"]) == (409, "the idempotency key k was used for another event")
        assert ledger.stream.backlog() == 1

    def test_two_different_keys_or_an_overlong_key_are_refused(self, http, ledger):
        assert submit(http, COLLECT_IN_EU | {"idempotencyKey": "other"}, "eu", key="k").status_code == 422
        assert submit(http, COLLECT_IN_EU, "eu", key="k" * 256).status_code == 422
        assert ledger.stream.backlog() == 0

    def test_each_token_has_keys_of_its_own(self, http, ledger):
        replies = [
            submit(http, COLLECT_IN_EU, "eu", key="k"),
            submit(http, COLLECT_IN_EU, "root", key="k"),
            submit(http, COLLECT_IN_EU | {"cluster": "us"}, "us", key="k"),
        ]

        assert len({reply.json()["id"] for reply in replies}) == 3
        assert ledger.stream.backlog() == 3

    def test_manifests_that_arrive_together_under_one_key_are_stored_once(self, http, ledger):
        def send(number):
            return submit(http, large_apply(number, MIB), key="once").status_code

        statuses = in_parallel(send, range(15))

        assert sorted(statuses) == [202] + [409] * 14
        assert len(ledger.store.redis.keys("deadhead:manifests:*")) == 1


class TestLimits:
    def test_bodies_are_held_to_their_form_and_size(self, http, ledger):
        def status_for(body, headers=JSON):
            return http.post("/v1/events", content=body, headers=headers).status_code

        event = json.dumps(COLLECT_IN_EU)

        assert status_for(b"action=pods.collect") == 400
        assert status_for(b"") == 400
        assert status_for(b'{"action": "\xff"}') == 400
        assert status_for(b"[" * 100_000) == 400

        assert status_for(event, {"Content-Type": "text/plain"}) == 415
        assert status_for(event, {}) == 415

        assert status_for(event.ljust(MAX_EVENT_BYTES + 1)) == 413
        assert status_for(b" " * (MAX_BODY_BYTES + 1)) == 413
        chunks_with_no_declared_length = (b" " * MIB for _ in range(9))
        assert status_for(chunks_with_no_declared_length) == 413

        assert status_for(event.ljust(MAX_EVENT_BYTES)) == 202
        assert status_for(event.encode("utf-8-sig"), {"Content-Type": "Application/JSON; charset=utf-8"}) == 202
        assert status_for(event.encode("utf-16")) == 202
        assert ledger.stream.backlog() == 3

    def test_manifests_may_be_large_and_are_stored_only_for_a_caller_who_may_send_them(self, http, ledger):
        metadata = {"namespace": "shop", "name": "a", "labels": {"tanka.dev/environment": "shop"}}
        manifests = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"a": "x" * 2 * MIB}}]
        request = {"action": "environment.apply", "manifests": manifests}

        assert submit(http, request, "us").status_code == 403
        assert not keys_stored_for_senders(ledger)

        event_id = submit(http, request, "eu").json()["id"]
        event = ledger.stream.get(event_id).event()
        assert event.name == "shop"
        assert ledger.manifests.get(event.params["manifests"]) == manifests

    @pytest.mark.parametrize(
        ("caller", "fields", "status"),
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
    def test_a_large_body_is_refused_before_it_is_parsed(self, ledger, tmp_path, caller, fields, status):
        # The body is just within the limit, but its millions of empty mappings would take over twenty times its size
        # once parsed. The event's own fields come last.
        empty_mappings = b"{}," * (MAX_BODY_BYTES // 3 - 100) + b"{}"
        body = b'{"manifests": [' + empty_mappings + b"], " + json.dumps(fields).encode().removeprefix(b"{")
        # The API runs in this process, so that its memory can be measured.
        policy = validate(Policy, POLICY, "policy")
        tokens = Tokens(write_tokens_file(tmp_path / "tokens", GRANTS), policy)
        service = Service(Reloader(lambda _: Snapshot.of(policy)), ledger, Reloader(lambda _: tokens))

        with in_a_thread(service) as http:
            tracemalloc.start()
            reply = http.post("/v1/events", content=body, headers=JSON | token(caller))
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()

        assert reply.status_code == status
        assert peak_bytes < 6 * MAX_BODY_BYTES
        assert not ledger.stream.backlog()
        assert not ledger.store.redis.keys("deadhead:manifests*")

    def test_stored_manifests_take_at_most_a_quarter_of_redis(self, http, ledger):
        ledger.store.redis.config_set("maxmemory", 40 * MIB)
        try:
            # The API's process remembers Redis's settings for this long, so real time must pass.
            time.sleep(FRESH_FOR + 0.1)
            # Three different manifests of 3 MiB fit, and one that is sent again takes no more room.
            accepted = [submit(http, large_apply(number, 3 * MIB)) for number in (0, 1, 2, 2)]
            refused = submit(http, large_apply(3, 3 * MIB))
        finally:
            ledger.store.redis.config_set("maxmemory", 0)

        assert {reply.status_code for reply in accepted} == {202}
        assert refused.status_code == 503
        assert "their limit of 10 MiB" in refused.json()["detail"]

    def test_a_clusters_full_backlog_refuses_its_new_events_and_still_answers_a_repeated_one(self, http, ledger):
        pipe = ledger.store.redis.pipeline()
        for _ in range(MAX_BACKLOG - 1):
            pipe.xadd(EVENTS, {"json": json.dumps(COLLECT_IN_EU)})
        pipe.execute()
        last = submit(http, COLLECT_IN_EU, key="last").json()
        take_in(ledger, last["id"])  # A due job counts as its event did.

        refused = submit(http, COLLECT_IN_EU, key="new")
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "10")
        assert submit(http, COLLECT_IN_EU, key="last").json() == last
        assert submit(http, COLLECT_IN_EU | {"cluster": "us"}).status_code == 202, "another cluster has its own limit"

        http.post(f"/v1/jobs/{last['id']}/cancel")
        assert submit(http, COLLECT_IN_EU, key="new").status_code == 202
