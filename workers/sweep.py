"""One job lists a namespace or a cluster, and hands what must go to batches."""

from collections.abc import Iterable

from deadhead.actions import BATCH_SIZE
from deadhead.kube.objects import Obj
from deadhead.ledger.job import State
from deadhead.surveys import Survey
from workers.chain import Next, Poll, Rest, Step
from workers.removal import Doomed
from workers.run import Run


def sweep(run: Run, found: Iterable[tuple[Survey, Obj]], delete: Step) -> Next:
    """`found` is read lazily, so the first batches run while the list goes on."""
    if not _earlier_batches_settled(run):
        return Poll(0.25)
    batch: list[Obj] = []
    for survey, obj in found:
        if doomed := triage(run, survey, obj):
            batch.append(doomed)
        if len(batch) == BATCH_SIZE:
            run.start_batch(delete.name, {"doomed": batch})
            batch = []
    if batch:
        run.start_batch(delete.name, {"doomed": batch})
    return Rest()


def triage(run: Run, survey: Survey, obj: Obj) -> Obj | None:
    """The entry for `run.data["doomed"]` if `obj` must go now. Otherwise it gets its due time, if it has one."""
    verdict = survey.judge(obj, run.now())
    if verdict and verdict.delete:
        return Doomed(survey.resource, obj, verdict).stored()
    if verdict:
        run.start_at(survey.event(run.job.cluster, obj), obj, verdict)
    return None


def _earlier_batches_settled(run: Run) -> bool:
    """Keeps repeated sweeps from piling up batches for the same objects."""
    jobs = run.ledger.jobs
    earlier = [batch for batch in map(jobs.get, run.job.batches) if batch and not batch.state.ended]
    if any(batch.state in (State.QUEUED, State.RUNNING) and not (batch.polls or batch.problem) for batch in earlier):
        return False
    for batch in earlier:
        if not batch.state.active:
            jobs.cancel(batch.id, "a later sweep, which looks at its objects again")
    run.job.batches = [batch.id for batch in earlier if batch.state.active]
    return True
