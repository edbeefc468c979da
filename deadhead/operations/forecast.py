"""Follows one object into the future, for `deadhead plan --at` and `--against`. It writes nothing.

One judgement at a later time would be wrong in both directions. A clock that starts today would start only then, and so
would a warning. And an object that goes tonight would show as held, if its schedule happens to be closed at that time.

So a forecast takes the looks that a worker would take, with the same scope and the same `Decider`, and skips the time
between them. The object and its cluster stay as they are, and clocks start and stop in memory only. It assumes that
each warning is given and delivered on time, and that nobody approves anything.

The next look is when the decision says that a wait ends, or earlier if the rules' verdict changes before that. A `when`
that reads `now` does not say when it will change, so that moment is found by bisection. A change that is undone again
before the next look can be missed.
"""

import copy
import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from deadhead.base.times import format_time
from deadhead.fleet.clocks import WARNINGS, ClockReading, Clocks
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, cache_key, terminating
from deadhead.safety.decider import Decider
from deadhead.safety.decision import Decision, DecisionState
from deadhead.safety.gaps import EvidenceGap
from deadhead.safety.protection import is_a_protection
from deadhead.safety.scope import Scope
from deadhead.safety.wording import denied_result, planned_result
from deadhead.schema.results import Outcome, Result, Verdict

MAX_LOOKS = 50
"""After this many looks at one object, the forecast skips to its end. A `when` may keep changing for ever."""


class Timespan(NamedTuple):
    """The time that a forecast covers, in seconds since 1970. A command makes it, and reads the present only once."""

    present: float
    end: float


class ForecastClocks(Clocks):
    """Lays the clocks that a forecast starts and stops over the real ones, which it only reads.

    A plan makes one for each cluster and policy, and gives it to the scopes and to their `Forecaster`.
    """

    def __init__(self, real: Clocks) -> None:
        super().__init__()
        self._real = real
        self._changes: dict[str, dict[str, ClockReading | None]] = {}
        """The changed clocks of each object by their names. None stands for a clock that has been stopped."""

    @contextmanager
    def restored_afterwards(self, obj: Obj) -> Iterator[None]:
        """Undo whatever the block does to the object's clocks."""
        key = cache_key(obj)
        before = dict(self._changes.get(key, {}))
        try:
            yield
        finally:
            if before:
                self._changes[key] = before
            else:
                self._changes.pop(key, None)

    def read(self, clock: str, obj: Obj) -> ClockReading | None:
        changes = self._changes.get(cache_key(obj), {})
        return changes[clock] if clock in changes else self._real.read(clock, obj)

    def start(self, clock: str, obj: Obj, now: float, about: str = "") -> float:
        self._changes.setdefault(cache_key(obj), {})[clock] = ClockReading(now, about)
        return now

    def stop(self, clock: str, obj: Obj) -> None:
        self._changes.setdefault(cache_key(obj), {})[clock] = None

    def watched_since(self, subject: str) -> float | None:
        return self._real.watched_since(subject)


class ForecastDecider(Decider):
    """A decider whose present can be set, also to a time that its cluster has not reached. A plan makes it."""

    _moment: float | None = None

    def at(self, moment: float) -> Self:
        """Return a decider for which it is `moment`. It shares this one's evidence."""
        moved = copy.copy(self)
        moved._moment = moment  # noqa: SLF001
        return moved

    def now(self, cluster: Cluster) -> float:
        return self._moment or super().now(cluster)


@dataclass(frozen=True)
class Forecast:
    """Where an object stands at the end of a timespan. `Forecaster.follow` makes it, for a plan or a comparison."""

    decision: Decision
    """The decision of the last look."""
    gone_at: float | None = None
    """When the object is deleted, if that is within the timespan."""
    waiting_since: float | None = None
    """Since when nothing but an approval or a blocker has been in the way, if that is so at the end."""

    def result(self) -> Result:
        """Say what has become of the object. Only an object that is gone has the outcome `would-delete`."""
        decision = self.decision
        verdict = decision.verdict
        if decision.state is DecisionState.AWAITING_APPROVAL:
            return denied_result(decision)
        result = planned_result(decision)
        if self.gone_at:
            return result.model_copy(update={"due": format_time(self.gone_at)})
        if verdict.pending_stages and verdict.deadline:
            reason = f"{verdict.reason}; {verdict.pending_stages}"
            due = format_time(verdict.deadline)
            return result.model_copy(update={"outcome": Outcome.KEPT, "reason": reason, "due": due, "dependents": {}})
        return result


