import json
import stat
import tomllib
from pathlib import Path

import pytest

from deadhead.base.processes import free_port, python, wait_for
from deadhead.kube.objects import POD
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from tests.harness import deadhead, outcomes
from tests.proxy import status_reply
from tests.samples import SAMPLES


@pytest.fixture
def stale(namespace):
    return {"namespaces": [namespace], "maxAge": "1ms"}


def test_plan_and_a_dry_run_agree_and_write_nothing_even_where_workers_enforce(system, plane, admin, namespace, stale):
    plant_shoot(admin, namespace, "stale")
    plant_shoot(admin, namespace, "owned", labels={"owner.do-not-delete": "true"})
    admin.pod(namespace, "evicted", {"phase": "Failed", "reason": "Evicted \x1b[2J[bold]"})
    plant_shoot(admin, admin.namespace(f"{namespace}-theirs"), "not-in-the-plan")
    system.policy(shoots=stale | {"namespaces": [namespace, f"{namespace}-theirs"]}, pods={})
    system.worker()
    system.policy("dry-run", shoots=stale, pods={})

    for command in (system.cli("plan", "-o", "json", env={"DEADHEAD_REDIS_URL": ""}), system.cli("run", "-o", "json")):
        ours = {each["name"]: each["outcome"] for each in command.json["results"] if each["namespace"] == namespace}
        assert (command.status, ours) == (0, {"stale": "would-delete", "owned": "kept", "evicted": "would-delete"})
        assert "not-in-the-plan" not in command.outcomes
    assert "The running workers have another policy" in command.stderr
    assert "Evicted \\x1b[2J[bold]" in system.cli("plan").stdout
    assert not plane.writes(namespace) and not system.audit() and not system.ledger.limits.spent("shoots", 3600)


def test_run_brings_its_own_redis_and_worker_and_keeps_its_budget_and_audit(system, admin, namespace, stale, tmp_path):
    for name in "abc":
        plant_shoot(admin, namespace, name)
    system.policy(shoots=stale, budget={"shoots": 2})
    local = {"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path / "state")}

    first, second = (system.cli("run", "-o", "json", env=local) for _ in range(2))

    assert (first.status, sorted(first.outcomes.values())) == (3, ["deleted", "deleted", "held"])
    assert (second.status, list(second.outcomes.values())) == (3, ["held"]) and "local" in second.stderr
    assert f"Enforcing on cluster default ({admin.cluster.server()}, context " in first.stderr
    assert len(system.cli("audit", "-o", "json", env=local).json["records"]) == 4
    state = tmp_path / "state" / "deadhead"
    assert stat.S_IMODE(state.stat().st_mode) == 0o700 and not (state / "redis.pid").exists()


def test_a_temporary_worker_leaves_other_work_alone_and_a_time_out_is_a_failure(system, admin, namespace, stale):
    plant_shoot(admin, namespace, "slow", finalizers=["gardener"])
    admin.pod(namespace, "web", EVICTED)
    system.policy(shoots=stale)
    system.worker().kill()
    theirs = system.send("pods.collect", namespace=namespace)

    command = system.cli("run", "--timeout", "10s", "-o", "json")

    assert (command.status, command.outcomes) == (1, {"slow": "deleting"})
    assert system.ledger.stream.holds(theirs) and not any(each.group for each in system.ledger.processes.workers())


def test_a_worker_on_another_cluster_refuses_the_command(system, managed_plane, admin, namespace):
    admin.pod(namespace, "web", EVICTED)
    system.policy(pods={})
    system.worker()

    command = system.cli("run", env={"KUBECONFIG": str(managed_plane.kubeconfig)})

    assert command.status == 1 and "is not the one that the sender has" in command.stderr
    assert admin.names(POD, namespace) == ["web"]


def test_parked_jobs_and_dead_letters_can_be_listed_retried_and_cancelled(system, admin, namespace, proxy, stale):
    shoots = [plant_shoot(admin, namespace, name) for name in ("retried", "cancelled")]
    proxy.intercept = lambda request: status_reply(403, "not today")
    system.policy(shoots=stale, via=proxy)
    system.worker()
    events = [system.send("shoot.retire", namespace=namespace, name=name) for name in ("retried", "cancelled")]
    refused = system.send("pods.collect", idempotencyKey="k")
    for event in [*events, refused]:
        system.settled(event)
    reflector = system.start("audit", python("producers", "audit", "--follow", "--kind", "shoot"))

    listed = system.cli("jobs", "-o", "json").json
    assert [(job["state"], "not today" in job["reason"]) for job in listed["jobs"]] == [("parked", True)] * 2
    assert [(each["id"], "is off" in each["reason"]) for each in listed["deadLetters"]] == [(refused, True)]
    proxy.intercept = lambda _: None
    again = system.cli("retry", refused).stdout.split()[-1]
    system.settled(again)
    assert system.cli("cancel", events[1], again).status == 0
    system.until(events[1], lambda status: status.state is State.CANCELLED)
    system.cli("retry", "--parked")

    assert outcomes(system.until(events[0], lambda status: status.state is State.FINISHED)) == {"retried": "deleted"}
    assert admin.get(shoots[1]) == shoots[1] and not system.ledger.stream.dead_letters()
    assert "deleted" in system.cli("jobs", events[0]).stdout and system.cli("jobs", "nope").status == 2
    wait_for(lambda: "  delete  " in reflector.output(), "the deletion to be followed")
    assert [line.split()[3] for line in reflector.output().splitlines()] == ["cancel", "retry", "confirm", "delete"]


def test_the_version_is_the_projects():
    project = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())["project"]
    assert deadhead("--version").stdout == f"deadhead {project['version']}\n"


