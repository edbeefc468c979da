"""Tells whether Redis can keep audit records and backups for as long as `retention` asks.

Without an archive, both have a fixed room. When the audit log's is full, its oldest records go early. When that of the
backups is full, deletions are held. So a retention can be kept only up to some rate a day.
"""

from collections.abc import Iterator

from deadhead.base.text import format_bytes
from deadhead.base.times import DAY, format_duration
from deadhead.ledger import Ledger
from deadhead.ledger.audit import MAX_ENTRIES
from deadhead.ledger.audit_size import ENTRIES_PER_RECORD, audit_size
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import Retention

REMEDY = "set `archive.url`, or shorten `retention`"
MAX_RECORDS = MAX_ENTRIES // ENTRIES_PER_RECORD


def limits_of_long_retention(policy: Policy) -> Iterator[str]:
    """Say at what daily rate Redis can still keep each retention that is longer than its default."""
    if policy.archive:
        return
    retention = policy.retention
    default = Retention()
    if retention.audit > default.audit:
        yield (
            f"retention.audit is {format_duration(retention.audit)}, but without an archive Redis keeps only about "
            f"{MAX_RECORDS:,} records. That is enough for {int(MAX_RECORDS * DAY / retention.audit):,} a day, and with "
            "more the oldest go early"
        )
    if retention.backups > default.backups:
        room = retention.backup_megabytes * 2**20
        yield (
            f"retention.backups is {format_duration(retention.backups)}, but without an archive Redis keeps at most "
            f"{format_bytes(room)} of backups (retention.backupMegabytes). That is enough for "
            f"{format_bytes(room * DAY / retention.backups)} a day, and with more, deletions are held"
        )


def shortfalls_at_present_rate(ledger: Ledger, policy: Policy) -> Iterator[str]:
    """Say which retention Redis will not keep if audit records and backups go on coming as they have."""
    if policy.archive:
        return
    retention = policy.retention
    log = audit_size(ledger.store)
    # A young log counts as a whole day's, so that the first minutes' burst is not taken for the usual rate.
    records_a_day = log.records * DAY / max(log.age, DAY)
    if records_a_day * retention.audit / DAY > MAX_RECORDS:
        yield (
            f"at {records_a_day:,.0f} audit records a day, Redis keeps them for about "
            f"{format_duration(MAX_RECORDS / records_a_day * DAY)}, and retention.audit is "
            f"{format_duration(retention.audit)}"
        )

    # Each backup has an audit record, so the log tells for how long the backups have been gathering.
    room = ledger.backups.limit(retention)
    used = room - ledger.backups.room(retention)
    bytes_a_day = used * DAY / max(min(log.age, retention.backups), DAY)
    if bytes_a_day * retention.backups / DAY > room:
        yield (
            f"at {format_bytes(bytes_a_day)} of backups a day, their {format_bytes(room)} in Redis last about "
            f"{format_duration(room / bytes_a_day * DAY)}, and retention.backups is "
            f"{format_duration(retention.backups)}. Deletions are held once that room is full"
        )
