"""What plans, lists, messages, the report and the metrics say that deletions save, and that nothing counts twice."""

import csv
import html
from collections import Counter

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.reloading import Reloader
from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.fleet.snapshot import follow_policy
from deadhead.kube.objects import EVENT, SERVICE
from deadhead.monitoring.messages import Content, apprise_message, slack_message
from deadhead.operations.report import report, summary
from deadhead.schema.policy import load_policy
from deadhead.schema.results import Notice
from producers.api.service import Service
from producers.api.tokens import Tokens
from tests.api import TOKEN_SUFFIX, in_a_thread, token, write_tokens_file
from tests.chains.owners.billed import (
    GIB,
    NOTHING,
    PRICES,
    claim,
    let_namespace_go,
    load_balancer,
    metrics,
    pod,
    stateful_set,
)
from tests.proxy import status_reply

ESTIMATE = "an estimate from the policy's prices"
CLAIMS = "PersistentVolumeClaim"
ALLOWED = {"allowKinds": ["Namespace", CLAIMS, "PersistentVolume"]}
ALL_OF_THE_SHOP = {"storageBytes": 100 * GIB, "cpuMillicores": 500, "memoryBytes": GIB, "loadBalancers": 1}
"""What the fixture `shop` holds, apart from its retained disk. It costs 42 EUR a month."""


@pytest.fixture
def shop(admin, namespace):
    """A workload with a running pod, a load balancer, a disk that goes with its claim and one that does not."""
    pod(admin, namespace, "db-0", "Running", stateful_set(admin, namespace, replicas=1, ready=1))
    load_balancer(admin, namespace, "public")
    return [claim(admin, namespace, "erased", 100, "Delete"), claim(admin, namespace, "kept", 500, "Retain")]


@pytest.fixture
def rules(namespace):
    """Give a function that returns a rule for each kind, named after that kind."""

    def rules(*kinds, after="0s", **keys):
        def place(kind):
            return {"namespaces": [namespace]} if kind == "Namespace" else {"selector": f"case={namespace}"}

        return [{"name": kind.lower(), "kinds": [kind], "after": after, **place(kind), **keys} for kind in kinds]

    return rules


def expire(system, kind, **address):
    return system.send("object.expire", params={"kind": kind}, **address)


def wait_until_leaving(client, count):
    wait_for(lambda: len(list(client.objects("deleting", "stuck"))) == count, "the deletions to be accepted")


def let_go(system, admin, *objects):
    """Take the finalizers off, as controllers would, and wait until Deadhead has seen the objects go."""
    for obj in objects:
        admin.patch(admin.get(obj), {"metadata": {"finalizers": None}})
    system.skip(MINUTE)
    system.rest()


def csv_rows(system, *flags):
    return list(csv.DictReader(system.cli("report", "-o", "csv", *flags).stdout.splitlines()))


@pytest.mark.usefixtures("shop")
def test_a_plan_counts_once_what_several_deletions_take_under_two_names_of_a_cluster(system, plane, namespace, rules):
    kinds = ("Namespace", "StatefulSet", "Pod", "Service", CLAIMS, "PersistentVolume")
    clusters = {name: {"kubeconfig": str(plane.kubeconfig)} for name in ("default", "twin")}
    policy = {"rules": rules(*kinds, after="2d", owned=True, clusters=["*"]), "protect": ALLOWED, "clusters": clusters}
    system.policy(**policy, prices=PRICES)

    plan = system.cli("plan", "--at", "+3d", "-o", "json").json

    going = Counter(result["cluster"] for result in plan["results"] if result["outcome"] == "would-delete")
    assert going == {"default": 8, "twin": 8}
    assert plan["totals"]["freed"] == ALL_OF_THE_SHOP | {"monthlyCost": 42}
    [disk] = plan["totals"]["retained"]
    assert (disk["name"], disk["storageBytes"], disk["monthlyCost"]) == (f"{namespace}.kept", 500 * GIB, 40)
    for output in ("table", "markdown"):
        text = system.cli("plan", "--at", "+3d", "-o", output).stdout
        assert (
            f"Would free: 100Gi storage, 1 load balancer, 0.5 CPU, 1Gi memory, 42.00 EUR a month ({ESTIMATE})" in text
        )
        assert f"leaves the disk {namespace}.kept (500Gi) still billed" in text

    # Nothing is due today, so there is no total to say that the money in the rows is an estimate.
    today = system.cli("plan").stdout
    assert "Would free" not in today
    assert "8.00 EUR" in today
    assert ESTIMATE in today

    system.policy(**policy)
    without_prices = system.cli("plan", "--at", "+3d", "-o", "json")
    assert without_prices.json["totals"]["freed"] == ALL_OF_THE_SHOP
    assert "monthlyCost" not in without_prices.stdout


