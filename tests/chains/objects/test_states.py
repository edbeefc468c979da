"""An object's record says where it stands, whatever has happened to it or around it."""

import threading
import time

import pytest

from deadhead import InvalidInput
from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time, parse_time
from deadhead.kube.objects import CONFIG_MAP, NAMESPACE, terminating
from deadhead.ledger import keys
from deadhead.ledger.queue.job import WATCHER, State
from deadhead.monitoring.metrics import exposition
from deadhead.operations.jobs import UNFINISHED_STATES
from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import CLOSE_CONNECTION
from deadhead.schema.events import Event
from deadhead.schema.policy import load_policy
from tests.admission import deletions_denied
from tests.chains.safety.objects import CLAIM_SPEC
from tests.environments import workload
from tests.proxy import status_reply


def in_about(seconds):
    """Return what equals the time that is that many seconds ahead, give or take a minute."""
    return pytest.approx(time.time() + seconds, abs=MINUTE)


def explained(system, subject, namespace):
    """Return the one result of `deadhead explain`."""
    [result] = system.cli("explain", subject, "-n", namespace, "-o", "json").json["results"]
    return result


def metrics(system):
    return exposition(system.ledger, load_policy(system.policy_file)).decode()


def unfinished_jobs(system):
    return list(system.ledger.jobs.in_states(*UNFINISHED_STATES))


@pytest.mark.parametrize("kind", ["cm", "shoot"])
def test_what_its_owner_deletes_leaves_every_list_and_cannot_be_approved(
    system, admin, namespace, rule, plant, client, states, kind
):
    obj = plant("a") if kind == "cm" else plant_shoot(admin, namespace, "a")
    system.serve(rules=[rule(approval=True)], shoots={"namespaces": [namespace], "maxAge": "1ms", "approval": True})
    system.watcher()
    wait_for(lambda: states() == {"a": "awaiting-approval"}, "the question")
    assert 'state="awaiting-approval"} 1' in metrics(system)

    admin.annotate(obj, {"confirmation.gardener.cloud/deletion": "true"})  # A shoot cannot be deleted without it.
    admin.delete(obj)

    wait_for(lambda: not states(), "its record to go")
    assert not client.approvals()
    assert not client.report()["held"]
    assert not system.ledger.objects.counts()
    assert 'state="awaiting-approval"} 1' not in metrics(system)
    with pytest.raises(InvalidInput, match="is waiting for approval"):
        client.approve(kind, "a", namespace=namespace, uid=obj["metadata"]["uid"])


@pytest.mark.parametrize("kind", ["pod", "cm"])
def test_a_refused_deletion_is_listed_announced_once_and_tried_again(
    system, admin, namespace, rule, plant, hooks, later, client, records, kind
):
    obj = admin.pod(namespace, "a", EVICTED) if kind == "pod" else plant("a")
    with deletions_denied(admin, namespace, obj):
        sections = {"pods": {}} if kind == "pod" else {"rules": [rule()]}
        system.serve(**sections, notify={"routes": [hooks.route("ops")]})
        watcher = system.watcher()
        refused = wait_for(lambda: records("refused").get("a"), "the refusal")
        watcher.stop()
        assert "audit hold" in refused["reason"]
        assert len(client.report(namespace=namespace)["stuck"]) == 1
        shown = explained(system, f"{kind}/a", namespace)
        assert shown["outcome"] == "failed"
        assert "audit hold" in shown["reason"]

        tries = len(system.audit())
        later(MINUTE)
        assert len(system.audit()) > tries
        assert "a" in records("refused")

    later(5 * MINUTE)

    assert not admin.get(obj)
    assert not records(namespace=namespace)
    hooks.awaited("ops", "deleted")
    assert len(hooks.notices("ops", "failed")) == 1


