"""The report, the list of upcoming deletions behind it, and the audit log's filters."""

import csv
import os
import pty
import subprocess
import time
from contextlib import suppress

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.base.times import format_time
from deadhead.ledger.audit import Filter
from deadhead.ledger.queue.job import State
from deadhead.operations.report import upcoming_page
from deadhead.sandbox.admin import in_parallel
from tests.environments import workload
from tests.receivers import OWNERS

FORMULA = '=HYPERLINK("x");@SUM(1)'


def names(system, key, *flags):
    return sorted(each["name"] for each in system.cli("report", "-o", "json", *flags).json[key])


@pytest.fixture
def a_day(system, admin, namespace, rule, plant):
    def made(api_version, kind, name, spec, fate):
        metadata = {"namespace": namespace, "name": name, "labels": {"team": "shop", "fate": fate}}
        return admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})

    web = workload() | {"replicas": 3}
    web["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "250m", "memory": "1Gi"}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "5Gi"}}}
    made("apps/v1", "Deployment", "web", web, "now"), made("v1", "PersistentVolumeClaim", "data", claim, "soon")
    plant("went", labels={"fate": "now"}, annotations={"created-by": FORMULA})
    plant("stuck", labels={"fate": "now"}, finalizers=["example.test/hold"])
    for fate in ("far", "asks", "trial"):
        plant(fate, labels={"fate": fate})
    keys = {
        "now": {},
        "soon": {"after": "2d"},
        "far": {"after": "9d"},
        "asks": {"approval": True},
        "trial": {"mode": "dry-run"},
    }
    rules = [
        rule(name=fate, kinds=["cm", "deploy", "pvc"], selector=f"fate={fate}", **own) for fate, own in keys.items()
    ]
    protect = {"allowKinds": ["PersistentVolumeClaim"]}
    system.serve(rules=rules, owners=OWNERS, protect=protect, ttl={"stuckAfter": "1s", "includeResources": ["none"]})
    system.do("object.expire", namespace=namespace), system.rest()


@pytest.mark.usefixtures("a_day")
def test_the_report_in_each_form(system):
    found = system.cli("report", "--by", "owner", "-o", "json").json

    listed = {
        key: sorted(each["name"] for each in found[key]) for key in ("deleted", "upcoming", "held", "stuck", "dryRun")
    }
    assert listed == {
        "deleted": ["web", "went"],
        "upcoming": ["data"],
        "held": ["asks"],
        "stuck": ["stuck"],
        "dryRun": ["trial"],
    }
    shop = next(each for each in found["groups"] if each["owner"] == "shop")
    assert shop["freed"] == {"storageBytes": 0, "cpuMillicores": 750, "memoryBytes": 3 * 2**30}
    assert shop["toFree"]["storageBytes"] == 5 * 2**30 and found["totals"]["deleted"] == 2
    assert names(system, "upcoming", "--upcoming", "10d") == ["data", "far"]
    assert names(system, "deleted", "--owner", "shop") == ["web"] and not names(system, "deleted", "--since", "1ms")
    table = system.cli("report", "--by", "rule").stdout
    assert all(each in table for each in ("0.75 CPU, 3Gi memory", "5Gi storage", "Only in dry run", "deadhead approve"))
    for flags, count in (((), 6), (("--by", "owner"), 3)):
        rows = list(csv.DictReader(system.cli("report", "-o", "csv", *flags).stdout.splitlines()))
        assert len(rows) == count and "'=HYPERLINK(\"x\");'@SUM(1)" in [each["owner"] for each in rows]


@pytest.mark.usefixtures("a_day")
def test_the_audit_log_is_narrowed_by_verb_time_name_and_a_cluster_that_exists(system):
    def audit(*flags):
        return [
            (each["verb"], each["name"], each["result"])
            for each in system.cli("audit", "-o", "json", *flags).json["records"]
        ]

    assert sorted(audit("--verb", "delete")) == [("delete", each, "accepted") for each in ("stuck", "web", "went")]
    assert audit("--name", "web") == [("delete", "web", "accepted")] == audit("--owner", "shop", "--verb", "delete")
    assert audit("--until", format_time(time.time() + 5)) == audit() != []
    assert audit("--until", "1h") == audit("--until", "2020-01-01", "--name", "web") == []
    for command in ("audit", "report"):
        typo = system.cli(command, "--cluster", "defualt")
        assert typo.status == 2 and "did you mean default?" in typo.stderr
    assert system.cli("audit", "--name", "web").stdout.count("rule now") == 1
    assert "now: " not in system.cli("audit", "--name", "web").stdout


def test_what_no_longer_goes_leaves_the_list(system, admin, rule, plant, sweep):
    objects = {name: plant(name, labels={"goes": "yes"}) for name in "abcde"}
    system.serve(rules=[rule(after="1h", selector="goes")])
    admin.delete(objects["a"]), sweep()
    assert names(system, "upcoming") == [*"bcde"]
    admin.delete(objects["b"]), sweep()
    assert names(system, "upcoming") == [*"cde"]

    watcher = system.watcher()
    watcher.wait_until(lambda: "every watch has started" in watcher.output())
    system.rest(), admin.delete(objects["c"]), admin.patch(objects["d"], {"metadata": {"labels": None}})
    wait_for(lambda: names(system, "upcoming") == ["e"], "the watcher to notice")
    watcher.stop()

    system.serve("dry-run", rules=[rule(after="2h", selector="goes")])
    assert not names(system, "upcoming")
    sweep()
    assert names(system, "dryRun") == ["e"] and not names(system, "upcoming")


def test_pages_cover_everything_once(system, rule, plant, sweep):
    in_parallel(lambda number: plant(f"m{number:03}"), range(300))
    system.serve(rules=[rule(after="1d")])
    sweep()

    seen, after = [], ""
    while after is not None:
        page, after = upcoming_page(system.ledger, None, Filter(rule="r"), 70, after)
        seen += page
    assert len(seen) == len({each.name for each in seen}) == 300 and seen == sorted(seen, key=lambda each: each.due)
    assert system.ledger.objects.counts().total() == 300


@pytest.mark.usefixtures("a_day")
def test_what_is_stuck_stays_so_while_its_job_looks_again(system):
    system.stop_workers()
    assert system.ledger.controls.wake([State.STUCK])
    assert names(system, "stuck") == ["stuck"] and "stuck" not in names(system, "deleted")


@pytest.mark.usefixtures("a_day")
@pytest.mark.parametrize("command", ["report", "jobs", "audit"])
def test_a_narrow_terminal_folds_no_name_or_id(system, namespace, command):
    job = next(system.ledger.jobs.having(State.HELD)).id
    screen, terminal = pty.openpty()
    env = os.environ | system.env | {"COLUMNS": "80", "NO_COLOR": "1"}
    with subprocess.Popen(python("producers", command), stdout=terminal, env=env):
        os.close(terminal)
        shown = b""
        with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as output:  # Its end is an error.
            while chunk := output.read(4096):
                shown += chunk

    assert f"ConfigMap {namespace}/stuck" in shown.decode() and (command != "jobs" or job in shown.decode())
