"""The audit log. A write has two entries: its record, made before the call, and its result."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile, islice
from typing import Any

from pydantic import BaseModel, Field

from deadhead.base.times import MINUTE, format_time
from deadhead.ledger.audit_index import NameIndex
from deadhead.ledger.keys import AUDIT, AUDIT_TRIMMED
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.schema.results import About

MAX_ENTRIES = 2_000_000
UNKNOWN = "unknown"
_LONGEST_CALL = 150
_RESULT_LAG = 15 * MINUTE
"""A write's result is a later entry than its record, by at most this much."""
_DELETIONS = "delete", "deprovision"


class Record(About):
    id: str = ""
    time: str = ""
    sender: str
    job: str
    action: str
    verb: str
    rule: str
    evidence: str
    dependents: dict[str, int] = Field(default={})
    """How many objects of each kind go with it."""
    freed: dict[str, int] = Field(default={})
    """The storage, CPU and memory that it had asked for."""
    result: str = UNKNOWN
    """Stays unknown if the worker died during the call."""
    repeated: bool = Field(default=False, exclude=True)
    """A later record is about the deletion of the same object. It is set as the log is read."""

    @property
    def is_the_deletion(self) -> bool:
        """Whether this is the one record that counts as its object's deletion."""
        return self.may_have_deleted and not self.repeated

    @property
    def may_have_deleted(self) -> bool:
        return self.verb.endswith(_DELETIONS) and not self.result.startswith("refused")


class Filter(BaseModel):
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
        """What is no record has no sender or verb, and is admitted whatever they are."""
        if self.verb == "delete" and isinstance(about, Record) and not about.is_the_deletion:
            return False
        for name, value in vars(self).items():
            its = about.place if name == "namespace" else getattr(about, name, value)
            if value is not None and name in Filter.model_fields and not _same(name, value, its):
                return False
        return True

    def select(self, records: Iterable[Record]) -> Iterator[Record]:
        return filter(self.admits, records)


def _same(field: str, wanted: str, found: str | None) -> bool:
    if field == "kind":
        return wanted.casefold() == (found or "").casefold()
    return wanted == found or ((field, wanted) == ("verb", "delete") and (found or "").endswith(_DELETIONS))


