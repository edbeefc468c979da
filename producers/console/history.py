"""The History page and its export. Both read the same filters in the same way, so an export has what the page has.

A page reads through to the archive when a person opens it, and never when it refreshes itself. So a page that shows
anything which only the archive has is not live.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, takewhile

from fastapi import APIRouter, Response

from deadhead.base.text import spreadsheet_cell
from deadhead.base.times import MINUTE, parse_duration
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter, AuditRecord
from deadhead.ledger.stream_ids import position
from deadhead.operations import object_search
from deadhead.operations.archive_access import noting_gaps, without_archive
from deadhead.operations.history_pages import RECORD_ID, first_page, not_freed_yet, worth_restoring
from deadhead.operations.history_search import HistorySearch
from deadhead.operations.savings_columns import cells_of_freed, cells_of_retained, columns_of_freed, columns_of_retained
from producers.api.problems import errors_shown_to
from producers.console.filters import PAGE_SIZE, CurrentFilters, Filters
from producers.console.rendering import PageRoute, link, see_other
from producers.console.sessions import CurrentVisit, Visit
from producers.console.typed_values import InvalidField, blaming, parse_local_time

MAX_EXPORTED_ROWS = 100_000
"""The most rows of a CSV export, which is built in memory."""
MAX_READS_PER_PAGE = 50_000
"""A page stops looking after this many records, and has a link that goes on. An export never stops for that."""

_NOT_IN_ONE_CELL = ("dependents", "freed", "retained", "currency", "holders", "contents", "repeated")
"""The fields of an audit record that an export leaves out, or spreads over columns of their own."""
_ENDS_WITH_A_MINUTE = re.compile(r".*[T ]\d\d:\d\d")

router = APIRouter(route_class=PageRoute)


@router.get("/history")
def history_page(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    service = visit.service
    query = _typed_filters(filters)
    suggestions = {}
    if not visit.is_refresh:
        suggestions = object_search.suggestions(object_search.visible_listings(service.ledger, visit.caller))
    try:
        search = replace(_search_for(visit, filters), max_reads=MAX_READS_PER_PAGE)
    except InvalidField as error:
        context = {"problem": str(error), "problem_field": error.field, "query": query, "suggestions": suggestions}
        return visit.page("history", status=422, **context)

    if re.fullmatch(RECORD_ID, filters.get("before")):
        search.before = filters.get("before")
    page = first_page(search.records(ledger_for(visit)), PAGE_SIZE)
    stopped_at = None if page.next else search.stopped_at
    return visit.page(
        "history",
        records=[record.as_shown(service.prices) for record in page.records],
        yet_to_free=not_freed_yet(service.ledger, page.records),
        before=stopped_at.id if stopped_at else page.next,
        searched_until=stopped_at.time if stopped_at else None,
        gaps=errors_shown_to(visit.caller, page.errors),
        is_in_redis=redis_has_all(visit, page.records, search.records),
        restorable=worth_restoring(service.ledger, service.policy, page.records),
        query=query,
        suggestions=suggestions,
    )


@router.get("/history.csv")
def history_export(visit: CurrentVisit, filters: CurrentFilters) -> Response:
    """Export the records. If some are left out, both the file's name and its last row say so."""
    try:
        search = _search_for(visit, filters)
    except InvalidField:
        # The page shows the form again, with the error beside its field.
        return see_other(link("history", **_typed_filters(filters)))

    columns = [name for name in AuditRecord.model_fields if name not in _NOT_IN_ONE_CELL]
    prices = visit.service.prices
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow([*columns, *columns_of_freed(prices), *columns_of_retained(prices)])
    gaps: list[str] = []
    records = noting_gaps(search.records(visit.service.ledger), gaps)
    for record in islice(records, MAX_EXPORTED_ROWS):
        cells = [getattr(record, column) for column in columns]
        cells += cells_of_freed(record.as_shown(prices).freed, prices)
        cells += cells_of_retained(record.retained.items(), prices)
        writer.writerow(map(spreadsheet_cell, cells))

    if next(records, None):
        gaps.append(f"these are only the newest {MAX_EXPORTED_ROWS:,} records; `deadhead audit --limit 0` has all")
    for gap in errors_shown_to(visit.caller, gaps):
        writer.writerow([spreadsheet_cell(f"INCOMPLETE: {gap}")])
    file_name = "deadhead-history-incomplete.csv" if gaps else "deadhead-history.csv"
    headers = {"Content-Disposition": f"attachment; filename={file_name}"}
    return Response(output.getvalue(), headers=headers, media_type="text/csv")


def ledger_for(visit: Visit) -> Ledger:
    """Return the ledger from which to read history, which for a refresh is one without the archive."""
    return without_archive(visit.service.ledger) if visit.is_refresh else visit.service.ledger


def redis_has_all(visit: Visit, shown: list[AuditRecord], search: Callable[[Ledger], Iterator[AuditRecord]]) -> bool:
    """Tell whether a refresh would find the shown records again, by repeating their search without the archive."""
    ledger = visit.service.ledger
    if visit.is_refresh or not shown or not ledger.archive.url():
        return True
    oldest_shown = min(position(record.id) for record in shown)
    in_redis = takewhile(lambda record: position(record.id) >= oldest_shown, search(without_archive(ledger)))
    return {record.id for record in shown} <= {record.id for record in in_redis}


def _typed_filters(filters: Filters) -> dict[str, str]:
    query = filters.pick("q", *AuditFilter.model_fields, "since", "from", "to")
    # A link keeps the zone of its times, so that it means the same to a reader in another zone.
    if "from" in query or "to" in query:
        query["zone"] = filters.get("zone") or "UTC"
    return query


def _search_for(visit: Visit, filters: Filters) -> HistorySearch:
    starts = []
    end = None
    if since := filters.get("since"):
        with blaming("since"):
            starts.append(visit.service.ledger.store.now() - parse_duration(since))
    if first := filters.get("from"):
        with blaming("from"):
            starts.append(parse_local_time(first, filters.get("zone")))
    if last := filters.get("to"):
        with blaming("to"):
            end = parse_local_time(last, filters.get("zone"))
        # The browser's field has no seconds, and the minute that it names is included.
        if _ENDS_WITH_A_MINUTE.fullmatch(last):
            end += MINUTE - 1
        if end < max([0, *starts]):
            raise InvalidField("to", "the end is before the start")

    wanted = AuditFilter(**filters.pick(*AuditFilter.model_fields))
    return HistorySearch(wanted, visit.caller.covers, filters.get("q"), max(starts, default=None), end)
