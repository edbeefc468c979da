"""The Kyma steps of shoot.retire. Their memory is one record for each shoot UID, which all jobs share.

The record is stored before the first call and again after each answer. So a call whose answer was lost is made
again, and the service names the same operation; and no instance is forgotten when the shoot vanishes.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from deadhead.errors import Gone, Permanent, Transient
from deadhead.events import Event
from deadhead.gardener.shoots import SHOOT
from deadhead.gardener.stages import Stage
from deadhead.guard import Withheld
from deadhead.kube.objects import Obj, describe, terminating
from deadhead.kyma.landscape import Landscape
from deadhead.kyma.marks import account
from deadhead.kyma.provisioner import Unknown
from deadhead.kyma.records import Deprovisioning, Phase, Route, Target
from deadhead.kyma.runtimes import RUNTIME, stands_for
from deadhead.ledger.job import State
from deadhead.ledger.records import LIFETIME
from deadhead.outcomes import Outcome, Verdict
from deadhead.times import format_time
from workers.retirement import departure, judge, require_same_route, spare
from workers.run import Run


def recall(run: Run, uid: str | None = None) -> Deprovisioning | None:
    uid = uid or run.event.uid or run.job.uid
    stored = run.ledger.shelves.operations.get(uid) if uid else None
    return Deprovisioning.model_validate(stored) if stored else None


def forget(run: Run, work: Deprovisioning) -> None:
    if not run.guard.dry_run:
        run.ledger.shelves.operations.drop(work.shoot["metadata"]["uid"])


def shoot_or_outline(run: Run) -> Obj:
    """The shoot, or what is remembered of it if it has vanished with its deprovisioning unfinished."""
    try:
        return run.read(SHOOT)
    except Withheld as absence:
        if not (work := recall(run)) or work.finished:
            raise departure(run, absence) from None
        if absence.result.outcome is Outcome.GONE:
            return work.shoot | {"metadata": work.shoot["metadata"] | {"deletionTimestamp": format_time(work.since)}}
        # What is left in Kyma may stand for the newcomer now.
        left = work.describe(Phase.NEW, Phase.RUNNING, Phase.FAILED)
        raise Withheld(run.job.result(Outcome.REPLACED, f"{absence}; {left}")) from None


def choose_route(run: Run) -> None:
    """Leaves in `run.data["kyma"]` what to deprovision, or None for the direct route."""
    kyma, shoot, earlier = Landscape(run.policy, run.fleet), run.data["shoot"], recall(run)
    if earlier and not (earlier.begun or terminating(shoot)):
        forget(run, earlier)
        earlier = None
    found = kyma.route_again(earlier) if earlier else kyma.route(shoot)
    if isinstance(found, Verdict):
        raise spare(run, shoot_or_outline(run), found)
    if found and earlier:
        _remember(run, found)
    run.data["kyma"] = found.model_dump(mode="json") if found else None


def begin_stage(run: Run, shoot: Obj, stage: Stage, verdict: Verdict) -> Verdict:
    """Never for a deletion that the Provisioner cannot make. It stores every call, so the guard admits that too."""
    assert stage.changes
    work, look_up = _chosen(run), None
    verdict = replace(verdict, reason=work.explain(verdict.reason)) if work else verdict
    if work and work.route is Route.PROVISIONER:
        look_up = partial(
            Landscape(run.policy, run.fleet).provisioner.last_operation, work.targets[0].id, account(shoot)
        )
    try:
        run.guard.prepare(run.cluster, SHOOT, shoot, stage.changes, stage.name, verdict, look_up)
    except Unknown:
        assert work
        raise _unknown_to_the_provisioner(run, shoot, work) from None
    return verdict


def ask(run: Run) -> None:
    """Asks for each target that has no operation yet. One that fails does not keep the others from being asked for."""
    work = _chosen(run) if run.guard.dry_run else recall(run) or _chosen(run)
    assert work, "only a shoot with a route through Kyma comes here"
    setbacks = []
    for target in work.having(Phase.NEW):
        shoot = shoot_or_outline(run)
        verdict = judge(run, shoot)
        if terminating(shoot) and not work.since:
            return  # Someone else came first.
        if not work.begun:
            require_same_route(run, shoot)
        run.data["why"] = work.why = work.explain(verdict.reason)
        try:
            _ask_for(run, shoot, work, target, replace(verdict, reason=work.why))
        except Unknown:
            raise _unknown_to_the_provisioner(run, shoot, work) from None
        except Permanent as refusal:
            target.phase, target.words = Phase.FAILED, str(refusal)
            _remember(run, work)
        except Transient as setback:
            setbacks.append(Transient(f"{work.name(target)}: {setback}", setback.retry_after))
    if setbacks:
        raise max(setbacks, key=lambda each: each.retry_after)


def follow(run: Run) -> Deprovisioning | None:
    """The deprovisioning, with the latest word on each running operation."""
    if not (work := recall(run)):
        return None
    run.data["why"], kyma = work.why, Landscape(run.policy, run.fleet)
    for target in [] if run.guard.dry_run else work.having(Phase.RUNNING):
        progress = kyma.progress(work, target)
        target.phase, target.words = progress.phase, progress.words
        if target.phase is not Phase.RUNNING:
            _remember(run, work)
    if work.finished and not work.begun:
        forget(run, work)
        run.data["asked"] = True  # A call whose answer was lost may have done it all.
        if not terminating(shoot := shoot_or_outline(run)):
            raise run.keep(shoot, Verdict(False, "kyma.nothing-left", "Kyma had nothing left to deprovision for it"))
    return work


def left_behind(run: Run, listed: set[str]) -> Iterator[Event]:
    """The events of unfinished deprovisionings whose shoots a sweep no longer finds among the `listed` UIDs."""
    assert run.policy.shoots
    if not run.policy.shoots.kyma or run.guard.dry_run:
        return
    for job in run.ledger.jobs.having(*(state for state in State if not state.ended and state is not State.SLEEPING)):
        event, uid = job.event, job.event.uid or job.uid
        ours = (event.action, job.cluster, event.dry_run) == (run.event.action, run.job.cluster, False)
        if ours and run.event.namespace in (None, event.namespace) and uid and uid not in listed and recall(run, uid):
            yield event


def _ask_for(run: Run, shoot: Obj, work: Deprovisioning, target: Target, why: Verdict) -> None:
    kyma = Landscape(run.policy, run.fleet)

    def noted(operation: str) -> None:
        target.operation, target.phase = operation, Phase.RUNNING if operation else Phase.SUCCEEDED
        work.since = run.now()
        _remember(run, work)

    def asking() -> None:
        work.since = run.now()
        _remember(run, work)

    if work.route is Route.RUNTIME:
        noted(_delete_runtime(run, kyma, shoot, work, target, why))
    else:
        service = kyma.broker if work.route is Route.BROKER else kyma.provisioner
        noted(run.guard.deprovision(run.cluster, shoot, why, service, target, asking))


def _delete_runtime(run: Run, kyma: Landscape, shoot: Obj, work: Deprovisioning, target: Target, why: Verdict) -> str:
    """The Runtime's UID, which serves as the operation's id. Empty if there is no such Runtime any more."""
    run.guard.vet(run.cluster, shoot, why)
    runtime = kyma.runtime(target)
    if runtime is None or not stands_for(runtime, work.shoot):
        return ""
    if not terminating(runtime):
        asked_before, work.since = work.since, run.now()
        _remember(run, work)
        try:
            run.guard.delete(kyma.control_plane, RUNTIME, runtime, why, charged_as=shoot)
        except Gone:
            return ""
        except Withheld as stop:
            if not asked_before:
                forget(run, work)
            reason = f"{describe(runtime)} stands for it: {stop}"
            raise Withheld(run.result(shoot, stop.result.outcome, reason), stop.due) from None
    return str(runtime["metadata"]["uid"])


def _chosen(run: Run) -> Deprovisioning | None:
    return Deprovisioning.model_validate(run.data["kyma"]) if run.data["kyma"] else None


def _remember(run: Run, work: Deprovisioning) -> None:
    if not run.guard.dry_run:
        run.ledger.shelves.operations.put(work.shoot["metadata"]["uid"], work.model_dump(mode="json"), LIFETIME)


def _unknown_to_the_provisioner(run: Run, shoot: Obj, work: Deprovisioning) -> Withheld:
    forget(run, work)
    reason = f"Kyma manages it, and the Provisioner does not know {work.name(work.targets[0])}"
    return spare(run, shoot, Verdict(False, "kyma.unknown", reason))
