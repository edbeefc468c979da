"""What the finders need to know of a pod and of a workload. A cluster has too many to keep them whole."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from deadhead.base.times import parse_time
from deadhead.features.expiry.ttl.claims import USERS, claims_of
from deadhead.kube.objects import (
    POD,
    Obj,
    annotations,
    condition,
    controller,
    created_at,
    describe,
    dig,
    true_condition,
)
from deadhead.kube.sizes import has_finished
from deadhead.kube.unparsed import Unparsed

CRASH_LOOPING = "crash-looping"
UNPULLABLE = "unpullable"
UNSCHEDULABLE = "unschedulable"
UNCREATABLE = "no-pods"
RESTARTS_OF_A_LOOP = 5
"""A container that is not ready after this many restarts is in a loop, even at a moment when it is running."""

_TROUBLE_BY_REASON = {
    **dict.fromkeys(("CrashLoopBackOff", "CreateContainerConfigError", "RunContainerError"), CRASH_LOOPING),
    **dict.fromkeys(("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"), UNPULLABLE),
}
_RESOURCE_BY_KIND = {resource.kind: resource for resource in USERS}
_TARGET_FIELDS = ("scaleTargetRef", "workloadRef", "targetRef")
"""The fields by which KEDA, Argo Rollouts and Flagger name a workload that they may leave at zero."""
_SCALED_DOWN_BY = ("downscaler/original-replicas", "idling.alpha.openshift.io/idled-at")
"""With one of these annotations, a workload has been scaled to zero by something that will scale it up again."""


class Trouble(NamedTuple):
    """Why a pod does no work."""

    category: str
    reason: str
    """The kubelet's or the scheduler's word for it."""
    since: float | None


class PodFacts(NamedTuple):
    """A pod that has not finished. The `Inventory` makes it."""

    outline: Obj
    claims: frozenset[str]
    trouble: Trouble | None
    started_at: str | None

    @staticmethod
    def of(pod: Obj, outline: Obj) -> "PodFacts | None":
        if has_finished(pod):
            return None
        return PodFacts(outline, claims_of(POD, pod), _trouble_of(pod), dig(pod, "status", "startTime"))


@dataclass
class Workload:
    """A Deployment, StatefulSet, DaemonSet, CronJob or Kubernetes Job. The `Inventory` makes it."""

    outline: Obj
    """Its metadata and status, and its spec without the template."""
    pod_labels: dict[str, str]
    claims: frozenset[str]
    """The claims that its pods need, as `claims_of` names them."""
    pods: list[PodFacts] = field(default_factory=list)
    jobs: "list[Workload]" = field(default_factory=list)
    """The Jobs that a CronJob has kept."""
    scaler: str | None = None
    """What can scale it up from zero."""

    @staticmethod
    def of(obj: Obj) -> "Workload":
        resource = _RESOURCE_BY_KIND[obj["kind"]]
        *path_to_template, _spec = USERS[resource]
        pod_labels = dig(obj, *path_to_template, "metadata", "labels") or {}
        claims = claims_of(resource, obj)
        for template_field in ("template", "jobTemplate", "volumeClaimTemplates"):
            obj["spec"].pop(template_field, None)
        return Workload(obj, pod_labels, claims)

    def __str__(self) -> str:
        return describe(self.outline)

    @property
    def kind(self) -> str:
        return str(self.outline["kind"])

    @property
    def replicas(self) -> int | None:
        replicas: int | None = self.outline["spec"].get("replicas")
        return replicas

    @property
    def why_stopped(self) -> str | None:
        """Words for why it will start no pod until a person acts, such as `is at zero`. None if it may start one."""
        if self.kind == "Job" and has_finished(self.outline):
            return "has finished"
        # An operator, a queue or an autoscaler may start it again.
        is_in_other_hands = self.scaler or controller(self.outline)
        if is_in_other_hands or any(key in annotations(self.outline) for key in _SCALED_DOWN_BY):
            return None
        if self.replicas == 0:
            return "is at zero"
        return "is suspended" if self.kind == "CronJob" and self.outline["spec"].get("suspend") else None

    @property
    def trouble(self) -> Trouble | None:
        """The trouble of the pod that has had it the longest, if no pod of the workload is free of trouble."""
        failure = true_condition(self.outline, "ReplicaFailure")
        if failure and not self.pods:
            return Trouble(UNCREATABLE, failure.get("reason") or "", parse_time(failure.get("lastTransitionTime")))
        troubles = [pod.trouble for pod in self.pods if pod.trouble]
        if not troubles or len(troubles) < len(self.pods):
            return None
        return min(troubles, key=lambda trouble: trouble.since or float("inf"))

    @property
    def does_no_work(self) -> bool:
        return bool(self.why_stopped or self.trouble)

    @property
    def last_deploy(self) -> float:
        """When it was last rolled out. Only a Deployment says so. For other kinds, the youngest pod tells."""
        if rolled_out_at := parse_time(dig(condition(self.outline, "Progressing"), "lastUpdateTime")):
            return rolled_out_at
        return max(filter(None, (parse_time(pod.started_at) for pod in self.pods)), default=created_at(self.outline))

    @property
    def last_active(self) -> float | None:
        """The latest time in its status."""
        status = self.outline.get("status") or {}
        times = [status.get("lastScheduleTime"), status.get("completionTime")]
        for entry in status.get("conditions") or ():
            times += [entry.get("lastUpdateTime"), entry.get("lastTransitionTime")]
        return max(filter(None, map(parse_time, times)), default=None)


def scaled_by(listed: Unparsed) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield the namespace and name of a workload that an object can scale up from zero, with that object's name."""
    if b'Ref"' not in listed.text:
        return
    obj = listed.parsed()
    # An ordinary autoscaler leaves a workload at zero alone, and a vertical one never adds a pod.
    if obj["kind"] == "VerticalPodAutoscaler":
        return
    if obj["kind"] == "HorizontalPodAutoscaler" and dig(obj, "spec", "minReplicas") != 0:
        return
    for target_field in _TARGET_FIELDS:
        name = dig(obj, "spec", target_field, "name")
        if isinstance(name, str):
            yield (obj["metadata"]["namespace"], name), describe(obj)


def _trouble_of(pod: Obj) -> Trouble | None:
    status = pod.get("status") or {}
    for container in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        if container.get("ready"):
            continue
        reason = dig(container, "state", "waiting", "reason")
        category = _TROUBLE_BY_REASON.get(reason)
        restarts = container.get("restartCount") or 0
        if not category and restarts >= RESTARTS_OF_A_LOOP:
            category = CRASH_LOOPING
            reason = f"{restarts:,} restarts"
        if category:
            not_ready_since = dig(condition(pod, "Ready"), "lastTransitionTime") or status.get("startTime")
            return Trouble(category, reason, parse_time(not_ready_since))

    scheduled = condition(pod, "PodScheduled")
    if scheduled and scheduled.get("reason") == "Unschedulable":
        return Trouble(UNSCHEDULABLE, "Unschedulable", parse_time(scheduled.get("lastTransitionTime")))
    return None
