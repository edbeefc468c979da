"""Keeps a running step's lease alive. If the process dies or freezes, the lease ends and the job is due again."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from deadhead.base.errors import DeadheadError
from deadhead.ledger.queue.job import LEASE, Job
from deadhead.ledger.queue.jobs import Jobs

LONGEST_STEP = 30 * 60
_INTERVAL = LEASE / 4


@contextmanager
def renewing(jobs: Jobs, job: Job) -> Iterator[None]:
    ended = threading.Event()

    def renew() -> None:
        # Not for ever: a step that hangs must lose its job, as the threads pool has no time limit.
        for _ in range(int(LONGEST_STEP / _INTERVAL)):
            if ended.wait(_INTERVAL):
                return
            with suppress(DeadheadError):
                jobs.renew(job.id, job.claim)

    threading.Thread(target=renew, name=f"lease-{job.id}", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
