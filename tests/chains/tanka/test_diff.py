"""The diff that is guessed without the server agrees with what the real server then does, and masks Secrets."""

import pytest

from deadhead.base.errors import Conflict
from deadhead.features.tanka.diff import guess_diff
from deadhead.kube import writes
from tests.environments import Env, workload

CONTAINER = "spec.template.spec.containers[name=app]"
# A container with what the server defaults (a port's protocol), respells (quantities) or drops (empty values).
FULL = {
    "ports": [{"containerPort": 80}],
    "env": [{"name": "A", "value": "1"}, {"name": "EMPTY", "value": ""}],
    "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}, "requests": {}},
    "args": ["a"],
    "tty": False,
}


@pytest.fixture
def env(admin, namespace):
    return Env(None, admin, namespace)


@pytest.mark.parametrize(
    ("change", "lines"),
    [
        ({}, []),
        ({"image": "app:2"}, [f'- {CONTAINER}.image: "app:1"', f'+ {CONTAINER}.image: "app:2"']),
        ({"args": ["a", "b"]}, [f'- {CONTAINER}.args: ["a"]', f'+ {CONTAINER}.args: ["a","b"]']),
        ({"stdin": True}, [f"+ {CONTAINER}.stdin: true"]),
        (
            {"env": FULL["env"][1:]},
            [f'- {CONTAINER}.env[name=A].name: "A"', f'- {CONTAINER}.env[name=A].value: "1"'],
        ),
        (
            {"ports": [{"containerPort": 80}, {"containerPort": 81}]},
            [f"+ {CONTAINER}.ports[containerPort=81].containerPort: 81"],
        ),
    ],
)
def test_the_diff_is_empty_just_when_the_server_changes_nothing(env, change, lines):
    [live] = env.plant(env("Deployment", "web", spec=workload(**FULL)))
    wanted = env("Deployment", "web", spec=workload(**FULL | change))
    assert guess_diff(wanted, live).lines == lines
    assert (env.plant(wanted)[0]["spec"] == live["spec"]) == (not lines)


def test_the_defaults_of_a_client_side_apply_are_not_shown_as_removed(env):
    old = env("Deployment", "web", spec=workload(**FULL) | {"minReadySeconds": 3})
    env.kubectl_apply([old])
    found = guess_diff(env("Deployment", "web", spec=workload(**FULL)), env.admin.get(old))
    assert (found.lines, found.conflicts) == (["- spec.minReadySeconds: 3"], {})


def test_other_managers_keep_their_fields_and_are_named_in_conflicts(env):
    env.plant(env("ConfigMap", "a", data={"shared": "1", "ours": "1"}))
    [live] = env.plant(env("ConfigMap", "a", data={"shared": "1", "theirs": "1", "more": "1"}), manager="operator")
    wanted = env("ConfigMap", "a", data={"theirs": "2"})

    found = guess_diff(wanted, live)

    assert found.lines == ['- data.ours: "1"', '- data.theirs: "1"', '+ data.theirs: "2"']
    assert found.conflicts == {"operator": ["data.theirs"]}
    with pytest.raises(Conflict, match=r'1 conflict: conflict with "operator": \.data\.theirs'):
        writes.apply(env.admin.cluster, env.admin.resource_of(wanted), wanted, "tanka")
    assert env.plant(wanted)[0]["data"] == {"shared": "1", "theirs": "2", "more": "1"}


def test_long_text_is_compared_line_by_line(env):
    text = "".join(f"line {n}\n" for n in range(100))
    [live] = env.plant(env("ConfigMap", "a", data={"conf": text}))
    lines = guess_diff(env("ConfigMap", "a", data={"conf": text.replace("line 50", "new")}), live).lines
    assert [line for line in lines if not line.startswith(" ")] == ["-   line 50", "+   new"]
    assert len(lines) == 8  # The others are the field's name, an ellipsis, and two lines of context on each side.


@pytest.mark.parametrize(
    "slip",
    [
        {"stringdata": {"password": "hunter2"}},
        {"password": "hunter2"},
        {"spec": {"data": [{"password": "hunter2"}]}},
        {"metadata": {"name": "db", "stringData": {"password": "hunter2"}}},
    ],
)
@pytest.mark.parametrize("exists", [False, True])
def test_a_misplaced_value_of_a_secret_is_masked(slip, exists):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}}
    shown = "\n".join(guess_diff(secret | slip | {"type": "Opaque"}, secret if exists else None).lines)
    assert "hunter2" not in shown
    assert "***" in shown
    assert "Opaque" in shown
