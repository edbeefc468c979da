"""Prepares audit records to be shown: in pages, and with only the contents that the caller may see."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter, AuditRecord, with_wanted_contents
from deadhead.ledger.stream_ids import time_of
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.history import DRY_RUN_VERB, has_a_backup
from deadhead.operations.subjects import Visible
from deadhead.schema.actions import ACTIONS
from deadhead.schema.policy import Policy
from deadhead.schema.results import About, SavedObject

RECORD_ID = r"[0-9]{1,15}-[0-9]{1,15}"
"""The form of an audit record's id, which is that of an entry in a Redis stream. A page's `next` is one."""


class HistoryPage(NamedTuple):
    """The newest records of a search. `first_page` makes it, for the commands, the API and the console."""

    records: list[AuditRecord]
    next: str | None
    """The id to search `before` for the next page, or None if this is the last."""
    errors: list[str]
    """Why older records are missing, if they are."""


def first_page(newest_first: Iterable[AuditRecord], limit: int) -> HistoryPage:
    """Read `limit` records, or all of them if that is 0.

    Objects that went together share an id, so a page that ended between them would leave the rest on no page. It goes
    on past its limit instead.
    """
    records: list[AuditRecord] = []
    errors: list[str] = []
    for record in noting_gaps(newest_first, errors):
        if 0 < limit <= len(records) and record.id != records[-1].id:
            return HistoryPage(records, records[-1].id, errors)
        records.append(record)
    return HistoryPage(records, None, errors)


def including_contents(records: Iterable[AuditRecord], wanted: AuditFilter) -> Iterator[AuditRecord]:
    """Yield the records that pass the filter. As in a search, a name or a UID also finds an object that went along."""
    for record in records:
        yield from wanted.select(with_wanted_contents(record, wanted))


def visible_contents(deletion: AuditRecord, contents: Iterable[SavedObject], visible: Visible) -> list[SavedObject]:
    """Return those of a deletion's contents that the caller may see. A Namespace can own a ClusterRole, say."""

    def is_visible(content: SavedObject) -> bool:
        place = content.model_dump(include={"kind", "namespace", "name"})
        about = About(cluster=deletion.cluster, owner=content.owner or deletion.owner, **place)
        return visible(deletion.action, about)

    return list(filter(is_visible, contents))


def cut_to_visible(record: AuditRecord, visible: Visible) -> AuditRecord:
    """Return the record without the contents that the caller may not see."""
    return record.model_copy(update={"contents": visible_contents(record, record.contents, visible)})


def not_freed_yet(ledger: Ledger, records: Iterable[AuditRecord]) -> set[str]:
    """Return the UIDs of the deleted objects that have savings, and are still there."""
    object_records = ledger.objects.get_all({record.uid for record in records if record.uid and record.freed})
    return {uid for uid, record in object_records.items() if record.state and record.state.is_leaving}


def worth_restoring(ledger: Ledger, policy: Policy, records: Iterable[AuditRecord]) -> set[str]:
    """Return the UIDs of the deleted objects that should have a backup.

    The archive is not asked. It is taken to have each backup that is within `retention.backups`.
    """
    in_redis = without_archive(ledger)
    has_an_archive = bool(ledger.archive.url())
    oldest_backup_time = ledger.store.now() - policy.retention.backups

    def should_be_archived(deletion: AuditRecord) -> bool:
        action = ACTIONS.get(deletion.action)
        return bool(has_an_archive and action and action.backs_up and time_of(deletion.id) > oldest_backup_time)

    uids = set()
    for record in records:
        is_a_deletion = record.is_the_deletion and record.verb != DRY_RUN_VERB
        if record.uid and is_a_deletion and (should_be_archived(record) or has_a_backup(in_redis, record)):
            uids.add(record.uid)
    return uids
