"""What operators do to jobs: wake, hold, retry and cancel them."""

from collections.abc import Callable, Sequence

from deadhead.base.errors import ClaimLost, InvalidInput
from deadhead.ledger.queue.job import Job, Origin, State, Summary
from deadhead.ledger.queue.jobs import Jobs
from deadhead.ledger.queue.storage import Change
from deadhead.ledger.results import Findings, Reports
from deadhead.schema.results import Outcome


class Controls:
    def __init__(self, jobs: Jobs, reports: Reports) -> None:
        self._jobs, self._reports = jobs, reports

    def wake(self, states: Sequence[State], wanted: Callable[[Job], bool] = lambda _: True) -> int:
        """Starts a new pass of the resting jobs in `states` that are `wanted`. Returns how many."""
        return sum(self.wake_one(job.id, states) for job in self._jobs.having(*states) if wanted(job))

    def wake_one(self, job: str, states: Sequence[State]) -> bool:
        def restart(change: Change) -> bool:
            if resting := change.job.state in states:
                change.job.restart(change.now)
            return resting

        return self._if_present(job, restart)

    def release(self, wanted: Callable[[Job], bool] = lambda _: True) -> int:
        """Wake the held jobs that are `wanted`, because a hold has been lifted. Return how many."""
        self._jobs.note_release()
        return self.wake([State.HELD], wanted)

    def hold_retries(self, cluster: str | None, reason: str) -> None:
        """Show a pause on the jobs that are in a backoff. Other jobs meet it at their next write."""

        def hold(change: Change) -> bool:
            job = change.job
            if job.state is not State.RETRYING or job.progress.closing or job.event.dry_run or job.is_incidental:
                return False
            if job.event.spec.undoable and not job.at_its_first_step:
                job.due = change.now  # Its step meets the pause, and takes back what it has prepared.
            else:
                job.rest(State.HELD)
                job.summary = Summary(Outcome.HELD, reason)
                self._reports.add(change.pipe, job, Findings.of(job.result(Outcome.HELD, reason)))
            return True

        for job in self._jobs.having(State.RETRYING):
            if cluster in (None, job.cluster):
                self._if_present(job.id, hold)

    def retry(self, job: str, origin: Origin) -> str | None:
        def again(change: Change) -> str | None:
            if change.job.state.ended:
                raise InvalidInput(f"job {job} is {change.job.state}: submit its event again")
            return change.job.on_event(origin, change.now, fresh=True)

        return self._jobs.change(job, again)

    def cancel(self, job: str, by: str) -> bool:
        """False if the job had ended already. Its subtasks are cancelled with it."""

        def stop(change: Change) -> bool:
            job = change.job
            if job.state.ended or job.progress.closing is State.CANCELLED:
                return False
            job.cancel(by, change.now)
            self._reports.add(change.pipe, job, Findings.of(job.result(Outcome.KEPT, job.summary.reason)))
            return True

        stopped = self._if_present(job, stop)
        record = self._jobs.get(job)
        return any([stopped, *(self.cancel(subtask, by) for subtask in (record.memory.subtasks if record else ()))])

    def drop(self, job: str, reason: str, provided: Callable[[Job], bool]) -> bool:
        """For a job whose cluster is no more."""

        def end(change: Change) -> bool:
            if dropped := not change.job.state.ended and provided(change.job):
                change.job.drop(reason)
                self._reports.add(change.pipe, change.job, Findings.of(change.job.result(Outcome.KEPT, reason)))
            return dropped

        return self._if_present(job, end)

    def _if_present(self, job: str, edit: Callable[[Change], bool]) -> bool:
        try:
            return self._jobs.change(job, edit)
        except ClaimLost:
            return False
