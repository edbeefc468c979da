"""Each token sees only its own jobs, trees and audit records."""

import json
from types import SimpleNamespace

import pytest

from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.keys import AUDIT, JOB
from deadhead.ledger.queue.job import Origin, State, new_job
from deadhead.ledger.results import Findings
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome
from tests.api import token
from tests.chains.api.callers import COLLECT_IN_EU, submit, take_in

UNKNOWN_ID = "1-1"
TREE_WITH_NO_CLUSTER = {"action": "application.tree"}
"""The policy places this event on `eu`."""


def who_sees(http, path):
    callers = ("root", "eu", "us", "pods")
    return [caller for caller in callers if http.get(path, headers=token(caller)).status_code == 200]


def append_to_stream(ledger, event):
    """Enqueue as another system would with XADD, so that the API has made no note of what the event is about."""
    return ledger.stream.append_unchecked(json.dumps(event), "stream")


def dead_letter(ledger, event):
    event_id = append_to_stream(ledger, event)
    ledger.stream.dead_letter(ledger.stream.get(event_id), "refused")
    return event_id


class TestJobs:
    def test_a_status_is_seen_only_within_a_tokens_limits_wherever_its_event_has_got_to(self, http, ledger):
        still_on_stream = append_to_stream(ledger, TREE_WITH_NO_CLUSTER)
        taken_in = append_to_stream(ledger, COLLECT_IN_EU)
        take_in(ledger, taken_in)
        ledger.reports.alias("a-celery-task", taken_in)
        refused = dead_letter(ledger, COLLECT_IN_EU)
        unreadable = dead_letter(ledger, "?")
        outlived_its_job = submit(http, COLLECT_IN_EU | {"cluster": "us"}).json()["id"]
        ledger.store.redis.delete(JOB.of(take_in(ledger, outlived_its_job).id))

        expected = {
            still_on_stream: ["root", "eu"],
            taken_in: ["root", "eu", "pods"],
            "a-celery-task": ["root", "eu", "pods"],
            refused: ["root", "eu", "pods"],
            outlived_its_job: ["root", "us", "pods"],
            unreadable: ["root"],
            UNKNOWN_ID: [],
        }
        assert {event_id: who_sees(http, f"/v1/jobs/{event_id}") for event_id in expected} == expected

    @pytest.mark.parametrize(
        ("event", "is_taken_in", "viewers"),
        [(TREE_WITH_NO_CLUSTER, False, ["root", "eu"]), (COLLECT_IN_EU, True, ["root", "eu", "pods"])],
    )
    def test_a_job_is_cancelled_only_within_a_tokens_limits(self, http, ledger, event, is_taken_in, viewers):
        event_id = append_to_stream(ledger, event)
        if is_taken_in:
            take_in(ledger, event_id)

        by_outsider = http.post(f"/v1/jobs/{event_id}/cancel", headers=token("us"))
        assert by_outsider.status_code == 404
        assert by_outsider.text == http.post(f"/v1/jobs/{UNKNOWN_ID}/cancel").text
        assert ledger.status(event_id).state is State.QUEUED

        by_insider = http.post(f"/v1/jobs/{event_id}/cancel", headers=token("eu"))
        assert by_insider.json()["state"] == "cancelled"
        assert who_sees(http, f"/v1/jobs/{event_id}") == viewers

    def test_a_refused_event_has_nothing_to_cancel(self, http, ledger):
        event_id = dead_letter(ledger, COLLECT_IN_EU)

        assert http.post(f"/v1/jobs/{event_id}/cancel").status_code == 409

    def test_nothing_that_a_job_outside_the_tokens_limits_has_found_is_shown(self, http, ledger):
        # A job on `eu` has started one on `us`. Each has a result, an error and a detail that name its cluster.
        reply = submit(http, COLLECT_IN_EU)
        event_id = reply.json()["id"]
        parent = take_in(ledger, event_id)
        child = ledger.jobs.edit_to_start(
            new_job(Event(action="pods.collect", cluster="us")), Origin(sender="root"), parent
        )
        ledger.jobs.change_all([child], parent=parent)
        for job in map(ledger.jobs.get, ledger.jobs_of(event_id)):
            findings = Findings(errors=[job.cluster], details={job.cluster: 1})
            findings.add(job.result(Outcome.DELETED, ""))
            ledger.reports.add(ledger.store.redis, job, findings)

        for caller, clusters in {"root": ["eu", "us"], "eu": ["eu"]}.items():
            status = http.get(reply.headers["Location"], headers=token(caller)).json()
            assert [result["cluster"] for result in status["results"]] == clusters
            assert status["errors"] == clusters
            assert sorted(status["details"]) == clusters