@pytest.mark.usefixtures("shop")
def test_a_comparison_totals_what_only_one_policy_frees(system, rules, tmp_path):
    def compared(old_kinds, new_kinds, *flags):
        system.policy(rules=rules(*old_kinds), protect=ALLOWED)
        (tmp_path / "old.yaml").write_text(system.policy_file.read_text())
        system.policy(rules=rules(*new_kinds), protect=ALLOWED, prices=PRICES)
        return system.cli("plan", "--against", str(tmp_path / "old.yaml"), *flags)

    totals = compared(["Service"], [CLAIMS], "-o", "json").json["totals"]
    assert totals["freed"] == NOTHING | {"storageBytes": 100 * GIB, "monthlyCost": 8}
    assert totals["noLongerFreed"] == NOTHING | {"loadBalancers": 1, "monthlyCost": 18}
    for output in ("table", "markdown"):
        text = compared(["Service"], [CLAIMS], "-o", output).stdout
        assert f"Would also free: 100Gi storage, 8.00 EUR a month ({ESTIMATE})" in text
        assert "Would no longer free: 1 load balancer, 18.00 EUR" in text

    # The Namespace takes both along under either policy.
    totals = compared(["Namespace", "Service"], ["Namespace", CLAIMS], "-o", "json").json["totals"]
    assert totals["freed"] == totals["noLongerFreed"] == NOTHING | {"monthlyCost": 0}


@pytest.mark.usefixtures("shop")
def test_what_is_upcoming_is_priced_in_every_list_and_counts_once(system, client, namespace, rules, tmp_path):
    contents = rules("StatefulSet", "Service", CLAIMS, after="1d")
    system.serve(rules=contents + rules("Namespace", after="3d"), protect=ALLOWED, prices=PRICES)
    for kind in ("StatefulSet", "Service", CLAIMS):
        expire(system, kind)
    expire(system, "Namespace", name=namespace)
    system.rest()
    priced_disk = {"storageBytes": 100 * GIB, "monthlyCost": 8}

    entries = {entry["name"]: entry for entry in client.objects()}
    assert (entries["erased"]["freed"], entries["erased"]["currency"]) == (priced_disk, "EUR")
    assert entries["kept"]["retained"] == {f"{namespace}.kept": 500 * GIB}
    explanation = client.explain(CLAIMS, "erased", namespace=namespace)
    assert explanation["results"][0]["freed"] == explanation["objects"][0]["freed"] == priced_disk
    explained = system.cli("explain", "pvc/erased", "-n", namespace).stdout
    assert f"frees 100Gi storage, 8.00 EUR a month ({ESTIMATE})" in explained
    table = system.cli("objects").stdout
    assert "frees 100Gi storage, 8.00 EUR a month" in table
    assert ESTIMATE in table

    # The Namespace is within the first of these two reports only.
    for ahead, row_count in (("7d", 5), ("2d", 4)):
        document = client.report(upcoming=ahead)
        assert len(document["upcoming"]) == row_count
        assert document["totals"]["toFree"] == ALL_OF_THE_SHOP | {"monthlyCost": 42}
        assert sum(row["freed"].get("monthlyCost", 0) for row in document["upcoming"]) == 42
    served = metrics(system)
    assert (served["upcoming_objects"], served["upcoming_monthly_cost"], served["upcoming_cpu_cores"]) == (5, 42, 0.5)

    # With no worker and no policy file, the prices are those that the workers last had.
    system.stop_workers()
    system.skip(MINUTE)
    assert not system.ledger.processes.workers()
    assert client.report()["totals"]["toFree"]["monthlyCost"] == 42


