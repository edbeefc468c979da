"""The console's sessions and sign-in keys. Only their digests are stored, so a copy of Redis signs no one in."""

import hashlib
import secrets

import orjson

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger import keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.store import Store


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Sessions:
    def __init__(self, store: Store) -> None:
        self._redis = store.redis
        self._sessions, self._keys = BlobStore(store, keys.SESSION), BlobStore(store, keys.SIGN_IN_KEY)

    def issue_key(self, name: str, lifetime: float) -> str:
        """It has every right, as has whoever can write to Redis."""
        self._keys.put(digest(secret := secrets.token_urlsafe(24)), name, lifetime)
        return secret

    def withdraw_key(self, secret: str) -> None:
        self._keys.drop(digest(secret))

    def holder_of(self, key_digest: str) -> str | None:
        name: str | None = self._keys.get(key_digest)
        return name

    def begin(self, session: str, record: dict[str, str], lifetime: float) -> None:
        self._sessions.put(digest(session), record, lifetime)

    def get(self, session: str) -> dict[str, str] | None:
        record: dict[str, str] | None = self._sessions.get(digest(session))
        return record

    def end(self, session: str) -> None:
        self._sessions.drop(digest(session))

    def use_form(self, session: str, form: str) -> bool:
        """False if it has been used before."""
        return bool(self._redis.set(keys.USED_FORM.of(digest(session + form)), 1, ex=DAY, nx=True))

    def free_form(self, session: str, form: str) -> None:
        self._redis.delete(keys.USED_FORM.of(digest(session + form)))

    def leave_message(self, session: str, good: bool, text: str, *, replace: bool = True) -> None:
        """For the next page."""
        self._redis.set(keys.PAGE_MESSAGE.of(digest(session)), orjson.dumps([good, text]), ex=MINUTE, nx=not replace)

    def take_message(self, session: str) -> tuple[bool, str] | None:
        stored = self._redis.getdel(keys.PAGE_MESSAGE.of(digest(session)))
        return tuple(orjson.loads(stored)) if stored else None
