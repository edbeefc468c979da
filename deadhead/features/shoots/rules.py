"""When a shoot is stale, how its deletion is confirmed, and when that deletion hangs."""

import math
from collections.abc import Callable
from dataclasses import replace

from deadhead.base.cel import NOW, EvaluationError
from deadhead.base.errors import Permanent
from deadhead.base.patterns import matches
from deadhead.base.times import MINUTE, format_duration, format_time, parse_time
from deadhead.features.shoots.stages import HIBERNATED_AT, WARNED_AT, woken
from deadhead.fleet.selection import left_out
from deadhead.kube.objects import NAMESPACE, Obj, annotations, describe_finalizers, dig, labels
from deadhead.kube.selectors import Selector
from deadhead.safety.gaps import unreadable_kind
from deadhead.safety.safeguards import under_every_safeguard
from deadhead.schema.policy.rules import NAMESPACE_OBJECT
from deadhead.schema.policy.shoots import ShootRule, Shoots
from deadhead.schema.results import Blocker, Verdict

RECHECK = 10 * MINUTE
NamespaceOf = Callable[[str], Obj | None]

CONFIRMATION = "confirmation.gardener.cloud/deletion"
CONFIRMED_BY_US = "deadhead.io/confirmed"
"""Set in the same patch as the confirmation, so that we never withdraw someone else's."""
DUAL_APPROVAL_REFUSAL = "another subject must perform the deletion"


def judge_shoot(
    shoot: Obj,
    settings: Shoots,
    now: float,
    early: bool = False,
    namespace: NamespaceOf = lambda _: None,
    unknown_field: Callable[[ShootRule], Blocker | None] = lambda _: None,
) -> Verdict:
    """Let the first rule that matches set the age, under the safeguards of every later one that does.

    `early` is a sender's wish to retire the shoot before its age.
    """
    if not matches(shoot["metadata"].get("namespace", ""), settings.namespaces):
        return Verdict(False, "shoot.scope", "its namespace is not in shoots.namespaces")
    if not Selector.parse(settings.selector).matches(labels(shoot)):
        return Verdict(False, "shoot.selector", f"its labels do not match {settings.selector}")
    if reason := woken(shoot, settings):
        return Verdict(False, "shoot.woken", reason)
    recheck = math.inf
    first: Verdict | None = None
    later: list[Verdict] = []
    for rule in settings.rules:
        if left_out(rule, shoot) or (first and rule.keep):
            continue
        if (when := rule.condition) and (when.reads(NOW) or when.reads(NAMESPACE_OBJECT)):
            recheck = min(recheck, now + (rule.recheck or RECHECK))
        answer = _matches(rule, shoot, namespace, unknown_field, now)
        if answer is False:
            continue
        if first:  # A rule that cannot be evaluated may match, so its safeguards apply too.
            later.append(_safeguards_of(settings.under(rule.name), rule.name, early))
        elif isinstance(answer, Verdict):  # It may have been the rule that keeps this shoot.
            first = answer
        elif rule.keep:
            first = Verdict(False, rule.name, f"rule {rule.name} keeps it")
        else:
            first = by_age(shoot, settings, rule.name, now, early)
        if not (first.delete or first.deadline):
            break
    verdict = under_every_safeguard(first or by_age(shoot, settings, "", now, early), later)
    if verdict.deadline and verdict.expiry:
        verdict = replace(verdict, deadline=verdict.expiry + verdict.warn_for + verdict.hibernate_for)
    return verdict if verdict.delete or recheck >= (verdict.due or math.inf) else replace(verdict, due=recheck)


def by_age(shoot: Obj, section: Shoots, rule: str, now: float, early: bool) -> Verdict:
    """Under the rule of that name, if any."""
    settings, created = section.under(rule), parse_time(shoot["metadata"].get("creationTimestamp"))
    if settings.max_age is None:
        return Verdict(False, "shoot.unmatched", "no rule matches it, and there is no shoots.maxAge")
    if created is None:
        return Verdict(False, rule or "shoot.age", "its creation time cannot be read")
    stale_at, limit = created + settings.max_age, format_duration(settings.max_age) + f" by rule {rule}" * bool(rule)
    terms = _safeguards_of(settings, rule, early)
    if now >= stale_at:
        reason = f"{format_duration(now - created)} old, and the limit is {limit}"
        return replace(terms, delete=True, rule=rule or "shoot.stale", reason=reason, expiry=stale_at)
    if terms.early:
        return replace(
            terms, delete=True, rule=rule or "shoot.early", reason="its sender asked to retire it before its age"
        )
    if early:
        return Verdict(
            False, rule or "shoot.young", f"younger than {limit}, and shoots.allowEarly is off", expiry=stale_at
        )
    reason = f"younger than {limit} until {format_time(stale_at)}"
    goes = stale_at + settings.warn_for + settings.hibernate_for
    return replace(terms, rule=rule or "shoot.young", reason=reason, due=stale_at, deadline=goes, expiry=stale_at)


def _safeguards_of(settings: Shoots, rule: str, early: bool) -> Verdict:
    """Make a verdict that has only the approval and the stages that `settings` call for."""
    if early and settings.allow_early:
        return Verdict(False, rule, "", approval=settings.approval, early=True)
    return Verdict(
        False, rule, "", approval=settings.approval, warn_for=settings.warn_for, hibernate_for=settings.hibernate_for
    )


def _matches(
    rule: ShootRule,
    shoot: Obj,
    namespace: NamespaceOf,
    unknown_field: Callable[[ShootRule], Blocker | None],
    now: float,
) -> bool | Verdict:
    """Evaluate the rule's `when`. Return a verdict that keeps or blocks the shoot if that cannot be done."""
    if not (when := rule.condition):
        return True
    if not (blocker := unknown_field(rule)):
        try:
            project = namespace(shoot["metadata"]["namespace"]) if when.reads(NAMESPACE_OBJECT) else None
            return when.holds({"object": shoot, NAMESPACE_OBJECT: project}, now)
        except EvaluationError as error:
            return Verdict(False, rule.name, f"rule {rule.name} fails on it: {error}")
        except Permanent as error:
            blocker = unreadable_kind(NAMESPACE, None, error, "get", excusable=False).blocker
    return Verdict(False, rule.name, f"rule {rule.name} cannot judge it: {blocker}", blocker=blocker)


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
