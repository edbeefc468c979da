"""Which due jobs run next: one for each target, requests in order, and a fair share for each lane."""

from deadhead.ledger.queue.job import LEASE, Origin
from deadhead.ledger.queue.requests import Request
from tests.ledger.jobs import FROM_A_SCRIPT, FROM_WATCHER, begin_step, end_step, event, names, request


def test_jobs_on_one_target_take_turns(ledger, take, clock):
    for sent in (event("dev-1"), event("dev-1", dry_run=True), event("other")):
        ledger.jobs.accept(sent, FROM_WATCHER)

    running = take()
    assert sorted(names(running)) == ["dev-1", "other"]
    clock.now += 1
    assert not take()

    for job in running:
        end_step(ledger, job)
    clock.now += 1
    assert names(take()) == ["dev-1"]


def test_requests_are_never_merged_and_run_in_order_of_arrival(ledger, take, clock):
    # The first and the third request are alike. They are recorded out of order, and the second one twice.
    for entry_id, digit in (("3-0", "a"), ("1-0", "a"), ("2-0", "b"), ("2-0", "b")):
        ledger.jobs.accept(request(digit), FROM_A_SCRIPT, entry_id)

    arrival_numbers = []
    superseded = []
    for _ in range(3):
        [job] = take()
        arrival_numbers.append(job.number)
        superseded.append(Request(ledger.store, job).superseded(deleting=True))
        end_step(ledger, begin_step(ledger, job))
        clock.now += 1

    assert arrival_numbers == [1000, 2000, 3000]
    assert superseded == [True, True, False]
    assert not take()


def test_a_request_waits_for_an_earlier_entry_that_is_not_recorded_yet(ledger, take, clock):
    earlier_id = ledger.stream.append(request("a"), "ci")
    later_id = ledger.stream.append(request("b"), "ci")

    ledger.jobs.accept(request("b"), FROM_A_SCRIPT, later_id)
    assert not take()

    ledger.jobs.accept(request("a"), FROM_A_SCRIPT, earlier_id)
    clock.now += 1
    assert [job.event.params for job in take()] == [request("a").params]


def test_lanes_take_turns_and_one_cluster_never_has_every_slot(ledger, take):
    for number in range(40):
        ledger.jobs.accept(event(f"p{number}", "pods.collect", cluster="slow"), FROM_WATCHER)

    # Of the 16 slots, one cluster may use three for each that stays free.
    two_rounds = take(several_clusters=True) + take(several_clusters=True)
    assert len(two_rounds) == 12

    for number in range(5):
        ledger.jobs.accept(event(f"s{number}", "shoot.retire", cluster="garden"), FROM_WATCHER)
        ledger.jobs.accept(event(f"p{number}", "pods.collect", cluster="other"), FROM_WATCHER)
    assert sorted(job.cluster for job in take(several_clusters=True)) == ["garden", "garden", "other", "other"]


def test_a_temporary_worker_takes_only_its_commands_jobs_and_regular_workers_inherit_them(ledger, take, clock):
    ledger.jobs.accept(event("from-watcher"), FROM_WATCHER)
    ledger.jobs.accept(event("from-command"), Origin(sender="cli", group="c1"))

    assert names(take(group="c1")) == ["from-command"]
    [from_watcher] = take()
    end_step(ledger, from_watcher)

    # The temporary worker falls silent, and its lease runs out.
    clock.now += LEASE + 1
    assert names(take()) == ["from-command"]


def test_two_jobs_on_one_target_whose_leases_have_both_run_out_do_not_wait_for_each_other(ledger, take, clock):
    # A temporary worker dies with its job. A second one passes that job, and dies too.
    for group, dry_run in (("c1", True), ("c2", False)):
        ledger.jobs.accept(event("dev-1", dry_run=dry_run), Origin(sender="cli", group=group))
        [job] = take(group=group)
        begin_step(ledger, job)
        clock.now += LEASE + 1

    [first] = take()
    end_step(ledger, first)
    clock.now += 1
    [second] = take()

    assert {first.event.dry_run, second.event.dry_run} == {True, False}
    assert (first.progress.crashes, second.progress.crashes) == (1, 1)
