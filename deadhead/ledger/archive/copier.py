"""Copies new audit records and backups from Redis to the archive, and deletes there what is past its retention.

Every part is harmless to repeat. Redis notes a copy only after the storage has confirmed it, so a process that dies
in between costs a second copy and loses nothing.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from deadhead.base.errors import Transient
from deadhead.ledger import Ledger, keys
from deadhead.ledger.archive import BACKUP_FOLDER, audit_files, backup_path
from deadhead.ledger.archive.bucket import ArchiveUnavailable, Bucket
from deadhead.ledger.locks import Lock
from deadhead.schema.policy.general import Retention

THREADS = 8
"""How many backups are uploaded at a time."""
_BACKUPS_AT_ONCE = 200
"""After this many backups, the audit log has its turn again, so that a storm of backups cannot keep it waiting."""
_UID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_BACKUP_FILE = re.compile(rf"{BACKUP_FOLDER}/{_UID}(__{_UID})?\.json")
"""Only files with such a name are deleted. Other tools, such as Velero, also keep a folder named `backups`."""
_HAS_EARLIER_BACKUPS = "adopted"
"""This field of `keys.ARCHIVE` says that the backups from before the archive was named have been queued for it."""


class Copier:
    """Copies to the archive for one process: a worker's dispatcher, or a command whose temporary worker has ended."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._archive = ledger.archive
        self._lock = Lock(ledger.store.redis, keys.ARCHIVER)

    def copy(self) -> bool:
        """Copy all that is new. Return False if another process is doing that. Raise ArchiveUnavailable on failure."""
        url = self._archive.url_of_the_workers()
        if not url:
            self._ledger.backups.stop_waiting_for_an_archive()
            return True
        with self._lock.taken() as has_the_lock:
            if not has_the_lock:
                return False
            try:
                self._copy_all(url)
            except ArchiveUnavailable as error:
                self._archive.note(url, "problem", str(error))
                raise
            self._archive.note(url, "problem", "")
        return True

    def remove_expired(self, retention: Retention) -> None:
        """Delete the archive's files that are past their retention."""
        bucket = self._archive.bucket()
        if not bucket:
            return
        now = self._ledger.store.now()
        audit_files.remove_older_than(bucket, max(now - retention.audit, 0))
        for file in bucket.files(BACKUP_FOLDER):
            if _BACKUP_FILE.fullmatch(file.path) and file.written_at < now - retention.backups:
                bucket.delete(file.path)

    def _copy_all(self, url: str) -> None:
        # This comes first and needs no storage, so that no backup expires while a new archive is away.
        if not self._archive.has_noted(_HAS_EARLIER_BACKUPS):
            self._ledger.backups.wait_for_the_archive()
            self._archive.note(url, _HAS_EARLIER_BACKUPS, "yes")

        bucket = self._archive.bucket(for_writing=True)
        while bucket and bucket.url == self._archive.url_of_the_workers():
            copied_backups = copy_backups(self._ledger, bucket)
            self._copy_audit_log(bucket)
            if not copied_backups:
                return

    def _copy_audit_log(self, bucket: Bucket) -> None:
        """Copy the new records. One whose result is still awaited is copied too, and again in the next round."""
        copied_until = self._archive.copied_until()
        if not copied_until:
            return
        for page in self._ledger.audit.pages_after(copied_until):
            self._keep_the_lock()
            audit_files.add(bucket, [record.model_dump(mode="json") for record in page.records])
            self._keep_the_lock()
            self._archive.note(bucket.url, "copied", page.settled_until)

    def _keep_the_lock(self) -> None:
        if not self._lock.take():
            raise Transient("another process has taken over the copying to the archive")


def copy_backups(ledger: Ledger, bucket: Bucket) -> int:
    """Copy some of the backups that the archive lacks, and return how many. Any process may do that at any time."""

    def upload(name: str, content: bytes) -> None:
        bucket.write(backup_path(name), content)

    copy_one = partial(ledger.backups.hand_to_the_archive, url=bucket.url, upload=upload)
    names = ledger.backups.awaiting_the_archive(_BACKUPS_AT_ONCE)
    with ThreadPoolExecutor(THREADS) as pool:
        return sum(pool.map(copy_one, names))
