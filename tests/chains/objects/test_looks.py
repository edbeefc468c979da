"""What workers do by themselves when a record's look is due, and what they leave alone."""

import math
import time

import orjson
import pytest
from msgspec.structs import replace

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.ledger import keys
from deadhead.ledger.migrations import migrate
from deadhead.ledger.objects.record import ObjectRecord, Place
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import written_rejection
from tests.harness import outcomes
from tests.samples import SAMPLES


def migrate_from_format_1(system, **string_keys):
    """Mark Redis as being in format 1, add these keys of that format, and migrate it."""
    system.ledger.store.redis.mset({keys.FORMAT: 1, **string_keys})
    migrate(system.ledger)


@pytest.mark.parametrize("action", ["", "environment.prune", "no.such.action"])
def test_a_record_that_no_job_can_be_started_for_holds_up_no_other(system, admin, rule, plant, sweep, later, action):
    obj = plant()
    system.serve(rules=[rule(after="1h")], environments={})
    sweep()
    # No look can run under this action. The look has been due since 1970, so it is the first in line.
    odd = ObjectRecord(Place("odd", "default", action, "v1", "ConfigMap", "apps", "odd"), look=1)
    system.ledger.objects.change({"odd": lambda *_: odd})

    later(HOUR + 1)

    assert not admin.get(obj)


def test_a_look_is_not_lost_to_a_job_that_has_passed_its_object_already(system, admin, rule, plant, sweep, later):
    """While one job deletes an object, the look at another object of its batch falls due again."""
    plant("first", labels={"case": "first"})
    second = plant("second", labels={"case": "second"})
    worker = system.serve(rules=[rule(name=case, selector=f"case={case}", after="1h") for case in ("first", "second")])
    sweep()
    admin.annotate(second, {KEEP_UNTIL: format_time(time.time() + 9 * HOUR)})
    objects = system.ledger.objects
    uid = second["metadata"]["uid"]
    long_ago = 1

    def look_has_been_taken():
        record = objects.get(uid)
        return not record or record.look > long_ago

    def fall_due_again(step):
        """Once the job has passed over the second object for its mark, remove that mark and make its look due."""
        if step != "expire.delete":
            return
        worker.before_step = lambda _: None
        admin.annotate(second, {KEEP_UNTIL: None})
        job_id = next(iter(system.ledger.scheduler.running()))
        objects.edit([uid], lambda record, now: replace(record, job=job_id, look=long_ago, updated=round(now, 3)))
        wait_for(look_has_been_taken, "the look to be taken")

    worker.before_step = fall_due_again
    later(HOUR + 5)
    later(MINUTE)

    assert not admin.get(second)


def test_a_cancelled_job_is_not_started_again_by_its_objects_record(system, admin, rule, plant, sweep, later, client):
    obj = plant()
    system.serve(rules=[rule()])
    client.pause()
    held = sweep()
    system.ledger.cancel(held.id, "the end of its command")

    client.resume()
    later(HOUR)

    assert admin.get(obj)
    assert not system.ledger.objects.counts()


def test_what_only_a_dry_run_has_kept_waits_for_an_event_once_the_policy_enforces(
    system, admin, rule, plant, sweep, later
):
    obj = plant()
    system.serve(mode="dry-run", rules=[rule(when="has(object.data)", after="1h")])
    sweep()
    later(2 * HOUR)

    system.serve(rules=[rule(when="has(object.data)", after="1h")])
    later(2 * DAY)

    assert admin.get(obj)
    assert not system.ledger.objects.counts()
    assert outcomes(sweep()) == {"a": "deleted"}, "its clock has run on"


def test_an_early_deletion_still_awaits_its_approval_after_a_sweep(
    system, admin, namespace, rule, plant, sweep, later, client, states
):
    obj = plant()
    system.serve(rules=[rule(after="5d", approval=True, allowEarly=True)])
    early = {"uid": obj["metadata"]["uid"], "params": {"kind": "ConfigMap", "now": True}}
    system.do("object.expire", namespace=namespace, name="a", **early)

    sweep()
    later(HOUR)

    assert states() == {"a": "awaiting-approval"}
    client.approve("cm", "a", namespace=namespace)
    later(2)
    assert not admin.get(obj)


