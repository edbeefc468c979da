"""The console's sessions and sign-in keys. Only their digests are stored, so a copy of Redis signs no one in."""

import hashlib
import math
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger import keys
from deadhead.ledger.blobs import BlobStore
from deadhead.ledger.store import Store

MAX_PENDING_SIGN_INS = 2000
"""Anyone can begin a sign-in at a provider. Beyond this many the oldest is dropped, lest they fill Redis."""


class KeyHolder(NamedTuple):
    """For whom a sign-in key was issued. `Sessions.holder_of` makes it, and the console gives it rights."""

    name: str
    owners: tuple[str, ...] | None
    """The owners to whose objects the key is limited, or None if it has every right."""


def digest(secret: str) -> str:
    """Return the hash under which a secret is stored."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Sessions:
    """The part of the ledger that the console uses. A `session` argument is the secret from the browser's cookie."""

    def __init__(self, store: Store) -> None:
        self._redis = store.redis
        self._sessions = BlobStore(store, keys.SESSION)
        self._sign_in_keys = BlobStore(store, keys.SIGN_IN_KEY)
        self._pending_sign_ins = BlobStore(store, keys.PENDING_SIGN_IN)

    def issue_key(self, name: str, lifetime: float, owners: Sequence[str] | None = None) -> str:
        """Make a key that signs in as `name` for `lifetime` seconds, and return it.

        With `owners`, the key may read, postpone and approve those owners' objects. Otherwise it has every right. So
        has whoever can issue one, because that takes write access to Redis.
        """
        secret = secrets.token_urlsafe(24)
        holder = name if owners is None else {"name": name, "owners": list(owners)}
        self._sign_in_keys.put(digest(secret), holder, lifetime)
        return secret

    def withdraw_key(self, secret: str) -> None:
        self._sign_in_keys.drop(digest(secret))

    def holder_of(self, key_digest: str) -> KeyHolder | None:
        """Return for whom a sign-in key was issued, or None if the key is not valid."""
        stored = self._sign_in_keys.get(key_digest)
        if isinstance(stored, dict):
            return KeyHolder(stored["name"], tuple(stored["owners"]))
        return KeyHolder(stored, owners=None) if stored else None

    def await_sign_in(self, secret: str, record: dict[str, str], lifetime: float) -> None:
        """Keep a record while a person signs in at a provider."""
        self._pending_sign_ins.put(digest(secret), record, lifetime)
        index = keys.PENDING_SIGN_INS
        update = self._redis.pipeline()
        update.lpush(index, digest(secret))
        update.lrange(index, MAX_PENDING_SIGN_INS, -1)
        update.ltrim(index, 0, MAX_PENDING_SIGN_INS - 1)
        update.expire(index, math.ceil(lifetime))
        _, oldest, _, _ = update.execute()
        if oldest:
            self._pending_sign_ins.drop(*oldest)

    def take_sign_in(self, secret: str) -> dict[str, str] | None:
        """Remove the record of a sign-in and return it, so that each can be finished only once."""
        stored = self._redis.getdel(keys.PENDING_SIGN_IN.of(digest(secret)))
        record: dict[str, str] | None = orjson.loads(stored) if stored else None
        return record

    def begin(self, session: str, record: dict[str, Any], lifetime: float) -> None:
        self._sessions.put(digest(session), record, lifetime)

    def get(self, session: str) -> dict[str, Any] | None:
        """Return the record with which a session was begun, or None if the session has ended."""
        record: dict[str, Any] | None = self._sessions.get(digest(session))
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
