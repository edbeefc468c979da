"""Finds an environment's orphans for a job, and deletes them in the reverse of Tanka's order.

The orphans of one rank in that order must be gone before the next rank is touched, because an object's finalizer may
need its operator, which has a lower rank.
"""

from deadhead.features.tanka.order import kind_rank
from deadhead.features.tanka.orphans import OrphanRule
from deadhead.features.tanka.pruning import OrphanFinder
from deadhead.kube.objects import Obj, Resource
from deadhead.safety.batch import Candidate
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome, Verdict
from workers.chains.tanka.desired_states import SUPERSEDED, EnvironmentData, load_desired_state, request_params
from workers.deletion.delete import delete_candidates
from workers.deletion.verify import read_or_report_gone
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Held, Next, RequeueAfter
from workers.guard import WriteDenied

POLL_INCREMENT = 0.25
"""The wait for a rank to go starts at this many seconds, since most objects go at once, and grows by as many."""
LONGEST_POLL = 2
"""The most seconds between two checks of whether a rank is gone."""


class Pruner:
    """Connects an `OrphanFinder` to one step of a job. The steps `environment.find` and `.delete` each make one."""

    def __init__(self, ctx: Context[EnvironmentData]) -> None:
        self._ctx = ctx
        params = request_params(ctx)
        desired, discovery = load_desired_state(ctx)
        self.finder = OrphanFinder(
            cluster=ctx.cluster,
            discovery=discovery,
            policy=ctx.policy,
            rule=OrphanRule(desired, switched_on(ctx.policy.environments), params.everywhere),
            params=params,
            now=ctx.now,
            report=ctx.report,
            errors=ctx.findings.errors,
            going_uids=set(ctx.data.going or ()),
        )

    def find(self) -> list[Candidate]:
        """Return the orphans that must go, in the order of their deletion. Report every other one, with its reason."""
        orphans = [self._with_owner(orphan) for orphan in self.finder.find(just_created=self._ctx.data.created)]
        # This tells the command that an orphan of its plan, if it has no result now, has gone.
        self._ctx.findings.details["searched"] = True
        self._ctx.data.leaving = [self._with_owner(candidate) for candidate in self.finder.leaving]
        return orphans

    def preview(self, orphans: list[Candidate]) -> Done:
        """End a dry run. The guard denies each deletion, and its denial says what a real run would do."""
        ctx = self._ctx
        for orphan in orphans:
            try:
                ctx.guard.check(ctx.cluster, ctx.decide(orphan.obj, orphan.verdict))
            except WriteDenied as denial:
                ctx.findings.add(denial.result)
        ctx.findings.details["asOf"] = ctx.job.number
        return Done()

    def delete(self) -> Next:
        """Delete the candidates rank by rank, and wait whenever an earlier rank is not gone yet."""
        ctx = self._ctx
        data = ctx.data
        data.leaving = [candidate for candidate in data.leaving if read_or_report_gone(ctx, candidate)]
        data.candidates = self.finder.drop_those_behind_stuck(data.candidates, data.leaving)
        while data.candidates:
            rank = kind_rank(data.candidates[0].obj)
            if any(kind_rank(candidate.obj) > rank for candidate in data.leaving):
                return RequeueAfter(min(POLL_INCREMENT * (ctx.job.progress.polls + 1), LONGEST_POLL))
            ending = self._delete_rank(rank)
            if not isinstance(ending, Continue):
                return ending
        return Continue()

    def _delete_rank(self, rank: int) -> Next:
        """Delete the candidates of one rank. If they are held, the later ranks are reported as held too."""
        ctx = self._ctx
        data = ctx.data
        # `delete_candidates` takes all of the job's candidates, so the later ranks are set aside while it runs.
        later = [candidate for candidate in data.candidates if kind_rank(candidate.obj) != rank]
        data.candidates = [candidate for candidate in data.candidates if kind_rank(candidate.obj) == rank]
        try:
            ending = delete_candidates(ctx, self._judge_again, in_order=True, reread=True)
        finally:
            data.candidates += later
        if isinstance(ending, Held):
            for candidate in later:
                ctx.report(candidate.obj, Outcome.HELD, ending.result.reason)
        return ending

    def _judge_again(self, _resource: Resource, obj: Obj) -> Verdict | None:
        if self._ctx.request.superseded(deleting=True):
            return Verdict(delete=False, rule="tanka.superseded", reason=SUPERSEDED)
        return self.finder.judge_again(obj)

    def _with_owner(self, candidate: Candidate) -> Candidate:
        """Add the team that an object belongs to, which the job's results and notices name."""
        return self._ctx.candidate(candidate.resource, candidate.obj, candidate.verdict, candidate.deleted_at)