@pytest.mark.parametrize("refused", ["GET", "DELETE"])
def test_a_403_just_when_an_object_is_due_is_tried_again(
    system, admin, namespace, proxy, rule, plant, sweep, later, client, records, refused
):
    obj = plant()
    system.serve(rules=[rule(after="1h")], via=proxy)
    sweep()
    proxy.intercept = lambda call: status_reply(403) if call.method == refused and "configmaps" in call.path else None

    system.skip(HOUR + 1)

    wait_for(lambda: records("blocked", "refused"), "the 403 to show")
    assert not records()["a"]["due"]
    assert not client.report()["upcoming"]

    proxy.intercept = lambda _: None
    system.skip(MINUTE)
    later(MINUTE)
    assert not admin.get(obj)
    assert not records()


@pytest.fixture
def previews(namespace):
    """Give a function that returns a rule for the test's own Namespace."""

    def previews(**keys):
        return {"name": "previews", "kinds": ["ns"], "selector": f"kubernetes.io/metadata.name={namespace}", **keys}

    return previews


def test_a_namespace_that_a_claim_would_keep_is_blocked_and_not_warned(
    system, admin, namespace, hooks, previews, later, records
):
    metadata = {"namespace": namespace, "name": "data"}
    admin.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": CLAIM_SPEC})
    sections = {"rules": [previews(after="1h", warnFor="2h")], "notify": {"routes": [hooks.route("ops")]}}
    system.serve(protect={"allowKinds": ["Namespace"]}, **sections)
    system.do("object.expire")
    later(1)
    system.do("object.expire")
    later(1)

    entry = records()[namespace]
    assert (entry["state"], entry["due"], entry["warning"]) == ("blocked", None, None)
    assert "data" in entry["reason"]
    assert "protect.allowKinds" in entry["remedy"]
    assert hooks.awaited("ops", "blocked")
    assert not hooks.notices("ops", "warned")
    report = system.cli("report").stdout
    assert "blocked" in report.lower()
    assert namespace in report

    system.serve(protect={"allowKinds": ["Namespace", "PersistentVolumeClaim"]}, **sections)
    assert [notice["name"] for notice in hooks.awaited("ops", "warned")] == [namespace]


def test_what_a_namespace_holds_goes_with_it_and_says_so_afterwards(
    system, admin, namespace, rule, plant, previews, later, records
):
    metadata = {"namespace": namespace, "name": "web"}
    admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": workload()})
    plant("settings")
    system.serve(
        protect={"allowKinds": ["Namespace"]}, rules=[previews(after="5m"), rule(kinds=["deploy"], after="5d")]
    )
    system.do("object.expire")

    listed = records()
    assert listed["web"]["due"] == listed[namespace]["due"]
    assert parse_time(listed["web"]["due"]) == in_about(5 * MINUTE)
    assert f"goes with Namespace {namespace}" in listed["web"]["reason"]
    for subject in ("deploy/web", "cm/settings"):
        shown = explained(system, subject, namespace)
        assert shown["due"] == listed[namespace]["due"]
        assert f"goes with Namespace {namespace}" in shown["reason"]

    system.skip(6 * MINUTE)
    wait_for(lambda: records("deleting"), "the Namespace's deletion")
    # This control plane has no namespace controller, so the test empties the Namespace.
    for kind, api_version, name in (("Deployment", "apps/v1", "web"), ("ConfigMap", "v1", "settings")):
        admin.delete({"apiVersion": api_version, "kind": kind, "metadata": metadata | {"name": name}})
    assert terminating(admin.cluster.get(NAMESPACE, None, namespace))
    for subject in ("deploy/web", "cm/settings"):
        shown = explained(system, subject, namespace)
        assert shown["outcome"] == "deleted"
        assert f"went with Namespace {namespace}" in shown["reason"]


