"""seed.care: check a seed's health, patch its condition, collect its dead pods, and do so again after the period.

A step whose attempts are used up reports that and lets the cycle go on, so a seed's job is never parked.
"""

from contextlib import suppress
from dataclasses import asdict

from deadhead.actions import CareParams
from deadhead.errors import Conflict, Gone, InvalidInput, Permanent, Transient
from deadhead.events import Event
from deadhead.gardener.seeds import SEED, condition_patch, grace_ends, next_condition
from deadhead.gardener.seeds_health import PATIENCE, Health, check_health
from deadhead.guard import Withheld
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import POD
from deadhead.ledger.job import State
from deadhead.outcomes import Outcome, Verdict
from deadhead.policy import Seeds
from workers.chain import Chain, Next, Proceed, Rest, Step, step
from workers.run import Run

REREADS = 10
_FAILURES = (Transient, Permanent, InvalidInput)


@step("seed.check", attempts=4, backoff="1s")
def check(run: Run) -> Next:
    settings = _settings(run)
    if not run.event.name:
        for name in settings.members:
            run.start(Event(action="seed.care", cluster=run.job.cluster, name=name, params=run.event.params))
        return Rest()
    member = _member(run)
    try:
        run.read(SEED, metadata_only=True)
    except _FAILURES as error:
        _retry_or_report(run, check, error)
        return _come_back(run, run.now() + settings.sync_period)
    run.data["health"] = asdict(check_health(member, settings.namespaces))
    return Proceed()


@step("seed.patch", attempts=3, backoff="500ms")
def patch(run: Run) -> Next:
    try:
        for _ in range(REREADS):
            with suppress(Conflict, Gone):  # Someone else has written to the seed since we read it.
                _patch(run, Health(**run.data["health"]))
                return Proceed()
        raise Transient("the seed keeps changing")
    except _FAILURES as error:
        _retry_or_report(run, patch, error)
    return Proceed()


@step("seed.collect", attempts=8, backoff="1s")
def collect(run: Run) -> Next:
    member, health = _member(run), Health(**run.data["health"])
    if health.status == "Unknown":
        run.findings.errors.append(f"seed {run.event.name}: {health.message}")
    if not run.params(CareParams).health_only and (health.status != "Unknown" or _answers(member)):
        run.start(Event(action="pods.collect", cluster=member.name))
    period_ends = run.now() + _settings(run).sync_period
    return _come_back(run, min(period_ends, run.data.get("graceEnds") or period_ends))


Chain("seed.care", check, patch, collect)


def _come_back(run: Run, until: float) -> Next:
    """A seed has one periodic job. Any other, such as one for a UID, runs once and leaves the rest to that one."""
    periodic = Event(action="seed.care", cluster=run.job.cluster, name=run.event.name)
    if run.event == periodic:
        return Rest(State.SLEEPING, until)
    if not run.params(CareParams).health_only:
        run.wake_at(periodic, until, run.job.result(Outcome.KEPT, "waiting for the next period"))
    return Rest()


def _patch(run: Run, health: Health) -> None:
    settings, seed = _settings(run), run.read(SEED)
    new = next_condition(seed, settings.condition_type, health, settings.threshold, run.now())
    summary = f"{new['type']} is {new['status']} ({new['reason']}): {new['message']}"
    summary += health.source and f" [{health.source}]"
    if changes := condition_patch(seed, new):
        try:
            run.guard.patch(run.cluster, SEED, seed, changes, Verdict(False, "seed.health", summary), "status")
        except Withheld as stop:
            return run.findings.add(stop.result)
    if new["status"] == "Progressing":
        run.data["graceEnds"] = grace_ends(seed, new, settings.threshold)
    return run.report(seed, Outcome.DONE, summary)


def _retry_or_report(run: Run, failed: Step, error: Exception) -> None:
    if isinstance(error, Transient) and failed.delay(run.policy, run.job.attempts + 1) is not None:
        raise error
    run.conclude(Outcome.FAILED, str(error))


def _answers(member: Cluster) -> bool:
    """A collection on a cluster that is down would only keep a command waiting. The next period tries again."""
    try:
        member.read(POD.path(), {"limit": 1}, timeout=PATIENCE)
    except _FAILURES:
        return False
    return True


def _member(run: Run) -> Cluster:
    if not (cluster := _settings(run).members.get(run.event.name or "")):
        raise Withheld(run.job.result(Outcome.KEPT, "it is not in seeds.members"))
    return run.fleet[cluster]


def _settings(run: Run) -> Seeds:
    assert run.policy.seeds, "events are placed before they reach a step"
    return run.policy.seeds
