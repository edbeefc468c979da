"""Staged retirement: warn, hibernate, delete. The stage is written on the shoot, where its owner sees it."""

from dataclasses import dataclass

from deadhead.base.times import format_time, parse_time
from deadhead.features.shoots.gardener import can_hibernate, woken_by_a_schedule
from deadhead.kube.objects import Obj, annotations, dig
from deadhead.safety.marks import WARNED_FOR, announced_time
from deadhead.schema.policy.shoots import Shoots
from deadhead.schema.results import Topic, Verdict

WARNED_AT = "deadhead.io/warned-at"
HIBERNATED_AT = "deadhead.io/hibernated-at"
ALREADY_HIBERNATED = "deadhead.io/already-hibernated"
"""The owner had hibernated the shoot, so taking our stage back must not wake it."""
STAYS_AWAKE = "deadhead.io/stays-awake"
"""Gardener cannot hibernate the shoot, so that stage passes with it awake."""
WOKEN_AT = "deadhead.io/woken-at"

_MARKS = (WARNED_AT, WARNED_FOR, HIBERNATED_AT, ALREADY_HIBERNATED, STAYS_AWAKE)


@dataclass(frozen=True)
class Stage:
    name: str
    until: float
    deletion_at: float
    changes: Obj | None
    """The patch that starts it, unless it has started."""
    awake: bool = False

    @property
    def topic(self) -> Topic:
        return "warned" if self.name == "warn" or self.awake else "hibernated"

    @property
    def words(self) -> str:
        return "left awake, as Gardener cannot hibernate it" if self.awake else self.topic

    @property
    def outlook(self) -> str:
        """What lies ahead, before it has started."""
        later = f", and hibernated at {format_time(self.until)}" if self.until < self.deletion_at else ""
        return f"it is {self.words}{later}; to be deleted at {format_time(self.deletion_at)}"

    def keeps(self, stale: Verdict) -> Verdict:
        """The verdict while it lasts."""
        reason = f"{stale.reason}; {self.words}; to be deleted at {format_time(self.deletion_at)}"
        return Verdict(False, f"shoot.{self.name}", reason, self.until, deadline=self.deletion_at, proposed=stale)


def hibernated(shoot: Obj) -> bool:
    return dig(shoot, "spec", "hibernation", "enabled") is True


def staged(terms: Shoots | Verdict) -> bool:
    return bool(terms.warn_for or terms.hibernate_for)


def current_stage(shoot: Obj, stale: Verdict, now: float) -> Stage | None:
    """Say where a stale shoot stands. Return None once nothing is left before its deletion.

    A stage does not end so early that the shoot would go before the time that was announced.
    """
    # Marks hold whole seconds; rounding up keeps a stage from ending early.
    start = int(now) + 1
    announced = announced_time(shoot) if _marked(shoot, WARNED_AT) or _marked(shoot, HIBERNATED_AT) else 0
    if stale.warn_for:
        since = _marked(shoot, WARNED_AT)
        until = (since or start) + stale.warn_for
        if not _marked(shoot, HIBERNATED_AT):
            until = max(until, announced - stale.hibernate_for)
        if now < until:
            goes = until + stale.hibernate_for
            marks = {WARNED_AT: format_time(start), WARNED_FOR: format_time(goes)}
            return Stage("warn", until, goes, None if since else {"metadata": {"annotations": marks}})
    if stale.hibernate_for:
        since = _marked(shoot, HIBERNATED_AT)
        if now < (until := max((since or start) + stale.hibernate_for, announced)):
            return _hibernation(shoot, until, None if since else start)
    return None


def _hibernation(shoot: Obj, until: float, start: float | None) -> Stage:
    """`start` is None once it has started. It is put to sleep again after a schedule has woken it."""
    possible = hibernated(shoot) or can_hibernate(shoot)
    awake = not possible or (start is None and STAYS_AWAKE in annotations(shoot))
    changes: Obj = {} if awake or hibernated(shoot) else {"spec": {"hibernation": {"enabled": True}}}
    if start:
        marks = {ALREADY_HIBERNATED: hibernated(shoot), STAYS_AWAKE: awake}
        marked = {HIBERNATED_AT: format_time(start), WARNED_FOR: format_time(until)} | {
            key: "true" if on else None for key, on in marks.items()
        }
        changes["metadata"] = {"annotations": marked}
    return Stage("hibernate", until, until, changes or None, awake)


def woken(shoot: Obj, settings: Shoots | None) -> str | None:
    """Why the shoot counts as woken from our hibernation, which stops its retirement."""
    since, marks = _marked(shoot, HIBERNATED_AT), annotations(shoot)
    awake_again = since and not hibernated(shoot) and STAYS_AWAKE not in marks
    excused = settings and settings.ignore_scheduled_wake_ups and woken_by_a_schedule(shoot)
    if WOKEN_AT in marks or (awake_again and not excused):
        return f"woken during its retirement; remove the annotation {WOKEN_AT} to let that start again"
    return None


def unstaging(shoot: Obj, settings: Shoots | None, now: float) -> Obj | None:
    """The patch that takes back our stages, if the shoot is in one."""
    if not (_marked(shoot, WARNED_AT) or _marked(shoot, HIBERNATED_AT)):
        return None
    marks: dict[str, str | None] = dict.fromkeys(_MARKS)
    changes: Obj = {"metadata": {"annotations": marks}}
    if woken(shoot, settings):
        marks[WOKEN_AT] = annotations(shoot).get(WOKEN_AT, format_time(now))
    elif _marked(shoot, HIBERNATED_AT) and annotations(shoot).keys().isdisjoint((ALREADY_HIBERNATED, STAYS_AWAKE)):
        changes["spec"] = {"hibernation": {"enabled": False}}
    return changes


def _marked(shoot: Obj, mark: str) -> float | None:
    """A mark older than the shoot was copied from another one, and counts for nothing."""
    moment = parse_time(annotations(shoot).get(mark))
    created = parse_time(shoot["metadata"].get("creationTimestamp"))
    return moment if moment and created and moment > created else None
