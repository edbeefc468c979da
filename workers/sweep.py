"""Finds what must go: by one name, by a bundle of names, or by a sweep that lists and hands out batches."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from deadhead.actions import BATCH_SIZE
from deadhead.errors import Permanent, Transient
from deadhead.kube.objects import Obj, Resource
from deadhead.ledger.job import State
from deadhead.outcomes import Verdict
from deadhead.surveys import Survey
from workers.chain import Next, Poll, Proceed, Rest, Step
from workers.removal import FAILURES_BEFORE_BACKOFF, Doomed, each_of
from workers.run import Run

Keep = Callable[[Survey, Obj, Verdict], None]
"""Takes care of an object that stays for now. Without one, each such object sleeps in a job of its own."""
SurveyOf = Callable[[str, str], Survey | None]
"""The survey for an apiVersion and a kind, if there is one."""


class Address(NamedTuple):
    api_version: str
    kind: str
    namespace: str | None
    name: str

    @staticmethod
    def of(resource: Resource, obj: Obj) -> "Address":
        return Address(resource.api_version, resource.kind, obj["metadata"].get("namespace"), obj["metadata"]["name"])


def by_name(run: Run, survey: Survey, otherwise: str, keep: Keep | None = None) -> Next:
    """`otherwise` is the reason for keeping an object that the rule is not about."""
    obj = run.read(survey.resource, metadata_only=survey.metadata_only)
    verdict = survey.judge(obj, run.now()) or Verdict(False, "", otherwise)
    if verdict.delete:
        run.data.update(_judged(run, [Doomed(survey.resource, obj, verdict).stored()]))
        return Proceed()
    if not keep:
        raise run.keep(obj, verdict)
    keep(survey, obj, verdict)
    return Rest()


def by_names(run: Run, addresses: list[Address], survey_of: SurveyOf, find: Step, keep: Keep | None = None) -> Next:
    judged = look_up(run, addresses, survey_of, find)
    run.data.update(_judged(run, [doomed for each in judged if (doomed := _triage(run, *each, keep))]))
    return Proceed() if run.data["doomed"] else Rest()


def sweep(run: Run, surveys: Sequence[Survey], delete: Step, keep: Keep | None = None) -> Next:
    """The first batches run while the lists go on."""
    if not _earlier_batches_settled(run):
        return Poll(0.25)
    batch: list[Obj] = []
    for each in _listed(run, surveys):
        if doomed := _triage(run, *each, keep):
            batch.append(doomed)
        if len(batch) == BATCH_SIZE:
            run.start_batch(delete.name, _judged(run, batch))
            batch = []
    if batch:
        run.start_batch(delete.name, _judged(run, batch))
    return Rest()


def hand_over(run: Run, step: Step, addresses: list[Address]) -> None:
    """Starts a batch at `step`, which gets the addresses back from `handed`."""
    run.start_batch(step.name, {"addresses": addresses})


def handed(run: Run) -> list[Address]:
    return [Address(*each) for each in run.data.get("addresses", ())]


def look_up(run: Run, addresses: list[Address], survey_of: SurveyOf, again: Step) -> list[tuple[Survey, Obj, Verdict]]:
    """Reads and judges each. Those that cannot be read now hold up no others: a batch at `again` retries them."""
    addresses = [each for each in addresses if run.event.namespace in (None, each.namespace)]
    survey_of = cache(survey_of)
    unread: list[Address] = []
    errors: list[Transient] = []
    failures: Counter[str] = Counter()

    def look(address: Address) -> tuple[Survey, Obj, Verdict] | None:
        if failures[address.api_version] >= FAILURES_BEFORE_BACKOFF:
            unread.append(address)
            return None
        try:
            if not (survey := survey_of(address.api_version, address.kind)):
                return None
            obj = run.cluster.get(survey.resource, address.namespace, address.name, metadata_only=survey.metadata_only)
            return (survey, obj, verdict) if obj and (verdict := survey.judge(obj, run.now())) else None
        except Permanent as error:
            run.findings.errors.append(str(error))
        except Transient as error:
            failures[address.api_version] += 1
            errors.append(error)
            unread.append(address)
        return None

    judged = each_of(look, addresses)
    if unread and len(unread) == len(addresses):
        raise errors[0]
    if unread:
        hand_over(run, again, unread)
    return judged


def _listed(run: Run, surveys: Sequence[Survey]) -> Iterator[tuple[Survey, Obj, Verdict]]:
    """Each object once, whatever groups serve it. Among several kinds, one that fails is named and passed over."""
    seen: set[str] = set()
    for survey in surveys:
        try:
            for obj in survey.objects(run.cluster, run.event.namespace):
                if (verdict := survey.judge(obj, run.now())) and obj["metadata"]["uid"] not in seen:
                    seen.add(obj["metadata"]["uid"])
                    yield survey, obj, verdict
        except (Permanent, Transient) as error:
            if len(surveys) == 1:
                raise
            run.findings.errors.append(f"{survey.resource}: {error}")


def _triage(run: Run, survey: Survey, obj: Obj, verdict: Verdict, keep: Keep | None) -> Obj | None:
    """The entry for `run.data["doomed"]` if `obj` must go now. Otherwise it gets its due time, if it has one."""
    if verdict.delete:
        return Doomed(survey.resource, obj, verdict).stored()
    if keep:
        keep(survey, obj, verdict)
    else:
        run.start_at(survey.event(run.job.cluster, obj), obj, verdict)
    return None


def _earlier_batches_settled(run: Run) -> bool:
    """Keeps repeated sweeps from piling up batches for the same objects."""
    earlier = [batch for batch in map(run.ledger.jobs.get, run.job.batches) if batch and not batch.state.ended]
    if run.job.crew and earlier:
        # A command's worker takes no other command's batch, so one that was left behind would never end.
        live = {worker.crew for worker in run.ledger.roster.workers()}
        for batch in earlier:
            batch.state = batch.state if batch.crew in live else State.PARKED
    if any(batch.state in (State.QUEUED, State.RUNNING) and not (batch.polls or batch.problem) for batch in earlier):
        return False
    for batch in earlier:
        if not batch.state.active:
            run.ledger.controls.cancel(batch.id, "a later sweep, which looks at its objects again")
    run.job.batches = [batch.id for batch in earlier if batch.state.active]
    return True


def _judged(run: Run, doomed: list[Obj]) -> Obj:
    return {"doomed": doomed, "judgedUnder": run.policy.digest}