def test_postponing_what_a_namespace_holds_gives_the_namespace_that_time_and_a_new_warning(
    system, admin, namespace, hooks, plant, previews, later, client, records
):
    plant("settings")
    system.serve(
        protect={"allowKinds": ["Namespace"]},
        rules=[previews(after="1h", warnFor="2h")],
        notify={"routes": [hooks.route("ops")]},
    )
    system.do("object.expire")
    hooks.awaited("ops", "warned")
    later(1)
    assert records()[namespace]["state"] == "warned"

    client.postpone("cm", "settings", "3d", namespace=namespace).wait()
    later(2)

    entry = records()[namespace]
    assert entry["state"] == "scheduled"
    assert "settings" in entry["reason"]
    postponed_until = time.time() + 3 * DAY
    assert postponed_until - MINUTE < parse_time(entry["due"]) < postponed_until + 2 * HOUR + MINUTE
    assert [row["name"] for row in client.report()["upcoming"]] == [namespace]

    later(3 * DAY + MINUTE)
    second_warning = hooks.awaited("ops", "warned", count=2)[1]
    assert parse_time(second_warning["due"]) == in_about(2 * HOUR)
    assert not terminating(admin.cluster.get(NAMESPACE, None, namespace))


def test_the_time_that_is_shown_allows_for_a_freeze_and_a_dry_run_says_so(
    system, admin, namespace, rule, plant, sweep, later, client, records
):
    thaw = format_time(time.time() + 10 * DAY)
    frozen, trial = (plant(name, labels={"case": name}) for name in ("frozen", "trial"))
    schedule = {"freezes": [{"from": "2020-01-01", "until": thaw, "reason": "year end"}]}
    rules = [
        rule(name="frozen", selector="case=frozen", after="1h", schedule=schedule),
        rule(name="trial", selector="case=trial", after="1h", mode="dry-run"),
    ]
    system.serve(rules=rules)
    sweep()

    listed = records()
    assert listed["frozen"]["due"] == thaw
    assert (listed["frozen"]["dryRun"], listed["trial"]["dryRun"]) == (False, True)
    assert explained(system, "cm/frozen", namespace)["due"] == thaw
    assert "dry run" in explained(system, "cm/trial", namespace)["reason"]
    assert "scheduled (dry run)" in system.cli("objects").stdout
    assert [row["name"] for row in client.report(upcoming="30d")["upcoming"]] == ["frozen"]

    later(2 * HOUR)
    assert (records()["frozen"]["state"], records()["frozen"]["due"]) == ("held", thaw)
    assert not unfinished_jobs(system)

    later(10 * DAY)
    assert not admin.get(frozen)
    assert admin.get(trial)


@pytest.mark.parametrize("hold", ["pause", "approval", "budget"])
def test_a_held_object_is_counted_once_after_sweeps_and_a_reload(system, namespace, rule, plant, client, hold):
    plant("a")
    plant("b")
    sections = {"rules": [rule(approval=hold == "approval")], "budget": {"objects": 0 if hold == "budget" else 9}}
    worker = system.serve(**sections)
    if hold == "pause":
        client.pause()

    def sweep_as_the_watcher(**target):
        system.ledger.stream.append(Event(action="object.expire", cluster="default", **target), WATCHER)
        system.rest()

    sweep_as_the_watcher()
    sweep_as_the_watcher()
    sweep_as_the_watcher(namespace=namespace)
    # Any change to the policy has the records reviewed, even one that does not bear on them.
    system.policy(**sections, retention={"audit": "9d"})
    worker.reload()
    wait_for(lambda: system.ledger.store.redis.get(keys.REVIEWED_POLICY) == load_policy().digest, "the review")
    system.rest()
    sweep_as_the_watcher()

    assert system.ledger.objects.counts().total() == client.report()["totals"]["held"] == 2
    in_jobs = sorted(obj["name"] for job in client.jobs("held") for obj in job["objects"])
    # A pause or a budget stops a job half-way, but an object that awaits approval has none.
    assert in_jobs == ([] if hold == "approval" else ["a", "b"])


