"""Decides which of an environment's orphans must go: once for all of them, and again just before each deletion.

`orphans` judges an object by itself. This module adds what takes the rest of the cluster to know. An orphan stays if it
is protected, if it owns something that must stay, or if it is a holder (a Namespace or a CRD) with such contents. It
also stays while an orphan that is deleted before it is stuck. A prune of over half of an environment is refused.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from deadhead.base.errors import InvalidRequest, Permanent, Transient
from deadhead.base.times import MINUTE, parse_time
from deadhead.features.tanka.desired import DesiredState, defined_type
from deadhead.features.tanka.order import apply_order, kind_rank
from deadhead.features.tanka.orphans import OrphanRule, dependents_of, is_mass_deletion
from deadhead.features.tanka.search import SearchResult, search, trace_owning_objects
from deadhead.fleet.owners import owner_if_known
from deadhead.kube.cluster import Cluster
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import CRD, Obj, cache_key, describe, describe_finalizers, is_a, terminating
from deadhead.safety.batch import Candidate
from deadhead.safety.contents import has_contents, list_contents
from deadhead.safety.decider import Decider
from deadhead.safety.protection import keep_if_unidentified, protection_of
from deadhead.safety.readings import MAX_AGE
from deadhead.safety.wording import planned_result
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.environments import ApplyParams
from deadhead.schema.results import Outcome, Result, Verdict, result_for

PRUNE = "environment.prune"
STUCK_AFTER = 2 * MINUTE
"""An orphan that is still there this many seconds after its deletion is stuck."""


@dataclass
class OrphanFinder:
    """Finds and judges the orphans of one environment. Each step of a prune makes one, and so does `plan_prune`."""

    cluster: Cluster
    discovery: Discovery
    policy: Policy
    rule: OrphanRule
    params: ApplyParams
    now: Callable[[], float]
    report: Callable[[Obj, Outcome, str], None]
    """Is called for each orphan that is not to be deleted, with its outcome and the reason."""
    errors: list[str]
    """The caller's list, which gets a line for each part of the cluster that could not be searched."""
    going_uids: set[str] = field(default_factory=set)
    """The orphans that must go, except for holders, and what the garbage collector will take from inside a holder."""
    leaving: list[Candidate] = field(default_factory=list)
    """After `find`: the orphans that are being deleted already, and that others must wait for."""
    _staying_dependents: dict[str, Obj] = field(default_factory=dict)
    """By the UID of each object that owns something that must stay, directly or not: one such dependent."""
    _searched_at: float = -math.inf
    """When the last search began, in `time.monotonic` seconds."""

    def find(self, just_created: int = 0) -> list[Candidate]:
        """Return the orphans that must go, in the order of their deletion, and report those that stay.

        `just_created` counts the objects that the same request has created. They say nothing about how much of the
        environment is lost, so they do not count towards its size.
        """
        result = self._search()
        self.errors += [f"incomplete: {gap}" for gap in sorted(result.gaps)]
        orphans = sorted(self._select_orphans(result), key=lambda orphan: apply_order(orphan.obj), reverse=True)

        # Holders are judged once it is known which of their contents go.
        self.going_uids = {cache_key(orphan.obj) for orphan in orphans if not has_contents(orphan.obj)}
        orphans = [orphan for orphan in orphans if not has_contents(orphan.obj) or self._admit_holder(orphan.obj)]

        environment_size = self.rule.environment_size(obj for _, obj in result.labelled) - just_created
        self._refuse_mass_deletion(orphans, environment_size)

        # A deletion that is under way matters only if some orphan's turn comes after it.
        last_rank = kind_rank(orphans[-1].obj) if orphans else math.inf
        self.leaving = [candidate for candidate in self.leaving if kind_rank(candidate.obj) > last_rank]
        return self.drop_those_behind_stuck(orphans, self.leaving)

    def drop_those_behind_stuck(self, orphans: list[Candidate], leaving: list[Candidate]) -> list[Candidate]:
        """Return the orphans that may still go, and report as kept those whose turn comes after a stuck object.

        The stuck object's finalizer may need one of them, such as its operator's Deployment.
        """
        stuck = [candidate.obj for candidate in leaving if self.now() - candidate.deleted_at >= STUCK_AFTER]
        if not stuck:
            return orphans
        first_stuck = max(stuck, key=kind_rank)
        remaining = []
        for orphan in orphans:
            if kind_rank(orphan.obj) >= kind_rank(first_stuck):
                remaining.append(orphan)
            else:
                reason = f"an orphan that {describe(first_stuck)}, which is stuck, may still need"
                self.report(orphan.obj, Outcome.KEPT, reason)
        return remaining

    def judge_again(self, obj: Obj) -> Verdict | None:
        """Judge an orphan as it is now, just before its deletion. None means that it is no longer an orphan."""
        verdict = self.rule.judge(obj)
        if not verdict or not verdict.delete:
            return verdict

        # An object shows no sign of having gained a dependent. Only a search shows that, so the search is evidence,
        # and must be as recent as any other.
        if time.monotonic() - self._searched_at >= MAX_AGE:
            self._search(has_orphans=True)
        verdict = replace(verdict, read_at=self._searched_at)
        if kept := self._keep_for_dependent(obj):
            return kept
        if not has_contents(obj):
            return verdict

        # The holder's contents have had their turn by now. An orphan that is still there, and is not being deleted,
        # was kept, so it keeps the holder too.
        inside = list_contents(self.cluster, obj, self.policy.protect)
        terminating_uids = {content["metadata"].get("uid") for content in inside if terminating(content)}
        still_going = self.going_uids & terminating_uids
        return (
            self._keep_for_desired_contents(obj)
            or self.rule.keep_for_unpruned_contents(inside, going_uids=still_going, deleted_uids=self.going_uids)
            or verdict
        )

    def _search(self, *, has_orphans: bool = False) -> SearchResult:
        """Search the cluster, and trace the owning objects of all that must stay.

        Tracing costs requests, so it is skipped unless the search finds an orphan to delete or the caller has one.
        """
        self._searched_at = time.monotonic()
        result = search(self.cluster, self.discovery, self.rule.desired, self.rule.limits)
        undesired = [(obj, verdict) for _, obj in result.labelled if (verdict := self.rule.judge(obj))]
        if has_orphans or any(verdict.delete for _, verdict in undesired):
            protected = [obj for obj, _ in undesired if self._keep_for_protection(obj)]
            self._staying_dependents = trace_owning_objects(self.cluster, [*result.desired, *protected])
        return result

    def _select_orphans(self, result: SearchResult) -> list[Candidate]:
        """Return the orphans that nothing keeps so far. Report the others, and note those that are being deleted."""
        # A desired object may have been listed under another API group, where only its UID shows that it is desired.
        desired_uids = {obj["metadata"].get("uid") for obj in result.desired}
        confirmed_uids = None if self.params.uids is None else set(self.params.uids)
        orphans = []
        for resource, obj in result.labelled:
            uid = cache_key(obj)
            verdict = None if uid in desired_uids else self.rule.judge(obj)
            if not verdict:
                continue
            if not verdict.delete:
                self.report(obj, Outcome.KEPT, verdict.reason)
            elif terminating(obj):
                self.report(obj, Outcome.DELETING, f"an orphan that is being deleted; {describe_finalizers(obj)}")
                deleted_at = parse_time(obj["metadata"]["deletionTimestamp"]) or self.now()
                self.leaving.append(Candidate(resource, obj, verdict, deleted_at))
            elif kept := self._keep_for_protection(obj) or keep_if_unidentified(obj) or self._keep_for_dependent(obj):
                self.report(obj, Outcome.KEPT, kept.reason)
            elif confirmed_uids is not None and uid not in confirmed_uids:
                self.report(obj, Outcome.KEPT, "an orphan that was not in the confirmed plan")
            else:
                orphans.append(Candidate(resource, obj, verdict))
        return orphans

    def _admit_holder(self, holder: Obj) -> bool:
        """Tell whether a holder may go with its contents, and report it if not. Unreadable contents keep it."""
        try:
            kept = self._keep_for_desired_contents(holder)
            if not kept:
                inside = list_contents(self.cluster, holder, self.policy.protect)
                kept = self.rule.keep_for_unpruned_contents(inside, going_uids=self.going_uids, deleted_uids=())
                # Remember the dependents now. Later their owning objects are gone, and the chain cannot be followed.
                self.going_uids |= dependents_of(inside, self.going_uids)
        except (Transient, Permanent) as error:
            self.errors.append(f"incomplete: {error}")
            kept = Verdict(delete=False, rule="tanka.holds", reason=str(error))
        if kept:
            self.report(holder, Outcome.KEPT, kept.reason)
        return not kept

    def _refuse_mass_deletion(self, orphans: list[Candidate], environment_size: int) -> None:
        if self.params.allow_mass_delete or not is_mass_deletion(len(orphans), environment_size):
            return
        for orphan in orphans:
            self.report(orphan.obj, Outcome.KEPT, "an orphan, kept without --allow-mass-delete")
        raise InvalidRequest(
            f"nothing is pruned: {len(orphans):,} of the environment's {environment_size:,} objects would be deleted, "
            "which is over half; check the manifests, or give --allow-mass-delete"
        )

    def _keep_for_protection(self, obj: Obj) -> Verdict | None:
        return protection_of(self.policy, PRUNE, obj, self.now())

    def _keep_for_dependent(self, obj: Obj) -> Verdict | None:
        """Return a verdict that keeps an orphan if its deletion would take a desired or protected object along."""
        dependent = self._staying_dependents.get(cache_key(obj))
        if not dependent:
            return None
        # The rule has no verdict on a desired object.
        standing = "protected" if self.rule.judge(dependent) else "desired"
        reason = f"it would take with it {describe(dependent)}, which is {standing}"
        return Verdict(delete=False, rule="tanka.owns", reason=reason)

    def _keep_for_desired_contents(self, holder: Obj) -> Verdict | None:
        # The search has read only metadata, and a CRD's kind is in its spec.
        crd = self.cluster.get(CRD, None, holder["metadata"]["name"]) if is_a(CRD, holder) else None
        return self.rule.keep_for_desired_contents(holder, defined_type(crd) if crd else None)


def plan_prune(
    policy: Policy, decider: Decider, cluster: Cluster, label: str, manifests: list[Obj], params: ApplyParams
) -> tuple[list[Result], list[str]]:
    """Return the results and the errors that a worker's dry run of a prune would give, without Redis or a worker."""
    results: list[Result] = []
    errors: list[str] = []

    def now() -> float:
        return cluster.cap_at_server_time(time.time())

    def report(obj: Obj, outcome: Outcome, reason: str) -> None:
        results.append(
            result_for(PRUNE, cluster.name, obj, outcome, reason, owner=owner_if_known(policy, cluster, obj))
        )

    limits = switched_on(policy.environments)
    discovery = cluster.discovery(fresh=True)
    desired = DesiredState.resolve(discovery, manifests, label, limits)
    rule = OrphanRule(desired, limits, params.everywhere)
    finder = OrphanFinder(cluster, discovery, policy, rule, params, now, report, errors)
    for orphan in finder.find():
        decision = decider.decide(PRUNE, cluster, orphan.obj, orphan.verdict)
        results.append(planned_result(decision))

    results.sort(key=lambda result: (result.kind, result.namespace or "", result.name or ""))
    return results, sorted(set(errors))
