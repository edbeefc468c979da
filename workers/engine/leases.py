"""Renews the leases of the steps that are running in this process, from one background thread.

If the process dies or freezes, the renewals stop. The leases then end, and their jobs are due again.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from deadhead.ledger.queue.job import LEASE, Job
from deadhead.ledger.queue.jobs import Jobs

LONGEST_STEP = 30 * 60
"""A step that has run for this many seconds loses its job. Celery's thread pool has no time limit of its own."""
_RENEWAL_INTERVAL = LEASE / 8
"""In seconds. Several renewals in a row can fail before a lease ends."""


class _RunningStep(NamedTuple):
    jobs: Jobs
    job: Job
    began: float
    """In `time.monotonic` seconds."""


_running_steps: dict[object, _RunningStep] = {}


@contextmanager
def renewing_lease(jobs: Jobs, job: Job) -> Iterator[None]:
    """Keep the job's lease alive while the block runs."""
    _start_renewal_thread()
    key = object()  # The job's id would not do: a step that has lost its lease may still run beside its successor.
    _running_steps[key] = _RunningStep(jobs, job, time.monotonic())
    try:
        yield
    finally:
        del _running_steps[key]


@cache
def _start_renewal_thread() -> None:
    threading.Thread(target=_renew_forever, name="leases", daemon=True).start()


def _renew_forever() -> None:
    while True:
        time.sleep(_RENEWAL_INTERVAL)
        for jobs, job, began in list(_running_steps.values()):
            running_for = time.monotonic() - began
            if _RENEWAL_INTERVAL < running_for < LONGEST_STEP:
                # Whatever goes wrong here, the step meets it too. The other steps' leases must still be renewed.
                with suppress(Exception):
                    jobs.renew(job.id, job.lease.claim)
