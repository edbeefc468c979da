"""Specifies what Flower shows of Deadhead's steps, and that it is safe by default."""

import secrets
import sys

import httpx
import pytest

from deadhead.base.processes import free_port, python, wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.monitoring import answers, get
from tests.proxy import status_reply

LOGIN = ("admin", "letmein")


def test_flower_shows_each_step_and_no_secret_and_changes_nothing(system, plane, admin, namespace, proxy, redis_server):
    """The parts of this test share one Flower and one worker, which are slow to start."""
    # The shoot's deletion works at the third attempt, and the pod's never does.
    plant_shoot(admin, namespace, "dev-1")
    admin.pod(namespace, "cursed", EVICTED)
    shoot_faults = [status_reply(503, "etcd is busy")] * 2

    def fail_deletions(request):
        if request.method != "DELETE":
            return None
        if "cursed" in request.path:
            return status_reply(500, "no leader")
        return shoot_faults.pop() if shoot_faults else None

    proxy.intercept = fail_deletions
    retries = {"shoot.delete": {"backoff": "100ms"}, "pods.delete": {"attempts": 1}}
    system.policy(via=proxy, pods={}, shoots={"namespaces": [namespace], "maxAge": "1ms"}, retries=retries)

    # Redis's URL has a password, which Flower must never show.
    password = secrets.token_hex(8)
    system.ledger.store.redis.execute_command("ACL", "SETUSER", "deadhead", "on", f">{password}", "~*", "&*", "+@all")
    system.env["DEADHEAD_REDIS_URL"] = redis_server.url.replace("//", f"//deadhead:{password}@")

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = python("celery", "-A", "workers", "flower", f"--port={port}")
    flower = system.start("flower", command, {"FLOWER_BASIC_AUTH": ":".join(LOGIN)})
    worker = system.worker()
    flower.wait_until(lambda: answers(f"{url}/healthcheck"))

    def get_page(path):
        return get(url + path, auth=LOGIN)

    [worker_name] = wait_for(lambda: get_page("/api/workers?status=1").json(), "Flower to see the worker")

    # Each step is a task, with its state, its retries, its object and its result.
    system.do("shoot.retire", namespace=namespace, name="dev-1")
    system.do("pods.collect", namespace=namespace, name="cursed")
    expected_state_and_retries = {
        "shoot.check": ("SUCCESS", 0),
        "shoot.confirm": ("SUCCESS", 0),
        "shoot.delete": ("SUCCESS", 2),
        "pods.find": ("SUCCESS", 0),
        "pods.delete": ("FAILURE", 0),
    }

    def tasks_once_all_have_ended():
        all_tasks = get_page("/api/tasks").json().values()
        ended = {task["name"]: task for task in all_tasks if task["state"] in ("SUCCESS", "FAILURE")}
        return ended if ended.keys() >= expected_state_and_retries.keys() else None

    tasks = wait_for(tasks_once_all_have_ended, "Flower to see the steps end")
    for step, expected in expected_state_and_retries.items():
        assert (tasks[step]["state"], tasks[step]["retries"]) == expected, step
    assert f"default/Shoot/{namespace}/dev-1" in tasks["shoot.delete"]["args"]
    assert "deleted: " in tasks["shoot.delete"]["result"]
    assert "no leader" in tasks["pods.delete"]["exception"]

    # A batch's task names its objects, and its result starts with the object that needs a person.
    admin.pod(namespace, "sound", EVICTED)
    system.do("pods.collect", namespace=namespace)
    admin.pod(namespace, "denied", EVICTED)
    admin.pod(namespace, "fine", EVICTED)
    proxy.intercept = lambda request: status_reply(403, "not yours") if request.path.endswith("denied") else None
    system.do("pods.collect", namespace=namespace)

    def task_of_the_last_batch():
        succeeded = get_page("/api/tasks?state=SUCCESS").json().values()
        return next((task for task in succeeded if "denied" in task["args"] and task["name"] == "pods.delete"), None)

    batch_task = wait_for(task_of_the_last_batch, "Flower to see the batch end")
    assert f"default/Pod/{namespace}/cursed, {namespace}/denied, {namespace}/fine" in batch_task["args"]
    assert batch_task["result"].startswith(f"'failed: Pod {namespace}/denied")
    assert "2 deleted" in batch_task["result"]

    # No page and no log shows a secret, not even the page with the worker's settings.
    refresh_path = f"/api/workers?refresh=1&workername={worker_name}"
    wait_for(lambda: "conf" in get_page(refresh_path).text, "Flower to fetch the worker's settings")
    paths = ["/workers", f"/worker/{worker_name}", "/broker", "/api/workers", "/api/tasks", "/metrics"]
    paths += [f"/task/{task['uuid']}" for task in tasks.values()]
    shown = "".join(get_page(path).raise_for_status().text for path in paths)
    for secret in (password, plane.tokens["deadhead"]):
        assert secret not in shown + flower.output() + worker.output()

    # It takes a login to look, and even a login cannot start a task or stop a worker.
    for path in ("/tasks", "/api/tasks"):
        assert get(url + path).status_code == 401
    for path in ("/api/task/send-task/deadhead.submit", f"/api/worker/shutdown/{worker_name}"):
        assert httpx.post(url + path, auth=LOGIN, json={}, trust_env=False).status_code == 403


def output_of_script(system, script, arguments=(), env=None):
    process = system.start("script", [sys.executable, "-c", script, *arguments], env)
    wait_for(lambda: process.exit_status is not None, "the script to end", 60)
    return process.output()


def test_flower_listens_on_loopback_unless_it_is_told_otherwise(system):
    script = "import workers.celery, flower.command as c; c.apply_env_options(); print('address:', c.options.address)"

    assert "address: 127.0.0.1\n" in output_of_script(system, script)


@pytest.mark.parametrize(
    ("flags", "env"),
    [(["--basic-auth=me:mine"], {}), ([], {"FLOWER_BASIC_AUTH": "me:mine"}), ([], {"FLOWER_AUTH": ".*@example.com"})],
)
def test_no_password_is_generated_for_a_flower_with_a_login_of_its_own(system, tmp_path, flags, env):
    script = "import os, workers.celery; print('login:', os.environ.get('FLOWER_BASIC_AUTH'))"
    state_folder = tmp_path / "state"  # A generated password would be stored here.

    output = output_of_script(system, script, ["flower", *flags], env | {"XDG_STATE_HOME": str(state_folder)})

    assert f"login: {env.get('FLOWER_BASIC_AUTH')}\n" in output
    assert not state_folder.exists()
