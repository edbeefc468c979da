"""Finds an object's records in the audit log by its name. It is built from the log, so it covers older records too.

Names are hashed into a fixed number of lists, which takes a fifth of the memory that a key for each name would.
"""

import hashlib
from collections.abc import Iterator

from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store

_AT_ONCE = 1000


class NameIndex:
    def __init__(self, store: Store) -> None:
        self._redis, self._extend = store.redis, script(store.redis, "index_audit_names")

    def extend(self) -> bool:
        """Takes in some more of the log. True once it has all."""
        return bool(self._extend(args=[_AT_ONCE]) < _AT_ONCE)

    def ids_of(self, name: str) -> Iterator[str]:
        """Newest first. A few may be of other names, or trimmed."""
        while not self.extend():
            pass
        digest = hashlib.sha1(name.encode(errors="replace"), usedforsecurity=False).hexdigest()
        items = self._redis.lrange(keys.AUDIT_NAMES_END.of(digest[:3]), 0, -1)
        return (each.partition(" ")[2] for each in reversed(items) if each.startswith(digest[3:9]))
