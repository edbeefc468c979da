"""The history of what would have been deleted while something was in dry run. It is the audit log's twin.

An object is in it once for each rule. Where the object stands now is in its record.
"""

from collections.abc import Iterator, Sequence

from deadhead.ledger import keys
from deadhead.ledger.audit import Record, read_record
from deadhead.ledger.store import Store

MAX_RECORDS = 100_000


class DryRuns:
    """Part of the ledger."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def note(self, records: Sequence[Record], keep_for: float) -> None:
        if not records:
            return
        pipe = self._store.redis.pipeline()
        for record in records:
            pipe.xadd(keys.DRY_RUN_LOG, {"json": record.model_dump_json(exclude_defaults=True)}, maxlen=MAX_RECORDS)
            pipe.hincrby(keys.RULE_RESULTS, f"{record.rule} {record.cluster} would-delete", 1)
        oldest = max(0, int((self._store.now() - keep_for) * 1000))
        pipe.xtrim(keys.DRY_RUN_LOG, minid=oldest, approximate=False).execute()

    def newest_first(self, since: float = 0) -> Iterator[Record]:
        upper, lower = "+", str(max(0, int(since * 1000)))
        while page := self._store.redis.xrevrange(keys.DRY_RUN_LOG, upper, lower, count=1000):
            yield from (read_record(entry_id, fields, "dry run") for entry_id, fields in page)
            upper = f"({page[-1][0]}"
