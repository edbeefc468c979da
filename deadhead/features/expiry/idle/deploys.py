"""Tells from an object when something was last deployed by it. Nothing here makes a request.

A deploy is a Helm revision, a new workload, or a change to a workload's pod template. No field says when a template
last changed, so that is worked out from two things:

- A controller makes a ReplicaSet or writes a ControllerRevision for each template, and at no other time. That is exact.
- Where no controller has done so yet, `managedFields` say when each writer of the template last changed any field.
  That time can be too late, which only delays a deletion. It does not show a field's removal, which `memory` finds.

So a status update, scaling and Deadhead's own annotations are no deploys. Neither is a Kubernetes Job or a pod that a
controller has made, nor a Helm hook.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import orjson

from deadhead.base.times import parse_time
from deadhead.kube.helm.releases import HOOK, RELEASE, parse_record_name
from deadhead.kube.objects import (
    CRON_JOB,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    NAMESPACE,
    POD,
    REPLICA_SET,
    REPLICATION_CONTROLLER,
    STATEFUL_SET,
    Obj,
    Resource,
    annotations,
    condition,
    controller,
    created_at,
    describe,
    dig,
)
from deadhead.kube.provenance import last_write, managed_fields

CONTROLLER_REVISION = Resource("apps/v1", "ControllerRevision", "controllerrevisions")

WITH_A_TEMPLATE = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, CRON_JOB)
"""The workloads whose template people change. Judging them takes the whole object."""
WITH_DEPLOYS = (NAMESPACE, RELEASE, *WITH_A_TEMPLATE)
"""The kinds whose objects have a last deploy."""
OTHER_WORKLOADS = (JOB, POD, REPLICA_SET, REPLICATION_CONTROLLER)
"""Their metadata is enough."""
HISTORY = (REPLICA_SET.kind, CONTROLLER_REVISION.kind)
"""The kinds in which controllers keep a workload's templates."""

_REVISION = "deployment.kubernetes.io/revision"
_EARLIER_REVISIONS = "deployment.kubernetes.io/revision-history"


class Deploy(NamedTuple):
    """One deploy. `search` finds the latest, from which an `idle` rule counts."""

    at: float
    description: str
    """Words for a reason, such as "revision 4 of the Helm release shop"."""


def helm_revision(record: Obj) -> Deploy | None:
    name = parse_record_name(record)
    return Deploy(created_at(record), f"revision {name.revision} of the Helm release {name.release}") if name else None


def is_deployed_by_people(workload: Obj) -> bool:
    """Tell whether a new workload is a deploy, and not the routine work of a controller or of Helm."""
    if HOOK in annotations(workload):
        return False
    reference = controller(workload)
    if not reference:
        return True
    # A Deployment answers for its ReplicaSets. Those of another controller, such as a Rollout, are its only trace.
    if workload["kind"] == REPLICA_SET.kind:
        return bool(reference["kind"] != DEPLOYMENT.kind)
    return workload["kind"] not in (JOB.kind, POD.kind)


def last_deploy_of(workload: Obj, history: Iterable[Obj] = ()) -> Deploy:
    """Return the workload's creation, or the last change to its template. `history` is what the workload controls."""
    creation = Deploy(created_at(workload), f"the creation of {describe(workload)}")
    if workload["metadata"].get("generation", 1) <= 1 or workload["kind"] in (JOB.kind, POD.kind):
        return creation
    changed_at = _by_its_history(workload, list(history)) or _by_its_writers(workload)
    if changed_at <= creation.at:
        return creation
    return Deploy(changed_at, f"a change to the pod template of {describe(workload)}")


def template_digest(workload: Obj) -> str:
    """Return a short digest of a workload's pod template."""
    template = dig(workload, "spec", "template") or dig(workload, "spec", "jobTemplate", "spec", "template")
    return hashlib.sha256(orjson.dumps(template, option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]


def _by_its_history(workload: Obj, history: list[Obj]) -> float | None:
    """Return when the controller took up the present template, or None if its history does not show that."""
    is_observed = dig(workload, "status", "observedGeneration") == workload["metadata"]["generation"]
    if not is_observed or dig(workload, "spec", "paused"):
        return None
    if workload["kind"] != DEPLOYMENT.kind:
        # A rollback writes a new number into the ControllerRevision that it returns to.
        return max((last_write(managed_fields(revision)) or created_at(revision) for revision in history), default=None)

    # While a rollout is under way, the ReplicaSet for the new template may be yet to come.
    if (dig(workload, "status", "updatedReplicas") or 0) != dig(workload, "spec", "replicas"):
        return None
    for replica_set in history:
        if annotations(replica_set).get(_REVISION, "") != annotations(workload).get(_REVISION):
            continue
        if _EARLIER_REVISIONS not in annotations(replica_set):
            return created_at(replica_set)
        # A rollback has taken an old ReplicaSet into use again. A rollout moves this condition's time, if it has pods.
        progressed_at = parse_time(dig(condition(workload, "Progressing"), "lastUpdateTime")) or 0
        return max(progressed_at, _by_its_writers(workload))
    return None


def _by_its_writers(workload: Obj) -> float:
    path = ["f:spec", "f:template"]
    if workload["kind"] == CRON_JOB.kind:
        path = ["f:spec", "f:jobTemplate", *path]
    return last_write([entry for entry in managed_fields(workload) if dig(entry, "fieldsV1", *path) is not None])
