"""Requests for one environment take effect in their order, however long each is held."""

from deadhead.base.times import DAY
from deadhead.kube.objects import CONFIG_MAP
from deadhead.ledger.queue.job import State
from tests.holds import lift_pauses
from tests.proxy import status_reply


def test_an_older_state_never_overrides_or_prunes_a_newer_one(system, admin, env):
    def version(number, *more):
        """Return a state whose ConfigMap `a` holds its number, and that has ConfigMaps with the names `more`."""
        return [env("ConfigMap", "a", data={"version": str(number)}), *env.maps(*more)]

    def live_data():
        return admin.get(env("ConfigMap", "a"))["data"]

    # Four requests wait for two workers.
    system.policy(environments={})
    queued = [env.send("apply", version(n, f"only-{n}"), prune=True, allowMassDelete=True) for n in range(1, 5)]
    system.worker()
    system.worker()
    first, *_, last = map(system.settled, queued)
    assert "superseded" in env.told(first)["request"]
    assert last.state is State.FINISHED
    assert admin.names(CONFIG_MAP, env.namespace) == ["a", "only-4"]
    assert live_data() == {"version": "4"}

    # Requests that a pause has held give way to one that was acted on meanwhile.
    system.ledger.pauses.add(None, "test", "paused")
    held = [env.send("apply", version(5, "only-5")), env.send("prune", version(5, "only-5"))]
    assert [system.settled(event).state for event in held] == [State.HELD] * 2
    lift_pauses(system.ledger)
    env.apply(version(6, "only-4"))
    system.ledger.controls.wake([State.HELD])
    for event in held:
        assert set(env.outcomes(system.until(event, lambda status: status.state.ended)).values()) == {"kept"}
    assert admin.names(CONFIG_MAP, env.namespace) == ["a", "only-4"]
    assert live_data() == {"version": "6"}

    # A later prune of the same manifests takes nothing away from an apply that is held.
    system.ledger.pauses.add(None, "test", "paused")
    waiting = env.send("apply", version(7))
    system.settled(waiting)
    lift_pauses(system.ledger)
    env.prune(version(7))
    system.ledger.controls.wake([State.HELD])
    assert env.told(system.until(waiting, lambda status: status.state.ended)) == {"a": "done: configured"}


def test_a_command_that_times_out_cancels_its_request(system, admin, env, proxy):
    [orphan] = env.plant(*env.maps("orphan"))
    proxy.intercept = lambda request: status_reply(503) if request.method == "DELETE" else None
    system.serve(environments={}, via=proxy, retries={"environment.delete": {"backoff": "1m"}})

    command = system.cli("prune", env.file(env.maps("wanted")), "--yes", "--timeout", "10s")
    proxy.intercept = lambda _: None
    system.skip(600)  # A job that was not cancelled would be retried after its backoff of a minute.
    system.rest()

    assert command.status == 1
    assert "is cancelled, so that it does not run" in command.stderr
    assert admin.get(orphan)
    assert any(call.method == "DELETE" for call in proxy.calls)


def test_manifests_last_as_long_as_any_job_that_needs_them(system, env):
    env.plant(*env.maps("orphan"))
    system.serve(environments={})
    system.cli("pause")
    redis = system.ledger.store.redis

    def lifetime(pattern):
        return max(redis.ttl(name) for name in redis.scan_iter(f"deadhead:{pattern}"))

    held = env.prune(env.maps("wanted"))
    env.prune(env.maps("wanted"), dry_run=True)  # It sends the same manifests, and ends.

    assert held.state is State.HELD
    assert lifetime("manifests:*") >= lifetime(f"queue:job:{held.job}") - 1 > 29 * DAY
    system.cli("resume")
    system.rest()
    assert not redis.keys("deadhead:manifests:*")
