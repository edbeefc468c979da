"""Redis loses data, or its replicas."""

import signal

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.objects import POD, SHOOT
from deadhead.ledger import continuity
from deadhead.monitoring.metrics import exposition
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.redis_server import RedisServer
from deadhead.sandbox.web import Reply, WebServer
from deadhead.schema.policy import Policy
from tests.harness import outcomes
from tests.monitoring import samples
from tests.redis_groups import replica_of


def checks(system, status):
    return " ".join(
        each["detail"] for each in system.cli("doctor", "-o", "json").json["checks"] if each["status"] == status
    )


@pytest.mark.parametrize("loss", ["a wipe", "an old dump"])
def test_after_a_loss_the_limits_are_back_and_no_deletion_is_made_until_resume(
    system, admin, managed_plane, namespace, later, loss
):
    redis, limits = system.ledger.store.redis, system.ledger.limits
    for number in range(12):
        plant_shoot(admin, namespace, f"s{number}")
    pod = admin.pod(namespace, "web", EVICTED)
    with WebServer(lambda _: Reply(200)) as hook:
        clusters = {"default": {}, "other": {"kubeconfig": str(managed_plane.kubeconfig)}}
        sections = {"clusters": clusters, "pods": {}, "notify": {"events": False}}
        system.policy(shoots={"namespaces": [namespace], "maxAge": "1ms"}, budget={"shoots": 5}, **sections)
        workers = [system.worker(env={"DEADHEAD_WEBHOOK_URL": hook.url}) for _ in range(2)]
        redis.save()
        system.do("shoot.retire")
        system.cli("pause", "--cluster", "other", "--reason", "an incident")
        system.rest()
        for worker in workers:
            worker.beat()

        redis.flushdb() if loss == "a wipe" else redis.execute_command("DEBUG", "RELOAD", "NOSAVE")

        for action in ("pods.collect", "shoot.retire"):
            results = system.do(action, namespace=namespace).results
            assert results and all(each.outcome == "held" and "Redis has lost data" in each.reason for each in results)
        assert "an incident" in system.ledger.pauses.reasons()["other"] and list(limits.breakers()) == ["shoots"]
        assert "has lost data" in checks(system, "failed")
        assert samples(exposition(system.ledger, Policy()).decode())["ledger_lost"] == 1
        wait_for(lambda: any("data-lost" in call.json()["counts"] for call in hook.calls), "the announcement")
        system.cli("resume", "--budget", "pods")
        system.cli("resume", "--cluster", "other")
        system.rest()
        assert admin.get(pod)

        assert "Accepted that Redis has lost data" in system.cli("resume").stdout
        later(1)
    assert not admin.get(pod) and len(admin.names(SHOOT, namespace)) == 7
    assert sum("data-lost" in call.json()["counts"] for call in hook.calls) == 1
    assert [each.verb for each in system.audit() if each.rule == "ledger.lost"] == ["hold"]


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis", "--enable-debug-command", "local", "--appendfsync", "always") as server:
        yield server


def test_a_restart_with_its_append_only_file_and_a_trimmed_audit_log_need_no_one(
    system, admin, namespace, redis_server
):
    worker = system.serve(pods={}, retention={"audit": "1ms"})
    for name in "ab":
        admin.pod(namespace, name, EVICTED)
        assert outcomes(system.do("pods.collect", namespace=namespace)) == {name: "deleted"}
        wait_for(lambda: not system.audit(), "the record to be trimmed")
        redis_server.kill()
        redis_server.start()
        worker.beat()
    assert not system.ledger.continuity.lost()


def test_while_no_replica_answers_writes_are_held_and_then_go_on(
    system, admin, namespace, redis_server, tmp_path, monkeypatch
):
    with replica_of(redis_server, tmp_path / "replica") as replica:
        monkeypatch.setattr(continuity, "REPLICA_WAIT_MS", 8000)  # While it is meant to answer.
        system.ledger.store.redis.config_set("appendonly", "no")
        system.serve(pods={}, budget={"pods": 2})
        admin.pod(namespace, "first", EVICTED)
        assert outcomes(system.do("pods.collect", namespace=namespace)) == {"first": "deleted"}
        assert "no append-only file" in checks(system, "warning") and not checks(system, "failed")
        admin.pod(namespace, "second", EVICTED)

        monkeypatch.setattr(continuity, "REPLICA_WAIT_MS", 1000)
        replica.send(signal.SIGSTOP)
        [held] = system.do("pods.collect", namespace=namespace).results
        pause = system.cli("pause")
        failures = checks(system, "failed")
        system.cli("resume")
        assert admin.names(POD, namespace) == ["second"]
        replica.send(signal.SIGCONT)

        assert held.outcome == "held" and "no replica of Redis answers" in held.reason
        assert pause.status == 1 and "no replica of Redis has the pause" in pause.stderr
        assert "no replica answers" in failures
        wait_for(lambda: not admin.names(POD, namespace), "the deletion to go on by itself")
        assert [each.name for each in system.audit() if each.may_have_deleted] == ["first", "second"]
