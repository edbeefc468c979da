"""The log of what dry runs would have deleted. It has the same records as the audit log, in a stream of its own.

An object is in the log once for each rule. Where the object stands now is in its object record.
"""

from collections.abc import Iterator, Sequence

from deadhead.ledger import keys
from deadhead.ledger.audit import AuditRecord, read_record
from deadhead.ledger.store import Store

MAX_RECORDS = 100_000
"""The log is trimmed to about this many records, however young they are."""


class DryRuns:
    """The part of the ledger that has the log of dry runs. Workers append to it, and the report reads it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def note(self, records: Sequence[AuditRecord], keep_for: float) -> None:
        """Append records and count them by rule. Remove those that are older than `keep_for` seconds."""
        if not records:
            return
        pipe = self._store.redis.pipeline()
        for record in records:
            pipe.xadd(keys.DRY_RUN_LOG, {"json": record.model_dump_json(exclude_defaults=True)}, maxlen=MAX_RECORDS)
            pipe.hincrby(keys.RULE_RESULTS, f"{record.rule} {record.cluster} would-delete", 1)
        cutoff_ms = max(0, int((self._store.now() - keep_for) * 1000))
        pipe.xtrim(keys.DRY_RUN_LOG, minid=cutoff_ms, approximate=False)
        pipe.execute()

    def newest_first(self, since: float = 0) -> Iterator[AuditRecord]:
        """Yield the records back to the time `since`. They are read as they are asked for."""
        upper = "+"
        lower = str(max(0, int(since * 1000)))
        while page := self._store.redis.xrevrange(keys.DRY_RUN_LOG, upper, lower, count=1000):
            yield from (read_record(entry_id, fields, "dry run") for entry_id, fields in page)
            last_id, _ = page[-1]
            upper = f"({last_id}"
