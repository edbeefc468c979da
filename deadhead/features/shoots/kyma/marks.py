"""Reads the annotations and the label by which Kyma marks its shoots, and matches a shoot with Kyma's records."""

from deadhead.features.shoots.kyma.records import KymaTarget
from deadhead.kube.objects import Obj, annotations, labels

PROVISIONER_ID = "kcp.provisioner.kyma-project.io/runtime-id"
"""The annotation with the runtime id of a shoot that the Provisioner has made."""
MANAGER_ID = "infrastructuremanager.kyma-project.io/runtime-id"
"""The annotation with the runtime id of a shoot that the infrastructure manager has made from a Runtime."""
ACCOUNT = "account"
"""The label with the account that the shoot belongs to. The Provisioner calls that the tenant."""

_OUTLINE_METADATA = ("namespace", "name", "uid", "creationTimestamp", "deletionTimestamp", "labels")


def id_annotations(shoot: Obj) -> dict[str, str]:
    """Return the shoot's runtime-id annotations. With one of them, even an empty one, the shoot is Kyma's."""
    present = annotations(shoot)
    return {key: present[key] for key in (PROVISIONER_ID, MANAGER_ID) if key in present}


def runtime_ids(shoot: Obj) -> list[str]:
    """Return the shoot's runtime ids. An empty id is left out, as it would match every suspended instance."""
    return sorted({value.strip() for value in id_annotations(shoot).values()} - {""})


def provisioner_id(shoot: Obj) -> str:
    return annotations(shoot).get(PROVISIONER_ID, "").strip()


def account(shoot: Obj) -> str:
    return labels(shoot).get(ACCOUNT, "")


def routing_facts(shoot: Obj) -> tuple[object, ...]:
    """Return all of a shoot that can alter its route, as a value to compare or hash."""
    return (*id_annotations(shoot).items(), account(shoot))


def matches(shoot: Obj, target: KymaTarget) -> bool:
    """Tell whether an instance is the shoot's: by runtime id, or by exact name if the shoot has no id."""
    ids = runtime_ids(shoot)
    return target.runtime_id in ids if ids else target.shoot_name == shoot["metadata"]["name"]


def outline(shoot: Obj) -> Obj:
    """Copy enough of a shoot to route it, and to judge it again after it has vanished."""
    metadata = {key: value for key, value in shoot["metadata"].items() if key in _OUTLINE_METADATA}
    metadata["annotations"] = id_annotations(shoot)
    return {"apiVersion": shoot["apiVersion"], "kind": shoot["kind"], "metadata": metadata}
