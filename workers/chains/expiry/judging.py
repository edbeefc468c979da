"""Judges objects for the steps of object.expire, and gives those that stay their due time."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import orjson

from deadhead.base.errors import NotServed
from deadhead.base.times import HOUR
from deadhead.features.contract import View
from deadhead.features.expiry import scopes
from deadhead.fleet.clocks import WARNINGS, clock_name
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Obj, Resource, cache_key
from deadhead.safety.batch import Address, Batch
from deadhead.safety.protection import REJECTED_RULE, is_a_protection
from deadhead.safety.scope import Scope
from deadhead.schema.fields import BATCH_SIZE
from deadhead.schema.policy.expiry import ExpireParams
from deadhead.schema.results import Outcome, Result, Verdict
from workers.engine.context import Context
from workers.engine.step import Step

KEPT_RECHECK = HOUR


class Expiring(Batch):
    second_look: float | None = None


class Look:
    """One step's look at objects. It passes on those that stay, a batch at a time: to the due times, and to `warn`."""

    def __init__(self, ctx: Context[Expiring], warn: Step[Expiring], sweeping: bool, deleting: bool) -> None:
        """For `deleting`, what the rules read of other objects is renewed as often as any other evidence."""
        self._warn = warn
        self._readings = ctx.decider.readings(ctx.cluster) if deleting else None
        self._ctx, self.clocks, self._lock = ctx, ctx.clocks(sweeping), threading.RLock()
        self._discovery: Discovery | None = None
        self._scopes: list[Scope] = []
        self._times: dict[str, float] = {}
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
        ctx = self._ctx
        result, due = ctx.stays(obj, verdict)
        ctx.outlook.note(result, obj)
        if ctx.job.reports or ctx.event.name:
            ctx.findings.add(
                result.model_copy(update={"reason": f"{result.reason}; a warning is due"}) if verdict.warn else result
            )
        if verdict.trial:
            ctx.guard.note_dry_run(ctx.cluster, ctx.decide(obj, verdict.trial))
        with self._lock:
            if verdict.warn and not self.in_dry_run(verdict):
                self._unwarned.append(Address.of(obj))
            # Where no warning can be given, its time of expiry is still worth a look.
            if verdict.promised_for and verdict.promised_for > ctx.now():
                due = verdict.promised_for
            if due:
                self.look_again(obj, due)

    def stays_after_all(self, resource: Resource, obj: Obj, result: Result, due: float | None) -> None:
        """Give a next look to an object that its rule would take, and that the evidence keeps or blocks.

        No watch shows when what covers it or goes with it changes. Its warning and its approval lapse if it is
        protected.
        """
        ctx = self._ctx
        if result.outcome is Outcome.BLOCKED:
            due = ctx.now() + ctx.guard.notices.note_blocked(result, announce=False)
        elif result.outcome is Outcome.KEPT and result.rule != REJECTED_RULE:
            if is_a_protection(result.rule):
                self.clocks.stop(clock_name(WARNINGS, resource), cache_key(obj))
                ctx.lapses.note(obj, None)
            due = min(due or math.inf, ctx.now() + KEPT_RECHECK)
        else:
            return
        with self._lock:
            self.look_again(obj, due)

    def look_again(self, obj: Obj, due: float) -> None:
        self._times[orjson.dumps(list(Address.of(obj))).decode()] = due + self._ctx.lag()
        if len(self._times) == BATCH_SIZE:
            self.flush()

    def flush(self) -> None:
        ctx, times, unwarned = self._ctx, self._times, self._unwarned
        self._times, self._unwarned = {}, []
        self.clocks.flush()
        if times and not ctx.event.dry_run:
            ctx.children.due_times(scopes.due_event(ctx.job.cluster)).enter(times, ctx.job.policy)
        if unwarned:
            ctx.children.start_batch(self._warn, Batch(addresses=unwarned))


@contextmanager
def looking(
    ctx: Context[Expiring], warn: Step[Expiring], sweeping: bool = False, deleting: bool = False
) -> Iterator[Look]:
    look = Look(ctx, warn, sweeping, deleting)
    try:
        yield look
    finally:
        look.flush()
