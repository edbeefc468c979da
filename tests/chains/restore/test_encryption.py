"""Specifies that backups and stored manifests are encrypted, and what happens with no key, a new one or a wrong one."""

import secrets
from base64 import b64encode

import pytest

from deadhead.base.errors import Transient
from deadhead.base.processes import wait_for
from deadhead.ledger import keys
from deadhead.ledger.queue.job import State
from tests.backups import redis_mentions
from tests.chains.safety.objects import EXPIRED
from tests.environments import Env, workload
from tests.harness import BACKUP_KEY, outcomes
from tests.proxy import status_reply

NEW_KEY = "another-key-that-is-long-enough-too"
PASSWORD = "correct-horse-battery"
ENCODED_PASSWORD = b64encode(PASSWORD.encode()).decode()


@pytest.fixture
def restart_with(system):
    """Give a function that replaces the workers by one that has these keys, under the same policy."""

    def restart_with(*texts):
        system.stop_workers()
        # Commands and workers share this process's environment, so the commands get the same keys.
        system.env["DEADHEAD_BACKUP_KEY"] = ",".join(texts)
        system.worker(env=system.env)

    return restart_with


@pytest.fixture
def secret(admin, namespace):
    metadata = {"namespace": namespace, "name": "login", "annotations": EXPIRED}
    return admin.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": PASSWORD}})


def test_a_secret_expires_with_no_opt_in_and_comes_back_with_no_right_to_read_it(
    system, admin, namespace, proxy, secret
):
    system.serve(ttl={}, via=proxy)
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"login": "deleted"}
    proxy.intercept = lambda request: (
        status_reply(403) if request.method == "GET" and "/secrets" in request.path else None
    )

    command = system.cli("restore", "secret/login", "-n", namespace, "-o", "json")
    repeated = system.cli("restore", "secret/login", "-n", namespace, "-o", "json")

    assert command.outcomes == {"login": "done"}
    assert repeated.outcomes == {"login": "kept"}
    assert admin.get(secret)["data"] == secret["data"]
    for value in (PASSWORD, ENCODED_PASSWORD):
        assert not redis_mentions(system.ledger, value)
        assert value not in command.stdout + repeated.stdout + system.log.read_text()


def test_a_worker_with_no_key_holds_what_needs_a_backup_until_a_worker_has_one(
    system, admin, namespace, plant, restart_with
):
    obj = plant(annotations=EXPIRED)
    admin.pod(namespace, "dead", {"phase": "Failed", "reason": "Evicted"})
    system.policy(ttl={}, pods={})
    restart_with()

    expiry = system.do("object.expire", namespace=namespace)

    [held] = expiry.results
    assert held.outcome == "held"
    assert "openssl rand -hex 32" in held.reason
    assert "DEADHEAD_BACKUP_KEY" in held.reason
    assert outcomes(system.do("pods.collect", namespace=namespace)) == {"dead": "deleted"}

    restart_with(BACKUP_KEY)
    wait_for(lambda: not admin.get(obj), "the deletion")


@pytest.mark.parametrize(("allowed_kinds", "outcome"), [([], "held"), (["Secret"], "deleted")])
def test_with_no_key_a_secret_goes_only_by_an_opt_in(system, namespace, secret, restart_with, allowed_kinds, outcome):
    system.policy(ttl={}, protect={"allowKinds": allowed_kinds})
    restart_with()

    assert outcomes(system.do("object.expire", namespace=namespace)) == {"login": outcome}


def test_keys_rotate_and_a_missing_one_is_named(system, admin, namespace, plant, sweep, restart_with):
    old = plant("old", annotations=EXPIRED)
    system.serve(ttl={})
    sweep()
    restart_with(NEW_KEY, BACKUP_KEY)
    new = plant("new", annotations=EXPIRED)
    sweep()

    restart_with(NEW_KEY)
    refused = system.cli("restore", "cm/old", "-n", namespace, "-o", "json")
    assert refused.outcomes == {"old": "failed"}
    assert "cannot decrypt its backup: that takes the key with the id" in refused.stdout
    assert BACKUP_KEY not in refused.stdout
    assert system.cli("restore", "cm/new", "-n", namespace).status == 0

    restart_with(NEW_KEY, BACKUP_KEY)
    assert system.cli("restore", "cm/old", "-n", namespace).status == 0
    assert admin.get(old)
    assert admin.get(new)


def test_a_sender_with_no_key_stores_manifests_that_only_the_workers_can_read(
    system, admin, namespace, client, monkeypatch
):
    env = Env(system, admin, namespace)
    manifests = [
        env("Deployment", "web", spec=workload(env=[{"name": "PASSWORD", "value": PASSWORD}])),
        env("Secret", "login", stringData={"key": PASSWORD}),
    ]
    system.serve(environments={})
    system.stop_workers()
    with monkeypatch.context() as patch:
        patch.delenv("DEADHEAD_BACKUP_KEY")
        job = client.submit("environment.apply", manifests=manifests)

    assert list(system.ledger.store.redis.scan_iter(keys.MANIFESTS.of("*")))
    assert not redis_mentions(system.ledger, PASSWORD)
    system.worker()
    assert job.wait().state is State.FINISHED
    assert admin.get(manifests[1])["data"] == {"key": ENCODED_PASSWORD}


def test_a_secret_is_refused_where_no_worker_has_ever_had_a_key(system, admin, namespace, client, monkeypatch):
    monkeypatch.setattr("deadhead.ledger.manifests.WORKER_START", 0)
    monkeypatch.delenv("DEADHEAD_BACKUP_KEY")
    login = Env(system, admin, namespace)("Secret", "login", stringData={"key": PASSWORD})

    with pytest.raises(Transient, match="no worker has a key to encrypt it with"):
        client.submit("environment.apply", manifests=[login])

    assert not redis_mentions(system.ledger, PASSWORD)


def test_a_backup_that_does_not_fit_takes_no_room_and_holds_no_smaller_one(
    system, admin, namespace, plant, monkeypatch
):
    monkeypatch.setattr("workers.guard.backups.CHUNK_BYTES", 100_000)
    large = plant("a-large", annotations=EXPIRED)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a-large", "uid": large["metadata"]["uid"]}
    for number in range(3):
        plant(f"part-{number}", state=secrets.token_hex(250_000), ownerReferences=[reference])
    small = plant("b-small", annotations=EXPIRED)
    system.serve(ttl={}, retention={"backupMegabytes": 1})

    status = system.do("object.expire", namespace=namespace)

    assert outcomes(status) == {"a-large": "held", "b-small": "deleted"}
    stored = list(system.ledger.store.redis.scan_iter(keys.BACKUP.of("*")))
    assert stored == [keys.BACKUP.of(small["metadata"]["uid"])]

    system.serve(ttl={}, retention={"backupMegabytes": 2})
    wait_for(lambda: not admin.get(large), "the deletion, once its backup fits")
    assert len(list(system.ledger.store.redis.scan_iter(keys.BACKUP.of("*")))) == 5
