"""The audit log: every write to an outside system, and every act of a person. It is one Redis stream.

A write has two entries. Its record `{json}` is appended before the call is made, by the script that permits the write
(see `limits`). Its result `{of, result}` is appended afterwards, and names the record's id. If the worker dies in
between, the record still shows that the write may have happened. The readers here join the two entries again.

An entry whose `of` is `-` belongs to no record. It marks a pause or a tripped breaker for `continuity`.

With an `archive`, no entry is trimmed before it has been copied, and a search goes on in the archive where the stream
ends. In a range of the stream, `(` before an id excludes that id.
"""

import heapq
import math
import operator
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, dropwhile, groupby
from typing import Any, NamedTuple

from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema

from deadhead.base.errors import Transient
from deadhead.base.iterators import batched
from deadhead.base.times import MINUTE, format_time
from deadhead.kube.well_known import is_spelling_of
from deadhead.ledger.archive import Archive
from deadhead.ledger.archive.bucket import ArchiveUnavailable
from deadhead.ledger.audit_index import NameIndex
from deadhead.ledger.keys import AUDIT, AUDIT_TRIMMED, LOSS_ACCEPTED, LOST
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.ledger.stream_ids import Position, end_position, position, time_of
from deadhead.schema.results import About, SavedObject
from deadhead.schema.savings import Holders, Prices, Savings, currency_of, priced, without_cost

MAX_ENTRIES = 2_000_000
"""The log is trimmed to about this many entries, however young they are."""
UNKNOWN = "unknown"
"""The result of a write whose result is not in the log."""

_LONGEST_CALL = 150
"""Seconds for which a write's result is waited for, before it counts as unknown."""
_RESULT_LAG = 15 * MINUTE
"""The most seconds by which a write's result is a later entry than its record."""
_PAGE = 1000
"""The most entries that one command reads."""
DELETION_VERBS = ("delete", "deprovision")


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
    freed: dict[str, int | float] = Field(default={})
    """What a deletion frees, such as `storageBytes`. Where it is shown, it has `monthlyCost` if there are prices."""
    retained: dict[str, int] = Field(default={})
    """The bytes of each disk that outlives a deletion and is still billed, by its PersistentVolume's name."""
    currency: str | None = Field(default=None, exclude_if=operator.not_)
    """The currency of `monthlyCost`."""
    holders: SkipJsonSchema[Holders] = Field(default={}, exclude_if=operator.not_)
    """Which objects hold what is freed, as in `Savings`. It is stored for the report, and never shown."""
    contents: list[SavedObject] = Field(default=[])
    """The objects that go with the object and are in its backup. What controllers will make again is left out."""
    root: str | None = None
    """For an object that went along with another: the UID of that other object, whose record this one is made from."""
    approver: str | None = None
    """Who has approved the deletion, if it needed an approval. `sender` is whatever had started the work."""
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
        return self.verb.endswith(DELETION_VERBS) and not self.result.startswith("refused")

    @property
    def savings(self) -> Savings:
        return Savings(without_cost(self.freed), self.retained, holders=self.holders)

    def as_shown(self, prices: Prices | None) -> "AuditRecord":
        """Return the record for people and programs, with what its savings are worth at today's prices."""
        if not self.freed:
            return self
        amounts = self.savings.freed
        shown = {"freed": priced(amounts, prices), "currency": currency_of(amounts, prices), "holders": {}}
        return self.model_copy(update=shown)

    def about_content(self, content: SavedObject) -> "AuditRecord":
        """Make the record of an object that went along with this record's object. The two records share their id."""
        condition = "" if content.certain else ", unless another of its owning objects has stayed"
        update: dict[str, Any] = content.model_dump(include={"kind", "namespace", "name", "uid"}) | {
            "owner": content.owner or self.owner,
            "root": self.uid,
            "evidence": f"it went with {self.subject}{condition}: {self.evidence}",
            "dependents": {},
            "freed": {},
            "retained": {},
            "holders": {},
            "contents": [],
        }
        return self.model_copy(update=update)


class AuditFilter(BaseModel):
    """A record must equal every field that is given. A kind may be spelt in any way that kubectl takes."""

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
        return is_spelling_of(wanted, found or "")
    if field == "verb" and wanted == "delete":
        return (found or "").endswith(DELETION_VERBS)
    return wanted == found


class AuditPage(NamedTuple):
    """A part of the log, as `Audit.pages_after` yields it."""

    records: list[AuditRecord]
    settled_until: str
    """The id of the last entry up to which no record still waits for its result."""


