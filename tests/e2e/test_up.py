import os
import re
import signal
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from deadhead.base.errors import InvalidInput
from deadhead.base.processes import free_port, python, wait_for
from deadhead.sandbox.admin import EVICTED
from producers.supervisor import Supervisor
from tests.commands import invoke
from tests.monitoring import answers
from tests.release import check_out

PROCFILE = Path(__file__).parents[2] / "Procfile"


def processes():
    """Each live process's parent, by its id."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *_ = path.read_bytes().rpartition(b")")[2].split()
            if state != b"Z":
                parents[int(path.parent.name)] = int(parent)
    return parents


def children(pid):
    return [each for each, parent in processes().items() if parent == pid]


def collects_a_pod(admin, namespace, name):
    pod = admin.pod(namespace, name, EVICTED)
    return wait_for(lambda: not admin.get(pod), "the pod to go", 90)


def assert_only_the_generated_logins_work(parent, state_home, api, flower):
    files = [state_home / "deadhead" / name for name in ("api-token", "flower-password")]
    token, password = (file.read_text().strip() for file in files)
    jobs = f"http://127.0.0.1:{api}/v1/jobs"
    assert answers(jobs, 401) and answers(jobs, headers={"Authorization": f"Bearer {token}"})
    for page in ("", "tasks", "broker", "api/tasks", "api/workers"):
        url = f"http://127.0.0.1:{flower}/{page}"
        assert answers(url, 401) and answers(url, 401, auth=("admin", token)) and answers(url, auth=("admin", password))

    parent.wait_until(lambda: all(str(file) in parent.output() for file in files))
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    command_lines = [Path(f"/proc/{pid}/cmdline").read_text() for pid in children(parent.pid)]
    visible = str([parent.output(), command_lines])
    assert token not in visible and password not in visible


def test_honcho_runs_the_procfile(system, admin, namespace):
    system.policy(pods={})
    api, flower = free_port(), free_port()
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "API_PORT": str(api),
        "FLOWER_PORT": str(flower),
        "XDG_STATE_HOME": str(system.folder),
    }
    command = python("honcho", "--app-root", system.folder, "--procfile", PROCFILE, "start", "--concurrency=worker=2")
    with system.start("honcho", command, env) as honcho:
        honcho.wait_until(lambda: len(system.ledger.processes.workers()) == 2)
        honcho.wait_until(lambda: answers(f"http://127.0.0.1:{api}/healthz"))
        honcho.wait_until(lambda: answers(f"http://127.0.0.1:{flower}/healthcheck"))
        assert_only_the_generated_logins_work(honcho, system.folder, api, flower)
        assert collects_a_pod(admin, namespace, "web")


@pytest.mark.skipif(sys.platform != "linux", reason="unavoidable: finds child processes in /proc")
def test_up_serves_restarts_what_exits_and_leaves_nothing_behind(system, admin, namespace, tmp_path):
    system.policy(pods={})
    api, flower = free_port(), free_port()
    env = {"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path), "DEADHEAD_HEALTH_PORT": str(free_port())}
    # As a script starts it in the background: with SIGINT ignored.
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *python("producers", "up")]
    with system.start("up", [*command, f"--api-port={api}", f"--flower-port={flower}"], env) as up:

        def serving():
            return answers(f"http://127.0.0.1:{api}/healthz") and answers(f"http://127.0.0.1:{flower}/healthcheck")

        up.wait_until(serving)
        assert_only_the_generated_logins_work(up, tmp_path, api, flower)
        assert system.cli("pause", env=env).status == 0
        assert "Lifted the pause of every cluster" in system.cli("resume", env=env).stdout
        assert collects_a_pod(admin, namespace, "first")

        link = re.search(r"Console: (\S+)", up.output())[1]
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            assert "Enforcing" in browser.get(link).text
            assert browser.get(f"http://127.0.0.1:{api}/v1/jobs").status_code == 401
        assert "celery.chord" not in up.output() and "Inspect method" not in up.output()

        first = children(up.pid)
        assert len(first) == 4
        for pid in first:
            os.kill(pid, signal.SIGKILL)
        up.wait_until(lambda: up.output().count("starting it again") == 4 and serving())
        assert collects_a_pod(admin, namespace, "second")
        assert_only_the_generated_logins_work(up, tmp_path, api, flower)

        started = {*children(up.pid), int((tmp_path / "deadhead" / "redis.pid").read_text())}
        assert len(started) == 5
        up.send(signal.SIGINT)
        wait_for(lambda: up.exit_status is not None, "up to exit", 90)

    assert up.exit_status == 0 and "Traceback" not in up.output()
    wait_for(lambda: not started & processes().keys(), "every process to be gone")
    assert system.cli("pause", env=env).status == 2


def test_up_migrates_the_private_redis_that_an_earlier_release_has_left(system, admin, namespace, tmp_path):
    system.policy(pods={})
    env = {"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path)}
    release = check_out(tmp_path / "release", "0.2") or pytest.skip("unavoidable: the release's commit is not here")
    pod = admin.pod(namespace, "held", EVICTED)
    assert system.cli("pause", "--reason", "before the upgrade", env=env | release).status == 0
    assert system.cli("run", "-o", "json", env=env | release).outcomes["held"] == "held"

    command = python("producers", "up", f"--api-port={free_port()}", f"--flower-port={free_port()}")
    with system.start("up", command, env) as up:
        up.wait_until(lambda: "worker ready" in up.output())
        [entry] = system.cli("objects", "-n", namespace, "-o", "json", env=env).json["objects"]
        assert (entry["name"], entry["state"]) == ("held", "held") and admin.get(pod)
        assert "before the upgrade" in system.cli("resume", env=env).stdout
        wait_for(lambda: not admin.get(pod), "the pod to go")
        up.send(signal.SIGINT)
        wait_for(lambda: up.exit_status is not None, "up to exit", 90)


@pytest.mark.parametrize("flag", ["--api-port", "--flower-port"])
def test_up_names_the_flag_of_a_port_that_is_taken(system, flag):
    system.policy(pods={})
    with socket.create_server(("127.0.0.1", 0)) as other_owner:
        ports = {"--api-port": free_port(), "--flower-port": free_port(), flag: other_owner.getsockname()[1]}
        refused = invoke(system, "up", *(f"{name}={port}" for name, port in ports.items()))
        assert refused.status == 2 and f"give another with {flag}" in refused.stderr


def test_up_ends_when_a_process_refuses_its_settings(system, tmp_path):
    system.policy(pods={}, retries={"pods.delet": {"attempts": 1}})
    with Supervisor(1, free_port(), tmp_path, system.env, watch=False) as supervisor:
        with pytest.raises(InvalidInput, match="refused to start"):
            supervisor.keep_running()
        assert any("did you mean pods.delete?" in each.output() for each in supervisor.processes)