@pytest.mark.usefixtures("shop")
def test_a_warning_and_a_request_for_approval_say_what_is_freed_and_what_stays_billed(
    system, admin, namespace, hooks, rules, later
):
    careful = rules("Namespace", after="2h", warnFor="1h", approval=True)
    system.serve(rules=careful, protect=ALLOWED, prices=PRICES, notify={"routes": [hooks.route("team")]})
    expire(system, "Namespace", name=namespace)
    later(HOUR + MINUTE)
    [warning] = hooks.awaited("team", "warned")
    later(HOUR + 5 * MINUTE)
    [request] = hooks.awaited("team", "approval")

    [event] = admin.cluster.list(EVENT, namespace)
    texts = [event["message"]]
    for notice in (warning, request):
        assert (notice["freed"], notice["currency"]) == (ALL_OF_THE_SHOP | {"monthlyCost": 42}, "EUR")
        assert notice["retained"] == {f"{namespace}.kept": 500 * GIB}
        content = Content([Notice(**notice)])
        texts += [slack_message(content)["text"], apprise_message(content)[1]]
    for text in texts:
        assert f"frees 100Gi storage, 1 load balancer, 0.5 CPU, 1Gi memory, 42.00 EUR a month ({ESTIMATE})" in text
        assert f"leaves the disk {namespace}.kept (500Gi) still billed" in text


def test_a_disk_is_freed_once_its_claim_has_gone_and_a_retained_one_is_named_once(
    system, admin, client, namespace, shop, rules
):
    pending = claim(admin, namespace, "pending", 600)
    policy = {"rules": rules(CLAIMS, "PersistentVolume"), "protect": ALLOWED, "ttl": {"includeResources": ["none"]}}
    system.serve(**policy, prices=PRICES)
    expire(system, CLAIMS)
    wait_until_leaving(client, 3)
    expire(system, "PersistentVolume", name=f"{namespace}.kept")
    wait_until_leaving(client, 4)

    for status in ("deleting", "stuck"):
        wait_for(lambda status=status: client.report()["totals"][status] == 4, f"all to be {status}")
        totals = client.report()["totals"]
        assert (totals["deleted"], totals["freed"]) == (0, NOTHING | {"monthlyCost": 0})
        assert not metrics(system)["freed_storage_bytes_total"]
        system.skip(2 * HOUR)

    for obj in (*shop, pending):
        admin.patch(admin.get(obj), {"metadata": {"finalizers": None}})
    system.skip(HOUR)
    wait_for(lambda: metrics(system)["deletions_total"] == 3, "the claims to be seen gone")

    document = client.report()
    assert document["totals"]["freed"] == NOTHING | {"storageBytes": 100 * GIB, "monthlyCost": 8}
    assert document["totals"]["retained"] == {"storageBytes": 500 * GIB, "monthlyCost": 40}
    assert [disk["name"] for disk in document["retained"]] == [f"{namespace}.kept"]
    for flags in ((), ("--by", "cluster")):
        named = [(row["retained"], row["retainedMonthlyCost"]) for row in csv_rows(system, *flags) if row["retained"]]
        assert named == [(f"{namespace}.kept", "40.0")]
    table = system.cli("report").stdout
    assert "Still billed: 500Gi storage, 40.00 EUR a month" in table
    assert ESTIMATE in table
    policy_in_force = load_policy(system.policy_file)
    now = system.ledger.store.now()
    digest = summary(list(report(system.ledger, policy_in_force, now - DAY, now + DAY)), policy_in_force.prices)
    assert f"freed 100Gi storage, 8.00 EUR a month ({ESTIMATE})" in digest[0]
    assert f"{namespace}.kept (500Gi)" in digest[1]

    # New prices apply to the whole history, but no counter goes down.
    system.serve(**policy, prices=PRICES | {"storage": 0.01})
    assert client.report()["totals"]["freed"]["monthlyCost"] == 1
    assert client.explain(CLAIMS, "erased", namespace=namespace)["results"][0]["freed"]["monthlyCost"] == 1
    served = metrics(system)
    assert (served["freed_monthly_cost_total"], served["retained_storage_bytes_total"]) == (8, 500 * GIB)


