"""Waits for work to settle, which means that each event's jobs have finished, are held, or sleep.

The commands, the client and the API all wait here. Waiting is polling, so it survives a restart of Redis.
"""

import time
from collections.abc import Callable, Sequence

from deadhead.base.errors import Transient
from deadhead.ledger import Ledger
from deadhead.ledger.results import Status

FIRST_POLL_INTERVAL = 0.01
"""Seconds between the first polls. It is short, because many jobs take only milliseconds."""
LONGEST_POLL_INTERVAL = 0.25
"""The interval grows to this many seconds, so that a long wait costs Redis little."""
POLL_INTERVAL_GROWTH = 1.2


def status_of(ledger: Ledger, any_id: str, *, brief: bool = False) -> Status | None:
    """Return where the work stands, by the id of an event or of a job. Return None if Redis does not know the id."""
    return ledger.status(any_id, brief=brief) or ledger.job_status(any_id)


def wait_until_settled(
    ledger: Ledger,
    ids: Sequence[str],
    timeout: float,
    *,
    until_known: bool = False,
    on_progress: Callable[[int], object] = lambda _: None,
) -> dict[str, Status | None]:
    """Wait until the work of every id has settled, or until `timeout` seconds have passed. Return each id's status.

    An id that Redis does not know has the status None, and is waited for only with `until_known`. After each round of
    polls, `on_progress` is called with the number of ids that have settled.
    """
    deadline = time.monotonic() + timeout
    interval = FIRST_POLL_INTERVAL
    statuses: dict[str, Status | None] = dict.fromkeys(ids)
    pending_ids = list(statuses)

    def needs_no_waiting(status: Status | None) -> bool:
        return status.settled if status else not until_known

    while True:
        has_timed_out = time.monotonic() >= deadline
        try:
            for any_id in list(pending_ids):
                # Poll the brief status, and read the full one with its results only at the end.
                if has_timed_out or needs_no_waiting(status_of(ledger, any_id, brief=True)):
                    statuses[any_id] = status_of(ledger, any_id)
                    # A job may have started another pass between the two reads.
                    if has_timed_out or needs_no_waiting(statuses[any_id]):
                        pending_ids.remove(any_id)
        except Transient:
            # Redis may be restarting, so try again while there is time.
            if has_timed_out:
                raise
        on_progress(len(statuses) - len(pending_ids))
        if not pending_ids:
            return statuses

        interval = min(interval * POLL_INTERVAL_GROWTH, LONGEST_POLL_INTERVAL)
        time_left = deadline - time.monotonic()
        time.sleep(max(0, min(interval, time_left)))
