"""An earlier release, run from git, leaves work half done, and this version migrates and finishes it."""

import signal
import threading
import time

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.base.times import format_time, parse_time
from deadhead.features.shoots.confirmation import CONFIRMATION
from deadhead.features.shoots.stages import WARNED_AT
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT, annotations
from deadhead.ledger import Ledger, keys
from deadhead.ledger.manifests import Manifests
from deadhead.ledger.migrations import migrate
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.environments import workload
from tests.harness import outcomes
from tests.proxy import status_reply
from tests.receivers import OWNERS, Hooks
from tests.release import RELEASES, check_out
from tests.samples import SAMPLES
from tests.stored import dump


@pytest.fixture
def release(request, tmp_path, system):
    """The environment under which a process runs release 0.2, or one that the test names. Redis is in its format."""
    system.ledger.store.redis.set(keys.FORMAT, 1)
    environment = check_out(tmp_path / "release", getattr(request, "param", "0.2"))
    if not environment:
        pytest.skip("unavoidable: the release's commit is not here")
    return environment


@pytest.fixture
def hooks(tmp_path):
    with Hooks(tmp_path) as hooks:
        yield hooks


@pytest.mark.parametrize("release", RELEASES, indirect=True)
@pytest.mark.parametrize("overlap", [False, True], ids=["after it", "beside it"])
def test_jobs_that_the_release_left_in_any_state_are_finished(
    release, system, admin, namespace, proxy, overlap, monkeypatch
):
    # This process plays the release's senders, so it must neither migrate nor use this version's manifest keys.
    monkeypatch.setattr(Manifests, "release", lambda *_: None)
    monkeypatch.setattr("deadhead.client.open_for_a_command", Ledger.reach)

    def sample(action, name):
        return SAMPLES[action](system, admin, admin.namespace(f"{namespace}-{name}"))

    def reaches(event, state):
        system.until(event, lambda status: status.state is state)
        return event

    # Each sample has a namespace of its own, and is to be left in another state.
    pods = sample("pods.collect", "pods")  # Retrying.
    shoots = sample("shoot.retire", "a")  # Retrying, half-way through its chain.
    warned = sample("shoot.retire", "b")  # Sleeping.
    orphans = sample("environment.apply", "tanka")  # Held by the budget.
    configs = sample("snow.delete", "snow")  # Held by the budget.
    slow = sample("object.expire", "slow")  # Waiting for a finalizer.
    unread = sample("pods.collect", "unread")  # Still on the stream.
    planted = {case: case.plant() for case in (pods, shoots, orphans, configs, unread)}
    planted[slow] = slow.plant(finalizers=["example.com/hold"])
    system.policy(
        **configs.sections() | orphans.sections() | slow.sections() | pods.sections(),
        shoots={"namespaces": [shoots.namespace, warned.namespace], "maxAge": "1ms", "warnFor": "8s"},
        budget={"objects": 3},
        retries={step: {"backoff": "15s"} for step in ("pods.delete", "shoot.delete")},
        via=proxy,
    )
    old = system.start("release", python("workers", "worker", "--without-mingle"), release)
    old.wait_until(lambda: "worker ready" in old.output())
    # The release has no such module, so this shows whose code runs under its environment.
    system.start("check", python("deadhead.safety.decision"), release).wait_or_kill(30)
    assert "No module named" in system.processes[-1].output(), "the release's processes run this version's code"

    def fail_deletions_of_pods_and_shoots(call):
        # The path ends in NAMESPACE/RESOURCE/NAME.
        if call.method == "DELETE" and call.path.split("/")[-3] in (pods.namespace, shoots.namespace):
            return status_reply(503)
        return None

    proxy.intercept = fail_deletions_of_pods_and_shoots
    events = [shoots.send(), reaches(slow.send(), State.WAITING), reaches(orphans.send(), State.HELD)]
    events.append(reaches(configs.send(), State.HELD))
    wait_for(lambda: all(CONFIRMATION in annotations(admin.get(obj)) for obj in planted[shoots]), "confirmations")
    reaches(events[0], State.RETRYING)
    planted[warned] = warned.plant()
    events += [reaches(pods.send(), State.RETRYING), reaches(warned.send(), State.SLEEPING)]
    assert all(WARNED_AT in annotations(admin.get(obj)) for obj in planted[warned])

    # One more object has only a due time, which comes after the upgrade.
    due = {"janitor/expires": format_time(time.time() + 10)}
    metadata = {"namespace": slow.namespace, "name": "later", "annotations": due}
    planted[slow].append(admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
    system.do("object.expire", namespace=slow.namespace, name="later", params={"kind": "ConfigMap"})

    if overlap:
        old.send(signal.SIGSTOP)
    else:
        old.kill()
    events.append(unread.send())
    assert not any(case.worked(objects) for case, objects in planted.items())

    # This version's worker starts, and all that was in the way is removed.
    proxy.intercept = lambda _: None
    system.worker()
    if overlap:
        old.send(signal.SIGCONT)
    for obj in planted[slow][:2]:
        admin.patch(obj, {"metadata": {"finalizers": None}})

    def all_done():
        if system.ledger.limits.breakers():
            system.cli("resume", "--budget", "objects")
        return all(case.worked(objects) for case, objects in planted.items())

    wait_for(all_done, "the release's jobs to be finished", 90, interval=0.5)
    for event in events:
        status = system.until(event, lambda status: status.state is State.FINISHED)
        assert "deleted" in outcomes(status).values()
        assert "failed" not in outcomes(status).values()


def leave_every_kind_of_state(system, admin, namespace, hooks, version):
    """Have a version's own processes and commands fill Redis. Return those processes, and the objects by name."""

    def config_map(name, case, **metadata):
        metadata |= {"namespace": namespace, "name": name, "labels": {"case": case, "team": "shop"}}
        return admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"k": "v"}})

    def rule(case, **terms):
        return {"name": case, "kinds": ["cm"], "namespaces": [namespace], "selector": f"case={case}", **terms}

    def all_are_judged():
        totals = system.cli("report", "--upcoming", "9d", "-o", "json", env=version).json["totals"]
        return (totals["deleted"], totals["upcoming"], totals["held"]) == (2, 5, 4)

    orphan = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"namespace": namespace, "name": "orphan"}}
    planted = [
        *(config_map(name, name) for name in ("clock", "warned")),
        *(config_map(name, "asks") for name in ("asks", "approved", "rejected")),
        config_map("ttl", "none", annotations={"janitor/ttl": "1d"}),
        config_map("expired", "none", annotations={"janitor/expires": "2020-01-01"}),
        admin.create(orphan | {"spec": workload() | {"replicas": 0}}),
        plant_shoot(admin, namespace, "young"),
        *(config_map(name, "capped") for name in ("capped-a", "capped-b")),
    ]
    system.policy(
        rules=[
            rule("clock", when="has(object.data)", after="1h"),
            rule("warned", after="1h", warnFor="2h"),
            rule("asks", after="0s", approval=True),
            rule("capped", after="0s", budget=1),
            {"use": "orphaned-replicasets", "namespaces": [namespace]},
        ],
        ttl={"includeNamespaces": [namespace], "includeResources": ["configmaps"]},
        shoots={"namespaces": [namespace], "maxAge": "1d"},
        owners=OWNERS,
        notify={"routes": [hooks.route("shop", owners=["shop"])]},
    )
    processes = [system.worker(env=version), system.watcher(env=version)]
    hooks.awaited("shop", "approval", 3)
    hooks.awaited("shop", "warned")
    hooks.awaited("shop", "deleted", 2)
    wait_for(all_are_judged, "all to be judged")
    for command in (
        ("reject", "cm/rejected", "-n", namespace, "--reason", "a customer is on it"),
        ("pause", "--reason", "an upgrade"),
        ("approve", "cm/approved", "-n", namespace),
    ):
        assert system.cli(*command, env=version).status == 0
    time.sleep(4)  # Real time has to pass, so that a clock which started again would show.
    return processes, {obj["metadata"]["name"]: obj for obj in planted}


