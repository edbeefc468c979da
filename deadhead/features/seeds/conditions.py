"""Turns the result of a health check into a Seed's condition, as Gardener does.

With a `threshold` in the policy, a failing seed first gets a grace period, in which its condition is `Progressing` and
not yet `False`. That keeps a short rollout from making the seed look broken.
"""

from deadhead.base.times import format_time, parse_time
from deadhead.features.seeds.health import Health
from deadhead.kube.objects import Obj, Resource, condition, dig

SEED = Resource("core.gardener.cloud/v1beta1", "Seed", "seeds", namespaced=False)


def next_condition(seed: Obj, condition_type: str, health: Health, threshold: float, now: float) -> Obj:
    """Return the seed's condition after a check. If nothing has changed, that is the stored condition itself."""
    stored = condition(seed, condition_type) or {}
    status = "Progressing" if _is_in_grace(seed, stored, health, threshold, now) else health.status

    # `lastTransitionTime` changes with the status. `lastUpdateTime` changes with the reason, the message or the error
    # codes, of which the new condition has none.
    same_status = stored.get("status") == status
    same_text = stored.get("reason") == health.reason and stored.get("message") == health.message
    kept_transition_time = stored.get("lastTransitionTime") if same_status else None
    kept_update_time = stored.get("lastUpdateTime") if same_text and not stored.get("codes") else None
    if kept_transition_time and kept_update_time:
        return stored
    return {
        "type": condition_type,
        "status": status,
        "lastTransitionTime": kept_transition_time or format_time(now),
        "lastUpdateTime": kept_update_time or format_time(now),
        "reason": health.reason,
        "message": health.message,
    }


def grace_ends(seed: Obj, current: Obj, threshold: float) -> float | None:
    """Return the last moment at which the condition `current` may be `Progressing`, if the checks go on failing.

    The grace period runs from the seed's last successful operation, or from the moment at which the condition became
    `Progressing`, whichever is later. Return None if there is neither.
    """
    starts = []
    operation = dig(seed, "status", "lastOperation") or {}
    if operation.get("state") == "Succeeded":
        starts.append(parse_time(operation.get("lastUpdateTime")))
    if current.get("status") == "Progressing":
        starts.append(parse_time(current.get("lastTransitionTime")))
    return max((start + threshold for start in starts if start is not None), default=None)


def condition_patch(seed: Obj, new_condition: Obj) -> Obj | None:
    """Return the merge patch that stores the condition, or None if the seed has it already.

    A merge patch replaces a whole list, so the patch carries all the other conditions too.
    """
    condition_type = new_condition["type"]
    if new_condition == condition(seed, condition_type):
        return None
    stored_conditions = dig(seed, "status", "conditions") or []
    other_conditions = [stored for stored in stored_conditions if stored.get("type") != condition_type]
    return {"status": {"conditions": [*other_conditions, new_condition]}}


def _is_in_grace(seed: Obj, stored: Obj, health: Health, threshold: float, now: float) -> bool:
    """Tell whether a failing check gives `Progressing` instead of `False`."""
    if health.status != "False" or not threshold:
        return False
    stored_status = stored.get("status")
    if stored_status not in ("True", "Progressing", "False"):
        return False

    # A new failure, or a failure for a new reason, starts a grace period.
    if stored_status == "True":
        return True
    if stored_status == "False" and stored.get("reason") != health.reason:
        return True
    end = grace_ends(seed, stored, threshold)
    return end is not None and now <= end
