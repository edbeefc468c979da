"""Moves format 1's jobs to the new queue.

A job of format 1 was one flat JSON object, called `fields` here. Most jobs are converted and stored again. A job that
only waited for an object's time is dropped, because that time is now in the object's record. Format 1 also had
timetables, which were sets of objects with a due time, and those become looks at the objects' records.
"""

import hashlib
from typing import Any, NamedTuple

import orjson
from msgspec.structs import replace

from deadhead.base.times import MINUTE
from deadhead.ledger import Ledger
from deadhead.ledger.migrations.format_2.objects import merge
from deadhead.ledger.migrations.format_2.old_keys import OldKeys, old, without_prefix
from deadhead.ledger.objects import Name
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, Place, RecordedPlan
from deadhead.ledger.queue.job import Job, JobKind, Memory, Origin, State, new_job
from deadhead.ledger.queue.storage import Change, Edit
from deadhead.ledger.store import FORMAT
from deadhead.safety.batch import Address, Batch
from deadhead.schema.events import Event
from deadhead.schema.policy.notify import WEBHOOK
from deadhead.schema.results import Notice

FIRST_LOOK_WITHIN = 10 * MINUTE
"""Seconds within which a worker judges a migrated object again, which fills in what format 1 did not store."""
OLD_PERMITS_LAST = 2
"""Seconds after which a step of an earlier release can no longer be writing."""
_NO_ROUTE = "unrouted"
"""No route has this destination, so workers pass its notices on to the routes that take them."""

_KINDS_BY_STEP = {"notify.route": JobKind.BACKGROUND, "notify.events": JobKind.SIDE_EFFECT}
_RENAMED_IN_A_BATCH = {"doomed": "candidates", "outlinedUnder": "judgedUnder"}
_PROGRESS_FIELDS = ("step", "passes", "attempts", "polls", "crashes", "parkings", "lethal", "refused", "closing")


class _HeldObject(NamedTuple):
    """An object that a held job waits with."""

    job: Job
    place: Place
    owner: str | None


def migrate_jobs(ledger: Ledger, stored: OldKeys) -> None:
    """Migrate the timetables and the jobs. This is run again for jobs that an earlier release records later."""
    # An earlier release recreates this key with any job that it records, which shows that there is more to migrate.
    ledger.store.redis.unlink(old("lanes"))

    for pattern in ("timetable:*", "timetable-taken:*"):
        for key in stored.scan(pattern):
            _prefix, _family, action, cluster = key.split(":")
            for entries in stored.drain_members(without_prefix(key)):
                addresses = [Address(*orjson.loads(entry)) for entry in entries]
                _migrate_due_times(ledger, action, cluster, addresses)

    for chunk in stored.drain_strings("job"):
        old_jobs = [orjson.loads(raw) for raw in chunk.values()]
        for fields in old_jobs:
            _post_gathered_notices(ledger, fields)
        jobs = [_convert(fields, ledger.store.now()) for fields in old_jobs if _is_still_needed(fields)]
        _record_held_objects(ledger, jobs)
        jobs = _replace_sleepers_with_records(ledger, jobs)
        ledger.jobs.change_all([_edit_that_stores(job) for job in jobs])


def _migrate_due_times(ledger: Ledger, action: str, cluster: str, addresses: list[Address]) -> None:
    """Give each object's record a look. The objects that have no record get one job, which makes their records."""
    names = [(cluster, address.namespace, address.name) for address in addresses]
    records = _schedule_looks(ledger, names, action)
    recorded = {(record.place.kind, record.place.namespace, record.place.name) for record in records}
    unrecorded = [address for address in addresses if (address.kind, address.namespace, address.name) not in recorded]
    if not unrecorded:
        return

    # The job's id depends only on its objects, so a repeated migration makes the same job again.
    unrecorded.sort(key=str)
    salt = hashlib.sha256(str(unrecorded).encode()).hexdigest()
    memory = Memory(Batch(addresses=unrecorded).stored())
    job = new_job(Event(action=action, cluster=cluster), JobKind.SUBTASK, salt, first_step="expire.find", memory=memory)
    ledger.jobs.change_all([ledger.jobs.edit_to_start(job, Origin(at=ledger.store.now()))])


def _schedule_looks(ledger: Ledger, names: list[Name], action: str) -> list[ObjectRecord]:
    """Let workers look at the records of these objects by themselves, and return the records that exist.

    Only objects that format 1 really waited for get here. So a record that only a dry run has left stays passive.
    """

    def with_a_look(record: ObjectRecord, now: float) -> ObjectRecord:
        wanted_at = min(record.due or now, now + FIRST_LOOK_WITHIN)
        return replace(record, passive=False, look=round(max(now, wanted_at), 3))

    records = [record for record in ledger.objects.named(names) if record.place.action == action]
    ledger.objects.edit([record.place.uid for record in records], with_a_look)
    return records


def _is_still_needed(fields: dict[str, Any]) -> bool:
    """Tell whether format 2 has a use for the job. Records have replaced one sort of job, and the outbox another."""
    first_step = fields.get("start")
    waited_for_a_timetable = _is_for_a_timetable(fields) and not first_step
    return not waited_for_a_timetable and first_step != "notify.webhook"


def _is_for_a_timetable(fields: dict[str, Any]) -> bool:
    return bool(fields["event"].get("params", {}).get("due"))


