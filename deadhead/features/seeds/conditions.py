"""A seed's health condition: its threshold, its timestamps, and the patch that stores it."""

from deadhead.base.times import format_time, parse_time
from deadhead.features.seeds.health import Health
from deadhead.kube.objects import Obj, Resource, condition, dig

SEED = Resource("core.gardener.cloud/v1beta1", "Seed", "seeds", namespaced=False)


def next_condition(seed: Obj, kind: str, health: Health, threshold: float, now: float) -> Obj:
    """The condition after this check. If nothing has changed, it is the stored one."""
    stored = condition(seed, kind) or {}
    status = "Progressing" if _in_grace(seed, stored, health, threshold, now) else health.status
    same_status = stored.get("status") == status
    same_words = (stored.get("reason"), stored.get("message")) == (health.reason, health.message)
    transition = stored.get("lastTransitionTime") if same_status else None
    update = stored.get("lastUpdateTime") if same_words and not stored.get("codes") else None
    if transition and update:
        return stored
    return {
        "type": kind,
        "status": status,
        "lastTransitionTime": transition or format_time(now),
        "lastUpdateTime": update or format_time(now),
        "reason": health.reason,
        "message": health.message,
    }


def grace_ends(seed: Obj, current: Obj, threshold: float) -> float | None:
    """The last moment at which `current` may still be Progressing, should the check go on failing."""
    operation = dig(seed, "status", "lastOperation") or {}
    starts = [
        parse_time(operation.get("lastUpdateTime")) if operation.get("state") == "Succeeded" else None,
        parse_time(current.get("lastTransitionTime")) if current.get("status") == "Progressing" else None,
    ]
    return max((start + threshold for start in starts if start is not None), default=None)


def condition_patch(seed: Obj, new: Obj) -> Obj | None:
    """None if the seed has this condition. A merge patch replaces the list, so it carries all the others."""
    if new == condition(seed, new["type"]):
        return None
    others = [each for each in dig(seed, "status", "conditions") or () if each.get("type") != new["type"]]
    return {"status": {"conditions": [*others, new]}}


def _in_grace(seed: Obj, stored: Obj, health: Health, threshold: float, now: float) -> bool:
    status = stored.get("status")
    if health.status != "False" or not threshold or status not in ("True", "Progressing", "False"):
        return False
    if status == "True" or (status == "False" and stored.get("reason") != health.reason):
        return True
    end = grace_ends(seed, stored, threshold)
    return end is not None and now <= end
