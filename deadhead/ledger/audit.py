"""The audit log: every write to an outside system, and every act of a person. It is one Redis stream.

A write has two entries. Its record `{json}` is appended before the call is made, by the script that permits the write
(see `limits`). Its result `{of, result}` is appended afterwards, and names the record's id. If the worker dies in
between, the record still shows that the write may have happened. The readers here join the two entries again.

An entry whose `of` is `-` belongs to no record. It marks a pause or a tripped breaker for `continuity`.

A stream id is `MILLISECONDS-SEQUENCE`, so it gives an entry's time. In a range, `(` before an id excludes that id.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import Any

from pydantic import BaseModel, Field

from deadhead.base.times import MINUTE, format_time
from deadhead.ledger.audit_index import NameIndex
from deadhead.ledger.keys import AUDIT, AUDIT_TRIMMED
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.schema.results import About

MAX_ENTRIES = 2_000_000
"""The log is trimmed to about this many entries, however young they are."""
UNKNOWN = "unknown"
"""The result of a write whose result is not in the log."""

_LONGEST_CALL = 150
"""Seconds for which `Audit.follow` waits for a write's result, before it shows the result as unknown."""
_RESULT_LAG = 15 * MINUTE
"""The most seconds by which a write's result is a later entry than its record."""
_PAGE = 1000
"""The most entries that one command reads."""
_DELETION_VERBS = ("delete", "deprovision")


class AuditRecord(About):
    """One entry of the audit log: a write that Deadhead has made, or an act of a person."""

    # The guard makes the records of writes, and `record_of_operator_act` those of people. `id`, `time` and `result` are
    # not stored in the record's JSON: `read_record` fills them in.
    id: str = ""
    time: str = ""
    sender: str
    job: str
    action: str
    verb: str
    rule: str
    evidence: str
    dependents: dict[str, int] = Field(default={})
    """How many objects of each kind go with the object."""
    freed: dict[str, int] = Field(default={})
    """The storage, CPU and memory that the object had asked for."""
    result: str = UNKNOWN
    """How the write went. It stays unknown if the worker died during the call."""
    repeated: bool = Field(default=False, exclude=True)
    """Whether a later record is about the deletion of the same object. It is set as the log is read."""

    @property
    def is_the_deletion(self) -> bool:
        """Whether this is the one record that counts as its object's deletion."""
        return self.may_have_deleted and not self.repeated

    @property
    def may_have_deleted(self) -> bool:
        """Whether this is a deletion that is not known to have been refused."""
        return self.verb.endswith(_DELETION_VERBS) and not self.result.startswith("refused")


