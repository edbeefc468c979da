"""A stale shoot is warned and hibernated before it is deleted, and its owner can stop that in several ways."""

import time

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time
from deadhead.features.shoots.stages import WARNED_AT, WOKEN_AT, is_hibernated
from deadhead.kube.mark_keys import HIBERNATED_AT, KEEP, KEEP_UNTIL
from deadhead.kube.objects import EVENT, SHOOT, annotations
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import CLOSE_CONNECTION
from tests.harness import outcomes


def test_staged_retirement_and_each_way_to_stop_it(system, admin, namespace, stale_shoots):
    names = ("doomed", "woken", "kept", "labelled", "extended", "cancelled")
    shoots = {name: plant_shoot(admin, namespace, name) for name in names}
    # Its owner has hibernated this one, so Deadhead must not wake it when it takes back its own marks.
    shoots["asleep"] = plant_shoot(admin, namespace, "asleep", {"hibernation": {"enabled": True}})
    system.serve(shoots=stale_shoots | {"warnFor": "1h", "hibernateFor": "30m"})
    system.watcher()

    def marks(name):
        return annotations(admin.get(shoots[name]))

    # Every shoot is warned, and an hour later hibernated.
    wait_for(lambda: len(list(system.ledger.objects.listed({"state": ["warned"]}))) == len(shoots), "the warnings")
    system.skip(HOUR + 2)
    wait_for(lambda: all(HIBERNATED_AT in marks(name) for name in shoots), "the hibernation")
    for name, shoot in shoots.items():
        assert WARNED_AT in marks(name)
        assert is_hibernated(admin.get(shoot))

    # All but one are rescued.
    tomorrow = format_time(time.time() + DAY)
    admin.patch(shoots["woken"], {"spec": {"hibernation": {"enabled": False}}})
    admin.annotate(shoots["kept"], {KEEP: "true"})
    admin.annotate(shoots["asleep"], {KEEP: "true"})
    admin.annotate(shoots["extended"], {KEEP_UNTIL: tomorrow})
    admin.patch(shoots["labelled"], {"metadata": {"labels": {"owner.do-not-delete": "true"}}})
    job_id = system.do("shoot.retire", namespace=namespace, name="cancelled").job
    assert system.cli("cancel", job_id).status == 0
    wait_for(lambda: [name for name in shoots if HIBERNATED_AT in marks(name)] == ["doomed"], "our marks to go")

    # The hibernation runs its time.
    system.skip(30 * MINUTE + 2)
    wait_for(lambda: not admin.get(shoots["doomed"]), "the deletion")
    system.rest()

    assert marks("woken").keys() == {WOKEN_AT}
    assert {name: marks(name) for name in ("kept", "asleep", "labelled", "extended", "cancelled")} == {
        "kept": {KEEP: "true"},
        "asleep": {KEEP: "true"},
        "labelled": {},
        "extended": {KEEP_UNTIL: tomorrow},
        "cancelled": {},
    }
    remaining = admin.cluster.list(SHOOT, namespace)
    assert [shoot["metadata"]["name"] for shoot in remaining if is_hibernated(shoot)] == ["asleep"]
    posted = [event for event in admin.cluster.list(EVENT, namespace) if event["involvedObject"]["name"] == "doomed"]
    assert sorted(event["reason"] for event in posted) == ["RetirementHibernation", "RetirementScheduled"]
    # That is the extension's day, less the half hour that has passed since.
    assert "that changes in 23h29m" in system.cli("explain", "shoot/extended", "-n", namespace).stdout


def test_a_warning_whose_answer_is_lost_is_posted_and_no_sender_skips_it(system, admin, namespace, proxy, stale_shoots):
    shoot = plant_shoot(admin, namespace, "dev-1")

    def lose_the_reply_to_each_patch(request):
        if request.method != "PATCH":
            return None
        proxy.forward(request)
        return CLOSE_CONNECTION

    proxy.intercept = lose_the_reply_to_each_patch
    system.serve(shoots=stale_shoots | {"warnFor": "1h"}, via=proxy)

    # The sender asks for the deletion at once, which a policy without `allowEarly` does not permit.
    uid = shoot["metadata"]["uid"]
    status = system.do("shoot.retire", namespace=namespace, name="dev-1", uid=uid, params={"now": True})

    assert outcomes(status) == {"dev-1": "kept"}
    assert WARNED_AT in annotations(admin.get(shoot))
    [posted] = wait_for(lambda: list(admin.cluster.list(EVENT, namespace)), "the warning")
    assert "to be deleted at" in posted["message"]
