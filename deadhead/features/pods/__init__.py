"""Dead pods, by Gardener's rules. Unlike there, a pod must have finished, unless it is stuck terminating."""

import time
from collections.abc import Hashable, Iterator
from functools import partial

from deadhead.base.text import shorten
from deadhead.base.times import format_duration, format_time, parse_time
from deadhead.features.contract import Feature, View, Watch
from deadhead.features.pods.permissions import permissions
from deadhead.kube.objects import POD, Obj, condition, controller, dig, leaving_now
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from deadhead.schema.policy.pods import Pods
from deadhead.schema.results import Verdict

_STALE_REASONS = ("Evicted", "NodeAffinity", "NodeLost", "Preempting")


def judge_pod(pod: Obj, stuck_after: float, now: float) -> Verdict | None:
    """None for a pod that no rule is about."""
    if (deadline := parse_time(pod["metadata"].get("deletionTimestamp"))) is not None:
        stuck_at = deadline + stuck_after
        if now > stuck_at:
            reason = f"still terminating {format_duration(now - deadline)} after its grace period"
            return Verdict(True, "pod.stuck", reason, force=True)
        return Verdict(False, "pod.terminating", f"terminating; stuck after {format_time(stuck_at)}", stuck_at)

    reason, phase = dig(pod, "status", "reason") or "", dig(pod, "status", "phase")
    if phase not in ("Succeeded", "Failed"):  # With the reason NodeLost, for one, it may still be running.
        return None
    if reason.startswith("OutOf") or any(stale in reason for stale in _STALE_REASONS):
        return Verdict(True, "pod.stale", f"its status reason is {shorten(reason, 100)}")
    if dig(condition(pod, "DisruptionTarget"), "status") == "True":
        return Verdict(True, "pod.disrupted", f"{phase} after a disruption")
    owner = controller(pod) or {}
    if (owner.get("apiVersion"), owner.get("kind")) == ("apps/v1", "ReplicaSet"):
        return Verdict(
            True, "pod.finished-replica", f"{phase}, and ReplicaSet {owner.get('name')} will not use it again"
        )
    return None


def scope(policy: Policy) -> Scope:
    stuck_after = (policy.pods or Pods()).stuck_after
    return Scope(policy, "pods.collect", POD, lambda pod, now: judge_pod(pod, stuck_after, now))


def _watches(view: View) -> Iterator[Watch]:
    pods = scope(view.policy)

    def change_key(pod: Obj) -> Hashable:
        verdict = None if leaving_now(pod) else pods.judge(pod, time.time())
        return (verdict.rule, verdict.due) if verdict and (verdict.delete or verdict.due) else None

    def overdue(key: tuple[str, float | None]) -> bool:
        return key[1] is None or key[1] < time.time() - view.policy.watch.resync

    sweep, event = pods.sweep(view.cluster), partial(pods.event, view.cluster)
    yield Watch(
        POD,
        sweep,
        change_key,
        event,
        deletions_matter=False,
        lists=False,
        bundle=_bundle,
        overdue=overdue,
        has_records=True,
    )


def _bundle(events: list[Event]) -> Event:
    pods = [{"namespace": event.namespace, "name": event.name} for event in events]
    return Event(action="pods.collect", cluster=events[0].cluster, params={"pods": pods})


FEATURE = Feature(
    "pods",
    permissions=permissions,
    sweeps=lambda view: [scope(view.policy).sweep(view.cluster)],
    scopes=lambda view: [scope(view.policy)],
    watches=_watches,
)
