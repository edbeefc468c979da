import pytest

from deadhead.base.errors import ClaimLost
from deadhead.ledger import keys
from deadhead.ledger.audit import Record
from deadhead.ledger.limits import Admission, Charge
from deadhead.ledger.queue.job import Lease, new_job
from deadhead.schema.events import Event
from tests.holds import clear_breakers, lift_pauses


def charge(uid):
    return Charge("shoots", uid, limit=2, per=100, deletes=True)


@pytest.fixture
def admit(ledger):
    ledger.store.redis.hset(keys.CLAIMS, "job", "claim")

    def admit(uid, cluster="garden", claim="claim", jobs_cluster=None):
        fields = {"sender": "ci", "job": "job", "action": "shoot.retire", "verb": "delete", "kind": "Shoot"}
        record = Record(cluster=cluster, uid=uid, rule="shoot.stale", evidence="old", **fields)
        job = new_job(Event(action="shoot.retire", cluster=jobs_cluster or cluster), lease=Lease(claim))
        job.id = "job"
        return ledger.limits.admit(job, [(record, charge(uid))])[0]

    return admit


def test_an_object_is_charged_once_and_the_first_over_budget_trips_the_breaker(ledger, admit, clock):
    answers = [admit(uid) for uid in "aabcdb"]
    assert [bool(each.held) for each in answers] == [False, False, False, True, True, False]
    assert [each.tripped for each in answers] == [False, False, False, True, False, False]
    assert [each.uid for each in ledger.audit.newest_first()] == list("bbaa")
    clock.now += 1000
    lift_pauses(ledger)
    assert admit("c").held, "neither time nor a plain resume clears a breaker"
    clear_breakers(ledger)
    assert not admit("c").held


def test_the_window_slides(admit, clock):
    for uid in "abcde":
        assert not admit(uid).held
        clock.now += 51


def test_a_charge_is_refunded_only_if_no_deletion_under_it_can_have_worked(ledger, admit):
    only, first, second = map(admit, "abb")
    ledger.limits.refund(charge("a"), only)
    ledger.limits.refund(charge("b"), first)
    assert ledger.limits.spent("shoots", 100) == 1
    ledger.limits.refund(charge("b"), second)
    assert ledger.limits.spent("shoots", 100) == 0


def test_a_refund_that_is_sent_twice_leaves_another_jobs_charge(ledger, admit):
    refused, _accepted = admit("a"), admit("a")
    for _ in range(2):
        ledger.limits.refund(charge("a"), refused)
    assert ledger.limits.spent("shoots", 100) == 1 and ledger.limits.may_have_deleted("a")


@pytest.mark.parametrize("same_id", [False, True])
def test_a_refund_of_what_only_the_old_master_admitted_leaves_another_jobs_charge(ledger, admit, same_id):
    accepted = admit("a")
    lost = Admission(accepted.record_id if same_id else "1-0", accepted.stored.replace('"job":"job"', '"job":"other"'))
    ledger.limits.refund(charge("a"), lost)
    assert ledger.limits.spent("shoots", 100) == 1 and ledger.limits.may_have_deleted("a")


def test_a_pause_holds_its_cluster_and_costs_no_budget(ledger, admit):
    ledger.pauses.add("garden", "test", "paused: incident")
    assert (admit("a").held, admit("b", "other").held) == ("paused: incident", "")
    assert ledger.limits.spent("shoots", 100) == 1


def test_a_worker_that_lost_its_claim_cannot_write(ledger, admit):
    with pytest.raises(ClaimLost):
        admit("a", claim="older")
    assert not list(ledger.audit.newest_first())


def test_a_record_shows_its_result_until_it_is_trimmed(ledger, admit, clock):
    first, _second = admit("a"), admit("b")
    ledger.audit.conclude([(first.record_id, "accepted")])
    ledger.audit.trim(3600)
    assert [(each.uid, each.result) for each in ledger.audit.newest_first()] == [("b", "unknown"), ("a", "accepted")]
    assert next(ledger.audit.follow("0-0")).uid == "a"
    clock.now += 7200
    ledger.audit.trim(3600)
    assert not list(ledger.audit.newest_first())


def test_a_charge_counts_from_its_latest_write(admit, clock):
    for pause in (90, 20):
        assert not admit("a").held and not admit("b").held
        clock.now += pause
    assert admit("c").held


def test_a_pause_of_a_jobs_cluster_holds_its_writes_to_another(ledger, admit):
    ledger.pauses.add("garden", "test", "paused")
    assert admit("a", cluster="kcp", jobs_cluster="garden").held == "paused"
    assert not admit("a", cluster="kcp").held
