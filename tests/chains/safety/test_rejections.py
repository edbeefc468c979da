"""A rejection or a postponement holds from the moment at which it is accepted, with or without Redis."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.kube.mark_keys import KEEP_UNTIL, REJECTED
from deadhead.kube.objects import CONFIG_MAP, annotations
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.redis_server import RedisServer
from tests.chains.safety.objects import by_name
from tests.harness import outcomes
from tests.proxy import status_reply


@pytest.fixture
def rejected(system, admin, namespace, rule, plant, sweep):
    """Give a ConfigMap whose deletion was rejected. It has a control beside it, and both are due in an hour."""
    obj = plant("rejected")
    plant("control")
    system.serve(rules=[rule(after="1h")])
    sweep()
    assert system.cli("reject", "cm/rejected", "-n", namespace, "--reason", "a customer is on it").status == 0
    assert "a customer is on it" in annotations(admin.get(obj))[REJECTED]
    return obj


def test_a_rejection_outlasts_the_loss_of_redis(system, admin, rejected, sweep, later):
    system.stop_workers()
    system.start_afresh()
    system.worker()
    later(2 * HOUR)

    status = sweep()

    assert outcomes(status) == {"rejected": "kept", "control": "deleted"}
    assert "a customer is on it" in by_name(status)["rejected"].reason

    admin.annotate(rejected, {REJECTED: None})
    assert outcomes(sweep()) == {"rejected": "deleted"}


@pytest.mark.usefixtures("rejected")
def test_a_rejection_binds_a_laptop_with_its_own_redis(system, admin, namespace, rule, tmp_path):
    system.stop_workers()
    system.policy(rules=[rule()])

    with RedisServer(tmp_path / "laptop") as laptop:
        run = system.cli("run", "-o", "json", env={"DEADHEAD_REDIS_URL": laptop.url})

    assert run.outcomes == {"rejected": "kept", "control": "deleted"}
    assert admin.names(CONFIG_MAP, namespace) == ["rejected"]


def test_a_copy_of_a_rejection_keeps_no_other_object(system, admin, plant, rejected, sweep, later):
    plant("copy", annotations=annotations(admin.get(rejected)))
    later(2 * HOUR)

    assert outcomes(sweep()) == {"rejected": "kept", "copy": "deleted"}


def test_a_rejection_holds_while_it_cannot_be_written(system, admin, namespace, rule, plant, sweep, proxy, client):
    obj = plant("rejected")
    control = plant("control")
    system.serve(rules=[rule(after="1h")], via=proxy)
    sweep()
    proxy.intercept = lambda call: status_reply(503) if call.method == "PATCH" else None

    client.reject("cm", "rejected", "needed", namespace=namespace)
    system.skip(2 * HOUR)

    wait_for(lambda: not admin.get(control), "the control to go")
    assert outcomes(sweep()) == {"rejected": "kept"}
    assert REJECTED not in annotations(admin.get(obj))


def test_a_postponement_holds_from_the_moment_at_which_it_is_accepted(
    system, admin, namespace, proxy, client, later, stale_shoots
):
    shoot = plant_shoot(admin, namespace, "dev")
    plant_shoot(admin, namespace, "control")
    # The first attempt to write the postponement on the shoot fails, and the second comes only after the sweep.
    system.serve(shoots=stale_shoots, via=proxy, retries={"object.postpone": {"backoff": "1m"}})
    proxy.intercept = lambda _: status_reply(503)
    postponement = client.postpone("shoot", "dev", "1d", namespace=namespace)
    wait_for(lambda: postponement.status().state == "retrying", "its first attempt to fail")

    proxy.intercept = lambda _: None

    assert outcomes(system.do("shoot.retire")) == {"dev": "kept", "control": "deleted"}
    assert KEEP_UNTIL not in annotations(admin.get(shoot))

    system.skip(2 * MINUTE)
    system.rest()
    assert KEEP_UNTIL in annotations(admin.get(shoot))

    later(DAY + MINUTE)
    assert not admin.get(shoot)


def test_an_approval_that_comes_while_the_rejection_is_being_written_is_not_lost(
    system, admin, namespace, rule, plant, sweep, proxy, client
):
    obj = plant()
    system.serve(rules=[rule(approval=True)], via=proxy)
    sweep()

    def approve_during_the_first_patch(request):
        if request.method == "PATCH":
            proxy.intercept = lambda _: None
            client.approve("ConfigMap", "a", namespace=namespace)

    proxy.intercept = approve_during_the_first_patch
    client.reject("ConfigMap", "a", "not this one", namespace=namespace)

    wait_for(lambda: not admin.get(obj), "the approval to count")