def with_wanted_contents(record: AuditRecord, wanted: AuditFilter) -> Iterator[AuditRecord]:
    """Yield the record, and then one for each of its contents that has the wanted name or UID."""
    yield record
    for content in record.contents:
        if content.name == wanted.name or content.uid == wanted.uid:
            yield record.about_content(content)


class Audit:
    """The part of the ledger that reads and trims the audit log, and adds results and people's acts to it."""

    def __init__(self, store: Store, archive: Archive) -> None:
        self._store = store
        self._archive = archive
        self._redis = store.redis
        self._conclude = script(store.redis, "conclude_writes")
        self._unsent_results: deque[Sequence[tuple[str, str]]] = deque()
        self.names = NameIndex(store)

    def conclude(self, results: Sequence[tuple[str, str]]) -> None:
        """Append the results of writes. Each is a pair of the record's id and the result.

        If Redis does not take them, they are kept for `send_unsent_results`, and the error is raised.
        """
        if not results:
            return
        try:
            self._conclude(args=list(chain.from_iterable(results)))
        except Transient:
            self._unsent_results.append(results)
            raise

    def send_unsent_results(self) -> None:
        """Append the results that Redis has not taken before. A worker does that with each heartbeat."""
        with suppress(IndexError):  # None are left.
            while True:
                self.conclude(self._unsent_results.popleft())

    def note(self, sender: str, verb: str, evidence: str, cluster: str | None = None, **about: Any) -> None:
        """Record what a person did to Deadhead itself, such as a pause, a resume or a retry."""
        record = record_of_operator_act(sender, verb, evidence, cluster, **about)
        record_id = self._redis.xadd(AUDIT, {"json": record.model_dump_json(exclude_defaults=True)})
        self.conclude([(record_id, "accepted")])

    def trim(self, keep_for: float) -> None:
        """Remove the entries that are older than `keep_for` seconds, and the oldest beyond `MAX_ENTRIES`.

        An entry that the archive lacks stays in any case.
        """
        copied_until = self._archive.copied_until()
        cutoff = max(0, self._store.now() - keep_for)
        if copied_until:
            cutoff = min(cutoff, time_of(copied_until))
        cutoff_ms = int(cutoff * 1000)
        if cutoff_ms > int(self._redis.get(AUDIT_TRIMMED) or 0):
            pipe = self._redis.pipeline()
            # The cutoff is stored so that no process takes a trimmed entry for a lost one.
            pipe.set(AUDIT_TRIMMED, cutoff_ms)
            pipe.xtrim(AUDIT, minid=cutoff_ms, approximate=False)
            pipe.execute()

        if not copied_until:
            self._redis.xtrim(AUDIT, maxlen=MAX_ENTRIES)
            return
        excess = self._redis.xlen(AUDIT) - MAX_ENTRIES
        if excess > 0 and (oldest := self._redis.xrange(AUDIT, "-", copied_until, count=min(excess + 1, 10 * _PAGE))):
            first_to_stay, _ = oldest[-1]
            self._redis.xtrim(AUDIT, minid=first_to_stay, approximate=False)

    def last_id(self) -> str:
        """Return the id of the newest entry, or "0-0" if the log is empty."""
        return next((entry_id for entry_id, _ in self._redis.xrevrange(AUDIT, count=1)), "0-0")

    def newest_first(self, since: float = 0) -> Iterator[AuditRecord]:
        """Yield the records with their results, back to the time `since`."""
        return self.search(AuditFilter(), since)

    def search(
        self, wanted: AuditFilter, since: float = 0, until: float | None = None, before: str | None = None
    ) -> Iterator[AuditRecord]:
        """Yield the records that pass a filter, newest first.

        They are from the time `since` to the end of the second `until`, and older than the record with the id `before`.
        A search by name or UID also finds an object that went along with another.

        If the archive cannot be read, `ArchiveUnavailable` is raised once the records in Redis have been yielded.
        """
        end = end_position(until, before)
        end_ms, _ = end
        # Start a little past the end, where the results and the repetitions of the last records are.
        start = (end_ms + _RESULT_LAG * 1000, 0)
        if wanted.name:
            in_redis = self._find_by_name(wanted.name, wanted, since)
        else:
            in_redis = self._read_backwards(since, until="+" if end_ms == math.inf else str(int(start[0])))

        records = self._with_archived(in_redis, since, start, mentioning=wanted.name or wanted.uid)
        if wanted.name or wanted.uid:
            records = chain.from_iterable(with_wanted_contents(record, wanted) for record in records)
        in_range = dropwhile(lambda record: position(record.id) >= end, _mark_repeated_deletions(records))
        return wanted.select(in_range)

    def pages_after(self, after: str) -> Iterator[AuditPage]:
        """Yield the log after the id `after`, from the oldest entry on, for the archive."""
        settled_until = after
        is_settled_so_far = True
        while entries := self._redis.xrange(AUDIT, f"({after}", count=5 * _PAGE):
            results = {fields["of"]: fields["result"] for _, fields in reversed(entries) if "of" in fields}
            records = []
            for entry_id, fields in entries:
                if "json" in fields:
                    record = read_record(entry_id, fields, results.get(entry_id, UNKNOWN))
                    if entry_id not in results:
                        record = self._with_result(record)
                    records.append(record)
                    if record.result == UNKNOWN and time_of(entry_id) > self._store.now() - _LONGEST_CALL:
                        is_settled_so_far = False
                if is_settled_so_far:
                    settled_until = entry_id
                after = entry_id
            yield AuditPage(records, settled_until)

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
                record_id for record_id in awaiting_result if time_of(record_id) < self._store.now() - _LONGEST_CALL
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

    def _with_archived(
        self, in_redis: Iterator[AuditRecord], since: float, start: Position, mentioning: str | None
    ) -> Iterator[AuditRecord]:
        """Yield the records from Redis, and then the older ones from the archive, which is read only if needed."""
        if not self._archive.url():
            yield from in_redis
            return

        complete_since = self._complete_since()
        for record in in_redis:
            if position(record.id) < complete_since:
                in_redis = chain([record], in_redis)
                break
            yield record
        if (since * 1000, 0) >= complete_since:
            return

        # Redis may have further records, from before a loss. A failure of the archive must not hide those.
        failures: list[ArchiveUnavailable] = []

        def archived() -> Iterator[AuditRecord]:
            try:
                lines = self._archive.audit_lines(since, before=min(start, complete_since), mentioning=mentioning)
                yield from map(AuditRecord.model_validate, lines)
            except ArchiveUnavailable as error:
                failures.append(error)

        merged = heapq.merge(in_redis, archived(), key=lambda record: position(record.id), reverse=True)
        for _, copies in groupby(merged, key=lambda record: record.id):
            yield next(copies)
        if failures:
            raise failures[0]

    def _complete_since(self) -> Position:
        """Return the position from which on Redis has every entry. A loss of data may have left a gap before that."""
        oldest = self._redis.xrange(AUDIT, count=1)
        if not oldest:
            return math.inf, 0
        oldest_id, _ = oldest[0]
        last_loss = max(float(moment or 0) for moment in self._redis.mget([LOST, LOSS_ACCEPTED]))
        return max(position(oldest_id), (last_loss * 1000, 0))

    def _find_by_name(self, name: str, wanted: AuditFilter, since: float) -> Iterator[AuditRecord]:
        """Yield the records that name an object of that name, newest first, without reading the rest of the log."""
        record_ids = (record_id for record_id in self.names.ids_of(name) if position(record_id) >= (since * 1000, 0))
        # Finding a result takes further reads, so filter first. The verb must wait, as `delete` depends on the result.
        any_verb = wanted.model_copy(update={"verb": None})
        for record in self._read_by_id(record_ids):
            if any(map(any_verb.admits, with_wanted_contents(record, wanted))):
                yield self._with_result(record)

    def _read_by_id(self, record_ids: Iterator[str]) -> Iterator[AuditRecord]:
        """Yield those of the records that are still in the log, without their results."""
        for chunk in batched(record_ids, 32):
            pipe = self._redis.pipeline(transaction=False)
            for record_id in chunk:
                pipe.xrange(AUDIT, record_id, record_id)
            for entry_id, fields in chain.from_iterable(pipe.execute()):
                yield read_record(entry_id, fields, UNKNOWN)

    def _with_result(self, record: AuditRecord) -> AuditRecord:
        """Look for a record's result. It is usually among the next few entries, so the pages start small and double."""
        after = record.id
        upper = str(int((time_of(record.id) + _RESULT_LAG) * 1000))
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
    update = {"id": entry_id, "time": format_time(time_of(entry_id)), "result": result}
    return AuditRecord.model_validate_json(fields["json"]).model_copy(update=update)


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
            record.retained = {}
            record.holders = {}
        yield record
