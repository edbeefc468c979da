"""Fixtures for the tests of `deadhead plan --at`, `--against` and `-o markdown`."""

import pytest


@pytest.fixture
def plan_at(system):
    """Give a function that runs `deadhead plan --at`, and returns its results by their objects' names."""

    def plan_at(time):
        command = system.cli("plan", "--at", time, "-o", "json")
        assert command.json["errors"] == []
        return {result["name"]: result for result in command.json["results"]}

    return plan_at


@pytest.fixture
def against(system):
    """Give a function that writes two policies from their sections, and returns the command that compares them."""

    def against(old, new, *flags, output="json"):
        system.policy(**old)
        old_file = system.policy_file.rename(system.folder / "old.yaml")
        system.policy(**new)
        return system.cli("plan", "--against", old_file, "-o", output, *flags)

    return against
