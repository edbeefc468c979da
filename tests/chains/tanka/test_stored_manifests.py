"""Stored manifests stay while anything needs them, and go as soon as nothing does."""

import pytest

from deadhead.base.times import DAY
from deadhead.client import Client
from deadhead.ledger.queue.job import State
from tests.proxy import status_reply


@pytest.fixture
def client(system):
    with Client(system.env["DEADHEAD_REDIS_URL"]) as client:
        yield client


@pytest.fixture
def secret(env):
    return env("Secret", "db", stringData={"password": "swordfish"})


def lifetimes(system):
    """Return the seconds that each stored set of manifests has left. One that is needed gets 30 days."""
    redis = system.ledger.store.redis
    return [redis.ttl(name) for name in redis.keys("deadhead:manifests:*")]


def test_manifests_go_when_the_job_ends_and_free_their_room(system, admin, client, secret):
    system.serve(environments={})

    assert client.submit("environment.apply", manifests=[secret]).wait().state is State.FINISHED

    redis = system.ledger.store.redis
    assert admin.get(secret)
    assert set(redis.keys("deadhead:manifest*")) == {"deadhead:manifests-sizes", "deadhead:manifest-key"}
    assert redis.hgetall("deadhead:manifests-sizes") == {"total": "0"}


def test_a_command_keeps_the_manifests_from_its_plan_to_its_request(system, admin, env, secret, monkeypatch):
    system.serve(environments={})
    monkeypatch.setattr("producers.cli.tanka._confirmed", lambda *_: True)

    command = system.cli("apply", env.file([secret]))

    assert command.status == 0
    assert admin.get(secret)
    assert len(system.ledger.store.redis.keys("deadhead:queue:job:*")) == 2, "a plan and a request"
    assert lifetimes(system) == []


def test_a_parked_job_keeps_the_manifests_for_its_retry(system, admin, client, secret, proxy):
    proxy.intercept = lambda request: status_reply(403) if request.method == "PATCH" else None
    system.serve(via=proxy, environments={})
    parked, cancelled = (client.submit("environment.apply", manifests=[secret]) for _ in range(2))
    assert [parked.wait().state, cancelled.wait().state] == [State.PARKED] * 2

    assert cancelled.cancel()
    assert lifetimes(system)[0] > 29 * DAY
    proxy.intercept = lambda _: None
    system.cli("retry", parked.id)

    assert parked.wait().state is State.FINISHED
    assert admin.get(secret)
    assert lifetimes(system) == []


def test_an_event_far_down_the_stream_keeps_the_manifests(system, admin, env, client, secret):
    system.serve(environments={})
    system.cli("pause")
    held = client.submit("environment.apply", manifests=[secret])
    digest = system.ledger.jobs.get(held.wait().job).event.params["manifests"]
    system.stop_workers()
    # These put the event beyond the first thousand entries of the stream.
    for _ in range(1100):
        system.send("no.such.action")
    unread = system.send("environment.apply", name=env.label, params={"manifests": digest})

    assert held.cancel()
    assert lifetimes(system)[0] > 29 * DAY
    system.cli("resume")
    system.worker()

    assert system.settled(unread).state is State.FINISHED
    assert admin.get(secret)
    assert lifetimes(system) == []


def test_manifests_go_with_the_last_event_that_is_withdrawn(system, client, secret):
    first, second = (client.submit("environment.apply", manifests=[secret]) for _ in range(2))
    assert first.cancel()
    assert lifetimes(system)[0] > 29 * DAY
    assert second.cancel()
    assert lifetimes(system) == []


def test_manifests_go_with_an_event_that_only_repeats_another(system, env, client, secret):
    system.serve(environments={})
    system.cli("pause")
    first = client.submit("environment.apply", manifests=[secret], idempotency_key="once")
    params = system.ledger.jobs.get(first.wait().job).event.params
    system.stop_workers()
    system.send("environment.apply", name=env.label, params=params, idempotencyKey="once")
    assert first.cancel()
    assert lifetimes(system)

    system.worker()
    system.rest()
    system.stop_workers()

    assert lifetimes(system) == []
    assert not system.ledger.stream.dead_letters()


@pytest.mark.parametrize("command", ["retry", "cancel"])
def test_a_dead_letter_keeps_the_manifests_for_a_day(system, admin, client, secret, command):
    # A policy without `environments` refuses the event, which makes it a dead letter.
    system.serve(pods={})
    refused = client.submit("environment.apply", manifests=[secret])
    assert refused.wait().state is State.PARKED
    system.serve(environments={})
    assert 0 < lifetimes(system)[0] <= DAY

    assert system.cli(command, refused.id).status == 0
    system.rest()

    assert bool(admin.get(secret)) == (command == "retry")
    assert lifetimes(system) == []
