"""object.expire: find what has expired, delete it in batches and see it gone. The rest waits on a timetable."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import orjson
import structlog

from deadhead.actions import BATCH_SIZE
from deadhead.errors import Conflict, Gone, InvalidInput, NotServed, Permanent, Transient
from deadhead.guard import Withheld
from deadhead.kube.objects import EVENT, Obj, Resource, describe
from deadhead.ledger.job import State
from deadhead.ledger.timetable import Timetable
from deadhead.outcomes import Outcome, Verdict
from deadhead.surveys import Survey, ttl_alarm, ttl_survey, ttl_surveys
from deadhead.ttl import notices
from deadhead.ttl.claims import Context, live_context
from deadhead.ttl.params import ExpireParams
from deadhead.ttl.rules import BY_RULE, WARN, expirable, needs_context
from deadhead.ttl.settings import Ttl
from workers.chain import Chain, Next, Poll, Rest, step
from workers.removal import Doomed, await_gone, each_of, remove
from workers.run import Run
from workers.sweep import Address, Keep, by_name, by_names, hand_over, handed, look_up, sweep

log = structlog.get_logger()

UNUSED_FOR = 10
"""A claim is looked at twice, this far apart, since it is unused for a moment whenever its pod is replaced."""
_ACCEPTED = (Outcome.DELETED, Outcome.DELETING)


@step("expire.find", attempts=8, backoff="1s")
def find(run: Run) -> Next:
    params, context = run.params(ExpireParams), live_context(run.cluster)
    bundle = [Address(each.api_version, each.kind, each.namespace, each.name) for each in params.objects or ()]
    if run.event.name and not params.kind:
        raise InvalidInput("params.kind is required with a name")
    with _keeping(run) as keep:
        if named := handed(run) or bundle:
            return by_names(run, named, partial(_survey_of, run, context), find, keep)
        if params.due:
            return _wake_the_due(run)
        if not params.kind:
            return sweep(run, ttl_surveys(run.policy, run.cluster, run.findings.errors), delete, keep)
        survey = _asked_for(run, context, params.api_version, params.kind)
        if run.event.name:
            return by_name(run, survey, "no TTL applies to it", keep)
        return sweep(run, [survey], delete, keep)


@step("expire.delete", attempts=8, backoff="1s")
def delete(run: Run) -> Next:
    doomed = [Doomed.load(each) for each in run.data.get("doomed", ())]
    # A claim's version says nothing of the pods that have come to use it since it was judged.
    reread = any(each.why.rule.startswith(BY_RULE) and needs_context(each.resource, _settings(run)) for each in doomed)
    first_look = reread and not run.guard.dry_run and not run.params(ExpireParams).due
    if first_look and (wait := run.data.setdefault("secondLook", run.now() + UNUSED_FOR) - run.now()) > 0:
        return Poll(wait)
    try:
        return remove(run, partial(_judge_again, run), reread=reread)
    finally:
        went = {each.uid for each in run.findings.results.values() if each.outcome in _ACCEPTED}
        each_of(partial(_announce, run), [each for each in doomed if each.obj["metadata"]["uid"] in went])


@step("expire.verify", attempts=8, backoff="1s")
def verify(run: Run) -> Next:
    return await_gone(run, _settings(run).stuck_after)


Chain("object.expire", find, delete, verify)


@step("expire.warn", attempts=8, backoff="1s")
def warn(run: Run) -> Next:
    """Beside the chain, in batches of its own, so that no deletion waits for a warning."""
    setbacks: list[Conflict | Transient] = []
    for survey, obj, why in look_up(run, handed(run), partial(_survey_of, run, live_context(run.cluster)), warn):
        if why.rule != WARN:
            continue
        try:
            _post(run, obj, why)
            run.guard.warn(run.cluster, survey.resource, obj, notices.warned(why), why)
            run.report(obj, Outcome.KEPT, f"{why.reason}; warned")
        except Gone:
            continue
        except Withheld as stop:
            raise Withheld(run.result(obj, stop.result.outcome, f"a warning is due; {stop}")) from None
        except Permanent as error:
            run.findings.errors.append(f"cannot warn {describe(obj)}: {error}")
        except (Conflict, Transient) as error:
            setbacks.append(error)
    if setbacks:
        raise setbacks[0]
    return Rest()


def _wake_the_due(run: Run) -> Next:
    if run.event != ttl_alarm(run.job.cluster):  # A dry run or a narrower scope would take objects and drop them.
        raise InvalidInput("an event with params.due names its cluster and nothing else")
    timetable, run.job.batches = _timetable(run), []
    for entries in timetable.take(BATCH_SIZE):
        hand_over(run, find, [Address(*orjson.loads(entry)) for entry in entries])
    return Rest(State.SLEEPING, first) if (first := timetable.first()) else Rest()


@contextmanager
def _keeping(run: Run) -> Iterator[Keep]:
    """Gathers the objects that stay, and passes them on a batch at a time: to the timetable, and to `warn`."""
    times: dict[str, float] = {}
    unwarned: list[Address] = []

    def flush() -> None:
        if times and not run.event.dry_run:
            _timetable(run).enter(times, run.job.policy)
        if unwarned and not run.guard.dry_run:
            hand_over(run, warn, unwarned.copy())
        times.clear()
        unwarned.clear()

    def keep(survey: Survey, obj: Obj, verdict: Verdict) -> None:
        address, warns = Address.of(survey.resource, obj), verdict.rule == WARN
        if run.job.reports or run.event.name:
            run.report(obj, Outcome.KEPT, verdict.reason + ("; a warning is due" if warns else ""))
        if verdict.due:
            times[orjson.dumps(list(address)).decode()] = verdict.due
        if warns:
            unwarned.append(address)
        if len(times) == BATCH_SIZE:
            flush()

    try:
        yield keep
    finally:
        flush()


def _judge_again(run: Run, resource: Resource, obj: Obj) -> Verdict | None:
    if not _settings(run).covers_resource(resource.plural):
        return None
    survey = ttl_survey(run.policy, resource, live_context(run.cluster))
    verdict = survey.judge(obj, run.now())
    if verdict and verdict.due:
        with _keeping(run) as keep:
            keep(survey, obj, verdict)
    return verdict


def _survey_of(run: Run, context: Context, api_version: str, kind: str) -> Survey | None:
    try:
        group = run.cluster.resource(api_version, kind).group
    except NotServed:  # Its CRD has gone, or serves another version, which the watcher then sweeps.
        return None
    resources = expirable(run.cluster.discovery(), _settings(run))
    resource = next((each for each in resources if (each.group, each.kind) == (group, kind)), None)
    return ttl_survey(run.policy, resource, context) if resource else None


def _asked_for(run: Run, context: Context, api_version: str | None, kind: str) -> Survey:
    """The survey for the kind that the event names. Ends the pass if that kind cannot expire."""
    if api_version:
        served = [run.cluster.resource(api_version, kind)]
    elif not (served := [each for each in run.cluster.discovery(fresh=True).preferred() if each.kind == kind]):
        broken = "".join(f"; {problem}" for problem in run.cluster.discovery().broken.values())
        raise NotServed(f"cluster {run.job.cluster} serves no kind {kind}{broken}", 404)
    found = [survey for each in served if (survey := _survey_of(run, context, each.api_version, kind))]
    if len(found) > 1:
        versions = ", ".join(survey.resource.api_version for survey in found)
        raise InvalidInput(f"several API groups have a {kind}: set params.apiVersion to one of {versions}")
    if not found:
        raise Withheld(run.job.result(Outcome.KEPT, f"the ttl section does not cover {served[0]}"))
    if run.event.namespace and not found[0].resource.namespaced:
        raise InvalidInput(f"a {kind} is in no namespace: give its name alone")
    return found[0]


def _post(run: Run, obj: Obj, why: Verdict) -> None:
    if obj["kind"] != EVENT.kind:  # An Event about an Event would expire in its turn, without end.
        with suppress(Conflict):
            run.guard.create(run.cluster, EVENT, notices.notice(obj, why, run.now()), why)


def _announce(run: Run, doomed: Doomed) -> None:
    try:
        _post(run, doomed.obj, doomed.why)
    except (Gone, Permanent, Transient, Withheld) as error:
        log.warning("deleted, but its Event was not posted", object=describe(doomed.obj), error=str(error))


def _timetable(run: Run) -> Timetable:
    return Timetable(run.ledger, ttl_alarm(run.job.cluster))


def _settings(run: Run) -> Ttl:
    assert run.policy.ttl, "events are placed before they reach a step"
    return run.policy.ttl
