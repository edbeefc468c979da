"""What each release has left in Redis opens whole, however often its migration is killed on the way."""

import itertools
import threading

import pytest

from deadhead.base.errors import NewerFormat, OlderFormat
from deadhead.base.times import DAY, HOUR
from deadhead.ledger import keys
from deadhead.ledger.migrations import migrate
from deadhead.ledger.objects.encoding import decode
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import State
from deadhead.safety.batch import Batch
from deadhead.schema.fields import validate
from deadhead.schema.policy.rules import Rule
from tests.stored import dump, load, sample
from workers.chains import CHAINS
from workers.engine.chain import Chains

FIRST_RELEASE, SECOND_RELEASE = "format-1", "format-1-of-0.2"
on_a_real_redis = pytest.mark.parametrize("ledger", ["redis"], indirect=True)


@pytest.fixture
def stored(ledger, clock):
    def stored(name):
        found = sample(name)
        clock.now = found["time"] + 1
        ledger.store.redis.flushall(), load(ledger.store.redis, found["keys"])
        return found

    return stored


def records_in(ledger):
    encoded = (raw for group in ledger.objects.groups() for raw in ledger.objects.stored_in(group).values())
    return {record.place.uid: record for record in map(decode, encoded)}


def leased(ledger):
    ledger.processes.report_in(Heartbeat(name="w", slots=16, policy="", mode="enforce"))
    return ledger.scheduler.take("", several_clusters=False).jobs


