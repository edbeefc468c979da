"""How jobs, dead letters and audit records are shown."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import NoReturn

import typer

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time
from deadhead.kube.objects import Obj, object_name
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Record
from deadhead.ledger.queue.job import Job, State
from deadhead.ledger.stream import DeadLetter
from deadhead.operations.explain import Explanation
from deadhead.operations.holds import fleet_holds
from deadhead.operations.jobs import unknown
from deadhead.schema.fields import nearest
from deadhead.schema.results import Outcome, result_for
from producers.cli.app import Format
from producers.cli.output import note, print_json, print_results, print_table

ROWS = 200


def parse_states(names: Sequence[str] | None) -> list[State]:
    for name in set(names or ()) - set(State):
        raise InvalidInput(f"--state: unknown state {name} ({nearest(name, list(State))})")
    return [State(name) for name in names or ()]


def job_json(job: Job) -> Obj:
    event = job.event
    return {
        "id": job.id,
        "state": job.state,
        "action": event.action,
        "cluster": job.cluster,
        **_about(job),
        "dryRun": event.dry_run,
        "sender": job.sender,
        "step": job.step or None,
        "attempts": job.attempts,
        "due": format_time(job.due) if job.due and job.state is not State.RUNNING else None,
        "outcome": job.outcome,
        "reason": job.problem or job.reason,
    }


def print_jobs(jobs: Iterable[Job]) -> None:
    rows = [
        (job.id, job.state, _work(job), job.cluster, _subject(job), shown["due"], shown["reason"])
        for job in jobs
        if (shown := job_json(job))
    ]
    print_table(("JOB", "STATE", "WORK", "CLUSTER", "OBJECT", "DUE", "REASON"), rows)


def show_jobs(ledger: Ledger, states: list[State], cluster: str | None, output: Format) -> None:
    # What needs a person comes first.
    wanted = states or sorted(
        (state for state in reversed(State) if not state.ended), key=lambda s: s is State.SLEEPING
    )
    jobs = [job for job in ledger.jobs.having(*wanted) if cluster in (None, job.cluster)]
    letters = ledger.stream.dead_letters() if not cluster and State.PARKED in wanted else []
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
        note(f"{len(jobs) - ROWS:,} more jobs are not shown; -o json lists all.")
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


def record_row(record: Record) -> tuple[str, ...]:
    name = object_name(record.kind, record.namespace, record.name)
    why = f"{record.rule}: {record.evidence}"
    return record.time, record.sender, record.job, record.verb, record.cluster, name, shorten(record.result, 200), why


def print_records(records: Iterable[Record]) -> None:
    print_table(("TIME", "SENDER", "JOB", "WRITE", "CLUSTER", "OBJECT", "RESULT", "WHY"), map(record_row, records))


def _work(job: Job) -> str:
    """The step at which it stands, or the action if its pass is over."""
    return job.step if job.step and not (job.state.ended or job.state is State.SLEEPING) else job.event.action


def _about(job: Job) -> Obj:
    """The job's target, or the one object that is left of its batch."""
    about = job.result(Outcome.DONE, "")
    if job.start and len(objects := job.objects) == 1:
        about = result_for(about.action, about.cluster, objects[0].obj, about.outcome, "")
    return about.model_dump(include={"kind", "namespace", "name", "uid"})


def _subject(job: Job) -> str:
    if (about := _about(job))["name"]:
        return object_name(about["kind"], about["namespace"], about["name"])
    scope = "a batch" if job.start or any(isinstance(each, list) for each in job.event.params.values()) else "all"
    return f"{scope} in {job.event.namespace}" if job.event.namespace else scope


def _print_letters(letters: list[DeadLetter]) -> None:
    rows = [(each.id, format_time(each.time), each.sender, shorten(each.json, 80), each.reason) for each in letters]
    print_table(("DEAD LETTER", "TIME", "SENDER", "EVENT", "REASON"), rows)


def show_explanation(found: Explanation, output: Format) -> NoReturn:
    if output is Format.JSON:
        print_json(
            {
                "results": [result.model_dump() for result in found.results],
                "errors": found.errors,
                "notes": found.notes,
                "jobs": [job_json(job) for job in found.jobs],
                "records": [record.model_dump() for record in reversed(found.writes)],
            }
        )
    else:
        for result in found.results:
            print(
                printable(f"{result.subject} on {result.cluster}: {result.outcome}") + f"\n  {printable(result.reason)}"
            )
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
