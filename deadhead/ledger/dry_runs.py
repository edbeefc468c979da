"""What would have been deleted while something was in dry run: once for each object, and apart from the audit log."""

from collections.abc import Iterator, Sequence

from deadhead.ledger.audit import Record, read_record
from deadhead.ledger.store import TIGHT, Store, key
from deadhead.ledger.workers import RULE_RESULTS

MAX_RECORDS = 100_000
_RECORDS, _SEEN = key("dry-runs"), key("dry-runs-seen")

_NOTE = """
local records, seen, counts = unpack(KEYS)
local now, oldest, most = unpack(ARGV)
redis.call('ZREMRANGEBYSCORE', seen, '-inf', oldest)
redis.call('XTRIM', records, 'MINID', string.format('%d', math.max(0, oldest * 1000)))
for at = 4, #ARGV, 3 do
  if redis.call('ZADD', seen, 'NX', now, ARGV[at]) == 1 then
    redis.call('XADD', records, 'MAXLEN', '~', most, '*', 'json', ARGV[at + 1])
    redis.call('HINCRBY', counts, ARGV[at + 2], 1)
  end
end
redis.call('ZREMRANGEBYRANK', seen, 0, -most - 1)
"""


class DryRuns:
    def __init__(self, store: Store) -> None:
        self._store, self._note = store, store.redis.register_script(_NOTE)

    def note(self, records: Sequence[Record], keep_for: float) -> None:
        """Nothing is recorded while Redis is short of memory."""
        if records and self._store.server().fullness < TIGHT:
            entries = (
                (
                    f"{each.uid} {each.rule}",
                    each.model_dump_json(exclude_defaults=True),
                    f"{each.rule} {each.cluster} would-delete",
                )
                for each in records
            )
            limits = [(now := self._store.now()), now - keep_for, MAX_RECORDS]
            self._note([_RECORDS, _SEEN, RULE_RESULTS], [*limits, *(word for entry in entries for word in entry)])

    def newest_first(self, since: float = 0) -> Iterator[Record]:
        upper = "+"
        while page := self._store.redis.xrevrange(_RECORDS, upper, str(max(0, int(since * 1000))), count=1000):
            yield from (read_record(entry_id, fields, "dry run") for entry_id, fields in page)
            upper = f"({page[-1][0]}"