class Audit:
    def __init__(self, store: Store) -> None:
        self._store, self._redis, self.names = store, store.redis, NameIndex(store)
        self._conclude = script(store.redis, "conclude_writes")

    def conclude(self, results: Sequence[tuple[str, str]]) -> None:
        """Adds results, each with the id of its record."""
        if results:
            self._conclude(args=[word for each in results for word in each])

    def note(self, sender: str, verb: str, evidence: str, cluster: str | None = None, **about: Any) -> None:
        """Records what a person did to Deadhead itself: a pause, a release or an approval."""
        record = operators_record(sender, verb, evidence, cluster, **about)
        self.conclude([(self._redis.xadd(AUDIT, {"json": record.model_dump_json(exclude_defaults=True)}), "accepted")])

    def trim(self, keep_for: float) -> None:
        if (before := int(max(0, self._store.now() - keep_for) * 1000)) > int(self._redis.get(AUDIT_TRIMMED) or 0):
            # So that no process takes a trimmed entry for a lost one.
            self._redis.pipeline().set(AUDIT_TRIMMED, before).xtrim(AUDIT, minid=before, approximate=False).execute()
        self._redis.xtrim(AUDIT, maxlen=MAX_ENTRIES)

    def last_id(self) -> str:
        return next((entry_id for entry_id, _ in self._redis.xrevrange(AUDIT, count=1)), "0-0")

    def newest_first(self, since: float = 0, until: str = "+") -> Iterator[Record]:
        return _one_deletion_each(self._newest_first(since, until))

    def _newest_first(self, since: float, until: str) -> Iterator[Record]:
        results: dict[str, str] = {}
        upper = until
        while page := self._redis.xrevrange(AUDIT, upper, str(max(0, int(since * 1000))), count=1000):
            for entry_id, fields in page:
                if "of" in fields:
                    results.setdefault(fields["of"], fields["result"])
                else:
                    yield read_record(entry_id, fields, results.pop(entry_id, UNKNOWN))
            upper = f"({page[-1][0]}"

    def search(
        self, wanted: Filter, since: float = 0, until: float | None = None, before: str | None = None
    ) -> Iterator[Record]:
        """Newest first, to the end of the second `until`, and `before` a record's id. A name is looked up."""
        end = end_position(until, before)
        if wanted.name:
            ids = (each for each in self.names.ids_of(wanted.name) if (since * 1000, 0) <= position(each))
            named = wanted.model_copy(update={"verb": None}).select(self._read(ids))
            records = _one_deletion_each(map(self._with_result, named))
        else:
            records = self.newest_first(since, "+" if end[0] == math.inf else str(int(end[0] + _RESULT_LAG * 1000)))
        return wanted.select(dropwhile(lambda each: position(each.id) >= end, records))

    def _read(self, ids: Iterator[str]) -> Iterator[Record]:
        while share := list(islice(ids, 32)):
            pipe = self._redis.pipeline(transaction=False)
            for each in share:
                pipe.xrange(AUDIT, each, each)
            yield from (read_record(found[0][0], found[0][1], UNKNOWN) for found in pipe.execute() if found)

    def _with_result(self, record: Record) -> Record:
        lower, upper, count = record.id, str(int((_moment(record.id) + _RESULT_LAG) * 1000)), 8
        while page := self._redis.xrange(AUDIT, f"({lower}", upper, count=(count := min(2 * count, 1000))):
            if result := next((fields["result"] for _, fields in page if fields.get("of") == record.id), None):
                return record.model_copy(update={"result": result})
            lower = page[-1][0]
        return record

    def follow(self, after: str) -> Iterator[Record]:
        """Each write recorded after the id `after`, as soon as its result is known or overdue. Never ends."""
        waiting: dict[str, dict[str, str]] = {}
        while True:
            for _, entries in self._redis.xread({AUDIT: after}, count=1000, block=1000) or ():
                for entry_id, fields in entries:
                    after = entry_id
                    if "of" not in fields:
                        waiting[entry_id] = fields
                    elif fields["of"] in waiting:
                        yield read_record(fields["of"], waiting.pop(fields["of"]), fields["result"])
            for overdue in [each for each in waiting if _moment(each) < self._store.now() - _LONGEST_CALL]:
                yield read_record(overdue, waiting.pop(overdue), UNKNOWN)


def operators_record(sender: str, verb: str, evidence: str, cluster: str | None = None, **about: Any) -> Record:
    fields = {"job": "", "action": "", "kind": "", "rule": "operator", **about}
    return Record(sender=sender, verb=verb, cluster=cluster or "*", evidence=evidence, **fields)


def _one_deletion_each(newest_first: Iterable[Record]) -> Iterator[Record]:
    """Mark all but the last deletion of each object as repeated. Only that one has freed anything.

    A worker that dies in mid-call leaves a record, and so does the next attempt. So do two jobs with one object.
    """
    deleted: set[str] = set()
    for record in newest_first:
        if record.may_have_deleted and record.uid:
            record.repeated = record.uid in deleted
            deleted.add(record.uid)
        if not record.is_the_deletion:
            record.freed = {}
        yield record


def position(entry_id: str) -> tuple[float, int]:
    milliseconds, _, number = entry_id.partition("-")
    return int(milliseconds), int(number)


def end_position(until: float | None, before: str | None) -> tuple[float, int]:
    """The first that is past the second `until`, or no longer `before` that id."""
    by_time = math.inf if until is None else (int(until) + 1) * 1000, 0
    return min(position(before), by_time) if before else by_time


def _moment(entry_id: str) -> float:
    return int(entry_id.partition("-")[0]) / 1000


def read_record(entry_id: str, fields: dict[str, str], result: str) -> Record:
    update = {"id": entry_id, "time": format_time(_moment(entry_id)), "result": result}
    return Record.model_validate_json(fields["json"]).model_copy(update=update)
