"""What Gardener would refuse to do with a shoot, read from its status so that we need not be refused first."""

from deadhead.base.errors import NotServed, Permanent
from deadhead.base.times import MINUTE, parse_time
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, dig
from deadhead.kube.provenance import managed_fields
from deadhead.safety.gaps import unreadable_kind
from deadhead.schema.results import Verdict

MANAGED_SEED = Resource("seedmanagement.gardener.cloud/v1alpha1", "ManagedSeed", "managedseeds")
SEEDS_NAMESPACE = "garden"
"""The only one in which a shoot can back a seed."""
RECHECK = MINUTE


def can_hibernate(shoot: Obj) -> bool:
    constraints = dig(shoot, "status", "constraints") or ()
    return all(each.get("status") == "True" for each in constraints if each.get("type") == "HibernationPossible")


def migration(shoot: Obj, now: float) -> Verdict | None:
    """While its control plane moves to another seed, it can be neither deleted nor changed."""
    kind, state = (dig(shoot, "status", "lastOperation", key) for key in ("type", "state"))
    if kind == "Migrate" or (kind == "Restore" and state != "Succeeded"):
        return Verdict(False, "shoot.busy", f"it waits for its migration to end ({kind} {state})", now + RECHECK)
    return None


def key_rotation(shoot: Obj, now: float) -> Verdict | None:
    """Meanwhile it cannot be hibernated."""
    for key in ("etcdEncryptionKey", "serviceAccountKey"):
        phase = dig(shoot, "status", "credentials", "rotation", key, "phase")
        if phase and phase not in ("Prepared", "Completed"):
            return Verdict(False, "shoot.busy", f"its hibernation waits for the rotation of its {key}", now + RECHECK)
    return None


def backs_a_seed(garden: Cluster, shoot: Obj) -> Verdict | None:
    """Gardener would refuse its deletion, but not its hibernation, which takes down every shoot on that seed."""
    if shoot["metadata"].get("namespace") != SEEDS_NAMESPACE:
        return None
    try:
        seeds = _managed_seeds(garden)
    except Permanent as error:
        blocker = unreadable_kind(MANAGED_SEED, SEEDS_NAMESPACE, error, excusable=False).blocker
        return Verdict(False, "shoot.seed", f"it may back a seed: {blocker}", blocker=blocker)
    for seed in seeds:
        if dig(seed, "spec", "shoot", "name") == shoot["metadata"]["name"]:
            return Verdict(False, "shoot.seed", f"it backs the ManagedSeed {seed['metadata']['name']}")
    return None


def _managed_seeds(garden: Cluster) -> list[Obj]:
    try:
        return list(garden.list(MANAGED_SEED, SEEDS_NAMESPACE))
    except NotServed:
        garden.confirm_not_installed(MANAGED_SEED)
        return []


def woken_by_a_schedule(shoot: Obj) -> bool:
    """Whether `hibernation.enabled` was last written when a schedule fired. In doubt, a person did it."""
    fired = parse_time(dig(shoot, "status", "lastHibernationTriggerTime"))
    written = [
        parse_time(entry.get("time"))
        for entry in managed_fields(shoot)
        if dig(entry, "fieldsV1", "f:spec", "f:hibernation", "f:enabled") is not None
    ]
    return bool(written) and all(fired and each and abs(each - fired) <= 5 for each in written)
