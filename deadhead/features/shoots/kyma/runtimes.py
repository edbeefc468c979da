"""Finds a shoot's Runtime resources on Kyma's control plane, and follows their deletion.

When a Runtime is deleted, Kyma's infrastructure manager confirms and deletes the shoot that the Runtime names.
"""

from deadhead.base.text import shorten
from deadhead.features.shoots.kyma.marks import runtime_ids
from deadhead.features.shoots.kyma.records import OperationStatus, Phase
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, describe_finalizers, dig, labels

RUNTIME = Resource("infrastructuremanager.kyma-project.io/v1", "Runtime", "runtimes")
RUNTIME_ID = "kyma-project.io/runtime-id"
"""The label that holds a Runtime's id."""

_LONGEST_NAME = 253


def stands_for(runtime: Obj, shoot: Obj) -> bool:
    """Tell whether the Runtime names the shoot, and has the shoot's runtime id if the shoot has one.

    The name must always agree. Whatever its id, a Runtime that names another shoot would take that shoot with it.
    """
    if dig(runtime, "spec", "shoot", "name") != shoot["metadata"]["name"]:
        return False
    ids = [runtime_id.lower() for runtime_id in runtime_ids(shoot)]
    return not ids or runtime["metadata"]["name"] in ids or labels(runtime).get(RUNTIME_ID, "").lower() in ids


def runtimes_of(shoot: Obj, cluster: Cluster, namespace: str) -> list[Obj]:
    """Find the Runtimes that stand for the shoot.

    The Kyma broker names a Runtime after its id. So a GET finds most Runtimes, and spares a list of all of them.
    """
    names = [runtime_id.lower() for runtime_id in runtime_ids(shoot) if _could_be_a_name(runtime_id)]
    candidates = (cluster.get(RUNTIME, namespace, name) for name in names)
    found_by_name = [runtime for runtime in candidates if runtime and stands_for(runtime, shoot)]
    return found_by_name or [runtime for runtime in cluster.list(RUNTIME, namespace) if stands_for(runtime, shoot)]


def deletion_progress(runtime: Obj | None, uid: str) -> OperationStatus:
    """Say how the deletion of the Runtime with this UID is going, given the object that has its name now.

    The deletion never counts as failed, because the infrastructure manager keeps trying even in the state Failed.
    """
    if runtime is None or runtime["metadata"]["uid"] != uid:
        return OperationStatus(Phase.SUCCEEDED)

    state = dig(runtime, "status", "state")
    deleted_at = runtime["metadata"].get("deletionTimestamp", "")
    # A Runtime that never came up is Failed too, so only a condition that has changed since the deletion counts.
    complaints = [
        str(condition.get("message"))
        for condition in dig(runtime, "status", "conditions") or ()
        if condition.get("status") == "False" and condition.get("lastTransitionTime", "") >= deleted_at
    ]
    parts = [f"state {state or 'unknown'}, {describe_finalizers(runtime)}"]
    if state == "Failed":
        parts += complaints
    return OperationStatus(Phase.RUNNING, shorten("; ".join(parts)))


def _could_be_a_name(runtime_id: str) -> bool:
    """Tell whether an id is fit to go into a request's path. It comes from an annotation, so it may be any text."""
    return runtime_id.isascii() and runtime_id.replace("-", "").isalnum() and len(runtime_id) <= _LONGEST_NAME
