"""Remembers the names that something keeps making again after TTLs and rules have deleted them.

Deleting such an object saves nothing, and may start a fight with a controller that never ends. So each deletion is
noted under the object's name for a day. A name's third deletion puts it on a short list that every decision reads. If
an object of that name is made within the same day, the decision blocks it.
"""

from collections.abc import Sequence

from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.safety.records import comeback_key
from deadhead.schema.results import About

DELETIONS_IN_A_DAY = 3
REMEMBERED_FOR = 30 * DAY
"""After this many seconds a name is tried again, in case that what made it has stopped."""


class Comebacks:
    """The part of the ledger that has those names. A step's end adds to it, and decisions and the report read it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._note = script(store.redis, "note_deleted_names")

    def note(self, deleted: Sequence[About]) -> None:
        """Note that these objects have been deleted. Noting one again changes nothing."""
        if not deleted:
            return
        args: list[float | str] = [self._store.now(), DAY, DELETIONS_IN_A_DAY, REMEMBERED_FOR]
        for about in deleted:
            args += [key_of(about), about.uid or ""]
        self._note(args=args)

    def all(self) -> dict[str, float]:
        """Return the end of each name's day of three deletions, by its `comeback_key`."""
        oldest = self._store.now() - REMEMBERED_FOR
        return dict(self._store.redis.zrangebyscore(keys.COMEBACKS, oldest, "+inf", withscores=True))


def key_of(about: About) -> str:
    return comeback_key(about.cluster, about.kind, about.namespace, about.name)
