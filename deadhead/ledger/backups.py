"""Stores the backups of deleted objects, encrypted, and finds them again in Redis or in the archive.

Each object is stored by itself, so that no process ever holds a whole Namespace in memory. The backup of the object
that was deleted is named by its UID, and lists its `contents`: the objects that went along with it. Each of those is
named `UID/OTHER-UID`.

Only the objects are encrypted. Their kinds and names are not, so a process that has no key can still find a backup,
and ask a worker to restore it.
"""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import orjson
from pydantic import BaseModel, Field, ValidationError

from deadhead.base.encryption import CannotDecrypt, Encrypted, Keyring, keyring
from deadhead.base.errors import Permanent
from deadhead.base.iterators import batched
from deadhead.kube.objects import Obj
from deadhead.ledger import keys
from deadhead.ledger.archive import Archive, backup_path
from deadhead.ledger.blobs import share_of_redis
from deadhead.ledger.clear_backups import convert_clear_backup
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.schema.policy.general import Retention
from deadhead.schema.results import SavedObject
from deadhead.schema.savings import Holders, Savings


class Stages(BaseModel):
    """What a later backup needs to know of a deletion that goes in stages. The guard stores it with each backup."""

    has_begun: bool = False
    """A write has been permitted that may remove some of this release."""
    releases: dict[str, str] = Field(default={})
    """The name of each release that goes with this deletion, by its UID."""
    freed: dict[str, int] = Field(default={})
    retained: dict[str, int] = Field(default={})
    holders: Holders = Field(default={})
    """These three are the deletion's savings as they were before the first stage."""

    @property
    def savings(self) -> Savings:
        return Savings(self.freed, self.retained, holders=self.holders)


class Backup(BaseModel):
    """One stored backup. The guard makes it before a deletion, and the restore chain opens it."""

    cluster: str
    identity: str = ""
    """The fingerprint of that cluster. Release 0.1 did not store it."""
    action: str
    """The action that has deleted the object."""
    object: SavedObject
    contents: list[SavedObject] = Field(default=[])
    stages: Stages | None = None
    """Set for a Helm release, and for a Namespace whose releases go first."""
    encrypted: Encrypted | None = None
    """The whole objects by their UIDs, as JSON. A backup from an earlier release has its contents in here too."""
    clear: dict[str, Obj] = Field(default={}, exclude=True, repr=False)
    """The same, for a backup that an earlier release has stored without encryption."""
    lost_secrets: int = 0
    """How many Secrets went with the object under an earlier release, which saved none."""

    def objects(self) -> dict[str, Obj]:
        """Return the whole objects by their UIDs. Raise CannotDecrypt if this process lacks the key."""
        if not self.encrypted:
            return self.clear
        objects: dict[str, Obj] = orjson.loads(keyring().decrypt(self.encrypted, "its backup"))
        if self.object.uid not in objects:
            raise CannotDecrypt("its backup is damaged: it holds another object than it says")
        return objects

    def find(self, uid: str | None) -> SavedObject | None:
        """Return the name of the object with that UID, whether it is the backup's own or one of its contents."""
        return next((saved for saved in (self.object, *self.contents) if saved.uid == uid), None)


class Sealed(NamedTuple):
    """A backup that is ready to be stored. `seal` makes it."""

    value: bytes
    size: int
    """The bytes with which it counts against `retention.backupMegabytes`."""


def seal(backup: Backup, objects: Mapping[str, Obj], with_keys: Keyring) -> Sealed:
    """Put the objects into a backup, encrypted.

    It counts with their size before compression, so that what fits does not depend on how well they compress.
    """
    plain = orjson.dumps(objects)
    encrypted = backup.model_copy(update={"encrypted": with_keys.encrypt(plain)})
    value = encrypted.model_dump_json(exclude_defaults=True).encode()
    return Sealed(value, size=max(len(plain), len(value)))


def content_name(root_uid: str, uid: str) -> str:
    """Return the name of the backup of an object that went along with another."""
    return f"{root_uid}/{uid}"