def test_each_common_mistake_gives_one_message(system, plane, tmp_path):
    system.policy(pods={})
    Path(tmp_path, "bad.yaml").write_text("pod: {}")
    dead = plane.kubeconfig_for("deadhead", server=f"http://127.0.0.1:{free_port()}")
    no_redis = {"DEADHEAD_REDIS_URL": f"redis://:s3cret@127.0.0.1:{free_port()}"}
    for arguments, env, status, message in [
        (["plan", "--policy", "bad.yaml"], {}, 2, "did you mean pods?"),
        (["plan"], {"KUBECONFIG": "absent"}, 2, "no kubeconfig at absent"),
        (["run"], {"KUBECONFIG": "absent"}, 2, "no kubeconfig at absent"),
        (["plan"], {"KUBECONFIG": str(dead)}, 1, "cannot reach cluster default"),
        (["run"], {"KUBECONFIG": str(dead)}, 1, "cannot reach cluster default"),
        (["run"], no_redis, 1, "cannot use Redis at 127.0.0.1"),
        (["watch"], no_redis, 1, "cannot use Redis at 127.0.0.1"),
        (["watch"], {"DEADHEAD_REDIS_URL": ""}, 2, "DEADHEAD_REDIS_URL is not set"),
        (["pause", "--cluster", "defualt"], {}, 2, "did you mean default?"),
    ]:
        command = system.cli(*arguments, env=env)
        [line] = command.stderr.splitlines()
        assert (command.status, message in line, "s3cret" in line) == (status, True, False), line

    system.policy(pods={}, retries={"pods.delet": {"attempts": 1}})
    for env, message in [({}, "did you mean pods.delete?"), ({"DEADHEAD_POLICY": "absent"}, "cannot read absent")]:
        worker = system.start("worker", python("celery", "-A", "workers", "worker"), env)
        wait_for(lambda worker=worker: worker.exit_status, "the worker to exit")
        assert message in worker.output() and "Traceback" not in worker.output()


