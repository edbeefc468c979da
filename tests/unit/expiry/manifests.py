"""Short ways to write the objects and rules that `deadhead policy test` is given in these tests."""

from deadhead.base.times import DAY, HOUR, format_time, parse_time

AT = "2099-01-10T00:00:00Z"
"""The time at which objects are judged."""
LONG_AGO = format_time(parse_time(AT) - 9 * DAY)
"""Longer ago than the `after` of any built-in rule. Every object was created then."""
LATELY = format_time(parse_time(AT) - HOUR / 2)
"""More recent than the `after` of any built-in rule."""

API_VERSIONS = {
    "Deployment": "apps/v1",
    "Job": "batch/v1",
    "Lease": "coordination.k8s.io/v1",
    "PolicyException": "kyverno.io/v2",
    "ReplicaSet": "apps/v1",
    "Shoot": "core.gardener.cloud/v1beta1",
    "StatefulSet": "apps/v1",
}


def manifest(kind, spec=None, status=None, **metadata):
    return {
        "apiVersion": API_VERSIONS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": "x", "namespace": "shop", "creationTimestamp": LONG_AGO, **metadata},
        "spec": spec or {},
        "status": status or {},
    }


def pod(phase, container_status=None, reason=None, **metadata):
    status = {
        "phase": phase,
        "startTime": LONG_AGO,
        "containerStatuses": [{"restartCount": 0, "ready": False, **(container_status or {})}],
    }
    if reason:
        status["reason"] = reason
    return manifest("Pod", status=status, **metadata)


def terminated(at, exit_code=1):
    """Make the status of a container that has ended."""
    return {"state": {"terminated": {"finishedAt": at, "exitCode": exit_code}}}


def owned_by(kind, controller=True):
    """Make metadata with one owner reference."""
    return {"ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": "boss", "controller": controller}]}


def rule(**keys):
    """Make a rule that deletes the ConfigMaps in `shop` after a day, unless `keys` say otherwise."""
    return {"name": "r", "kinds": ["cm"], "namespaces": ["shop"], "after": "1d", **keys}
