"""Each token sees only its own jobs, trees and audit records."""

import json

from deadhead.ledger.audit import Record
from deadhead.ledger.keys import AUDIT, JOB
from deadhead.ledger.queue.job import Origin, State, new_job
from deadhead.ledger.results import Findings
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome
from tests.api import token
from tests.chains.api.callers import GRANTS, PODS, post, take_in


def who_sees(http, path):
    return [name for name in GRANTS if http.get(path, headers=token(name)).status_code == 200]


def test_a_job_is_seen_and_cancelled_only_within_a_tokens_limits(http, ledger):
    def xadd(event):
        return ledger.stream.append_unchecked(json.dumps(event), "stream")

    unplaced, recorded, refused, garbage = map(xadd, [{"action": "application.tree"}, PODS, PODS, "?"])
    outlived = post(http, PODS | {"cluster": "us"}).json()["id"]
    take_in(ledger, recorded)
    ledger.store.redis.delete(JOB.of(take_in(ledger, outlived).id))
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
    child = ledger.jobs.found(new_job(Event(action="pods.collect", cluster="us")), Origin(sender="root"), parent)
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
