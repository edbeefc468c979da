"""Judges objects for the steps of object.expire, and records those that stay."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pydantic import Field

from deadhead.base.errors import NotServed
from deadhead.features.contract import ClusterView
from deadhead.features.expiry import scopes
from deadhead.features.expiry.early import EarlyRequest
from deadhead.fleet.clocks import WARNINGS
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Obj, Resource
from deadhead.safety.batch import Address, Batch
from deadhead.safety.decision import Decision
from deadhead.safety.proposal import Stage
from deadhead.safety.protection import REJECTED_RULE, is_a_protection
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.results import Verdict
from workers.engine.context import Context
from workers.engine.recorder import KEPT_RECHECK
from workers.engine.step import Step


class ExpiryBatch(Batch):
    """What the steps of `object.expire` leave for each other."""

    second_look: float | None = None
    """When the batch's unused claims are judged for the second time, if `expire.delete` is waiting for that."""
    begun: list[str] = Field(default=[])
    """In an uninstall: the UIDs of the Helm releases whose deletion is on record."""
    removed: list[str] = Field(default=[])
    """In an uninstall: the UIDs of the objects and records whose deletion has been accepted."""
    uid_was_added: bool = False
    """In an uninstall: whether the UID in the job's event comes from Deadhead's own read, and not from the sender."""


class StepJudge:
    """Judges objects for one step, records those that stay, and starts batches of `expire.warn` for their warnings.

    `step_judge` makes it, and the threads of a batch share it.
    """

    def __init__(self, ctx: Context[ExpiryBatch], warn_step: Step[ExpiryBatch], *, deleting: bool) -> None:
        """Start with no scopes. With `deleting`, what the rules read is renewed as often as any other evidence."""
        self._ctx = ctx
        self._warn_step = warn_step
        self._readings = ctx.decider.readings(ctx.cluster) if deleting else None
        self.clocks = ctx.recorder.clocks
        # The lock guards the three fields below.
        self._lock = threading.RLock()
        self._discovery: Discovery | None = None
        self._scopes: list[Scope] = []
        self._to_warn: list[Address] = []

    def scope_of(self, api_version: str, kind: str) -> Scope | None:
        """Find the scope of a kind. Return None if the kind is not served, or if no TTL or rule covers it."""
        ctx = self._ctx
        try:
            group = ctx.cluster.resource(api_version, kind).group
        except NotServed:  # Its CRD has gone, or serves another version, which the watcher then sweeps.
            return None
        with self._lock:
            # New scopes would read everything anew, the search for unused objects included. So they are made only when
            # the cluster's kinds have changed.
            discovery = ctx.cluster.discovery()
            if discovery != self._discovery:
                view = ClusterView(ctx.snapshot, ctx.job.cluster, discovery, self.clocks)
                self._scopes = scopes.scopes(view, early=early_request(ctx), readings=self._readings)
            self._discovery = discovery
            for scope in self._scopes:
                if scope.resource.group == group and scope.resource.kind == kind:
                    return scope
            return None

    def judge_again(self, resource: Resource, obj: Obj) -> Verdict | None:
        """Judge a candidate just before its deletion, and record it if it turns out that it must wait."""
        scope = self.scope_of(resource.api_version, resource.kind)
        verdict = self._ctx.judge(scope, obj) if scope else None
        # A verdict that deletes has a due time only if its warning must come first. A dry run gives no warning, and
        # goes on to show the deletion.
        if verdict and verdict.due and not (verdict.delete and self.in_dry_run(verdict)):
            verdict = replace(verdict, delete=False)
            self.keep(obj, verdict)
        return verdict

    def in_dry_run(self, verdict: Verdict) -> bool:
        return self._ctx.guard.in_dry_run(self._ctx.cluster, verdict)

    def keep(self, obj: Obj, verdict: Verdict) -> None:
        """Record an object whose time has not come, and have it warned if that is due."""
        ctx = self._ctx
        # If the evidence kept the object at an earlier look, its record must not go back to showing a deletion time.
        record = ctx.recorder.get(obj) if verdict.deadline else None
        if record and record.inspect:
            verdict = self.overruling_verdict(obj, self.decide_ahead(obj, verdict)) or verdict

        result, _ = ctx.record_staying(obj, verdict)
        if ctx.job.reports or ctx.event.name:
            if verdict.warn_now:
                result = result.model_copy(update={"reason": f"{result.reason}; a warning is due"})
            ctx.findings.add(result)
        if verdict.dry_run_verdict:
            ctx.guard.note_dry_run(ctx.cluster, ctx.decide(obj, verdict.dry_run_verdict))
        if verdict.warn_now and not self.in_dry_run(verdict):
            with self._lock:
                self._to_warn.append(Address.of(obj))
                if len(self._to_warn) == BATCH_SIZE:
                    self.start_warnings()

    def decide_ahead(self, obj: Obj, verdict: Verdict) -> Decision:
        """Read the evidence about an object ahead of its time, and decide as if the object were due."""
        return self._ctx.decide(obj, replace(verdict, delete=True), Stage.WARN)

    def overruling_verdict(self, obj: Obj, decision: Decision) -> Verdict | None:
        """Return the verdict by which the evidence protects or blocks the object, or None if it does neither.

        A protected object also loses its warning and its approval here.
        """
        verdict = decision.verdict
        if verdict.delete or not (is_a_protection(verdict.rule) or verdict.blocker):
            return None
        self.void_if_protected(obj, verdict.rule)
        # No watch shows when the evidence changes, so the object gets another look in any case.
        due = min(verdict.due or math.inf, self._ctx.now() + KEPT_RECHECK)
        return replace(verdict, due=due)

    def void_if_protected(self, obj: Obj, rule: str | None) -> None:
        """Let an object's warning and approval lapse, if `rule` is a protection other than a person's rejection."""
        if is_a_protection(rule) and rule != REJECTED_RULE:
            self.clocks.stop(WARNINGS, obj)
            self._ctx.recorder.rescued(obj)

    def start_warnings(self) -> None:
        """Start a batch of `expire.warn` for the objects whose warning has been found due so far."""
        addresses = self._to_warn
        self._to_warn = []
        if addresses:
            self._ctx.recorder.flush()  # The batch must find the clocks that this step has started.
            self._ctx.children.start_batch(self._warn_step, Batch(addresses=addresses))


def early_request(ctx: Context[ExpiryBatch]) -> EarlyRequest | None:
    """Return the job's request to delete its object now, if its event has `params.now`."""
    if not ctx.params(ExpireParams).now:
        return None
    names_a_uid = bool(ctx.event.uid) and not ctx.data.uid_was_added
    return EarlyRequest(sent_at=ctx.job.origin.at - ctx.lag(), names_a_uid=names_a_uid)


@contextmanager
def step_judge(
    ctx: Context[ExpiryBatch], warn_step: Step[ExpiryBatch], *, deleting: bool = False
) -> Iterator[StepJudge]:
    """Provide a step with its judge, and start the remaining warnings when the step ends, even by an error."""
    judge = StepJudge(ctx, warn_step, deleting=deleting)
    try:
        yield judge
    finally:
        judge.start_warnings()
