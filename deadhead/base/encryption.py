"""Encrypts backups and stored manifests with the keys in DEADHEAD_BACKUP_KEY.

Only workers have the keys. A worker both writes and reads backups, so those are encrypted with Fernet. Manifests are
written by senders, which must not be able to read anything, so those are encrypted with HPKE for a public key that the
workers publish. Both recipes come from the `cryptography` package, and both detect any change to the encrypted data.

The first key encrypts, and every key decrypts. Encrypted data names its key by a short id, so that a worker which lacks
that key can say so.

`cryptography` is imported only where it is used, because most commands never need it.
"""

import hashlib
from base64 import b64decode, b64encode, urlsafe_b64encode
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

import zstandard
from pydantic import BaseModel

from deadhead.base.errors import InvalidInput, Permanent
from deadhead.base.settings import Settings

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.hpke import Suite

SHORTEST_KEY = 32
"""A key has at least this many characters."""
HOW_TO_MAKE_A_KEY = "make one with `openssl rand -hex 32`, and give it to every worker as DEADHEAD_BACKUP_KEY"


class Encrypted(BaseModel):
    """Data as it is stored: compressed, and then encrypted."""

    key: str
    """The id of the key that opens it."""
    data: str


class CannotDecrypt(Permanent):
    """Some data cannot be opened, because this process lacks its key or because it is damaged."""


class _Key:
    """One key of DEADHEAD_BACKUP_KEY, with a separate key for each recipe derived from it."""

    def __init__(self, text: str) -> None:
        from cryptography.fernet import Fernet
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        def derive(purpose: bytes) -> bytes:
            return HKDF(SHA256(), length=32, salt=None, info=purpose).derive(text.encode(errors="surrogateescape"))

        self.fernet = Fernet(urlsafe_b64encode(derive(b"deadhead backups")))
        self.private_key = X25519PrivateKey.from_private_bytes(derive(b"deadhead manifests"))
        self.public_key = self.private_key.public_key().public_bytes_raw().hex()
        self.id = _id_of(self.public_key)


class Keyring:
    """The keys that this process has, which may be none. `keyring` makes it."""

    def __init__(self, setting: str) -> None:
        """Read the value of DEADHEAD_BACKUP_KEY. Raise InvalidInput if a key in it is too short."""
        texts = [text.strip() for text in setting.split(",") if text.strip()]
        for number, text in enumerate(texts, start=1):
            if len(text) < SHORTEST_KEY:
                raise InvalidInput(
                    f"key {number} in DEADHEAD_BACKUP_KEY has {len(text)} characters, and needs at least "
                    f"{SHORTEST_KEY}. Commas separate keys. To get a key, {HOW_TO_MAKE_A_KEY}"
                )
        self._keys = [_Key(text) for text in texts]

    def __bool__(self) -> bool:
        return bool(self._keys)

    @property
    def ids(self) -> tuple[str, ...]:
        """The id of each key, with the one that encrypts first. An id is no secret."""
        return tuple(key.id for key in self._keys)

    @property
    def public_key(self) -> str:
        """The key for `encrypt_for_workers`, or an empty string if this process has no key."""
        return self._keys[0].public_key if self._keys else ""

    def encrypt(self, plain: bytes) -> Encrypted:
        """Encrypt a backup. Call this only if there is a key."""
        key = self._keys[0]
        return Encrypted(key=key.id, data=key.fernet.encrypt(zstandard.compress(plain)).decode())

    def decrypt(self, encrypted: Encrypted, what: str) -> bytes:
        """Open what `encrypt` has made. `what` names the data in an error."""
        return self._open(encrypted, what, lambda key: key.fernet.decrypt(encrypted.data))

    def decrypt_from_sender(self, encrypted: Encrypted, what: str) -> bytes:
        """Open what `encrypt_for_workers` has made. `what` names the data in an error."""
        return self._open(encrypted, what, lambda key: _hpke().decrypt(b64decode(encrypted.data), key.private_key))

    def _open(self, encrypted: Encrypted, what: str, decrypt: Callable[[_Key], bytes]) -> bytes:
        from cryptography.exceptions import InvalidTag
        from cryptography.fernet import InvalidToken

        key = next((key for key in self._keys if key.id == encrypted.key), None)
        if key is None:
            present = f"has only {', '.join(self.ids)}" if self else "is not set"
            raise CannotDecrypt(
                f"cannot decrypt {what}: that takes the key with the id {encrypted.key:.20}, and the worker's "
                f"DEADHEAD_BACKUP_KEY {present}. Add that key to it, after a comma"
            )
        try:
            return zstandard.decompress(decrypt(key))
        except (InvalidToken, InvalidTag, ValueError, zstandard.ZstdError):
            raise CannotDecrypt(f"cannot decrypt {what}: the key is right, but the data is damaged") from None


def keyring() -> Keyring:
    """Return the keys in this process's environment."""
    return _keyring_of(Settings().backup_key)


_keyring_of = lru_cache(maxsize=1)(Keyring)


def encrypt_for_workers(plain: bytes, public_key: str) -> Encrypted:
    """Encrypt a sender's data so that only a process with the matching `Keyring` can read it."""
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

    recipient = X25519PublicKey.from_public_bytes(bytes.fromhex(public_key))
    ciphertext = _hpke().encrypt(zstandard.compress(plain), recipient)
    return Encrypted(key=_id_of(public_key), data=b64encode(ciphertext).decode())


def _hpke() -> "Suite":
    from cryptography.hazmat.primitives.hpke import AEAD, KDF, KEM, Suite

    return Suite(KEM.X25519, KDF.HKDF_SHA256, AEAD.AES_256_GCM)


def _id_of(public_key: str) -> str:
    return hashlib.sha256(public_key.encode()).hexdigest()[:8]
