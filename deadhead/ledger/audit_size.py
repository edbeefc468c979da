"""Measures the audit log, so that `doctor` can tell how fast it grows."""

from typing import NamedTuple

from deadhead.ledger.keys import AUDIT
from deadhead.ledger.store import Store
from deadhead.ledger.stream_ids import time_of

ENTRIES_PER_RECORD = 2
"""A record and its result are an entry each."""


class AuditSize(NamedTuple):
    """How much of the audit log Redis has. `audit_size` makes it."""

    records: int
    age: float
    """The age of the oldest entry in seconds, or 0 if there is none."""


def audit_size(store: Store) -> AuditSize:
    oldest = store.redis.xrange(AUDIT, count=1)
    age = max((store.now() - time_of(entry_id) for entry_id, _ in oldest), default=0)
    return AuditSize(store.redis.xlen(AUDIT) // ENTRIES_PER_RECORD, age)
