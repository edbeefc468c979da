"""A release with delete hooks goes only as its rule says. No kubelet runs here, so each test ends the hooks' Jobs."""

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY, MINUTE
from deadhead.kube.objects import CONFIG_MAP, terminating
from deadhead.ledger.queue.job import State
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


def hook_runs(system):
    return [record.name for record in system.audit() if record.verb == "run-hook"]


def test_a_hook_runs_again_after_a_postponement(system, admin, namespace, helm, rule, started, expire):
    helm.deploy("shop", config_map(), hook(job("dump"), "pre-delete"))
    system.serve(rules=[rule(hooks="run")])
    event = expire()
    running = started("dump")
    assert system.cli("postpone", "release/shop", "-n", namespace, "--for", "2m").status == 0
    end_job(admin, running)
    assert outcomes(system.settled(event)) == {"shop": "kept"}
    system.rest()

    system.skip(3 * MINUTE)

    wait_for(lambda: len(hook_runs(system)) == 2 or not helm.releases(), "a second dump, or the uninstall")
    assert helm.releases() == ["shop"]


def test_releases_whose_hooks_have_one_name_take_turns(system, admin, namespace, helm, rule, started):
    for name in ("a", "b"):
        helm.deploy(name, config_map(), hook(job("cleanup"), "pre-delete"))
    system.serve(rules=[rule(hooks="run")])
    event = system.send("object.expire", namespace=namespace, params={"kind": "Release"})
    first = started("cleanup")

    def one_waits_for_the_other():
        return any(
            "an earlier Job" in waiting.summary.problem for waiting in system.ledger.jobs.in_states(State.WAITING)
        )

    wait_for(one_waits_for_the_other, "the second release")
    end_job(admin, first)
    wait_for(lambda: started("cleanup")["metadata"]["uid"] != first["metadata"]["uid"], "the second hook")
    end_job(admin, started("cleanup"))

    assert outcomes(system.settled(event)) == {"a": "deleted", "b": "deleted"}
    assert system.ledger.limits.spent("objects", DAY) == 2


@pytest.mark.parametrize("fault", [{"mode": "dry-run"}, {"when": "object.metadata.labels.tier == 'db'"}])
def test_a_rule_that_cannot_run_its_hooks_lets_no_other_skip_them(system, helm, rule, sweep, fault):
    helm.deploy("shop", config_map(), hook(config_map("dump"), "pre-delete"))
    system.serve(rules=[rule(hooks="skip"), rule(name="dumps", hooks="run", after="30d", **fault)])

    [result] = sweep().results

    assert (result.outcome, result.cause) == ("blocked", "helm-hooks")


def test_a_closed_preview_goes_once_its_slow_hook_has_succeeded(system, admin, namespace, helm, rule, started, later):
    helm.deploy("shop", config_map(), hook(job("after"), "post-delete"))
    system.serve(rules=[rule(hooks="run", after="3d", allowEarly=True)])
    event = system.send("object.expire", namespace=namespace, name="shop", params={"kind": "Release", "now": True})
    running = started("after")

    system.skip(6 * MINUTE)

    [result] = system.settled(event).results
    assert result.outcome == "failed"
    assert "waited over 5m for its post-delete hook Job after" in result.reason
    end_job(admin, running)
    later(2 * MINUTE)
    assert helm.releases() == []


def test_the_wait_for_an_earlier_hooks_object_has_a_limit(system, admin, namespace, helm, rule, expire):
    helm.deploy("shop", config_map(), hook(config_map("both", finalizers=["example.com/x"]), "post-install,pre-delete"))
    system.serve(rules=[rule(hooks="run")])
    event = expire()
    wait_for(lambda: terminating(admin.cluster.get(CONFIG_MAP, namespace, "both")), "its deletion")

    system.skip(6 * MINUTE)

    assert outcomes(system.settled(event)) == {"shop": "failed"}
