"""Runtime resources. When one is deleted, Kyma's infrastructure manager confirms and deletes its shoot."""

from deadhead.base.text import shorten
from deadhead.features.shoots.kyma.marks import runtime_ids
from deadhead.features.shoots.kyma.records import Phase, Progress
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, describe_finalizers, dig, labels

RUNTIME = Resource("infrastructuremanager.kyma-project.io/v1", "Runtime", "runtimes")
RUNTIME_ID = "kyma-project.io/runtime-id"


def stands_for(runtime: Obj, shoot: Obj) -> bool:
    """Whatever its id, a Runtime that names another shoot would take that one with it."""
    if dig(runtime, "spec", "shoot", "name") != shoot["metadata"]["name"]:
        return False
    ids = [each.lower() for each in runtime_ids(shoot)]
    return not ids or runtime["metadata"]["name"] in ids or labels(runtime).get(RUNTIME_ID, "").lower() in ids


def runtimes_of(shoot: Obj, cluster: Cluster, namespace: str) -> list[Obj]:
    """The broker names a Runtime after its id, which spares most shoots the whole list."""
    named = (cluster.get(RUNTIME, namespace, each.lower()) for each in runtime_ids(shoot) if _could_be_a_name(each))
    found = [runtime for runtime in named if runtime and stands_for(runtime, shoot)]
    return found or [runtime for runtime in cluster.list(RUNTIME, namespace) if stands_for(runtime, shoot)]


def deletion_progress(runtime: Obj | None, uid: str) -> Progress:
    if runtime is None or runtime["metadata"]["uid"] != uid:
        return Progress(Phase.SUCCEEDED)
    state, deleted_at = dig(runtime, "status", "state"), runtime["metadata"].get("deletionTimestamp", "")
    # A Runtime that never came up is Failed too, so only a complaint since its deletion counts.
    complaints = [
        str(each.get("message"))
        for each in dig(runtime, "status", "conditions") or ()
        if each.get("status") == "False" and each.get("lastTransitionTime", "") >= deleted_at
    ]
    # Its manager keeps trying, so Failed is not the end.
    words = [f"state {state or 'unknown'}, {describe_finalizers(runtime)}", *(complaints if state == "Failed" else ())]
    return Progress(Phase.RUNNING, shorten("; ".join(words)))


def _could_be_a_name(runtime_id: str) -> bool:
    return runtime_id.isascii() and runtime_id.replace("-", "").isalnum() and len(runtime_id) <= 253
