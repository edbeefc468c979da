"""What each release has left in Redis opens whole, however often its migration is killed on the way.

The samples are the JSON files in this folder. Each has the keys of one Redis, the time at which they were dumped, and
the ids of the events and objects that the tests ask about.
"""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from deadhead.base.errors import NewerFormat, OlderFormat
from deadhead.base.times import DAY, HOUR
from deadhead.ledger import keys
from deadhead.ledger.migrations import migrate
from deadhead.ledger.objects.encoding import decode
from deadhead.ledger.queue.job import State
from deadhead.safety.batch import Batch
from deadhead.schema.fields import validate
from deadhead.schema.policy.rules import Rule
from deadhead.schema.results import Notice
from tests.stored import dump, load, sample
from workers.chains import CHAINS
from workers.engine.chain import Chains

FIRST_RELEASE = "format-1"
SECOND_RELEASE = "format-1-of-0.2"
PRESENT_FORMAT = "format-2"


@pytest.fixture
def load_sample(redis, clock):
    """Replaces all that Redis holds with a sample, a second after that sample was dumped. Returns the sample."""

    def load_sample(name):
        loaded = sample(name)
        clock.now = loaded["time"] + 1
        redis.flushall()
        load(redis, loaded["keys"])
        return loaded

    return load_sample


class TestTheFirstRelease:
    @pytest.fixture(autouse=True)
    def migrated(self, ledger, load_sample):
        loaded = load_sample(FIRST_RELEASE)
        migrate(ledger)
        ledger.store.check_format()
        return loaded

    def test_events_keep_their_status(self, ledger, migrated):
        found = {}
        for name, event_id in migrated["events"].items():
            status = ledger.status(event_id)
            found[name] = (status.state, [result.outcome for result in status.results])

        assert found == {
            "young": ("sleeping", ["kept"]),
            "early": ("held", ["held"]),
            "prune": ("held", ["held", "deleted"]),
            "ttl": ("finished", ["kept"]),
            "refused": ("parked", []),
            "unread": ("queued", []),
        }

    def test_audit_backups_limits_and_trees_open_whole(self, ledger):
        [record] = ledger.audit.newest_first()
        assert (record.verb, record.name, record.rule, record.result) == ("delete", "b", "tanka.orphan", "accepted")
        assert ledger.backups.get(record.uid).objects()[record.uid]["data"] == {"k": "v"}
        assert list(ledger.pauses.reasons()) == ["default"]
        assert list(ledger.limits.breakers()) == ["objects"]
        assert ledger.limits.spent("objects", HOUR) == 1
        assert ledger.blobs.trees.get("default/shop/web")["list"] == []

    def test_jobs_go_on_with_their_data(self, ledger, clock, take):
        assert ledger.controls.wake([State.HELD]) == 2
        clock.now += 15 * DAY  # By then, every job is due.

        jobs = {job.event.name: job for job in take()}

        next_steps = {name: Chains(CHAINS).remaining(job)[0].name for name, job in jobs.items()}
        assert next_steps == {
            "young": "shoot.check",
            "early": "shoot.check",
            "shop": "environment.find",
            None: "expire.find",
        }
        assert ledger.objects.get(jobs["early"].event.uid).approval
        prune_batch = Batch.model_validate(jobs["shop"].memory.data)
        assert [candidate.obj["metadata"]["name"] for candidate in prune_batch.candidates] == ["a"]
        expiry_batch = Batch.model_validate(jobs[None].memory.data)
        assert len(expiry_batch.addresses) == 1
        assert len(ledger.manifests.get(jobs["shop"].event.params["manifests"])) == 1


def test_the_events_that_only_woke_a_timetable_leave_the_stream_and_no_others(ledger, redis, load_sample):
    load_sample(SECOND_RELEASE)
    waiting = ledger.stream.backlog()
    for params in ('{"due":true}', '{"kind":"ConfigMap"}') * 150:
        event = f'{{"action":"object.expire","cluster":"default","params":{params}}}'
        redis.xadd(keys.EVENTS, {"json": event, "sender": "watcher"})

    migrate(ledger)

    assert ledger.stream.backlog() == waiting + 150
    assert "due" not in str(redis.xrange(keys.EVENTS))


