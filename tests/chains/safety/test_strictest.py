"""Where several rules, TTLs or names apply to one object, the strictest safeguard wins."""

import time

import pytest
import yaml

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, MINUTE, format_time
from deadhead.kube.objects import CONFIG_MAP, SHOOT
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply
from tests.chains.safety.objects import EXPIRED, by_name
from tests.harness import outcomes
from tests.receivers import OWNERS

CAREFUL = {"labels": {"careful": "yes"}}


def safeguards():
    freeze = {"from": "2020-01-01", "until": format_time(time.time() + DAY)}
    return {"approval": True, "schedule": {"freezes": [freeze]}, "warnFor": "1d", "budget": 0}


@pytest.mark.parametrize("safeguard", safeguards())
@pytest.mark.parametrize("beside", ["an earlier rule", "a later rule", "a TTL"])
@pytest.mark.parametrize("after", ["0s", "1w"])
def test_an_object_goes_at_the_earliest_time_under_the_safeguards_of_all(
    system, admin, namespace, rule, plant, sweep, later, ttl, safeguard, beside, after
):
    guarded, control = plant("guarded", annotations=EXPIRED, **CAREFUL), plant("control", annotations=EXPIRED)
    careful = rule(name="careful", selector="careful", after=after, **{safeguard: safeguards()[safeguard]})
    sections = {
        "an earlier rule": {"rules": [rule(), careful]},
        "a later rule": {"rules": [careful, rule()]},
        "a TTL": {"rules": [careful], "ttl": ttl},
    }[beside]
    system.serve(**sections)

    sweep(), later(HOUR)

    assert admin.get(guarded) and not admin.get(control)
    if safeguard == "approval":
        assert system.cli("approve", "cm/guarded", "-n", namespace).status == 0
    if safeguard != "budget":
        later(DAY)
        wait_for(lambda: not admin.get(guarded), "it to go long before the careful rule's own time")


def test_a_shoot_is_under_the_safeguards_of_every_rule_that_matches(system, admin, namespace):
    plant_shoot(admin, namespace, "guarded", **CAREFUL), plant_shoot(admin, namespace, "control")
    rules = [{"name": "any", "maxAge": "1ms"}, {"name": "careful", "selector": "careful", "approval": True}]
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1w", "rules": rules})

    assert outcomes(system.do("shoot.retire")) == {"guarded": "held", "control": "deleted"}


@pytest.mark.parametrize("with_the_ttl_section", [True, False])
def test_a_ttl_of_forever_keeps_an_object_from_every_rule(system, rule, plant, sweep, ttl, with_the_ttl_section):
    plant("forever", annotations={"janitor/ttl": "forever"}), plant("control")
    system.serve(rules=[rule()], **({"ttl": ttl} if with_the_ttl_section else {}))

    assert outcomes(sweep()) == {"forever": "kept", "control": "deleted"}


@pytest.mark.parametrize("change", ["relabelled", "shortened", "dropped"])
def test_a_time_that_was_announced_is_not_brought_forward(system, admin, rule, plant, sweep, later, change):
    obj = plant(**CAREFUL)
    hasty = rule(name="hasty", selector="!careful")
    system.serve(rules=[rule(selector="careful", warnFor="1d"), hasty])
    sweep(), later(HOUR)

    if change == "relabelled":
        admin.patch(obj, {"metadata": {"labels": {"careful": None}}})
    else:
        system.serve(rules=[rule(selector="careful", warnFor="1s" if change == "shortened" else "0s"), hasty])
    control = plant("control")
    sweep(), later(22 * HOUR), sweep()

    assert admin.get(obj) and not admin.get(control)
    later(HOUR + MINUTE)
    assert not admin.get(obj)


def test_a_shoots_announced_time_is_not_brought_forward(system, admin, namespace, later):
    plant_shoot(admin, namespace, "warned")
    shoots = {"namespaces": [namespace], "maxAge": "1ms"}
    system.serve(shoots=shoots | {"warnFor": "1d"})
    system.do("shoot.retire")
    plant_shoot(admin, namespace, "control")
    system.serve(shoots=shoots)

    system.do("shoot.retire"), later(23 * HOUR)

    assert admin.names(SHOOT, namespace) == ["warned"]
    later(HOUR + MINUTE)
    assert not admin.names(SHOOT, namespace)


def test_an_object_with_no_owner_waits_until_a_route_has_its_warning(system, admin, hooks, rule, plant, sweep, later):
    ownerless, control = plant("ownerless"), plant("control", labels={"team": "shop"})
    hooks.replies["all"] = Reply(503)
    routes = [hooks.route("all"), hooks.route("shop", owners=["shop"])]
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes})
    sweep(), hooks.awaited("shop", "warned")
    system.skip(HOUR + MINUTE)

    wait_for(lambda: not admin.get(control), "the control to go")
    assert admin.get(ownerless)
    assert "its warning has not been delivered" in by_name(sweep())["ownerless"].reason
    hooks.replies.clear()
    wait_for(lambda: system.skip(MINUTE) or time.sleep(0.2) or hooks.notices("all", "warned"), "a later try")
    later(45 * MINUTE)
    assert admin.get(ownerless)
    later(16 * MINUTE)
    assert not admin.get(ownerless)


