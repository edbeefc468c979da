"""The watch on pods, which sends an event when a pod dies or begins to terminate."""

import time
from typing import NamedTuple

from deadhead.features.contract import ClusterView, Watch
from deadhead.features.pods.rules import scope
from deadhead.kube.objects import POD, Obj, is_removed_at_once
from deadhead.schema.events import Event


class _ChangeKey(NamedTuple):
    """The parts of a pod's verdict that the watcher remembers. Any other change to the pod sends no event."""

    rule: str
    due: float | None
    """When the pod will be stuck, or None for a pod that should go now."""
    is_being_removed: bool
    """The server is removing the pod. That needs no event, and the pod is remembered only in case the server fails."""


def watches(view: ClusterView) -> list[Watch]:
    """Return the one watch that the feature needs on a cluster."""
    pod_scope = scope(view.policy)

    def change_key(pod: Obj) -> _ChangeKey | None:
        # This verdict only decides whether to send an event. A worker reads the pod and judges it again.
        verdict = pod_scope.judge(pod, time.time())
        if verdict and (verdict.delete or verdict.due):
            return _ChangeKey(verdict.rule, verdict.due, is_removed_at_once(pod))
        return None

    def event_for(pod: Obj) -> Event:
        # With the UID, the chain takes its shortcut, and one task both reads and deletes the pod.
        return pod_scope.event_for(view.cluster, pod).model_copy(update={"uid": pod["metadata"].get("uid")})

    def is_overdue(key: _ChangeKey) -> bool:
        return key.due is None or key.due < time.time() - view.policy.watch.resync

    watch = Watch(
        resource=POD,
        sweep=pod_scope.sweep_event(view.cluster),
        change_key=change_key,
        event_for=event_for,
        needs_event=lambda _old_key, new_key: not new_key.is_being_removed,
        # A pod that has gone needs no job.
        sends_event_on_deletion=False,
        # The sweep lists all pods, and a second list by the watcher would double that cost.
        lists_objects=False,
        # Pods die by the hundred when a node is drained or lost.
        bundle=_bundle,
        is_overdue=is_overdue,
        # A pod that is terminating, held or stuck has an object record, which must end when the pod goes.
        has_records=True,
    )
    return [watch]


def _bundle(events: list[Event]) -> Event:
    """Merge the events about single pods into one event that lists the pods."""
    pods = [{"namespace": event.namespace, "name": event.name} for event in events]
    return Event(action="pods.collect", cluster=events[0].cluster, params={"pods": pods})
