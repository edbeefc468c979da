"""How audit records are shown."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.operations.clusters import known_clusters
from deadhead.schema.fields import nearest
from deadhead.schema.policy import load_policy
from producers.cli.output import print_entry, print_table


def record_row(record: Record) -> tuple[str, ...]:
    why = (
        record.evidence
        if record.rule in ("operator", "notify") or record.rule in record.evidence
        else f"{record.rule}: {record.evidence}"
    )
    return (
        record.time,
        record.sender,
        record.job,
        record.verb,
        record.cluster,
        record.subject,
        shorten(record.result, 200),
        why,
    )


def print_records(records: Iterable[Record]) -> None:
    """In a pipe, a line each. At a terminal the reason has a line of its own, unless it is the same as the last."""
    if not sys.stdout.isatty():
        return print_table(
            ("TIME", "SENDER", "JOB", "WRITE", "CLUSTER", "OBJECT", "RESULT", "WHY"), map(record_row, records)
        )
    before = ""
    for record in records:
        time, sender, job, verb, cluster, subject, result, why = record_row(record)
        head = [(time, "dim"), (verb, "bold"), (subject, ""), (f"on {cluster}", "dim")]
        owner = f"; owner {record.owner}" if record.owner else ""
        details = f"{why}{owner}; by {sender}{f', job {job}' if job else ''}"
        print_entry(
            [*head, ("" if result in ("accepted", "dry run") else result, "red")], "" if details == before else details
        )
        before = details
    return None


def require_known_cluster(ledger: Ledger, cluster: str | None) -> None:
    """A misspelt name must not pass for a cluster on which nothing has happened."""
    if not cluster:
        return
    local = None
    with suppress(InvalidInput):
        local = load_policy()
    names = {each.name for each in known_clusters(ledger, ledger.policies.in_force(local) or local)}
    if cluster not in names:  # It may have left the fleet.
        names |= {each.cluster for each in chain(ledger.audit.newest_first(), ledger.dry_runs.newest_first())}
    if cluster not in names:
        raise InvalidInput(f"unknown cluster {cluster:.80} ({shorten(nearest(cluster, sorted(names - {'*'})), 300)})")