class AuditFilter(BaseModel):
    """A record must equal every field that is given. A kind may be in any case, as for kubectl."""

    cluster: str | None = None
    namespace: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    action: str | None = None
    sender: str | None = None
    owner: str | None = None
    rule: str | None = None
    verb: str | None = None
    """`delete` gives one record for each object that was deleted, in whatever way. It leaves out what was refused."""

    def admits(self, about: About) -> bool:
        """Tell whether an audit record, or anything else that is about an object, passes the filter.

        A field that `about` does not have counts as matching. A result, for example, has no sender or verb.
        """
        if self.verb == "delete" and isinstance(about, AuditRecord) and not about.is_the_deletion:
            return False
        for field, wanted in vars(self).items():
            # A subclass may have further fields, such as those for paging.
            if wanted is None or field not in AuditFilter.model_fields:
                continue
            found = about.home_namespace if field == "namespace" else getattr(about, field, wanted)
            if not _matches(field, wanted, found):
                return False
        return True

    def select(self, records: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
        return filter(self.admits, records)


def _matches(field: str, wanted: str, found: str | None) -> bool:
    if field == "kind":
        return wanted.casefold() == (found or "").casefold()
    if field == "verb" and wanted == "delete":
        return (found or "").endswith(_DELETION_VERBS)
    return wanted == found


class Audit:
    """The part of the ledger that reads and trims the audit log, and adds results and people's acts to it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis
        self._conclude = script(store.redis, "conclude_writes")
        self.names = NameIndex(store)

    def conclude(self, results: Sequence[tuple[str, str]]) -> None:
        """Append the results of writes. Each is a pair of the record's id and the result."""
        if results:
            self._conclude(args=list(chain.from_iterable(results)))

    def note(self, sender: str, verb: str, evidence: str, cluster: str | None = None, **about: Any) -> None:
        """Record what a person did to Deadhead itself, such as a pause, a resume or a retry."""
        record = record_of_operator_act(sender, verb, evidence, cluster, **about)
        record_id = self._redis.xadd(AUDIT, {"json": record.model_dump_json(exclude_defaults=True)})
        self.conclude([(record_id, "accepted")])

    def trim(self, keep_for: float) -> None:
        """Remove the entries that are older than `keep_for` seconds, and the oldest beyond `MAX_ENTRIES`."""
        cutoff_ms = int(max(0, self._store.now() - keep_for) * 1000)
        if cutoff_ms > int(self._redis.get(AUDIT_TRIMMED) or 0):
            pipe = self._redis.pipeline()
            # The cutoff is stored so that no process takes a trimmed entry for a lost one.
            pipe.set(AUDIT_TRIMMED, cutoff_ms)
            pipe.xtrim(AUDIT, minid=cutoff_ms, approximate=False)
            pipe.execute()
        self._redis.xtrim(AUDIT, maxlen=MAX_ENTRIES)

    def last_id(self) -> str:
        """Return the id of the newest entry, or "0-0" if the log is empty."""
        return next((entry_id for entry_id, _ in self._redis.xrevrange(AUDIT, count=1)), "0-0")

    def newest_first(self, since: float = 0, until: str = "+") -> Iterator[AuditRecord]:
        """Yield the records with their results, from the stream id `until` back to the time `since`."""
        return _mark_repeated_deletions(self._read_backwards(since, until))

    def search(
        self, wanted: AuditFilter, since: float = 0, until: float | None = None, before: str | None = None
    ) -> Iterator[AuditRecord]:
        """Yield the records that pass a filter, newest first.

        They are from the time `since` to the end of the second `until`, and older than the record with the id `before`.
        """
        end = end_position(until, before)
        end_ms, _ = end
        if wanted.name:
            records = self._find_by_name(wanted.name, wanted, since)
        elif end_ms == math.inf:
            records = self.newest_first(since)
        else:
            # Start a little past the end, where the results of the last records are.
            records = self.newest_first(since, until=str(int(end_ms + _RESULT_LAG * 1000)))
        in_range = dropwhile(lambda record: position(record.id) >= end, records)
        return wanted.select(in_range)

    def follow(self, after: str) -> Iterator[AuditRecord]:
        """Yield each record after the id `after`, as soon as its result is known or overdue. This never ends."""
        awaiting_result: dict[str, dict[str, str]] = {}
        while True:
            streams = self._redis.xread({AUDIT: after}, count=_PAGE, block=1000) or []
            for _stream, entries in streams:
                for entry_id, fields in entries:
                    after = entry_id
                    record_id = fields.get("of")
                    if record_id is None:
                        awaiting_result[entry_id] = fields
                    elif record_id in awaiting_result:
                        yield read_record(record_id, awaiting_result.pop(record_id), fields["result"])

            overdue = [
                record_id for record_id in awaiting_result if _time_of(record_id) < self._store.now() - _LONGEST_CALL
            ]
            for record_id in overdue:
                yield read_record(record_id, awaiting_result.pop(record_id), UNKNOWN)

    def _read_backwards(self, since: float, until: str) -> Iterator[AuditRecord]:
        """Yield records from the newest on. In this direction, a result is met before its record."""
        results: dict[str, str] = {}
        upper = until
        lower = str(max(0, int(since * 1000)))
        while page := self._redis.xrevrange(AUDIT, upper, lower, count=_PAGE):
            for entry_id, fields in page:
                if "of" in fields:
                    results.setdefault(fields["of"], fields["result"])
                else:
                    yield read_record(entry_id, fields, results.pop(entry_id, UNKNOWN))
            last_id, _ = page[-1]
            upper = f"({last_id}"

    def _find_by_name(self, name: str, wanted: AuditFilter, since: float) -> Iterator[AuditRecord]:
        """Yield the records about objects of one name, newest first, without reading the rest of the log."""
        record_ids = (record_id for record_id in self.names.ids_of(name) if position(record_id) >= (since * 1000, 0))
        # Finding a result takes further reads, so filter first. The verb must wait, as `delete` depends on the result.
        candidates = wanted.model_copy(update={"verb": None}).select(self._read_by_id(record_ids))
        return _mark_repeated_deletions(map(self._with_result, candidates))

    def _read_by_id(self, record_ids: Iterator[str]) -> Iterator[AuditRecord]:
        """Yield those of the records that are still in the log, without their results."""
        while chunk := list(islice(record_ids, 32)):
            pipe = self._redis.pipeline(transaction=False)
            for record_id in chunk:
                pipe.xrange(AUDIT, record_id, record_id)
            for entry_id, fields in chain.from_iterable(pipe.execute()):
                yield read_record(entry_id, fields, UNKNOWN)

    def _with_result(self, record: AuditRecord) -> AuditRecord:
        """Look for a record's result. It is usually among the next few entries, so the pages start small and double."""
        after = record.id
        upper = str(int((_time_of(record.id) + _RESULT_LAG) * 1000))
        page_size = 16
        while page := self._redis.xrange(AUDIT, f"({after}", upper, count=page_size):
            results = (fields["result"] for _, fields in page if fields.get("of") == record.id)
            if result := next(results, None):
                return record.model_copy(update={"result": result})
            after, _ = page[-1]
            page_size = min(2 * page_size, _PAGE)
        return record


def record_of_operator_act(
    sender: str, verb: str, evidence: str, cluster: str | None = None, **about: Any
) -> AuditRecord:
    """Make the record of a person's act. `about` has further fields, such as the object's kind and name."""
    fields = {"job": "", "action": "", "kind": "", "rule": "operator", **about}
    return AuditRecord(sender=sender, verb=verb, cluster=cluster or "*", evidence=evidence, **fields)


def read_record(entry_id: str, fields: dict[str, str], result: str) -> AuditRecord:
    """Parse a stream entry into a record, with the id and the time of that entry."""
    update = {"id": entry_id, "time": format_time(_time_of(entry_id)), "result": result}
    return AuditRecord.model_validate_json(fields["json"]).model_copy(update=update)


def position(entry_id: str) -> tuple[float, int]:
    """Split a stream id into its milliseconds and its sequence number. Positions compare in the order of the log."""
    milliseconds, _, sequence = entry_id.partition("-")
    return int(milliseconds), int(sequence)


def end_position(until: float | None, before: str | None) -> tuple[float, int]:
    """Return the first position that a search leaves out: past the second `until`, or at the id `before`."""
    end_ms = math.inf if until is None else (int(until) + 1) * 1000
    by_time = (end_ms, 0)
    return min(position(before), by_time) if before else by_time


def _time_of(entry_id: str) -> float:
    milliseconds, _, _ = entry_id.partition("-")
    return int(milliseconds) / 1000


def _mark_repeated_deletions(newest_first: Iterable[AuditRecord]) -> Iterator[AuditRecord]:
    """Mark all but the last deletion of each object as repeated. Only that last one has freed anything.

    A worker that dies in mid-call leaves a record, and so does the next attempt. So do two jobs with one object.
    """
    deleted_uids: set[str] = set()
    for record in newest_first:
        if record.may_have_deleted and record.uid:
            record.repeated = record.uid in deleted_uids
            deleted_uids.add(record.uid)
        if not record.is_the_deletion:
            record.freed = {}
        yield record
