"""`deadhead plan --against` shows what a change to the policy does, and never takes doubt for no change."""

import itertools
import time

import pytest

from deadhead.base.times import DAY, format_time, parse_time
from deadhead.sandbox.admin import EVICTED
from tests.helm import config_map
from tests.proxy import status_reply

IDLE = "object.data.state == 'idle'"


def changes(command):
    assert command.json["errors"] == []
    return {result["name"]: result["change"] for result in command.json["results"]}


def test_each_kind_of_change_is_named_and_nothing_else_is_shown(rule, plant, against):
    def rules(**after_by_name):
        return {"rules": [rule(name=name, selector=f"is={name}", after=after) for name, after in after_by_name.items()]}

    for name in ("added", "removed", "earlier", "later", "same"):
        plant(name, labels={"is": name})
    old = rules(removed="7d", earlier="7d", later="7d", same="7d")
    new = rules(added="7d", earlier="3d", later="9d", same="7d")

    command = against(old, new)

    assert command.status == 0
    assert changes(command) == {name: name for name in ("added", "removed", "earlier", "later")}
    results = {result["name"]: result for result in command.json["results"]}
    assert parse_time(results["earlier"]["before"]["due"]) - parse_time(results["earlier"]["due"]) == 4 * DAY
    assert results["earlier"]["differences"] == ["4d earlier"]
    assert (results["removed"]["due"], results["added"]["before"]) == (None, None)
    assert "1 added, 1 earlier, 1 later, 1 removed." in against(old, new, output="table").stdout

    ahead = against(old, new, "--at", "+5d")
    assert changes(ahead) == changes(command)
    assert ahead.outcomes == {"added": "kept", "earlier": "would-delete", "later": "kept", "removed": "kept"}


def test_an_unchanged_rule_shows_nothing_while_time_passes_and_objects_come(system, proxy, rule, plant, against):
    numbers = itertools.count()

    def let_the_world_move_on(request):
        if request.path.endswith("/configmaps"):
            plant(f"late-{next(numbers)}")
        system.skip(2)

    plant()
    proxy.intercept = let_the_world_move_on
    rules = [rule(when=IDLE, after="1d", warnFor="2d"), rule(name="other", after="9d")]

    command = against({"via": proxy, "rules": rules}, {"via": proxy, "rules": rules[::-1]}, output="table")

    assert (command.status, command.stdout) == (0, "No change: every present object goes or stays as before.\n")


def test_a_running_clock_counts_on_both_sides_unless_the_rule_selects_differently(
    system, rule, plant, sweep, later, against
):
    plant()
    old = {"rules": [rule(when=IDLE, after="7d")]}
    system.serve(**old)
    sweep()
    later(5 * DAY)
    system.stop_workers()

    assert changes(against(old, {"rules": [rule(name="renamed", when=IDLE, after="7d")]})) == {}
    assert changes(against(old, {"rules": [rule(when=f"{IDLE} && true", after="7d")]})) == {"a": "later"}


@pytest.mark.parametrize(
    ("careful", "change", "words", "opposite", "key"),
    [
        ({"mode": "dry-run"}, "added", "from dry run to enforcing", "removed", "rules.r.mode"),
        ({"approval": True}, "earlier", "no longer needs approval", "later", "rules.r.approval"),
    ],
)
@pytest.mark.parametrize("after", ["0s", "7d"])
def test_a_lost_safeguard_is_a_change(rule, plant, against, after, careful, change, words, opposite, key):
    plant()
    with_it = {"rules": [rule(after=after, **careful)]}
    without_it = {"rules": [rule(after=after)]}

    command = against(with_it, without_it)

    [result] = command.json["results"]
    assert (result["change"], result["differences"]) == (change, [words])
    assert [safeguard["key"] for safeguard in command.json["safeguards"]] == [key]
    assert changes(against(without_it, with_it)) == {"a": opposite}


