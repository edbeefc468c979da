"""How objects and jobs are shown, with what holds them and what is said of their objects."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from typing import Any, NoReturn

import typer

from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time
from deadhead.ledger import Ledger
from deadhead.ledger.limits import resume_command
from deadhead.ledger.pauses import EVERYWHERE
from deadhead.ledger.queue.job import State
from deadhead.ledger.stream import DeadLetter
from deadhead.operations.explain import Explanation
from deadhead.operations.holds import fleet_holds, lifting_command
from deadhead.operations.jobs import job_json, job_subject, listed, unknown
from deadhead.operations.objects import Entry
from producers.cli.app import Format
from producers.cli.output import note, print_entry, print_json, print_results, print_table
from producers.cli.records import print_records

ROWS = 200


def print_objects(entries: list[Entry]) -> None:
    def state_of(entry: Entry) -> str:
        return f"{entry.state} (dry run)" if entry.dry_run else entry.state

    if not sys.stdout.isatty():
        rows = (
            (
                state_of(one),
                one.due,
                one.cluster,
                one.subject,
                one.owner,
                one.rule,
                one.version,
                shorten(one.reason, 300),
            )
            for one in entries
        )
        print_table(("STATE", "DUE", "CLUSTER", "OBJECT", "OWNER", "RULE", "VERSION", "REASON"), rows, drop_empty=True)
        return
    for entry in entries:  # A terminal has no room for a reason beside all the rest.
        place = f"on {entry.cluster}, owner {entry.owner}" if entry.owner else f"on {entry.cluster}"
        head = [(state_of(entry), "bold"), (entry.due or "", ""), (entry.subject, ""), (place, "dim")]
        print_entry(head, f"{shorten(entry.reason, 300)} (version {entry.version})")


def print_jobs(jobs: Iterable[dict[str, Any]]) -> None:
    rows = [
        (job["id"], job["state"], _work(job), job["cluster"], job_subject(job), job["due"], job["reason"])
        for job in jobs
    ]
    if not sys.stdout.isatty():
        print_table(("JOB", "STATE", "WORK", "CLUSTER", "OBJECT", "DUE", "REASON"), rows)
        return
    for job_id, state, work, cluster, subject, due, reason in rows:  # A table would fold the ids.
        head = [(job_id, "dim"), (state, "bold"), (subject, ""), (f"on {cluster}", "dim")]
        print_entry(head, f"{work}{f', due {due}' if due else ''}{f': {reason}' if reason else ''}")


def show_jobs(ledger: Ledger, states: list[State], cluster: str | None, output: Format) -> None:
    found = listed(ledger, states, cluster)
    jobs = list(found if output is Format.JSON else islice(found, ROWS + 1))
    letters = ledger.stream.dead_letters() if not cluster and State.PARKED in states else []
    pauses, breakers = ledger.pauses.reasons(), ledger.limits.breakers()
    holds, standing = fleet_holds(ledger), ledger.pauses.standing()
    if output is Format.JSON:
        print_json(
            {
                "jobs": jobs,
                "deadLetters": [asdict(letter) | {"time": format_time(letter.time)} for letter in letters],
                "pauses": pauses,
                "holds": holds,
                "breakers": {budget: format_time(trip.time) for budget, trip in breakers.items()},
                "versions": {
                    "pauses": [pause.model_dump(include={"version", "cluster", "by", "reason"}) for pause in standing],
                    "breakers": {budget: trip.version for budget, trip in breakers.items()},
                },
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
    for line in _still_standing(ledger):
        note(line)
    for budget, trip in breakers.items():
        note(f"The {budget} breaker tripped at {format_time(trip.time)} (version {trip.version}).")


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
        print_jobs([job_json(job)])
    elif status:
        print(f"Event {status.id} is {status.state}.")
    if status and (status.results or status.errors):
        print()
        print_results(status.results, status.errors)


def say_what_is_left(ledger: Ledger, workers: bool = True) -> None:
    for hold in fleet_holds(ledger):
        note(f"Work is still held: {hold}.")
    for pause in ledger.pauses.standing():
        where = "every cluster" if pause.cluster == EVERYWHERE else pause.cluster
        note(f"Still {pause.reason} ({where}): `{lifting_command(pause)}` lifts that.")
    for budget in ledger.limits.breakers():
        note(f"The {budget} breaker is still tripped: `{resume_command(budget)}` clears it.")
    if workers and not ledger.processes.workers():
        note("No worker is running: start one, or repeat the command whose work was held.")


def _work(job: dict[str, Any]) -> str:
    """Name the step at which it stands, or the action if its pass is over."""
    is_over = job["state"].ended or job["state"] is State.SLEEPING
    return str(job["action"] if is_over or not job["step"] else job["step"])


def _still_standing(ledger: Ledger) -> Iterator[str]:
    for pause in ledger.pauses.standing():
        where = "Every cluster" if pause.cluster == EVERYWHERE else f"Cluster {pause.cluster}"
        yield f"{where} is {pause.reason} (`{lifting_command(pause)}` lifts it)"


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
            print_jobs(map(job_json, found.jobs))
        if found.writes:
            print()
            print_records(reversed(found.writes))
        for error in found.errors:
            note(f"deadhead: {error}")
    for remark in found.notes:
        note(f"Note: {remark}.")
    raise typer.Exit(1 if found.errors else 0)
