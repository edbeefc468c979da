"""`deadhead apply` and `deadhead prune` show a plan, ask, and then do only what was shown."""

import json
import os
import pty
import subprocess

import pytest
import yaml

from deadhead.base.processes import python, wait_for
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import CONFIG_MAP
from tests.commands import invoke
from tests.environments import manifest
from tests.proxy import status_reply


def at_a_terminal(system, *arguments, answer, meanwhile=lambda: None):
    """Run a command at a terminal, call `meanwhile` while it asks its question, and then type `answer`.

    Return its exit status, what it has shown, and the outcome for each name.
    """
    keyboard, terminal = pty.openpty()
    screen = system.folder / "screen"
    command = [str(part) for part in python("producers", *arguments, "-o", "json")]
    with screen.open("w") as stderr:
        process = subprocess.Popen(
            command, env=os.environ | system.env, stdin=terminal, stdout=subprocess.PIPE, stderr=stderr
        )
    try:
        wait_for(lambda: "Type yes" in screen.read_text() or process.poll() is not None, "the question", 120)
        meanwhile()
        os.write(keyboard, f"{answer}\n".encode())
        results = json.loads(process.communicate(timeout=120)[0])["results"]
    finally:
        process.kill()
        os.close(keyboard)
        os.close(terminal)
    return process.returncode, screen.read_text(), {result["name"]: result["outcome"] for result in results}


def test_at_a_terminal_only_what_was_shown_and_confirmed_is_deleted(system, admin, plane, env):
    [_, replaced, vanished, *_] = env.plant(*env.maps("wanted", "replaced", "vanished", "shown"), env("Secret", "key"))
    system.policy(environments={})
    system.worker()
    file = env.file(env.maps("wanted"))
    many = "--allow-mass-delete"

    # Only a whole "yes" counts.
    status, screen, _ = at_a_terminal(system, "prune", file, many, answer="y")
    assert (status, plane.writes(env.namespace)) == (1, [])
    assert f"Secret {env.namespace}/" in screen
    assert f"delete 4 objects on cluster default ({plane.url}, context sandbox)" in screen

    # The plan is older than a state that wants one of its orphans again.
    status, _, outcomes = at_a_terminal(
        system, "prune", file, many, answer="yes", meanwhile=lambda: env.apply(env.maps("wanted", "shown"))
    )
    assert (status, outcomes) == (1, {env.label: "failed"})

    # While the question stands, one orphan is recreated, one goes, and a new one comes.
    def meddle():
        admin.delete(replaced)
        admin.delete(vanished)
        env.plant(*env.maps("replaced", "unseen"))

    status, _, outcomes = at_a_terminal(system, "apply", file, "--prune", many, answer="yes", meanwhile=meddle)
    assert (status, outcomes) == (
        0,
        {"wanted": "done", "shown": "deleted", "key": "deleted"}
        | {"replaced": "replaced", "vanished": "gone", "unseen": "kept"},
    )
    assert admin.names(CONFIG_MAP, env.namespace) == ["replaced", "unseen", "wanted"]


def test_nothing_is_written_without_a_flag_that_is_needed_or_without_enforce(system, plane, env, proxy):
    env.plant(env("ConfigMap", "a", data={"colour": "red"}), *env.maps("orphan"))
    # The input is UTF-16, and its escape sequence would clear a terminal's screen.
    shown = yaml.safe_dump(env("ConfigMap", "a", data={"colour": "\x1b[2Jblue\nsky"})).encode("utf-16")
    system.policy(environments={}, via=proxy)
    system.worker()

    unasked = system.cli("apply", "-", "--prune", stdin=shown)
    assert unasked.status == 2
    assert "give --yes" in unasked.stderr
    assert "-   red\n+   \\x1b[2Jblue\n" in unasked.stdout
    assert "would-delete" in unasked.stdout

    system.policy("dry-run", environments={}, via=proxy)
    dry = invoke(system, "apply", "-", "--prune", "--yes", "-o", "json", stdin=shown)
    assert (dry.status, dry.outcomes, len(dry.json["diff"])) == (0, {"a": "done", "orphan": "would-delete"}, 1)

    proxy.intercept = lambda request: status_reply(403) if request.path.endswith("/secrets") else None
    incomplete = invoke(system, "prune", "-", stdin=shown)
    assert incomplete.status == 1
    assert "incomplete: cannot list secrets" in incomplete.stderr

    # Five more orphans make it a mass deletion.
    system.policy(environments={}, via=proxy)
    env.plant(*env.maps(*"bcdef"))
    refused = invoke(system, "prune", "-", "--yes", stdin=shown)
    assert refused.status == 2
    assert "6 of the environment's 7 objects" in refused.stdout
    assert plane.writes(env.namespace) == []


def test_a_prunes_dry_run_needs_no_redis_and_answers_as_a_worker_does(system, plane, env, tmp_path):
    wanted = env.maps("a", "b", "c", "d")
    kept = env("ConfigMap", "kept", metadata={"annotations": {KEEP: "true"}})
    env.plant(*wanted, kept, *env.maps("orphan"), env("Secret", "key"))
    system.serve(environments={})
    arguments = "prune", env.file(wanted), "--dry-run", "-o", "json"

    alone = invoke(system, *arguments, env={"DEADHEAD_REDIS_URL": "", "XDG_STATE_HOME": str(tmp_path / "state")})

    assert alone.outcomes == {"kept": "kept", "orphan": "would-delete", "key": "would-delete"}
    by_a_worker = invoke(system, *arguments)
    assert (alone.status, alone.json) == (by_a_worker.status, by_a_worker.json)
    assert not (tmp_path / "state").exists()
    assert not plane.writes(env.namespace)


def test_env_renders_evaluated_jsonnet_for_the_cluster_that_its_spec_names(system, admin, plane, proxy, namespace):
    folder = system.folder / "environments" / namespace
    folder.mkdir(parents=True)
    (system.folder / "jsonnetfile.json").write_text("{}")
    spec = {"apiServer": plane.url, "namespace": namespace, "injectLabels": True}
    (folder / "spec.json").write_text(json.dumps({"spec": spec}))
    evaluated = json.dumps({"app": {"config": manifest("ConfigMap", "a", namespace=None, label=None)}}).encode()
    clusters = {"other": {"kubeconfig": str(proxy.kubeconfig)}, "right": {}}
    system.policy(clusters=clusters, environments={"clusters": [*clusters]})

    wrong = invoke(system, "apply", "-", "--env", str(folder), "--cluster=other", "--yes", stdin=evaluated)
    assert (wrong.status, proxy.calls) == (2, [])
    assert "wrong cluster" in wrong.stderr
    done = invoke(system, "apply", "-", "--env", str(folder), "--yes", "-o", "json", stdin=evaluated)
    assert (done.status, done.json["results"][0]["cluster"]) == (0, "right")
    assert admin.names(CONFIG_MAP, namespace) == ["a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["prune", "-"], "--dangerous-allow-redirect"),
        (["prune", "-", "--target", "statefulset/.*"], "No such option"),  # Only Tanka has this flag.
        (["prune", "-", "--name", "shop"], "--name needs --env"),
        (["prune", ""], "is blank"),
        (["apply", "-", "--everywhere"], "need --prune"),
    ],
)
def test_bad_input_exits_with_2_and_sends_nothing(system, arguments, message):
    system.policy(environments={})
    done = invoke(system, *arguments, "--yes")
    assert (done.status, system.events()) == (2, [])
    assert message in done.stderr
