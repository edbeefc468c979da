"""How a command gets work done: through Redis and the chains, with a worker of its own if none answers."""

import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.processes import Process, python
from deadhead.base.times import format_duration
from deadhead.fleet.membership import across, contact_problem
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.outbox import sender_of
from deadhead.ledger.queue.job import Origin, State
from deadhead.operations.clusters import find_twins
from deadhead.operations.waiting import wait_until_settled
from deadhead.schema.events import Event
from deadhead.schema.results import Result
from producers.cli.connection import open_ledger, sender
from producers.cli.fleet import progress
from producers.cli.output import DRY_RUN_MODE, note
from producers.pinned_contexts import PinnedContexts


@dataclass
class Report:
    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    planned: list[Result] = field(default_factory=list)
    """The results of the plan that was confirmed for it."""


def await_events(ledger: Ledger, event_ids: Sequence[str], timeout: float, worker: Process | None = None) -> Report:
    """Waits until each event's jobs have finished, are held, or sleep. Past `timeout`, that is an error."""
    with progress("Working", "sweeps") as show:

        def each_round(settled: int) -> None:
            if worker:
                worker.check()
            show(settled, len(event_ids))

        statuses = wait_until_settled(ledger, event_ids, timeout, each_round=each_round)
    report = Report()
    for event_id, status in statuses.items():
        if not status:
            report.errors.append(f"Redis has lost event {event_id}")
            continue
        report.results += status.results
        report.errors += status.errors
        report.details |= status.details
        if status.state is State.CANCELLED:
            report.errors.append(f"event {event_id} was cancelled")
        if not status.settled:
            job = f"job {status.job}" if status.job else f"event {event_id}"
            report.errors.append(f"{job} is still {status.state} after {format_duration(timeout)}")
    return report


