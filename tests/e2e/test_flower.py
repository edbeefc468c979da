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
    plant_shoot(admin, namespace, "dev-1")
    admin.pod(namespace, "cursed", EVICTED)
    faults = [status_reply(503, "etcd is busy")] * 2

    def intercept(request):
        if request.method == "DELETE":
            return status_reply(500, "no leader") if "cursed" in request.path else faults.pop() if faults else None
        return None

    proxy.intercept = intercept
    password = secrets.token_hex(8)
    system.ledger.store.redis.execute_command("ACL", "SETUSER", "deadhead", "on", f">{password}", "~*", "&*", "+@all")
    system.env["DEADHEAD_REDIS_URL"] = redis_server.url.replace("//", f"//deadhead:{password}@")
    shoots = {"namespaces": [namespace], "maxAge": "1ms"}
    retries = {"shoot.delete": {"backoff": "100ms"}, "pods.delete": {"attempts": 1}}
    system.policy(via=proxy, pods={}, shoots=shoots, retries=retries)
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = python("celery", "-A", "workers", "flower", f"--port={port}")
    flower = system.start("flower", command, {"FLOWER_BASIC_AUTH": ":".join(LOGIN)})
    worker = system.worker()
    flower.wait_until(lambda: answers(f"{url}/healthcheck"))
    [name] = wait_for(lambda: get(f"{url}/api/workers?status=1", auth=LOGIN).json(), "Flower to see the worker")

    system.do("shoot.retire", namespace=namespace, name="dev-1")
    system.do("pods.collect", namespace=namespace, name="cursed")

    expected = {
        "shoot.check": ("SUCCESS", 0),
        "shoot.confirm": ("SUCCESS", 0),
        "shoot.delete": ("SUCCESS", 2),
        "pods.find": ("SUCCESS", 0),
        "pods.delete": ("FAILURE", 0),
    }

    def all_ended():
        tasks = get(f"{url}/api/tasks", auth=LOGIN).json().values()
        ended = {each["name"]: each for each in tasks if each["state"] in ("SUCCESS", "FAILURE")}
        return ended.keys() >= expected.keys() and ended

    tasks = wait_for(all_ended, "Flower to see the steps end")
    assert {step: (tasks[step]["state"], tasks[step]["retries"]) for step in expected} == expected
    assert f"default/Shoot/{namespace}/dev-1" in tasks["shoot.delete"]["args"]
    assert "deleted: " in tasks["shoot.delete"]["result"] and "no leader" in tasks["pods.delete"]["exception"]

    admin.pod(namespace, "sound", EVICTED), system.do("pods.collect", namespace=namespace)
    admin.pod(namespace, "denied", EVICTED), admin.pod(namespace, "fine", EVICTED)
    proxy.intercept = lambda call: status_reply(403, "not yours") if call.path.endswith("denied") else None
    system.do("pods.collect", namespace=namespace)

    def batch():
        ended = get(f"{url}/api/tasks?state=SUCCESS", auth=LOGIN).json().values()
        return next((each for each in ended if "denied" in each["args"] and each["name"] == "pods.delete"), None)

    assert f"default/Pod/{namespace}/cursed, {namespace}/denied, {namespace}/fine" in wait_for(batch, "it")["args"]
    assert batch()["result"].startswith(f"'failed: Pod {namespace}/denied") and "2 deleted" in batch()["result"]

    wait_for(lambda: "conf" in get(f"{url}/api/workers?refresh=1&workername={name}", auth=LOGIN).text, "its settings")
    pages = ["/workers", f"/worker/{name}", "/broker", "/api/workers", "/api/tasks", "/metrics"]
    pages += [f"/task/{task['uuid']}" for task in tasks.values()]
    shown = "".join(get(url + page, auth=LOGIN).raise_for_status().text for page in pages)
    for secret in (password, plane.tokens["deadhead"]):
        assert secret not in shown + flower.output() + worker.output()

    assert [get(url + page).status_code for page in ("/tasks", "/api/tasks")] == [401, 401]
    for path in ("/api/task/send-task/deadhead.submit", f"/api/worker/shutdown/{name}"):
        assert httpx.post(url + path, auth=LOGIN, json={}, trust_env=False).status_code == 403


def test_flower_listens_on_loopback_unless_it_is_told_otherwise(system):
    show = "import workers.celery, flower.command as c; c.apply_env_options(); print('address:', c.options.address)"
    process = system.start("options", [sys.executable, "-c", show])
    wait_for(lambda: process.exit_status is not None, "Flower's options", 60)
    assert "address: 127.0.0.1\n" in process.output()


@pytest.mark.parametrize(
    ("flags", "env"),
    [(["--basic-auth=me:mine"], {}), ([], {"FLOWER_BASIC_AUTH": "me:mine"}), ([], {"FLOWER_AUTH": ".*@example.com"})],
)
def test_no_password_is_generated_for_a_flower_with_a_login_of_its_own(system, tmp_path, flags, env):
    show = "import os, workers.celery; print('login:', os.environ.get('FLOWER_BASIC_AUTH'))"
    command = [sys.executable, "-c", show, "flower", *flags]
    process = system.start("options", command, env | {"XDG_STATE_HOME": str(tmp_path / "state")})
    wait_for(lambda: process.exit_status is not None, "Flower's options", 60)
    assert f"login: {env.get('FLOWER_BASIC_AUTH')}\n" in process.output() and not (tmp_path / "state").exists()