def _post_gathered_notices(ledger: Ledger, fields: dict[str, Any]) -> None:
    """Move the notices that a job carries to the outbox.

    In format 1, a job gathered its notices until its pass had ended. It then handed those for the webhook to a job of
    their own.
    """
    data = fields.get("data", {})
    action = data.get("action") or fields["event"]["action"]
    by_destination = {_NO_ROUTE: fields.get("news", {}).values()}
    if fields.get("start") == "notify.webhook":
        by_destination[WEBHOOK] = data.get("notices", ())
    for destination, notices in by_destination.items():
        if notices:
            ledger.outbox.post_to(destination, [Notice(**notice | {"action": action}) for notice in notices])


def _convert(fields: dict[str, Any], now: float) -> Job:
    """Sort the flat fields of format 1 into the parts of a `Job`."""

    def pick(*names: str) -> dict[str, Any]:
        return {name: fields[name] for name in names if name in fields}

    data = {_RENAMED_IN_A_BATCH.get(name, name): value for name, value in fields.get("data", {}).items()}
    event = fields["event"]
    if _is_for_a_timetable(fields):
        event = event | {"params": {}}
        if data.get("addresses"):
            data["revisit"] = True
    job = Job.model_validate(
        pick("id", "number", "state", "due", "updated", "reports", "next_report")
        | {
            "format": FORMAT,
            "event": event,
            "kind": _kind_of(fields),
            "first_step": fields.get("start", ""),
            "origin": pick("sender", "identity") | {"group": fields.get("crew", ""), "at": fields.get("asked", 0)},
            "lease": pick("claim", "started", "fell_due"),
            "progress": pick(*_PROGRESS_FIELDS) | {"rerun_requested_by": fields.get("again", "")},
            "memory": pick("uid", "owner", "policy") | {"data": data, "subtasks": fields.get("batches", [])},
            "summary": pick("outcome", "reason", "problem"),
        }
    )
    job.memory.interrupted = bool(job.progress.crashes or job.progress.attempts)
    if job.state is State.RUNNING:
        job.due = now + OLD_PERMITS_LAST
    elif job.state in (State.HELD, State.STUCK):
        # Its next pass gives its objects' records their true state.
        job.due = now
    return job


def _kind_of(fields: dict[str, Any]) -> JobKind:
    if first_step := fields.get("start"):
        return _KINDS_BY_STEP.get(first_step, JobKind.SUBTASK)
    return JobKind.REQUEST if fields.get("number") else JobKind.RECONCILE


def _record_held_objects(ledger: Ledger, jobs: list[Job]) -> None:
    """Give a record to each object that a held job waits with: the job's target, and the objects of its batch."""
    held: dict[str, _HeldObject] = {}
    for job in jobs:
        event = job.event
        if job.state is not State.HELD or event.dry_run:
            continue
        uid = event.uid or job.memory.uid
        if uid and event.spec.api_version:
            place = Place(
                uid, job.cluster, event.action, event.spec.api_version, event.kind, event.namespace, event.name or ""
            )
            held[uid] = _HeldObject(job, place, job.memory.owner)
        for candidate in Batch.model_validate(job.memory.data).candidates:
            place = Place.of(candidate.obj, job.cluster, event.action)
            held[candidate.uid] = _HeldObject(job, place, candidate.verdict.owner)
    merge(ledger, held, _with_holding_job)


def _with_holding_job(record: ObjectRecord, held: _HeldObject, now: float) -> ObjectRecord:
    plan = record.plan or RecordedPlan(ObjectState.HELD, held.job.summary.reason)
    if plan.question and not record.approval:
        plan = replace(plan, state=ObjectState.AWAITING_APPROVAL, due=None)
    else:
        plan = replace(plan, state=ObjectState.HELD)
    return replace(
        record,
        place=held.place,
        owner=held.owner or record.owner,
        plan=plan,
        since=int(now),
        job=held.job.id,
        passive=held.job.event.spec.request,
        look=round(now + FIRST_LOOK_WITHIN, 3),
    )


def _replace_sleepers_with_records(ledger: Ledger, jobs: list[Job]) -> list[Job]:
    """Return the jobs, without those that only wait for an object which has a record. A followed job always stays."""
    sleepers = [job for job in jobs if job.state is State.SLEEPING and job.event.name and not job.event.spec.periodic]
    recorded: set[tuple[str, Name]] = set()
    for action in {job.event.action for job in sleepers}:
        names = [_name_of(job) for job in sleepers if job.event.action == action]
        for record in _schedule_looks(ledger, names, action):
            place = record.place
            recorded.add((action, (place.cluster, place.namespace, place.name)))

    replaced_ids = set()
    for job in sleepers:
        if (job.event.action, _name_of(job)) not in recorded:
            job.due = ledger.store.now()  # Its pass makes the record.
        elif not job.reports:
            replaced_ids.add(job.id)
    return [job for job in jobs if job.id not in replaced_ids]


def _name_of(job: Job) -> Name:
    return job.cluster, job.event.namespace, job.event.name or ""


def _edit_that_stores(job: Job) -> Edit[None]:
    """Return the edit that stores a converted job, or merges it into a job of the same id that has not ended."""
    blank = new_job(job.event, job.kind)
    blank.id = job.id
    # Another number of passes would look like a new pass, which clears the results of the present one.
    blank.progress.passes = job.progress.passes

    def store(change: Change) -> None:
        present = change.job
        if present.state.ended:
            # A blank job counts as ended too. Replace all of its fields.
            vars(present).update(vars(job.draft()))
            return
        present.memory.interrupted |= job.memory.interrupted or job.lease.started
        has_new_reports = not set(job.reports) <= set(present.reports)
        if has_new_reports or job.state is State.QUEUED:
            # An earlier release has taken in an event for a job that was migrated already.
            present.reports = list(dict.fromkeys([*present.reports, *job.reports]))
            present.on_event(Origin(), change.now)

    return Edit(job.id, store, blank)
