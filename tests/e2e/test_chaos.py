"""A short chaos run, with small waves and four of the faults. `make chaos` has all of them."""

import pytest

from tests import chaos
from tests.chaos import faults


@pytest.mark.timeout(600)
def test_a_short_chaos_run_loses_nothing_and_touches_nothing_else(tmp_path):
    chosen = (
        faults.kill_workers_inside_a_step,
        faults.kill_and_restart_redis,
        faults.exceed_the_budget,
        faults.wipe_redis,
    )
    findings, _ = chaos.run(tmp_path, seed=1, shoots=8, pods=50, patience=120, faults=chosen)
    assert findings == []
