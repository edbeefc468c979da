"""Finds workloads and pods that do no work."""

from collections.abc import Iterator
from functools import cache
from itertools import chain

from deadhead.base.times import DAY, format_duration, format_time, parse_time
from deadhead.features.expiry.scan.findings import MAY_BE_WANTED, Suspicion
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.features.expiry.scan.workloads import CRASH_LOOPING, UNCREATABLE, UNPULLABLE, UNSCHEDULABLE, Workload
from deadhead.kube.objects import SERVICE, dig, labels, true_condition

FAILING_FOR = 7 * DAY
"""A CronJob always fails if it has been run for this long since its last success."""
FORGOTTEN_AFTER = 30 * DAY
"""A pod that a person has started by hand counts as forgotten when it has run for this long."""

_TROUBLES = {
    CRASH_LOOPING: "cannot stay up",
    UNPULLABLE: "cannot pull an image",
    UNSCHEDULABLE: "cannot be scheduled",
    UNCREATABLE: "cannot be created",
}


def stopped_or_broken(inventory: Inventory) -> Iterator[Suspicion]:
    """Find the workloads that are at zero or suspended, and those of which no pod works."""
    for workload in chain.from_iterable(inventory.workloads.values()):
        obj = workload.outline
        if trouble := workload.trouble:
            pods = "its only pod" if len(workload.pods) == 1 else f"each of its {len(workload.pods):,} pods"
            evidence = f"{pods if workload.pods else 'its pods'} {_TROUBLES[trouble.category]} ({trouble.reason})"
            yield Suspicion(obj, trouble.category, evidence, [MAY_BE_WANTED], trouble.since)
        elif workload.why_stopped and workload.kind == "CronJob":
            against = ["people may start Jobs from it by hand"]
            yield Suspicion(obj, "suspended-cronjob", "it is suspended", against, workload.last_active)
        elif workload.why_stopped and workload.kind != "Job":
            evidence = "it has no replicas, and no autoscaler will give it any"
            yield Suspicion(obj, "at-zero", evidence, ["it may be a standby"], workload.last_active)
        elif _fits_no_node(workload):
            yield Suspicion(obj, "at-zero", "it fits no node", ["a node pool for it may be at zero just now"])


def _fits_no_node(workload: Workload) -> bool:
    """Tell whether a DaemonSet has no pod to run. A provider's own, for nodes that a cluster may get, are no waste."""
    if workload.kind != "DaemonSet" or workload.outline["metadata"]["namespace"].startswith("kube-"):
        return False
    status = workload.outline.get("status") or {}
    return bool(status.get("observedGeneration")) and not status.get("desiredNumberScheduled")


def failing_cron_jobs(inventory: Inventory) -> Iterator[Suspicion]:
    for workload in chain.from_iterable(inventory.workloads.values()):
        if workload.kind == "CronJob" and _always_fails(workload):
            last_success = parse_time(dig(workload.outline, "status", "lastSuccessfulTime"))
            evidence = (
                f"no run has succeeded since {format_time(last_success)}" if last_success else "no run has succeeded"
            )
            yield Suspicion(workload.outline, "failing-cronjob", evidence, [MAY_BE_WANTED], last_success)


def _always_fails(cron_job: Workload) -> bool:
    status = cron_job.outline.get("status") or {}
    last_run = parse_time(status.get("lastScheduleTime"))
    last_success = parse_time(status.get("lastSuccessfulTime"))
    failures = sum(_has_ended_as(job, "Failed") for job in cron_job.jobs)
    # A run that is under way has not failed, and by default a CronJob keeps only its last failure.
    has_failed = bool(failures or (last_run and not status.get("active")))
    if last_success:
        return has_failed and (last_run or 0) - last_success >= FAILING_FOR
    return has_failed and not any(_has_ended_as(job, "Complete") for job in cron_job.jobs)


def _has_ended_as(job: Workload, ending: str) -> bool:
    return bool(true_condition(job.outline, ending))


def stray_pods(inventory: Inventory) -> Iterator[Suspicion]:
    """Find the pods without a controller that do not work, or that have run for long and serve nothing."""

    @cache
    def selectors_in(namespace: str) -> list[dict[str, str]]:
        services = inventory.cluster.list(SERVICE, namespace)
        return list(filter(None, (dig(service, "spec", "selector") for service in services)))

    for pod in chain.from_iterable(inventory.pods.values()):
        if pod.outline["metadata"].get("ownerReferences"):
            continue
        if trouble := pod.trouble:
            evidence = f"it has no controller, and {_TROUBLES[trouble.category]} ({trouble.reason})"
            yield Suspicion(pod.outline, trouble.category, evidence, [MAY_BE_WANTED], trouble.since)
            continue
        started_at = parse_time(pod.started_at)
        if not started_at or inventory.now - started_at < FORGOTTEN_AFTER:
            continue
        selectors = selectors_in(pod.outline["metadata"]["namespace"])
        if not any(selector.items() <= labels(pod.outline).items() for selector in selectors):
            running_for = format_duration(inventory.now - started_at, units=1)
            evidence = f"it has run for {running_for} with no controller and no Service"
            yield Suspicion(pod.outline, "forgotten-pod", evidence, ["it may be at work"], started_at)
