"""The first release, run from git, leaves work half done, and this version finishes it."""

import io
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.base.times import format_time
from deadhead.features.shoots.rules import CONFIRMATION
from deadhead.features.shoots.stages import WARNED_AT
from deadhead.kube.objects import annotations
from deadhead.ledger.queue.job import State
from tests.harness import outcomes
from tests.proxy import status_reply
from tests.samples import SAMPLES

RELEASE = "d621d3b"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The environment under which a process runs the release."""
    command = ["git", "archive", RELEASE, "deadhead", "producers", "workers"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("unavoidable: this checkout lacks the first release's commit")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return {"PYTHONPATH": str(folder)}


def test_jobs_that_the_release_left_in_any_state_are_finished(release, system, admin, namespace, proxy):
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
    system.start("check", python("deadhead.surveys"), release).wait_or_kill(30)
    assert system.processes[-1].exit_status == 0, "a module that only the release has is found"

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
    old.kill()
    events.append(unread.send())
    assert not any(each.worked(objects) for each, objects in planted.items())

    proxy.intercept = lambda _: None
    system.worker()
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
