"""Where several rules, TTLs or names apply to one object, the strictest safeguard wins."""

import time

import pytest
import yaml

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, HOUR, format_time
from deadhead.kube.objects import CONFIG_MAP
from deadhead.sandbox.garden import plant_shoot
from tests.chains.safety.objects import EXPIRED
from tests.harness import outcomes

CAREFUL = {"labels": {"careful": "yes"}}


def safeguards():
    """Return each of a rule's safeguards with a value that holds a deletion: for a day, until approved, or for good."""
    freeze = {"from": "2020-01-01", "until": format_time(time.time() + DAY)}
    return {"approval": True, "schedule": {"freezes": [freeze]}, "warnFor": "1d", "budget": 0}


@pytest.mark.parametrize("safeguard", safeguards())
@pytest.mark.parametrize("beside", ["an earlier rule", "a later rule", "a TTL"])
@pytest.mark.parametrize("after", ["0s", "1w"])
def test_an_object_goes_at_the_earliest_time_under_the_safeguards_of_all(
    system, admin, namespace, rule, plant, sweep, later, ttl, safeguard, beside, after
):
    guarded = plant("guarded", annotations=EXPIRED, **CAREFUL)
    control = plant("control", annotations=EXPIRED)
    careful = rule(name="careful", selector="careful", after=after, **{safeguard: safeguards()[safeguard]})
    sections = {
        "an earlier rule": {"rules": [rule(), careful]},
        "a later rule": {"rules": [careful, rule()]},
        "a TTL": {"rules": [careful], "ttl": ttl},
    }[beside]
    system.serve(**sections)

    sweep()
    later(HOUR)

    assert admin.get(guarded)
    assert not admin.get(control)

    if safeguard == "approval":
        assert system.cli("approve", "cm/guarded", "-n", namespace).status == 0
    if safeguard != "budget":
        later(DAY)
        wait_for(lambda: not admin.get(guarded), "the object to go long before the careful rule's own time")


def test_a_shoot_is_under_the_safeguards_of_every_rule_that_matches(system, admin, namespace):
    plant_shoot(admin, namespace, "guarded", **CAREFUL)
    plant_shoot(admin, namespace, "control")
    rules = [{"name": "any", "maxAge": "1ms"}, {"name": "careful", "selector": "careful", "approval": True}]
    system.serve(shoots={"namespaces": [namespace], "maxAge": "1w", "rules": rules})

    assert outcomes(system.do("shoot.retire")) == {"guarded": "held", "control": "deleted"}


@pytest.mark.parametrize("with_the_ttl_section", [True, False])
def test_a_ttl_of_forever_keeps_an_object_from_every_rule(system, rule, plant, sweep, ttl, with_the_ttl_section):
    plant("forever", annotations={"janitor/ttl": "forever"})
    plant("control")
    sections = {"ttl": ttl} if with_the_ttl_section else {}
    system.serve(rules=[rule()], **sections)

    assert outcomes(sweep()) == {"forever": "kept", "control": "deleted"}


class TestOneClusterUnderTwoNames:
    """`prod` is `default` at another address. `other` is really another cluster, and has the control object."""

    @pytest.fixture
    def serve(self, system, proxy, managed_plane, namespace, ttl, make):
        """Give a function that starts a worker for the three names. Its first argument adds to `prod`'s entry."""
        make("a", annotations=EXPIRED)
        make("b", annotations=EXPIRED)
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
        """Give a function that sends `object.expire` under one cluster name, and returns the outcomes."""

        def expire(cluster, **fields):
            return outcomes(system.do("object.expire", cluster=cluster, namespace=namespace, **fields))

        return expire

    def test_a_dry_run_under_one_holds_the_other(self, serve, expire, system):
        serve(prod={"mode": "dry-run"})

        assert expire("default") == {"a": "would-delete", "b": "would-delete"}
        assert expire("other") == {"control": "deleted"}
        assert "deleted" not in system.cli("run", "--cluster", "default", "-o", "json").outcomes.values()

    def test_a_pause_under_one_holds_the_other(self, serve, expire, system, admin, namespace):
        serve()
        system.cli("pause", "--cluster", "prod")

        assert expire("default") == {"a": "held", "b": "held"}
        assert expire("other") == {"control": "deleted"}
        system.cli("resume", "--cluster", "prod")
        wait_for(lambda: not admin.names(CONFIG_MAP, namespace), "the resume to reach both names")

    def test_a_freeze_under_one_holds_the_other(self, serve, expire):
        serve(prod={"schedule": safeguards()["schedule"]})

        assert expire("default") == {"a": "held", "b": "held"}
        assert expire("other") == {"control": "deleted"}

    def test_both_share_one_budget(self, serve, expire):
        serve(budget={"perCluster": {"objects": 1}})

        assert expire("prod", name="a", params={"kind": "cm"}) == {"a": "deleted"}
        assert expire("default") == {"b": "held"}
        assert expire("other") == {"control": "deleted"}


def test_every_ttl_that_is_endless_or_unreadable_keeps_an_object_from_the_rules(system, rule, plant, ttl, sweep):
    spare_prod = {
        "id": "prod",
        "resources": ["configmaps"],
        "jmespath": "metadata.labels.env == 'prod'",
        "ttl": "forever",
    }
    (system.folder / "rules.yaml").write_text(yaml.safe_dump({"rules": [spare_prod]}))
    plant("by-the-file", labels={"env": "prod"})
    for name, value in (("endless", "forever"), ("unreadable", "90 days")):
        plant(name, annotations={"janitor/ttl": value, "janitor/expires": "2999-01-01"})
    # A date that has passed is the one thing that counts beside `forever`.
    plant("dated", annotations={"janitor/ttl": "forever"} | EXPIRED)
    plant("control")
    system.serve(rules=[rule()], ttl=ttl | {"rulesFile": "rules.yaml"})

    kept = dict.fromkeys(("by-the-file", "endless", "unreadable"), "kept")
    assert outcomes(sweep()) == kept | {"dated": "deleted", "control": "deleted"}


@pytest.mark.parametrize(
    "safeguard", [{"budget": 0}, {"schedule": {"freezes": [{"from": "2020-01-01", "until": "2999-01-01"}]}}]
)
def test_one_rules_hold_is_not_that_of_the_other_objects_in_its_batch(system, rule, plant, ttl, sweep, safeguard):
    plant("a-held", labels={"careful": "yes"}, annotations=EXPIRED)
    others = [f"other-{number}" for number in range(8)]
    for name in others:
        plant(name, annotations=EXPIRED)
    system.serve(ttl=ttl, rules=[rule(selector="careful", **safeguard)])

    assert outcomes(sweep()) == {"a-held": "held"} | dict.fromkeys(others, "deleted")
