"""Following a file. The test turns the clock and polls by hand."""

import pytest

from deadhead.base import reloading
from deadhead.fleet.snapshot import follow_policy

HEAD, TAIL = "reload: true\nmode: enforce\npods: {}\n", "protect: {namespaces: [prod]}\n"


@pytest.fixture
def policy_file(tmp_path, monkeypatch):
    (path := tmp_path / "deadhead.yaml").write_text(HEAD)
    monkeypatch.setenv("DEADHEAD_POLICY", str(path))
    return path


@pytest.fixture
def after(monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(reloading.time, "monotonic", lambda: clock[0])

    def after(reloader, seconds):
        for _ in range(int(seconds / reloading.POLL)):
            clock[0] += reloading.POLL
            reloader.poll()
        return reloader.current.policy

    return after


def test_half_a_file_is_never_adopted_and_is_a_problem_meanwhile(policy_file, after):
    policy_file.write_text(HEAD + TAIL)
    reloader = follow_policy()

    with policy_file.open("w") as writer:
        writer.write(HEAD)
        writer.flush()
        assert after(reloader, 60).protect.namespaces == ["prod"] and "has changed" in reloader.problem
        writer.write(TAIL.replace("prod", "prod, vault"))
    assert after(reloader, 6).protect.namespaces == ["prod", "vault"] and not reloader.problem

    policy_file.write_text(HEAD)  # By a writer that opens it again for the rest.
    assert after(reloader, 4).protect.namespaces == ["prod", "vault"]
    policy_file.write_text(HEAD + TAIL)
    assert after(reloader, 6).protect.namespaces == ["prod"]


@pytest.mark.parametrize("edit", ["", "protect: {namespace: [prod]}\n", "protect: [\n", None])
def test_a_broken_edit_is_named_until_it_is_mended(policy_file, after, edit):
    reloader = follow_policy()
    before = reloader.current
    policy_file.unlink() if edit is None else policy_file.write_text(edit and HEAD + edit)

    after(reloader, 30)

    assert reloader.broken and str(policy_file) in reloader.problem and reloader.current is before
    policy_file.write_text(HEAD + TAIL)
    assert after(reloader, 6).protect.namespaces == ["prod"] and not (reloader.problem or reloader.broken)
    assert reloader.current.clusters["default"] is before.clusters["default"]


def test_a_rule_file_is_followed_from_when_the_policy_names_it(policy_file, after):
    reloader, rules = follow_policy(), policy_file.with_name("rules.yaml")
    policy_file.write_text(HEAD + "ttl: {rulesFile: rules.yaml}\n")
    after(reloader, 6)
    assert "rules.yaml" in reloader.problem

    for ttl in ("1h", "2h"):
        rules.write_text(f"rules: [{{id: all, resources: [pods], jmespath: metadata, ttl: {ttl}}}]")
        assert [rule.ttl for rule in after(reloader, 9).ttl.rules] == [ttl]


def test_without_reload_nothing_is_followed(policy_file, after):
    policy_file.write_text("pods: {}\n")
    reloader = follow_policy()
    policy_file.write_text(HEAD)
    assert not after(reloader, 30).enforcing and not reloader.problem
