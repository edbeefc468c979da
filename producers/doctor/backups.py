"""Examines what an undo rests on: the workers' backup keys, the archive, and the room that Redis has for history."""

from collections.abc import Iterator

from deadhead.base.encryption import HOW_TO_MAKE_A_KEY
from deadhead.base.text import counted
from deadhead.base.times import MINUTE, format_duration
from deadhead.ledger import Ledger
from deadhead.ledger.archive import ArchiveStatus, audit_files
from deadhead.ledger.archive.bucket import ArchiveUnavailable
from deadhead.ledger.stream_ids import position
from deadhead.operations import retention
from deadhead.operations.archive_access import without_archive
from deadhead.schema.policy import Policy
from producers.doctor import Finding

MAX_ARCHIVE_LAG = 5 * MINUTE
"""Copying counts as stalled if an audit record has waited for more seconds than this."""

_CHECK_ACCESS = "check `archive.url`, and the storage's credentials or the folder's mount"


def examine_backups(ledger: Ledger, policy: Policy) -> Iterator[Finding]:
    yield from _examine_keys(ledger)
    yield from _examine_archive(ledger)
    for limit in retention.limits_of_long_retention(policy):
        yield Finding("warning", "retention", limit, retention.REMEDY)
    for shortfall in retention.shortfalls_at_present_rate(ledger, policy):
        yield Finding("warning", "retention", shortfall, retention.REMEDY)


def _examine_keys(ledger: Ledger) -> Iterator[Finding]:
    """Check that each enforcing worker has a key, and can open what every other one encrypts."""
    workers = [worker for worker in ledger.processes.workers() if worker.mode == "enforce"]
    if keyless := [worker.name for worker in workers if not worker.key_ids]:
        detail = f"there is none on {', '.join(keyless)}, so deletions that need a backup are held there"
        remedy = HOW_TO_MAKE_A_KEY
        if len(keyless) < len(workers):
            remedy = "give every worker the DEADHEAD_BACKUP_KEY that the others have"
        yield Finding("warning", "backup key", detail, remedy)

    writer_by_key = {worker.key_ids[0]: worker.name for worker in workers if worker.key_ids}
    for key_id, writer in writer_by_key.items():
        if lacking := [worker.name for worker in workers if worker.key_ids and key_id not in worker.key_ids]:
            detail = f"{', '.join(lacking)} cannot open what {writer} encrypts with the key that has the id {key_id}"
            remedy = "give every worker all of these keys in DEADHEAD_BACKUP_KEY, separated by commas"
            yield Finding("failed", "backup key", detail, remedy)


def _examine_archive(ledger: Ledger) -> Iterator[Finding]:
    """Check that the workers' copies arrive, and that this process can read them."""
    url = ledger.archive.url()
    if not url:
        return
    status = ledger.archive.status()
    faults = [*_examine_reading(ledger, url), *(_examine_copying(status) if status else ())]
    yield from faults
    if not faults:
        progress = _describe_progress(status) if status else "no worker has copied to it yet"
        yield Finding("ok", "archive", f"{url} can be read from here; {progress}")


def _examine_copying(status: ArchiveStatus) -> Iterator[Finding]:
    progress = _describe_progress(status)
    if status.problem:
        remedy = f"on the workers, {_CHECK_ACCESS}. Redis keeps what waits, and deletions are held once it is full"
        yield Finding("failed", "archive", f"the last copy has failed, and {progress}: {status.problem}", remedy)
    elif status.lag > MAX_ARCHIVE_LAG:
        yield Finding("warning", "archive", progress, "start a worker, or read the workers' logs")


def _examine_reading(ledger: Ledger, url: str) -> Iterator[Finding]:
    remedy = f"on this host, {_CHECK_ACCESS}. Until then, commands here show only the history that Redis has"
    # This is asked first, so that a copy in between cannot make the files seem to be missing.
    should_have_files = _has_copied_a_record(ledger)
    try:
        bucket = ledger.archive.bucket()
        has_files = bool(bucket and any(bucket.files(audit_files.FOLDER)))
    except ArchiveUnavailable as error:
        yield Finding("failed", "archive", f"this process {error}", remedy)
        return
    if should_have_files and not has_files:
        yield Finding("failed", "archive", f"the workers have copied to {url}, but from here it is empty", remedy)


def _has_copied_a_record(ledger: Ledger) -> bool:
    copied_until = ledger.archive.copied_until()
    if not copied_until:
        return False
    return any(position(record.id) <= position(copied_until) for record in without_archive(ledger).audit.newest_first())


def _describe_progress(status: ArchiveStatus) -> str:
    return f"it is {format_duration(status.lag)} behind, with {counted(status.waiting_backups, 'backup')} to copy"
