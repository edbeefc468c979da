"""Searches the history for the console, by words as well as by the filters of `history`.

Only a search by name has an index. Any other reads the log from its newest record on, and the log can have a million.
So a search for a page can be told to stop after some number of records, and then says where to go on.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.operations import history
from deadhead.operations.subjects import Visible


@dataclass
class HistorySearch:
    """One search of the history. The console makes it from its filter form, for a page or for an export."""

    wanted: AuditFilter
    visible: Visible
    words: str = ""
    """A record must have each of these words somewhere, in any case."""
    start: float | None = None
    end: float | None = None
    """The first and the last second that are wanted."""
    before: str | None = None
    """The id of the last record of the previous page."""
    max_reads: int | None = None
    stopped_at: AuditRecord | None = None
    """The last record that was read, if `records` has stopped for `max_reads`."""

    def records(self, ledger: Ledger) -> Iterator[AuditRecord]:
        """Yield the matching records, the newest first."""
        wanted = self.wanted
        # The other filters are applied here, so that the records which fail them are counted too.
        verb = wanted.verb if wanted.verb == history.DRY_RUN_VERB else None
        coarse_filter = AuditFilter(name=wanted.name, uid=wanted.uid, verb=verb)
        since = None if self.start is None else ledger.store.now() - self.start
        words = self.words.lower().split()

        last_read = None
        for reads, record in enumerate(history.records(ledger, coarse_filter, since, self.end, self.before)):
            # Records that share an id must not be parted, since the next search starts before that id.
            if self.max_reads and reads >= self.max_reads and last_read and record.id != last_read.id:
                self.stopped_at = last_read
                return
            last_read = record
            for found in _with_words(record, words):
                if wanted.admits(found) and self.visible(found.action, found):
                    yield found


def _with_words(record: AuditRecord, words: list[str]) -> Iterator[AuditRecord]:
    """Yield the record if it has all of the words. Otherwise yield each object that went along and has them."""
    if not words:
        yield record
        return
    people = (record.owner, record.sender, record.approver)
    text = " ".join(filter(None, (record.cluster, record.subject, record.rule, record.evidence, *people))).lower()
    missing_words = [word for word in words if word not in text]
    if not missing_words:
        yield record
        return
    for content in record.contents:
        if all(word in f"{content.kind} {content.name}".lower() for word in missing_words):
            yield record.about_content(content)