class TestOneClusterUnderTwoNames:
    @pytest.fixture
    def serve(self, system, proxy, managed_plane, namespace, ttl, make):
        """`prod` is `default` at another address. `other` is really another cluster, and has the control object."""
        make("a", annotations=EXPIRED), make("b", annotations=EXPIRED)
        metadata = {"namespace": managed_plane.admin.namespace(namespace), "name": "control", "annotations": EXPIRED}
        managed_plane.admin.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

        def serve(prod=None, **sections):
            clusters = {
                "default": {},
                "prod": {"kubeconfig": str(proxy.kubeconfig), **(prod or {})},
                "other": {"kubeconfig": str(managed_plane.kubeconfig)},
            }
            system.serve(clusters=clusters, ttl=ttl | {"clusters": ["*"]}, **sections)

        return serve

    @pytest.fixture
    def expire(self, system, namespace):
        return lambda cluster, **more: outcomes(
            system.do("object.expire", cluster=cluster, namespace=namespace, **more)
        )

    def test_a_dry_run_under_one_holds_the_other(self, serve, expire, system):
        serve({"mode": "dry-run"})

        assert expire("default") == {"a": "would-delete", "b": "would-delete"}
        assert expire("other") == {"control": "deleted"}
        assert "deleted" not in system.cli("run", "--cluster", "default", "-o", "json").outcomes.values()

    def test_a_pause_under_one_holds_the_other(self, serve, expire, system, admin, namespace):
        serve()
        system.cli("pause", "--cluster", "prod")

        assert expire("default") == {"a": "held", "b": "held"} and expire("other") == {"control": "deleted"}
        system.cli("resume", "--cluster", "prod")
        wait_for(lambda: not admin.names(CONFIG_MAP, namespace), "the resume to reach both names")

    def test_a_freeze_under_one_holds_the_other(self, serve, expire):
        serve({"schedule": safeguards()["schedule"]})

        assert expire("default") == {"a": "held", "b": "held"} and expire("other") == {"control": "deleted"}

    def test_both_share_one_budget(self, serve, expire):
        serve(budget={"perCluster": {"objects": 1}})

        assert expire("prod", name="a", params={"kind": "cm"}) == {"a": "deleted"}
        assert expire("default") == {"b": "held"} and expire("other") == {"control": "deleted"}


def test_an_announced_time_outlasts_the_objects_annotations(system, admin, namespace, rule, plant, sweep, later):
    warned = plant("warned", labels={"careful": "yes"})
    system.serve(rules=[rule(selector="careful", warnFor="1d"), rule(name="hasty", selector="!careful")])
    sweep(), later(HOUR)

    bare = {"metadata": {"namespace": namespace, "name": "warned"}}
    admin.transport.request("PUT", admin.resource_of(warned).path_of(warned), body=bare)
    plant("control")

    assert outcomes(sweep()) == {"warned": "kept", "control": "deleted"}
    later(24 * HOUR)
    assert not admin.get(warned)


def test_every_ttl_that_is_endless_or_unreadable_keeps_an_object_from_the_rules(system, rule, plant, ttl, sweep):
    spares = {"id": "prod", "resources": ["configmaps"], "jmespath": "metadata.labels.env == 'prod'", "ttl": "forever"}
    (system.folder / "rules.yaml").write_text(yaml.safe_dump({"rules": [spares]}))
    plant("by-the-file", labels={"env": "prod"})
    for name, value in (("endless", "forever"), ("unreadable", "90 days")):
        plant(name, annotations={"janitor/ttl": value, "janitor/expires": "2999-01-01"})
    plant("dated", annotations={"janitor/ttl": "forever"} | EXPIRED), plant("control")
    system.serve(rules=[rule()], ttl=ttl | {"rulesFile": "rules.yaml"})

    kept = dict.fromkeys(("by-the-file", "endless", "unreadable"), "kept")
    assert outcomes(sweep()) == kept | {"dated": "deleted", "control": "deleted"}


@pytest.mark.parametrize(
    "safeguard", [{"budget": 0}, {"schedule": {"freezes": [{"from": "2020-01-01", "until": "2999-01-01"}]}}]
)
def test_one_rules_hold_is_not_that_of_the_other_objects_in_its_batch(system, rule, plant, ttl, sweep, safeguard):
    plant("a-held", labels={"careful": "yes"}, annotations=EXPIRED)
    others = [plant(f"other-{number}", annotations=EXPIRED)["metadata"]["name"] for number in range(8)]
    system.serve(ttl=ttl, rules=[rule(selector="careful", **safeguard)])

    assert outcomes(sweep()) == {"a-held": "held"} | dict.fromkeys(others, "deleted")
