"""Makes one attempt to delete each candidate of a batch.

A candidate is normally not read again before its deletion. The DELETE carries the UID and the resourceVersion that were
judged as preconditions, so the server refuses it if the object has changed. Only then is the object read and judged
again.

When the guard holds one deletion for a cause that applies to all objects of the same rules, such as a spent budget,
the other objects of those rules are held with it, without asking the guard about each.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from deadhead.base.errors import Gone, Permanent, Transient, retry_on_conflict
from deadhead.kube.objects import POD, Obj, describe_finalizers, is_removed_at_once, proves_gone, terminating
from deadhead.safety.batch import Batch, Candidate
from deadhead.safety.decision import Decision
from deadhead.safety.outlines import outline_of
from deadhead.safety.protection import budget_of
from deadhead.schema.results import Outcome, Result
from workers.deletion import FAILURES_BEFORE_BACKOFF, Judge, in_chunks, map_in_threads
from workers.deletion.reading import ObjectKey, read_together
from workers.deletion.verify import read_again, read_or_report_gone, report_gone
from workers.engine.context import Context
from workers.guard import WriteDenied

DECISION_REUSED_FOR = 1
"""The seconds for which a decision that was made ahead, to take a chunk's permits together, is not made again."""


class _DecisionMadeAhead(NamedTuple):
    decision: Decision
    made_at: float
    """In `time.monotonic` seconds."""


