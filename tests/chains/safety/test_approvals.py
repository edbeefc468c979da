"""An approval is for one UID, one rule and one deadline, and the object is judged again before it goes."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import MINUTE
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import SHOOT
from deadhead.sandbox.garden import plant_shoot, remove_shoot
from tests.harness import outcomes


def test_an_approval_is_for_one_uid_and_is_checked_again(system, plane, admin, namespace, stale_shoots):
    shoots = {name: plant_shoot(admin, namespace, name) for name in ("approved", "protected", "recreated")}
    system.serve(shoots=stale_shoots | {"approval": True})
    event = system.send("shoot.retire")
    assert set(outcomes(system.settled(event)).values()) == {"held"}
    assert not plane.writes(namespace)

    # Two of the shoots change between the question and the answer.
    admin.annotate(shoots["protected"], {KEEP: "true"})
    remove_shoot(admin, shoots["recreated"])
    plant_shoot(admin, namespace, "recreated")
    for name in shoots:
        assert system.cli("approve", name, "-n", namespace).status == 0

    expected = {"approved": "deleted", "protected": "kept", "recreated": "held"}
    system.until(event, lambda status: status.settled and outcomes(status) == expected)
    assert admin.names(SHOOT, namespace) == ["protected", "recreated"]
    assert system.cli("approve", "protected", "-n", namespace).status == 2  # It no longer waits for an approval.
    records = system.cli("audit", "--name", "approved", "-o", "json").json["records"]
    assert [record["verb"] for record in records] == ["approve", "confirm", "delete"]
    explained = system.cli("explain", "shoots/approved", "-n", namespace).stdout
    assert "deleted" in explained
    assert "shoot.stale" in explained


@pytest.mark.parametrize("rescue", ["a label", "a keep mark", "a new rule", "a new time"])
def test_an_approval_is_for_one_rule_and_one_deadline(system, admin, namespace, rule, plant, sweep, client, rescue):
    rescued = plant("rescued", labels={"doomed": "rescued"})
    control = plant("control", labels={"doomed": "control"})
    rescued_rule = rule(selector="doomed=rescued", approval=True)
    control_rule = rule(name="unchanged", selector="doomed=control", approval=True)
    system.serve(rules=[rescued_rule, control_rule])
    sweep()
    system.cli("pause")  # So that the two approvals are given, but not yet used.
    assert system.cli("approve", "cm/rescued", "cm/control", "-n", namespace).status == 0
    system.rest()

    # After each of these, the object is due again, but not by the decision that was approved.
    if rescue == "a label":
        for value in (None, "rescued"):
            admin.patch(rescued, {"metadata": {"labels": {"doomed": value}}})
            sweep()
    elif rescue == "a keep mark":
        for value in ("true", None):
            admin.annotate(rescued, {KEEP: value})
            sweep()
    elif rescue == "a new rule":
        system.serve(rules=[rescued_rule | {"name": "another"}, control_rule])
    else:
        system.serve(rules=[rescued_rule | {"after": "1m"}, control_rule])
    system.skip(2 * MINUTE)
    system.cli("resume")

    wait_for(lambda: not admin.get(control), "the approval that stands to be used")
    assert outcomes(sweep()) == {"rescued": "held"}
    assert [waiting.name for waiting in client.approvals()] == ["rescued"]
    client.approve("cm", "rescued", namespace=namespace)
    wait_for(lambda: not admin.get(rescued), "the new approval to be used")