class TestEveryKindOfState:
    """Both samples show the state that `leave_every_kind_of_state` in tests/e2e/test_upgrade.py builds up."""

    @pytest.fixture(autouse=True, params=[SECOND_RELEASE, PRESENT_FORMAT])
    def migrated(self, request, ledger, load_sample):
        loaded = load_sample(request.param)
        migrate(ledger)
        return loaded

    @pytest.fixture
    def records(self, ledger, migrated):
        """The records that exist, by the names of their objects."""
        found = {name: ledger.objects.get(uid) for name, uid in migrated["uids"].items()}
        return {name: record for name, record in found.items() if record}

    def test_what_was_known_of_each_object_is_in_its_record(self, ledger, migrated, records):
        dumped_at = migrated["time"]
        # Either of two objects may have been the one that its rule's budget held.
        [capped] = [name for name in records if name.startswith("capped")]
        assert {name: record.state for name, record in records.items()} == {
            **dict.fromkeys(["clock", "ttl", "orphan", "young"], "scheduled"),
            **dict.fromkeys(["approved", capped], "held"),
            "warned": "warned",
            "asks": "awaiting-approval",
            "rejected": "rejected",
        }
        assert all(record.place.name == name and not record.passive for name, record in records.items())
        assert records["clock"].due == pytest.approx(dumped_at + HOUR, abs=60)
        assert records["clock"].owner == "shop"

        warning = records["warned"].warning
        assert warning.announced == pytest.approx(dumped_at + 2 * HOUR, abs=60)
        assert warning.owner == "shop"
        assert set(warning.reached) - {"webhook"}, "the warning has reached the owner's route"

        assert records["approved"].approval.by.startswith("cli")
        assert not records["asks"].approval
        assert "a customer is on it" in ledger.objects.rejections()[migrated["uids"]["rejected"]]

    def test_clocks_go_on_under_the_rules_as_they_are_now(self, migrated, records):
        own_rule = {"name": "clock", "kinds": ["cm"], "selector": "case=clock", "when": "has(object.data)"}
        rules_by_object = {"clock": own_rule | {"after": "1h"}, "orphan": {"use": "orphaned-replicasets"}}
        namespace = records["clock"].place.namespace

        for name, fields in rules_by_object.items():
            rule = validate(Rule, fields | {"namespaces": [namespace]}, "a rule")
            clock = records[name].clocks[rule.match_hash]
            # The clocks had run for at least four seconds when the sample was dumped.
            assert migrated["time"] - 60 < clock.since < migrated["time"] - 3

    def test_limits_history_and_events_are_kept(self, ledger, migrated):
        assert "an upgrade" in ledger.pauses.reasons()["*"]
        assert list(ledger.limits.breakers()) == ["capped"]
        assert ledger.limits.spent("objects", HOUR) == 2
        assert ledger.backups.has(migrated["uids"]["expired"])
        assert sum(record.is_the_deletion for record in ledger.audit.newest_first()) == 2

        states = {name: ledger.status(event_id).state for name, event_id in migrated["events"].items()}
        assert states == {"held": "held", "young": "sleeping", "unread": "queued"}
        sleeping = [job.event.name for job in ledger.jobs.in_states(State.SLEEPING)]
        assert sleeping == ["young"], "only a job that a sender follows goes on sleeping"


@pytest.mark.parametrize("name", [FIRST_RELEASE, SECOND_RELEASE, PRESENT_FORMAT])
def test_every_key_that_is_left_is_one_that_this_version_knows(ledger, redis, load_sample, name):
    load_sample(name)

    migrate(ledger)

    fences = {"deadhead:pauses", "deadhead:rejections"}  # These keep the earlier releases from writing.
    for key, (redis_type, _value) in dump(redis).items():
        is_in_the_index_by_name = key.startswith(f"{keys.AUDIT_NAMES_END}:")
        if key in fences or is_in_the_index_by_name:
            continue
        families = [known for known in keys.BY_NAME.values() if key == known or key.startswith(f"{known}:")]
        assert families, key
        assert max(families, key=len).type == redis_type, key


