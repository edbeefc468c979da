"""Pods, for pods.collect."""

import time
from collections.abc import Hashable
from functools import partial

from deadhead.events import Event
from deadhead.gardener.pods import leaving_now
from deadhead.kube.objects import POD, Obj
from deadhead.surveys import pod_survey
from producers.watcher import Watcher
from producers.watcher.follower import Source


def watch(watcher: Watcher) -> None:
    survey = pod_survey(watcher.policy)

    def mark(pod: Obj) -> Hashable:
        verdict = None if leaving_now(pod) else survey.judge(pod, time.time())
        return (verdict.rule, verdict.due) if verdict and (verdict.delete or verdict.due) else None

    for cluster in watcher.policy.clusters_of("pods"):
        sweep, event = survey.sweep(cluster), partial(survey.event, cluster)
        watcher.follow(Source(cluster, POD, sweep, mark, event, deletions_matter=False, bundle=_bundle))


def _bundle(events: list[Event]) -> Event:
    pods = [{"namespace": event.namespace, "name": event.name} for event in events]
    return Event(action="pods.collect", cluster=events[0].cluster, params={"pods": pods})
