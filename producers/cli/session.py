"""Gets a command's work done: sends its events, and waits for their results.

A command never writes to a cluster itself. Its events go through Redis to a worker, like anyone else's. If no regular
worker answers, the session starts a temporary one.

The regular workers may have another policy or kubeconfig than the command. So each event carries the fingerprint of
the cluster that the command means, and a worker that has another cluster under that name refuses the event. The event
is also marked as a dry run wherever the command's own policy does not enforce.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.processes import Process
from deadhead.base.times import format_duration
from deadhead.fleet.membership import contact_problem, map_clusters
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import State
from deadhead.operations.clusters import find_twins
from deadhead.operations.waiting import wait_until_settled
from deadhead.schema.events import Event
from deadhead.schema.results import Result
from producers.cli.connection import open_ledger, sender_name
from producers.cli.fleet import progress
from producers.cli.modes import note_where_it_writes
from producers.cli.output import DRY_RUN_MODE, note
from producers.cli.temporary_worker import TemporaryWorker


@dataclass
class WorkReport:
    """What came of a command's events, all together. `await_events` makes it, and the command prints it."""

    results: list[Result] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    """What the chains have to say besides results, such as the diff of an apply. The keys depend on the action."""
    planned: list[Result] = field(default_factory=list)
    """The results of the dry run that came before this work, if `Session.plan_confirm_send` made one."""


def await_events(ledger: Ledger, event_ids: Sequence[str], timeout: float, worker: Process | None = None) -> WorkReport:
    """Wait until each event's jobs have finished, are held, or sleep.

    An event that takes longer than `timeout` seconds gets an error in the report. If the `worker` exits, fail at once.
    """
    with progress("Working", "sweeps") as show_progress:

        def after_each_poll(settled: int) -> None:
            if worker:
                worker.check()
            show_progress(settled, len(event_ids))

        statuses = wait_until_settled(ledger, event_ids, timeout, on_progress=after_each_poll)

    report = WorkReport()
    for event_id, status in statuses.items():
        if not status:
            report.errors.append(f"Redis has lost event {event_id}: run the command again")
            continue
        report.results += status.results
        report.errors += status.errors
        report.details |= status.details
        if status.state is State.CANCELLED:
            report.errors.append(f"event {event_id} was cancelled")
        if not status.settled:
            work = f"job {status.job}" if status.job else f"event {event_id}"
            advice = f"see `deadhead jobs {event_id}`"
            report.errors.append(f"{work} is still {status.state} after {format_duration(timeout)}: {advice}")
    return report


