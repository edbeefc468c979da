"""`deadhead up` and the Procfile each run the whole system on one machine, behind generated logins."""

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
BAD_INPUT = 2
SLOW_TIMEOUT = 90
"""The seconds to wait for whatever needs several processes to start or stop, on a busy machine."""


def parents_by_pid():
    """Return the id of each live process's parent, by the process's own id."""
    parents = {}
    for stat_file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # The process has just ended.
            # The fields follow the program's name, which is in parentheses and may hold anything.
            _, _, fields = stat_file.read_bytes().rpartition(b")")
            state, parent_pid, *_ = fields.split()
            is_zombie = state == b"Z"
            if not is_zombie:
                parents[int(stat_file.parent.name)] = int(parent_pid)
    return parents


def children(pid):
    """Return the ids of a process's live children."""
    return [child_pid for child_pid, parent_pid in parents_by_pid().items() if parent_pid == pid]


def assert_a_dead_pod_is_collected(admin, namespace, name):
    pod = admin.pod(namespace, name, EVICTED)
    wait_for(lambda: not admin.get(pod), "the pod to go", SLOW_TIMEOUT)


def assert_only_the_generated_logins_work(parent, state_home, api_port, flower_port):
    token_file = state_home / "deadhead" / "api-token"
    password_file = state_home / "deadhead" / "flower-password"
    token = token_file.read_text().strip()
    password = password_file.read_text().strip()

    jobs_url = f"http://127.0.0.1:{api_port}/v1/jobs"
    assert answers(jobs_url, 401)
    assert answers(jobs_url, headers={"Authorization": f"Bearer {token}"})
    for page in ("", "tasks", "broker", "api/tasks", "api/workers"):
        url = f"http://127.0.0.1:{flower_port}/{page}"
        assert answers(url, 401)
        assert answers(url, 401, auth=("admin", token))
        assert answers(url, auth=("admin", password))

    # The output says where the two secrets are, and only their owner can read them there.
    parent.wait_until(lambda: str(token_file) in parent.output() and str(password_file) in parent.output())
    assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
    assert stat.S_IMODE(password_file.stat().st_mode) == 0o600

    # Neither secret is in a log or on a command line.
    command_lines = [Path(f"/proc/{pid}/cmdline").read_text() for pid in children(parent.pid)]
    visible = str([parent.output(), command_lines])
    assert token not in visible
    assert password not in visible


def stop_with_ctrl_c(up):
    up.send(signal.SIGINT)
    wait_for(lambda: up.exit_status is not None, "up to exit", SLOW_TIMEOUT)


def test_honcho_runs_the_procfile(system, admin, namespace):
    system.policy(pods={})
    api_port = free_port()
    flower_port = free_port()
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "API_PORT": str(api_port),
        "FLOWER_PORT": str(flower_port),
        "XDG_STATE_HOME": str(system.folder),
    }
    command = python("honcho", "--app-root", system.folder, "--procfile", PROCFILE, "start", "--concurrency=worker=2")

    with system.start("honcho", command, env) as honcho:
        honcho.wait_until(lambda: len(system.ledger.processes.workers()) == 2)
        honcho.wait_until(lambda: answers(f"http://127.0.0.1:{api_port}/healthz"))
        honcho.wait_until(lambda: answers(f"http://127.0.0.1:{flower_port}/healthcheck"))

        assert_only_the_generated_logins_work(honcho, system.folder, api_port, flower_port)
        assert_a_dead_pod_is_collected(admin, namespace, "web")