def test_an_object_whose_warning_was_slow_to_write_is_still_warned(system, proxy, rule, plant, sweep, later, states):
    plant()
    # This is the fault: the warning is written, and its clock starts, over a second after it has named its time.
    proxy.intercept = lambda call: time.sleep(1.5) if call.method == "PATCH" else None
    system.serve(rules=[rule(after="1h", warnFor="2h")], via=proxy)

    sweep()
    later(1)

    assert states() == {"a": "warned"}


def test_a_delete_notification_does_not_undo_the_delivery_of_the_earlier_warning(
    system, admin, namespace, hooks, plant, sweep, later
):
    obj = plant(annotations={"janitor/ttl": "10h"})
    ttl = {"includeNamespaces": [namespace], "deleteNotification": "1h", "warnFor": "5h"}
    system.serve(ttl=ttl, notify={"routes": [hooks.route("ops")]})
    sweep()
    later(5 * HOUR + 5)
    hooks.awaited("ops", "warned")
    later(4 * HOUR)
    hooks.awaited("ops", "warned", count=2)

    later(HOUR + MINUTE)
    later(MINUTE)

    assert not admin.get(obj)


def test_a_migrated_approval_lapses_when_a_sweep_finds_its_object_rescued(system, admin, rule, plant, later, states):
    obj = plant()
    approval = orjson.dumps({"by": "al", "at": time.time()})
    migrate_from_format_1(system, **{f"deadhead:approval:{obj['metadata']['uid']}": approval})
    system.serve(rules=[rule(selector="old", approval=True)])
    system.do("object.expire")

    admin.patch(obj, {"metadata": {"labels": {"old": "yes"}}})
    system.do("object.expire")
    later(1)

    assert admin.get(obj)
    assert states() == {"a": "awaiting-approval"}


@pytest.mark.parametrize("action", ["object.expire", "environment.prune"])
def test_a_migrated_rejection_is_written_on_its_object_and_goes_with_it(
    system, admin, namespace, plant, later, states, action
):
    obj = plant()
    place = {"cluster": "default", "apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": "a"}
    entry = place | {"action": action, "reason": "rejected by al at 2026-01-01T00:00:00Z: no"}
    system.ledger.store.redis.hset("deadhead:rejections", obj["metadata"]["uid"], orjson.dumps(entry))
    migrate_from_format_1(system)
    # A migrated record counts as new, so this must not drop it.
    system.ledger.objects.forget_cluster("default", recorded_before=time.time() - HOUR)

    system.serve()

    wait_for(lambda: written_rejection(admin.get(obj)), "the annotation")
    assert states() == {"a": "rejected"}
    admin.delete(obj)
    later(DAY + MINUTE)
    assert not states()
    assert not system.ledger.objects.rejections()


def test_a_look_leaves_a_requests_stuck_objects_to_the_jobs_that_follow_them_up(system, admin, namespace):
    sample = SAMPLES["environment.prune"](system, admin, namespace)
    objects = sample.plant(finalizers=["example.com/hold"])
    worker = system.serve(**sample.sections())
    request = system.until(sample.send(), lambda status: status.state is State.WAITING)
    system.skip(3 * HOUR)
    system.rest()
    # Until the jobs that follow the objects up have run once, the records name the request's job, which has ended.
    uids = [obj["metadata"]["uid"] for obj in objects]
    system.ledger.objects.edit(uids, lambda record, _now: replace(record, job=request.job))
    listed_after_the_look = []

    def let_the_look_come_first(_step):
        wait_for(lambda: (system.ledger.objects.next_look() or math.inf) > time.time(), "the look")
        listed_after_the_look.append(system.ledger.objects.counts().total())

    # As after an outage of the workers, the looks and the jobs are due at once.
    worker.before_step = let_the_look_come_first
    system.skip(3 * HOUR)
    system.rest()

    assert set(listed_after_the_look) == {len(objects)}
