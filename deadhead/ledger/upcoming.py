"""What is due to be deleted, as of the last look at each object. People read it; no deletion depends on it.

A hash holds the entries by UID. Sorted sets hold `TIME UID`, for all of them and for each cluster, namespace, owner
and rule, so that a page costs the same however many there are.

A blocked object has an entry too. Its time is that of its next look, at the latest.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from pydantic import Field

from deadhead.base.times import DAY, MINUTE, format_time
from deadhead.ledger.store import TIGHT, Store, key
from deadhead.schema.results import Outcome, Result

LIFETIME = 60 * DAY
"""Each object with a due time gets a look within 30 days."""
OVERDUE = 10 * MINUTE
"""The look at its time would have renewed an entry that is this late."""
_ENTRIES = key("upcoming")
BLOCKED = f"{_ENTRIES}-by:outcome:blocked"
_AT_ONCE = 500

_FUNCTIONS = """
local entries = KEYS[1]
local function indexes(entry)
  local names = {entries .. '-by'}
  for _, field in ipairs({'cluster', 'owner'}) do
    if entry[field] then names[#names + 1] = entries .. '-by:' .. field .. ':' .. entry[field] end
  end
  if entry.outcome == 'blocked' then
    names[#names + 1] = entries .. '-by:outcome:blocked'
  elseif entry.rule then
    names[#names + 1] = entries .. '-by:rule:' .. entry.rule
  end
  local place = entry.namespace or entry.kind == 'Namespace' and entry.name
  if place then names[#names + 1] = entries .. '-by:namespace:' .. place end
  return names
end
local function looks(entry)
  return table.concat({entries .. '-seen', entry.cluster, entry.action, entry.apiVersion, entry.kind}, ':')
end
local function forget(uid)
  local stored = redis.call('HGET', entries, uid)
  if not stored then return end
  local entry = cjson.decode(stored)
  for _, name in ipairs(indexes(entry)) do redis.call('ZREM', name, entry.due .. ' ' .. uid) end
  redis.call('ZREM', looks(entry), uid)
  redis.call('HDEL', entries, uid)
end
"""
_CHANGE = """
local written = {}
for at = 3, #ARGV, 2 do
  local uid, stored = ARGV[at], ARGV[at + 1]
  forget(uid)
  if stored ~= '' then
    local entry = cjson.decode(stored)
    redis.call('HSET', entries, uid, stored)
    redis.call('ZADD', looks(entry), ARGV[1], uid)
    written[entries], written[looks(entry)] = true, true
    for _, name in ipairs(indexes(entry)) do
      redis.call('ZADD', name, 0, entry.due .. ' ' .. uid)
      written[name] = true
    end
  end
end
for name in pairs(written) do redis.call('EXPIRE', name, ARGV[2]) end
"""


class Entry(Result, serialize_by_alias=True, validate_by_name=True):
    api_version: str = Field(alias="apiVersion")
    freed: dict[str, int] = Field(default={})
    dry_run: bool = Field(default=False, alias="dryRun")
    """By the policy as it is now, so it is not stored."""
    policy: str = ""
    """The digest of the one that gave its time."""

    def shown(self) -> dict[str, Any]:
        return self.model_dump(exclude={"policy"})

    @property
    def position(self) -> str:
        return f"{self.due} {self.uid}"


class Upcoming:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._change = store.redis.register_script(_FUNCTIONS + _CHANGE)

    def change(self, entries: Sequence[Entry] = (), forgotten: Iterable[str] = ()) -> None:
        """Nothing is added while Redis is short of memory."""
        room = bool(entries) and self._store.server().fullness < TIGHT
        stored = {each.uid: each.model_dump_json(exclude_defaults=True) if room else "" for each in entries}
        changes = iter((dict.fromkeys(forgotten, "") | stored).items())
        while share := [word for pair in islice(changes, _AT_ONCE) for word in pair]:
            self._change([_ENTRIES], [repr(self._store.now()), LIFETIME, *share])

    def get(self, uid: str) -> Entry | None:
        return next(self._load([uid]), None)

    def soonest_first(self, after: str = "", **equal: str | None) -> Iterator[Entry]:
        """Those past the position `after`. Only the first of the fields that is given narrows them down."""
        index = next((f"{_ENTRIES}-by:{field}:{value}" for field, value in equal.items() if value), f"{_ENTRIES}-by")
        while page := self._redis.zrangebylex(index, f"({after}", "+", 0, 128):
            after = page[-1]
            yield from self._load([each.partition(" ")[2] for each in page])

    def blocked(self) -> Iterator[Entry]:
        return (entry.model_copy(update={"due": None}) for entry in self.soonest_first(outcome=Outcome.BLOCKED))

    def count(self, rule: str) -> int:
        return int(self._redis.zcard(f"{_ENTRIES}-by:rule:{rule}"))

    def forget_unseen(self, scope: Sequence[str], namespace: str | None, since: float) -> None:
        """After a sweep. `scope` is its cluster, action, apiVersion and kind."""
        unseen = self._redis.zrangebyscore(":".join((f"{_ENTRIES}-seen", *scope)), "-inf", f"({since!r}")
        if namespace:
            unseen = [each.uid or "" for each in self._load(unseen) if each.namespace == namespace]
        self.change(forgotten=unseen)

    def forget_cluster(self, cluster: str) -> None:
        self.change(forgotten=[each.uid or "" for each in self.soonest_first(cluster=cluster)])

    def forget_overdue(self) -> None:
        index, late = f"{_ENTRIES}-by", f"({format_time(self._store.now() - OVERDUE)}"
        if overdue := self._redis.zrangebylex(index, "-", late, 0, _AT_ONCE):
            self.change(forgotten=[each.partition(" ")[2] for each in overdue])
            self._redis.zrem(index, *overdue)

    def _load(self, uids: list[str]) -> Iterator[Entry]:
        return (Entry.model_validate_json(each) for each in (self._redis.hmget(_ENTRIES, uids) if uids else ()) if each)
