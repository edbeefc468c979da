"""Every process on a Sentinel group, through a real failover."""

from contextlib import ExitStack

import pytest

from deadhead import Client, InvalidInput, Transient
from deadhead.base.processes import free_port, python, wait_for
from deadhead.ledger import connection
from deadhead.sandbox.admin import EVICTED
from tests.e2e.test_redis_access import SECRET, certificate
from tests.harness import System
from tests.monitoring import answers, get
from tests.redis_groups import SentinelGroup


@pytest.mark.parametrize("secured", ["TLS and a password", "a password that only the servers ask for"])
def test_a_failover_needs_no_restart_and_no_person(secured, plane, managed_plane, admin, namespace, tmp_path):
    tls = "TLS" in secured
    with ExitStack() as stack:
        pem = certificate(tmp_path, "redis") if tls else None
        group = stack.enter_context(SentinelGroup(tmp_path / "redis", SECRET, pem, sentinels_ask=tls))
        system = System(plane, group.url, tmp_path, stack)
        api_port = free_port()
        flower_port = free_port()
        client = stack.enter_context(Client(group.url))
        system.policy(pods={}, clusters={"default": {}, "other": {"kubeconfig": str(managed_plane.kubeconfig)}})
        system.start("api", python("producers", "api", "--port", api_port))
        system.start(
            "flower", python("workers", "flower", f"--port={flower_port}"), {"FLOWER_UNAUTHENTICATED_API": "true"}
        )
        system.worker()
        system.watcher()
        assert system.cli("pause", "--cluster", "other").status == 0

        def assert_every_process_works(name):
            """The watcher and the worker delete a pod, Flower shows the client's task, and the API is healthy."""
            pod = admin.pod(namespace, name, EVICTED)
            wait_for(lambda: not admin.get(pod), f"the pod {name} to go", 90)

            def flower_shows_a_new_task():
                assert client.submit("pods.collect", namespace=namespace, name=f"no-{name}").wait(60).results
                tasks = f"http://127.0.0.1:{flower_port}/api/tasks"
                return answers(tasks) and f"no-{name}" in get(tasks).text

            wait_for(flower_shows_a_new_task, "Flower to show a task", 90, interval=1)
            assert answers(f"http://127.0.0.1:{api_port}/healthz")

        assert_every_process_works("before")

        # The first sentinel in the URL dies too, so each process has to turn to another.
        group.sentinels[0].kill()
        old_master = group.master
        old_master.kill()
        wait_for(lambda: group.master is not old_master, "the failover", 60)

        assert_every_process_works("after")
        assert list(system.ledger.pauses.reasons()) == ["other"]
        assert not system.ledger.continuity.lost()
        assert {record.name for record in system.audit() if record.namespace == namespace} == {"before", "after"}
        for process in system.processes:
            assert process.exit_status is None
            assert "s3cret" not in process.output()

        # A group is slow to start, so this one also shows that a wrong password or master is named, with no password.
        for url, cause in (
            (group.url.replace("s3cret", "s3cret-not"), "invalid username"),
            (group.url.replace("=ledger", "=typo"), "typo"),
        ):
            with pytest.raises(Transient, match=cause) as refusal:
                Client(url)
            assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "sentinel://127.0.0.1:1/0",
        "sentinel://:s3cret@/0?master=a",
        "sentinel://h:x?master=a",
        "sentinel://app:s3cret/x@h/0?master=a",
    ],
    ids=["no master", "no host", "no number as port", "a slash in the password"],
)
@pytest.mark.parametrize("read", [Client, connection.SentinelGroup.parse], ids=["by a client", "for Celery"])
def test_a_malformed_sentinel_url_is_refused(url, read):
    with pytest.raises(InvalidInput, match="DEADHEAD_REDIS_URL") as refusal:
        read(url)
    assert "s3cret" not in str(refusal.value)