@on_a_real_redis
class TestTheFirstRelease:
    @pytest.fixture(autouse=True)
    def found(self, ledger, stored):
        found = stored(FIRST_RELEASE)
        migrate(ledger), ledger.store.check_format()
        return found

    def test_events_keep_their_status(self, ledger, found):
        statuses = {name: ledger.status(event_id) for name, event_id in found["events"].items()}
        assert {name: (each.state, [result.outcome for result in each.results]) for name, each in statuses.items()} == {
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
        assert ledger.blobs.backups.get(record.uid)["manifest"]["data"] == {"k": "v"}
        assert (list(ledger.pauses.reasons()), list(ledger.limits.breakers())) == (["default"], ["objects"])
        assert ledger.limits.spent("objects", 3600) == 1
        assert ledger.blobs.trees.get("default/shop/web")["list"] == []

    def test_jobs_go_on(self, ledger, clock):
        assert ledger.controls.wake([State.HELD]) == 2
        clock.now += 15 * DAY
        jobs = {job.event.name: job for job in leased(ledger)}

        steps = {name: Chains(CHAINS).remaining(job)[0].name for name, job in jobs.items()}
        assert steps == {
            "young": "shoot.check",
            "early": "shoot.check",
            "shop": "environment.find",
            None: "expire.find",
        }
        assert ledger.objects.get(jobs["early"].event.uid).approval
        assert [one.obj["metadata"]["name"] for one in Batch.model_validate(jobs["shop"].memory.data).candidates] == [
            "a"
        ]
        assert len(Batch.model_validate(jobs[None].memory.data).addresses) == 1
        assert len(ledger.blobs.manifests.get(jobs["shop"].event.params["manifests"])) == 1


@on_a_real_redis
@pytest.mark.parametrize("name", [SECOND_RELEASE, "format-2"])
def test_what_was_known_of_each_object_is_in_its_record(ledger, stored, name):
    found = stored(name)
    migrate(ledger)

    records = {name: record for name, uid in found["uids"].items() if (record := ledger.objects.get(uid))}
    [capped] = [name for name in records if name.startswith("capped")]
    assert {name: record.state for name, record in records.items()} == {
        **dict.fromkeys(["clock", "ttl", "orphan", "young"], "scheduled"),
        **dict.fromkeys(["approved", capped], "held"),
        "warned": "warned",
        "asks": "awaiting-approval",
        "rejected": "rejected",
    }
    assert all(record.place.name == name and not record.passive for name, record in records.items())
    assert records["clock"].due == pytest.approx(found["time"] + HOUR, abs=60) and records["clock"].owner == "shop"
    place = {"namespaces": [records["clock"].place.namespace]}
    terms = {"name": "clock", "kinds": ["cm"], "selector": "case=clock", "when": "has(object.data)", "after": "1h"}
    for name, rule in (("clock", terms), ("orphan", {"use": "orphaned-replicasets"})):
        clock = records[name].clocks[validate(Rule, rule | place, "a rule").meaning]
        assert found["time"] - 60 < clock.since < found["time"] - 3
    assert records["warned"].warning.announced == pytest.approx(found["time"] + 2 * HOUR, abs=60)
    assert records["warned"].warning.owner == "shop" and set(records["warned"].warning.reached) - {"webhook"}
    assert records["approved"].approval.by.startswith("cli") and not records["asks"].approval
    assert "a customer is on it" in ledger.objects.rejections()[found["uids"]["rejected"]]

    assert "an upgrade" in ledger.pauses.reasons()["*"] and list(ledger.limits.breakers()) == ["capped"]
    assert ledger.limits.spent("objects", HOUR) == 2 and ledger.blobs.backups.has(found["uids"]["expired"])
    assert sum(record.is_the_deletion for record in ledger.audit.newest_first()) == 2
    statuses = {name: ledger.status(event_id).state for name, event_id in found["events"].items()}
    assert statuses == {"held": "held", "young": "sleeping", "unread": "queued"}
    assert [job.event.name for job in ledger.jobs.having(State.SLEEPING)] == ["young"], "a sender follows that one"


@on_a_real_redis
@pytest.mark.parametrize("name", [FIRST_RELEASE, SECOND_RELEASE, "format-2"])
def test_every_key_that_is_left_is_one_that_this_version_knows(ledger, stored, name):
    stored(name), migrate(ledger)
    fences = {"deadhead:pauses", "deadhead:rejections"}

    for key, (kind, _) in dump(ledger.store.redis).items():
        known = [one for one in keys.BY_NAME.values() if key == one or key.startswith(f"{one}:")]
        is_in_the_index_by_name = key.startswith(f"{keys.AUDIT_NAMES_END}:")
        assert key in fences or is_in_the_index_by_name or (known and max(known, key=len).type == kind), key


class Killed(BaseException):
    """kill -9: nothing after it runs."""


@on_a_real_redis
@pytest.mark.parametrize("name", [FIRST_RELEASE, SECOND_RELEASE])
def test_a_migration_that_is_killed_before_any_command_ends_the_same_when_it_is_run_again(
    ledger, stored, monkeypatch, name
):
    redis = ledger.store.redis

    def outcome():
        stays = {key: value for key, value in dump(redis).items() if not key.startswith(keys.OBJECTS)}
        jobs = {job.id: (job.state, job.memory, job.reports) for job in ledger.jobs.having(*State)}
        about_jobs = "deadhead:queue:"
        facts = {
            uid: (
                one.place,
                one.state,
                one.due,
                one.clocks,
                one.warning,
                one.approval,
                one.rejection,
                one.told,
                one.passive,
            )
            for uid, one in records_in(ledger).items()
        }
        return {key: value for key, value in stays.items() if not key.startswith(about_jobs)}, jobs, facts

    stored(name), migrate(ledger)
    expected, connect = outcome(), redis.connection_pool.get_connection
    for allowed in itertools.count():
        stored(name)
        round_trips = itertools.count()

        def get_connection(*arguments, allowed=allowed, round_trips=round_trips, **options):
            if next(round_trips) >= allowed:
                raise Killed
            return connect(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(redis.connection_pool, "get_connection", get_connection)
            try:
                migrate(ledger)
                break
            except Killed:
                pass
        redis.delete(keys.MIGRATOR)  # As it does by itself within seconds.
        migrate(ledger)
        assert outcome() == expected, f"killed after {allowed} round trips"
    assert allowed > 50


@on_a_real_redis
def test_workers_that_start_together_migrate_once(ledger, stored):
    stored(SECOND_RELEASE)
    with pytest.raises(OlderFormat):
        ledger.store.check_format()
    workers = [threading.Thread(target=migrate, args=[ledger]) for _ in range(4)]

    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, workers))

    ledger.store.check_format()
    assert ledger.objects.counts().total() == 9 and len(ledger.pauses.standing()) == 1


@pytest.mark.parametrize("later", ["3", "2 to 3"])
def test_a_later_format_is_left_alone(ledger, later):
    ledger.store.redis.set(keys.FORMAT, later)
    with pytest.raises(NewerFormat, match="upgrade Deadhead"):
        migrate(ledger)
    assert ledger.store.redis.keys() == [keys.FORMAT]
