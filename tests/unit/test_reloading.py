"""A policy that is edited is adopted only when it is whole and valid. The tests move the time, and poll by hand."""

import pytest

from deadhead.base import reloading
from deadhead.fleet.snapshot import follow_policy

# The first half is a valid policy by itself, but one that protects nothing.
FIRST_HALF = "reload: true\nmode: enforce\npods: {}\n"
SECOND_HALF = "protect: {namespaces: [prod]}\n"
LONG_ENOUGH = reloading.SETTLE + 1
TOO_SHORT = reloading.SETTLE - 1


@pytest.fixture
def policy_file(tmp_path, monkeypatch):
    path = tmp_path / "deadhead.yaml"
    path.write_text(FIRST_HALF)
    monkeypatch.setenv("DEADHEAD_POLICY", str(path))
    return path


@pytest.fixture
def policy_after(monkeypatch):
    """Return a function that polls a reloader for some simulated seconds, and gives the policy that it then has."""
    now = 1000.0
    monkeypatch.setattr(reloading.time, "monotonic", lambda: now)

    def policy_after(reloader, seconds):
        nonlocal now
        for _ in range(int(seconds / reloading.POLL)):
            now += reloading.POLL
            reloader.poll()
        return reloader.current.policy

    return policy_after


def test_a_file_that_is_open_for_writing_is_not_adopted_and_is_a_problem_meanwhile(policy_file, policy_after):
    policy_file.write_text(FIRST_HALF + SECOND_HALF)
    reloader = follow_policy()

    with policy_file.open("w") as writer:
        writer.write(FIRST_HALF)
        writer.flush()
        assert policy_after(reloader, 60).protect.namespaces == ["prod"]
        assert "has changed" in reloader.problem
        writer.write(SECOND_HALF.replace("prod", "prod, vault"))

    assert policy_after(reloader, LONG_ENOUGH).protect.namespaces == ["prod", "vault"]
    assert not reloader.problem


def test_half_a_file_is_not_adopted_if_its_writer_soon_opens_it_again(policy_file, policy_after):
    policy_file.write_text(FIRST_HALF + SECOND_HALF.replace("prod", "prod, vault"))
    reloader = follow_policy()

    policy_file.write_text(FIRST_HALF)
    assert policy_after(reloader, TOO_SHORT).protect.namespaces == ["prod", "vault"]

    policy_file.write_text(FIRST_HALF + SECOND_HALF)
    assert policy_after(reloader, LONG_ENOUGH).protect.namespaces == ["prod"]


@pytest.mark.parametrize(
    "break_file",
    [
        pytest.param(lambda path: path.write_text(""), id="emptied"),
        pytest.param(lambda path: path.write_text(FIRST_HALF + "protect: {namespace: [prod]}\n"), id="misspelt"),
        pytest.param(lambda path: path.write_text(FIRST_HALF + "protect: [\n"), id="malformed"),
        pytest.param(lambda path: path.unlink(), id="deleted"),
    ],
)
def test_a_broken_edit_is_reported_until_it_is_mended(policy_file, policy_after, break_file):
    reloader = follow_policy()
    before = reloader.current

    break_file(policy_file)
    policy_after(reloader, 30)

    assert reloader.broken
    assert str(policy_file) in reloader.problem
    assert reloader.current is before

    policy_file.write_text(FIRST_HALF + SECOND_HALF)

    assert policy_after(reloader, LONG_ENOUGH).protect.namespaces == ["prod"]
    assert not reloader.problem
    assert not reloader.broken
    assert reloader.current.clusters["default"] is before.clusters["default"]


def test_a_rule_file_is_followed_from_when_the_policy_names_it(policy_file, policy_after):
    reloader = follow_policy()
    policy_file.write_text(FIRST_HALF + "ttl: {rulesFile: rules.yaml}\n")
    policy_after(reloader, LONG_ENOUGH)
    assert "rules.yaml" in reloader.problem

    rule_file = policy_file.with_name("rules.yaml")
    for ttl in ("1h", "2h"):
        rule_file.write_text(f"rules: [{{id: all, resources: [pods], jmespath: metadata, ttl: {ttl}}}]")
        policy = policy_after(reloader, 9)  # A file that is new to the reloader takes longer to settle.
        assert [rule.ttl for rule in policy.ttl.rules] == [ttl]


def test_without_reload_an_edit_is_ignored(policy_file, policy_after):
    policy_file.write_text("pods: {}\n")
    reloader = follow_policy()

    policy_file.write_text(FIRST_HALF)

    assert not policy_after(reloader, 30).enforcing
    assert not reloader.problem