def test_waiting_notices_are_kept_where_a_worker_of_the_earlier_release_cannot_discard_them(ledger, redis, load_sample):
    load_sample(SECOND_RELEASE)
    notice = Notice(topic="deleted", cluster="default", kind="Pod", name="web", reason="it was evicted")
    # Release 0.2 has a notice waiting for a route, and a job that carries another to the plain webhook.
    redis.hset(keys.OUTBOX.of("a-route", "rest"), "a notice", notice.model_dump_json())
    redis.sadd("deadhead:outboxes", "a-route")
    job = {"event": {"action": "pods.collect"}, "start": "notify.webhook", "data": {"notices": [notice.model_dump()]}}
    redis.set("deadhead:job:sending", json.dumps(job))

    migrate(ledger)

    assert ledger.outbox.in_use() >= {"a-route", "webhook"}
    assert [waiting.notice.name for waiting in ledger.outbox.take("a-route", 1, 1)] == ["web"]
    assert not redis.exists("deadhead:outboxes"), "this is where that worker finds the notices"


class Killed(BaseException):
    """Stands for `kill -9`. No handler for ordinary errors catches it."""


def migrate_until_killed(ledger, allowed_round_trips):
    """Run a migration that can reach Redis only so many times. Return whether that was enough to finish."""
    pool = ledger.store.redis.connection_pool
    real_get_connection = pool.get_connection
    round_trips = itertools.count()

    def get_connection(*arguments, **options):
        if next(round_trips) >= allowed_round_trips:
            raise Killed
        return real_get_connection(*arguments, **options)

    with patch.object(pool, "get_connection", get_connection):
        try:
            migrate(ledger)
        except Killed:
            return False
    return True


def lasting_facts(ledger):
    """Return what a migration has left, without the versions and times that a second run may set otherwise."""
    compared_below = (keys.OBJECTS, "deadhead:queue:")
    other_keys = {key: value for key, value in dump(ledger.store.redis).items() if not key.startswith(compared_below)}
    jobs = {job.id: (job.state, job.memory, job.reports) for job in ledger.jobs.in_states(*State)}
    objects = {}
    for group in ledger.objects.groups():
        for record in map(decode, ledger.objects.stored_in(group).values()):
            objects[record.place.uid] = (
                record.place,
                record.state,
                record.due,
                record.clocks,
                record.warning,
                record.approval,
                record.rejection,
                record.told,
                record.passive,
            )
    return other_keys, jobs, objects


# This runs some hundreds of migrations, for which fakeredis is too slow.
@pytest.mark.real_redis
@pytest.mark.parametrize("redis", ["redis"], indirect=True)
@pytest.mark.parametrize("name", [FIRST_RELEASE, SECOND_RELEASE])
def test_a_migration_that_is_killed_before_any_command_ends_the_same_when_it_is_run_again(
    ledger, redis, load_sample, name
):
    load_sample(name)
    migrate(ledger)
    expected = lasting_facts(ledger)

    for round_trips in itertools.count():
        load_sample(name)
        if migrate_until_killed(ledger, round_trips):
            break
        redis.delete(keys.MIGRATOR)  # The lock would run out by itself within seconds.
        migrate(ledger)
        assert lasting_facts(ledger) == expected, f"killed after {round_trips} round trips"

    assert round_trips > 50, "the migration was hardly ever killed"


def test_workers_that_start_together_migrate_once(ledger, load_sample):
    load_sample(SECOND_RELEASE)
    with pytest.raises(OlderFormat):
        ledger.store.check_format()

    with ThreadPoolExecutor(4) as workers:
        migrations = [workers.submit(migrate, ledger) for _ in range(4)]
    for migration in migrations:
        migration.result()

    ledger.store.check_format()
    assert ledger.objects.counts().total() == 9
    assert len(ledger.pauses.standing()) == 1


@pytest.mark.parametrize("later_format", ["3", "2 to 3"])
def test_a_later_format_is_left_alone(ledger, redis, later_format):
    redis.set(keys.FORMAT, later_format)

    with pytest.raises(NewerFormat, match="upgrade Deadhead"):
        migrate(ledger)

    assert redis.keys() == [keys.FORMAT]
