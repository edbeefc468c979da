"""Finds disks and snapshots that nothing uses. They hold data, so none of them is ever safe to delete unasked."""

from collections import defaultdict
from collections.abc import Iterator

from deadhead.base.times import DAY, format_duration, parse_time
from deadhead.features.expiry.scan.findings import Suspicion
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.features.expiry.scan.workloads import Workload
from deadhead.features.expiry.ttl.claims import spellings
from deadhead.kube.objects import SNAPSHOT_CONTENT, VOLUME, Obj, dig, labels, object_name, terminating

OLD_SNAPSHOT = 30 * DAY
SNAPSHOT = (SNAPSHOT_CONTENT.group, "VolumeSnapshot")
HAS_DATA = "its data cannot be restored once it is deleted"

_POD_NAME_LABELS = ("app", "app.kubernetes.io/name")
"""A StatefulSet gives its claims the labels of its selector, which usually has one of these."""


def unmounted_claims(inventory: Inventory) -> Iterator[Suspicion]:
    """Find the claims that no pod mounts, and that no workload will mount until a person acts."""
    mounted = {(namespace, name) for namespace, pods in inventory.pods.items() for pod in pods for name in pod.claims}
    users = defaultdict[tuple[str, str], list[Workload]](list)
    for namespace, workloads in inventory.workloads.items():
        for workload in workloads:
            for name in workload.claims:
                users[namespace, name].append(workload)

    for (namespace, name), claim in inventory.claims.items():
        if (namespace, name) in mounted or _is_an_operators(claim):
            continue
        its_users = [workload for spelling in spellings(name) for workload in users[namespace, spelling]]
        reasons = [_why_not_mounted_by(workload, name) for workload in its_users]
        if not all(reasons):
            continue
        against = [HAS_DATA] if dig(claim, "status", "capacity") else []
        against += [f"{workload} would mount it again" for workload in its_users if workload.kind != "Job"]
        evidence = ["no pod mounts it", *filter(None, reasons)] if reasons else _without_a_user(claim)
        yield Suspicion(claim, "unmounted-claim", ", and ".join(evidence), against)


def _is_an_operators(claim: Obj) -> bool:
    """Tell whether something other than a StatefulSet owns the claim, and so decides when it is mounted."""
    return any(reference["kind"] != "StatefulSet" for reference in claim["metadata"].get("ownerReferences") or ())


def _why_not_mounted_by(workload: Workload, claim_name: str) -> str | None:
    """Say why a workload that refers to a claim will not mount it. Return None if it may."""
    if workload.why_stopped:
        return f"{workload} {workload.why_stopped}"
    if claim_name in workload.claims or workload.scaler:
        return None
    # The claim comes from a template of a StatefulSet, and its name ends with a pod's ordinal.
    ordinal = int(claim_name.rpartition("-")[2])
    first = dig(workload.outline, "spec", "ordinals", "start") or 0
    replicas = workload.replicas or 0
    if replicas and not first <= ordinal < first + replicas:
        return f"it is past the replicas of {workload}, which has {replicas}"
    return None


def _without_a_user(claim: Obj) -> list[str]:
    evidence = ["no pod or workload mounts it"]
    has_an_ordinal = len(spellings(claim["metadata"]["name"])) > 1
    if has_an_ordinal and any(key in labels(claim) for key in _POD_NAME_LABELS):
        evidence.append("it is named like the claim of a StatefulSet that is gone")
    if not dig(claim, "spec", "volumeName"):
        evidence.append("it has never had a volume")
    return evidence


def unbound_volumes(inventory: Inventory) -> Iterator[Suspicion]:
    """Find the volumes whose claim is gone, and those that have never had one."""
    for volume in inventory.objects(VOLUME):
        phase = dig(volume, "status", "phase")
        since = parse_time(dig(volume, "status", "lastPhaseTransitionTime"))
        claim = dig(volume, "spec", "claimRef")
        if phase in ("Released", "Failed") or (phase != "Available" and claim and _is_gone(claim, inventory)):
            claim_name = object_name("claim", dig(claim, "namespace"), dig(claim, "name"))
            yield Suspicion(volume, "released-volume", f"its {claim_name} is gone", [HAS_DATA], since)
        elif phase == "Available" or not claim:
            against = ["it may have been made ahead for a claim that is yet to come"]
            yield Suspicion(volume, "unclaimed-volume", "no claim is bound to it", against, since)


def _is_gone(claim_reference: Obj, inventory: Inventory) -> bool:
    claim = inventory.claims.get((claim_reference.get("namespace", ""), claim_reference.get("name", "")))
    return not claim or claim_reference.get("uid") not in (None, claim["metadata"]["uid"])


def old_snapshots(inventory: Inventory) -> Iterator[Suspicion]:
    for snapshot in inventory.objects(inventory.kinds.get(SNAPSHOT)):
        metadata = snapshot["metadata"]
        taken_at = parse_time(dig(snapshot, "status", "creationTime") or metadata.get("creationTimestamp"))
        age = inventory.now - (taken_at or inventory.now)
        source = dig(snapshot, "spec", "source", "persistentVolumeClaimName")
        has_lost_its_source = source and (metadata["namespace"], source) not in inventory.claims

        evidence = [f"it was taken {format_duration(age, units=1)} ago"] if age >= OLD_SNAPSHOT else []
        if has_lost_its_source:
            evidence.append(f"its claim {source} is gone")
        if evidence and not terminating(snapshot):
            against = ["it may be the last copy of that data" if has_lost_its_source else "it may be a backup"]
            yield Suspicion(snapshot, "old-snapshot", ", and ".join(evidence), against, taken_at)


def contents_without_a_snapshot(inventory: Inventory) -> Iterator[Suspicion]:
    """Find the retained contents of deleted snapshots."""
    snapshots = inventory.kinds.get(SNAPSHOT)
    for content in inventory.objects(inventory.kinds.get((SNAPSHOT_CONTENT.group, SNAPSHOT_CONTENT.kind))):
        namespace = dig(content, "spec", "volumeSnapshotRef", "namespace")
        name = dig(content, "spec", "volumeSnapshotRef", "name")
        if snapshots and name and not inventory.cluster.get(snapshots, namespace, name, metadata_only=True):
            evidence = f"its {object_name(snapshots.kind, namespace, name)} is gone"
            yield Suspicion(content, "old-snapshot", evidence, ["it may be a backup"])