def wait_until_the_watcher_has_caught_up(system, admin, namespace):
    """Create and delete an object with a TTL. Its record shows when the changes before it have been handled."""
    metadata = {"namespace": namespace, "name": "marker", "annotations": {"janitor/ttl": "1d"}}
    marker = admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    uid = marker["metadata"]["uid"]
    wait_for(lambda: system.ledger.objects.get(uid), "the marker to get a record", 60)
    system.rest()
    admin.delete(marker)
    wait_for(lambda: not system.ledger.objects.get(uid), "the marker's record to go", 60)


def test_nothing_that_the_release_knew_is_lost_or_told_again(release, system, admin, namespace, hooks):
    old, objects = leave_every_kind_of_state(system, admin, namespace, hooks, release)
    upcoming = system.cli("report", "--upcoming", "9d", "-o", "json", env=release).json["upcoming"]
    notices_before = len(hooks.notices("shop"))
    refused = system.cli("objects")
    assert refused.status == 1
    assert "an earlier release of Deadhead is running" in refused.stderr

    system.worker()
    watcher = system.watcher()
    for process in old:
        process.stop()
    watcher.wait_until(lambda: "every watch has started" in watcher.output())
    wait_until_the_watcher_has_caught_up(system, admin, namespace)
    system.rest()
    wait_for(lambda: not system.ledger.outbox.in_use(), "any notices to be sent", 60)

    found = {entry["name"]: entry for entry in system.cli("objects", "-o", "json").json["objects"]}
    [capped] = [name for name in admin.names(CONFIG_MAP, namespace) if name.startswith("capped")]
    assert {name: entry["state"] for name, entry in found.items()} == {
        **dict.fromkeys(["clock", "ttl", "orphan", "young"], "scheduled"),
        **dict.fromkeys(["approved", capped], "held"),
        "warned": "warned",
        "asks": "awaiting-approval",
        "rejected": "rejected",
    }
    for row in upcoming:
        assert parse_time(found[row["name"]]["due"]) == pytest.approx(parse_time(row["time"]), abs=2), row
    assert len(hooks.notices("shop")) == notices_before
    assert list(system.ledger.limits.breakers()) == ["capped"]

    assert "an upgrade" in system.cli("resume").stdout
    wait_for(lambda: not admin.get(objects["approved"]), "the approved object to go")
    assert system.cli("restore", "cm/expired", "-n", namespace).status == 0
    assert all(admin.get(objects[name]) for name in ("asks", "rejected", "expired", capped))


