"""What operators do to jobs: wake, hold, retry and cancel them."""

from collections.abc import Callable, Sequence

from deadhead.base.errors import InvalidInput, LeaseLost
from deadhead.ledger.queue.job import Job, Origin, State, Summary
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.storage import Change
from deadhead.ledger.results import Findings, Reports
from deadhead.schema.results import Outcome


class Controls:
    """The part of the ledger that changes jobs from outside their steps.

    `deadhead.operations` uses it for a person, and the dispatcher when the policy or the fleet changes.
    """

    def __init__(self, jobs: Jobs, reports: Reports) -> None:
        self._jobs = jobs
        self._reports = reports

    def wake(self, states: Sequence[State], wanted: Callable[[Job], bool] = lambda _: True) -> int:
        """Start a new pass of each job that rests in one of the states and is `wanted`. Return how many."""
        return sum(self.wake_one(job.id, states) for job in self._jobs.in_states(*states) if wanted(job))

    def wake_one(self, job: str, states: Sequence[State]) -> bool:
        """Start a new pass of the job with this id. Return False if it is in none of the states."""

        def restart(change: Change) -> bool:
            if change.job.state not in states:
                return False
            change.job.restart(change.now)
            return True

        return self._change_if_present(job, restart)

    def release(self, wanted: Callable[[Job], bool] = lambda _: True) -> int:
        """Wake the held jobs that are `wanted`, because a hold has been lifted. Return how many."""
        self._jobs.note_release()
        return self.wake([State.HELD], wanted)

    def hold_retries(self, cluster: str | None, reason: str) -> None:
        """Apply a new pause to the jobs that are in a backoff, on one cluster or on all.

        Each is held, or is run now if it may have work to undo. Every other job meets the pause at its next write.
        """

        def hold(change: Change) -> bool:
            job = change.job
            ignores_pauses = job.progress.closing or job.event.dry_run or job.is_incidental
            if job.state is not State.RETRYING or ignores_pauses:
                return False
            if job.event.spec.undoable and not job.at_its_first_step:
                # Run the step now, so that it meets the pause and takes back what the job has prepared.
                job.due = change.now
            else:
                job.rest(State.HELD)
                job.summary = Summary(Outcome.HELD, reason)
                self._report(change, Outcome.HELD, reason)
            return True

        for job in self._jobs.in_states(State.RETRYING):
            if cluster is None or job.cluster == cluster:
                self._change_if_present(job.id, hold)

    def retry(self, job: str, origin: Origin) -> str | None:
        """Run the job with this id now, with fresh attempts. Return the id of the report that gets its results."""

        def run_again(change: Change) -> str | None:
            if change.job.state.ended:
                raise InvalidInput(f"job {job} is {change.job.state}: submit its event again")
            return change.job.on_event(origin, change.now, fresh=True)

        return self._jobs.change(job, run_again)

    def cancel(self, job: str, by: str) -> bool:
        """Cancel the job with this id, and its subtasks. Return False if all of them had ended already."""

        def cancel_job(change: Change) -> bool:
            job = change.job
            if job.state.ended or job.progress.closing is State.CANCELLED:
                return False
            job.cancel(by, change.now)
            self._report(change, Outcome.KEPT, job.summary.reason)
            return True

        cancelled = [self._change_if_present(job, cancel_job)]
        # The job can start no further subtask by now, so this list is complete.
        if stored := self._jobs.get(job):
            cancelled += [self.cancel(subtask, by) for subtask in stored.memory.subtasks]
        return any(cancelled)

    def drop(self, job: str, reason: str, provided: Callable[[Job], bool]) -> bool:
        """End a job whose cluster no longer exists, if `provided` holds for its present record. Tell whether it did."""

        def drop_job(change: Change) -> bool:
            if change.job.state.ended or not provided(change.job):
                return False
            change.job.drop(reason)
            self._report(change, Outcome.KEPT, reason)
            return True

        return self._change_if_present(job, drop_job)

    def _report(self, change: Change, outcome: Outcome, reason: str) -> None:
        """Give the job's senders a result about its target."""
        result = change.job.result(outcome, reason)
        self._reports.add(change.pipe, change.job, Findings.of(result))

    def _change_if_present(self, job_id: str, make: Callable[[Change], bool]) -> bool:
        try:
            return self._jobs.change(job_id, make)
        except LeaseLost:  # There is no such job.
            return False
