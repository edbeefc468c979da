import pytest

from deadhead.base.errors import ClaimLost, NewerFormat
from deadhead.base.times import DAY
from deadhead.ledger.event_scopes import EventScope, EventScopes
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import LEASE, MAX_CRASHES, WATCHER, Kind, Memory, Origin, State, job_id, new_job
from deadhead.ledger.queue.requests import Request
from deadhead.ledger.queue.storage import Edit
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.results import Findings
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.results import Outcome, result_for

FROM_WATCHER, FROM_A_SCRIPT = Origin(sender=WATCHER), Origin(sender="ci")


def event(name="dev-1", action="shoot.retire", cluster="garden", **fields):
    return Event(action=action, cluster=cluster, namespace="ns", name=name, **fields)


def request(digit):
    return Event(action="environment.apply", cluster="garden", name="shop", params={"manifests": digit * 64})


@pytest.fixture
def take(ledger):
    def take(group="", slots=16, several_clusters=False):
        ledger.processes.report_in(Heartbeat(name=f"w{group}", slots=slots, policy="", mode="enforce", group=group))
        return ledger.scheduler.take(group, several_clusters=several_clusters).jobs

    return take


def begin(ledger, job):
    return ledger.jobs.begin(job.id, job.lease.claim, lambda _: True)


def end(ledger, job, move=lambda job, now: job.rest(State.FINISHED), findings=None):
    return ledger.jobs.end_step(job, findings or Findings(), lambda change: move(change.job, change.now))


def test_duplicates_share_a_job_but_a_dry_run_or_other_params_do_not(ledger):
    for each in (
        event(),
        event(),
        event(idempotency_key="k"),
        event(dry_run=True),
        event(uid="u", params={"now": True}),
    ):
        ledger.jobs.accept(each, FROM_WATCHER)
    assert ledger.jobs.counts()[State.QUEUED] == 3


def test_a_listing_misses_no_job_that_moves_to_a_state_already_read(ledger, take):
    ledger.jobs.accept(event("moves"), FROM_WATCHER)
    [running] = take()
    ledger.jobs.accept(event("stays"), FROM_WATCHER)
    listing = ledger.jobs.having(State.QUEUED, State.RUNNING)
    first = next(listing)
    end(ledger, begin(ledger, running), lambda job, now: job.wait(State.QUEUED, now))
    assert [job.event.name for job in (first, *listing)] == ["stays", "moves"]


@pytest.mark.parametrize("released", [False, True])
def test_a_job_that_is_held_just_after_a_release_looks_again(ledger, take, clock, released):
    ledger.jobs.accept(event(), FROM_WATCHER)
    running = begin(ledger, take()[0])
    if released:
        ledger.controls.release()
    end(ledger, running, lambda job, now: job.rest(State.HELD))
    clock.now += 1
    assert len(take()) == released


@pytest.mark.parametrize("made_again", [False, True])
def test_a_due_time_goes_with_its_lost_record_unless_the_job_is_made_again(ledger, take, monkeypatch, made_again):
    ledger.jobs.accept(event(), FROM_WATCHER)
    ledger.store.redis.delete(f"deadhead:queue:job:{job_id(event())}")
    change_from_cache = ledger.jobs.change_from_cache

    def interrupted(job, make):
        try:
            return change_from_cache(job, make)
        finally:
            if made_again:
                ledger.jobs.accept(event(), FROM_WATCHER)

    with monkeypatch.context() as patch:
        patch.setattr(ledger.jobs, "change_from_cache", interrupted)
        assert take() == []

    assert ledger.scheduler.overdue()[0] == len(take()) == made_again


def test_jobs_on_one_target_take_turns(ledger, take, clock):
    for each in (event(), event(dry_run=True), event("other")):
        ledger.jobs.accept(each, FROM_WATCHER)
    first = take()
    assert sorted(job.event.name for job in first) == ["dev-1", "other"]
    clock.now += 1
    assert not take()
    for job in first:
        end(ledger, job)
    clock.now += 1
    assert [job.event.name for job in take()] == ["dev-1"]


