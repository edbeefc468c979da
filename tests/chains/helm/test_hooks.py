"""A release with delete hooks goes only as its rule says. No kubelet runs here, so each test ends the hooks' Jobs."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import MINUTE
from deadhead.kube.objects import CONFIG_MAP
from tests.harness import outcomes
from tests.helm import JOB, cluster_role, config_map, end_job, hook, job


@pytest.fixture
def started(admin, namespace):
    """Give a function that waits until a hook's Job exists, and returns it."""
    return lambda name: wait_for(lambda: admin.cluster.get(JOB, namespace, name), f"the hook {name}")


@pytest.fixture
def expire(system, namespace):
    return lambda: system.send("object.expire", namespace=namespace, name="shop", params={"kind": "Release"})


def test_hooks_block_a_release_until_its_rule_says_what_to_do(system, admin, namespace, helm, rule, sweep):
    helm.deploy("shop", config_map(), hook(job("dump"), "pre-delete"))
    helm.deploy("control", config_map(), hook(config_map("on-install"), "pre-install"))
    system.serve(rules=[rule()])

    status = sweep()

    assert outcomes(status) == {"shop": "blocked", "control": "deleted"}
    assert any("`hooks: run` or `hooks: skip`" in result.reason for result in status.results)
    system.serve(rules=[rule(hooks="skip")])
    system.rest()
    assert helm.releases() == admin.names(JOB, namespace) == []


def test_hooks_run_by_weight_around_the_objects(system, admin, namespace, helm, rule, started, expire):
    first = hook(job("z-first"), "pre-delete", "hook-succeeded", weight=-1)
    helm.deploy("shop", config_map(), first, hook(job("a-second"), "pre-delete"), hook(job("after"), "post-delete"))
    system.serve(rules=[rule(hooks="run")])

    event = expire()

    running = started("z-first")
    assert admin.names(JOB, namespace) == ["z-first"]
    end_job(admin, running)
    running = started("a-second")
    assert admin.names(CONFIG_MAP, namespace) == ["shop"]
    end_job(admin, running)
    running = started("after")
    assert (admin.names(CONFIG_MAP, namespace), helm.releases()) == ([], ["shop"])
    end_job(admin, running)
    assert outcomes(system.settled(event)) == {"shop": "deleted"}
    assert admin.names(JOB, namespace) == ["a-second", "after"]
    assert [record.name for record in system.audit() if record.verb == "run-hook"] == ["z-first", "a-second", "after"]

    # The backup was made anew after the ConfigMap had gone, and has it all the same.
    system.cli("restore", "release/shop", "-n", namespace)
    assert admin.names(CONFIG_MAP, namespace) == helm.releases() == ["shop"]


def test_a_failed_hook_stops_the_uninstall_until_it_succeeds(system, admin, namespace, helm, rule, started, expire):
    helm.deploy("shop", config_map(), hook(job("dump"), "pre-delete", "hook-failed"))
    system.serve(rules=[rule(hooks="run")])
    event = expire()

    end_job(admin, started("dump"), succeeded=False)

    [result] = system.settled(event).results
    assert result.outcome == "failed"
    assert "its pre-delete hook Job dump has failed" in result.reason
    assert (admin.names(CONFIG_MAP, namespace), admin.names(JOB, namespace)) == (["shop"], [])
    system.skip(MINUTE)
    end_job(admin, started("dump"))
    wait_for(lambda: not helm.releases(), "the uninstall")


@pytest.mark.parametrize("outside", [cluster_role(), config_map(namespace="default")], ids=["cluster", "namespace"])
def test_no_hook_runs_outside_the_releases_namespace(system, helm, rule, sweep, outside):
    helm.deploy("shop", config_map(), hook(outside, "post-delete"))
    system.serve(rules=[rule(hooks="run")])

    [result] = sweep().results

    assert (result.outcome, result.cause) == ("blocked", "helm-hooks-refused")
    assert not system.audit()


def test_a_hook_replaces_only_what_an_earlier_hook_has_left(system, admin, namespace, helm, rule, plant, sweep):
    helm.deploy("again", hook(config_map("both"), "post-install,pre-delete"), config_map())
    helm.deploy("greedy", hook(config_map("precious"), "pre-delete"), config_map())
    left_by_helm = admin.cluster.get(CONFIG_MAP, namespace, "both")
    precious = plant("precious")
    system.serve(rules=[rule(hooks="run")])

    assert outcomes(sweep()) == {"again": "deleted", "greedy": "failed"}

    assert admin.get(precious) == precious
    assert admin.cluster.get(CONFIG_MAP, namespace, "both")["metadata"]["uid"] != left_by_helm["metadata"]["uid"]


def test_an_upgrade_or_a_keep_mark_during_a_hook_saves_the_release(system, admin, namespace, helm, rule, started):
    for name in ("upgraded", "marked"):
        helm.deploy(name, config_map(), hook(job(), "pre-delete"))
    system.serve(rules=[rule(hooks="run", when="object.revision == 1")])
    event = system.send("object.expire", namespace=namespace, params={"kind": "Release"})
    running = [started("upgraded"), started("marked")]

    helm.deploy("upgraded")
    admin.annotate(admin.cluster.get(CONFIG_MAP, namespace, "marked"), {"deadhead.io/keep": "true"})
    for hook_job in running:
        end_job(admin, hook_job)

    assert outcomes(system.settled(event)) == {"upgraded": "replaced", "marked": "kept"}
    assert admin.names(CONFIG_MAP, namespace) == helm.releases() == ["marked", "upgraded"]


def test_a_hook_that_the_server_would_refuse_fails_before_anything_goes(system, admin, namespace, helm, rule, sweep):
    invalid = job("after")
    invalid["spec"]["template"]["spec"] = {"containers": []}
    helm.deploy("shop", config_map(), hook(invalid, "post-delete"))
    system.serve(rules=[rule(hooks="run")])

    [result] = sweep().results

    assert result.outcome == "failed"
    assert "its post-delete hook Job after cannot be created" in result.reason
    assert admin.names(CONFIG_MAP, namespace) == helm.releases() == ["shop"]