@pytest.mark.skipif(sys.platform != "linux", reason="unavoidable: finds child processes in /proc")
def test_up_serves_restarts_what_exits_and_leaves_nothing_behind(system, admin, namespace, tmp_path):
    system.policy(pods={})
    api_port = free_port()
    flower_port = free_port()
    # The user has set one health port, which the processes must not fight over.
    env = {"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path), "DEADHEAD_HEALTH_PORT": str(free_port())}
    # A script starts a command in the background with SIGINT ignored.
    with_sigint_ignored = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
    command = python("producers", "up", f"--api-port={api_port}", f"--flower-port={flower_port}")

    def is_serving():
        health_urls = [f"http://127.0.0.1:{api_port}/healthz", f"http://127.0.0.1:{flower_port}/healthcheck"]
        return all(answers(url) for url in health_urls)

    with system.start("up", with_sigint_ignored + command, env) as up:
        # It serves, and other commands reach its private Redis.
        up.wait_until(is_serving)
        assert_only_the_generated_logins_work(up, tmp_path, api_port, flower_port)
        assert system.cli("pause", env=env).status == 0
        assert "Lifted the pause of every cluster" in system.cli("resume", env=env).stdout
        assert_a_dead_pod_is_collected(admin, namespace, "first")

        # The printed link signs a browser in to the console, and not to the API.
        [console_link] = wait_for(lambda: re.findall(r"Console: (\S+)", up.output()), "the console's link")
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            assert "Enforcing" in browser.get(console_link).text
            assert browser.get(f"http://127.0.0.1:{api_port}/v1/jobs").status_code == 401

        # Celery's and Flower's start-up chatter stays out of the output.
        assert "celery.chord" not in up.output()
        assert "Inspect method" not in up.output()

        # Every process is restarted when it is killed.
        original_pids = children(up.pid)
        assert len(original_pids) == 4, "the watcher, a worker, the API and Flower"
        for pid in original_pids:
            os.kill(pid, signal.SIGKILL)
        up.wait_until(lambda: up.output().count("starting it again") == 4 and is_serving())
        assert_a_dead_pod_is_collected(admin, namespace, "second")
        assert_only_the_generated_logins_work(up, tmp_path, api_port, flower_port)

        redis_pid = int((tmp_path / "deadhead" / "redis.pid").read_text())
        running_pids = {*children(up.pid), redis_pid}
        assert len(running_pids) == 5
        stop_with_ctrl_c(up)

    # Ctrl-C has stopped them all, with Redis, and other commands see that.
    assert up.exit_status == 0
    assert "Traceback" not in up.output()
    wait_for(lambda: running_pids.isdisjoint(parents_by_pid()), "every process to be gone")
    assert system.cli("pause", env=env).status == BAD_INPUT


def test_up_migrates_the_private_redis_that_an_earlier_release_has_left(system, admin, namespace, tmp_path):
    system.policy(pods={})
    env = {"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path)}
    release_env = check_out(tmp_path / "release", "0.2")
    if not release_env:
        pytest.skip("unavoidable: the release's commit is not here")
    # The earlier release leaves a pause, and a deletion that the pause holds.
    pod = admin.pod(namespace, "held", EVICTED)
    assert system.cli("pause", "--reason", "before the upgrade", env=env | release_env).status == 0
    assert system.cli("run", "-o", "json", env=env | release_env).outcomes["held"] == "held"

    command = python("producers", "up", f"--api-port={free_port()}", f"--flower-port={free_port()}")
    with system.start("up", command, env) as up:
        up.wait_until(lambda: "worker ready" in up.output())

        [entry] = system.cli("objects", "-n", namespace, "-o", "json", env=env).json["objects"]
        assert entry["name"] == "held"
        assert entry["state"] == "held"
        assert admin.get(pod)

        assert "before the upgrade" in system.cli("resume", env=env).stdout
        wait_for(lambda: not admin.get(pod), "the pod to go")
        stop_with_ctrl_c(up)


@pytest.mark.parametrize("flag", ["--api-port", "--flower-port"])
def test_up_names_the_flag_of_a_port_that_is_taken(system, flag):
    system.policy(pods={})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, taken_port = listener.getsockname()
        ports = {"--api-port": free_port(), "--flower-port": free_port()}
        ports[flag] = taken_port

        refused = invoke(system, "up", *(f"{name}={port}" for name, port in ports.items()))

    assert refused.status == BAD_INPUT
    assert f"give another with {flag}" in refused.stderr


def test_up_ends_when_a_process_refuses_its_settings(system, tmp_path):
    # Only a worker knows the names of the steps, so only the worker refuses this policy.
    system.policy(pods={}, retries={"pods.delet": {"attempts": 1}})

    with Supervisor(workers=1, flower_port=free_port(), logs=tmp_path, env=system.env, watch=False) as supervisor:
        with pytest.raises(InvalidInput, match="refused to start"):
            supervisor.keep_running()

        assert any("did you mean pods.delete?" in process.output() for process in supervisor.processes)
