"""`deadhead scan` on a cluster that has been lived in, and whose every object is model-labelled. See `tests/messy`."""

import csv
import io
import os
import pty
import re
import subprocess
from html.parser import HTMLParser

import pytest
import yaml

from deadhead.base.processes import python
from deadhead.sandbox.control_plane import ControlPlane
from tests.commands import in_process
from tests.messy import IN_USE, LEFTOVER, PART, plant_messy_cluster

GIB = 2**30
PRICES = "currency=EUR,cpu=25,memory=3.5,storage=0.08,loadBalancer=18"
NEEDS_APPROVAL = ("Secret", "PersistentVolumeClaim", "PersistentVolume", "Namespace")


@pytest.fixture(scope="module")
def messy(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("messy")) as plane:
        planted = plant_messy_cluster(plane, tmp_path_factory.mktemp("charts"))
        plane.planted = {(each.kind, each.namespace, each.name): each for each in planted}
        yield plane


def deadhead(plane, *arguments):
    return in_process(*arguments, env={"KUBECONFIG": str(plane.kubeconfig)})


def address(result):
    return result["kind"], result["namespace"], result["name"]


@pytest.fixture(scope="module")
def scanned(messy):
    command = deadhead(messy, "scan", "-o", "json")
    assert (command.status, command.json["errors"]) == (0, [])
    return command.json


@pytest.fixture(scope="module")
def findings(scanned):
    return {address(result): result for result in scanned["results"] if result["finding"]}


@pytest.fixture(scope="module")
def proposal(messy):
    return deadhead(messy, "scan", "-o", "policy").stdout


def label_of(messy, key):
    """Return an object's label. What the API server has made for itself has none, and is in use."""
    return messy.planted[key].label if key in messy.planted else IN_USE


def test_nine_tenths_of_the_leftovers_are_found_by_count_and_by_storage(messy, findings):
    leftovers = {key: each for key, each in messy.planted.items() if each.label == LEFTOVER}
    found = [each for key, each in leftovers.items() if key in findings]

    assert len(leftovers) >= 40
    assert len(found) >= 0.9 * len(leftovers), sorted(map(str, leftovers.keys() - findings.keys()))
    assert sum(each.storage_bytes for each in found) >= 0.9 * sum(each.storage_bytes for each in leftovers.values())


def test_nothing_in_use_is_marked_delete_and_little_of_it_review(messy, findings):
    in_use = [key for key, each in messy.planted.items() if each.label == IN_USE]
    mistaken = {key: result["finding"] for key, result in findings.items() if label_of(messy, key) == IN_USE}

    assert "delete" not in mistaken.values()
    assert len(mistaken) <= 0.05 * len(in_use), mistaken


def test_every_sort_of_waste_is_found_among_the_leftovers(messy, findings):
    categories = {result["category"] for key, result in findings.items() if label_of(messy, key) == LEFTOVER}
    made_by = " ".join(result["evidenceFor"][0] for result in findings.values() if result["category"] == "left-behind")

    assert categories >= {
        *("left-behind", "failed-release", "stuck-release", "idle-release", "uninstalled-release"),
        *("unmounted-claim", "released-volume", "unclaimed-volume", "old-snapshot", "idle-load-balancer"),
        *("at-zero", "crash-looping", "unpullable", "unschedulable", "suspended-cronjob", "failing-cronjob"),
        *("finished-job", "forgotten-pod", "unbound-role", "service-gone", "dangling", "unused-configmap"),
        *("empty-namespace", "idle-namespace", "stuck-namespace"),
    }
    assert all(system in made_by for system in ("Helm's release", "Argo CD's Application", "Flux's Kustomization"))


def test_each_finding_has_its_age_and_one_for_review_has_evidence_for_and_against(findings):
    for result in findings.values():
        assert result["age"]
        assert result["evidenceFor"]
        assert bool(result["evidenceAgainst"]) == (result["finding"] == "review")
    # The age is that of the trouble, where the cluster shows it. The object itself was made a moment ago.
    assert findings["Deployment", "payments", "fraud-scorer"]["age"] == "63d"


def test_each_disk_counts_once_and_a_pending_claim_not_at_all(messy, scanned, findings):
    by_label = dict.fromkeys((LEFTOVER, PART, IN_USE), 0)
    for key, each in messy.planted.items():
        if each.label == PART or key in findings:
            by_label[each.label] += each.storage_bytes

    assert scanned["summary"]["storageBytes"] == sum(by_label.values())
    assert findings["PersistentVolumeClaim", "analytics", "feature-store"]["storageBytes"] == 0
    for groups in (scanned["owners"], scanned["totals"]):
        assert sum(group["storageBytes"] for group in groups) == scanned["summary"]["storageBytes"]
        assert sum(group["objects"] for group in groups) == len(findings)


