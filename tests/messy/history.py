"""What has happened to an object, from which the stand-in controllers work out its status and its dependents."""

import time
from dataclasses import dataclass

from deadhead.base.times import format_time

HOUR = 3600
DAY = 24 * HOUR

RUN_DAYS = 0.003
"""How long a pod takes that runs to its end: about four minutes."""

RUNNING = "running"
RESTARTED_ONCE = "restarted once"
CRASH_LOOPING = "crash-looping"
UNABLE_TO_PULL = "unable to pull"
UNSCHEDULABLE = "unschedulable"
SUCCEEDED = "succeeded"
FAILED = "failed"
EVICTED = "evicted"

HEALTHY = (RUNNING, RESTARTED_ONCE)


@dataclass(frozen=True)
class History:
    """The past of one object. A manifest carries it under the key `history`, which never reaches the API server."""

    days: float = 9
    """How long ago the object came into its present state."""
    pods: str = RUNNING
    """The state of a workload's pods."""
    earlier_pods: tuple = ()
    """The pod specs of a Deployment's earlier revisions."""
    runs: tuple = ()
    """The runs that a CronJob remembers, from the oldest, each as how many days ago it was and how it ended."""
    emptied: bool = False
    """Whether a Namespace has lost its default ServiceAccount and root certificate, as it does when it is deleted."""


def ago(days):
    return format_time(time.time() - days * DAY)


def scheduled_at(days):
    """Return when a CronJob ran that many days ago. All of them run at the full hour, three hours before this one."""
    return (time.time() // HOUR - 3) * HOUR - days * DAY


def condition(kind, holds, days, reason=None, message=None):
    fields = {"type": kind, "status": str(holds), "lastTransitionTime": ago(days), "reason": reason, "message": message}
    return {key: value for key, value in fields.items() if value is not None}


def ready(days=9, **more):
    """Return the status of a custom resource that its operator has reconciled."""
    return {"conditions": [condition("Ready", True, days, "Succeeded")], **more}
