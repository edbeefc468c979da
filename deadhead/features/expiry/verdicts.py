"""One verdict on an object, out of its TTL and all the rules for its kind.

The object goes at the earliest of their times, under the safeguards of all of them. It goes no sooner than `warnFor`
after its warning, and no sooner than the time that an earlier warning has named.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from deadhead.base.cel import EvaluationError
from deadhead.base.times import format_time
from deadhead.features.expiry.rules.matching import ASK_AGAIN, judge_by_rule, mismatch
from deadhead.features.expiry.rules.prefilter import Prefilter
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.fleet.clocks import WARNINGS, Clocks
from deadhead.fleet.selection import left_out
from deadhead.kube.objects import Obj, Resource, describe_finalizers, terminating
from deadhead.safety.decision import blocked
from deadhead.safety.fields import unknown_field
from deadhead.safety.gaps import TOO_SLOW
from deadhead.safety.marks import announced_time, has_an_endless_ttl
from deadhead.safety.protection import EXPIRE, exempt_from_expiry, objection
from deadhead.safety.readings import Readings
from deadhead.safety.safeguards import under_every_safeguard
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.rules import Rule
from deadhead.schema.results import Verdict

MAY_MEAN_THIS_KIND = "names a kind that is not served and may mean this one, so its safeguards apply"

ByTtl = Callable[[Obj, Surroundings, float], Verdict | None]


@dataclass(frozen=True)
class Judge:
    """The rule of one kind's `Scope` on one cluster. `scopes` makes it."""

    policy: Policy
    resource: Resource
    by_ttl: ByTtl | None
    rules: list[Rule]
    readings: Readings
    clocks: Clocks
    early: bool = False
    """A sender has asked for the object to go now."""
    doubtful: Sequence[Rule] = ()
    """The rules that name a kind which is not served, and looks like this one. They delete nothing of this kind."""

    def __call__(self, obj: Obj, now: float) -> Verdict | None:
        around = Surroundings(self.readings, self.policy)
        verdict = self._strictest(obj, around, now, self.early)
        if verdict and verdict.early and verdict.warn_for:
            verdict = self._strictest(obj, around, now, early=False)
            refusal = "it cannot go early, since another rule that matches has `warnFor` and no `allowEarly`"
            verdict = verdict and replace(verdict, reason=f"{verdict.reason}; {refusal}")
        if verdict and terminating(obj):
            return Verdict(False, verdict.rule, f"already being deleted; {describe_finalizers(obj)}")
        if self._warns:
            verdict = self._once_warned(verdict, obj, now)
        if verdict is None:
            return None
        if not self._is_held_until_its_announced_time(verdict, obj, now):
            verdict = _no_sooner_than_announced(verdict, obj, now)
        if verdict.delete and around.too_slow:
            return replace(blocked(verdict, TOO_SLOW), due=now + ASK_AGAIN)
        return verdict if around.read_at == math.inf else replace(verdict, read_at=around.read_at)

    def mismatches(self, obj: Obj, now: float) -> dict[str, str]:
        found = {}
        for rule in self.rules:
            with suppress(EvaluationError, Unanswered):  # The verdict shows those.
                if why := mismatch(rule, self.resource, obj, Surroundings(self.readings, self.policy), now):
                    found[rule.name] = why
        return found

    def _is_held_until_its_announced_time(self, verdict: Verdict, obj: Obj, now: float) -> bool:
        """Tell whether the object is due, and was announced for later only because of a schedule that is closed."""
        if not (verdict.delete and self.policy.has_schedules) or verdict.warn:
            return False
        closed = self.policy.closed([self.readings.cluster.name], "ttl", verdict.rules, now)
        return bool(closed and closed.lasts_until(announced_time(obj)))

    def _strictest(self, obj: Obj, around: Surroundings, now: float, early: bool) -> Verdict | None:
        by_ttl = self._by_ttl(obj, around, now)
        by_rules = self._by_rules(obj, around, now, early)
        if by_ttl or by_rules:
            by_rules += [
                _only_safeguards(rule, MAY_MEAN_THIS_KIND) for rule in self.doubtful if not left_out(rule, obj)
            ]
        if not by_rules:
            return by_ttl
        if exemption := exempt_from_expiry(obj):
            return exemption
        is_exempt = has_an_endless_ttl(obj) or (by_ttl and by_ttl.exempts)
        if by_ttl and (by_ttl.blocker or (is_exempt and not by_ttl.deadline)):
            return by_ttl
        if is_exempt:
            matching = {verdict.rule for verdict in by_rules}
            rules = [rule for rule in (*self.rules, *self.doubtful) if rule.name in matching]
            by_rules = [_only_safeguards(rule, "leaves its time to its TTL") for rule in rules]
        verdicts = [by_ttl, *by_rules] if by_ttl else by_rules
        return self._earliest(verdicts) if len(verdicts) > 1 else verdicts[0]

    def _by_ttl(self, obj: Obj, around: Surroundings, now: float) -> Verdict | None:
        try:
            verdict = self.by_ttl(obj, around, now) if self.by_ttl else None
        except Unanswered as unanswered:
            reason = f"its TTL cannot be told: {unanswered.blocker}"
            return Verdict(False, "ttl.unanswered", reason, now + ASK_AGAIN, blocker=unanswered.blocker)
        if verdict and verdict.deadline:
            return replace(verdict, warn_for=switched_on(self.policy.ttl).warn_for, expiry=verdict.deadline)
        return verdict

    def _by_rules(self, obj: Obj, around: Surroundings, now: float, early: bool) -> list[Verdict]:
        ruled_out, verdicts = self._prefilter.ruled_out(obj, now), []
        for rule in self.rules:
            # A misspelt field makes `when` false too, and the rule's safeguards must not be lost by that.
            if rule.name in ruled_out and not unknown_field(around.cluster, self.resource, rule):
                if rule.counts_from_first_match:
                    self.clocks.stop(rule.meaning, obj)
            elif verdict := judge_by_rule(rule, self.resource, obj, around, self.clocks, now, early):
                verdicts.append(verdict)
        return verdicts

    @cached_property
    def _prefilter(self) -> Prefilter:
        return Prefilter([rule for rule in self.rules if not rule.unused])

    @cached_property
    def _warns(self) -> bool:
        ttl_warns = self.by_ttl and switched_on(self.policy.ttl).warn_for
        return bool(ttl_warns) or any(rule.warn_for for rule in (*self.rules, *self.doubtful))

    def _is_in_dry_run(self, verdict: Verdict) -> bool:
        part = self.policy.rule_named(verdict.rule) or switched_on(self.policy.ttl)
        return part.mode == "dry-run"

    def _earliest(self, verdicts: list[Verdict]) -> Verdict:
        """Pick the verdict that sets the time. A rule in dry run never stands in the way of one that enforces."""
        timed = sorted((verdict for verdict in verdicts if verdict.deadline), key=lambda verdict: verdict.deadline or 0)
        enforcing = [verdict for verdict in timed if not self._is_in_dry_run(verdict)]
        unanswered = [verdict for verdict in verdicts if verdict.blocker]
        first = (enforcing or timed or unanswered or verdicts)[0]
        trials = [verdict for verdict in timed if self._is_in_dry_run(verdict)]
        trial = trials[0] if trials and enforcing and not first.delete else None

        others = [verdict for verdict in verdicts if verdict is not first]
        remarks = [other.reason for other in others if not other.deadline]
        if trial:
            remarks.append(f"in dry run, it {trial.reason}")
        due = first.due
        if not (first.warn or first.delete):
            due = min((verdict.due for verdict in (first, trial, *unanswered) if verdict and verdict.due), default=None)
        reason = "; ".join([first.reason, *remarks])
        winner = replace(first, reason=reason, due=due, trial=trial if trial and trial.delete else None)
        # A TTL that never expires is no match, and brings no safeguard.
        matching = [other for other in others if other.deadline or self.policy.rule_named(other.rule)]
        return under_every_safeguard(winner, matching)

    def _once_warned(self, verdict: Verdict | None, obj: Obj, now: float) -> Verdict | None:
        """Keep the promise of `warnFor`. A warning counts for the expiry that it named, until a protection ends it."""
        if verdict and verdict.early:
            return verdict
        if verdict and verdict.blocker:  # Nothing has shown that the warning has lapsed.
            return verdict
        expiry = verdict.deadline if verdict and verdict.warn_for else None
        if not (verdict and expiry) or objection(self.policy, EXPIRE, obj, now):
            self.clocks.stop(WARNINGS, obj)
            return verdict
        warning = self.clocks.read(WARNINGS, obj)
        if warning and warning.about == format_time(expiry):
            goes = max(expiry, warning.since + verdict.warn_for)
            if now >= goes:
                return verdict
            outlook = f"warned at {format_time(warning.since)}, and to be deleted at {format_time(goes)}"
            return replace(
                verdict, delete=False, reason=f"{verdict.reason}; {outlook}", due=verdict.due or goes, deadline=goes
            )
        if now < (warn_at := expiry - verdict.warn_for):
            return verdict if verdict.warn else replace(verdict, due=min(warn_at, verdict.due or math.inf))
        goes = max(now + verdict.warn_for, announced_time(obj))
        first = f"it is warned; to be deleted at {format_time(goes)}"
        return replace(verdict, warn=True, first=first, due=goes, deadline=goes, promised_for=expiry)


def _only_safeguards(rule: Rule, why: str) -> Verdict:
    return Verdict(False, rule.name, f"rule {rule.name} {why}", approval=rule.approval, warn_for=rule.warn_for)


def _no_sooner_than_announced(verdict: Verdict, obj: Obj, now: float) -> Verdict:
    """Move a time back to the one that the object's owner has been told, and send no notification of the earlier."""
    announced = announced_time(obj)
    if verdict.early or not verdict.deadline or announced <= max(now, verdict.deadline):
        return verdict
    reason = f"{verdict.reason}; its deletion was announced for {format_time(announced)}"
    due = announced if verdict.warn or not verdict.due else min(verdict.due, announced)
    return replace(verdict, delete=False, warn=False, reason=reason, due=due, deadline=announced)