def test_a_batch_that_one_run_left_behind_does_not_block_the_next(system, admin, namespace):
    pod = admin.pod(namespace, "web", EVICTED)
    system.policy(pods={})
    system.ledger.pauses.add(None, "test", "paused")
    assert system.cli("run").status == 3
    system.cli("resume")

    system.cli("run", "--timeout", "60s")

    assert not admin.get(pod)


def test_a_command_never_trims_the_audit_log_and_a_regular_worker_does(system):
    system.cli("pause")
    system.policy(pods={}, retention={"audit": "1ms"})

    system.cli("run", "--dry-run")

    assert [each.verb for each in system.audit()] == ["pause"]
    system.worker()
    wait_for(lambda: not system.audit(), "the record to be trimmed")


def test_where_only_commands_run_the_next_one_sees_that_what_was_stuck_has_gone(system, admin, namespace):
    [stuck, _] = SAMPLES["object.expire"](system, admin, namespace).plant(finalizers=["example.com/hold"])
    system.policy(ttl={"includeNamespaces": [namespace], "includeResources": ["configmaps"], "stuckAfter": "1s"})
    assert system.cli("run", "-o", "json").outcomes == {"a": "stuck", "b": "stuck"}

    admin.patch(stuck, {"metadata": {"finalizers": None}})

    assert system.cli("run", "-o", "json").outcomes == {"a": "deleted", "b": "stuck"}
    assert [job["name"] for job in system.cli("jobs", "-o", "json").json["jobs"]] == ["b"]


@pytest.mark.parametrize("command", ["pause", "resume", "console"])
def test_a_command_for_a_running_deadhead_fails_where_it_would_reach_none(system, tmp_path, command):
    refused = system.cli(command, env={"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path / "state")})

    assert (refused.status, refused.stdout) == (2, "")
    assert "Set DEADHEAD_REDIS_URL" in refused.stderr and ("--local" in refused.stderr) == (command != "console")
    assert not (tmp_path / "state").exists()


def test_a_local_pause_holds_local_runs_and_says_how_little_it_pauses(system, admin, namespace, stale, tmp_path):
    plant_shoot(admin, namespace, "old")
    system.policy(shoots=stale)
    local = {"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path)}

    assert "only for this user's" in system.cli("pause", "--local", env=local).stdout
    assert system.cli("run", "-o", "json", env=local).outcomes == {"old": "held"}
    assert "only for this user's" in system.cli("resume", "--local", env=local).stdout
    assert system.cli("run", "-o", "json", env=local).outcomes == {"old": "deleted"}

    assert system.cli("pause", "--local").status == 2, "DEADHEAD_REDIS_URL names another Redis"
    assert not system.ledger.pauses.reasons()


def test_explain_answers_for_the_clusters_that_work_and_names_the_one_that_does_not(system, plane, admin, namespace):
    admin.pod(namespace, "evicted", EVICTED)
    dead = plane.kubeconfig_for("deadhead", server=f"http://127.0.0.1:{free_port()}")
    clusters = {"lost": {"kubeconfig": str(dead)}, "sound": {"kubeconfig": str(plane.kubeconfig_for("deadhead"))}}
    system.policy(clusters=clusters, pods={"clusters": list(clusters)})

    answer = system.cli("explain", "po/evicted", "-n", namespace, "-o", "json").json

    assert [(each["cluster"], each["outcome"]) for each in answer["results"]] == [("sound", "would-delete")]
    assert len(answer["errors"]) == 1 and "cluster lost" in answer["errors"][0]


def test_a_terminal_that_cannot_show_a_name_gets_its_escape(tmp_path):
    (tmp_path / "deadhead.yaml").write_text("pods: {}")
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "café"}}
    command = deadhead(
        "policy", "test", "-", env={"PYTHONIOENCODING": "ascii"}, stdin=json.dumps(role).encode(), cwd=tmp_path
    )
    assert command.status == 0 and r"ClusterRole caf\xe9" in command.stdout