class Session:
    def __init__(self, snapshot: Snapshot, ledger: Ledger, stack: ExitStack) -> None:
        self.snapshot, self.policy, self.ledger = snapshot, snapshot.policy, ledger
        self._stack = stack
        self._group = ""
        self._worker: Process | None = None
        self._requests: list[str] = []
        self._warned, self._said = False, {""}

    def run(self, events: Sequence[Event], timeout: float) -> Report:
        """Sends `events` and waits for them. A cluster that cannot be reached is an error, and the rest go on."""
        events = [each.with_cluster(self.policy) for each in events]
        fingerprints, errors = self._fingerprints(list(dict.fromkeys(each.cluster or "" for each in events)))
        find_twins(self.snapshot, fingerprints)
        ready = [
            each.model_copy(update={"fingerprint": found, "dry_run": each.dry_run or bool(self._why_dry_run(each))})
            for each in events
            if (found := fingerprints.get(each.cluster or ""))
        ]
        for name in dict.fromkeys(event.cluster or "" for event in ready if not event.dry_run):
            note(f"Enforcing on {self.snapshot.cluster(name).whereabouts()}")
        for why in {self._why_dry_run(each) for each in ready} - self._said if self.policy.enforcing else ():
            note(f"Dry run where {why}.")
            self._said.add(why)
        if ready and not self._worker:
            self._find_worker()
        try:
            report = await_events(self.ledger, [self._send(event) for event in ready], timeout, self._worker)
        finally:
            cancelled = self._cancel_requests()
        report.errors[:0] = errors
        report.errors += [
            f"event {each} must not run after its command has ended: it is cancelled" for each in cancelled
        ]
        return report

    def plan_confirm_send(
        self,
        event: Event,
        timeout: float,
        *,
        yes: bool,
        worth_sending: Callable[[Report], bool],
        confirm: Callable[[Report], bool],
        bind: Callable[[Report], Obj],
        needs_plan: bool = False,
    ) -> Report:
        """A dry run, a question, and then the request, with the params by which `bind` ties it to that plan."""
        find_twins(self.snapshot, [event.cluster or ""])
        writing = not (event.dry_run or self._why_dry_run(event))
        if writing and yes and not needs_plan:
            return self.run([event], timeout)
        plan = self.run([event.model_copy(update={"dry_run": True})], timeout)
        if not self.policy.enforcing:
            note(DRY_RUN_MODE)
        if not (writing and worth_sending(plan)):
            return plan
        if not (yes or confirm(plan)):
            return Report(errors=["not confirmed: nothing was written"])
        report = self.run([event.model_copy(update={"params": event.params | bind(plan)})], timeout)
        return replace(report, planned=plan.results)

    def _why_dry_run(self, event: Event) -> str:
        return self.snapshot.why_dry_run(event.cluster or "", event.spec.section)

    def _fingerprints(self, names: list[str]) -> tuple[dict[str, str], list[str]]:
        """Of the clusters that answer, and what is wrong with the others."""
        if len(names) == 1:
            try:
                return {names[0]: self.snapshot.cluster(names[0]).fingerprint()}, []
            except InvalidInput:
                raise
            except DeadheadError as error:
                return {}, [str(error)]
        clusters = [self.snapshot.clusters.get(name) or Cluster.absent(name) for name in names]
        with progress("Connecting") as show:
            problems = across(clusters, contact_problem, show)
        found = {each.name: each.contact.fingerprint for each in clusters if each.contact and not each.contact.problem}
        return found, list(filter(None, problems))

    def _send(self, event: Event) -> str:
        if self._group:
            event_id = self.ledger.stream.next_id()
            self.ledger.postponements.accept(event)
            self.ledger.jobs.accept(event, Origin(sender=sender(), group=self._group), event_id, fresh=True)
        else:
            event_id = self.ledger.send(event, sender(), fresh=True)
        if event.spec.request:
            self._requests.append(event_id)
        return event_id

    def _cancel_requests(self) -> list[str]:
        """A desired state must not be applied at some later time, long after its command has given up."""
        cancelled = []
        with suppress(DeadheadError):
            for event_id in self._requests:
                status = self.ledger.status(event_id, brief=True)
                if status and not status.settled and self.ledger.cancel(event_id, "the end of its command"):
                    cancelled.append(event_id)
        return cancelled

    def _find_worker(self) -> None:
        if not self.ledger.scheduler.answers():
            self._start_worker()
        elif dispute := self.ledger.processes.dispute():
            note(f"Work waits: {dispute}.")
        elif not self._warned and self.ledger.processes.policies().keys() - {self.policy.digest}:
            self._warned = True
            note(
                "The running workers have another policy than this command, and theirs decides: see `deadhead doctor`."
            )

    def _start_worker(self) -> None:
        self._group = secrets.token_hex(4)
        # A CronJob's log should hold the worker's lines; a person sees the results instead.
        log = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "worker.log")
        command = python("workers", "--quiet", "worker", "--without-mingle", "--without-gossip", "--without-heartbeat")
        contexts = PinnedContexts()
        contexts.pin(self.snapshot)
        env = contexts.environment | {"DEADHEAD_WORKER_GROUP": self._group}
        self._worker = Process("the worker", command, log if sys.stderr.isatty() else None, env)
        self._stack.callback(self._stop_worker, self._worker)
        self._worker.wait_until(lambda: any(each.group == self._group for each in self.ledger.processes.workers()))

    def _stop_worker(self, worker: Process) -> None:
        with suppress(DeadheadError):
            deadline = time.monotonic() + 10
            while worker.exit_status is None and time.monotonic() < deadline and self._loose_ends():
                time.sleep(0.05)
        # Between steps it holds nothing, and a step that is cut short is run again by the next worker.
        worker.kill()
        with suppress(DeadheadError):
            for each in self.ledger.processes.workers():
                if each.group == self._group:
                    self.ledger.processes.sign_off(each.name)

    def _loose_ends(self) -> bool:
        """Steps under way, and the notifications and undo steps that follow a job."""
        destinations = self.ledger.outbox.in_use() if self.policy.enforcing else set()
        senders = self.ledger.jobs.get_all(list(map(sender_of, destinations))).values()
        if sum(job.state is State.PARKED for job in senders) < len(destinations):
            return True
        return any(
            job.lease.started or job.progress.closing or job.is_incidental or not job.origin.followed
            for job in self.ledger.jobs.having(State.RUNNING, State.QUEUED, State.RETRYING)
            if job.origin.group == self._group
        )


@contextmanager
def open_session(snapshot: Snapshot) -> Iterator[Session]:
    with open_ledger() as ledger, ExitStack() as stack:
        yield Session(snapshot, ledger, stack)
