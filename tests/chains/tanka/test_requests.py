from deadhead.kube.objects import CONFIG_MAP
from deadhead.ledger.job import State


def test_an_older_state_never_overrides_or_prunes_a_newer_one(system, admin, env):
    def version(number, *more):
        return [env("ConfigMap", "a", data={"version": str(number)}), *env.maps(*more)]

    system.policy(environments={})
    queued = [env.send("apply", version(n, f"only-{n}"), prune=True) for n in range(1, 5)]
    system.worker()
    system.worker()
    first, *_, last = map(system.settled, queued)
    assert "superseded" in env.told(first)["request"] and last.state is State.FINISHED
    assert admin.names(CONFIG_MAP, env.namespace) == ["a", "only-4"]
    assert admin.get(version(0)[0])["data"] == {"version": "4"}

    system.ledger.brakes.pause(None, "paused")
    held = [env.send("apply", version(5, "only-5")), env.send("prune", version(5, "only-5"))]
    assert [system.settled(each).state for each in held] == [State.HELD] * 2
    system.ledger.brakes.lift_pause(None)
    env.apply(version(6, "only-4"))
    system.ledger.controls.wake([State.HELD])
    for each in held:
        assert set(env.outcomes(system.until(each, lambda status: status.state.ended)).values()) == {"kept"}
    assert admin.names(CONFIG_MAP, env.namespace) == ["a", "only-4"]
    assert admin.get(version(0)[0])["data"] == {"version": "6"}

    # A later prune of the same manifests takes nothing away from an apply that is held.
    system.ledger.brakes.pause(None, "paused")
    system.settled(waiting := env.send("apply", version(7)))
    system.ledger.brakes.lift_pause(None)
    env.prune(version(7))
    system.ledger.controls.wake([State.HELD])
    assert env.told(system.until(waiting, lambda status: status.state.ended)) == {"a": "done: configured"}
