"""Picks records from the audit log, in the same way for the command and the HTTP API."""

from collections.abc import Iterable, Iterator

from pydantic import BaseModel

from deadhead.ledger.audit import Record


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