@pytest.mark.usefixtures("shop")
def test_a_workload_and_then_its_namespace_free_its_pods_once(system, admin, client, namespace, rules):
    system.serve(rules=rules("StatefulSet", "Namespace"), protect=ALLOWED, prices=PRICES)

    # No garbage collector runs here, so the pod is still running when its Namespace is judged.
    system.settled(expire(system, "StatefulSet"))
    event = expire(system, "Namespace", name=namespace)
    let_namespace_go(admin, namespace)
    system.settled(event)

    assert [record.freed["cpuMillicores"] for record in system.audit() if record.is_the_deletion] == [500, 500]
    assert client.report()["totals"]["freed"] == ALL_OF_THE_SHOP | {"monthlyCost": 42}
    served = metrics(system)
    assert (served["deletions_total"], served["freed_cpu_cores_total"], served["freed_monthly_cost_total"]) == (
        2,
        0.5,
        42,
    )


def test_what_was_restored_has_freed_nothing_and_its_disk_is_in_use_again(
    system, admin, client, namespace, shop, rules
):
    system.serve(rules=rules("Service", "StatefulSet", CLAIMS), protect=ALLOWED, prices=PRICES)
    for kind in ("Service", "StatefulSet", CLAIMS):
        expire(system, kind)
    wait_until_leaving(client, 2)
    let_go(system, admin, *shop)
    before = client.report()
    assert (before["totals"]["freed"]["monthlyCost"], len(before["retained"])) == (42, 1)

    for subject in ("service/public", "pvc/kept"):
        assert system.cli("restore", subject, "-n", namespace).status == 0

    after = client.report()
    assert after["totals"]["freed"] == ALL_OF_THE_SHOP | {"loadBalancers": 0, "monthlyCost": 24}
    assert after["retained"] == []


def test_what_keeps_coming_back_has_freed_nothing(system, admin, client, namespace, rules):
    system.serve(rules=rules("Service"), prices=PRICES)
    freed = []

    for _ in range(3):
        load_balancer(admin, namespace, "public")
        system.settled(expire(system, "Service"))
        freed.append(client.report()["totals"]["freed"]["loadBalancers"])

    assert (freed[0], freed[-1]) == (1, 0)


def test_a_refused_deletion_frees_nothing_and_a_retried_one_counts_once(system, admin, client, proxy, namespace, rules):
    load_balancer(admin, namespace, "public")
    replies = [status_reply(400), status_reply(503)]
    proxy.intercept = lambda request: replies.pop(0) if request.method == "DELETE" and replies else None
    system.serve(via=proxy, rules=rules("Service"), prices=PRICES, retries={"expire.delete": {"backoff": "10ms"}})

    system.settled(expire(system, "Service"))
    [refused] = client.report()["stuck"]
    assert not refused["freed"]
    assert client.report()["totals"]["freed"]["loadBalancers"] == metrics(system)["freed_load_balancers_total"] == 0

    system.settled(expire(system, "Service"))
    system.rest()
    assert not admin.names(SERVICE, namespace)
    assert len([record for record in system.audit() if record.verb == "delete"]) == 3
    served = metrics(system)
    assert client.report()["totals"]["freed"]["loadBalancers"] == 1
    assert served["freed_load_balancers_total"] == served["deletions_total"] == 1


def test_each_object_that_a_pause_holds_has_its_savings(system, admin, client, namespace, rules):
    for number in range(3):
        load_balancer(admin, namespace, f"public-{number}")
    system.serve(rules=rules("Service"), prices=PRICES)
    client.pause(reason="a test")

    system.settled(expire(system, "Service"))

    assert [entry["freed"] for entry in client.objects("held")] == [{"loadBalancers": 1, "monthlyCost": 18}] * 3


