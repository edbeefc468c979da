"""A clock counts only what was seen. Any use restarts it, and so does a change that no one observed."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.kube.objects import CLAIM, NAMESPACE, terminating
from tests.chains.safety.objects import CONTAINERS
from tests.environments import workload
from tests.harness import outcomes


def start_watching(system):
    """Start a watcher, and wait until all of its watches have synced."""
    watcher = system.watcher()
    watcher.wait_until(lambda: not watcher.watcher.readiness())
    return watcher


def clocks(system):
    return set(system.clocks().items())


def use_unseen_by_workers(system, use):
    """Call `use` while no worker runs. Only the watcher sees that use, which is over when a worker next looks."""
    system.rest()
    system.stop_workers()
    before = clocks(system)
    use()
    wait_for(lambda: clocks(system) != before or system.events(), "the watcher to notice")
    system.worker()


@pytest.mark.parametrize("kind", ["Pod", "ConfigMap"])
def test_a_namespace_in_which_things_come_and_go_is_not_empty(system, admin, namespace, make, later, kind):
    used = admin.namespace(f"{namespace}-used")
    control = admin.namespace(f"{namespace}-control")
    rule = {"name": "r", "kinds": ["ns"], "namespaces": [used, control], "empty": True, "after": "2h"}
    system.serve(rules=[rule], protect={"allowKinds": ["Namespace"]})
    start_watching(system)
    wait_for(lambda: len(clocks(system)) == 2, "both clocks")
    later(1.5 * HOUR)

    def is_terminating(name):
        return terminating(admin.cluster.get(NAMESPACE, None, name))

    def come_and_go():
        spec = {"containers": CONTAINERS} if kind == "Pod" else None
        admin.delete(make("brief", kind=kind, spec=spec, namespace=used))

    use_unseen_by_workers(system, come_and_go)
    system.skip(HOUR)

    wait_for(lambda: is_terminating(control), "the control to go")
    assert outcomes(system.do("object.expire", name=used, params={"kind": "ns"})) == {used: "kept"}
    system.skip(HOUR + MINUTE)
    wait_for(lambda: is_terminating(used), "the Namespace to go two hours after its use")


@pytest.mark.parametrize("use", ["a write", "a workload"])
def test_each_use_restarts_the_clock_of_what_is_unused(system, admin, namespace, rule, plant, make, sweep, later, use):
    # An object counts as used if another one mentions its name, so these names are unique.
    used = plant(f"used-{namespace}")
    control = plant(f"control-{namespace}")
    system.serve(rules=[rule(unused=True, after="2h")])
    start_watching(system)
    wait_for(lambda: len(clocks(system)) == 2, "both clocks")
    later(1.5 * HOUR)

    if use == "a write":
        time.sleep(1)  # The API server records the time of a write to the second, and this write needs a later one.
        admin.patch(used, {"data": {"state": "written"}})
    else:
        spec = workload(envFrom=[{"configMapRef": {"name": used["metadata"]["name"]}}])
        use_unseen_by_workers(
            system, lambda: admin.delete(make("brief", kind="Deployment", api_version="apps/v1", spec=spec))
        )
    later(HOUR)
    sweep()

    assert admin.get(used)
    assert not admin.get(control)


def make_idle_deployment(make, name):
    return make(name, kind="Deployment", api_version="apps/v1", spec=workload() | {"replicas": 0})


def test_a_new_generation_between_two_runs_restarts_the_clock(system, admin, rule, make, later):
    scaled = make_idle_deployment(make, "scaled")
    control = make_idle_deployment(make, "control")
    system.serve(rules=[rule(kinds=["Deployment"], when="object.spec.replicas == 0", after="2h")])
    system.cli("run")
    later(1.5 * HOUR)

    # No watcher runs, so only its generation shows that the Deployment was scaled up and down again.
    for replicas in (3, 0):
        admin.patch(scaled, {"spec": {"replicas": replicas}})
    later(HOUR)
    system.cli("run")

    assert admin.get(scaled)
    assert not admin.get(control)
    later(2 * HOUR + MINUTE)
    assert not admin.get(scaled)


def test_deadheads_own_warning_does_not_restart_the_clock(system, admin, rule, make, later):
    idle = make_idle_deployment(make, "idle")
    system.serve(rules=[rule(kinds=["Deployment"], when="object.spec.replicas == 0", after="2h", warnFor="1h")])

    system.cli("run")
    later(HOUR + MINUTE)  # The warning is written on the Deployment.
    later(HOUR + MINUTE)

    assert not admin.get(idle)


def test_a_claims_unused_time_counts_only_while_a_watcher_watches(system, admin, namespace, rule, make, later):
    claim = make(f"data-{namespace}", kind=CLAIM.kind)
    system.serve(rules=[rule(kinds=[CLAIM.kind], unused=True, after="2h")], protect={"allowKinds": [CLAIM.kind]})
    system.cli("run")
    later(DAY)

    [result] = system.cli("run", "-o", "json").json["results"]

    assert (result["outcome"], result["cause"]) == ("blocked", "no-watcher")

    start_watching(system)
    wait_for(lambda: system.ledger.store.redis.keys("deadhead:watched:*:users"), "the watcher to say that it watches")
    later(1.5 * HOUR)
    assert not terminating(admin.get(claim))
    system.skip(HOUR)
    wait_for(lambda: terminating(admin.get(claim)), "the claim to go after two watched hours")
