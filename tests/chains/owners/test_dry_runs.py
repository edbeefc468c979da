"""What commands say during a dry run, and after the policy has begun to enforce."""

import pytest

from deadhead.base.times import format_time

KEEP = {"metadata": {"annotations": {"deadhead.io/keep": "true"}}}


def dry_run_rows(system):
    return {row["name"]: row["reason"] for row in system.cli("report", "-o", "json").json["dryRun"]}


def test_the_report_drops_a_dry_runs_verdict_once_a_real_run_has_decided(system, admin, namespace, rule, plant, sweep):
    plant("rejected")
    kept = plant("kept")
    plant("control", labels={"trial": "yes"})
    rules = [rule(selector="!trial", approval=True), rule(name="trial", selector="trial", mode="dry-run")]
    system.serve("dry-run", rules=rules)
    sweep()
    assert dry_run_rows(system).keys() == {"rejected", "kept", "control"}

    admin.patch(kept, KEEP)
    system.serve(rules=rules)
    sweep()
    assert system.cli("reject", "cm/rejected", "-n", namespace, "--reason", "used").status == 0
    system.rest()

    assert dry_run_rows(system).keys() == {"control"}


def test_the_report_follows_what_people_do_during_a_dry_run(system, admin, namespace, rule, plant, sweep):
    objects = {name: plant(name) for name in ("rejected", "kept", "postponed", "control")}
    system.serve("dry-run", rules=[rule()])
    sweep()

    admin.patch(objects["kept"], KEEP)
    next_year = format_time(system.ledger.store.now() + 365 * 86400)
    admin.patch(objects["postponed"], {"metadata": {"annotations": {"deadhead.io/keep-until": next_year}}})
    assert system.cli("reject", "cm/rejected", "-n", namespace, "--reason", "used").status == 0
    sweep()
    system.rest()

    rows = dry_run_rows(system)
    assert rows.keys() == {"kept", "control"}
    assert rows["kept"].startswith("no longer listed as due")
    assert rows["control"].startswith("expired at")


@pytest.mark.parametrize("command", ["run", "submit object.expire --wait", "postpone cm/a --for 1h -n {namespace}"])
def test_a_command_says_that_it_enforces_only_if_the_workers_do(system, namespace, rule, plant, command):
    plant()
    arguments = command.format(namespace=namespace).split()
    system.serve("dry-run", rules=[rule(after="1d")])
    system.policy(rules=[rule(after="1d")])

    stderr = system.cli(*arguments).stderr

    assert "Enforcing" not in stderr
    assert "in the running workers' policy, `mode` is dry-run. To act, restart them" in stderr

    system.serve(rules=[rule(after="1d")])
    stderr = system.cli(*arguments).stderr
    assert "Enforcing on cluster default" in stderr
    assert "Dry run" not in stderr


def test_postpone_and_approve_say_that_the_dry_run_is_why_they_do_nothing(system, namespace, rule, plant, sweep):
    plant()
    system.serve("dry-run", rules=[rule(approval=True)])
    sweep()

    postponed = system.cli("postpone", "cm/a", "-n", namespace, "--for", "1h")
    approved = system.cli("approve", "cm/a", "-n", namespace)

    assert postponed.status == 0
    assert "it is not postponed, as `mode` is dry-run: ask again once the policy enforces" in postponed.stdout
    assert "at the top of the policy" in postponed.stderr
    assert approved.status == 2
    assert "no cm a is waiting for approval: it is only in a dry run" in approved.stderr
