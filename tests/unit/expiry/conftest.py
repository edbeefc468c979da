"""Lets these tests judge objects offline, through `deadhead policy test`."""

import json

import pytest

from tests.clock import Clock
from tests.commands import in_process
from tests.unit.expiry.manifests import AT


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """Provide a function that returns the result for an object under a policy. Further objects stand beside it."""
    monkeypatch.setattr("time.time", Clock())  # A reason may name the present.

    def judge(policy, obj, *beside):
        allowed = {"protect": {"allowKinds": ["Namespace", "PersistentVolume"]}}
        policy_file = tmp_path / "policy.yaml"
        policy_file.write_text(json.dumps(allowed | policy))
        manifests = json.dumps([obj, *beside]).encode()

        command = in_process("policy", "test", "-", "--policy", policy_file, "-o", "json", "--at", AT, stdin=manifests)

        assert command.status != 2, command.stderr
        of_its_kind = [result for result in command.json["results"] if result["kind"] == obj["kind"]]
        return next(result for result in of_its_kind if result["name"] == obj["metadata"]["name"])

    return judge
