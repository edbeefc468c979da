"""Combines an object's TTL and all the rules for its kind into one verdict.

The object goes at the earliest of their times, under the safeguards of all of them. A time in dry run wins only if
nothing that enforces sets one. So adding a rule can bring a deletion forward, and can never take an approval or a
warning away. A rule that has failed on the object, or that could not read what it needs, sets no time but still brings
its safeguards. The module `warning_period` then delays the deletion until the owner has had the promised warning.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from deadhead.base.cel import EvaluationError
from deadhead.features.expiry.early import EarlyRequest
from deadhead.features.expiry.rules.matching import RECHECK_BLOCKED, judge_by_rule, keeping_verdict, mismatch
from deadhead.features.expiry.rules.peers import JudgeByTtl, Peers
from deadhead.features.expiry.rules.prefilter import Prefilter
from deadhead.features.expiry.surroundings import Surroundings, Unanswered
from deadhead.features.expiry.warning_period import no_sooner_than_announced, once_warned
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.selection import why_not_selected
from deadhead.kube.objects import Obj, Resource, describe_finalizers, terminating
from deadhead.safety.decision import as_blocked
from deadhead.safety.fields import SoundRules
from deadhead.safety.gaps import TOO_SLOW
from deadhead.safety.marks import announced_time, has_an_endless_ttl
from deadhead.safety.protection import exempt_from_expiry, needs_an_opt_in
from deadhead.safety.readings import Readings
from deadhead.safety.safeguards import under_every_safeguard
from deadhead.safety.teams import team_of
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.rules import Rule
from deadhead.schema.results import Verdict

MAY_MEAN_THIS_KIND = "names an unknown kind that may be a misspelling of this one, so its safeguards apply"


@dataclass(frozen=True)
class Judge:
    """Judges the objects of one kind on one cluster. `scopes` makes it, and that kind's `Scope` calls it."""

    policy: Policy
    resource: Resource
    judge_by_ttl: JudgeByTtl | None
    """None if the `ttl` section does not cover this kind."""
    rules: list[Rule]
    readings: Readings
    """What has been read of other objects. The judges of all kinds share it."""
    clocks: Clocks
    early: EarlyRequest | None = None
    """A sender's request for the object to go now."""
    misspelt_rules: Sequence[Rule] = ()
    """The rules that name a kind which is not served, and looks like this one. They only add their safeguards."""
    metadata_only: bool = False
    """Whether an object's metadata is enough for its TTL and for every rule."""

    def __call__(self, obj: Obj, now: float) -> Verdict | None:
        """Return the verdict on an object, or None if neither a TTL nor a rule applies to it."""
        surroundings = Surroundings(self.readings, self.policy)
        verdict = self._combined_verdict(obj, surroundings, now, early=self.early)

        # One rule's `allowEarly` must not skip the warning that another rule promises.
        if verdict and verdict.early and verdict.warn_for:
            verdict = self._combined_verdict(obj, surroundings, now, early=None)
            if verdict:
                refusal = "it cannot go early, since another rule that matches has `warnFor` and no `allowEarly`"
                verdict = replace(verdict, reason=f"{verdict.reason}; {refusal}")

        if verdict and terminating(obj):
            return Verdict(delete=False, rule=verdict.rule, reason=f"already being deleted; {describe_finalizers(obj)}")

        # This runs for an object with no verdict too, whose warning must lapse.
        if self._has_warn_for:
            verdict = once_warned(verdict, obj, self.policy, self.clocks, now)
        if verdict is None:
            return None
        if not self._is_held_until_its_announced_time(verdict, obj, now):
            verdict = no_sooner_than_announced(verdict, obj, now)

        # A deletion must follow soon after the readings that its verdict rests on.
        if verdict.delete and surroundings.too_slow:
            return replace(as_blocked(verdict, TOO_SLOW), due=now + RECHECK_BLOCKED)
        if surroundings.read_at == math.inf:
            return verdict
        return replace(verdict, read_at=surroundings.read_at)

    def mismatches(self, obj: Obj, now: float) -> dict[str, str]:
        """Say for each rule that does not match the object why it does not, by the rule's name."""
        reasons = {}
        for rule in self.rules:
            with suppress(EvaluationError, Unanswered):  # The verdict shows these.
                surroundings = Surroundings(self.readings, self.policy)
                # Another team's rules are none of this object's business, and their names are not to be shown with it.
                if not surroundings.is_within_reach(rule, obj):
                    continue
                if reason := mismatch(rule, self.resource, obj, surroundings, now):
                    reasons[rule.name] = reason
                elif rule.keep_newest:
                    standing = self._peers.standing_of(rule, obj, surroundings, now)
                    if standing.is_among_the_newest:
                        reasons[rule.name] = standing.evidence
        return reasons

    def _is_held_until_its_announced_time(self, verdict: Verdict, obj: Obj, now: float) -> bool:
        """Tell whether the object is due, and was announced for later only because of a schedule that is closed.

        Its verdict is then left as it is, so that the object shows as held by that schedule.
        """
        if not verdict.delete or verdict.warn_now or not self.policy.has_schedules:
            return False
        closed = self.policy.closed_schedule([self.readings.cluster.name], "ttl", verdict.rule_names, now)
        return bool(closed and closed.lasts_until(announced_time(obj)))

    def _combined_verdict(
        self, obj: Obj, surroundings: Surroundings, now: float, *, early: EarlyRequest | None
    ) -> Verdict | None:
        """Judge the object by its TTL and by each rule, and combine the verdicts."""
        ttl_verdict = self._ttl_verdict(obj, surroundings, now)
        rule_verdicts = self._rule_verdicts(obj, surroundings, now, early=early)
        if ttl_verdict or rule_verdicts:
            for rule in self.misspelt_rules:
                if not why_not_selected(rule, obj) and _may_be_within_reach(rule, obj, surroundings):
                    rule_verdicts.append(_only_safeguards(rule, MAY_MEAN_THIS_KIND))
        if not rule_verdicts:
            return ttl_verdict
        if exemption := exempt_from_expiry(obj):
            return exemption

        # No rule may set a time if the TTL is endless. An invalid or unreadable TTL might be, so it counts too.
        is_exempt = has_an_endless_ttl(obj) or (ttl_verdict and ttl_verdict.exempt_from_rules)
        if ttl_verdict and (ttl_verdict.blocker or (is_exempt and not ttl_verdict.deadline)):
            return ttl_verdict
        if is_exempt:
            # The object may still go by a `janitor/expires`, and then does so under the rules' safeguards.
            matching_names = {verdict.rule for verdict in rule_verdicts}
            matching_rules = [rule for rule in (*self.rules, *self.misspelt_rules) if rule.name in matching_names]
            rule_verdicts = [_only_safeguards(rule, "leaves its time to its TTL") for rule in matching_rules]

        verdicts = [ttl_verdict, *rule_verdicts] if ttl_verdict else rule_verdicts
        return self._earliest(self._by_allowed_kinds(verdicts, obj)) if len(verdicts) > 1 else verdicts[0]

    def _by_allowed_kinds(self, verdicts: list[Verdict], obj: Obj) -> list[Verdict]:
        """If only some rules have the object's kind in their `allowKinds`, let no other rule or TTL set its time."""
        is_closed = {verdict.rule: needs_an_opt_in(self.policy, obj, verdict.rule) for verdict in verdicts}
        if all(is_closed.values()):
            return verdicts

        def without_its_time(verdict: Verdict) -> Verdict:
            reason = f"rule {verdict.rule} may not delete a {obj['kind']}"
            return Verdict(
                delete=False, rule=verdict.rule, reason=reason, approval=verdict.approval, warn_for=verdict.warn_for
            )

        return [without_its_time(verdict) if is_closed[verdict.rule] else verdict for verdict in verdicts]

    def _ttl_verdict(self, obj: Obj, surroundings: Surroundings, now: float) -> Verdict | None:
        if not self.judge_by_ttl:
            return None
        try:
            verdict = self.judge_by_ttl(obj, surroundings, now)
        except Unanswered as unanswered:
            return Verdict(
                delete=False,
                rule="ttl.unanswered",
                reason=f"its TTL cannot be determined: {unanswered.blocker}",
                due=now + RECHECK_BLOCKED,
                blocker=unanswered.blocker,
            )
        if verdict and verdict.deadline:
            return replace(verdict, warn_for=switched_on(self.policy.ttl).warn_for, expiry=verdict.deadline)
        return verdict

    def _rule_verdicts(
        self, obj: Obj, surroundings: Surroundings, now: float, *, early: EarlyRequest | None
    ) -> list[Verdict]:
        """List the verdicts of the rules that match the object, or that may."""
        # A misspelt field makes `when` false too, and the rule's safeguards must not be lost by that.
        ruled_out = self._sound_rules.among(self._prefilter.ruled_out(obj, now))
        verdicts = []
        for rule in self.rules:
            if rule.name in ruled_out:
                if rule.counts_from_first_match:
                    self.clocks.stop(rule.match_hash, obj)
            elif verdict := judge_by_rule(
                rule,
                self.resource,
                obj,
                surroundings,
                self.clocks,
                now,
                early=early,
                standing_of=self._peers.standing_of,
            ):
                verdicts.append(verdict)
        return verdicts

    def _earliest(self, verdicts: list[Verdict]) -> Verdict:
        """Pick the verdict that sets the time, and put it under the safeguards of the others."""
        timed = [verdict for verdict in verdicts if verdict.deadline]
        timed.sort(key=lambda verdict: verdict.deadline or 0)
        enforcing = [verdict for verdict in timed if not self._is_in_dry_run(verdict)]
        in_dry_run = [verdict for verdict in timed if self._is_in_dry_run(verdict)]
        unanswered = [verdict for verdict in verdicts if verdict.blocker]

        # A rule in dry run never stands in the way of one that enforces, however much earlier its time is.
        contenders = enforcing or timed or unanswered or verdicts
        winner = contenders[0]
        # A team's rule may take less along than the main policy's, so it must not stand in the way of one that is due.
        if winner.delete and team_of(self.policy, winner.rule):
            of_the_main_policy = (each for each in enforcing if each.delete and not team_of(self.policy, each.rule))
            winner = next(of_the_main_policy, winner)
        others = [verdict for verdict in verdicts if verdict is not winner]
        # Until the enforcing rule is due, the earliest dry-run verdict is kept too, to report what it would do.
        trial = in_dry_run[0] if in_dry_run and enforcing and not winner.delete else None

        # The reason also shows each rule that sets no time, such as one that has failed.
        reasons = [winner.reason, *(other.reason for other in others if not other.deadline)]
        if trial:
            reasons.append(f"in dry run, it {trial.reason}")

        # An object that only waits is looked at again as soon as any of these verdicts may have changed.
        due = winner.due
        if not (winner.warn_now or winner.delete):
            due_times = [verdict.due for verdict in (winner, trial, *unanswered) if verdict and verdict.due]
            due = min(due_times, default=None)

        combined = replace(
            winner, reason="; ".join(reasons), due=due, dry_run_verdict=trial if trial and trial.delete else None
        )
        # A TTL that never expires is no match, and brings no safeguard.
        matching = [other for other in others if other.deadline or other.warn_for or self.policy.rule_named(other.rule)]
        return under_every_safeguard(combined, matching)

    def _is_in_dry_run(self, verdict: Verdict) -> bool:
        """Tell whether the verdict's own rule, or the `ttl` section for a TTL's verdict, says `mode: dry-run`."""
        settings = self.policy.rule_named(verdict.rule) or switched_on(self.policy.ttl)
        return settings.mode == "dry-run"

    @cached_property
    def _peers(self) -> Peers:
        return Peers(self.resource, self.rules, self.judge_by_ttl, self.metadata_only)

    @cached_property
    def _sound_rules(self) -> SoundRules:
        return SoundRules(self.readings.cluster, self.resource, self.rules)

    @cached_property
    def _prefilter(self) -> Prefilter:
        return Prefilter([rule for rule in self.rules if not rule.unused])

    @cached_property
    def _has_warn_for(self) -> bool:
        """Whether any object of this kind can have a warning's clock."""
        if self.judge_by_ttl and switched_on(self.policy.ttl).warn_for:
            return True
        return any(rule.warn_for for rule in (*self.rules, *self.misspelt_rules))


def _may_be_within_reach(rule: Rule, obj: Obj, surroundings: Surroundings) -> bool:
    try:
        return surroundings.is_within_reach(rule, obj)
    except Unanswered:
        return True


def _only_safeguards(rule: Rule, remark: str) -> Verdict:
    """Make the verdict of a rule that may not set the object's time, and whose safeguards apply all the same."""
    return keeping_verdict(rule, f"rule {rule.name} {remark}")
