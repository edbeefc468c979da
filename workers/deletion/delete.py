"""Deletes a batch's candidates through the guard. Those that are not gone at once become its `leaving`."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from deadhead.base.errors import Gone, Permanent, Transient, retry_on_conflict
from deadhead.kube.objects import POD, Obj, describe_finalizers, leaving_now, proves_gone, terminating
from deadhead.kube.secrets import is_secret
from deadhead.safety.batch import Batch, Candidate
from deadhead.safety.decision import Decision
from deadhead.schema.results import Outcome, Result
from workers.deletion import FAILURES_BEFORE_BACKOFF, Judge, each_of, in_handfuls
from workers.deletion.reading import Place, read_together
from workers.deletion.verify import read_again, report_gone, still_there
from workers.engine.context import INTERRUPTED_RECHECK, Context
from workers.engine.endings import Continue, Held, Next, RequeueAfter
from workers.engine.step import Step
from workers.guard import WriteDenied

DECISION_REUSED_FOR = 1
"""Seconds for which the decisions on a handful, made together for their permits, are not made again."""
FAILED_RECHECK = 60
"""Seconds after which a held batch tries those of its objects again that have only failed."""


def remove(
    ctx: Context[Batch],
    judge: Judge,
    *,
    in_order: bool = False,
    reread: bool = False,
    verify: Step[Any] | None = None,
    denied: Callable[[Candidate, WriteDenied], None] = lambda *_: None,
) -> Next:
    """Delete the batch's candidates. Each is judged again if it has changed, or with `reread`.

    While some are held, `verify` follows the rest. `denied` is told of each that is not to be deleted after all.
    """
    batch, candidates = ctx.data, ctx.data.candidates
    # A verdict is good for one attempt, and only under the policy that gave it.
    reread = reread or batch.judged_under != ctx.policy.digest
    reread = reread or any(candidate.must_be_judged_again for candidate in candidates)
    removal = _Removal(ctx, judge, reread, in_order, denied)
    batch.judged_under = ""
    if not in_order and (removal.reread or ctx.event.spec.backs_up):
        wanted = (each.place for each in candidates if not is_secret(each.obj))
        removal.listed = read_together(ctx.cluster, wanted)
    handfuls = [[each] for each in candidates] if removal.reread else in_handfuls(candidates)
    left = [each for handful in each_of(removal.attempt, handfuls, in_order) for each in handful]
    each_of(removal.look_for, removal.unconfirmed)
    # What failed goes last, so that it cannot keep the others from being tried.
    batch.candidates = left if in_order else sorted(left, key=lambda each: each.uid in removal.failed)
    batch.leaving = list({each.uid: each for each in batch.leaving + removal.leaving}.values())
    if any(denial.interrupted for denial in removal.held.values()):
        return RequeueAfter(INTERRUPTED_RECHECK)
    if removal.held and (held := _hold(ctx, removal)):
        for each in batch.leaving if verify else ():
            leaving = ctx.result(each.obj, Outcome.DELETING, each.why.reason, each.why)
            ctx.children.follow_up(leaving, Batch(leaving=[each]), verify)
        batch.leaving = [] if verify else batch.leaving
        return held
    if removal.failed:
        raise next(iter(removal.failed.values()))
    return Continue()


def _hold(ctx: Context[Batch], removal: "_Removal") -> Held | None:
    """Report and record the candidates that are held. Return None if the job need not wait with any of them."""
    first = next(iter(removal.held.values()))
    held: dict[str, tuple[Result, float | None]] = {}
    left_to_their_records = set()
    for candidate in ctx.data.candidates:
        if not (denial := removal.hold_on(candidate) or (first if removal.in_order else None)):
            continue  # It has failed, or was not tried.
        result = _held_result(ctx, candidate, denial)
        ctx.findings.add(result)
        waits = ctx.is_awaited or not denial.by_the_decision
        held[candidate.uid] = result, ctx.record_denial(candidate.obj, result, denial, kept_by_job=waits)
        if not waits:
            left_to_their_records.add(candidate.uid)
    ours = ctx.recorder.kept_here(held.keys() - left_to_their_records)
    ctx.data.candidates = [each for each in ctx.data.candidates if each.uid in ours or each.uid not in held]
    if not ours:
        return None
    looks = [look for uid, (_, look) in held.items() if look and uid in ours]
    if removal.failed:
        looks.append(ctx.now() + FAILED_RECHECK)
    return Held(next(result for uid, (result, _) in held.items() if uid in ours), min(looks, default=None))


def _held_result(ctx: Context[Batch], candidate: Candidate, denial: WriteDenied) -> Result:
    """Word why a candidate is held. The denial may be that of another, which has the same rules."""
    held, closed = denial.result, denial.decision and denial.by_the_decision and denial.decision.closed
    if held.uid == candidate.uid:
        return held
    reason = f"{candidate.why.reason}; {closed.reason}" if closed else held.reason
    result = ctx.result(candidate.obj, held.outcome, reason, candidate.why)
    return result.model_copy(update={"due": held.due, "cause": held.cause, "remedy": held.remedy})


class _Removal:
    """One attempt on the candidates of a batch."""

    def __init__(
        self,
        ctx: Context[Batch],
        judge: Judge,
        reread: bool,
        in_order: bool,
        denied: Callable[[Candidate, WriteDenied], None],
    ) -> None:
        self.ctx, self.judge, self.reread, self.in_order = ctx, judge, reread, in_order
        self.denied = denied
        self.decided: dict[str, tuple[float, Decision]] = {}
        """The decisions that were made ahead for a handful, by UID, each with its time by the monotonic clock."""
        self.rules_of: dict[str, tuple[str, ...]] = {}
        """All the rules of each object that was judged again, by UID. A stored candidate has only the first."""
        self.tolerance = 1 if in_order else FAILURES_BEFORE_BACKOFF
        self.listed: dict[Place, Obj] = {}
        """As they were when this attempt began. A deletion's preconditions notice a later change."""
        self.unconfirmed: list[Candidate] = []
        self.leaving: list[Candidate] = []
        self.failed: dict[str, Transient] = {}
        self.held: dict[str, WriteDenied] = {}
        """By UID. One that holds every object of the same rules is also here by their names."""

    def hold_on(self, candidate: Candidate) -> WriteDenied | None:
        return self.held.get(candidate.uid) or self.held.get(" ".join(candidate.why.rules))

    def attempt(self, handful: list[Candidate]) -> list[Candidate]:
        """Returns those that are still to be deleted."""
        if (self.held and self.in_order) or all(map(self.hold_on, handful)) or len(self.failed) >= self.tolerance:
            return handful
        expected = (
            [(self._decide_ahead(one), self.listed.get(one.place)) for one in handful] if len(handful) > 1 else []
        )
        with self.ctx.guard.expecting(self.ctx.cluster, expected):
            return [each for each in handful if len(self.failed) >= self.tolerance or not self._settled(each)]

    def _decide_ahead(self, candidate: Candidate) -> Decision:
        decision = self.ctx.decide(candidate.obj, candidate.why)
        self.decided[candidate.uid] = time.monotonic(), decision
        return decision

    def _decide(self, candidate: Candidate) -> Decision:
        made_at, decision = self.decided.pop(candidate.uid, (0, None))
        if decision and decision.obj is candidate.obj and time.monotonic() - made_at < DECISION_REUSED_FOR:
            return decision
        return self.ctx.decide(candidate.obj, candidate.why)

    def _settled(self, candidate: Candidate) -> bool:
        try:
            retry_on_conflict(partial(self._delete, candidate))
        except WriteDenied as denial:
            if denial.holds:
                self.held[candidate.uid] = denial
                if not denial.alone:
                    self.held[" ".join(self.rules_of.get(candidate.uid, candidate.why.rules))] = denial
                return False
            self.ctx.findings.add(denial.result)
            if denial.result.outcome is Outcome.STUCK and not denial.foreseen:
                # It is terminating and may not be forced. The next step follows it, and forces it when that is safe.
                self.leaving.append(replace(candidate, why=replace(candidate.why, force=False)))
            else:
                self.ctx.record_denial(candidate.obj, denial.result, denial, kept_by_job=False)
                self.denied(candidate, denial)
        except (Permanent, Transient) as error:
            result = self.ctx.result(candidate.obj, Outcome.FAILED, str(error), candidate.why)
            self.ctx.findings.add(result)
            self.ctx.recorder.refused(candidate.obj, result, for_good=isinstance(error, Permanent))
            if isinstance(error, Transient):
                self.failed[candidate.uid] = error
        return candidate.uid not in self.failed

    def _delete(self, candidate: Candidate, has_changed: bool) -> None:
        ctx, whole = self.ctx, self.listed.pop(candidate.place, None)
        if has_changed or self.reread:
            if isinstance(found := self._judged_again(candidate, whole or read_again(ctx, candidate)), Result):
                return ctx.findings.add(found)
            candidate, whole = found, found.obj
            self.rules_of[candidate.uid] = candidate.why.rules
            # A server that died half-way through a pod's deletion finishes it only if it is asked again.
            if terminating(found.obj) and not found.why.force and not _leaves_at_once(found, found.obj):
                return self._accepted(found, found.obj)
        try:
            reply = ctx.guard.delete(ctx.cluster, candidate.resource, self._decide(candidate), whole=whole)
        except Gone:
            return ctx.findings.add(self._missing(candidate, Outcome.GONE, "it no longer exists"))
        return self._accepted(candidate, reply)

    def _judged_again(self, candidate: Candidate, obj: Obj | None) -> Candidate | Result:
        """A result if it is not to be deleted after all."""
        ctx = self.ctx
        if obj is None:
            return self._missing(candidate, Outcome.GONE, "it no longer exists")
        if (uid := obj["metadata"]["uid"]) != candidate.uid:
            return self._missing(candidate, Outcome.REPLACED, f"another object, {uid}, has its name now")
        why = self.judge(candidate.resource, obj)
        if why and why.delete:
            return ctx.candidate(candidate.resource, obj, why)
        if terminating(obj):
            return Candidate(candidate.resource, obj, replace(candidate.why, force=False, read_at=math.inf))
        if why:
            return ctx.stays(obj, why)[0]
        ctx.recorder.judged(obj, None)
        return ctx.result(obj, Outcome.KEPT, "it has changed, and no rule is about it now")

    def _missing(self, candidate: Candidate, outcome: Outcome, reason: str) -> Result:
        if self.ctx.guard.deleted_unanswered(candidate.uid):
            outcome, reason = Outcome.DELETED, candidate.why.reason
        return self.ctx.result(candidate.obj, outcome, reason, None if outcome is Outcome.REPLACED else candidate.why)

    def _accepted(self, candidate: Candidate, reply: Obj) -> None:
        """Accepted is not gone. Unless the reply proves it, the object is looked up."""
        if proves_gone(reply, candidate.uid) or _leaves_at_once(candidate, reply):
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
            dependents = self.ctx.guard.dependents.get(candidate.uid, {})
            self.leaving.append(replace(candidate, deleted_at=self.ctx.now(), dependents=dependents))
            self.ctx.report(obj, Outcome.DELETING, f"{candidate.why.reason}; {describe_finalizers(obj)}", candidate.why)


def _leaves_at_once(candidate: Candidate, obj: Obj) -> bool:
    return str(candidate.resource) == str(POD) and "metadata" in obj and leaving_now(obj)
