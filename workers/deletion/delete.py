"""Deletes a batch's candidates through the guard. Those that are not gone at once become its `leaving`."""

from dataclasses import replace
from functools import partial

from deadhead.base.errors import Gone, Permanent, Transient, retry_on_conflict
from deadhead.fleet.batch import Batch, Candidate
from deadhead.kube.objects import POD, Obj, describe_finalizers, leaving_now, terminating
from deadhead.schema.results import Outcome, Result
from workers.deletion import FAILURES_BEFORE_BACKOFF, THREADS, Judge, each_of
from workers.deletion.verify import read_again, report_gone, still_there
from workers.engine.context import Context
from workers.engine.step import Continue, Done, Next
from workers.guard import WriteDenied

HANDFUL = 10


def remove(ctx: Context[Batch], judge: Judge, *, in_order: bool = False, reread: bool = False) -> Next:
    """Each candidate is judged again if it has changed, or with `reread`."""
    batch, candidates = ctx.data, ctx.data.candidates
    # A verdict is good for one attempt, and only under the policy that gave it.
    removal = _Removal(ctx, judge, reread or batch.judged_under != ctx.policy.digest, in_order)
    batch.judged_under = ""
    size = HANDFUL if len(candidates) > THREADS * HANDFUL and not removal.reread else 1
    handfuls = [candidates[first : first + size] for first in range(0, len(candidates), size)]
    left = [each for handful in each_of(removal.attempt, handfuls, in_order) for each in handful]
    each_of(removal.look_for, removal.unconfirmed)
    # What failed goes last, so that it cannot keep the others from being tried.
    batch.candidates = left if in_order else sorted(left, key=lambda each: each.uid in removal.failed)
    batch.leaving = list({each.uid: each for each in batch.leaving + removal.leaving}.values())
    if first_hold := next(iter(removal.held.values()), None):
        for each in left:
            ctx.report(each.obj, Outcome.HELD, (hold := removal.hold_on(each) or first_hold).reason, each.why, hold.due)
        return Done(first_hold)
    if removal.failed:
        raise next(iter(removal.failed.values()))
    return Continue()


class _Removal:
    def __init__(self, ctx: Context[Batch], judge: Judge, reread: bool, in_order: bool) -> None:
        self.ctx, self.judge, self.reread, self.in_order = ctx, judge, reread, in_order
        self.tolerance = 1 if in_order else FAILURES_BEFORE_BACKOFF
        self.unconfirmed: list[Candidate] = []
        self.leaving: list[Candidate] = []
        self.failed: dict[str, Transient] = {}
        self.held: dict[str, Result] = {}
        """By rule, so that one rule's hold is no other's. Where each needs an approval, by UID."""

    def hold_on(self, candidate: Candidate) -> Result | None:
        return self.held.get(candidate.uid if candidate.why.approval else candidate.why.rule)

    def attempt(self, handful: list[Candidate]) -> list[Candidate]:
        """Returns those that are still to be deleted."""
        if (self.held and self.in_order) or all(map(self.hold_on, handful)) or len(self.failed) >= self.tolerance:
            return handful
        expected = [(each.obj, each.why) for each in handful] if len(handful) > 1 else []
        with self.ctx.guard.expecting(self.ctx.cluster, expected):
            return [each for each in handful if len(self.failed) >= self.tolerance or not self._settled(each)]

    def _settled(self, candidate: Candidate) -> bool:
        try:
            retry_on_conflict(partial(self._delete, candidate))
        except WriteDenied as denial:
            if denial.result.outcome is Outcome.HELD and not denial.foreseen:
                self.held[candidate.uid if candidate.why.approval else candidate.why.rule] = denial.result
                return False
            self.ctx.findings.add(denial.result)
        except (Permanent, Transient) as error:
            self.ctx.report(candidate.obj, Outcome.FAILED, str(error), candidate.why)
            if isinstance(error, Transient):
                self.failed[candidate.uid] = error
        return candidate.uid not in self.failed

    def _delete(self, candidate: Candidate, has_changed: bool) -> None:
        ctx = self.ctx
        if has_changed or self.reread:
            if isinstance(found := self._judged_again(candidate), Result):
                return ctx.findings.add(found)
            candidate = found
            # A server that died half-way through a pod's deletion finishes it only if it is asked again.
            if terminating(found.obj) and not found.why.force and not _leaves_at_once(found, found.obj):
                return self._accepted(found, found.obj)
        try:
            reply = ctx.guard.delete(ctx.cluster, candidate.resource, candidate.obj, candidate.why)
        except Gone:
            return ctx.report(candidate.obj, Outcome.GONE, "it no longer exists")
        return self._accepted(candidate, reply)

    def _judged_again(self, candidate: Candidate) -> Candidate | Result:
        """A result if it is not to be deleted after all."""
        ctx, obj = self.ctx, read_again(self.ctx, candidate)
        if obj is None:
            return ctx.result(candidate.obj, Outcome.GONE, "it no longer exists")
        if (uid := obj["metadata"]["uid"]) != candidate.uid:
            return ctx.result(candidate.obj, Outcome.REPLACED, f"another object, {uid}, has its name now")
        why = self.judge(candidate.resource, obj)
        if why and why.delete:
            return Candidate(candidate.resource, obj, why)
        if terminating(obj):
            return Candidate(candidate.resource, obj, replace(candidate.why, force=False))
        return ctx.result(obj, Outcome.KEPT, why.reason if why else "it has changed, and no rule is about it now", why)

    def _accepted(self, candidate: Candidate, reply: Obj) -> None:
        """Accepted is not gone. Only a pod's reply can prove it; anything else is looked up."""
        if _leaves_at_once(candidate, reply):
            report_gone(self.ctx, candidate)
        elif self.in_order:
            self.look_for(candidate)
        else:  # Later, so that no deletion waits for it.
            self.unconfirmed.append(candidate)

    def look_for(self, candidate: Candidate) -> None:
        try:
            obj = still_there(self.ctx, candidate)
        except (Transient, Permanent):
            obj = candidate.obj
        if obj:
            self.leaving.append(replace(candidate, deleted_at=self.ctx.now()))
            self.ctx.report(obj, Outcome.DELETING, f"{candidate.why.reason}; {describe_finalizers(obj)}", candidate.why)


def _leaves_at_once(candidate: Candidate, obj: Obj) -> bool:
    return str(candidate.resource) == str(POD) and "metadata" in obj and leaving_now(obj)