def test_a_retained_disk_is_named(findings):
    claim = findings["PersistentVolumeClaim", "analytics", "datadir-zookeeper-0"]

    [(volume, size)] = claim["retained"].items()
    assert size == 20 * GIB
    assert f"deleting it leaves the disk of {volume} (20Gi), which is still billed" in claim["evidenceAgainst"]


def test_findings_are_sorted_by_storage_or_by_money_where_there_are_prices(messy, findings):
    sizes = [(result["storageBytes"], result["loadBalancers"], result["cpuMillicores"]) for result in findings.values()]
    priced = deadhead(messy, "scan", "--prices", PRICES, "-o", "json").json
    costs = [result["monthlyCost"] for result in priced["results"] if result["finding"]]
    [minio] = [result for result in priced["results"] if address(result)[::2] == ("PersistentVolumeClaim", "minio")]

    assert sizes == sorted(sizes, reverse=True)
    assert not any("monthlyCost" in result for result in findings.values())
    assert costs == sorted(costs, reverse=True)
    assert (minio["monthlyCost"], minio["currency"], minio["owner"]) == (250 * 0.08, "EUR", "data")
    assert priced["summary"]["monthlyCost"] == pytest.approx(sum(costs), abs=0.1)


def test_the_first_screen_has_the_total_the_ten_largest_and_the_next_command(messy, findings):
    terminal, its_other_end = pty.openpty()
    env = os.environ | {"KUBECONFIG": str(messy.kubeconfig), "COLUMNS": "120", "TERM": "xterm"}
    with subprocess.Popen(python("producers", "scan"), env=env, stdout=its_other_end) as process:
        os.close(its_other_end)
        process.wait(timeout=120)
    lines = os.read(terminal, 2**16).decode().splitlines()
    os.close(terminal)
    screen = "\n".join(lines[:24])

    assert lines[0].startswith(f"{len(findings)} findings: ")
    assert all(name in screen for _kind, _namespace, name in list(findings)[:10])
    assert "deadhead scan --all" in screen
    assert len(lines) < 40


def test_a_pipe_gets_every_finding_by_owner_and_calls_money_an_estimate(messy, findings):
    text = deadhead(messy, "scan", "--prices", PRICES).stdout

    assert "EUR a month (an estimate from the policy's prices)" in text.splitlines()[1]
    assert f"deadhead scan --prices {PRICES} -o html" in text
    assert len(re.findall(r"^(delete|review)  \w+ \S+  .*age ", text, re.MULTILINE)) == len(findings)
    assert text.index("\ndata  ") < text.index("\nNamespace analytics  ") < text.index("\npayments  ")


def test_csv_has_the_findings_with_their_amounts(messy, findings):
    rows = csv.DictReader(io.StringIO(deadhead(messy, "scan", "-o", "csv").stdout))

    assert [int(row["storageBytes"]) for row in rows if row["finding"]] == [
        result["storageBytes"] for result in findings.values()
    ]


def test_the_page_has_every_finding_and_needs_no_other_file(messy, findings):
    page = deadhead(messy, "scan", "--prices", PRICES, "-o", "html").stdout
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)

    assert sum(attributes.get("class") == "finding" for _, attributes in tags) == len(findings)
    assert not any(tag in ("script", "link") or "src" in attributes for tag, attributes in tags)
    assert all(attributes["href"].startswith("#") for _, attributes in tags if "href" in attributes)
    assert "an estimate" in page


def test_the_proposal_is_a_dry_run_that_opens_each_kind_for_one_rule_and_explains_every_rule(proposal):
    policy = yaml.safe_load(proposal)
    comments = re.findall(r"((?:  #.*\n)+)  - ", proposal)

    assert (policy["mode"], policy.get("protect")) == ("dry-run", None)
    assert {
        rule.get("use") or rule["name"]: rule["allowKinds"] for rule in policy["rules"] if "allowKinds" in rule
    } == {
        "released-volumes": ["PersistentVolume"],
        "empty-namespaces": ["Namespace"],
        "unused-claims": ["PersistentVolumeClaim"],
    }
    assert len(comments) == len(policy["rules"])
    assert all("Found " in comment and "enforce" in comment for comment in comments)


def test_the_enforced_proposal_takes_nothing_in_use_and_nothing_for_review_unasked(messy, findings, proposal, tmp_path):
    policy_file = tmp_path / "proposed.yaml"
    policy_file.write_text(proposal.replace("mode: dry-run\n", "mode: enforce\n", 1))

    planned = deadhead(messy, "plan", "--policy", policy_file, "--at", "+60d", "-o", "json").json

    going = {address(result): result for result in planned["results"] if result["outcome"] != "kept"}
    unasked = {key for key, result in going.items() if "deadhead approve" not in result["reason"]}
    assert planned["errors"] == []
    assert ("Secret", "velero", "velero-repo-credentials") not in going
    assert [key for key in going if label_of(messy, key) == IN_USE] == []
    assert unasked == {key for key, result in findings.items() if result["finding"] == "delete"}
    assert {kind for kind, _namespace, _name in going.keys() - unasked} >= set(NEEDS_APPROVAL)