class Backups:
    """The part of the ledger that has the backups. A step finds it at `ctx.backups`."""

    def __init__(self, store: Store, archive: Archive) -> None:
        self._store = store
        self._redis = store.redis
        self._archive = archive
        self._put = script(store.redis, "capped_family", "put_backups")
        self._total_size = script(store.redis, "capped_family", "size_of_backups")
        self._await_archive = script(store.redis, "await_archive")
        self._mark_archived = script(store.redis, "mark_archived")

    # Saving

    def limit(self, retention: Retention) -> int:
        """Return the most bytes that all backups in Redis may count as."""
        return share_of_redis(self._store, retention.backup_megabytes)

    def room(self, retention: Retention) -> int:
        """Return how many more bytes fit into Redis."""
        return self.limit(retention) - int(self._total_size())

    def sizes_of(self, names: Sequence[str]) -> dict[str, int]:
        """Return the bytes that each of these backups counts as, for those that are in Redis."""
        sizes = self._redis.hmget(keys.BACKUP_SIZES, [keys.BACKUP.of(name) for name in names])
        return {name: int(size) for name, size in zip(names, sizes, strict=True) if size}

    def put(self, backups: Mapping[str, Sealed], retention: Retention) -> int:
        """Store backups by their names, in their order and for as long as they fit. Return how many were stored."""
        args: list[int | bytes] = [math.ceil(retention.backups), self.limit(retention)]
        for backup in backups.values():
            args += [backup.size, backup.value]
        return int(self._put(keys=[keys.BACKUP.of(name) for name in backups], args=args))

    # Reading

    def get(self, name: str) -> Backup | None:
        """Return a backup, or None if there is none. Raise ArchiveUnavailable if only the archive could tell."""
        if stored := self._redis.get(keys.BACKUP.of(name)):
            return _parse_from_redis(name, stored)

        bucket = self._archive.bucket()
        file = bucket.read(backup_path(name)) if bucket else None
        if not file:
            return None
        try:
            backup = Backup.model_validate_json(file.content)
        except ValidationError:
            backup = None
        # Only a worker can encrypt, so whoever can write to the archive cannot make up an object to be restored.
        if not backup or not backup.encrypted:
            raise Permanent(f"{backup_path(name)} in the archive is damaged")
        return backup

    def has(self, name: str) -> bool:
        """Tell whether there is such a backup. Raise ArchiveUnavailable if only the archive could tell."""
        if self._redis.exists(keys.BACKUP.of(name)):
            return True
        bucket = self._archive.bucket()
        return bool(bucket and bucket.has(backup_path(name)))

    # Handing over to the archive

    def wait_for_the_archive(self) -> None:
        """Keep every backup that is in Redis now until the archive has it."""
        backup_keys = self._redis.scan_iter(f"{keys.BACKUP}:*", count=5000)
        for chunk in batched(backup_keys, 500):
            self._await_archive(keys=chunk)

    def stop_waiting_for_an_archive(self) -> None:
        """Let the backups expire that were waiting for an archive which the policy no longer has."""
        while waiting := self._redis.zrange(keys.BACKUPS_TO_ARCHIVE, 0, 499, withscores=True):
            pipe = self._redis.pipeline()
            for key, expires_at in waiting:
                pipe.expireat(key, int(expires_at))
                pipe.zrem(keys.BACKUPS_TO_ARCHIVE, key)
            pipe.execute()

    def awaiting_the_archive(self, count: int) -> list[str]:
        """Return the names of up to `count` backups that the archive lacks, the oldest first."""
        waiting = self._redis.zrange(keys.BACKUPS_TO_ARCHIVE, 0, count - 1)
        return [key.removeprefix(keys.BACKUP.of("")) for key in waiting]

    def hand_to_the_archive(self, name: str, url: str, upload: Callable[[str, bytes], None]) -> bool:
        """Upload a backup, and then let it leave Redis. Return False if it has to go on waiting.

        A backup from an earlier release is encrypted on the way, so it waits for a process that has a key.
        """
        key = keys.BACKUP.of(name)
        stored = (self._redis.get(key) or "").encode()
        if stored:
            backup = _parse_from_redis(name, stored)
            if not backup.encrypted and not keyring():
                return False
            upload(name, stored if backup.encrypted else seal(backup, backup.clear, keyring()).value)
        digest = hashlib.sha1(stored, usedforsecurity=False).hexdigest()
        return bool(self._mark_archived(keys=[key], args=[url, digest]))


def _parse_from_redis(name: str, stored: str | bytes) -> Backup:
    fields = orjson.loads(stored)
    if "manifest" in fields:
        fields = convert_clear_backup(name, fields)
    return Backup.model_validate(fields)
