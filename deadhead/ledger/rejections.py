"""The deletions that an approver has refused, by the object's UID. Each stands until it is approved or gone."""

from deadhead.base.errors import InvalidInput
from deadhead.ledger.store import Store, key
from deadhead.ledger.upcoming import Entry

MAX_REJECTIONS = 10_000
REASONS = key("rejection-reasons")
"""The words of each rejection. They are empty from its lifting until a worker has taken it off the object."""
_REJECTIONS = key("rejections")

_FORGET_IF_LIFTED = "if redis.call('HGET', KEYS[1], ARGV[1]) == '' then redis.call('HDEL', KEYS[1], ARGV[1]) end"


class Rejections:
    """Part of the ledger. `approve` and `reject` write here, and every decision reads it by way of `StoredRecords`."""

    def __init__(self, store: Store) -> None:
        self._redis = store.redis

    def add(self, entry: Entry) -> None:
        if self._redis.hlen(_REJECTIONS) >= MAX_REJECTIONS:
            raise InvalidInput(f"{MAX_REJECTIONS:,} rejections stand: lift some, and annotate deadhead.io/keep instead")
        pipe, uid = self._redis.pipeline(), entry.uid or ""
        pipe.hset(REASONS, uid, entry.reason).hset(_REJECTIONS, uid, entry.model_dump_json()).execute()

    def lift(self, uid: str) -> None:
        """Lift a rejection, and with it the annotation that says so, even before a worker has removed that."""
        self._redis.pipeline().hset(REASONS, uid, "").hdel(_REJECTIONS, uid).execute()

    def forget_if_lifted(self, uid: str) -> None:
        self._redis.eval(_FORGET_IF_LIFTED, 1, REASONS, uid)

    def forget(self, *uids: str) -> None:
        """Forget the rejections of objects that have gone."""
        self._redis.pipeline().hdel(REASONS, *uids).hdel(_REJECTIONS, *uids).execute()

    def standing(self) -> list[Entry]:
        return [Entry.model_validate_json(stored) for stored in self._redis.hvals(_REJECTIONS)]

    def reasons(self) -> dict[str, str]:
        """Return the words of the rejections that stand."""
        return {uid: words for uid, words in self._redis.hgetall(REASONS).items() if words}

    def words_of(self, uid: str) -> str | None:
        """Return the words of one rejection: an empty string if it has been lifted, and None if there is none."""
        words: str | None = self._redis.hget(REASONS, uid)
        return words
