"""Finds an object's records in the audit log by the object's name, without reading the whole log.

The index is built from the log afterwards, so writing a record costs nothing more, and older records are covered too.
Names are hashed into 4,096 lists, which takes a fifth of the memory that a key for each name would.
lua/index_audit_names.lua fills the lists, and describes their items.
"""

import hashlib
from collections.abc import Iterator

from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store

_ENTRIES_AT_ONCE = 1000
"""Redis does nothing else while a script runs, so one run takes in only this many entries."""


class NameIndex:
    """The audit log's index by name. Each dispatcher keeps extending it, and `Audit.search` reads it."""

    def __init__(self, store: Store) -> None:
        self._redis = store.redis
        self._extend = script(store.redis, "index_audit_names")

    def extend(self) -> bool:
        """Take some more of the log into the index. Return True once the index has caught up."""
        entries_read = self._extend(args=[_ENTRIES_AT_ONCE])
        return bool(entries_read < _ENTRIES_AT_ONCE)

    def ids_of(self, name: str) -> Iterator[str]:
        """Return the ids of the records with this name, newest first. A few may be of other names, or trimmed."""
        while not self.extend():
            pass
        digest = hashlib.sha1(name.encode(errors="replace"), usedforsecurity=False).hexdigest()
        items = self._redis.lrange(keys.AUDIT_NAMES_END.of(digest[:3]), 0, -1)
        prefix = f"{digest[3:9]} "
        return (item.removeprefix(prefix) for item in reversed(items) if item.startswith(prefix))
