"""Picks records from the audit log, in the same way for the command and the HTTP API."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from deadhead.ledger.audit import Record


@dataclass(frozen=True)
class Filter:
    """A record must equal every field that is given. A kind may be in any case, as for kubectl."""

    cluster: str | None = None
    namespace: str | None = None
    kind: str | None = None
    name: str | None = None
    uid: str | None = None
    job: str | None = None
    action: str | None = None
    sender: str | None = None

    def matches(self, record: Record) -> bool:
        return all(
            wanted.casefold() == record.kind.casefold() if field == "kind" else wanted == getattr(record, field)
            for field, wanted in vars(self).items()
            if wanted is not None
        )

    def select(self, records: Iterable[Record]) -> Iterator[Record]:
        return filter(self.matches, records)
