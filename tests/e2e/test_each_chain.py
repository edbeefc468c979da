"""Specifies that each chain runs as Celery tasks in a worker process.

`make test` runs this file, and `make e2e` runs the others in this folder.
"""

import pytest

from tests.samples import SAMPLES


@pytest.mark.parametrize("action", SAMPLES)
def test_a_worker_process_carries_out_the_action(action, system, admin, namespace):
    sample = SAMPLES[action](system, admin, namespace)
    system.policy(**sample.sections())
    objects = sample.plant()
    system.worker(env=sample.env)

    status = system.settled(sample.send())

    assert not status.errors
    assert {result.outcome for result in status.results} <= {"deleted", "gone", "done", "kept"}
    assert sample.worked(objects)