def dump_of_this_version(system):
    """Return the object records, the audit log, the pauses and the work queue, which no old process may change."""
    prefixes = (keys.OBJECTS, keys.AUDIT, keys.PAUSES, "deadhead:queue:")
    return {name: value for name, value in dump(system.ledger.store.redis).items() if name.startswith(prefixes)}


def test_an_old_process_that_is_still_alive_neither_deletes_nor_corrupts(release, system, admin, namespace, proxy):
    def plant(name):
        metadata = {"namespace": namespace, "name": name}
        return admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def hold_the_list(call):
        if call.path.endswith("/pods") and "watch" not in call.query and call.query.get("limit") != "1":
            is_listing.set()
            may_go_on.wait(30)

    # Given an object that waits for approval, and an old worker that is in the middle of a sweep of pods.
    is_listing = threading.Event()
    may_go_on = threading.Event()
    asked = plant("asked")
    rule = {"name": "r", "kinds": ["cm"], "namespaces": [namespace], "after": "0s", "approval": True}
    system.policy(pods={}, rules=[rule], via=proxy)
    old_worker = system.worker(env=release)
    system.do("object.expire")
    pods = [admin.pod(namespace, "listed", EVICTED)]
    proxy.intercept = hold_the_list
    system.send("pods.collect")
    assert is_listing.wait(30)
    old_watcher = system.watcher(env=release)

    migrate(system.ledger)
    may_go_on.set()

    migrated = dump_of_this_version(system)
    pods.append(admin.pod(namespace, "later", EVICTED))
    for command in (("approve", "cm/asked", "-n", namespace), ("pause",), ("resume",), ("run",)):
        refused = system.cli(*command, env=release)
        assert refused.status
        assert "upgrade Deadhead" in refused.stderr
    # Their logs show that both old processes are alive and refused. The sweep that was let go can store nothing that
    # would show its end, so real time has to pass for it.
    wait_for(lambda: "upgrade Deadhead" in old_watcher.output(), "the old watcher to be refused")
    wait_for(lambda: "upgrade Deadhead" in old_worker.output(), "the old worker to be refused")
    time.sleep(3)
    assert all(map(admin.get, [asked, *pods]))
    assert not [call for call in proxy.calls if call.method != "GET"]
    assert dump_of_this_version(system) == migrated

    system.worker()
    wait_for(lambda: not any(map(admin.get, pods)), "the new worker to finish the work", 60)
    assert system.cli("approve", "cm/asked", "-n", namespace).status == 0
    wait_for(lambda: not admin.get(asked), "the approved object to go")


