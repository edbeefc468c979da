"""The one way to wait for work: until each event's jobs have finished, are held, or sleep."""

import time
from collections.abc import Callable, Sequence

from deadhead.base.errors import Transient
from deadhead.ledger import Ledger
from deadhead.ledger.results import Status

FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.25


def status_of(ledger: Ledger, any_id: str, *, brief: bool = False) -> Status | None:
    """Return where the work stands, by the id of an event or of a job. None if Redis does not know the id."""
    return ledger.status(any_id, brief=brief) or ledger.job_status(any_id)


def wait_until_settled(
    ledger: Ledger,
    ids: Sequence[str],
    timeout: float,
    *,
    until_known: bool = False,
    each_round: Callable[[int], object] = lambda _: None,
) -> dict[str, Status | None]:
    """Wait, also through a restart of Redis, and return each status as it stands then or when `timeout` has run out.

    With `until_known`, an id that Redis does not know is waited for too. `each_round` is told how many have settled.
    """
    deadline, pause = time.monotonic() + timeout, FIRST_PAUSE
    statuses: dict[str, Status | None] = dict.fromkeys(ids)
    waiting = list(statuses)

    def is_over(status: Status | None) -> bool:
        return status.settled if status else not until_known

    while True:
        is_late = time.monotonic() >= deadline
        try:
            for any_id in list(waiting):
                if is_late or is_over(status_of(ledger, any_id, brief=True)):
                    # A job may have started another pass between the two reads.
                    statuses[any_id] = status_of(ledger, any_id)
                    if is_late or is_over(statuses[any_id]):
                        waiting.remove(any_id)
        except Transient:
            if is_late:
                raise
        each_round(len(statuses) - len(waiting))
        if not waiting:
            return statuses
        pause = min(pause * 1.2, LONGEST_PAUSE)
        time.sleep(max(0, min(pause, deadline - time.monotonic())))
