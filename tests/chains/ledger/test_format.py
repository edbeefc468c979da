"""format-1.json is what a worker left in Redis. It must never be edited, and every version must open it."""

import json
from pathlib import Path

import pytest

from deadhead.ledger.queue.job import State
from deadhead.ledger.workers import Worker
from deadhead.safety.batch import Candidate
from workers.chains import CHAINS
from workers.engine.chain import Chains

SAMPLE = json.loads((Path(__file__).parents[2] / "ledger" / "format-1.json").read_text())


@pytest.fixture(autouse=True)
def _stored(ledger, clock):
    redis, clock.now = ledger.store.redis, SAMPLE["time"] + 1
    for name, (kind, value) in SAMPLE["keys"].items():
        match kind:
            case "string":
                redis.set(name, value)
            case "hash":
                redis.hset(name, mapping=value)
            case "set":
                redis.sadd(name, *value)
            case "zset":
                redis.zadd(name, value)
            case "stream":
                for entry_id, fields in value:
                    redis.xadd(name, fields, id=entry_id)
    ledger.store.check_format()


def test_events_keep_their_status(ledger):
    statuses = {name: ledger.status(event_id) for name, event_id in SAMPLE["events"].items()}
    assert {name: (each.state, [result.outcome for result in each.results]) for name, each in statuses.items()} == {
        "young": ("sleeping", ["kept"]),
        "early": ("held", ["held"]),
        "prune": ("held", ["held", "deleted"]),
        "ttl": ("finished", ["kept"]),
        "refused": ("parked", []),
        "unread": ("queued", []),
    }


def test_audit_backups_limits_and_trees_open_whole(ledger):
    [record] = ledger.audit.newest_first()
    assert (record.verb, record.name, record.rule, record.result) == ("delete", "b", "tanka.orphan", "accepted")
    assert ledger.blobs.backups.get(record.uid)["manifest"]["data"] == {"k": "v"}
    assert (list(ledger.limits.pauses()), list(ledger.limits.breakers())) == (["default"], ["objects"])
    assert ledger.limits.spent("objects", 3600) == 1
    assert ledger.blobs.trees.get("default/shop/web")["list"] == []


def test_jobs_go_on(ledger, clock):
    assert ledger.controls.wake([State.HELD]) == 2
    clock.now += 15 * 86400
    ledger.workers.report_in(Worker(name="w", slots=16, policy="", mode="enforce"))
    jobs = {job.event.name: job for job in ledger.scheduler.take("", several_clusters=False).jobs}

    steps = {name: Chains(CHAINS).remaining(job)[0].name for name, job in jobs.items()}
    assert steps == {"young": "shoot.check", "early": "shoot.check", "shop": "environment.find", None: "expire.find"}
    assert ledger.blobs.approvals.get(jobs["early"].event.uid)
    assert [Candidate.load(each).obj["metadata"]["name"] for each in jobs["shop"].data["doomed"]] == ["a"]
    assert len(ledger.blobs.manifests.get(jobs["shop"].event.params["manifests"])) == 1
