"""Which writes the ledger admits, by budgets, breakers, pauses and the job's lease, and what it records of them."""

import pytest

from deadhead.base.errors import LeaseLost
from deadhead.base.times import HOUR
from deadhead.ledger import keys
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.limits import Admission, Charge
from deadhead.ledger.queue.job import Lease, new_job
from deadhead.schema.events import Event
from tests.holds import clear_breakers, lift_pauses

WINDOW = 100
"""The budget in these tests allows two objects in this many seconds."""


def charge(uid):
    return Charge("shoots", uid, limit=2, per=WINDOW, deletes=True)


def spent(ledger):
    return ledger.limits.spent("shoots", WINDOW)


@pytest.fixture
def admit(ledger, redis):
    """Asks for the deletion of one shoot, on behalf of a job that has a lease."""
    redis.hset(keys.CLAIMS, "job", "valid")

    def admit(uid, cluster="garden", lease_token="valid", jobs_cluster=None):
        fields = {"sender": "ci", "job": "job", "action": "shoot.retire", "verb": "delete", "kind": "Shoot"}
        record = AuditRecord(cluster=cluster, uid=uid, rule="shoot.stale", evidence="old", **fields)
        job = new_job(Event(action="shoot.retire", cluster=jobs_cluster or cluster), lease=Lease(lease_token))
        job.id = "job"
        [admission] = ledger.limits.admit(job, [(record, charge(uid))])
        return admission

    return admit


def test_an_object_is_charged_once_and_the_first_over_budget_trips_the_breaker(ledger, admit):
    admissions = [admit(uid) for uid in ("a", "a", "b", "c", "d", "b")]

    assert [bool(admission.held) for admission in admissions] == [False, False, False, True, True, False]
    assert [admission.tripped for admission in admissions] == [False, False, False, True, False, False]
    assert [record.uid for record in ledger.audit.newest_first()] == ["b", "b", "a", "a"]


def test_neither_time_nor_a_plain_resume_clears_a_breaker(ledger, admit, clock):
    for uid in "abc":
        admit(uid)

    clock.now += 10 * WINDOW
    lift_pauses(ledger)
    assert admit("c").held

    clear_breakers(ledger)
    assert not admit("c").held


def test_the_window_slides(admit, clock):
    for uid in "abcde":
        assert not admit(uid).held
        clock.now += WINDOW / 2 + 1


def test_a_charge_counts_from_its_latest_write(admit, clock):
    # In the end, the first writes have left the window, and the second ones have not.
    for seconds in (WINDOW - 10, 20):
        assert not admit("a").held
        assert not admit("b").held
        clock.now += seconds

    assert admit("c").held


def test_a_charge_is_refunded_only_if_no_deletion_under_it_can_have_worked(ledger, admit):
    only_of_a = admit("a")
    first_of_b = admit("b")
    second_of_b = admit("b")

    ledger.limits.refund(charge("a"), only_of_a)
    ledger.limits.refund(charge("b"), first_of_b)
    assert spent(ledger) == 1

    ledger.limits.refund(charge("b"), second_of_b)
    assert spent(ledger) == 0


def test_a_refund_that_is_sent_twice_leaves_another_jobs_charge(ledger, admit):
    refused = admit("a")
    admit("a")

    ledger.limits.refund(charge("a"), refused)
    ledger.limits.refund(charge("a"), refused)

    assert spent(ledger) == 1
    assert ledger.limits.may_have_deleted("a")


@pytest.mark.parametrize("same_id", [False, True])
def test_a_refund_of_what_only_the_old_master_admitted_leaves_another_jobs_charge(ledger, admit, same_id):
    accepted = admit("a")
    lost_in_a_failover = Admission(
        record_id=accepted.record_id if same_id else "1-0",
        stored=accepted.stored.replace('"job":"job"', '"job":"other"'),
    )

    ledger.limits.refund(charge("a"), lost_in_a_failover)

    assert spent(ledger) == 1
    assert ledger.limits.may_have_deleted("a")


def test_a_pause_holds_its_cluster_and_costs_no_budget(ledger, admit):
    ledger.pauses.add("garden", by="test", reason="paused: incident")

    assert admit("a", cluster="garden").held == "paused: incident"
    assert admit("b", cluster="other").held == ""
    assert spent(ledger) == 1


def test_a_pause_of_a_jobs_cluster_holds_its_writes_to_another(ledger, admit):
    ledger.pauses.add("garden", by="test", reason="paused")

    assert admit("a", cluster="kcp", jobs_cluster="garden").held == "paused"
    assert not admit("a", cluster="kcp").held


def test_a_worker_that_has_lost_its_lease_cannot_write(ledger, admit):
    with pytest.raises(LeaseLost):
        admit("a", lease_token="older")

    assert not list(ledger.audit.newest_first())


def test_an_audit_record_shows_its_result_until_it_is_trimmed(ledger, admit, clock):
    concluded = admit("a")
    admit("b")
    ledger.audit.conclude([(concluded.record_id, "accepted")])

    ledger.audit.trim(keep_for=HOUR)
    results = [(record.uid, record.result) for record in ledger.audit.newest_first()]
    assert results == [("b", "unknown"), ("a", "accepted")]
    assert next(ledger.audit.follow(after="0-0")).uid == "a"

    clock.now += 2 * HOUR
    ledger.audit.trim(keep_for=HOUR)
    assert not list(ledger.audit.newest_first())