def test_owners_past_the_cap_count_as_other(system, admin, namespace, rules, later, monkeypatch):
    monkeypatch.setattr("deadhead.ledger.series.MAX_PAIRS", 2)
    owners = ['"quoted"\\\nline', "b", "c", "d", "e"]
    system.serve(rules=rules("Service", after="1h"), owners={"from": ["annotation:owner"]}, prices=PRICES)
    for number, owner in enumerate(owners):
        load_balancer(admin, namespace, f"public-{number}")
        admin.annotate(admin.cluster.get(SERVICE, namespace, f"public-{number}"), {"owner": owner})
        system.settled(expire(system, "Service", namespace=namespace, name=f"public-{number}"))

    def by_owner(name):
        return sorted(metrics(system, by="owner")[name].items(), key=lambda item: item[1])

    assert [count for _, count in by_owner("upcoming_objects")] == [1, 1, 3]
    assert by_owner("upcoming_monthly_cost")[-1] == ("other", 54)
    later(HOUR + MINUTE)
    assert by_owner("upcoming_objects") == []
    assert [count for _, count in by_owner("deletions_total")] == [1, 1, 3]
    assert by_owner("freed_load_balancers_total")[-1] == ("other", 3)


def test_an_absurd_request_breaks_no_total(system, admin, client, namespace, rules, later):
    workload = stateful_set(admin, namespace, replicas=9, ready=9)
    containers = [{"name": "main", "image": "app", "resources": {"requests": {"memory": "7Ei"}}}]
    admin.patch(admin.get(workload), {"spec": {"template": {"spec": {"containers": containers}}}})
    system.serve(rules=rules("StatefulSet", after="1h"), prices=PRICES)

    system.settled(expire(system, "StatefulSet"))
    assert system.cli("report", "-o", "json").json["totals"]["toFree"]["memoryBytes"] == 2**53
    later(HOUR + MINUTE)

    assert not admin.get(workload)
    assert metrics(system)["freed_memory_bytes_total"] == client.report()["totals"]["freed"]["memoryBytes"] == 2**53


def test_the_api_and_the_console_show_the_savings(system, admin, client, namespace, shop, rules):
    terms = rules(CLAIMS) + rules("Service", after="1d") + rules("StatefulSet", approval=True)
    system.serve(rules=terms, protect=ALLOWED, prices=PRICES)
    for kind in (CLAIMS, "Service", "StatefulSet"):
        expire(system, kind)
    wait_until_leaving(client, 2)
    grants = {"admin": {"can": ["read", "approve"]}, "stranger": {"can": ["read"], "namespaces": ["elsewhere"]}}
    tokens_file = write_tokens_file(system.folder / "tokens.json", grants)
    local = follow_policy()
    tokens = Reloader(lambda _: Tokens(tokens_file, local.current.policy))

    with in_a_thread(Service(local, system.ledger, tokens)) as http:

        def page(path, **query):
            return html.unescape(http.get(path, params=query).raise_for_status().text)

        def answer(path, caller="admin"):
            return http.get(f"/v1/{path}", headers=token(caller)).raise_for_status().json()

        http.post("/sign-in", data={"token": f"admin{TOKEN_SUFFIX}"})
        assert "Once it has gone, it frees 100Gi storage" in page("/history")
        let_go(system, admin, *shop)

        for path in ("/", "/upcoming", "/objects"):
            assert f"1 load balancer, 18.00 EUR a month ({ESTIMATE})" in page(path)
        assert "All upcoming deletions together free 1 load balancer" in page("/")
        assert "Frees 0.5 CPU, 1Gi memory, 16.00 EUR" in page("/approvals")
        assert f"Freed 100Gi storage, 8.00 EUR a month ({ESTIMATE})" in page("/history")
        assert "18.00 EUR" in page("/object", kind="Service", namespace=namespace, name="public")
        assert f"<dd>{namespace}.kept (500Gi)" in page("/object", kind=CLAIMS, namespace=namespace, name="kept")
        exported = {row["name"]: row for row in csv.DictReader(page("/history.csv").splitlines())}
        assert (exported["erased"]["monthlyCost"], exported["kept"]["retained"]) == ("8.0", f"{namespace}.kept")

        assert sorted(entry["freed"]["monthlyCost"] for entry in answer("objects")["objects"]) == [16, 18]
        assert answer("audit?name=erased")["records"][0]["freed"] == {"storageBytes": 100 * GIB, "monthlyCost": 8}
        document = answer("report?limit=1")
        assert (document["totals"]["freed"]["monthlyCost"], len(document["retained"])) == (8, 1)
        assert answer("report", "stranger")["retained"] == []

        http.post("/sign-in", data={"token": f"stranger{TOKEN_SUFFIX}"})
        assert "EUR" not in page("/")
