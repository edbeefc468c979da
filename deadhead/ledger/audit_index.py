"""Finds an object's records in the audit log by its name. It is built from the log, so it covers older records too.

Names are hashed into a fixed number of lists, which takes a fifth of the memory that a key for each name would.
"""

import hashlib
from collections.abc import Iterator

from deadhead.ledger.store import AUDIT, Store, key

_NAMES = key("audit-names")

# A list's items are `HASH ID`, oldest first. Each push drops those whose records have been trimmed.
_EXTEND = """
local audit, names = unpack(KEYS)
local entries = redis.call('XRANGE', audit, '(' .. (redis.call('GET', names) or '0-0'), '+', 'COUNT', ARGV[1])
if #entries == 0 then return 0 end
local oldest = tonumber(string.match(redis.call('XRANGE', audit, '-', '+', 'COUNT', 1)[1][1], '%d+'))
for _, entry in ipairs(entries) do
  local name = entry[2][1] == 'json' and cjson.decode(entry[2][2]).name
  if type(name) == 'string' then
    local hash = redis.sha1hex(name)
    local list = names .. ':' .. string.sub(hash, 1, 3)
    redis.call('RPUSH', list, string.sub(hash, 4, 9) .. ' ' .. entry[1])
    while tonumber(string.match(redis.call('LINDEX', list, 0), ' (%d+)')) < oldest do redis.call('LPOP', list) end
  end
end
redis.call('SET', names, entries[#entries][1])
return #entries
"""
_AT_ONCE = 1000


class NameIndex:
    def __init__(self, store: Store) -> None:
        self._redis, self._extend = store.redis, store.redis.register_script(_EXTEND)

    def extend(self) -> bool:
        """Takes in some more of the log. True once it has all."""
        return bool(self._extend([AUDIT, _NAMES], [_AT_ONCE]) < _AT_ONCE)

    def ids_of(self, name: str) -> Iterator[str]:
        """Newest first. A few may be of other names, or trimmed."""
        while not self.extend():
            pass
        digest = hashlib.sha1(name.encode(errors="replace"), usedforsecurity=False).hexdigest()
        items = self._redis.lrange(f"{_NAMES}:{digest[:3]}", 0, -1)
        return (each.partition(" ")[2] for each in reversed(items) if each.startswith(digest[3:9]))
