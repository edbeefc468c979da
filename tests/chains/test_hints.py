"""After a common slip, a command says what to try."""

import socket

import pytest


@pytest.mark.parametrize(("command", "status"), [("postpone --for 1d", 1), ("approve", 2), ("reject --reason x", 2)])
def test_a_failure_about_a_bare_name_says_how_to_name_other_kinds(system, namespace, rule, command, status):
    system.serve(rules=[rule()])

    bare = system.cli(*command.split(), "web", "-n", namespace)
    with_kind = system.cli(*command.split(), "cm/web", "-n", namespace)

    assert bare.status == with_kind.status == status
    assert "Write any other object as KIND/NAME" in bare.stderr
    assert "KIND/NAME" not in with_kind.stderr


def test_a_redis_that_does_not_answer_is_traced_to_its_variable(system):
    system.policy(pods={})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        command = system.cli("objects", env={"DEADHEAD_REDIS_URL": f"redis://127.0.0.1:{deaf.getsockname()[1]}/0"})

    assert command.status == 1
    assert "Connection refused: check DEADHEAD_REDIS_URL, and that the server runs" in command.stderr


def test_a_plan_names_the_rules_that_have_found_nothing(system, rule, plant):
    plant()
    misspelt = rule(name="misspelt", namespaces=["taem-*"])

    system.policy(rules=[misspelt])
    assert "No object has matched the rule misspelt." in system.cli("plan").stderr
    system.policy(rules=[misspelt, rule()])
    assert "No result comes from the rule misspelt." in system.cli("plan").stderr
    system.policy(rules=[rule()])
    assert "the rule" not in system.cli("plan").stderr
