"""`deadhead plan` and `deadhead run` as real processes: with regular workers, a temporary one, or the private Redis."""

import os
import stat
import subprocess

import pytest

from deadhead.base.processes import python, wait_for
from deadhead.base.times import HOUR
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.samples import SAMPLES

FAILED = 1
BAD_INPUT = 2
HELD = 3


@pytest.fixture
def all_shoots_stale(namespace):
    """A `shoots` section under which every shoot in the test's namespace is due at once."""
    return {"namespaces": [namespace], "maxAge": "1ms"}


@pytest.fixture
def private_redis_env(tmp_path):
    """The environment of a user who has named no Redis."""
    return {"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path / "state")}


def test_plan_and_a_dry_run_agree_and_write_nothing_even_where_workers_enforce(
    system, plane, admin, namespace, all_shoots_stale
):
    plant_shoot(admin, namespace, "stale")
    plant_shoot(admin, namespace, "owned", labels={"owner.do-not-delete": "true"})
    # The reason holds a terminal escape and Rich markup, both of which must be printed as plain text.
    admin.pod(namespace, "evicted", {"phase": "Failed", "reason": "Evicted \x1b[2J[bold]"})
    other_namespace = admin.namespace(f"{namespace}-theirs")
    plant_shoot(admin, other_namespace, "not-in-the-plan")
    # The worker enforces in both namespaces. The commands get a dry-run policy that covers only one.
    system.policy(shoots=all_shoots_stale | {"namespaces": [namespace, other_namespace]}, pods={})
    system.worker()
    system.policy("dry-run", shoots=all_shoots_stale, pods={})

    plan = system.cli("plan", "-o", "json", env={"DEADHEAD_REDIS_URL": ""})
    dry_run = system.cli("run", "-o", "json")
    plan_as_table = system.cli("plan")

    for command in (plan, dry_run):
        results = [result for result in command.json["results"] if result["namespace"] == namespace]
        outcomes = {result["name"]: result["outcome"] for result in results}
        assert command.status == 0
        assert outcomes == {"stale": "would-delete", "owned": "kept", "evicted": "would-delete"}
        assert "not-in-the-plan" not in command.outcomes
    assert "The running workers have another policy" in dry_run.stderr
    assert "Evicted \\x1b[2J[bold]" in plan_as_table.stdout
    assert not plane.writes(namespace)
    assert not system.audit()
    assert not system.ledger.limits.spent("shoots", HOUR)


def test_run_brings_its_own_redis_and_worker_and_keeps_its_budget_and_audit(
    system, admin, namespace, all_shoots_stale, private_redis_env, tmp_path
):
    for name in ("a", "b", "c"):
        plant_shoot(admin, namespace, name)
    system.policy(shoots=all_shoots_stale, budget={"shoots": 2})

    first = system.cli("run", "-o", "json", env=private_redis_env)
    second = system.cli("run", "-o", "json", env=private_redis_env)

    assert first.status == HELD
    assert sorted(first.outcomes.values()) == ["deleted", "deleted", "held"]
    assert f"Enforcing on cluster default ({admin.cluster.server()}, context " in first.stderr
    assert second.status == HELD
    assert list(second.outcomes.values()) == ["held"]
    assert "local" in second.stderr

    records = system.cli("audit", "-o", "json", env=private_redis_env).json["records"]
    assert len(records) == 4, "a confirmation and a deletion for each of two shoots"
    state_folder = tmp_path / "state" / "deadhead"
    assert stat.S_IMODE(state_folder.stat().st_mode) == 0o700
    assert not (state_folder / "redis.pid").exists(), "the last command has stopped the private Redis"


def test_a_temporary_worker_leaves_other_work_alone_and_a_time_out_is_a_failure(
    system, admin, namespace, all_shoots_stale
):
    # No gardenlet runs, so this shoot never finishes going.
    plant_shoot(admin, namespace, "slow", finalizers=["gardener"])
    admin.pod(namespace, "web", EVICTED)
    system.policy(shoots=all_shoots_stale)
    # A regular worker has just died, so its heartbeat is still there. An event waits for its successor.
    system.worker().kill()
    other_event_id = system.send("pods.collect", namespace=namespace)

    command = system.cli("run", "--timeout", "10s", "-o", "json")

    assert command.status == FAILED
    assert command.outcomes == {"slow": "deleting"}
    assert system.ledger.stream.holds(other_event_id)
    temporary_workers = [worker for worker in system.ledger.processes.workers() if worker.group]
    assert not temporary_workers


def test_a_worker_on_another_cluster_refuses_the_command(system, managed_plane, admin, namespace):
    admin.pod(namespace, "web", EVICTED)
    system.policy(pods={})
    system.worker()

    command = system.cli("run", env={"KUBECONFIG": str(managed_plane.kubeconfig)})

    assert command.status == FAILED
    assert "is not the one that the sender has" in command.stderr
    assert admin.names(POD, namespace) == ["web"]


def test_a_batch_that_one_run_left_behind_does_not_block_the_next(system, admin, namespace):
    pod = admin.pod(namespace, "web", EVICTED)
    system.policy(pods={})
    system.ledger.pauses.add(None, "test", "paused")
    assert system.cli("run").status == HELD
    system.cli("resume")

    system.cli("run", "--timeout", "60s")

    assert not admin.get(pod)


def test_a_command_never_trims_the_audit_log_and_a_regular_worker_does(system):
    system.cli("pause")  # This leaves an audit record, which the policy below keeps for only a millisecond.
    system.policy(pods={}, retention={"audit": "1ms"})

    system.cli("run", "--dry-run")
    assert [record.verb for record in system.audit()] == ["pause"]

    system.worker()
    wait_for(lambda: not system.audit(), "the record to be trimmed")


def test_where_only_commands_run_the_next_one_sees_that_what_was_stuck_has_gone(system, admin, namespace):
    config_map_a, _config_map_b = SAMPLES["object.expire"](system, admin, namespace).plant(
        finalizers=["example.com/hold"]
    )
    system.policy(ttl={"includeNamespaces": [namespace], "includeResources": ["configmaps"], "stuckAfter": "1s"})
    assert system.cli("run", "-o", "json").outcomes == {"a": "stuck", "b": "stuck"}

    admin.patch(config_map_a, {"metadata": {"finalizers": None}})

    assert system.cli("run", "-o", "json").outcomes == {"a": "deleted", "b": "stuck"}
    assert [job["name"] for job in system.cli("jobs", "-o", "json").json["jobs"]] == ["b"]


def test_a_local_pause_holds_local_runs_and_says_how_little_it_pauses(
    system, admin, namespace, all_shoots_stale, private_redis_env
):
    plant_shoot(admin, namespace, "old")
    system.policy(shoots=all_shoots_stale)

    assert "only for this user's" in system.cli("pause", "--local", env=private_redis_env).stdout
    assert system.cli("run", "-o", "json", env=private_redis_env).outcomes == {"old": "held"}

    assert "only for this user's" in system.cli("resume", "--local", env=private_redis_env).stdout
    assert system.cli("run", "-o", "json", env=private_redis_env).outcomes == {"old": "deleted"}


def test_a_local_pause_is_refused_where_another_redis_is_named(system):
    system.policy(pods={})

    assert system.cli("pause", "--local").status == BAD_INPUT
    assert not system.ledger.pauses.reasons()


def test_a_temporary_workers_log_stays_off_a_terminal_and_reaches_a_pipe(system, admin, namespace):
    system.policy(pods={})
    admin.pod(namespace, "first", EVICTED)
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb", buffering=0) as screen_file, os.fdopen(terminal, "wb"):
        subprocess.run(python("producers", "run"), env=os.environ | system.env, stderr=terminal, check=True)
        shown = screen_file.read(2**16).decode()
    admin.pod(namespace, "second", EVICTED)

    piped = system.cli("run")

    assert "Enforcing on" in shown
    assert "audit" not in shown and "worker ready" not in shown
    assert '"event":"audit"' in piped.stderr
