"""Keeps running steps' leases alive. If the process dies or freezes, they end and the jobs are due again."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from deadhead.ledger.queue.job import LEASE, Job
from deadhead.ledger.queue.jobs import Jobs

LONGEST_STEP = 30 * 60
"""A step that hangs must lose its job, as the threads pool has no time limit."""
_INTERVAL = LEASE / 8

_running: dict[object, tuple[Jobs, Job, float]] = {}


@contextmanager
def renewing(jobs: Jobs, job: Job) -> Iterator[None]:
    _start_renewing()
    _running[step := object()] = jobs, job, time.monotonic()
    try:
        yield
    finally:
        del _running[step]


@cache
def _start_renewing() -> None:
    threading.Thread(target=_renew, name="leases", daemon=True).start()


def _renew() -> None:
    while True:
        time.sleep(_INTERVAL)
        for jobs, job, began in list(_running.values()):
            if _INTERVAL < time.monotonic() - began < LONGEST_STEP:
                with suppress(Exception):  # Whatever is wrong, its step meets it too. The others must go on.
                    jobs.renew(job.id, job.lease.claim)
