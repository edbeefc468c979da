"""What `deadhead report` and `deadhead audit` show, and how the list of upcoming deletions follows the cluster."""

import csv
import os
import pty
import subprocess
import time
from contextlib import suppress

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.base.times import format_time
from deadhead.ledger.audit import AuditFilter
from deadhead.ledger.queue.job import State
from deadhead.operations.report import upcoming_page
from deadhead.sandbox.admin import in_parallel
from tests.chains.owners.billed import claim
from tests.environments import workload
from tests.receivers import OWNERS

GIB = 2**30
FORMULA = '=HYPERLINK("x");@SUM(1)'
"""An owner's name that a spreadsheet would run."""


def reported_names(system, heading, *flags):
    """Return the names that the report lists under one heading."""
    report = system.cli("report", "-o", "json", *flags).json
    return sorted(row["name"] for row in report[heading])


@pytest.fixture
def a_days_work(system, admin, namespace, rule, plant):
    """A sweep has left something under each heading of the report. An object's label `fate` chooses its rule."""

    def create_for_shop(api_version, kind, name, spec, fate):
        metadata = {"namespace": namespace, "name": name, "labels": {"team": "shop", "fate": fate}}
        return admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})

    web = workload() | {"replicas": 3}
    web["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "250m", "memory": "1Gi"}}
    deployment = create_for_shop("apps/v1", "Deployment", "web", web, fate="now")
    admin.set_status(deployment, {"replicas": 3, "readyReplicas": 3})
    data = claim(admin, namespace, "data", 5, "Delete")
    admin.patch(data, {"metadata": {"labels": {"team": "shop", "fate": "soon"}}})
    plant("went", labels={"fate": "now"}, annotations={"created-by": FORMULA})
    plant("stuck", labels={"fate": "now"}, finalizers=["example.test/hold"])
    for fate in ("far", "asks", "trial"):
        plant(fate, labels={"fate": fate})

    terms_by_fate = {
        "now": {},
        "soon": {"after": "2d"},
        "far": {"after": "9d"},  # By default, a report looks 7 days ahead.
        "asks": {"approval": True},
        "trial": {"mode": "dry-run"},
    }
    rules = [
        rule(name=fate, kinds=["cm", "deploy", "pvc"], selector=f"fate={fate}", **terms)
        for fate, terms in terms_by_fate.items()
    ]
    protect = {"allowKinds": ["PersistentVolumeClaim"]}
    system.serve(rules=rules, owners=OWNERS, protect=protect, ttl={"stuckAfter": "1s", "includeResources": ["none"]})
    system.do("object.expire", namespace=namespace)
    system.rest()


@pytest.mark.usefixtures("a_days_work")
def test_the_report_lists_and_totals_the_day_as_json_as_a_table_and_as_csv(system):
    report = system.cli("report", "--by", "owner", "-o", "json").json

    expected_names = {
        "deleted": ["web", "went"],
        "upcoming": ["data"],
        "held": ["asks"],
        "stuck": ["stuck"],
        "dryRun": ["trial"],
    }
    assert {heading: sorted(row["name"] for row in report[heading]) for heading in expected_names} == expected_names
    assert report["totals"]["deleted"] == 2
    [shop] = [group for group in report["groups"] if group["owner"] == "shop"]
    assert shop["freed"] == {"storageBytes": 0, "cpuMillicores": 750, "memoryBytes": 3 * GIB, "loadBalancers": 0}
    assert shop["toFree"]["storageBytes"] == 5 * GIB

    assert reported_names(system, "upcoming", "--upcoming", "10d") == ["data", "far"]
    assert reported_names(system, "deleted", "--owner", "shop") == ["web"]
    assert not reported_names(system, "deleted", "--since", "1ms")

    table = system.cli("report", "--by", "rule").stdout
    for phrase in ("0.75 CPU, 3Gi memory", "5Gi storage", "Only in dry run", "deadhead approve"):
        assert phrase in table

    # CSV has a row for each object or, with --by, for each group. Either way, apostrophes disarm the formula.
    for flags, row_count in (((), 6), (("--by", "owner"), 3)):
        rows = list(csv.DictReader(system.cli("report", "-o", "csv", *flags).stdout.splitlines()))
        assert len(rows) == row_count
        assert "'=HYPERLINK(\"x\");'@SUM(1)" in [row["owner"] for row in rows]


@pytest.mark.usefixtures("a_days_work")
def test_the_audit_log_is_narrowed_by_verb_time_name_and_a_cluster_that_exists(system):
    def audit(*flags):
        records = system.cli("audit", "-o", "json", *flags).json["records"]
        return [(record["verb"], record["name"], record["result"]) for record in records]

    assert sorted(audit("--verb", "delete")) == [("delete", name, "accepted") for name in ("stuck", "web", "went")]
    assert audit("--name", "web") == [("delete", "web", "accepted")]
    assert audit("--owner", "shop", "--verb", "delete") == [("delete", "web", "accepted")]

    everything = audit()
    assert everything
    assert audit("--until", format_time(time.time() + 5)) == everything
    assert audit("--until", "1h") == []
    assert audit("--until", "2020-01-01", "--name", "web") == []

    for command in ("audit", "report"):
        typo = system.cli(command, "--cluster", "defualt")
        assert typo.status == 2
        assert "did you mean default?" in typo.stderr

    # The table names the rule, which is called `now`, just once.
    table = system.cli("audit", "--name", "web").stdout
    assert table.count("rule now") == 1
    assert "now: " not in table


@pytest.mark.usefixtures("a_days_work")
def test_what_is_stuck_stays_so_while_its_job_looks_again(system):
    system.stop_workers()

    assert system.ledger.controls.wake([State.STUCK])

    assert reported_names(system, "stuck") == ["stuck"]
    assert "stuck" not in reported_names(system, "deleted")


def output_on_a_terminal(system, command, columns):
    """Run a command with a pseudo-terminal as its output, and return what it has printed."""
    reading_end, terminal = pty.openpty()
    env = os.environ | system.env | {"COLUMNS": str(columns), "NO_COLOR": "1"}
    printed = b""
    with subprocess.Popen(python("producers", command), stdout=terminal, env=env):
        os.close(terminal)
        # When the command ends, Linux answers the next read with an error.
        with suppress(OSError), os.fdopen(reading_end, "rb", buffering=0) as output:
            while chunk := output.read(4096):
                printed += chunk
    return printed.decode()


@pytest.mark.usefixtures("a_days_work")
@pytest.mark.parametrize("command", ["report", "jobs", "audit"])
def test_a_narrow_terminal_folds_no_name_or_id(system, namespace, command):
    held_job = next(system.ledger.jobs.in_states(State.HELD))

    output = output_on_a_terminal(system, command, columns=80)

    assert f"ConfigMap {namespace}/stuck" in output
    if command == "jobs":
        assert held_job.id in output


def test_what_no_longer_goes_leaves_the_list_of_upcoming_deletions(system, admin, rule, plant, sweep):
    objects = {name: plant(name, labels={"goes": "yes"}) for name in ("a", "b", "c", "d", "e")}
    system.serve(rules=[rule(after="1h", selector="goes")])

    # A sweep notices an object that has gone.
    admin.delete(objects["a"])
    sweep()
    assert reported_names(system, "upcoming") == ["b", "c", "d", "e"]
    admin.delete(objects["b"])
    sweep()
    assert reported_names(system, "upcoming") == ["c", "d", "e"]

    # The watcher notices an object that has gone, and one that no longer matches.
    watcher = system.watcher()
    watcher.wait_until(lambda: "every watch has started" in watcher.output())
    system.rest()
    admin.delete(objects["c"])
    admin.patch(objects["d"], {"metadata": {"labels": None}})
    wait_for(lambda: reported_names(system, "upcoming") == ["e"], "the watcher to notice")
    watcher.stop()

    # A time that the old policy gave is hidden at once, even before the new policy has judged the object.
    system.serve("dry-run", rules=[rule(after="2h", selector="goes")])
    assert not reported_names(system, "upcoming")
    sweep()
    assert reported_names(system, "dryRun") == ["e"]
    assert not reported_names(system, "upcoming")


def test_the_pages_of_upcoming_deletions_have_each_object_once_and_in_order(system, rule, plant, sweep):
    in_parallel(lambda number: plant(f"m{number:03}"), range(300))
    system.serve(rules=[rule(after="1d")])
    sweep()

    entries = []
    after = ""
    while after is not None:
        page = upcoming_page(system.ledger, None, AuditFilter(rule="r"), limit=70, after=after)
        entries += page.entries
        after = page.next

    assert len(entries) == 300
    assert len({entry.name for entry in entries}) == 300
    assert entries == sorted(entries, key=lambda entry: entry.due)
    assert system.ledger.objects.counts().total() == 300
