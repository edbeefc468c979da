"""Decides which of an environment's orphans are deleted, once for all of them and again just before each."""

from deadhead.base.errors import Permanent, Transient
from deadhead.base.times import MINUTE, parse_time
from deadhead.features.tanka.desired import defined_by, is_a
from deadhead.features.tanka.order import apply_order, stage
from deadhead.features.tanka.orphans import Rule, dependants, holds_others, is_mass_deletion
from deadhead.features.tanka.search import Found, owners_above, search
from deadhead.fleet.batch import Candidate
from deadhead.fleet.contents import contents
from deadhead.fleet.protection import objection, unidentified
from deadhead.kube.objects import CRD, Obj, Resource, cache_key, describe, describe_finalizers, terminating
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome, Verdict
from workers.chains.tanka.desired_states import SUPERSEDED, Progress, desired_state, options
from workers.deletion.delete import remove
from workers.deletion.verify import still_there
from workers.engine.context import Context
from workers.engine.step import Continue, Done, Next, Refused, RequeueAfter
from workers.guard import WriteDenied

STUCK_AFTER = 2 * MINUTE
LONGEST_PAUSE = 2


class Pruning:
    def __init__(self, ctx: Context[Progress]) -> None:
        self.ctx, self.options = ctx, options(ctx)
        desired, self.discovery = desired_state(ctx)
        self.rule = Rule(desired, switched_on(ctx.policy.environments), self.options.everywhere)
        self.going: set[str] = set(ctx.data.going or ())
        self._terminating: list[Candidate] = []
        self.owning: dict[str, Obj] = {}
        """The UIDs of those that own something that must stay, directly or not, each with one such object."""

    def find(self) -> list[Candidate]:
        """The orphans that must go, in the order of their deletion. Every other one is reported, with why it stays."""
        ctx, found = self.ctx, self._search()
        ctx.findings.errors += [f"incomplete: {gap}" for gap in sorted(found.gaps)]
        ctx.findings.details["searched"] = True
        orphans = sorted(self._orphans(found), key=lambda each: apply_order(each.obj), reverse=True)
        self.going = {cache_key(each.obj) for each in orphans if not holds_others(each.obj)}
        orphans = [each for each in orphans if not holds_others(each.obj) or self._may_go_with_its_contents(each.obj)]
        # What this job has only just created says nothing about how much of the environment is lost.
        size = self.rule.size(obj for _, obj in found.labelled) - ctx.data.created
        if is_mass_deletion(len(orphans), size) and not self.options.allow_mass_delete:
            for each in orphans:
                ctx.report(each.obj, Outcome.KEPT, "an orphan, kept without --allow-mass-delete")
            problem = f"{len(orphans):,} of the environment's {size:,} objects would be deleted, which is over half"
            raise Refused(f"nothing is pruned: {problem}; check the manifests, or give --allow-mass-delete")
        ctx.data.leaving = [each for each in self._terminating if orphans and stage(each.obj) > stage(orphans[-1].obj)]
        return self._unless_barred(orphans)

    def show(self, orphans: list[Candidate]) -> Done:
        """The dry run. The guard has the last word on each."""
        for each in orphans:
            try:
                self.ctx.guard.check(self.ctx.cluster, each.obj, each.why)
            except WriteDenied as denial:
                self.ctx.findings.add(denial.result)
        self.ctx.findings.details["asOf"] = self.ctx.job.number
        return Done()

    def delete(self) -> Next:
        """Each stage is gone before the next is touched: an object's finalizer may need its operator."""
        ctx, data, searched = self.ctx, self.ctx.data, False
        data.leaving = [each for each in data.leaving if still_there(ctx, each)]
        data.candidates = self._unless_barred(data.candidates)
        while data.candidates:
            current = stage(data.candidates[0].obj)
            if any(stage(each.obj) > current for each in data.leaving):
                return RequeueAfter(min(0.25 * (ctx.job.polls + 1), LONGEST_PAUSE))
            if not (searched or ctx.request.superseded(deleting=True)):
                self._search()  # The job may have waited, and an orphan shows no sign of having become an owner.
            later, searched = [each for each in data.candidates if stage(each.obj) != current], True
            data.candidates = [each for each in data.candidates if stage(each.obj) == current]
            try:
                outcome = remove(ctx, self._judge_again, in_order=True, reread=True)
            finally:
                data.candidates += later
            if isinstance(outcome, Done) and outcome.result:
                for each in later:
                    ctx.report(each.obj, Outcome.HELD, outcome.result.reason)
                return outcome
        return Continue()

    def _unless_barred(self, orphans: list[Candidate]) -> list[Candidate]:
        """Those of a later stage than one that is stuck are reported, and left out."""
        stuck = [each.obj for each in self.ctx.data.leaving if self.ctx.now() - each.deleted_at >= STUCK_AFTER]
        if not (first := max(stuck, key=stage, default=None)):
            return orphans
        for each in (each for each in orphans if stage(each.obj) < stage(first)):
            self.ctx.report(each.obj, Outcome.KEPT, f"an orphan that {describe(first)}, which is stuck, may still need")
        return [each for each in orphans if stage(each.obj) >= stage(first)]

    def _search(self) -> Found:
        cluster = self.ctx.cluster
        found = search(cluster, self.discovery, self.rule.desired, self.rule.limits)
        undesired = [(obj, verdict) for _, obj in found.labelled if (verdict := self.rule.judge(obj))]
        if self.ctx.data.candidates or any(verdict.delete for _, verdict in undesired):
            staying = [*found.desired, *(obj for obj, _ in undesired if self._protection(obj))]
            self.owning = owners_above(cluster, staying)
        return found

    def _protection(self, obj: Obj) -> Verdict | None:
        return objection(self.ctx.policy, self.ctx.event.action, obj, self.ctx.now())

    def _ownership(self, obj: Obj) -> Verdict | None:
        if not (owned := self.owning.get(cache_key(obj))):
            return None
        why = "protected" if self.rule.judge(owned) else "desired"
        return Verdict(False, "tanka.owns", f"it would take with it {describe(owned)}, which is {why}")

    def _judge_again(self, _resource: Resource, obj: Obj) -> Verdict | None:
        if self.ctx.request.superseded(deleting=True):
            return Verdict(False, "tanka.superseded", SUPERSEDED)
        verdict = self.rule.judge(obj)
        if not verdict or not verdict.delete:
            return verdict
        if ownership := self._ownership(obj):
            return ownership
        if holds_others(obj):
            inside = contents(self.ctx.cluster, obj)
            # By now the rest has had its turn. Whatever of it is still here and not leaving was kept.
            leaving = self.going & {each["metadata"].get("uid") for each in inside if terminating(each)}
            return self._desired_inside(obj) or self.rule.stranger_inside(inside, leaving, self.going) or verdict
        return verdict

    def _orphans(self, found: Found) -> list[Candidate]:
        ctx, orphans = self.ctx, []
        known = {obj["metadata"].get("uid") for obj in found.desired}
        shown = None if self.options.uids is None else set(self.options.uids)
        for resource, obj in found.labelled:
            uid = cache_key(obj)
            if uid in known or not (verdict := self.rule.judge(obj)):
                continue
            if not verdict.delete:
                ctx.report(obj, Outcome.KEPT, verdict.reason)
            elif terminating(obj):
                ctx.report(obj, Outcome.DELETING, f"an orphan that is being deleted; {describe_finalizers(obj)}")
                since = parse_time(obj["metadata"]["deletionTimestamp"]) or ctx.now()
                self._terminating.append(Candidate(resource, obj, verdict, since))
            elif obstacle := self._protection(obj) or unidentified(obj) or self._ownership(obj):
                ctx.report(obj, Outcome.KEPT, obstacle.reason)
            elif shown is not None and uid not in shown:
                ctx.report(obj, Outcome.KEPT, "an orphan that was not in the confirmed plan")
            else:
                orphans.append(Candidate(resource, obj, verdict))
        return orphans

    def _may_go_with_its_contents(self, holder: Obj) -> bool:
        ctx = self.ctx
        try:
            found = self._desired_inside(holder)
            if not found:
                inside = contents(ctx.cluster, holder)
                found = self.rule.stranger_inside(inside, self.going, ())
                self.going |= dependants(inside, self.going)
        except (Transient, Permanent) as error:
            ctx.findings.errors.append(f"incomplete: {error}")
            found = Verdict(False, "tanka.holds", str(error))
        if found:
            ctx.report(holder, Outcome.KEPT, found.reason)
        return not found

    def _desired_inside(self, holder: Obj) -> Verdict | None:
        definition = self.ctx.cluster.get(CRD, None, holder["metadata"]["name"]) if is_a(CRD, holder) else None
        return self.rule.desired_inside(holder, defined_by(definition) if definition else None)
