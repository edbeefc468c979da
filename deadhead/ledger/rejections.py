"""The deletions that an approver has refused, by the object's UID. Each stands until it is approved or gone."""

import math
import time

from deadhead.base.errors import InvalidInput
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.store import Store, key
from deadhead.ledger.upcoming import Entry

MAX_REJECTIONS = 10_000
FRESH_FOR = 1
"""Seconds for which a batch goes on with what it has read, as it does with a permit."""
_REJECTIONS, _REASONS = key("rejections"), key("rejection-reasons")


class Rejections:
    def __init__(self, store: Store) -> None:
        self._redis = store.redis

    def add(self, entry: Entry) -> None:
        if self._redis.hlen(_REASONS) >= MAX_REJECTIONS:
            raise InvalidInput(f"{MAX_REJECTIONS:,} rejections stand: lift some, and annotate deadhead.io/keep instead")
        pipe, uid = self._redis.pipeline(), entry.uid or ""
        pipe.hset(_REASONS, uid, entry.reason).hset(_REJECTIONS, uid, entry.model_dump_json()).execute()

    def lift(self, *uids: str) -> None:
        self._redis.pipeline().hdel(_REASONS, *uids).hdel(_REJECTIONS, *uids).execute()

    def standing(self) -> list[Entry]:
        return [Entry.model_validate_json(each) for each in self._redis.hvals(_REJECTIONS)]

    def reader(self) -> "Reader":
        return Reader(self)

    def reasons(self) -> dict[str, str]:
        return dict(self._redis.hgetall(_REASONS))


class Reader:
    """One step's or command's view. It says why the deletion of a UID was refused, if it was."""

    def __init__(self, rejections: Rejections) -> None:
        self._rejections, self._reasons, self._read = rejections, dict[str, str](), -math.inf

    def read_with(self, pipe: Transaction) -> None:
        """Where none stands, as is usual, it then need not ask."""
        asked_at = time.monotonic()

        def note(any_stands: int) -> None:
            self._read = -math.inf if any_stands else asked_at

        pipe.read("EXISTS", _REASONS, then=note)

    def __call__(self, uid: str) -> str | None:
        if (now := time.monotonic()) - self._read > FRESH_FOR:
            self._reasons, self._read = self._rejections.reasons(), now
        return self._reasons.get(uid)
