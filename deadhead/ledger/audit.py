"""The audit log. A write has two entries: its record, made before the call, and its result."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydantic import BaseModel

from deadhead.base.times import format_time
from deadhead.ledger.store import AUDIT, TRIMMED, Store

MAX_ENTRIES = 2_000_000
UNKNOWN = "unknown"
_LONGEST_CALL = 150


class Record(BaseModel):
    id: str = ""
    time: str = ""
    sender: str
    job: str
    action: str
    verb: str
    cluster: str
    kind: str
    namespace: str | None = None
    name: str | None = None
    uid: str | None = None
    rule: str
    evidence: str
    dependents: dict[str, int] = {}
    """How many objects of each kind go with it."""
    result: str = UNKNOWN
    """Stays unknown if the worker died during the call."""

    @property
    def may_have_deleted(self) -> bool:
        return self.verb.endswith(("delete", "deprovision")) and not self.result.startswith("refused")


class Filter(BaseModel):
    """A record must equal every field that is given. A kind may be in any case, as for kubectl."""

    cluster: str | None = None
    namespace: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    action: str | None = None
    sender: str | None = None

    def select(self, records: Iterable[Record]) -> Iterator[Record]:
        wanted = self.model_dump(include=set(Filter.model_fields) - {"kind"}, exclude_none=True)
        return (
            record
            for record in records
            if wanted.items() <= vars(record).items()
            and (self.kind is None or self.kind.casefold() == record.kind.casefold())
        )


class Audit:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis

    def conclude(self, results: Sequence[tuple[str, str]]) -> None:
        """Adds results, each with the id of its record."""
        for record_id, result in results:
            self._redis.xadd(AUDIT, {"of": record_id, "result": result})

    def note(self, sender: str, verb: str, evidence: str, cluster: str | None = None, **about: Any) -> None:
        """Records what a person did to Deadhead itself: a pause, a release or an approval."""
        fields = {"job": "", "action": "", "kind": "", "rule": "operator", **about}
        record = Record(sender=sender, verb=verb, cluster=cluster or "*", evidence=evidence, **fields)
        self.conclude([(self._redis.xadd(AUDIT, {"json": record.model_dump_json(exclude_defaults=True)}), "accepted")])

    def trim(self, keep_for: float) -> None:
        if (before := int(max(0, self._store.now() - keep_for) * 1000)) > int(self._redis.get(TRIMMED) or 0):
            # So that no process takes a trimmed entry for a lost one.
            self._redis.pipeline().set(TRIMMED, before).xtrim(AUDIT, minid=before, approximate=False).execute()
        self._redis.xtrim(AUDIT, maxlen=MAX_ENTRIES)

    def last_id(self) -> str:
        return next((entry_id for entry_id, _ in self._redis.xrevrange(AUDIT, count=1)), "0-0")

    def newest_first(self, since: float = 0, until: str = "+") -> Iterator[Record]:
        results: dict[str, str] = {}
        upper = until
        while page := self._redis.xrevrange(AUDIT, upper, str(max(0, int(since * 1000))), count=1000):
            for entry_id, fields in page:
                if "of" in fields:
                    results.setdefault(fields["of"], fields["result"])
                else:
                    yield read_record(entry_id, fields, results.pop(entry_id, UNKNOWN))
            upper = f"({page[-1][0]}"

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


def _moment(entry_id: str) -> float:
    return int(entry_id.partition("-")[0]) / 1000


def read_record(entry_id: str, fields: dict[str, str], result: str) -> Record:
    update = {"id": entry_id, "time": format_time(_moment(entry_id)), "result": result}
    return Record.model_validate_json(fields["json"]).model_copy(update=update)
