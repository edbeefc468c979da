"""What a sender sees of its event, and for how long."""

from deadhead.base.times import DAY
from deadhead.ledger.event_scopes import EventScope, EventScopes
from deadhead.ledger.queue.job import State
from deadhead.ledger.results import Findings
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, result_for
from tests.ledger.jobs import FROM_A_SCRIPT, FROM_WATCHER, begin_step, end_step, event


def test_a_sender_is_answered_by_a_pass_that_began_after_its_event(ledger, take):
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "1-0")
    job = begin_step(ledger, take()[0])
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "2-0")

    end_step(ledger, job, findings=Findings.of(job.result(Outcome.KEPT, "young")))
    assert ledger.status("1-0").settled
    assert not ledger.status("2-0").settled

    end_step(ledger, take()[0], findings=Findings.of(job.result(Outcome.DELETED, "stale")))
    assert ledger.status("1-0").results[0].outcome == "kept"
    assert ledger.status("2-0").results[0].outcome == "deleted"


def test_a_sender_who_joins_the_watchers_sweep_sees_its_batches(ledger, take):
    sweep_event = event(name=None, action="pods.collect")
    ledger.jobs.accept(sweep_event, FROM_WATCHER)
    ledger.jobs.accept(sweep_event, FROM_A_SCRIPT, "1-0")
    sweep = begin_step(ledger, take()[0])

    ledger.jobs.accept_subtask(sweep, "pods.delete", {})
    end_step(ledger, sweep)

    assert ledger.status("1-0").state is State.QUEUED
    [batch] = take()
    assert batch.origin.sender == "ci"


def test_a_step_can_report_more_results_than_a_script_takes_arguments(ledger, take):
    count = 4500  # Each result takes two words, and Lua limits a command to 8,000.
    ledger.jobs.accept(event(name=None), FROM_A_SCRIPT, "1-0")
    [job] = take()
    findings = Findings()
    for number in range(count):
        findings.add(job.result(Outcome.KEPT, "young").model_copy(update={"name": f"s{number}"}))

    end_step(ledger, job, findings=findings)

    assert len(ledger.status("1-0").results) == count


def test_namesakes_in_two_api_groups_each_have_their_result_and_the_jobs_target_has_one(ledger, take):
    def result_about(api_version, kind, outcome):
        obj = {"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "ns", "name": "dev-1"}}
        return result_for("shoot.retire", "garden", obj, outcome, api_version)

    ledger.jobs.accept(event(), FROM_A_SCRIPT, "1-0")
    [job] = take()
    findings = Findings(target=job.result(Outcome.DONE, ""))
    findings.add(result_about("networking.istio.io/v1", "Gateway", Outcome.FAILED))
    findings.add(result_about("gateway.networking.k8s.io/v1", "Gateway", Outcome.DONE))
    # Both of these are about the job's target, though only the first names its API group.
    findings.add(result_about("core.gardener.cloud/v1beta1", "Shoot", Outcome.DELETING))
    findings.add(job.result(Outcome.DELETED, "seen gone"))

    end_step(ledger, job, findings=findings)

    assert [result.outcome for result in ledger.status("1-0").results] == ["done", "failed", "deleted"]


def test_all_that_an_event_leaves_behind_goes_with_its_report(ledger, redis, take, clock):
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "5-0")
    EventScopes(ledger, Policy()).note("5-0", EventScope("shoot.retire", "garden", "ns"))

    end_step(ledger, begin_step(ledger, take()[0]))

    receipt_and_scope = redis.keys("*:5-0")
    assert len(receipt_and_scope) == 2
    assert all(0 < redis.ttl(key) <= DAY for key in receipt_and_scope)

    clock.now += 60
    assert ledger.jobs.forget_ended(10) == 1
    assert not redis.keys("*:5-0")
