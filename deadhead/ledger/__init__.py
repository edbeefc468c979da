"""What Deadhead remembers. Only this package knows Redis and its keys, and each key has a bound or an expiry."""

from collections.abc import Callable

from deadhead.ledger.audit import Audit
from deadhead.ledger.blobs import Blobs
from deadhead.ledger.blockers import Blockers
from deadhead.ledger.cluster_health import ClusterHealth
from deadhead.ledger.clusters import Clusters
from deadhead.ledger.connection import connect
from deadhead.ledger.continuity import Continuity
from deadhead.ledger.dry_runs import DryRuns
from deadhead.ledger.limits import Limits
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
from deadhead.ledger.results import May, Reports, Status
from deadhead.ledger.sessions import Sessions
from deadhead.ledger.store import Store
from deadhead.ledger.stream import Stream, arrival_number
from deadhead.ledger.totals import Totals
from deadhead.ledger.watchers import Watchers
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy


class Ledger:
    """All the parts of one Redis. Each process opens one, and its threads share it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.stream = Stream(store)
        self.reports = Reports(store)
        self.processes = Processes(store)
        self.totals = Totals(store)
        self.watchers = Watchers(store)
        self.clusters = Clusters(store)
        self.cluster_health = ClusterHealth(store)
        self.jobs = Jobs(store, self.reports)
        self.controls = Controls(self.jobs, self.reports)
        self.scheduler = Scheduler(store, self.jobs, self.stream, self.processes)
        self.audit = Audit(store)
        self.dry_runs = DryRuns(store)
        self.continuity = Continuity(store)
        self.limits = Limits(store, self.continuity)
        self.policies = Policies(store, self.processes)
        self.blobs = Blobs(store)
        self.objects = Objects(store)
        self.pauses = Pauses(store)
        self.postponements = Postponements(store)
        self.blockers = Blockers(store)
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

    def send(self, event: Event, sender: str, *, fresh: bool = False) -> str:
        """Appends to the stream, and again if a failover has lost that. Refused while Redis is nearly full."""
        if not self.stream.knows_key(event):
            self.store.require_room()
            self.postponements.accept(event)
        event_id = self.stream.append(event, sender, fresh=fresh)
        if self.continuity.replicated() or self.status(event_id, brief=True):
            return event_id
        return self.stream.append(event, sender, fresh=fresh)

    def records(self, *, pending: bool = True) -> StoredRecords:
        """Without `pending`, a postponement counts only once it is on its object."""
        return StoredRecords(self.objects, self.postponements if pending else None, self.outbox, self.jobs)

    def beat(self, process: Heartbeat) -> None:
        """Every second, by each process that keeps running."""
        self.store.check_format()
        self.processes.report_in(process)
        self.continuity.check()

    def wake_outdated(self, policy: Policy) -> None:
        self.controls.wake([State.SLEEPING, State.HELD], lambda job: self.policies.outdated(job, policy))

    def status(self, event_id: str, *, brief: bool = False, may: May | None = None) -> Status | None:
        """What has come of the event with this stream id. None if it is unknown, or too long ago."""
        # In this order, because an entry leaves the stream in the transaction that writes its receipt.
        event_id = self.reports.first_id(event_id)
        if self.stream.holds(event_id):
            return Status(id=event_id, state=State.QUEUED)
        if (first := self.reports.first_id(event_id)) != event_id:
            return self.status(first, brief=brief, may=may)
        if report := self.reports.report_of(event_id):
            return self.reports.status(event_id, report, brief=brief, may=may)
        refusals = (letter.reason for letter in self.stream.dead_letters() if letter.id == event_id)
        return next((Status(id=event_id, state=State.PARKED, errors=[reason]) for reason in refusals), None)

    def job_status(self, job_id: str, may: May | None = None) -> Status | None:
        """By a job's own id. One that no sender follows has no results."""
        if not (job := self.jobs.get(job_id)):
            return None
        report = self.reports.status(job_id, job.reports[0], may=may) if job.reports else None
        return report or Status(
            id=job_id, job=job_id, state=job.state, errors=list(filter(None, [job.summary.problem]))
        )

    def backlog(self) -> tuple[int, float]:
        """How many events and due jobs wait for a worker, and for how long the oldest has."""
        now, (due, since), unread = self.store.now(), self.scheduler.overdue(), self.stream.oldest()
        oldest = min(since or now, arrival_number(unread) / 1e6 if unread else now)
        return due + self.stream.backlog(), max(0, now - oldest)

    def jobs_of(self, any_id: str) -> set[str]:
        """The ids of a job, or of an event's job, and of those that it started."""
        report = self.reports.report_of(self.reports.first_id(any_id))
        ids = {head["job"] for head in self.reports.states([report] if report else []).values() if "job" in head}
        job = self.jobs.get(any_id)
        return ids or {any_id, *(job.memory.subtasks if job else ())}

    def cancel(self, event_id: str, by: str) -> bool:
        """Cancels an event, or its job and those that it started. False if nothing was left to cancel."""
        event_id = self.reports.first_id(event_id)
        if self.stream.holds(event_id):
            self.reports.never_ran(event_id)
            if self.stream.withdraw(event_id):
                return True
        report = self.reports.report_of(event_id)
        heads = self.reports.states([report] if report else []).values()
        return sum(self.controls.cancel(head["job"], by) for head in heads if not State(head["state"]).ended) > 0
