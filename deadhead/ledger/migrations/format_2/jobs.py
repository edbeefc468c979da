"""Moves format 1's jobs to the new queue. Those that only waited for an object's time give way to its record."""

import hashlib
from typing import Any

import orjson
from msgspec.structs import replace

from deadhead.base.times import MINUTE
from deadhead.ledger import Ledger
from deadhead.ledger.migrations.format_2.objects import merge
from deadhead.ledger.migrations.format_2.old_keys import OldKeys, old
from deadhead.ledger.objects import Name
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, Place, Plan
from deadhead.ledger.queue.job import Job, Kind, Memory, Origin, State, new_job
from deadhead.ledger.queue.storage import Change, Edit
from deadhead.ledger.store import FORMAT
from deadhead.safety.batch import Address, Batch
from deadhead.schema.events import Event
from deadhead.schema.policy.notify import WEBHOOK
from deadhead.schema.results import Notice

FIRST_LOOK_WITHIN = 10 * MINUTE
OLD_PERMITS_LAST = 2
"""Seconds after which a step of an earlier release can no longer be writing."""
_NO_ROUTE = "unrouted"
"""No route has this name, so workers pass its notices on to the routes that take them."""

_KINDS_BY_STEP = {"notify.route": Kind.BACKGROUND, "notify.events": Kind.SIDE_EFFECT}
_RENAMED_IN_A_BATCH = {"doomed": "candidates", "outlinedUnder": "judgedUnder"}


def migrate_jobs(ledger: Ledger, stored: OldKeys) -> None:
    ledger.store.redis.unlink(old("lanes"))  # An earlier release makes it again with any job that it records.
    for pattern in ("timetable:*", "timetable-taken:*"):
        for name in (name for names in stored.names(pattern) for name in names):
            _, _, action, cluster = name.split(":")
            for entries in stored.drain_members(name.removeprefix(old(""))):
                _migrate_due_times(ledger, action, cluster, [Address(*orjson.loads(entry)) for entry in entries])
    for share in stored.drain_strings("job"):
        olds = [orjson.loads(raw) for raw in share.values()]
        for fields in olds:
            _post_its_notices(ledger, fields)
        jobs = [_converted(fields, ledger.store.now()) for fields in olds if _is_still_needed(fields)]
        _record_what_they_hold(ledger, jobs)
        ledger.jobs.change_all([_storing(job) for job in _without_mere_sleepers(ledger, jobs)])


def _migrate_due_times(ledger: Ledger, action: str, cluster: str, addresses: list[Address]) -> None:
    """Give each object's record a look. The objects that have no record get a job, which makes one."""
    records = _activate(ledger, [(cluster, address.namespace, address.name) for address in addresses], action)
    recorded = {(record.place.kind, record.place.namespace, record.place.name) for record in records}
    if rest := sorted((one for one in addresses if (one.kind, one.namespace, one.name) not in recorded), key=str):
        salt, memory = hashlib.sha256(str(rest).encode()).hexdigest(), Memory(Batch(addresses=rest).stored())
        job = new_job(
            Event(action=action, cluster=cluster), Kind.SUBTASK, salt, first_step="expire.find", memory=memory
        )
        ledger.jobs.change_all([ledger.jobs.found(job, Origin(at=ledger.store.now()))])


def _activate(ledger: Ledger, names: list[Name], action: str) -> list[ObjectRecord]:
    """Let workers look at these objects by themselves. A record that only a dry run has left gets no such look."""

    def activated(record: ObjectRecord, now: float) -> ObjectRecord:
        look = max(now, min(record.due or now, now + FIRST_LOOK_WITHIN))
        return replace(record, passive=False, look=round(look, 3))

    records = [record for record in ledger.objects.named(names) if record.place.action == action]
    ledger.objects.edit([record.place.uid for record in records], activated)
    return records


def _is_still_needed(fields: dict[str, Any]) -> bool:
    slept_for_all_due_times = fields["event"].get("params", {}).get("due") and not fields.get("start")
    return not slept_for_all_due_times and fields.get("start") != "notify.webhook"


def _post_its_notices(ledger: Ledger, fields: dict[str, Any]) -> None:
    """A job gathered its notices until its pass had ended, and then handed the webhook's to a job of their own."""
    data = fields.get("data", {})
    action = data.get("action") or fields["event"]["action"]
    for_the_webhook = data.get("notices", ()) if fields.get("start") == "notify.webhook" else ()
    for destination, notices in ((_NO_ROUTE, fields.get("news", {}).values()), (WEBHOOK, for_the_webhook)):
        if notices:
            ledger.outbox.post_to(destination, [Notice(**notice | {"action": action}) for notice in notices])


