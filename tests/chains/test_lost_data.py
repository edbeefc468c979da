"""When Redis loses data or its replicas, deletions are held. A restart that loses nothing holds none."""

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


@pytest.fixture
def redis_server(tmp_path):
    """A Redis that a test can set back to its dump, and that loses no write when it is killed."""
    with RedisServer(tmp_path / "redis", "--enable-debug-command", "local", "--appendfsync", "always") as server:
        yield server


def doctor_findings(system, status):
    """Return the details of all of `doctor`'s checks that have this status, as one text."""
    checks = system.cli("doctor", "-o", "json").json["checks"]
    return " ".join(check["detail"] for check in checks if check["status"] == status)


def count_announcements_of_loss(hook):
    return sum("data-lost" in call.json()["counts"] for call in hook.calls)


@pytest.mark.parametrize("loss", ["a wipe", "an old dump"])
def test_after_a_loss_the_limits_are_back_and_no_deletion_is_made_until_resume(
    system, admin, managed_plane, namespace, later, loss
):
    ledger = system.ledger
    for number in range(12):
        plant_shoot(admin, namespace, f"s{number}")
    pod = admin.pod(namespace, "web", EVICTED)
    with WebServer(lambda _: Reply(200)) as hook:
        # Given a tripped breaker and a pause, which both workers have seen and which the last dump lacks.
        clusters = {"default": {}, "other": {"kubeconfig": str(managed_plane.kubeconfig)}}
        sections = {"clusters": clusters, "pods": {}, "notify": {"events": False}}
        system.policy(shoots={"namespaces": [namespace], "maxAge": "1ms"}, budget={"shoots": 5}, **sections)
        workers = [system.worker(env={"DEADHEAD_WEBHOOK_URL": hook.url}) for _ in range(2)]
        ledger.store.redis.save()
        system.do("shoot.retire")
        system.cli("pause", "--cluster", "other", "--reason", "an incident")
        system.rest()
        for worker in workers:
            worker.beat()

        if loss == "a wipe":
            ledger.store.redis.flushdb()
        else:
            ledger.store.redis.execute_command("DEBUG", "RELOAD", "NOSAVE")

        # Then every deletion is held, the limits are back, and people are told.
        for action in ("pods.collect", "shoot.retire"):
            results = system.do(action, namespace=namespace).results
            assert results
            assert all(result.outcome == "held" and "Redis has lost data" in result.reason for result in results)
        assert "an incident" in ledger.pauses.reasons()["other"]
        assert list(ledger.limits.breakers()) == ["shoots"]
        assert "has lost data" in doctor_findings(system, "failed")
        assert samples(exposition(ledger, Policy()).decode())["ledger_lost"] == 1
        wait_for(lambda: count_announcements_of_loss(hook), "the announcement")

        # A resume of something else does not accept the loss.
        system.cli("resume", "--budget", "pods")
        system.cli("resume", "--cluster", "other")
        system.cli("pause")
        assert "Deletions are still held, as Redis has lost data" in system.cli("resume").stdout
        system.rest()
        assert admin.get(pod)

        assert "Accepted that Redis has lost data" in system.cli("resume").stdout
        later(1)

    assert not admin.get(pod)
    assert len(admin.names(SHOOT, namespace)) == 12 - 5, "the breaker still holds the shoots"
    assert count_announcements_of_loss(hook) == 1
    assert [record.verb for record in system.audit() if record.rule == "ledger.lost"] == ["hold"]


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
        # While the replica is meant to answer, allow for a slow machine.
        monkeypatch.setattr(continuity, "REPLICA_WAIT_MS", 8000)
        system.ledger.store.redis.config_set("appendonly", "no")
        system.serve(pods={}, budget={"pods": 2})
        admin.pod(namespace, "first", EVICTED)
        assert outcomes(system.do("pods.collect", namespace=namespace)) == {"first": "deleted"}
        # With a replica, the lack of an append-only file is only a warning.
        assert "no append-only file" in doctor_findings(system, "warning")
        assert not doctor_findings(system, "failed")
        admin.pod(namespace, "second", EVICTED)

        monkeypatch.setattr(continuity, "REPLICA_WAIT_MS", 1000)
        replica.send(signal.SIGSTOP)
        [held] = system.do("pods.collect", namespace=namespace).results
        pause = system.cli("pause")
        failures = doctor_findings(system, "failed")
        system.cli("resume")
        assert admin.names(POD, namespace) == ["second"]
        replica.send(signal.SIGCONT)

        assert held.outcome == "held"
        assert "no replica of Redis answers" in held.reason
        assert pause.status == 1
        assert "no replica of Redis has the pause" in pause.stderr
        assert "no replica answers" in failures
        wait_for(lambda: not admin.names(POD, namespace), "the deletion to go on by itself")
        assert [record.name for record in system.audit() if record.may_have_deleted] == ["first", "second"]
