"""Prints the answer of `deadhead explain`."""

from deadhead.base.text import printable
from deadhead.operations.explain import Explanation
from deadhead.operations.jobs import job_json
from producers.cli.app import Format
from producers.cli.output import note, note_errors, print_json
from producers.cli.views.audit import print_audit_records
from producers.cli.views.jobs import print_jobs


def print_explanation(explanation: Explanation, output: Format) -> None:
    if output is Format.JSON:
        print_json(explanation.as_json())
    else:
        _print_for_people(explanation)
    for remark in explanation.notes:
        note(f"Note: {remark}.")


def _print_for_people(explanation: Explanation) -> None:
    """Print the decision on the object, then its jobs, and then the writes to it from the oldest on."""
    for result in explanation.results:
        owner = f" (owner {result.owner})" if result.owner else ""
        print(printable(f"{result.subject} on {result.cluster}{owner}: {result.outcome}"))
        print(f"  {printable(result.reason)}")
        if savings := result.describe_savings():
            print(f"  its deletion {printable(savings)}")
    if explanation.jobs:
        print()
        print_jobs(map(job_json, explanation.jobs))
    if explanation.writes:
        print()
        print_audit_records(reversed(explanation.writes))
    note_errors(explanation.errors)