def test_a_tree_needs_its_action_and_cluster(http, ledger):
    ledger.blobs.trees.put("eu/shop/web", {"nodes": [1]}, 60)

    assert http.get("/v1/trees/eu/shop/web").json() == {"nodes": [1]}
    assert who_sees(http, "/v1/trees/eu/shop/web") == ["root", "eu"]
    assert http.get("/v1/trees/eu/shop/other").status_code == 404
    assert http.get("/v1/trees/eu/shop/other", headers=token("us")).status_code == 403


class TestTheAuditLog:
    @pytest.fixture
    def log(self, http, ledger):
        """Five deletions, of which only `c` is by a real job, and only `a` has a result."""
        event_id = submit(http, COLLECT_IN_EU).json()["id"]
        job_id = take_in(ledger, event_id).id
        record_ids = {}

        def add(name, cluster, kind="Pod", action="pods.collect", job="j", entry_id="*"):
            constant_fields = {"sender": "ci", "verb": "delete", "rule": "r", "evidence": "e"}
            record = AuditRecord(action=action, cluster=cluster, kind=kind, name=name, job=job, **constant_fields)
            record_ids[name] = ledger.store.redis.xadd(AUDIT, {"json": record.model_dump_json()}, entry_id)

        add("old", "eu", entry_id="9-0")  # An entry's id starts with its time, so this one is from 1970.
        add("a", "eu")
        add("b", "us")
        add("c", "eu", kind="Secret", action="object.expire", job=job_id)
        add("d", "eu")
        ledger.audit.conclude([(record_ids["a"], "accepted")])
        return SimpleNamespace(event_id=event_id, job_id=job_id, record_ids=record_ids)

    def page(self, http, caller, **query):
        """Return the names on one page, and the page's `next`."""
        page = http.get("/v1/audit", params=query, headers=token(caller)).json()
        return " ".join(record["name"] for record in page["records"]), page["next"]

    def test_is_limited_to_the_tokens_actions_and_clusters(self, http, log):
        assert self.page(http, "root") == ("d c b a old", None)
        assert self.page(http, "eu") == ("d c a old", None)
        assert self.page(http, "us") == ("b", None)
        assert self.page(http, "pods") == ("d b a old", None)
        assert self.page(http, "us", cluster="eu") == ("", None)

    def test_is_filtered(self, http, log):
        assert self.page(http, "root", kind="pod", cluster="eu", since="1h") == ("d a", None)
        assert self.page(http, "root", name="") == ("", None)
        assert self.page(http, "root", job=log.event_id) == ("c", None)
        assert self.page(http, "root", job=log.job_id) == ("c", None)

    def test_is_paged(self, http, log):
        names, cursor = self.page(http, "eu", limit=2)

        assert names == "d c"
        assert self.page(http, "eu", limit=2, before=cursor) == ("a old", None)

    def test_shows_a_result_that_was_written_after_the_start_of_the_page(self, http, log):
        first_record, *_ = http.get("/v1/audit", params={"before": log.record_ids["b"]}).json()["records"]

        assert first_record["result"] == "accepted"

    @pytest.mark.parametrize(
        ("parameter", "value"), [("clutser", "eu"), ("since", "3"), ("limit", 1001), ("before", "9" * 20 + "-0")]
    )
    def test_refuses_a_wrong_parameter_by_its_name(self, http, ledger, parameter, value):
        reply = http.get("/v1/audit", params={parameter: value})

        assert reply.status_code == 422
        assert reply.json()["detail"].startswith(parameter)