class DeletionAttempt:
    """One run of a delete step over its candidates. `workers.deletion.delete` makes it, and its threads share it."""

    def __init__(
        self,
        ctx: Context[Batch],
        judge: Judge,
        *,
        reread: bool,
        in_order: bool,
        on_denied: Callable[[Candidate, WriteDenied], None],
        on_uninstall: Callable[[Candidate], None],
    ) -> None:
        self.in_order = in_order
        self.leaving: list[Candidate] = []
        """The candidates that are being deleted, and are still there."""
        self.failures: dict[str, Transient] = {}
        """The errors that are worth another attempt, by the candidate's UID."""
        self.holds: dict[str, WriteDenied] = {}
        """The guard's denials of deletions that are still wanted, by the candidate's UID."""

        self._ctx = ctx
        self._judge = judge
        self._reread = reread
        self._on_denied = on_denied
        self._on_uninstall = on_uninstall
        self._max_failures = 1 if in_order else FAILURES_BEFORE_BACKOFF
        self._holds_by_rules: dict[tuple[str, ...], WriteDenied] = {}
        """The denials that hold every object of the same rules, by those rules' names."""
        self._holds_by_owner: dict[tuple[str, str | None], WriteDenied] = {}
        """The denials that hold every object of one owner, by the name of the budget and the owner."""
        self._rules_by_uid: dict[str, tuple[str, ...]] = {}
        """All the rules of each object that has been judged again. A stored candidate has only its first rule."""
        self._decided_ahead: dict[str, _DecisionMadeAhead] = {}
        self._prefetched: dict[ObjectKey, Obj] = {}
        """Whole objects, as they were when the attempt began. A deletion's preconditions notice any later change."""
        self._unconfirmed: list[Candidate] = []
        """The candidates whose deletion was accepted by a reply that does not prove them gone."""

    def run(self, candidates: list[Candidate]) -> list[Candidate]:
        """Try to delete the candidates. Return those that are still to be deleted: the held, failed and untried."""
        # A batch stores only outlines. Judging again and backing up both need the whole objects.
        if not self.in_order and (self._reread or self._ctx.event.spec.backs_up):
            wanted = (candidate.place for candidate in candidates)
            self._prefetched = read_together(self._ctx.cluster, wanted)

        # A permit can be taken ahead only for a verdict that stands, so candidates that are judged again go singly.
        chunks = [[candidate] for candidate in candidates] if self._reread else in_chunks(candidates)
        remaining_by_chunk = map_in_threads(self._try_chunk, chunks, in_order=self.in_order)
        map_in_threads(self._check_if_gone, self._unconfirmed)
        return [candidate for remaining in remaining_by_chunk for candidate in remaining]

    def hold_on(self, candidate: Candidate) -> WriteDenied | None:
        """Return the denial that holds the candidate: its own, or that of another of the same rules or owner."""
        return (
            self.holds.get(candidate.uid)
            or self._holds_by_rules.get(candidate.verdict.rule_names)
            or self._holds_by_owner.get((budget_of(candidate.obj), candidate.verdict.owner))
        )

    def whole_object_of(self, candidate: Candidate) -> Obj | None:
        """Return all of a candidate that was not tried, if the attempt has read that."""
        return self._prefetched.get(candidate.place)

    @property
    def _has_failed_too_often(self) -> bool:
        return len(self.failures) >= self._max_failures

    def _try_chunk(self, chunk: list[Candidate]) -> list[Candidate]:
        """Try to delete a few candidates, with their permits taken together. Return those still to be deleted."""
        waits_for_an_earlier_one = self.in_order and self.holds
        if waits_for_an_earlier_one or all(map(self.hold_on, chunk)) or self._has_failed_too_often:
            return chunk

        expected_deletions = []
        if len(chunk) > 1:
            expected_deletions = [
                (self._decide_ahead(candidate), self._prefetched.get(candidate.place)) for candidate in chunk
            ]
        remaining = []
        with self._ctx.guard.expecting_to_delete(self._ctx.cluster, expected_deletions):
            for candidate in chunk:
                if self._has_failed_too_often or not self._try_to_settle(candidate):
                    remaining.append(candidate)
        return remaining

    def _decide_ahead(self, candidate: Candidate) -> Decision:
        decision = self._ctx.decide(candidate.obj, candidate.verdict, whole=self._prefetched.get(candidate.place))
        self._decided_ahead[candidate.uid] = _DecisionMadeAhead(decision, time.monotonic())
        return decision

    def _decide(self, candidate: Candidate, whole_obj: Obj | None) -> Decision:
        """Return the decision that was made ahead if it is fresh and the object was not read again, or a new one."""
        ahead = self._decided_ahead.pop(candidate.uid, None)
        if ahead and ahead.decision.obj is candidate.obj and time.monotonic() - ahead.made_at < DECISION_REUSED_FOR:
            return ahead.decision
        return self._ctx.decide(candidate.obj, candidate.verdict, whole=whole_obj)

    def _try_to_settle(self, candidate: Candidate) -> bool:
        """Try to delete one candidate. Return False if it must be tried again, because it is held or has failed."""
        try:
            retry_on_conflict(partial(self._delete, candidate))
        except WriteDenied as denial:
            if denial.is_a_hold:
                self._note_hold(candidate, denial)
                return False
            self._report_final_denial(candidate, denial)
        except (Permanent, Transient) as error:
            self._report_failure(candidate, error)
        return candidate.uid not in self.failures

    def _note_hold(self, candidate: Candidate, denial: WriteDenied) -> None:
        self.holds[candidate.uid] = denial
        if denial.holds_this_owner_only:
            self._holds_by_owner[budget_of(candidate.obj), denial.result.owner] = denial
        elif not denial.holds_this_object_only:
            rules = self._rules_by_uid.get(candidate.uid, candidate.verdict.rule_names)
            self._holds_by_rules[rules] = denial

    def _report_final_denial(self, candidate: Candidate, denial: WriteDenied) -> None:
        """Report a candidate that the guard will not delete, as in a dry run or because it is protected."""
        self._ctx.findings.add(denial.result)
        if denial.result.outcome is Outcome.STUCK and not denial.in_dry_run:
            # It is terminating and may not be forced. The verify step follows it, and forces it when that is safe.
            self.leaving.append(replace(candidate, verdict=replace(candidate.verdict, force=False)))
        else:
            self._ctx.record_denial(candidate.obj, denial.result, denial, kept_by_job=False)
            self._on_denied(candidate, denial)

    def _report_failure(self, candidate: Candidate, error: Permanent | Transient) -> None:
        result = self._ctx.result(candidate.obj, Outcome.FAILED, str(error), candidate.verdict)
        self._ctx.findings.add(result)
        self._ctx.recorder.refused(candidate.obj, result, for_good=isinstance(error, Permanent))
        if isinstance(error, Transient):
            self.failures[candidate.uid] = error

    def _delete(self, candidate: Candidate, has_changed: bool) -> None:
        """Delete one candidate through the guard. `has_changed` says that the last try has met a conflict."""
        ctx = self._ctx
        whole_obj = self._prefetched.pop(candidate.place, None)
        if has_changed or self._reread:
            judged = self._judge_again(candidate, whole_obj or read_again(ctx, candidate))
            if isinstance(judged, Result):
                ctx.findings.add(judged)
                return
            candidate = judged
            whole_obj = candidate.obj
            self._rules_by_uid[candidate.uid] = candidate.verdict.rule_names
            # An object that is terminating needs no second DELETE, unless that is to force it. The exception is a pod
            # that should have gone at once: a server that died half-way through its deletion must be asked again.
            if terminating(whole_obj) and not candidate.verdict.force and not _leaves_at_once(candidate, whole_obj):
                self._handle_accepted(candidate, whole_obj)
                return

        decision = self._decide(candidate, whole_obj)
        if decision.uninstalls:
            ctx.guard.check(ctx.cluster, decision)
            self._on_uninstall(candidate)
            return
        try:
            reply = ctx.guard.delete(ctx.cluster, candidate.resource, decision, whole=whole_obj)
        except Gone:
            ctx.findings.add(self._result_for_missing(candidate, Outcome.GONE, "it no longer exists"))
            return
        self._handle_accepted(candidate, reply)

    def _judge_again(self, candidate: Candidate, obj: Obj | None) -> Candidate | Result:
        """Judge the object that now has the candidate's name. Return a new candidate, or a result if there is none."""
        ctx = self._ctx
        if obj is None:
            return self._result_for_missing(candidate, Outcome.GONE, "it no longer exists")
        uid = obj["metadata"]["uid"]
        if uid != candidate.uid:
            return self._result_for_missing(candidate, Outcome.REPLACED, f"another object, {uid}, has its name now")

        verdict = self._judge(candidate.resource, obj)
        if verdict and verdict.delete:
            return ctx.candidate(candidate.resource, obj, verdict)
        if terminating(obj):
            # It is on its way out, perhaps by an earlier attempt. It is followed under its old verdict, and not forced.
            return Candidate(candidate.resource, obj, replace(candidate.verdict, force=False, read_at=math.inf))
        if verdict:
            result, _ = ctx.record_staying(obj, verdict)
            return result
        ctx.recorder.judged(obj, None)
        return ctx.result(obj, Outcome.KEPT, "it has changed, and no rule is about it now")

    def _result_for_missing(self, candidate: Candidate, outcome: Outcome, reason: str) -> Result:
        """Make the result for a candidate that no longer exists. It counts as deleted if an earlier attempt did it."""
        if self._ctx.guard.was_deleted_by_an_earlier_attempt(candidate.uid):
            return self._ctx.result(candidate.obj, Outcome.DELETED, candidate.verdict.reason, candidate.verdict)
        verdict = None if outcome is Outcome.REPLACED else candidate.verdict
        return self._ctx.result(candidate.obj, outcome, reason, verdict)

    def _handle_accepted(self, candidate: Candidate, reply: Obj) -> None:
        """Report the candidate as deleted if the server's reply proves it gone. Otherwise have it looked up."""
        # From here on the candidate is kept until the step ends, and a batch of whole objects could be very large.
        candidate = replace(candidate, obj=outline_of(candidate.obj))
        if proves_gone(reply, candidate.uid) or _leaves_at_once(candidate, reply):
            report_gone(self._ctx, candidate)
        elif self.in_order:
            self._check_if_gone(candidate)
        else:  # It is looked up at the end, so that no other deletion waits for that.
            self._unconfirmed.append(candidate)

    def _check_if_gone(self, candidate: Candidate) -> None:
        """Look up a candidate whose deletion was accepted, and report it as deleted or as leaving."""
        ctx = self._ctx
        try:
            obj = read_or_report_gone(ctx, candidate)
        except (Transient, Permanent):
            obj = candidate.obj  # It counts as still there, and the verify step looks again.
        if obj:
            dependents = ctx.guard.dependents.get(candidate.uid, {})
            self.leaving.append(replace(candidate, deleted_at=ctx.now(), dependents=dependents))
            ctx.report(
                obj, Outcome.DELETING, f"{candidate.verdict.reason}; {describe_finalizers(obj)}", candidate.verdict
            )


def _leaves_at_once(candidate: Candidate, obj: Obj) -> bool:
    """Tell whether `obj` shows a pod that the server removes within the DELETE itself. `obj` may be a Status."""
    return str(candidate.resource) == str(POD) and "metadata" in obj and is_removed_at_once(obj)
