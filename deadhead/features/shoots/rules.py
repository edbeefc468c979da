"""When a shoot is stale, how its deletion is confirmed, and when that deletion hangs."""

from deadhead.base.patterns import matches
from deadhead.base.times import format_duration, format_time, parse_time
from deadhead.features.shoots.stages import HIBERNATED_AT, WARNED_AT, woken
from deadhead.kube.objects import Obj, annotations, describe_finalizers, dig, labels
from deadhead.kube.selectors import Selector
from deadhead.schema.policy.shoots import Shoots
from deadhead.schema.results import Verdict

CONFIRMATION = "confirmation.gardener.cloud/deletion"
CONFIRMED_BY_US = "deadhead.io/confirmed"
"""Set in the same patch as the confirmation, so that we never withdraw someone else's."""
DUAL_APPROVAL_REFUSAL = "another subject must perform the deletion"


def judge_shoot(shoot: Obj, settings: Shoots, now: float, early: bool = False) -> Verdict:
    """`early` is a sender's wish to retire the shoot before its age."""
    if not matches(shoot["metadata"].get("namespace", ""), settings.namespaces):
        return Verdict(False, "shoot.scope", "its namespace is not in shoots.namespaces")
    if not Selector.parse(settings.selector).matches(labels(shoot)):
        return Verdict(False, "shoot.selector", f"its labels do not match {settings.selector}")
    if reason := woken(shoot, settings):
        return Verdict(False, "shoot.woken", reason)
    created = parse_time(shoot["metadata"].get("creationTimestamp"))
    if created is None:
        return Verdict(False, "shoot.age", "its creation time cannot be read")
    stale_at, limit = created + settings.max_age, format_duration(settings.max_age)
    if now >= stale_at:
        reason = f"{format_duration(now - created)} old, and the limit is {limit}"
        return Verdict(True, "shoot.stale", reason, approval=settings.approval)
    if early and settings.allow_early:
        return Verdict(True, "shoot.early", "its sender asked to retire it before its age", approval=settings.approval)
    if early:
        return Verdict(False, "shoot.young", f"younger than {limit}, and shoots.allowEarly is off")
    return Verdict(False, "shoot.young", f"younger than {limit} until {format_time(stale_at)}", stale_at)


def confirmed(shoot: Obj) -> bool:
    return annotations(shoot).get(CONFIRMATION) in ("true", "True", "TRUE", "t", "T", "1")


def confirmation(shoot: Obj) -> Obj:
    return {"metadata": {"annotations": {CONFIRMATION: "true", CONFIRMED_BY_US: shoot["metadata"]["uid"]}}}


def withdrawal(shoot: Obj) -> Obj | None:
    """The patch that takes back our confirmation, if the shoot has it."""
    if annotations(shoot).get(CONFIRMED_BY_US) != shoot["metadata"]["uid"]:
        return None
    return {"metadata": {"annotations": {CONFIRMATION: None, CONFIRMED_BY_US: None}}}


def bears_our_marks(shoot: Obj) -> bool:
    return not annotations(shoot).keys().isdisjoint((CONFIRMED_BY_US, WARNED_AT, HIBERNATED_AT))


def deletion_failed(shoot: Obj) -> bool:
    """Gardener does not retry a failed operation by itself."""
    operation = dig(shoot, "status", "lastOperation") or {}
    return (operation.get("type"), operation.get("state")) == ("Delete", "Failed")


def describe_deletion(shoot: Obj) -> str:
    operation = dig(shoot, "status", "lastOperation")
    if not operation:
        return f"{describe_finalizers(shoot)}; no last operation"
    words = f": {operation['description']}" if operation.get("description") else ""
    progress = f"{operation.get('type')} {operation.get('state')} {operation.get('progress', 0)}%"
    return f"{describe_finalizers(shoot)}; last operation {progress}{words}"
