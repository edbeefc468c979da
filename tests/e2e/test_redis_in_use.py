"""Every process on a Redis as people run it: under an ACL user, shared, refusing writes, or not there yet."""

import re
import signal
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from celery import Celery

from deadhead import Client
from deadhead.base.binaries import find_binary
from deadhead.base.processes import free_port, python, wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.redis_server import RedisServer
from tests.api import client_at, token, write_tokens_file
from tests.harness import System, outcomes
from tests.monitoring import answers, get, samples
from tests.redis_groups import replica_of
from tests.redis_outages import administrator, refusing

DOCS = (Path(__file__).parents[2] / "docs" / "redis.md").read_text()
OPEN_FLOWER = {"FLOWER_UNAUTHENTICATED_API": "true", "FLOWER_READ_ONLY": "false"}


class Services:
    """A watcher, a worker, the API and Flower, which are started and not waited for."""

    def __init__(self, system):
        self.system = system
        self.ports = {name: free_port() for name in ("watcher", "worker", "api", "flower")}
        grants = {"ci": {"actions": ["pods.collect"], "clusters": ["default"]}}
        env = OPEN_FLOWER | {"DEADHEAD_API_TOKENS_FILE": str(write_tokens_file(system.folder / "tokens", grants))}
        commands = {
            "watcher": python("producers", "watch"),
            "worker": python("celery", "-A", "workers", "worker"),
            "api": python("producers", "api", "--port", self.ports["api"]),
            "flower": python("celery", "-A", "workers", "flower", f"--port={self.ports['flower']}"),
        }
        self.processes = {
            name: system.start(name, command, env | {"DEADHEAD_HEALTH_PORT": str(self.ports[name])})
            for name, command in commands.items()
        }

    def url(self, name, path):
        return f"http://127.0.0.1:{self.ports[name]}{path}"

    def enqueue(self, **fields):
        with client_at(self.ports["api"]) as api:
            return api.post("/v1/events", json={"action": "pods.collect", **fields}, headers=token("ci"))

    def workers_in_flower(self):
        url = self.url("flower", "/api/workers?status=1")
        return [name for name, is_online in get(url).json().items() if is_online] if answers(url) else []

    def wait_until_ready(self):
        for name, path in (("watcher", "/readyz"), ("worker", "/readyz"), ("api", "/healthz")):
            self.processes[name].wait_until(lambda name=name, path=path: answers(self.url(name, path)))
        self.processes["flower"].wait_until(self.workers_in_flower)

    def assert_alive_and_unready(self, cause):
        for name in ("watcher", "worker"):
            url = self.url(name, "/readyz")
            self.processes[name].wait_until(lambda url=url: answers(url, 503) and cause in get(url).text)
            assert answers(self.url(name, "/healthz"))
            assert samples(get(self.url(name, "/metrics")).text) == {"redis_up": 0}
        self.processes["api"].wait_until(lambda: answers(self.url("api", "/healthz"), 503))
        refusal = self.enqueue()
        assert refusal.status_code == 503
        assert refusal.headers["Retry-After"]
        self.processes["flower"].wait_until(lambda: answers(self.url("flower", "/healthcheck")))

    def assert_none_has_failed(self):
        for name, process in self.processes.items():
            assert process.exit_status is None, name
            assert "Traceback" not in process.output(), process.output()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A Redis with a replica, and with the user that the docs give."""
    folder = tmp_path_factory.mktemp("redis")
    with RedisServer(folder / "master") as server, replica_of(server, folder / "replica"):
        [line] = re.findall(r"^ACL SETUSER .*", DOCS, re.MULTILINE)
        administrator(server).execute_command(*line.split())
        yield server


@pytest.fixture(scope="module")
def services(plane, server, tmp_path_factory):
    """The processes that the tests on `server` share. They log in as the user that the docs give."""
    with ExitStack() as stack:
        system = System(plane, server.url, tmp_path_factory.mktemp("system"), stack)
        system.env["DEADHEAD_REDIS_URL"] = server.url.replace("//", "//deadhead:PASSWORD@")
        system.policy(pods={})
        services = Services(system)
        services.wait_until_ready()
        yield services


def test_the_documented_user_may_do_all_that_deadhead_does_and_little_else(services, server, admin, namespace):
    system = services.system
    pod = admin.pod(namespace, "web", EVICTED)
    wait_for(lambda: not admin.get(pod), "the pod to go", 60)
    event = services.enqueue(namespace=namespace, name="absent").json()["id"]
    assert outcomes(system.settled(event)) == {"absent": "gone"}
    checks = system.cli("doctor", "-o", "json").json["checks"]
    assert [check["status"] for check in checks if check["check"] == "redis"] == ["ok"]

    # Flower shows the tasks and the worker, and its controls reach the worker.
    [worker] = services.workers_in_flower()
    wait_for(lambda: f"{namespace}/absent" in get(services.url("flower", "/api/tasks")).text, "Flower to see the task")
    settings = services.url("flower", f"/api/workers?refresh=1&workername={worker}")
    wait_for(lambda: "active_queues" in get(settings).text, "Flower to inspect the worker")
    for page in ("/workers", f"/worker/{worker}", "/broker", "/api/queues/length"):
        assert answers(services.url("flower", page)), page
    limit = services.url("flower", "/api/task/rate-limit/pods.find")
    control = {"workername": worker, "ratelimit": "0"}
    wait_for(lambda: httpx.post(limit, data=control, trust_env=False).is_success, "the worker to obey Flower")

    redis = administrator(server)
    assert redis.acl_log() == [], "Redis has denied something"
    services.assert_none_has_failed()
    for command in ("GET celery", "DEL unacked", "FLUSHALL", "CONFIG GET dir", "PUBLISH /0.celery.pidbox x"):
        assert redis.acl_dryrun("deadhead", *command.split()) != "OK", command


def test_another_celery_app_and_deadhead_do_not_control_each_other(services, server):
    system = services.system
    their_command = python("celery", "--broker", server.url, "worker", "--pool=solo", "--hostname=theirs@here", "-E")
    theirs = system.start("theirs", [*their_command, "--without-mingle"])

    def our_celery(*arguments):
        command = system.start("celery", python("celery", "-A", "workers", *arguments))
        command.wait_or_kill(60)
        return command.output()

    with Celery(broker=server.url, set_as_current=False) as their_app:
        theirs.wait_until(lambda: their_app.control.ping(["theirs@here"], timeout=0.5))
        [ours] = services.workers_in_flower()
        assert ours.startswith("deadhead-")
        assert "No nodes replied" in our_celery("control", "shutdown", "--destination", "theirs@here")
        assert their_app.control.ping(["theirs@here"], timeout=30)

        their_app.control.shutdown()

        wait_for(lambda: theirs.exit_status is not None, "their worker to obey")
    assert f"{ours}: OK" in our_celery("inspect", "ping", "--destination", ours, "--timeout", 30)
    services.assert_none_has_failed()


@pytest.mark.parametrize("code", ["NOREPLICAS", "MISCONF"])
def test_while_redis_refuses_writes_all_say_so_and_afterwards_go_on(services, server, admin, namespace, code):
    system = services.system
    system.rest()
    with refusing(server, code):
        pod = admin.pod(namespace, "web", EVICTED)
        services.assert_alive_and_unready(code)
        pause = system.cli("pause")
        [line] = pause.stderr.splitlines()
        assert (pause.status, code in line) == (1, True)
        checks = system.cli("doctor", "-o", "json").json["checks"]
        [check] = [check for check in checks if check["check"] == "redis"]
        assert (check["status"], code in check["detail"]) == ("failed", True)
        assert admin.get(pod)

    wait_for(lambda: not admin.get(pod), "the pod to go", 90)
    services.wait_until_ready()
    services.assert_none_has_failed()


def test_an_event_from_celery_is_kept_until_redis_takes_it(services, server, namespace):
    redis = administrator(server)
    event = {"action": "pods.collect", "namespace": namespace, "name": "absent"}
    services.system.rest()
    # Redis still hands the task to the worker, and refuses only the write that follows.
    redis.execute_command("ACL", "SETUSER", "deadhead", "-xadd")
    with Celery(broker=server.url, set_as_current=False) as sender:
        task = sender.send_task("deadhead.submit", [event], queue="deadhead")
    wait_for(lambda: any(denial["context"] == "toplevel" for denial in redis.acl_log()), "the write to be refused")

    redis.execute_command("ACL", "SETUSER", "deadhead", "+xadd")
    redis.acl_log_reset()

    assert outcomes(services.system.settled(task.id)) == {"absent": "gone"}


def test_processes_that_start_without_redis_wait_unready_and_stop_on_sigterm(system, redis_server):
    system.policy(pods={})
    redis_server.kill()

    services = Services(system)

    services.assert_alive_and_unready("Connection refused")
    services.assert_none_has_failed()
    processes = services.processes.values()
    for process in processes:
        process.send(signal.SIGTERM)
    wait_for(lambda: all(process.exit_status == 0 for process in processes), "all to stop")


def test_up_and_its_processes_go_on_when_redis_arrives(system, redis_server, admin, namespace):
    system.policy(pods={})
    pod = admin.pod(namespace, "web", EVICTED)
    api_port = free_port()
    flower_port = free_port()
    health = f"http://127.0.0.1:{api_port}/healthz"
    redis_server.kill()
    command = python("producers", "up", "--api-port", api_port, "--flower-port", flower_port)
    up = system.start("up", command, {"FLOWER_BASIC_AUTH": "me:mine"})
    # `up` itself, the watcher, the worker, the API and Flower each say so.
    up.wait_until(lambda: up.output().lower().count("waiting for redis") >= 5)
    up.wait_until(lambda: answers(health, 503))

    redis_server.start()

    up.wait_until(lambda: "Console: " in up.output() and answers(health) and not admin.get(pod))
    workers = f"http://127.0.0.1:{flower_port}/api/workers?status=1"
    up.wait_until(lambda: any(get(workers, auth=("me", "mine")).json().values()))
    assert "starting it again" not in up.output()
    assert "Traceback" not in up.output()


def test_a_command_that_needs_a_worker_of_its_own_names_the_missing_channels_in_one_line(system, redis_server):
    system.policy(pods={})
    administrator(redis_server).execute_command("ACL", "SETUSER", "default", "resetchannels")

    command = system.cli("run")

    [line] = command.stderr.splitlines()
    assert command.status == 1
    assert "its user lacks the ACL rules `&/0.deadhead.pidbox" in line


def test_sentinels_may_have_a_user_of_their_own(system, redis_server, namespace, tmp_path):
    port = free_port()
    [rules] = re.findall(r"A user for the sentinels needs `(.*?)`", DOCS)
    settings = [
        "bind 127.0.0.1",
        f"port {port}",
        f"dir {tmp_path}",
        f"sentinel monitor ledger 127.0.0.1 {redis_server.port} 2",
        "user default off",
        f"user lookout on >s3cret {rules}",
    ]
    (tmp_path / "sentinel.conf").write_text("\n".join(settings))
    sentinel = system.start("sentinel", [find_binary("redis-server"), tmp_path / "sentinel.conf", "--sentinel"])
    sentinel.wait_until(lambda: "+monitor" in sentinel.output())
    url = f"sentinel://127.0.0.1:{port}/0?master=ledger&sentinel_username=lookout&sentinel_password=s3cret"
    system.policy(pods={})

    worker = system.worker(env={"DEADHEAD_REDIS_URL": url})

    with Client(url) as client:
        status = client.submit("pods.collect", namespace=namespace, name="absent").wait(60)
    assert outcomes(status) == {"absent": "gone"}
    assert "s3cret" not in worker.output()
