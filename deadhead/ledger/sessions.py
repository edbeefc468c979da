"""The console's sessions and sign-in keys. Only their digests are stored, so a copy of Redis signs no one in."""

import hashlib
import secrets

import orjson

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger import keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.store import Store


def digest(secret: str) -> str:
    """Return the hash under which a secret is stored."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Sessions:
    """The part of the ledger that the console uses. A `session` argument is the secret from the browser's cookie."""

    def __init__(self, store: Store) -> None:
        self._redis = store.redis
        self._sessions = BlobStore(store, keys.SESSION)
        self._sign_in_keys = BlobStore(store, keys.SIGN_IN_KEY)

    def issue_key(self, name: str, lifetime: float) -> str:
        """Make a key that signs in as `name` for `lifetime` seconds, and return it.

        The key has every right. So has whoever can issue one, because that takes write access to Redis.
        """
        secret = secrets.token_urlsafe(24)
        self._sign_in_keys.put(digest(secret), name, lifetime)
        return secret

    def withdraw_key(self, secret: str) -> None:
        self._sign_in_keys.drop(digest(secret))

    def holder_of(self, key_digest: str) -> str | None:
        """Return the name for which a sign-in key was issued, or None if the key is not valid."""
        name: str | None = self._sign_in_keys.get(key_digest)
        return name

    def begin(self, session: str, record: dict[str, str], lifetime: float) -> None:
        self._sessions.put(digest(session), record, lifetime)

    def get(self, session: str) -> dict[str, str] | None:
        """Return the record with which a session was begun, or None if the session has ended."""
        record: dict[str, str] | None = self._sessions.get(digest(session))
        return record

    def end(self, session: str) -> None:
        self._sessions.drop(digest(session))

    def use_form(self, session: str, form: str) -> bool:
        """Mark a form as submitted. Return False if it has been before, so that a double click acts only once."""
        return bool(self._redis.set(keys.USED_FORM.of(digest(session + form)), 1, ex=DAY, nx=True))

    def free_form(self, session: str, form: str) -> None:
        """Let a form be submitted again."""
        self._redis.delete(keys.USED_FORM.of(digest(session + form)))

    def leave_message(self, session: str, good: bool, text: str, *, replace: bool = True) -> None:
        """Leave a message for the session's next page. Without `replace`, a message that is waiting stays instead."""
        self._redis.set(keys.PAGE_MESSAGE.of(digest(session)), orjson.dumps([good, text]), ex=MINUTE, nx=not replace)

    def take_message(self, session: str) -> tuple[bool, str] | None:
        """Remove the waiting message, and return whether it is good news and its text."""
        stored = self._redis.getdel(keys.PAGE_MESSAGE.of(digest(session)))
        if not stored:
            return None
        good, text = orjson.loads(stored)
        return good, text
