"""Gives a restored claim its old volume, if that has kept its data.

A retained volume stays `Released`, and goes on naming the old claim's UID. Taking that UID away leaves the volume
reserved for the claim's name, and Kubernetes then binds the two again. Any other claim must not name its old volume,
or it would wait for ever.
"""

from deadhead.base.errors import Permanent
from deadhead.kube.objects import VOLUME, Obj, describe, dig, terminating
from deadhead.schema.fields import StepData
from deadhead.schema.results import Verdict
from workers.chains.restore.plan import Plan
from workers.engine.context import Context


def reconnect_claim(ctx: Context[StepData], plan: Plan, manifest: Obj, former_uid: str) -> list[str]:
    """Prepare the claim's old volume, or change the manifest to ask for a new one. Say which of the two was done."""
    spec = manifest["spec"]
    name = spec.get("volumeName")
    if not name:
        return []
    bound_again = f"it is bound to its volume {name} again"
    try:
        volume = ctx.cluster.find(VOLUME, None, name)
    except Permanent as error:
        return [f"it asks for its volume {name} again, and stays Pending unless that is free: {error}"]
    if not volume and ctx.guard.dry_run and plan.has(VOLUME.kind, name):
        return [bound_again]

    if not volume or not _is_free_for(volume, manifest, former_uid):
        del spec["volumeName"]
        fate = "is no longer its own" if volume else "is gone"
        filling = (
            "is filled from its data source" if spec.get("dataSource") or spec.get("dataSourceRef") else "is empty"
        )
        return [f"it {filling}, as its volume {name} {fate}"]

    if dig(volume, "spec", "claimRef", "uid") and not ctx.guard.dry_run:
        changes = {"spec": {"claimRef": {"uid": None, "resourceVersion": None}}}
        verdict = Verdict(delete=False, rule="restore", reason=f"reserved again for {describe(manifest)}")
        try:
            ctx.guard.patch(ctx.cluster, VOLUME, volume, changes, verdict)
        except Permanent as error:
            return [f"it stays Pending until you remove spec.claimRef.uid from its volume {name}: {error}"]
    return [bound_again]


def _is_free_for(volume: Obj, claim: Obj, former_uid: str) -> bool:
    """Tell whether the volume has gone to no other claim, and is not about to be erased."""
    if terminating(volume):
        return False
    reference = volume["spec"].get("claimRef")
    if not reference:
        return True
    if reference.get("uid"):
        is_retained = volume["spec"].get("persistentVolumeReclaimPolicy") == "Retain"
        return bool(is_retained and reference["uid"] == former_uid)
    return all(reference.get(name) == claim["metadata"][name] for name in ("namespace", "name"))