@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_a_rollout_in_any_order_needs_no_person_and_loses_no_work(release, system, admin, namespace, hooks):
    def wave(name):
        """Create six pods, six shoots and six ConfigMaps, all of which are to be deleted."""
        for number in range(6):
            admin.pod(namespace, f"{name}-{number}", EVICTED)
            plant_shoot(admin, namespace, f"{name}-{number}")
            metadata = {"namespace": namespace, "name": f"{name}-{number}", "annotations": {"janitor/ttl": "2s"}}
            admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def left():
        return [name for kind in (POD, SHOOT, CONFIG_MAP) for name in admin.names(kind, namespace)]

    system.policy(
        pods={},
        shoots={"namespaces": [namespace], "maxAge": "1ms", "warnFor": "2s", "hibernateFor": "1s"},
        ttl={"includeResources": ["configmaps"], "includeNamespaces": [namespace]},
        notify={},
        budget={"shoots": 100},
    )
    system.env["DEADHEAD_WEBHOOK_URL"] = f"{hooks.url}/all/"
    old_worker = system.worker(env=release)
    old_watcher = system.watcher(env=release)

    # The new watcher starts before any new worker, and work arrives at each stage of the rollout.
    watcher = system.start("watcher", python("producers", "watch"))
    watcher.wait_until(lambda: "waiting for a worker of this version" in watcher.output())
    wave("before")
    wait_for(lambda: '"audit"' in old_worker.output(), "the old worker to write")
    system.start("worker", python("workers", "worker", "--without-mingle"))
    wave("during")
    watcher.wait_until(lambda: '"synced"' in watcher.output())
    wave("later")
    old_worker.stop()
    old_watcher.stop()

    wait_for(lambda: not left(), "every wave to go", 120, interval=0.5)

    def announced():
        return sum(message["counts"].get("deleted", 0) for message in hooks.messages("all"))

    planted_count = 3 * 18  # Three waves.
    wait_for(lambda: announced() >= planted_count, "each deletion to be announced", 60)
    deleted = [record for record in system.audit() if record.namespace == namespace and record.is_the_deletion]
    assert len(deleted) == planted_count
    assert not list(system.ledger.jobs.in_states(State.PARKED))
    assert not system.ledger.stream.dead_letter_count()
    assert not system.ledger.continuity.lost()
