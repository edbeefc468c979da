"""The ledger: everything that Deadhead keeps in Redis. No other package knows Redis or its keys.

Each process opens one `Ledger`, whose attributes are the parts below. Three rules hold for all of them. Time comes from
Redis (`store.now`), so a host's wrong clock does no harm. Whatever must check and write in one step is a Lua script in
`lua/`. And every key has a bound or an expiry.

Start with `keys`, which lists every key, and then read the package `queue`.

| About | Modules |
|---|---|
| Redis itself | `connection`, `outages`, `rights`, `waiting`, `store`, `locks`, `stream_ids`, `blobs`, `migrations` |
| Events, jobs and their results | `stream`, `queue`, `results`, `event_scopes`, `manifests` |
| Where each object stands | `objects`, `records`, `postponements`, `blockers` |
| Whether a write may be made | `limits`, `pauses`, `continuity` |
| What has been done | `audit`, `audit_index`, `audit_size`, `dry_runs`, `totals` |
| What can be undone, and what outlasts Redis | `backups`, `clear_backups`, `archive` |
| Messages that wait | `outbox` |
| Processes and clusters | `processes`, `policies`, `watchers`, `clusters`, `cluster_health` |
| The console | `sessions` |
"""

import time
from collections.abc import Callable
from contextlib import suppress

from deadhead.base.errors import InvalidInput
from deadhead.ledger import keys
from deadhead.ledger.archive import Archive
from deadhead.ledger.audit import Audit
from deadhead.ledger.backlogs import EventBacklogs
from deadhead.ledger.backups import Backups
from deadhead.ledger.blobs import Blobs
from deadhead.ledger.blockers import Blockers
from deadhead.ledger.cluster_health import ClusterHealth
from deadhead.ledger.clusters import Clusters
from deadhead.ledger.comebacks import Comebacks
from deadhead.ledger.connection import connect
from deadhead.ledger.continuity import Continuity
from deadhead.ledger.dry_runs import DryRuns
from deadhead.ledger.limits import Limits
from deadhead.ledger.manifests import Manifests
from deadhead.ledger.objects import Objects
from deadhead.ledger.outbox import Outbox
from deadhead.ledger.pauses import Pauses
from deadhead.ledger.policies import Policies
from deadhead.ledger.postponements import Postponements
from deadhead.ledger.processes import Heartbeat, Processes
from deadhead.ledger.queue.controls import Controls
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.scheduler import Scheduler
from deadhead.ledger.records import StoredRecords
from deadhead.ledger.results import Header, MayRead, Reports, Status
from deadhead.ledger.sessions import Sessions
from deadhead.ledger.store import Store
from deadhead.ledger.stream import Stream, StreamEntry, arrival_number
from deadhead.ledger.totals import Totals
from deadhead.ledger.watchers import Watchers
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.policy.expiry import ExpireParams


