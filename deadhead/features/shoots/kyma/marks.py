"""What a shoot says about Kyma, and which of Kyma's records it matches."""

from deadhead.features.shoots.kyma.records import Target
from deadhead.kube.objects import Obj, annotations, labels

PROVISIONER_ID = "kcp.provisioner.kyma-project.io/runtime-id"
MANAGER_ID = "infrastructuremanager.kyma-project.io/runtime-id"
ACCOUNT = "account"


def id_marks(shoot: Obj) -> dict[str, str]:
    """Its runtime-id annotations. With one, even an empty one, the shoot is Kyma's."""
    return {key: annotations(shoot)[key] for key in (PROVISIONER_ID, MANAGER_ID) if key in annotations(shoot)}


def runtime_ids(shoot: Obj) -> list[str]:
    """Never an empty one, which every suspended instance has too."""
    return sorted({value.strip() for value in id_marks(shoot).values()} - {""})


def provisioner_id(shoot: Obj) -> str:
    return annotations(shoot).get(PROVISIONER_ID, "").strip()


def account(shoot: Obj) -> str:
    return labels(shoot).get(ACCOUNT, "")


def routing(shoot: Obj) -> tuple[object, ...]:
    """All of a shoot that can alter its route."""
    return (*id_marks(shoot).items(), account(shoot))


def matches(shoot: Obj, target: Target) -> bool:
    ids = runtime_ids(shoot)
    return target.runtime_id in ids if ids else target.shoot_name == shoot["metadata"]["name"]


def outline(shoot: Obj) -> Obj:
    """Enough of a shoot to route it, and to judge it again after it has vanished."""
    fields = ("namespace", "name", "uid", "creationTimestamp", "deletionTimestamp", "labels")
    metadata = {name: value for name, value in shoot["metadata"].items() if name in fields}
    head = {"apiVersion": shoot["apiVersion"], "kind": shoot["kind"]}
    return head | {"metadata": metadata | {"annotations": id_marks(shoot)}}
