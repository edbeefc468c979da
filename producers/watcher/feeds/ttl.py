"""Every kind that can expire, for object.expire. The set of kinds follows the cluster's CRDs and API services."""

import threading
import time
from functools import partial

import structlog

from deadhead.errors import DeadheadError
from deadhead.events import Event
from deadhead.kube.objects import CRD, Obj, Resource
from deadhead.policy import Policy
from deadhead.surveys import Survey, ttl_alarm, ttl_survey
from deadhead.ttl import claims
from deadhead.ttl.rules import WARN, expirable, needs_context
from producers.watcher import Watcher
from producers.watcher.follower import Follower, Source

log = structlog.get_logger()

API_SERVICE = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
SETTLING = (0.3, 2, 10)
"""Discovery lags behind a change, so it is read again after each of these pauses."""
RETRY = 60


def watch(watcher: Watcher) -> None:
    for cluster in watcher.policy.clusters_of("ttl"):
        if cluster in watcher.clusters:
            _Scout(watcher, cluster).start()


class _Scout(threading.Thread):
    """Keeps one follower on each kind of one cluster."""

    def __init__(self, watcher: Watcher, cluster: str) -> None:
        super().__init__(name=f"{cluster}/discovery", daemon=True)
        self._watcher, self._cluster = watcher, cluster
        self._stirred = threading.Event()
        self._followers: dict[Resource, list[Follower]] = {}
        self._problems: set[str] = set()
        self._lookouts = [watcher.follow(self._lookout(resource)) for resource in (CRD, API_SERVICE)]

    def run(self) -> None:
        pauses = iter(SETTLING)
        while not self._watcher.stopping.is_set():
            self._stirred.clear()
            self._look()
            if self._stirred.wait(next(pauses, self._patience())):
                self._watcher.stopping.wait(SETTLING[0])
                pauses = iter(SETTLING)

    def _patience(self) -> float | None:
        """How long to go without discovery: for ever, while nothing is broken and every change is seen."""
        if self._problems:
            return RETRY
        blind = any(lookout and lookout.problem for lookout in self._lookouts)
        return self._watcher.policy.watch.resync if blind else None

    def _lookout(self, resource: Resource) -> Source:
        return Source(
            self._cluster,
            resource,
            ttl_alarm(self._cluster),
            mark=lambda _: None,
            event=lambda _: None,
            metadata_only=True,
            overdue=lambda _: False,
            optional=True,
            stirred=self._stirred.set,
        )

    def _look(self) -> None:
        try:
            problems = self._follow_what_is_served()
        except DeadheadError as error:
            problems = {str(error)}
        except Exception as error:
            log.exception("discovery failed, and goes on", source=self.name)
            problems = {type(error).__name__}
        for problem in problems - self._problems:
            log.error(problem, source=self.name, note="retrying")
        self._problems = problems

    def _follow_what_is_served(self) -> set[str]:
        watcher = self._watcher
        assert watcher.policy.ttl
        discovery = watcher.fleet[self._cluster].discovery(fresh=True)
        served = expirable(discovery, watcher.policy.ttl)
        for resource in self._followers.keys() - served:
            for follower in self._followers.pop(resource):
                watcher.unfollow(follower)
        for resource in served:
            if resource not in self._followers:
                sources = _sources(watcher.policy, self._cluster, resource)
                self._followers[resource] = [each for each in map(watcher.follow, sources) if each]
        return set(discovery.broken.values())


def _sources(policy: Policy, cluster: str, resource: Resource) -> list[Source]:
    assert policy.ttl
    in_context = needs_context(resource, policy.ttl)
    # Only a worker finds out whether a claim is used. The watcher speaks if the verdict changes in any of the cases.
    contexts = (claims.MOUNTED, claims.REFERENCED, claims.UNUSED) if in_context else ({},)
    cases = [ttl_survey(policy, resource, partial(_given, context)) for context in contexts]
    survey = cases[0]

    def mark(obj: Obj) -> tuple[float | None, ...] | None:
        times = tuple(_next_look(case, obj) for case in cases)
        return times if any(each is not None for each in times) else None

    def overdue(times: tuple[float | None, ...]) -> bool:
        return any(each is not None and each < time.time() - policy.watch.resync for each in times)

    own = Source(
        cluster,
        resource,
        survey.sweep(cluster),
        mark,
        partial(_event, survey, cluster),
        metadata_only=survey.metadata_only,
        deletions_matter=False,
        bundle=_bundle,
        overdue=overdue,
        optional=True,
    )
    return [own, *(_claim_users(survey, cluster, user) for user in claims.USERS if in_context)]


def _claim_users(survey: Survey, cluster: str, user: Resource) -> Source:
    return Source(
        cluster,
        user,
        survey.sweep(cluster),
        mark=lambda obj: claims.claims_of(user, obj) or None,
        event=lambda obj: survey.sweep(cluster, obj["metadata"]["namespace"]),
        overdue=lambda _: False,
    )


def _given(context: Obj, _claim: Obj) -> Obj:
    return context


def _next_look(survey: Survey, obj: Obj) -> float | None:
    """When a worker must look at `obj`: below zero for "now", and None for "never"."""
    if not (verdict := survey.judge(obj, time.time())):
        return None
    if verdict.delete:
        return -1
    return -verdict.due if verdict.due and verdict.rule == WARN else verdict.due


def _event(survey: Survey, cluster: str, obj: Obj) -> Event:
    try:
        return survey.event(cluster, obj)
    except ValueError:  # A bundle can spell names that an event cannot.
        kind, metadata = survey.sweep(cluster).params, obj["metadata"]
        return _about(cluster, [kind | {"namespace": metadata.get("namespace"), "name": metadata["name"]}])


def _bundle(events: list[Event]) -> Event:
    return _about(
        events[0].cluster, [each.params | {"namespace": each.namespace, "name": each.name} for each in events]
    )


def _about(cluster: str | None, objects: list[Obj]) -> Event:
    return Event(action="object.expire", cluster=cluster, params={"objects": objects})
