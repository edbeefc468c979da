"""The guard's dealings with the ledger: a permit before each call, and the call's result afterwards."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from deadhead.base.errors import DeadheadError
from deadhead.base.logs import log
from deadhead.base.text import shorten
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.limits import Admission, Charge
from deadhead.ledger.queue.job import Job

GOOD_FOR = 1
"""Seconds in which a permit that was taken ahead must be used. This bounds what a pause lets through."""


@dataclass(frozen=True)
class Permit:
    record: Record
    charge: Charge | None
    admission: Admission
    asked_at: float


class Permits:
    """One step's. A batch's threads share it."""

    def __init__(self, ledger: Ledger, job: Job, names_of: Callable[[str], Sequence[str]]) -> None:
        """`names_of` gives every name under which a write to a cluster can be paused."""
        self._ledger, self._job, self._names_of = ledger, job, names_of
        self._results: deque[tuple[str, str]] = deque()
        self._ahead: dict[object, Permit] = {}
        self._too_slow = False

    def take(self, record: Record, charge: Charge | None, pausable: bool) -> Permit:
        if permit := self._ahead.pop(_about(record), None):
            if permit.record == record and time.monotonic() - permit.asked_at < GOOD_FOR:
                return permit
            self._too_slow = True
            self._give_back(permit, keep_its_place=True)
        return self._ask([(record, charge)], pausable)[0]

    @contextmanager
    def ahead(self, writes: Sequence[tuple[Record, Charge | None]]) -> Iterator[None]:
        """Takes several permits in one round trip, which would otherwise cost as much as each call."""
        permits = self._ask(writes, True) if writes and not self._too_slow else []
        self._ahead |= {_about(permit.record): permit for permit in permits}
        try:
            yield
        finally:
            for permit in permits:
                if self._ahead.pop(_about(permit.record), None):
                    self._give_back(permit)

    def conclude(self, permit: Permit, result: str) -> None:
        """The result reaches the audit log with the next permit, or with `flush`."""
        self._results.append((permit.admission.record_id, shorten(result)))
        log.info("audit", **vars(permit.record) | {"id": permit.admission.record_id, "result": result})

    def flush(self) -> None:
        try:
            self._ledger.audit.conclude(self._take_results())
        except DeadheadError as error:  # The writes have happened, and the step must still say how they went.
            log.error("results are missing from the audit log", error=str(error))

    def _ask(self, writes: Sequence[tuple[Record, Charge | None]], pausable: bool) -> list[Permit]:
        asked_at = time.monotonic()
        names = self._names_of(writes[0][0].cluster)
        admissions = self._ledger.limits.admit(self._job, writes, self._take_results(), pausable=pausable, names=names)
        return [Permit(*write, admission, asked_at) for write, admission in zip(writes, admissions, strict=True)]

    def _give_back(self, permit: Permit, keep_its_place: bool = False) -> None:
        if not permit.admission.held:
            self.conclude(permit, "refused: the permit was not used")
            if permit.charge:
                self._ledger.limits.refund(permit.charge, permit.admission, release=not keep_its_place)

    def _take_results(self) -> list[tuple[str, str]]:
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self._results.popleft())
        return taken


def _about(record: Record) -> object:
    """What is yet to be created has no UID."""
    return record.uid or (record.kind, record.namespace, record.name)