def test_a_claim_is_spent_once_and_a_lost_message_leaves_the_job_due(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    [lost] = take()
    clock.now += LEASE + 1
    [resent] = take()
    begin(ledger, resent)
    for late in (lost, resent):
        with pytest.raises(ClaimLost):
            begin(ledger, late)
    with pytest.raises(ClaimLost):
        end(ledger, lost)
    assert resent.progress.crashes == 0


def test_a_renewed_lease_holds(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    job = begin(ledger, take()[0])
    for _ in range(3):
        clock.now += LEASE - 1
        ledger.jobs.renew(job.id, job.lease.claim)
        assert not take()


def test_a_job_that_kills_every_worker_is_parked_and_the_watcher_revives_it_only_hours_later(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    runs = 0
    for _ in range(20):
        runs += len([begin(ledger, job) for job in take()])
        ledger.jobs.accept(event(), FROM_WATCHER)
        clock.now += 600
    [parked] = ledger.jobs.having(State.PARKED)
    assert runs == MAX_CRASHES + 1 and "its worker was lost" in parked.summary.problem
    clock.now += 6 * 3600
    assert take()


def test_events_for_a_running_job_make_it_run_once_more(ledger, take):
    ledger.jobs.accept(event(), FROM_WATCHER)
    job = begin(ledger, take()[0])
    for _ in range(3):
        ledger.jobs.accept(event(), FROM_WATCHER)
    assert not take()
    end(ledger, job)
    end(ledger, begin(ledger, take()[0]))
    assert not take()
    ledger.jobs.accept(event(), FROM_WATCHER)
    assert take(), "a finished record suppresses nothing"


def test_an_event_wakes_a_sleeper_but_a_dry_run_does_not(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    end(ledger, take()[0], lambda job, now: job.rest(State.SLEEPING, now + 100))
    ledger.jobs.accept(event(dry_run=True), FROM_A_SCRIPT)
    end(ledger, take()[0])
    assert ledger.jobs.get(job_id(event())).due == clock.now + 100
    ledger.jobs.accept(event(), FROM_WATCHER)
    assert [job.id for job in take()] == [job_id(event())]


def test_only_a_command_cuts_a_backoff_short(ledger, take):
    def fail(job, now):
        job.progress.attempts = 3
        job.wait(State.RETRYING, now + 100)

    ledger.jobs.accept(event(), FROM_WATCHER)
    end(ledger, take()[0], fail)
    ledger.jobs.accept(event(), FROM_WATCHER)
    ledger.jobs.accept(event(), FROM_A_SCRIPT)
    assert not take() and ledger.jobs.get(job_id(event())).progress.attempts == 3
    ledger.jobs.accept(event(), Origin(sender="cli"), fresh=True)
    assert [job.progress.attempts for job in take()] == [0]


def test_a_pause_shows_on_a_job_in_its_backoff_and_a_release_starts_it_at_once(ledger, take):
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "1-0")
    end(ledger, take()[0], lambda job, now: job.wait(State.RETRYING, now + 100))
    ledger.controls.hold_retries("garden", "paused")
    assert [(each.outcome, each.reason) for each in ledger.status("1-0").results] == [("held", "paused")]
    assert ledger.controls.wake([State.HELD]) == 1 and take()


def test_the_watcher_revives_a_parked_job_after_a_cool_off_that_doubles(ledger, take, clock):
    ledger.jobs.accept(event(), FROM_WATCHER)
    for cool_off in (60, 120, 240):
        end(ledger, take()[0], lambda job, now: job.park("refused", now))
        ledger.jobs.accept(event(), FROM_WATCHER)
        clock.now += cool_off - 1
        assert not take()
        clock.now += 1


def test_a_sender_is_answered_by_a_pass_that_began_after_its_event(ledger, take):
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "1-0")
    job = begin(ledger, take()[0])
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "2-0")
    end(ledger, job, findings=Findings.of(job.result(Outcome.KEPT, "young")))
    assert (ledger.status("1-0").settled, ledger.status("2-0").settled) == (True, False)
    end(ledger, take()[0], findings=Findings.of(job.result(Outcome.DELETED, "stale")))
    assert [ledger.status(each).results[0].outcome for each in ("1-0", "2-0")] == ["kept", "deleted"]


def test_requests_are_never_merged_and_run_in_order_of_arrival(ledger, take, clock):
    for entry_id, digit in (("3-0", "a"), ("1-0", "a"), ("2-0", "b"), ("2-0", "b")):
        ledger.jobs.accept(request(digit), FROM_A_SCRIPT, entry_id)
    seen = []
    for _ in range(3):
        [job] = take()
        seen.append((job.number, Request(ledger.store, job).superseded(deleting=True)))
        end(ledger, begin(ledger, job))
        clock.now += 1
    assert seen == [(1000, True), (2000, True), (3000, False)] and not take()


def test_a_request_waits_for_an_earlier_entry_that_is_not_recorded_yet(ledger, take, clock):
    earlier, later = (ledger.stream.append(request(digit), "ci") for digit in "ab")
    ledger.jobs.accept(request("b"), FROM_A_SCRIPT, later)
    assert not take()
    ledger.jobs.accept(request("a"), FROM_A_SCRIPT, earlier)
    clock.now += 1
    assert [job.event.params for job in take()] == [request("a").params]


def test_lanes_take_turns_and_one_cluster_never_has_every_slot(ledger, take):
    for number in range(40):
        ledger.jobs.accept(event(f"p{number}", "pods.collect", "slow"), FROM_WATCHER)
    assert len(take(several_clusters=True) + take(several_clusters=True)) == 12
    for number in range(5):
        ledger.jobs.accept(event(f"s{number}"), FROM_WATCHER)
        ledger.jobs.accept(event(f"p{number}", "pods.collect", "other"), FROM_WATCHER)
    assert sorted(job.cluster for job in take(several_clusters=True)) == ["garden", "garden", "other", "other"]


def test_a_temporary_worker_takes_only_its_commands_jobs_and_leaves_them_to_others(ledger, take, clock):
    ledger.jobs.accept(event("theirs"), FROM_WATCHER)
    ledger.jobs.accept(event("ours"), Origin(sender="cli", group="c1"))
    assert [job.event.name for job in take("c1")] == ["ours"]
    [theirs] = take()
    end(ledger, theirs)
    clock.now += LEASE + 1
    assert [job.event.name for job in take()] == ["ours"]


def test_a_job_in_a_newer_format_is_left_whole(ledger, take):
    ledger.jobs.accept(event(), FROM_WATCHER)
    redis, name = ledger.store.redis, f"deadhead:queue:job:{job_id(event())}"
    redis.set(name, newer := redis.get(name).replace('"format":2', '"format":3'))
    assert not take()
    with pytest.raises(NewerFormat):
        ledger.jobs.accept(event(), FROM_WATCHER)
    assert redis.get(name) == newer and redis.zcard("deadhead:queue:due:|garden|shoot.retire|") == 1


def test_nothing_about_an_ended_job_is_kept_for_ever(ledger, take, clock):
    ledger.jobs.accept(request("a"), FROM_A_SCRIPT, "1-0")
    job = begin(ledger, take()[0])
    end(ledger, job, findings=Findings.of(job.result(Outcome.DONE, "applied")))
    take()
    lasting = {name for name in ledger.store.redis.scan_iter() if ledger.store.redis.ttl(name) < 0}
    assert lasting == {"deadhead:queue:state:finished"}  # It is pruned by its scores.


def test_a_cancelled_sweep_starts_nothing_more_and_takes_its_batches_with_it(ledger, take):
    ledger.jobs.accept(event(None, "pods.collect"), FROM_A_SCRIPT, "1-0")
    sweep = begin(ledger, take()[0])
    batch = ledger.jobs.accept_subtask(sweep, "pods.delete", {})
    ledger.cancel("1-0", "a test")
    with pytest.raises(ClaimLost):
        ledger.jobs.accept_subtask(sweep, "pods.delete", {})
    with pytest.raises(ClaimLost):
        ledger.jobs.change_all([ledger.jobs.found(new_job(event()), FROM_A_SCRIPT, sweep)], parent=sweep)
    assert ledger.jobs.get(batch).state is State.CANCELLED and not take()


def test_a_sender_who_joins_the_watchers_sweep_sees_its_batches(ledger, take):
    ledger.jobs.accept(event(None, "pods.collect"), FROM_WATCHER)
    ledger.jobs.accept(event(None, "pods.collect"), FROM_A_SCRIPT, "1-0")
    sweep = begin(ledger, take()[0])
    ledger.jobs.accept_subtask(sweep, "pods.delete", {})
    end(ledger, sweep)
    assert ledger.status("1-0").state is State.QUEUED and take()[0].origin.sender == "ci"


def test_a_request_that_is_retried_while_it_runs_still_runs_once(ledger, take):
    ledger.jobs.accept(request("a"), FROM_A_SCRIPT, "1-0")
    job = begin(ledger, take()[0])
    ledger.controls.retry(job.id, Origin(sender="cli"))
    assert end(ledger, job).state is State.FINISHED


def test_a_notification_is_not_held_by_a_pause_and_cancelling_it_undoes_nothing(ledger, take):
    ledger.jobs.accept(event(), FROM_WATCHER)

    def finish_and_notify(change):
        change.job.rest(State.FINISHED)
        ledger.jobs.start_beside(change, Kind.SIDE_EFFECT, "notify.events", Memory())

    ledger.jobs.end_step(take()[0], Findings(), finish_and_notify)
    delivery = end(ledger, take()[0], lambda job, now: job.wait(State.RETRYING, now + 100))
    ledger.controls.hold_retries(None, "paused")
    assert ledger.jobs.get(delivery.id).state is State.RETRYING
    ledger.controls.cancel(delivery.id, "a test")
    assert ledger.jobs.get(delivery.id).state is State.CANCELLED


def test_a_hundred_events_are_recorded_in_two_round_trips(ledger, monkeypatch):
    ledger.jobs.accept(event("warm-up"), FROM_WATCHER)
    redis, trips = ledger.store.redis, []
    send = redis.execute_command
    with monkeypatch.context() as patch:
        patch.setattr(redis, "execute_command", lambda *words, **more: trips.append(words[0]) or send(*words, **more))
        ledger.jobs.change_all([ledger.jobs.arrival(event(f"s{n % 50}"), FROM_A_SCRIPT, f"{n}-0") for n in range(100)])

    assert trips == ["MGET", "EVALSHA"] and ledger.jobs.counts()[State.QUEUED] == 51
    assert ledger.status("3-0").job == ledger.status("53-0").job == job_id(event("s3"))


def test_an_edit_that_another_overtakes_is_made_again_and_the_others_once(ledger):
    ids = [job_id(event(name)) for name in "abc"]
    for name in "abc":
        ledger.jobs.accept(event(name), FROM_WATCHER)
    rivals = [lambda: ledger.jobs.change(ids[1], count)] * 3

    def count(change):
        change.job.progress.polls += 1
        change.pipe.incr(f"made:{change.job.id}")

    def overtaken(change):
        rivals and rivals.pop()()
        count(change)

    ledger.jobs.change_all([Edit(ids[0], count), Edit(ids[1], overtaken), Edit(ids[2], count)])

    assert [ledger.jobs.get(each).progress.polls for each in ids] == [1, 4, 1]
    assert ledger.store.redis.mget([f"made:{each}" for each in ids]) == ["1", "4", "1"]


def test_a_step_can_report_more_results_than_a_script_takes_arguments(ledger, take):
    ledger.jobs.accept(event(None), FROM_A_SCRIPT, "1-0")
    job, findings = take()[0], Findings()
    for number in range(4500):
        findings.add(job.result(Outcome.KEPT, "young").model_copy(update={"name": f"s{number}"}))
    end(ledger, job, findings=findings)
    assert len(ledger.status("1-0").results) == 4500


def test_namesakes_in_two_api_groups_each_have_their_result_and_the_jobs_target_has_one(ledger, take):
    def about(api_version, kind, outcome):
        obj = {"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "ns", "name": "dev-1"}}
        return result_for("shoot.retire", "garden", obj, outcome, api_version)

    ledger.jobs.accept(event(), FROM_A_SCRIPT, "1-0")
    job = take()[0]
    findings = Findings(target=job.result(Outcome.DONE, ""))
    findings.add(about("networking.istio.io/v1", "Gateway", Outcome.FAILED))
    findings.add(about("gateway.networking.k8s.io/v1", "Gateway", Outcome.DONE))
    findings.add(about("core.gardener.cloud/v1beta1", "Shoot", Outcome.DELETING))
    findings.add(job.result(Outcome.DELETED, "seen gone"))
    end(ledger, job, findings=findings)

    assert [each.outcome for each in ledger.status("1-0").results] == ["done", "failed", "deleted"]


def test_a_steps_end_whose_reply_is_lost_moves_the_job_on_once(ledger, take, clock, monkeypatch):
    ledger.jobs.accept(event(), FROM_WATCHER)
    job, commit = begin(ledger, take()[0]), Transaction.commit
    with monkeypatch.context() as patch, pytest.raises(ClaimLost):
        patch.setattr(Transaction, "commit", lambda *both: commit(*both) and commit(*both))  # As redis-py repeats it.
        end(ledger, job, lambda job, now: job.advance(job.progress.step + "next", now))

    clock.now += LEASE + 1
    assert [(each.progress.step, each.progress.crashes) for each in take()] == [("next", 0)]


def test_all_that_an_event_leaves_behind_goes_with_its_report(ledger, take, clock):
    redis = ledger.store.redis
    ledger.jobs.accept(event(), FROM_A_SCRIPT, "5-0")
    EventScopes(ledger, Policy()).note("5-0", EventScope("shoot.retire", "garden", "ns"))

    end(ledger, begin(ledger, take()[0]))

    assert [0 < redis.ttl(each) <= DAY for each in redis.keys("*:5-0")] == [True] * 2
    clock.now += 60
    assert ledger.jobs.forget_ended(10) == 1 and not redis.keys("*:5-0")
