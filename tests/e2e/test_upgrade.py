"""An earlier release, run from git, leaves work half done, and this version finishes it: after it, or beside it."""

import signal
import time

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.base.times import format_time
from deadhead.features.shoots.rules import CONFIRMATION
from deadhead.features.shoots.stages import WARNED_AT
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT, annotations
from deadhead.ledger.blobs import Manifests
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.harness import outcomes
from tests.proxy import status_reply
from tests.receivers import Hooks
from tests.release import check_out
from tests.samples import SAMPLES


@pytest.fixture
def release(tmp_path, version):
    return check_out(tmp_path / "release", version) or pytest.skip("unavoidable: the release's commit is not here")


@pytest.mark.parametrize(("version", "overlap"), [("0.1", False), ("0.2", True)], ids=["after-0.1", "beside-0.2"])
def test_jobs_that_the_release_left_in_any_state_are_finished(
    release, system, admin, namespace, proxy, overlap, monkeypatch
):
    monkeypatch.setattr(Manifests, "release", lambda *_: None)  # This process plays the release's senders.

    def sample(action, name):
        return SAMPLES[action](system, admin, admin.namespace(f"{namespace}-{name}"))

    def reaches(event, state):
        system.until(event, lambda status: status.state is state)
        return event

    pods, shoots, warned = sample("pods.collect", "pods"), sample("shoot.retire", "a"), sample("shoot.retire", "b")
    orphans, slow = sample("environment.apply", "tanka"), sample("object.expire", "slow")
    configs, unread = sample("snow.delete", "snow"), sample("pods.collect", "unread")
    planted = {each: each.plant() for each in (pods, shoots, orphans, configs, unread)}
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
    [digest] = system.ledger.workers.policies()
    system.start("check", python("deadhead.safety.decision"), release).wait_or_kill(30)
    assert "No module named" in system.processes[-1].output(), "the release's processes run this version's code"

    down = (pods.namespace, shoots.namespace)
    proxy.intercept = lambda call: (
        status_reply(503) if call.method == "DELETE" and call.path.split("/")[-3] in down else None
    )
    events = [shoots.send(), reaches(slow.send(), State.WAITING), reaches(orphans.send(), State.HELD)]
    events.append(reaches(configs.send(), State.HELD))
    wait_for(lambda: all(CONFIRMATION in annotations(admin.get(each)) for each in planted[shoots]), "confirmations")
    reaches(events[0], State.RETRYING)
    planted[warned] = warned.plant()
    events += [reaches(pods.send(), State.RETRYING), reaches(warned.send(), State.SLEEPING)]
    assert all(WARNED_AT in annotations(admin.get(each)) for each in planted[warned])
    due = {"janitor/expires": format_time(time.time() + 10)}
    metadata = {"namespace": slow.namespace, "name": "later", "annotations": due}
    planted[slow].append(admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}))
    system.do("object.expire", namespace=slow.namespace, name="later", params={"kind": "ConfigMap"})
    old.send(signal.SIGSTOP) if overlap else old.kill()
    events.append(unread.send())
    assert not any(each.worked(objects) for each, objects in planted.items())

    proxy.intercept = lambda _: None
    system.worker()
    if overlap:
        old.send(signal.SIGCONT)
    for each in planted[slow][:2]:
        admin.patch(each, {"metadata": {"finalizers": None}})

    def all_done():
        if system.ledger.limits.breakers():
            system.cli("resume", "--budget", "objects")
        return all(each.worked(objects) for each, objects in planted.items())

    wait_for(all_done, "the release's jobs to be finished", 90, interval=0.5)
    for event in events:
        status = system.until(event, lambda status: status.state is State.FINISHED)
        assert "deleted" in outcomes(status).values() and "failed" not in outcomes(status).values()
    assert list(system.ledger.workers.policies()) == [digest], "an unchanged policy has the digest that it had"


@pytest.mark.parametrize("version", ["0.2"])
def test_both_versions_share_the_work_of_a_rollout_and_lose_none(release, system, plane, admin, namespace, tmp_path):
    def wave(name):
        for number in range(6):
            admin.pod(namespace, f"{name}-{number}", EVICTED)
            plant_shoot(admin, namespace, f"{name}-{number}")
            metadata = {"namespace": namespace, "name": f"{name}-{number}", "annotations": {"janitor/ttl": "2s"}}
            admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def left():
        return [name for kind in (POD, SHOOT, CONFIG_MAP) for name in admin.names(kind, namespace)]

    with Hooks(tmp_path) as hooks:
        system.policy(
            pods={},
            shoots={"namespaces": [namespace], "maxAge": "1ms", "warnFor": "2s", "hibernateFor": "1s"},
            ttl={"includeResources": ["configmaps"], "includeNamespaces": [namespace]},
            notify={},
            budget={"shoots": 100},
        )
        system.env["DEADHEAD_WEBHOOK_URL"] = f"{hooks.url}/all/"
        old = [system.worker(env=release), system.watcher(env=release)]
        wave("before")
        new = [system.worker(), system.watcher()]
        wave("during")
        wait_for(lambda: all('"audit"' in each[0].output() for each in (old, new)), "both workers to write", 60)
        wave("later")
        for each in old:
            each.stop()

        wait_for(lambda: not left(), "every wave to go", 120, interval=0.5)

        def announced():
            return sum(message["counts"].get("deleted", 0) for message in hooks.messages("all"))

        wait_for(lambda: announced() >= 3 * 18, "each deletion to be announced", 60)
    deleted = [each.uid for each in system.audit() if each.namespace == namespace and each.may_have_deleted]
    assert len(set(deleted)) == 3 * 18 and not list(system.ledger.jobs.having(State.PARKED))
    assert not system.ledger.workers.dead_letter_count()
