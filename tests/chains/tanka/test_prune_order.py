"""A prune waits for an object to be gone before it deletes what that object's finalizer may need."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.kube.objects import terminating
from deadhead.ledger.queue.job import State
from tests.environments import workload


@pytest.fixture
def finalized(system, admin, env):
    """An operator's Deployment, and an object with that operator's finalizer. Both are orphans."""
    definition = env.definition("Widget") | {"metadata": {"name": f"widgets.{env.namespace}.example.com"}}
    admin.install(definition)
    operator, widget, _ = env.plant(
        env("Deployment", "operator", spec=workload()),
        env.custom("Widget", "w", metadata={"finalizers": ["example.com/clean-up"]}),
        *env.maps("wanted"),
    )
    yield operator, widget
    if admin.get(widget):
        admin.patch(widget, {"metadata": {"finalizers": None}})
    admin.delete(definition)


@pytest.mark.parametrize("deleted_before", [False, True])
def test_an_operator_is_pruned_only_once_its_object_is_gone(system, admin, env, finalized, deleted_before):
    operator, widget = finalized
    if deleted_before:
        admin.delete(widget)
    system.serve(environments={})
    event = env.send("prune", env.maps("wanted"))
    wait_for(
        lambda: any(job.progress.polls > 2 for job in system.ledger.jobs.in_states(State.WAITING)), "the prune to wait"
    )
    assert terminating(admin.get(widget))
    assert admin.get(operator)

    admin.patch(widget, {"metadata": {"finalizers": None}})

    assert env.outcomes(system.settled(event)) == {"operator": "deleted", "w": "deleted"}


def test_what_a_stuck_object_may_need_stays(system, admin, env, finalized):
    operator, _ = finalized
    system.serve(environments={})
    event = env.send("prune", env.maps("wanted"))
    system.until(event, lambda status: status.state is State.WAITING)
    system.skip(121)  # An object is stuck after two minutes.

    assert env.outcomes(system.settled(event)) == {"operator": "kept", "w": "stuck"}
    assert "which is stuck" in env.told(env.prune(env.maps("wanted"), dry_run=True))["operator"]
    assert admin.get(operator)
