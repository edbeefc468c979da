"""Decides which of an environment's orphans must go: once for all of them, and again just before each."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from deadhead.base.errors import Permanent, Refused, Transient
from deadhead.base.times import MINUTE, parse_time
from deadhead.features.tanka.desired import Desired, defined_by
from deadhead.features.tanka.order import apply_order, stage
from deadhead.features.tanka.orphans import OrphanRule, dependents_of, is_mass_deletion
from deadhead.features.tanka.search import Found, owners_above, search
from deadhead.fleet.owners import known_owner
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CRD, Obj, cache_key, describe, describe_finalizers, is_a, terminating
from deadhead.safety.batch import Candidate
from deadhead.safety.contents import contents, has_contents
from deadhead.safety.decider import Decider
from deadhead.safety.protection import objection, unidentified
from deadhead.safety.readings import MAX_AGE
from deadhead.safety.wording import foreseen_result
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.environments import ApplyParams
from deadhead.schema.results import Outcome, Result, Verdict, result_for

PRUNE = "environment.prune"
STUCK_AFTER = 2 * MINUTE


@dataclass
class Orphans:
    cluster: Cluster
    discovery: Discovery
    policy: Policy
    rule: OrphanRule
    options: ApplyParams
    now: Callable[[], float]
    report: Callable[[Obj, Outcome, str], None]
    """Is told of each orphan that is not to be deleted."""
    errors: list[str]
    going: set[str] = field(default_factory=set)
    """The UIDs of those that must go, and of what the garbage collector will take with them."""
    leaving: list[Candidate] = field(default_factory=list)
    """Those that are being deleted already, and that others must wait for."""
    _owning: dict[str, Obj] = field(default_factory=dict)
    """The UIDs of those that own something that must stay, directly or not, each with one such object."""
    _searched_at: float = -math.inf
    """When the last search began, by the monotonic clock."""

    def find(self, created: int = 0) -> list[Candidate]:
        """In the order of their deletion. What was only just `created` says nothing about how much is lost."""
        found = self.search()
        self.errors += [f"incomplete: {gap}" for gap in sorted(found.gaps)]
        orphans = sorted(self._among(found), key=lambda each: apply_order(each.obj), reverse=True)
        self.going = {cache_key(each.obj) for each in orphans if not has_contents(each.obj)}
        orphans = [each for each in orphans if not has_contents(each.obj) or self._may_go_with_its_contents(each.obj)]
        size = self.rule.size(obj for _, obj in found.labelled) - created
        if is_mass_deletion(len(orphans), size) and not self.options.allow_mass_delete:
            for each in orphans:
                self.report(each.obj, Outcome.KEPT, "an orphan, kept without --allow-mass-delete")
            problem = f"{len(orphans):,} of the environment's {size:,} objects would be deleted, which is over half"
            raise Refused(f"nothing is pruned: {problem}; check the manifests, or give --allow-mass-delete")
        self.leaving = [each for each in self.leaving if orphans and stage(each.obj) > stage(orphans[-1].obj)]
        return self.unless_barred(orphans, self.leaving)

    def unless_barred(self, orphans: list[Candidate], leaving: list[Candidate]) -> list[Candidate]:
        """Those of a later stage than one that is stuck are reported, and left out."""
        stuck = [each.obj for each in leaving if self.now() - each.deleted_at >= STUCK_AFTER]
        if not (first := max(stuck, key=stage, default=None)):
            return orphans
        for each in (each for each in orphans if stage(each.obj) < stage(first)):
            self.report(each.obj, Outcome.KEPT, f"an orphan that {describe(first)}, which is stuck, may still need")
        return [each for each in orphans if stage(each.obj) >= stage(first)]

    def search(self, some_must_go: bool = False) -> Found:
        self._searched_at = time.monotonic()
        found = search(self.cluster, self.discovery, self.rule.desired, self.rule.limits)
        undesired = [(obj, verdict) for _, obj in found.labelled if (verdict := self.rule.judge(obj))]
        if some_must_go or any(verdict.delete for _, verdict in undesired):
            staying = [*found.desired, *(obj for obj, _ in undesired if self._protection(obj))]
            self._owning = owners_above(self.cluster, staying)
        return found

    def judge_again(self, obj: Obj) -> Verdict | None:
        verdict = self.rule.judge(obj)
        if not verdict or not verdict.delete:
            return verdict
        # An orphan shows no sign of having become an owner, so that is evidence, and must be as recent as any.
        if time.monotonic() - self._searched_at >= MAX_AGE:
            self.search(some_must_go=True)
        verdict = replace(verdict, read_at=self._searched_at)
        if ownership := self._ownership(obj):
            return ownership
        if has_contents(obj):
            inside = contents(self.cluster, obj, self.policy.protect)
            # By now the rest has had its turn. Whatever of it is still here and not leaving was kept.
            leaving = self.going & {each["metadata"].get("uid") for each in inside if terminating(each)}
            return self._desired_inside(obj) or self.rule.unpruned_inside(inside, leaving, self.going) or verdict
        return verdict

    def _protection(self, obj: Obj) -> Verdict | None:
        return objection(self.policy, PRUNE, obj, self.now())

    def _ownership(self, obj: Obj) -> Verdict | None:
        if not (owned := self._owning.get(cache_key(obj))):
            return None
        why = "protected" if self.rule.judge(owned) else "desired"
        return Verdict(False, "tanka.owns", f"it would take with it {describe(owned)}, which is {why}")

    def _among(self, found: Found) -> list[Candidate]:
        orphans, known = [], {obj["metadata"].get("uid") for obj in found.desired}
        shown = None if self.options.uids is None else set(self.options.uids)
        for resource, obj in found.labelled:
            uid = cache_key(obj)
            if uid in known or not (verdict := self.rule.judge(obj)):
                continue
            if not verdict.delete:
                self.report(obj, Outcome.KEPT, verdict.reason)
            elif terminating(obj):
                self.report(obj, Outcome.DELETING, f"an orphan that is being deleted; {describe_finalizers(obj)}")
                since = parse_time(obj["metadata"]["deletionTimestamp"]) or self.now()
                self.leaving.append(Candidate(resource, obj, verdict, since))
            elif obstacle := self._protection(obj) or unidentified(obj) or self._ownership(obj):
                self.report(obj, Outcome.KEPT, obstacle.reason)
            elif shown is not None and uid not in shown:
                self.report(obj, Outcome.KEPT, "an orphan that was not in the confirmed plan")
            else:
                orphans.append(Candidate(resource, obj, verdict))
        return orphans

    def _may_go_with_its_contents(self, holder: Obj) -> bool:
        try:
            found = self._desired_inside(holder)
            if not found:
                inside = contents(self.cluster, holder, self.policy.protect)
                found = self.rule.unpruned_inside(inside, self.going, ())
                self.going |= dependents_of(inside, self.going)
        except (Transient, Permanent) as error:
            self.errors.append(f"incomplete: {error}")
            found = Verdict(False, "tanka.holds", str(error))
        if found:
            self.report(holder, Outcome.KEPT, found.reason)
        return not found

    def _desired_inside(self, holder: Obj) -> Verdict | None:
        definition = self.cluster.get(CRD, None, holder["metadata"]["name"]) if is_a(CRD, holder) else None
        return self.rule.desired_inside(holder, defined_by(definition) if definition else None)


def plan_prune(
    policy: Policy, decider: Decider, cluster: Cluster, label: str, manifests: list[Obj], options: ApplyParams
) -> tuple[list[Result], list[str]]:
    """What a worker's dry run would answer."""
    limits, results, errors = switched_on(policy.environments), list[Result](), list[str]()

    def now() -> float:
        return cluster.passed(time.time())

    def report(obj: Obj, outcome: Outcome, reason: str) -> None:
        results.append(result_for(PRUNE, cluster.name, obj, outcome, reason, owner=known_owner(policy, cluster, obj)))

    discovery = cluster.discovery(fresh=True)
    rule = OrphanRule(Desired.on(discovery, manifests, label, limits), limits, options.everywhere)
    going = Orphans(cluster, discovery, policy, rule, options, now, report, errors).find()
    results += [foreseen_result(decider.decide(PRUNE, cluster, orphan.obj, orphan.why)) for orphan in going]
    return sorted(results, key=lambda each: (each.kind, each.namespace or "", each.name or "")), sorted(set(errors))
