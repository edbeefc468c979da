"""Prints audit records, for `deadhead audit` and `deadhead explain`."""

import sys
from collections.abc import Iterable

from deadhead.base.text import printable, printable_json, shorten
from deadhead.ledger.audit import AuditRecord
from producers.cli.app import Format
from producers.cli.output import print_entry, print_table

RESULT_LENGTH = 200
"""The most characters of a write's result that are shown. A refusal can quote a long answer of the server."""

_PLACEHOLDER_RULES = ("operator", "notify")
"""What stands in place of a rule in the record of a person's act or of a message. It is not worth showing."""
_USUAL_RESULTS = ("accepted", "dry run")
"""The results that a terminal leaves out, so that the others stand out."""


def print_audit_records(records: Iterable[AuditRecord]) -> None:
    """Print a table in a pipe, and an entry for each record at a terminal."""
    if sys.stdout.isatty():
        _print_at_terminal(records)
    else:
        headings = ("TIME", "SENDER", "JOB", "WRITE", "CLUSTER", "OBJECT", "RESULT", "WHY")
        print_table(headings, map(_table_row, records))


def stream_audit_records(records: Iterable[AuditRecord], output: Format) -> None:
    """Print each record on one line as soon as it arrives, for `--follow`."""
    for record in records:
        if output is Format.JSON:
            print(printable_json(record.model_dump_json()), flush=True)
        else:
            print(printable("  ".join(_table_row(record))), flush=True)


def _print_at_terminal(records: Iterable[AuditRecord]) -> None:
    """Print each record with its reason below it. A reason that is the same as the one before is left out."""
    previous_details = ""
    for record in records:
        headline = [(record.time, "dim"), (record.verb, "bold"), (record.subject, ""), (f"on {record.cluster}", "dim")]
        if record.result not in _USUAL_RESULTS:
            headline.append((shorten(record.result, RESULT_LENGTH), "red"))

        details = _reason(record)
        if record.owner:
            details += f"; owner {record.owner}"
        details += f"; by {record.sender}"
        if record.job:
            details += f", job {record.job}"

        print_entry(headline, "" if details == previous_details else details)
        previous_details = details


def _table_row(record: AuditRecord) -> tuple[str, ...]:
    result = shorten(record.result, RESULT_LENGTH)
    return record.time, record.sender, record.job, record.verb, record.cluster, record.subject, result, _reason(record)


def _reason(record: AuditRecord) -> str:
    """Return the evidence for the write, and any approver. The rule is in front unless the evidence names it."""
    if record.rule in _PLACEHOLDER_RULES or record.rule in record.evidence:
        reason = record.evidence
    else:
        reason = f"{record.rule}: {record.evidence}"
    return f"{reason}; approved by {record.approver}" if record.approver else reason
