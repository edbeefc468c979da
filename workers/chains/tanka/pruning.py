"""Deletes an environment's orphans, stage by stage."""

from deadhead.features.tanka.order import stage
from deadhead.features.tanka.orphans import OrphanRule
from deadhead.features.tanka.pruning import Orphans
from deadhead.kube.objects import Obj, Resource
from deadhead.safety.batch import Candidate
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome, Verdict
from workers.chains.tanka.desired_states import SUPERSEDED, Progress, desired_state, options
from workers.deletion.delete import remove
from workers.deletion.verify import still_there
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Held, Next, RequeueAfter
from workers.guard import WriteDenied

LONGEST_PAUSE = 2


class Pruning:
    def __init__(self, ctx: Context[Progress]) -> None:
        self.ctx, flags, (desired, discovery) = ctx, options(ctx), desired_state(ctx)
        rule = OrphanRule(desired, switched_on(ctx.policy.environments), flags.everywhere)
        self.orphans = Orphans(
            ctx.cluster, discovery, ctx.policy, rule, flags, ctx.now, ctx.report, ctx.findings.errors
        )
        self.orphans.going = set(ctx.data.going or ())

    def find(self) -> list[Candidate]:
        """The orphans that must go, in the order of their deletion. Every other one is reported, with why it stays."""
        ctx = self.ctx
        orphans = [ctx.candidate(each.resource, each.obj, each.why) for each in self.orphans.find(ctx.data.created)]
        ctx.findings.details["searched"] = True
        ctx.data.leaving = [ctx.candidate(it.resource, it.obj, it.why, it.deleted_at) for it in self.orphans.leaving]
        return orphans

    def show(self, orphans: list[Candidate]) -> Done:
        """The dry run. The guard has the last word on each."""
        for each in orphans:
            try:
                self.ctx.guard.check(self.ctx.cluster, self.ctx.decide(each.obj, each.why))
            except WriteDenied as denial:
                self.ctx.findings.add(denial.result)
        self.ctx.findings.details["asOf"] = self.ctx.job.number
        return Done()

    def delete(self) -> Next:
        """Each stage is gone before the next is touched: an object's finalizer may need its operator."""
        ctx, data = self.ctx, self.ctx.data
        data.leaving = [each for each in data.leaving if still_there(ctx, each)]
        data.candidates = self.orphans.unless_barred(data.candidates, data.leaving)
        while data.candidates:
            current = stage(data.candidates[0].obj)
            if any(stage(each.obj) > current for each in data.leaving):
                return RequeueAfter(min(0.25 * (ctx.job.progress.polls + 1), LONGEST_PAUSE))
            later = [each for each in data.candidates if stage(each.obj) != current]
            data.candidates = [each for each in data.candidates if stage(each.obj) == current]
            try:
                outcome = remove(ctx, self._judge_again, in_order=True, reread=True)
            finally:
                data.candidates += later
            if isinstance(outcome, Held):
                for each in later:
                    ctx.report(each.obj, Outcome.HELD, outcome.result.reason)
            if not isinstance(outcome, Continue):
                return outcome
        return Continue()

    def _judge_again(self, _resource: Resource, obj: Obj) -> Verdict | None:
        if self.ctx.request.superseded(deleting=True):
            return Verdict(False, "tanka.superseded", SUPERSEDED)
        return self.orphans.judge_again(obj)
