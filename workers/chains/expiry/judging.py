"""Judges objects for the steps of object.expire, and records those that stay."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from deadhead.base.errors import NotServed
from deadhead.features.contract import View
from deadhead.features.expiry import scopes
from deadhead.fleet.clocks import WARNINGS
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Obj, Resource
from deadhead.safety.batch import Address, Batch
from deadhead.safety.decision import Decision, Stage
from deadhead.safety.protection import REJECTED_RULE, is_a_protection
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.results import Verdict
from workers.engine.context import Context
from workers.engine.recorder import KEPT_RECHECK
from workers.engine.step import Step


class Expiring(Batch):
    second_look: float | None = None


class Look:
    """One step's look at objects. It records those that stay, and passes those that need a warning on to `warn`."""

    def __init__(self, ctx: Context[Expiring], warn: Step[Expiring], deleting: bool) -> None:
        """For `deleting`, what the rules read of other objects is renewed as often as any other evidence."""
        self._warn = warn
        self._readings = ctx.decider.readings(ctx.cluster) if deleting else None
        self._ctx, self.clocks, self._lock = ctx, ctx.recorder.clocks, threading.RLock()
        self._discovery: Discovery | None = None
        self._scopes: list[Scope] = []
        self._unwarned: list[Address] = []

    def scope_of(self, api_version: str, kind: str) -> Scope | None:
        ctx = self._ctx
        try:
            group = ctx.cluster.resource(api_version, kind).group
        except NotServed:  # Its CRD has gone, or serves another version, which the watcher then sweeps.
            return None
        with self._lock:
            # New scopes would read everything anew, the search for unused objects included.
            if (discovery := ctx.cluster.discovery()) != self._discovery:
                view = View(ctx.snapshot, ctx.job.cluster, discovery, self.clocks)
                self._scopes = scopes.scopes(view, ctx.params(ExpireParams).now, self._readings)
            self._discovery = discovery
            return next(
                (each for each in self._scopes if (each.resource.group, each.resource.kind) == (group, kind)), None
            )

    def judge_again(self, resource: Resource, obj: Obj) -> Verdict | None:
        scope = self.scope_of(resource.api_version, resource.kind)
        verdict = self._ctx.judge(scope, obj) if scope else None
        if verdict and verdict.due and not (verdict.delete and self.in_dry_run(verdict)):
            self.keep(obj, verdict := replace(verdict, delete=False))
        return verdict

    def in_dry_run(self, verdict: Verdict) -> bool:
        return self._ctx.guard.in_dry_run(self._ctx.cluster, verdict)

    def keep(self, obj: Obj, verdict: Verdict) -> None:
        """Record an object whose time has not come, and have it warned if that is due."""
        ctx = self._ctx
        record = ctx.recorder.get(obj) if verdict.deadline else None
        if record and record.inspect:
            verdict = self.unless_it_would_stay(obj, verdict)[0]
        result, _ = ctx.stays(obj, verdict)
        if ctx.job.reports or ctx.event.name:
            ctx.findings.add(
                result.model_copy(update={"reason": f"{result.reason}; a warning is due"}) if verdict.warn else result
            )
        if verdict.trial:
            ctx.guard.note_dry_run(ctx.cluster, ctx.decide(obj, verdict.trial))
        if verdict.warn and not self.in_dry_run(verdict):
            with self._lock:
                self._unwarned.append(Address.of(obj))
                if len(self._unwarned) == BATCH_SIZE:
                    self.flush()

    def unless_it_would_stay(self, obj: Obj, verdict: Verdict) -> tuple[Verdict, Decision]:
        """Read the evidence about an object ahead of its time. Return what keeps or blocks it, or else `verdict`."""
        ctx = self._ctx
        decision = ctx.decide(obj, replace(verdict, delete=True), Stage.WARN)
        if decision.verdict.delete or not (is_a_protection(decision.verdict.rule) or decision.verdict.blocker):
            return verdict, decision
        self.void_if_protected(obj, decision.verdict.rule)
        due = min(decision.verdict.due or math.inf, ctx.now() + KEPT_RECHECK)
        return replace(decision.verdict, due=due), decision

    def void_if_protected(self, obj: Obj, rule: str | None) -> None:
        """Let the warning and the approval lapse of an object that its rule would take, and that the evidence keeps."""
        if is_a_protection(rule) and rule != REJECTED_RULE:
            self.clocks.stop(WARNINGS, obj)
            self._ctx.recorder.rescued(obj)

    def flush(self) -> None:
        unwarned, self._unwarned = self._unwarned, []
        if unwarned:
            self._ctx.recorder.flush()  # The batch must find the clocks that this step has started.
            self._ctx.children.start_batch(self._warn, Batch(addresses=unwarned))


@contextmanager
def looking(ctx: Context[Expiring], warn: Step[Expiring], deleting: bool = False) -> Iterator[Look]:
    look = Look(ctx, warn, deleting)
    try:
        yield look
    finally:
        look.flush()