def test_safeguards_are_listed_even_if_no_object_is_affected(rule, against):
    old = {"mode": "dry-run", "rules": [rule(warnFor="2d"), rule(name="gone", approval=True)]}
    new = {"rules": [rule()], "budget": {"objects": 9000}, "protect": {"allowKinds": ["Namespace"]}}

    assert [tuple(change.values()) for change in against(old, new).json["safeguards"]] == [
        ("mode", "dry-run", "enforce"),
        ("protect.allowKinds", "[]", '["Namespace"]'),
        ("budget.objects", "500", "9000"),
        ("rules.r.warnFor", "2d", "0s"),
        ("rules.gone", "mode: dry-run, approval: true", "absent"),
    ]
    assert "No change" not in against(old, new, output="table").stdout


def test_a_change_that_shows_only_later_is_found_today(rule, plant, against):
    def from_day(day):
        return {"rules": [rule(when=f"now > timestamp('{format_time(today + day * DAY)}')")]}

    today = time.time()
    plant()

    [result] = against(from_day(20), from_day(10)).json["results"]

    assert (result["change"], result["outcome"], result["differences"]) == ("earlier", "kept", ["10d earlier"])


def test_an_object_that_another_feature_still_deletes_is_no_change(admin, namespace, rule, against):
    admin.pod(namespace, "evicted", EVICTED)
    admin.pod(namespace, "running")

    command = against({"pods": {}, "rules": [rule(kinds=["pods"])]}, {"pods": {}})

    assert changes(command) == {"running": "removed"}


def test_a_cluster_that_only_one_policy_has_is_a_change_and_can_be_selected(rule, plant, against):
    plant()
    old = {"rules": [rule()]}
    new = {"clusters": {"default": {}, "edge": {}}, "rules": [rule(clusters=["default", "edge"])]}

    [result] = against(old, new).json["results"]

    assert (result["cluster"], result["change"]) == ("edge", "added")
    assert changes(against(new, old, "--cluster", "edge")) == {"a": "removed"}
    assert changes(against(old, new, "--cluster", "default")) == {}
    assert against(old, new, "--cluster", "nowhere").status == 2


@pytest.mark.parametrize("output", ["table", "markdown"])
@pytest.mark.parametrize("fault", ["list", "old cluster", "new cluster", "old kind"])
def test_an_incomplete_comparison_never_reads_as_no_change(proxy, rule, plant, against, fault, output):
    plant()
    old = {"via": proxy, "rules": [rule()]}
    new = dict(old)
    unreachable = {"clusters": {"default": {"kubeconfig": "missing.yaml"}}}
    if fault == "list":
        proxy.intercept = lambda request: status_reply(403) if request.path.endswith("/configmaps") else None
    elif fault == "old kind":
        old["rules"] = [rule(), rule(name="other", kinds=["nosuchkinds"])]
    else:
        (old if fault == "old cluster" else new).update(unreachable)

    command = against(old, new, output=output)

    assert command.status == 1
    assert "incomplete" in command.stdout
    assert "No change" not in command.stdout
    assert ("under the old policy" in command.stderr) == fault.startswith("old")


def test_missing_evidence_is_no_proof_that_nothing_changes(proxy, rule, plant, against):
    plant()
    proxy.intercept = lambda request: status_reply(403) if request.path.endswith("/secrets") else None
    strict = {"via": proxy, "rules": [rule(after="1d")]}
    lenient = strict | {"protect": {"ignoreUnlistable": ["secrets"]}}

    command = against(strict, strict)

    assert (command.status, changes(command)) == (3, {})
    assert [result["cause"] for result in command.json["blocked"]] == ["forbidden:secrets"]
    assert "No change" not in against(strict, strict, output="markdown").stdout
    assert changes(against(strict, lenient)) == {"a": "added"}


def test_an_old_policy_that_cannot_be_read_is_refused(system):
    system.policy(pods={})

    command = system.cli("plan", "--against", "missing.yaml")

    assert (command.status, command.stdout) == (2, "")
    assert "missing.yaml" in command.stderr


def test_a_helm_release_is_compared_like_any_object(helm, rule, against):
    def idle_for(after):
        return {"rules": [rule(kinds=["releases.helm.sh"], idle=True, after=after)]}

    helm.deploy("shop", config_map())

    assert changes(against(idle_for("7d"), idle_for("7d"))) == {}
    [result] = against(idle_for("7d"), idle_for("3d"), "--at", "+5d").json["results"]
    assert (result["kind"], result["outcome"], result["differences"]) == ("Release", "would-delete", ["4d earlier"])
    assert result["dependents"]["ConfigMap"] == 1
