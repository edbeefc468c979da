"""Apply and prune on real workers. tests/tanka runs the same steps in-process, for the cases that need no Celery."""

import base64

import pytest

from deadhead.kube.objects import CONFIG_MAP
from deadhead.ledger.job import State
from deadhead.sandbox.proxy import status_reply
from deadhead.tanka.ownership import LAST_APPLIED
from tests.environments import Env


@pytest.fixture
def env(system, admin, namespace):
    return Env(system, admin, namespace)


def test_secret_values_reach_no_result_diff_log_or_record(system, env, proxy):
    def secret(name, value, **rest):
        return env("Secret", name, stringData={"password": value}, **rest)

    def quote_it(request):
        if request.method != "GET" and "quoted" in request.path:
            return status_reply(400, f'admission webhook "vet.example.com" denied: {request.body} {values}')
        return None

    values = ["old-hunter2", "new-hunter2", "theirs-hunter2"]
    values += [base64.b64encode(each.encode()).decode() for each in values]
    env.kubectl_apply([secret(name, values[0]) for name in ("changed", "orphan", "quoted-orphan")])
    env.plant(env("Secret", "contested", data={"password": values[5]}), manager="operator")
    copy = {"annotations": {LAST_APPLIED: values[1], "copy": values[1]}}
    good = [secret("changed", values[1]), secret("new", values[1], metadata=copy)]
    bad = [
        secret("quoted", values[1]),
        secret("contested", values[1]),
        secret("tls", values[1], type="kubernetes.io/tls"),
    ]
    proxy.intercept = quote_it
    system.policy(environments={}, via=proxy)
    worker = system.worker("--loglevel=debug")

    plan, failed, pruned = env.apply(good, dry_run=True, prune=True), env.apply(good + bad), env.prune(good + bad)

    assert plan.details["diff"][0]["lines"] == ["- data.password: ***", "+ data.password: ***"]
    assert "no backup" in env.told(plan)["orphan"] and "no backup" in env.told(pruned)["orphan"]
    assert "vet.example.com" in env.told(failed)["quoted"] and "vet.example.com" in env.told(pruned)["quoted-orphan"]
    assert 'conflict with "operator"' in env.told(failed)["contested"] and "--force" in env.told(failed)["contested"]
    assert "data[tls.crt]: Required value" in env.told(failed)["tls"]
    redis = system.ledger.store.redis
    stored = [redis.get(key) for key in redis.scan_iter(_type="string") if ":manifests:" not in key]
    everything = str([plan, failed, pruned, system.audit(), worker.output(), stored])
    assert [value for value in values if value in everything] == []


def test_an_older_state_never_overrides_or_prunes_a_newer_one(system, admin, env):
    def version(number, *more):
        return [env("ConfigMap", "a", data={"version": str(number)}), *env.maps(*more)]

    system.policy(environments={})
    queued = [env.send("apply", version(n, f"only-{n}"), prune=True) for n in range(1, 5)]
    system.workers(2)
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