def _converted(fields: dict[str, Any], now: float) -> Job:
    def having(*names: str) -> dict[str, Any]:
        return {name: fields[name] for name in names if name in fields}

    first_step = fields.get("start", "")
    kind = Kind.REQUEST if fields.get("number") else Kind.RECONCILE
    data = {_RENAMED_IN_A_BATCH.get(name, name): value for name, value in fields.get("data", {}).items()}
    if data.get("addresses") and fields["event"].get("params", {}).get("due"):
        data["revisit"] = True
    tries = having("step", "passes", "attempts", "polls", "crashes", "parkings", "lethal", "refused", "closing")
    job = Job.model_validate(
        having("id", "event", "number", "state", "due", "updated", "reports", "next_report")
        | {
            "format": FORMAT,
            "kind": _KINDS_BY_STEP.get(first_step, Kind.SUBTASK) if first_step else kind,
            "first_step": first_step,
            "origin": having("sender", "identity") | {"group": fields.get("crew", ""), "at": fields.get("asked", 0)},
            "lease": having("claim", "started", "fell_due"),
            "progress": tries | {"rerun_requested_by": fields.get("again", "")},
            "memory": having("uid", "owner", "policy") | {"data": data, "subtasks": fields.get("batches", [])},
            "summary": having("outcome", "reason", "problem"),
        }
    )
    if job.state is State.RUNNING:
        job.due = now + OLD_PERMITS_LAST
    elif job.state in (State.HELD, State.STUCK):  # Its next pass gives its objects' records their true state.
        job.due = now
    return job


def _record_what_they_hold(ledger: Ledger, jobs: list[Job]) -> None:
    held: dict[str, tuple[Job, Place, str | None]] = {}
    for job in (job for job in jobs if job.state is State.HELD and not job.event.dry_run):
        event, uid = job.event, job.event.uid or job.memory.uid
        if uid and event.spec.api_version:
            place = Place(
                uid, job.cluster, event.action, event.spec.api_version, event.kind, event.namespace, event.name or ""
            )
            held[uid] = job, place, job.memory.owner
        for candidate in Batch.model_validate(job.memory.data).candidates:
            held[candidate.uid] = job, Place.of(candidate.obj, job.cluster, event.action), candidate.why.owner

    def with_its_job(record: ObjectRecord, found: tuple[Job, Place, str | None], now: float) -> ObjectRecord:
        job, place, owner = found
        plan = record.plan or Plan(ObjectState.HELD, job.summary.reason)
        if plan.question and not record.approval:
            plan = replace(plan, state=ObjectState.AWAITING_APPROVAL, due=None)
        elif plan.state is not ObjectState.BLOCKED:
            plan = replace(plan, state=ObjectState.HELD)
        record = replace(record, place=place, owner=owner or record.owner, plan=plan, since=int(now), job=job.id)
        return replace(record, passive=job.event.spec.request, look=round(now + FIRST_LOOK_WITHIN, 3))

    merge(ledger, held, with_its_job)


def _without_mere_sleepers(ledger: Ledger, jobs: list[Job]) -> list[Job]:
    """Leave out each job that only waits for an object which has a record, unless a sender follows it."""
    sleepers = [job for job in jobs if job.state is State.SLEEPING and job.event.name and not job.event.spec.periodic]
    recorded: set[tuple[str, Name]] = set()
    for action in {job.event.action for job in sleepers}:
        records = _activate(ledger, [_name_of(job) for job in sleepers if job.event.action == action], action)
        recorded |= {(action, (one.place.cluster, one.place.namespace, one.place.name)) for one in records}
    needless = set()
    for job in sleepers:
        if (job.event.action, _name_of(job)) not in recorded:
            job.due = ledger.store.now()  # Its pass makes the record.
        elif not job.reports:
            needless.add(job.id)
    return [job for job in jobs if job.id not in needless]


def _name_of(job: Job) -> Name:
    return job.cluster, job.event.namespace, job.event.name or ""


def _storing(job: Job) -> Edit[None]:
    # With as many passes as the job has, storing it does not clear the results of the present one.
    unborn = new_job(job.event, job.kind)
    unborn.id, unborn.progress.passes = job.id, job.progress.passes

    def store(change: Change) -> None:
        present = change.job
        if present.state.ended:
            vars(present).update(vars(job.draft()))
        elif not set(job.reports) <= set(present.reports) or job.state is State.QUEUED:
            # An earlier release has taken an event for a job that is already here.
            present.reports = list(dict.fromkeys([*present.reports, *job.reports]))
            present.on_event(Origin(), change.now)

    return Edit(job.id, store, unborn)
