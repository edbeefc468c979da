"""One verdict on an object, out of its TTL and all the rules for its kind, with the promise of `warnFor` kept."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from deadhead.base.cel import EvaluationError
from deadhead.base.times import format_time
from deadhead.features.expiry.rules.matching import judge_by_rule, mismatch
from deadhead.features.expiry.rules.prefilter import Prefilter
from deadhead.features.expiry.rules.surroundings import Surroundings
from deadhead.features.expiry.unanswered import ASK_AGAIN, Unanswered
from deadhead.fleet.clocks import WARNINGS, Clocks, clock_name
from deadhead.fleet.protection import objection
from deadhead.kube.objects import SECRET, Obj, Resource, cache_key, describe_finalizers, terminating
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.rules import Rule
from deadhead.schema.policy.ttl import Ttl
from deadhead.schema.results import Verdict


@dataclass(frozen=True)
class Judge:
    """For one kind on one cluster."""

    policy: Policy
    resource: Resource
    by_ttl: Callable[[Obj, float], Verdict | None] | None
    rules: list[Rule]
    around: Surroundings
    clocks: Clocks
    early: bool = False
    """A sender has asked for the object to go now."""

    def __call__(self, obj: Obj, now: float) -> Verdict | None:
        found = [self._ttl_verdict(obj, now)]
        ruled_out, uid = self._prefilter.ruled_out(obj, now), cache_key(obj)
        for name, rule, clock in self._clocked:
            if name not in ruled_out:
                found.append(judge_by_rule(rule, obj, self.around, self.clocks, clock, now, self.early))
            elif rule.counts_from_first_match:
                self.clocks.stop(clock, uid)
        verdicts = [self._opted_in(each) for each in found if each]
        verdict = self._earliest(verdicts) if len(verdicts) > 1 else verdicts[0] if verdicts else None
        if verdict and terminating(obj):
            return Verdict(False, verdict.rule, f"already being deleted; {describe_finalizers(obj)}")
        return self._once_warned(verdict, obj, now) if self._warns else verdict

    def mismatches(self, obj: Obj, now: float) -> dict[str, str]:
        found = {}
        for rule in self.rules:
            with suppress(EvaluationError, Unanswered):  # The verdict shows those.
                if why := mismatch(rule, obj, self.around, now):
                    found[rule.name] = why
        return found

    def _ttl_verdict(self, obj: Obj, now: float) -> Verdict | None:
        try:
            return self.by_ttl(obj, now) if self.by_ttl else None
        except Unanswered as error:
            return Verdict(False, "ttl.unanswered", f"its TTL may be a copy; {error}", now + ASK_AGAIN)

    @cached_property
    def _clocked(self) -> list[tuple[str, Rule, str]]:
        return [(each.name, each, clock_name(each.meaning, self.resource)) for each in self.rules]

    @cached_property
    def _prefilter(self) -> Prefilter:
        return Prefilter([each for each in self.rules if not each.unused])

    @cached_property
    def _warns(self) -> bool:
        return any(each.warn_for for each in self.rules) or bool(self.by_ttl and self._terms("").warn_for)

    def _terms(self, name: str) -> Rule | Ttl:
        return next((each for each in self.rules if each.name == name), None) or switched_on(self.policy.ttl)

    def _opted_in(self, verdict: Verdict) -> Verdict:
        if self.resource.kind != SECRET.kind or SECRET.kind in self.policy.protect.allow_kinds or not verdict.deadline:
            return verdict
        if not any(each.name == verdict.rule and each.unused for each in self.rules):
            return verdict
        reason = "it is unreferenced, but a Secret has no backup, and is kept unless protect.allowKinds names it"
        return Verdict(False, verdict.rule, reason)

    def _earliest(self, verdicts: list[Verdict]) -> Verdict:
        """A rule in dry run never stands in the way of one that enforces."""
        timed = sorted((each for each in verdicts if each.deadline), key=lambda each: each.deadline or 0)
        trials = [each for each in timed if self._terms(each.rule).mode == "dry-run"]
        first = next((each for each in timed if each not in trials), timed[0] if timed else verdicts[0])
        trial = trials[0] if trials and first not in trials and not first.delete else None
        remarks = [each.reason for each in verdicts if not each.deadline and each is not first]
        remarks += [f"in dry run, it {trial.reason}"] if trial else []
        due = min((each.due for each in (first, trial) if each and each.due), default=None)
        reason, trial = "; ".join([first.reason, *remarks]), trial if trial and trial.delete else None
        return replace(first, reason=reason, due=first.due if first.warn else due, trial=trial)

    def _once_warned(self, verdict: Verdict | None, obj: Obj, now: float) -> Verdict | None:
        """A warning counts for the expiry that it named, and not for an object that has been protected since."""
        clock, uid = clock_name(WARNINGS, self.resource), cache_key(obj)
        terms = self._terms(verdict.rule) if verdict and verdict.deadline else None
        if not (verdict and (expiry := verdict.deadline) and terms and terms.warn_for):
            self.clocks.stop(clock, uid)
            return verdict
        if self.early and isinstance(terms, Rule) and terms.allow_early:
            return verdict
        verdict = replace(verdict, warn_for=terms.warn_for)
        if objection(self.policy, "", obj, now):
            self.clocks.stop(clock, uid)
            return verdict
        warning = self.clocks.read(clock, uid)
        if warning and warning.about == format_time(expiry):
            if now >= (goes := max(expiry, warning.since + terms.warn_for)):
                return verdict
            reason = (
                f"{verdict.reason}; warned at {format_time(warning.since)}, and to be deleted at {format_time(goes)}"
            )
            return replace(verdict, delete=False, reason=reason, due=verdict.due or goes, deadline=goes)
        if now < (warn_at := expiry - terms.warn_for):
            return verdict if verdict.warn else replace(verdict, due=min(warn_at, verdict.due or math.inf))
        goes = now + terms.warn_for
        first = f"it is warned; to be deleted at {format_time(goes)}"
        return replace(verdict, warn=True, first=first, due=goes, deadline=goes, promised_for=expiry)