@dataclass(frozen=True)
class Forecaster:
    """Follows the objects of one scope. A plan makes it from a scope that was made with the same `clocks`."""

    scope: Scope
    decider: ForecastDecider
    cluster: Cluster
    clocks: ForecastClocks

    def decide(self, obj: Obj, moment: float) -> Decision | None:
        """Take a single look at the object, as a plan without `--at` does."""
        with self.clocks.restored_afterwards(obj):
            return self._look(self.scope, obj, moment)

    def follow(self, obj: Obj, timespan: Timespan) -> Forecast | None:
        """Follow the object until it goes or the timespan ends. Return None if no rule is about it by then."""
        with self.clocks.restored_afterwards(obj):
            return self._follow(obj, timespan)

    def _follow(self, obj: Obj, timespan: Timespan) -> Forecast | None:
        moment = timespan.present
        has_served_its_stages = False
        waiting_since = None
        looks = 0
        while True:
            looks += 1
            scope = _past_the_stages(self.scope) if has_served_its_stages else self.scope
            decision = self._look(scope, obj, moment)

            # A warning lapses when its object is spared, so a later deletion needs another.
            if not decision or is_a_protection(decision.verdict.rule):
                self.clocks.stop(WARNINGS, obj)
                if has_served_its_stages:
                    has_served_its_stages = False
                    continue

            if decision and decision.state is DecisionState.ALLOWED and not decision.verdict.pending_stages:
                is_left_to_finish = terminating(obj) and not decision.verdict.force
                return Forecast(decision, gone_at=None if is_left_to_finish else moment)

            # Skip a warning and a hibernation whole. A look in between would not know that they have begun.
            stages_end = _end_of_stages(decision, moment, timespan.present) if decision else None
            if decision and stages_end:
                if stages_end > timespan.end or looks > MAX_LOOKS:
                    return Forecast(decision)
                moment = stages_end
                has_served_its_stages = True
                continue

            waiting_since = _waiting_since(decision, moment, waiting_since)
            if moment >= timespan.end:
                return Forecast(decision, waiting_since=waiting_since) if decision else None
            moment = self._next_look(obj, decision, moment, timespan.end) if looks < MAX_LOOKS else timespan.end

    def _look(self, scope: Scope, obj: Obj, moment: float) -> Decision | None:
        return scope.decide(self.decider.at(moment), self.cluster, obj)

    def _next_look(self, obj: Obj, decision: Decision | None, moment: float, end: float) -> float:
        """Return the first time after `moment` at which the decision may be another, or else `end`."""
        wait_ends = _end_of_wait(decision) if decision else None
        latest = wait_ends if wait_ends and moment < wait_ends < end else end

        # The verdict mostly changes at a time that it names, which saves the bisection.
        verdict = decision.verdict.original if decision else None
        named_times = (verdict.due, verdict.expiry) if verdict else ()
        candidates = sorted(time for time in named_times if time and moment < time < latest)

        present_gist = self._gist(obj, moment)
        unchanged_at = moment
        for candidate in (*candidates, latest):
            if self._gist(obj, candidate) != present_gist:
                return self._first_change(obj, present_gist, unchanged_at, candidate)
            unchanged_at = candidate
        return latest

    def _first_change(self, obj: Obj, gist: Hashable, unchanged_at: float, changed_at: float) -> float:
        """Find the time between two others at which the verdict stops having this gist, to the second."""
        if changed_at - unchanged_at <= 1 or self._gist(obj, changed_at - 1) == gist:
            return changed_at
        # Whole seconds give the same answer for two policies, whatever bounds each has started from.
        low = math.floor(unchanged_at)
        high = math.ceil(changed_at - 1)
        while high - low > 1:
            middle = (low + high) // 2
            if self._gist(obj, middle) == gist:
                low = middle
            else:
                high = middle
        return high

    def _gist(self, obj: Obj, moment: float) -> Hashable:
        """Return the part of the rules' verdict at a time whose change calls for a look. It moves no clock."""
        with self.clocks.restored_afterwards(obj):
            verdict = self.scope.judge(obj, moment)
        if not verdict:
            return None
        return verdict.delete, verdict.warn_now, verdict.rule, verdict.rule_names, bool(verdict.blocker)


def _past_the_stages(scope: Scope) -> Scope:
    """Return the scope as it judges an object that has had its warning and its hibernation."""

    def judge(obj: Obj, now: float) -> Verdict | None:
        verdict = scope.rule(obj, now)
        if not (verdict and verdict.delete):
            return verdict
        return replace(verdict, warn_now=False, warn_for=0, hibernate_for=0, pending_stages="", due=None, deadline=now)

    return replace(scope, rule=judge)


def _end_of_stages(decision: Decision, moment: float, present: float) -> float | None:
    """Return when the warning and the hibernation that the decision asks for are over, or None if it asks for none."""
    verdict = decision.verdict
    if verdict.pending_stages and verdict.deadline:
        return max(verdict.deadline, verdict.warned_expiry or 0)
    if decision.state is not DecisionState.AWAITING_WARNING or isinstance(decision.proposal.owner, EvidenceGap):
        return None
    # A warning that is on its way arrives at once. One that is missing is sent when the look finds that out.
    delivered_at = moment if decision.needs_a_warning else present
    return max(verdict.deadline or delivered_at + verdict.warn_for, moment)


def _end_of_wait(decision: Decision) -> float | None:
    """Return when a schedule opens, or when whatever defers the rule's verdict ends, such as a dated keep mark."""
    if decision.closed:
        return decision.closed.opens
    verdict = decision.verdict
    return verdict.due if verdict.overruled and verdict.deadline else None


def _waiting_since(decision: Decision | None, moment: float, since: float | None) -> float | None:
    """Update the time since which the object would be gone but for an approval or a blocker."""
    if not decision or decision.state not in (DecisionState.AWAITING_APPROVAL, DecisionState.BLOCKED):
        return None
    return since if since or decision.closed else moment
