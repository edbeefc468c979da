"""How jobs are shown, with what holds them and what is said of their objects."""

import sys
from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from typing import NoReturn

import typer

from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time
from deadhead.ledger import Ledger
from deadhead.ledger.limits import resume_command
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.stream import DeadLetter
from deadhead.operations.explain import Explanation
from deadhead.operations.holds import fleet_holds
from deadhead.operations.jobs import job_json, job_subject, unknown
from producers.cli.app import Format
from producers.cli.output import note, print_entry, print_json, print_results, print_table
from producers.cli.records import print_records

ROWS = 200


def print_jobs(jobs: Iterable[Job]) -> None:
    rows = [
        (job.id, job.state, _work(job), job.cluster, job_subject(shown), shown["due"], shown["reason"])
        for job in jobs
        if (shown := job_json(job))
    ]
    if not sys.stdout.isatty():
        print_table(("JOB", "STATE", "WORK", "CLUSTER", "OBJECT", "DUE", "REASON"), rows)
        return
    for job_id, state, work, cluster, subject, due, reason in rows:  # A table would fold the ids.
        head = [(job_id, "dim"), (state, "bold"), (subject, ""), (f"on {cluster}", "dim")]
        print_entry(head, f"{work}{f', due {due}' if due else ''}{f': {reason}' if reason else ''}")


def show_jobs(ledger: Ledger, states: list[State], cluster: str | None, output: Format) -> None:
    found = (job for _, job in ledger.jobs.in_order(states) if cluster in (None, job.cluster))
    jobs = list(found if output is Format.JSON else islice(found, ROWS + 1))
    letters = ledger.stream.dead_letters() if not cluster and State.PARKED in states else []
    pauses, breakers = ledger.limits.pauses(), ledger.limits.breakers()
    holds = fleet_holds(ledger)
    if output is Format.JSON:
        print_json(
            {
                "jobs": [job_json(job) for job in jobs],
                "deadLetters": [asdict(letter) | {"time": format_time(letter.time)} for letter in letters],
                "pauses": pauses,
                "holds": holds,
                "breakers": {budget: format_time(moment) for budget, moment in breakers.items()},
            }
        )
        return
    if jobs:
        print_jobs(jobs[:ROWS])
    if letters:
        print(end="\n" if jobs else "")
        _print_letters(letters[-ROWS:])
    if not jobs and not letters:
        print("No jobs.")
    if len(jobs) > ROWS:
        note(f"These are the first {ROWS}; -o json lists all.")
    for hold in holds:
        note(f"Work is held: {hold}.")
    for where, why in pauses.items():
        note(f"{'Every cluster' if where == '*' else f'Cluster {where}'} is {why}")
    for budget, moment in breakers.items():
        note(f"The {budget} breaker tripped at {format_time(moment)}.")


def show_one(ledger: Ledger, any_id: str, output: Format) -> None:
    job = ledger.jobs.get(any_id)
    status = ledger.reports.status(any_id, job.reports[0]) if job and job.reports else ledger.status(any_id)
    job = job or (ledger.jobs.get(status.job) if status and status.job else None)
    if not (job or status):
        raise unknown(any_id)
    if output is Format.JSON:
        print_json((job_json(job) if job else {}) | (status.model_dump() if status else {}))
        return
    if job:
        print_jobs([job])
    elif status:
        print(f"Event {status.id} is {status.state}.")
    if status and (status.results or status.errors):
        print()
        print_results(status.results, status.errors)


def say_what_is_left(ledger: Ledger, workers: bool = True) -> None:
    for hold in fleet_holds(ledger):
        note(f"Work is still held: {hold}.")
    for cluster, why in ledger.limits.pauses().items():
        note(f"Still {why} ({'every cluster' if cluster == '*' else cluster})")
    for budget in ledger.limits.breakers():
        note(f"The {budget} breaker is still tripped: `{resume_command(budget)}` clears it.")
    if workers and not ledger.workers.alive():
        note("No worker is running: start one, or repeat the command whose work was held.")


def _work(job: Job) -> str:
    """The step at which it stands, or the action if its pass is over."""
    return job.step if job.step and not (job.state.ended or job.state is State.SLEEPING) else job.event.action


def _print_letters(letters: list[DeadLetter]) -> None:
    rows = [(each.id, format_time(each.time), each.sender, shorten(each.json, 80), each.reason) for each in letters]
    print_table(("DEAD LETTER", "TIME", "SENDER", "EVENT", "REASON"), rows)


def show_explanation(found: Explanation, output: Format) -> NoReturn:
    if output is Format.JSON:
        print_json(found.in_json())
    else:
        for result in found.results:
            owner = f" (owner {result.owner})" if result.owner else ""
            print(printable(f"{result.subject} on {result.cluster}{owner}: {result.outcome}"))
            print(f"  {printable(result.reason)}")
        if found.jobs:
            print()
            print_jobs(found.jobs)
        if found.writes:
            print()
            print_records(reversed(found.writes))
        for error in found.errors:
            note(f"deadhead: {error}")
    for remark in found.notes:
        note(f"Note: {remark}.")
    raise typer.Exit(1 if found.errors else 0)