class Session:
    """One command's dealings with the workers. `open_session` makes it, for each command that needs work done."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger, cleanup: ExitStack) -> None:
        self.ledger = ledger
        self._snapshot = snapshot
        self._policy = snapshot.policy
        self._cleanup = cleanup
        self._temporary_worker: TemporaryWorker | None = None
        # The ids of the events that were sent and that carry a desired state.
        self._request_ids: list[str] = []
        # A command may call `run` twice, for a plan and for the real work. These keep it from repeating a note.
        self._has_noted_other_policy = False
        self._noted_dry_run_reasons: set[str] = set()

    @property
    def has_its_own_worker(self) -> bool:
        """Whether a temporary worker does the work, which ends with the command."""
        return self._temporary_worker is not None

    def run(self, events: Sequence[Event], timeout: float) -> WorkReport:
        """Send the events, and wait for them. A cluster that cannot be reached is an error, and the others go on."""
        events, connection_errors = self._prepare(events)
        if events and not self._temporary_worker:
            self._ensure_a_worker()
        self._note_modes(events)

        worker_process = self._temporary_worker.process if self._temporary_worker else None
        try:
            event_ids = [self._send(event) for event in events]
            report = await_events(self.ledger, event_ids, timeout, worker_process)
        finally:
            cancelled_ids = self._cancel_unsettled_requests()

        report.errors = connection_errors + report.errors
        for event_id in cancelled_ids:
            report.errors.append(f"event {event_id} is cancelled, so that it does not run after this command has ended")
        return report

    def plan_confirm_send(
        self,
        event: Event,
        timeout: float,
        *,
        yes: bool,
        worth_sending: Callable[[WorkReport], bool],
        confirm: Callable[[WorkReport], bool],
        params_from_plan: Callable[[WorkReport], Obj],
        needs_plan: bool = False,
    ) -> WorkReport:
        """Run a request as a dry run, ask the user about that plan, and then send the request for real.

        Each of the three functions is given the plan. `worth_sending` says whether to go on, `confirm` asks the user,
        and `params_from_plan` returns the params that tie the real request to what the user saw.

        With `yes` there is no question, and no plan either unless `needs_plan` is set.
        """
        # A cluster is in dry run if it is so under another name too, so its other names must be known first.
        find_twins(self._snapshot, [event.cluster or ""])
        will_write = not (event.dry_run or self._why_dry_run(event))
        if will_write and yes and not needs_plan:
            return self.run([event], timeout)

        plan = self.run([event.model_copy(update={"dry_run": True})], timeout)
        if not self._policy.enforcing:
            note(DRY_RUN_MODE)
        if not will_write or not worth_sending(plan):
            return plan
        if not yes and not confirm(plan):
            return WorkReport(errors=["not confirmed: nothing was written"])

        request = event.model_copy(update={"params": event.params | params_from_plan(plan)})
        report = self.run([request], timeout)
        return replace(report, planned=plan.results)

    def _prepare(self, events: Sequence[Event]) -> tuple[list[Event], list[str]]:
        """Give each event its cluster, that cluster's fingerprint and its mode.

        Return the events whose clusters answer, and an error for each cluster that does not.
        """
        events = [event.with_cluster(self._policy) for event in events]
        fingerprints, errors = self._read_fingerprints(_cluster_names(events))
        find_twins(self._snapshot, fingerprints)

        prepared = []
        for event in events:
            if fingerprint := fingerprints.get(event.cluster or ""):
                dry_run = event.dry_run or bool(self._why_dry_run(event))
                prepared.append(event.model_copy(update={"fingerprint": fingerprint, "dry_run": dry_run}))
        return prepared, errors

    def _read_fingerprints(self, names: list[str]) -> tuple[dict[str, str], list[str]]:
        """Return the fingerprint of each cluster that answers, by its name, and an error for each of the others."""
        if len(names) == 1:
            [name] = names
            try:
                return {name: self._snapshot.cluster(name).fingerprint()}, []
            except InvalidInput:
                # With no other cluster to go on with, a mistake such as a missing kubeconfig ends the command.
                raise
            except DeadheadError as error:
                return {}, [str(error)]

        clusters = [self._snapshot.clusters.get(name) or Cluster.out_of_service(name) for name in names]
        with progress("Connecting") as show_progress:
            problems = map_clusters(clusters, contact_problem, show_progress)

        fingerprints = {}
        for cluster in clusters:
            if cluster.contact and not cluster.contact.problem:
                fingerprints[cluster.name] = cluster.contact.fingerprint
        return fingerprints, [problem for problem in problems if problem]

    def _why_dry_run(self, event: Event) -> str:
        """Say why the command's policy lets this event write nothing. The answer is empty if it may write."""
        return self._snapshot.why_dry_run(event.cluster or "", event.spec.section)

    def _note_modes(self, events: list[Event]) -> None:
        """Name the clusters that will be written to, and say where an enforcing policy makes an exception."""
        workers_policies = [self._policy] if self._temporary_worker else self.ledger.policies.in_use(self._policy)
        note_where_it_writes(self._snapshot, events, workers_policies)

        if not self._policy.enforcing:
            return
        for event in events:
            reason = self._why_dry_run(event)
            if reason and reason not in self._noted_dry_run_reasons:
                note(f"Dry run where {reason}.")
                self._noted_dry_run_reasons.add(reason)

    def _ensure_a_worker(self) -> None:
        """Start a temporary worker if no regular one answers. Otherwise warn if the workers' policy is not ours."""
        if not self.ledger.scheduler.ping_workers():
            self._temporary_worker = TemporaryWorker(self._snapshot, self.ledger, self._cleanup)
            self._temporary_worker.wait_until_ready()
            return

        if mismatch := self.ledger.processes.policy_mismatch():
            note(f"Work waits: {mismatch}.")
        elif not self._has_noted_other_policy and self._workers_have_another_policy():
            self._has_noted_other_policy = True
            note(
                "The running workers have another policy than this command, and theirs decides: see `deadhead doctor`."
            )

    def _workers_have_another_policy(self) -> bool:
        return any(digest != self._policy.digest for digest in self.ledger.processes.policies())

    def _send(self, event: Event) -> str:
        """Hand the event to the workers, and return its id."""
        if self._temporary_worker:
            event_id = self._temporary_worker.enqueue(event)
        else:
            event_id = self.ledger.send(event, sender_name(), fresh=True)
        if event.spec.request:
            self._request_ids.append(event_id)
        return event_id

    def _cancel_unsettled_requests(self) -> list[str]:
        """Cancel the requests that have not settled, and return their ids.

        A desired state must not be applied at some later time, long after its command has given up.
        """
        cancelled_ids = []
        with suppress(DeadheadError):
            for event_id in self._request_ids:
                status = self.ledger.status(event_id, brief=True)
                if not status or status.settled:
                    continue
                if self.ledger.cancel(event_id, "the end of its command"):
                    cancelled_ids.append(event_id)
        return cancelled_ids


@contextmanager
def open_session(snapshot: Snapshot) -> Iterator[Session]:
    """Open the ledger for a session. When the block ends, stop the temporary worker if one was started."""
    with open_ledger() as ledger, ExitStack() as cleanup:
        yield Session(snapshot, ledger, cleanup)


def _cluster_names(events: Sequence[Event]) -> list[str]:
    """List the clusters that the events are about, each once and in the order of the events."""
    return list(dict.fromkeys(event.cluster or "" for event in events))