def test_an_object_that_two_jobs_delete_or_whose_answer_is_lost_is_one_deletion_everywhere(
    system, admin, namespace, proxy, rule, hooks, client
):
    names = [f"web-{number}" for number in range(6)]
    spec = workload()
    spec["template"]["spec"]["containers"][0]["resources"] = {"requests": {"memory": "1Gi"}}
    for name in names:
        metadata = {"namespace": namespace, "name": name}
        created = admin.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
        admin.set_status(created, {"replicas": 1, "readyReplicas": 1})
    both_jobs = threading.Barrier(2)
    replies_lost = set()

    def interfere(call):
        """Hold web-0's deletion until both jobs have sent it, and lose the first reply about web-1 and web-2."""
        if call.method != "DELETE":
            return None
        _, _, name = call.path.rpartition("/")
        if name == "web-0" and not both_jobs.broken:
            both_jobs.wait(timeout=20)
        if name in ("web-1", "web-2") and name not in replies_lost:
            replies_lost.add(name)
            proxy.forward(call)
            return CLOSE_CONNECTION
        return None

    proxy.intercept = interfere
    system.serve(rules=[rule(kinds=["deploy"])], notify={"routes": [hooks.route("ops")]}, via=proxy)
    params = {"kind": "Deployment"}
    system.send("object.expire", namespace=namespace, params=params)
    system.send("object.expire", namespace=namespace, name="web-0", params=params)
    hooks.awaited("ops", "deleted", count=6)
    system.rest()

    attempts = [record for record in system.audit() if record.verb == "delete"]
    assert len(attempts) > 6
    deletions = system.cli("audit", "--verb", "delete", "-o", "json").json["records"]
    assert sorted(record["name"] for record in deletions) == names
    totals = client.report()["totals"]
    assert (totals["deleted"], totals["freed"]["memoryBytes"]) == (6, 6 * 2**30)
    assert system.ledger.totals.outcomes()["object.expire", "deleted"] == 6
    assert sorted(notice["name"] for notice in hooks.notices("ops", "deleted")) == names


def test_the_sweep_of_a_watcher_that_has_the_new_policy_first_waits_for_the_workers(system, admin, namespace, client):
    pod = admin.pod(namespace, "dead", EVICTED)
    worker = system.serve(shoots={"namespaces": [namespace], "maxAge": "1d"})
    system.policy(pods={})

    system.watcher()

    [job] = wait_for(lambda: list(client.jobs("held")), "the sweep to wait")
    assert "another policy" in job["reason"]
    assert not system.ledger.stream.dead_letters()
    assert admin.get(pod)
    worker.reload()
    wait_for(lambda: not admin.get(pod), "the pod to go")


def test_objects_that_merely_wait_have_no_job_and_go_without_a_watcher(system, admin, namespace, rule, plant, later):
    # Five ConfigMaps await approval. The other 25 and the shoot wait for a day.
    in_parallel(lambda number: plant(f"c{number}", labels={"asks": str(number < 5)}), range(30))
    plant_shoot(admin, namespace, "young")
    rules = [rule(after="1d", selector="asks=False"), rule(name="asks", selector="asks=True", approval=True)]
    system.serve(rules=rules, shoots={"namespaces": [namespace], "maxAge": "1d"})
    watcher = system.watcher()
    wait_for(lambda: system.ledger.objects.counts().total() == 31, "the records")
    watcher.stop()
    system.rest()
    assert not unfinished_jobs(system)

    later(DAY + MINUTE)

    assert len(admin.names(CONFIG_MAP, namespace)) == system.ledger.objects.counts().total() == 5
    assert not list(system.ledger.jobs.in_states(State.SLEEPING, State.HELD))


def test_a_record_goes_when_its_rule_does_or_its_object_went_unseen(system, admin, rule, plant, sweep, states):
    gone = plant("gone", labels={"old": "yes"})
    relabelled = plant("relabelled", labels={"old": "yes"})
    plant("stays", labels={"old": "yes"})
    system.serve(rules=[rule(after="1d", selector="old")])
    sweep()
    admin.delete(gone)
    admin.patch(relabelled, {"metadata": {"labels": {"old": None}}})
    sweep()
    assert states() == {"stays": "scheduled"}

    system.serve()

    wait_for(lambda: not states(), "the last record to go")
    assert not system.ledger.store.redis.keys("deadhead:objects:page*")
