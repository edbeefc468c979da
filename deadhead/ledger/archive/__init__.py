"""The archive: a bucket or a folder with a copy of the audit log and of the backups, which outlasts Redis.

Writes never wait for it. They go to Redis as ever, and `copier` copies them soon after. Until then, nothing is trimmed
or expires, so an archive that is away costs only room in Redis. Once that room is used up, deletions are held.

Readers do not ask for the archive. `Audit.search` and `Backups.get` look in Redis first, and then here.

The workers note their archive's URL in Redis. That tells the scripts to keep what is not copied yet, and tells the
processes that have another policy, or none, where to read. `audit_files` has the layout of the audit log's files, and
`bucket` talks to the storage.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import quote

from deadhead.ledger import keys
from deadhead.ledger.archive import audit_files
from deadhead.ledger.archive.bucket import Bucket
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.ledger.stream_ids import Position, time_of

BACKUP_FOLDER = "backups"
_NOTHING_COPIED = "0-0"


class ArchiveStatus(NamedTuple):
    """How far the archive is behind Redis. `Archive.status` makes it, for `doctor` and the metrics."""

    url: str
    problem: str
    """Why the last copy has failed. It is empty if that copy has succeeded."""
    lag: float
    """The age in seconds of the oldest audit entry that is not copied yet, or 0 if there is none."""
    waiting_backups: int


class Archive:
    """The part of the ledger that knows which archive is in use, and how much it has."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis
        self._update = script(store.redis, "update_archive")
        self._bucket: Bucket | None = None
        self.local_url: Callable[[], str | None] = lambda: None
        """Returns the URL in this process's own policy. It serves where Redis names none, as after a wipe."""

    def url(self) -> str | None:
        """Return the URL of the archive, or None if there is no archive."""
        return self.url_of_the_workers() or self.local_url()

    def url_of_the_workers(self) -> str | None:
        """Return the URL that a worker has noted with `use`. Only that archive is copied to."""
        return self._redis.hget(keys.ARCHIVE, "url")

    def bucket(self, for_writing: bool = False) -> Bucket | None:
        """Return the archive's files, or None if there is no archive."""
        url = self.url()
        if not url:
            return None
        bucket = self._bucket
        if not bucket or bucket.url != url:
            bucket = self._bucket = Bucket(url, for_writing)
        return bucket

    def use(self, url: str | None) -> None:
        """Note the archive of a worker's policy. Another archive than before has nothing yet."""
        if self.url_of_the_workers() == url:
            return
        pipe = self._redis.pipeline()
        pipe.delete(keys.ARCHIVE, keys.ARCHIVED_BACKUPS)
        if url:
            pipe.hset(keys.ARCHIVE, mapping={"url": url, "copied": _NOTHING_COPIED})
        pipe.execute()

    def copied_until(self) -> str | None:
        """Return the id of the last audit entry up to which the archive has all, or None if there is no archive."""
        return self._redis.hget(keys.ARCHIVE, "copied")

    def has_noted(self, field: str) -> bool:
        return bool(self._redis.hexists(keys.ARCHIVE, field))

    def note(self, url: str, field: str, value: str) -> None:
        """Set a field of `keys.ARCHIVE`, if that is still about the archive at `url`."""
        self._update(args=[url, field, value])

    def status(self) -> ArchiveStatus | None:
        """Return how the copying stands, or None if no worker has an archive."""
        state = self._redis.hgetall(keys.ARCHIVE)
        if not state:
            return None
        uncopied = self._redis.xrange(keys.AUDIT, f"({state['copied']}", count=1)
        lag = max((self._store.now() - time_of(entry_id) for entry_id, _ in uncopied), default=0)
        waiting_backups = self._redis.zcard(keys.BACKUPS_TO_ARCHIVE)
        return ArchiveStatus(state["url"], state.get("problem", ""), max(lag, 0), waiting_backups)

    def audit_lines(self, since: float, before: Position, mentioning: str | None) -> Iterator[audit_files.Line]:
        """Yield archived audit records, as `audit_files.newest_first` does."""
        if bucket := self.bucket():
            yield from audit_files.newest_first(bucket, since, before, mentioning)


def backup_path(name: str) -> str:
    """Return the file of a backup. The name is escaped, because a cluster or a sender has chosen it."""
    escaped = quote(name.replace("_", "_5F"), safe="/").replace("%", "_").replace("/", "__")
    return f"{BACKUP_FOLDER}/{escaped}.json"