class Ledger:
    """All the parts of one Redis. Each process opens one, and its threads share it.

    Its own methods are those that need several parts.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.stream = Stream(store)
        self.reports = Reports(store)
        self.processes = Processes(store)
        self.totals = Totals(store)
        self.watchers = Watchers(store)
        self.clusters = Clusters(store)
        self.event_backlogs = EventBacklogs(self.stream)
        self.cluster_health = ClusterHealth(store)
        self.jobs = Jobs(store, self.reports)
        self.controls = Controls(self.jobs, self.reports)
        self.scheduler = Scheduler(store, self.jobs, self.stream, self.processes)
        self.archive = Archive(store)
        self.audit = Audit(store, self.archive)
        self.backups = Backups(store, self.archive)
        self.manifests = Manifests(store)
        self.dry_runs = DryRuns(store)
        self.continuity = Continuity(store)
        self.limits = Limits(store, self.continuity)
        self.policies = Policies(store, self.processes)
        self.blobs = Blobs(store)
        self.objects = Objects(store)
        self.pauses = Pauses(store)
        self.postponements = Postponements(store)
        self.blockers = Blockers(store)
        self.comebacks = Comebacks(store)
        self.outbox = Outbox(store)
        self.sessions = Sessions(store)

    @staticmethod
    def reach(url: str, clock: Callable[[], float] | None = None) -> "Ledger":
        """Connect, whatever format the data is in. Fail at once if Redis cannot be reached or is of the wrong kind."""
        store = Store(connect(url), clock)
        store.check_server()
        return Ledger(store)

    @staticmethod
    def open(url: str, clock: Callable[[], float] | None = None) -> "Ledger":
        """Connect, and fail unless the data is in this version's format. `migrations` can bring it there."""
        ledger = Ledger.reach(url, clock)
        ledger.store.check_format()
        return ledger

    @staticmethod
    def open_to_read(url: str) -> "Ledger":
        """Connect as `open` does, but leave an empty Redis empty. A plan must write nothing, not even the format."""
        ledger = Ledger.reach(url)
        if ledger.store.redis.exists(keys.FORMAT):
            ledger.store.check_format()
        return ledger

    def send(self, event: Event, sender: str, *, fresh: bool = False) -> str:
        """Append an event to the stream, and return its id. Raises Transient while Redis is nearly full.

        With `fresh`, a person is waiting, so the event cuts its job's backoff short.
        """
        is_repeat = self.stream.knows_key(event)
        if not is_repeat:
            self.store.require_room()
            self.postponements.accept(event)
        event_id = self.stream.append(event, sender, fresh=fresh)
        if not (self.continuity.replicated() or self.status(event_id, brief=True)):
            # No replica had the event, and the present master does not know it: a failover has lost it.
            event_id = self.stream.append(event, sender, fresh=fresh)
        if event.params.get("now") and event.spec.params is ExpireParams:
            # Kubernetes notes times in whole seconds. Whatever the sender deploys next must fall into a later second
            # than the event, or the event would apply to that too.
            time.sleep(1 - arrival_number(event_id) / 1e6 % 1)
        return event_id

    def records(self, *, pending: bool = True) -> StoredRecords:
        """Return the view of the ledger that decisions read.

        Without `pending`, a postponement counts only once a worker has written it on its object.
        """
        postponements = self.postponements if pending else None
        return StoredRecords(self.objects, postponements, self.comebacks, self.outbox, self.jobs)

    def beat(self, process: Heartbeat) -> list[str]:
        """Report a process as alive, and check the data's format and continuity. Each service keeps doing so.

        Return the heartbeats of all processes, which the methods of `Processes` take as `stored`.
        """
        self.store.check_format()
        heartbeats = self.processes.report_in(process)
        self.continuity.check()
        return heartbeats

    def wake_outdated(self, policy: Policy) -> None:
        """Wake the sleeping and held jobs that might be decided otherwise under a new policy."""
        self.controls.wake([State.SLEEPING, State.HELD], lambda job: self.policies.outdated(job, policy))

    def status(self, event_id: str, *, brief: bool = False, may: MayRead | None = None) -> Status | None:
        """Return what has come of the event with this stream id, or None if the id is unknown or too old.

        `brief` and `may` are as for `Reports.status`.
        """
        # Look in the order in which an event travels. An entry leaves the stream in the transaction that writes its
        # receipt, so the event cannot slip between two reads.
        event_id = self.reports.first_id(event_id)
        if self.stream.holds(event_id):
            return Status(id=event_id, state=State.QUEUED)

        # A worker may just have found that the event repeats an earlier one.
        first_id = self.reports.first_id(event_id)
        if first_id != event_id:
            return self.status(first_id, brief=brief, may=may)

        if report := self.reports.report_of(event_id):
            return self.reports.status(event_id, report, brief=brief, may=may)
        for letter in self.stream.dead_letters():
            if letter.id == event_id:
                return Status(id=event_id, state=State.PARKED, errors=[letter.reason])
        return None

    def job_status(self, job_id: str, may: MayRead | None = None) -> Status | None:
        """Return the status of a job by its own id. A job that no sender follows has a state, but no results."""
        job = self.jobs.get(job_id)
        if not job:
            return None
        if job.reports and (status := self.reports.status(job_id, job.reports[0], may=may)):
            return status
        errors = [job.summary.problem] if job.summary.problem else []
        return Status(id=job_id, job=job_id, state=job.state, errors=errors)

    def backlog(self) -> tuple[int, float]:
        """Return how many events and due jobs wait for a worker, and for how many seconds the oldest has waited."""
        now = self.store.now()
        due_jobs, earliest_due = self.scheduler.overdue()
        oldest_event = self.stream.oldest()
        job_waits_since = earliest_due or now
        event_waits_since = arrival_number(oldest_event) / 1e6 if oldest_event else now
        longest_wait = max(0, now - min(job_waits_since, event_waits_since))
        return due_jobs + self.stream.backlog(), longest_wait

    def jobs_of(self, any_id: str) -> set[str]:
        """Return the ids of a job and of the jobs that it started. `any_id` is the id of that job or of its event."""
        headers = self._report_headers(self.reports.first_id(any_id))
        job_ids = {header["job"] for header in headers if "job" in header}
        job = self.jobs.get(any_id)
        subtasks = job.memory.subtasks if job else []
        return job_ids or {any_id, *subtasks}

    def cancel(self, event_id: str, by: str) -> bool:
        """Cancel an event, or its job and the jobs that it started. Return False if nothing was left to cancel."""
        event_id = self.reports.first_id(event_id)
        if entry := self.stream.get(event_id):
            self.reports.mark_cancelled(event_id)
            if self.stream.withdraw(event_id):
                self.abandon(entry)
                return True
        cancelled = [
            self.controls.cancel(header["job"], by)
            for header in self._report_headers(event_id)
            if not State(header["state"]).ended
        ]
        return any(cancelled)

    def abandon(self, entry: StreamEntry) -> None:
        """End the hold that an entry's event has on its object, because the entry has left the stream without a job."""
        with suppress(InvalidInput):  # An event that cannot be read has no hold.
            self.postponements.abandon(entry.event())

    def _report_headers(self, event_id: str) -> list[Header]:
        """Return the headers of the event's report and of all reports beneath it."""
        report = self.reports.report_of(event_id)
        return list(self.reports.headers(report).values()) if report else []
