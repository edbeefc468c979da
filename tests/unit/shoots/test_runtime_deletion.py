"""How the deletion of a Runtime resource is reported."""

import pytest

from deadhead.features.shoots.kyma.records import Phase
from deadhead.features.shoots.kyma.runtimes import deletion_progress


@pytest.mark.parametrize(
    ("uid", "state", "complained_at", "phase", "quoted"),
    [
        ("ours", "Terminating", "2030-01-03T00:00:00Z", Phase.RUNNING, False),
        ("ours", "Failed", "2030-01-01T00:00:00Z", Phase.RUNNING, False),
        ("ours", "Failed", "2030-01-03T00:00:00Z", Phase.RUNNING, True),
        ("another", "Ready", "", Phase.SUCCEEDED, False),
    ],
)
def test_a_deletion_runs_until_the_runtime_is_gone_and_quotes_only_later_failures(
    uid, state, complained_at, phase, quoted
):
    complaint = {"status": "False", "lastTransitionTime": complained_at, "message": "refused"}
    runtime = {
        "metadata": {"uid": uid, "deletionTimestamp": "2030-01-02T00:00:00Z"},
        "status": {"state": state, "conditions": [complaint]},
    }

    status = deletion_progress(runtime, uid="ours")

    assert status.phase == phase
    assert ("refused" in status.message) == quoted
