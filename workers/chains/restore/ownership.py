"""Gives a restored object its owner references and its field managers back, once all objects have been created.

An object may have to be there before its owning object, as a claim before its StatefulSet. So the references cannot be
part of its manifest. Without its former field managers, the next apply by one of them would conflict with Deadhead.
"""

from collections.abc import Mapping
from contextlib import suppress

from deadhead.base.errors import Permanent
from deadhead.kube.objects import Obj, terminating
from deadhead.safety.outlines import owner_references
from deadhead.schema.fields import StepData
from deadhead.schema.results import Verdict
from workers.chains.restore.manifests import authors_managed_fields
from workers.engine.context import Context


def current_references(ctx: Context[StepData], saved: Obj, new_uids: Mapping[str, str]) -> tuple[list[Obj], list[str]]:
    """Point the object's owner references at the objects that have those names now. Also say which are missing.

    `new_uids` has the UID of each object that this restore has made, by its former UID.
    """
    references = []
    differences = []
    for reference in owner_references(saved):
        uid = new_uids.get(reference["uid"]) or _live_uid(ctx, saved, reference)
        if uid:
            references.append(reference | {"uid": uid})
        else:
            owning_object = f"{reference['kind']} {reference['name']}"
            differences.append(f"it is no longer owned by {owning_object}, which is not there or cannot be read")
    return references, differences


def hand_back(ctx: Context[StepData], saved: Obj, new_uid: str, references: list[Obj]) -> None:
    """Write the references and the former field managers on the new object. That needs no right to read it."""
    metadata = {"ownerReferences": references, "managedFields": authors_managed_fields(saved)}
    metadata = {name: value for name, value in metadata.items() if value}
    if not metadata:
        return
    name = {"namespace": saved["metadata"].get("namespace"), "name": saved["metadata"]["name"], "uid": new_uid}
    restored = {"apiVersion": saved["apiVersion"], "kind": saved["kind"], "metadata": name}
    resource = ctx.cluster.resource(saved["apiVersion"], saved["kind"])
    verdict = Verdict(delete=False, rule="restore", reason="handed back to its owning objects and field managers")
    ctx.guard.patch_metadata(ctx.cluster, resource, restored, metadata, verdict)


def _live_uid(ctx: Context[StepData], saved: Obj, reference: Obj) -> str | None:
    """Return the UID of an owning object that exists and is staying. A reference to any other would be fatal."""
    with suppress(Permanent):
        owning_object = ctx.cluster.owning_object(saved, reference, metadata_only=True)
        if owning_object and not terminating(owning_object):
            return str(owning_object["metadata"]["uid"])
    return None
