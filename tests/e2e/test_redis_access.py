"""The client, the watcher and a worker on a Redis that has a password, TLS or a Unix socket."""

import tempfile
import traceback
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from deadhead import Client, State, Transient
from deadhead.base.processes import free_port, python, wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.redis_server import RedisServer
from tests.certificates import Certificate
from tests.harness import System, outcomes

SECRET = "s3cret@/#?:%41"
"""A password with every character that has a meaning in a URL."""
PASSWORD = quote(SECRET, safe="")
"""The same password as a URL has it."""


def certificate(folder, name, address="127.0.0.1"):
    """Write a self-signed certificate for `address` into one file with its key, and return the file's path."""
    made = Certificate(folder, name, hosts=[address])
    path = folder / f"{name}.pem"
    path.write_bytes(made.file.read_bytes() + made.key_file.read_bytes())
    return path


@pytest.fixture
def urls(tmp_path):
    """The right and the wrong URLs of one server, which can be reached in every way."""
    pem = certificate(tmp_path, "redis")
    other = certificate(tmp_path, "other")
    port = free_port()
    tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", pem]
    users = ["--requirepass", SECRET, "--user", "deadhead", "on", f">{SECRET}", "~*", "&*", "+@all"]
    with (
        tempfile.TemporaryDirectory() as short,  # A socket's path may have only about 100 characters.
        RedisServer(tmp_path / "redis", *tls, *users, "--unixsocket", f"{short}/redis.sock") as server,
    ):
        secure = f"rediss://:{PASSWORD}@127.0.0.1:{port}/2?ssl_certfile={pem}&ssl_keyfile={pem}"
        yield {
            "password": f"redis://:{PASSWORD}@127.0.0.1:{server.port}/1",
            "user": f"redis://deadhead:{PASSWORD}@127.0.0.1:{server.port}/0",
            "tls": f"{secure}&ssl_ca_certs={pem}",
            "socket": f"unix://:{PASSWORD}@{short}/redis.sock?db=3",
            "no password": server.url,
            "wrong password": f"redis://:s3cret-not@127.0.0.1:{server.port}/0",
            "wrong socket password": f"unix://:s3cret-not@{short}/redis.sock",
            "wrong authority": f"{secure}&ssl_ca_certs={other}",
            "no authority": secure,
        }


@pytest.mark.parametrize("way", ["password", "user", "tls", "socket"])
def test_work_gets_done_however_redis_is_reached(way, urls, plane, admin, namespace, tmp_path):
    with ExitStack() as stack, Client(urls[way]) as client:
        system = System(plane, urls[way], tmp_path, stack)
        system.policy("dry-run", pods={})
        system.watcher()
        system.worker()
        stack.callback(admin.delete, admin.pod(namespace, "web", EVICTED))

        def has_finished_the_watchers_job():
            return any(job.event.namespace == namespace for job in system.ledger.jobs.in_states(State.FINISHED))

        wait_for(has_finished_the_watchers_job, "the watcher's event to be worked on", 60)
        assert outcomes(client.submit("pods.collect", namespace=namespace).wait(60)) == {"web": "would-delete"}
        assert not any("s3cret" in process.output() for process in system.processes)


CAUSES = {
    "no password": "Authentication required",
    "wrong password": "invalid username-password pair",
    "wrong socket password": "invalid username-password pair",
    "wrong authority": "certificate verify failed",
    "no authority": "certificate verify failed",
}
"""What the error must say for each wrong URL."""


def test_the_client_names_a_wrong_password_or_certificate_and_shows_no_password(urls):
    for way, cause in CAUSES.items():
        with pytest.raises(Transient, match=f"cannot use Redis at .*{cause}") as refusal:
            Client(urls[way])
        assert "s3cret" not in "".join(traceback.format_exception(refusal.value))


def test_a_worker_and_a_watcher_give_up_with_the_cause_and_show_no_password(urls, plane, tmp_path):
    commands = [python("celery", "-A", "workers", "worker"), python("producers", "watch")]
    with ExitStack() as stack:
        system = System(plane, urls["password"], tmp_path, stack)
        system.policy(pods={})
        started = [
            (system.start("process", command, {"DEADHEAD_REDIS_URL": urls[way]}), CAUSES[way])
            for way in ("wrong password", "wrong authority")
            for command in commands
        ]
        for process, cause in started:
            assert wait_for(lambda process=process: process.exit_status, "it to give up", 90) == 1
            output = process.output()
            assert cause in output.splitlines()[-1]
            assert "s3cret" not in output
            assert "Traceback" not in output


def test_a_trusted_certificate_for_another_host_is_refused(tmp_path):
    pem = certificate(tmp_path, "elsewhere", address="192.0.2.1")
    port = free_port()
    tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
    with RedisServer(tmp_path / "redis", *tls), pytest.raises(Transient, match="IP address mismatch"):
        Client(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={pem}")
