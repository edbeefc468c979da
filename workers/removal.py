"""Deletes a list of objects through the guard and sees them gone. Every chain that deletes in bulk ends here.

`run.data["doomed"]` holds what is still to be deleted, and `run.data["leaving"]` what was accepted and is still there.
"""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from deadhead import backups
from deadhead.errors import Conflict, DeadheadError, Gone, NotServed, Permanent, Transient
from deadhead.gardener.pods import leaving_now
from deadhead.guard import Withheld
from deadhead.kube.objects import CRD, POD, Obj, Resource, annotations, describe, describe_finalizers, terminating
from deadhead.ledger.job import State
from deadhead.outcomes import Outcome, Verdict
from deadhead.protection import KEEP, KEEP_UNTIL
from deadhead.times import format_duration
from workers.chain import STUCK_RECHECK, Next, Poll, Proceed, Rest
from workers.run import Run

THREADS = 4
HANDFUL = 10
REREADS = 5
FAILURES_BEFORE_BACKOFF = 8

Item = TypeVar("Item")
Left = TypeVar("Left")

Judge = Callable[[Resource, Obj], Verdict | None]
"""Decides again about an object that was read again, whole. None means that no rule is about it."""


@dataclass(frozen=True)
class Doomed:
    resource: Resource
    obj: Obj
    why: Verdict
    deleted_at: float = 0

    def stored(self) -> Obj:
        """Just enough to delete it: the preconditions make sure that the rest is as it was judged."""
        resource, metadata = self.resource, self.obj["metadata"]
        slim = {name: metadata[name] for name in ("namespace", "name", "uid", "resourceVersion") if name in metadata}
        if marks := {name: value for name, value in annotations(self.obj).items() if name in (KEEP, KEEP_UNTIL)}:
            slim["annotations"] = marks
        address = [resource.api_version, resource.kind, resource.plural, resource.namespaced]
        why = {name: getattr(self.why, name) for name in ("delete", "rule", "reason", "due", "force")}
        return {"resource": address, "metadata": slim, "why": why, "deletedAt": self.deleted_at}

    @staticmethod
    def load(stored: Obj) -> "Doomed":
        resource = Resource(*stored["resource"])
        obj = {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": stored["metadata"]}
        return Doomed(resource, obj, Verdict(**stored["why"]), stored["deletedAt"])


def remove(run: Run, judge: Judge, *, in_order: bool = False, reread: bool = False) -> Next:
    """Works through the doomed. Each is judged again if it has changed, or with `reread`."""
    doomed = [Doomed.load(each) for each in run.data.get("doomed", ())]
    # A verdict is good for one attempt, and only under the policy that gave it.
    outdated = run.data.pop("judgedUnder", None) != run.policy.digest
    removal = _Removal(run, judge, reread or outdated, in_order)
    size = HANDFUL if len(doomed) > THREADS * HANDFUL and not removal.reread else 1
    handfuls = [doomed[first : first + size] for first in range(0, len(doomed), size)]
    left = [each for handful in each_of(removal.attempt, handfuls, in_order) for each in handful]
    each_of(removal.look_for, removal.unconfirmed)
    # What failed goes last, so that it cannot keep the others from being tried.
    untried = [each for each in left if in_order or each not in removal.failed]
    run.data["doomed"] = [each.stored() for each in untried + [each for each in left if each not in untried]]
    leaving = [*run.data.get("leaving", ()), *(each.stored() for each in removal.leaving)]
    run.data["leaving"] = list({each["metadata"]["uid"]: each for each in leaving}.values())
    if removal.held:
        for each in left:
            run.report(each.obj, Outcome.HELD, removal.held)
        return Rest(State.HELD)
    if removal.errors:
        raise removal.errors[0]
    return Proceed() if run.data["leaving"] else Rest()


def await_gone(run: Run, patience: float, escalate: Judge | None = None) -> Next:
    """Polls the leaving until they are gone or `patience` has run out. `escalate` may order a forced deletion."""
    stuck = []
    own_job = run.job.step == run.job.start

    def look(doomed: Doomed) -> Doomed | None:
        obj = _read(run, doomed)
        if obj is None or obj["metadata"]["uid"] != doomed.obj["metadata"]["uid"]:
            _seen_gone(run, doomed)
            return None
        why = escalate(doomed.resource, obj) if escalate and not doomed.why.force else None
        if why and why.force:
            run.guard.delete(run.cluster, doomed.resource, obj, why)
            return replace(doomed, why=why)
        waited = run.now() - doomed.deleted_at
        # Force leaves only finalizers in the way, and they have had their time.
        if doomed.why.force or (waited > patience and not (why and why.due)):
            reason = f"{doomed.why.reason}; not gone after {format_duration(waited)}; {describe_finalizers(obj)}"
            run.report(obj, Outcome.STUCK, reason)
            stuck.append((doomed, run.result(obj, Outcome.STUCK, reason)))
            return doomed if own_job else None
        run.report(obj, Outcome.DELETING, f"{doomed.why.reason}; {describe_finalizers(obj)}")
        return doomed

    left = each_of(look, [Doomed.load(each) for each in run.data.get("leaving", ())])
    run.data["leaving"] = [each.stored() for each in left]
    for doomed, result in stuck:
        if own_job:
            return Rest(State.STUCK, run.now() + min(max((run.now() - doomed.deleted_at) / 2, 5), STUCK_RECHECK))
        run.follow_up({"leaving": [doomed.stored()]}, result)
    return Poll() if left else Proceed()


class _Removal:
    def __init__(self, run: Run, judge: Judge, reread: bool, in_order: bool) -> None:
        self.run, self.judge, self.reread = run, judge, reread
        self.in_order = in_order
        self.tolerance = 1 if in_order else FAILURES_BEFORE_BACKOFF
        self.unconfirmed: list[Doomed] = []
        self.leaving: list[Doomed] = []
        self.failed: list[Doomed] = []
        self.errors: list[DeadheadError] = []
        self.held = ""

    def attempt(self, handful: list[Doomed]) -> list[Doomed]:
        """Returns those that are still to be deleted."""
        if self.held or len(self.errors) >= self.tolerance:
            return handful
        expected = [(each.obj, each.why) for each in handful] if len(handful) > 1 else []
        with self.run.guard.expecting(self.run.cluster, expected):
            return [each for each in handful if self._attempt(each)]

    def _attempt(self, doomed: Doomed) -> Doomed | None:
        if len(self.errors) >= self.tolerance:
            return doomed
        try:
            self._delete(doomed)
        except Withheld as stop:
            if stop.result.outcome is Outcome.HELD:
                self.held = stop.result.reason
                return doomed
            self.run.findings.add(stop.result)
        except Permanent as error:
            self.run.report(doomed.obj, Outcome.FAILED, str(error))
        except Transient as error:
            self.run.report(doomed.obj, Outcome.FAILED, str(error))
            self.failed.append(doomed)
            self.errors.append(error)
            return doomed
        return None

    def _delete(self, doomed: Doomed) -> None:
        run = self.run
        for attempt in range(REREADS):
            if attempt or self.reread:
                doomed = self._judged_again(doomed)
                # A server that died half-way through a pod's deletion finishes it only if it is asked again.
                if terminating(doomed.obj) and not doomed.why.force and not _pod_leaving_now(doomed, doomed.obj):
                    return self._accepted(doomed, doomed.obj)
            try:
                reply = run.guard.delete(run.cluster, doomed.resource, doomed.obj, doomed.why)
            except Conflict:
                continue
            except Gone:
                return run.report(doomed.obj, Outcome.GONE, "it no longer exists")
            return self._accepted(doomed, reply)
        raise Transient(f"{describe(doomed.obj)} keeps changing")

    def _judged_again(self, doomed: Doomed) -> Doomed:
        run, obj = self.run, _read(self.run, doomed)
        if obj is None:
            raise Withheld(run.result(doomed.obj, Outcome.GONE, "it no longer exists"))
        if (uid := obj["metadata"]["uid"]) != doomed.obj["metadata"]["uid"]:
            raise Withheld(run.result(doomed.obj, Outcome.REPLACED, f"another object, {uid}, has its name now"))
        why = self.judge(doomed.resource, obj)
        if why and why.delete:
            return Doomed(doomed.resource, obj, why)
        if terminating(obj):
            return Doomed(doomed.resource, obj, replace(doomed.why, force=False))
        raise run.keep(obj, why or Verdict(False, "", "it has changed, and no rule is about it now"))

    def _accepted(self, doomed: Doomed, reply: Obj) -> None:
        """Accepted is not gone. Only a pod's reply can prove it; anything else is looked up."""
        if _pod_leaving_now(doomed, reply):
            _seen_gone(self.run, doomed)
        elif self.in_order:
            self.look_for(doomed)
        else:  # Later, so that no deletion waits for it.
            self.unconfirmed.append(doomed)

    def look_for(self, doomed: Doomed) -> None:
        run = self.run
        try:
            obj = _read(run, doomed)
        except (Transient, Permanent):
            obj = doomed.obj
        if obj is None or obj["metadata"]["uid"] != doomed.obj["metadata"]["uid"]:
            return _seen_gone(run, doomed)
        self.leaving.append(replace(doomed, deleted_at=run.now()))
        return run.report(obj, Outcome.DELETING, f"{doomed.why.reason}; {describe_finalizers(obj)}")


def _pod_leaving_now(doomed: Doomed, obj: Obj) -> bool:
    return str(doomed.resource) == str(POD) and "metadata" in obj and leaving_now(obj)


def _seen_gone(run: Run, doomed: Doomed) -> None:
    notice = f" ({backups.SECRET_NOTICE})" if backups.is_secret(doomed.obj) else ""
    run.report(doomed.obj, Outcome.DELETED, doomed.why.reason + notice)


def _read(run: Run, doomed: Doomed) -> Obj | None:
    metadata = doomed.obj["metadata"]
    try:
        return run.cluster.get(doomed.resource, metadata.get("namespace"), metadata["name"])
    except NotServed:
        # Objects go with their CRD, and only its absence proves that.
        if "." in doomed.resource.group and run.cluster.get(CRD, None, str(doomed.resource)) is None:
            discovery = run.cluster.discovery(fresh=True)
            if doomed.resource.api_version not in discovery.broken:
                return None
        raise


def each_of(work: Callable[[Item], Left | None], items: list[Item], in_order: bool = False) -> list[Left]:
    """What `work` returns for each item, without the Nones. It runs on a few threads unless `in_order`."""
    if in_order or len(items) < 2:
        return [left for item in items if (left := work(item))]
    context = contextvars.copy_context()  # So that log lines from the threads name their job.
    with ThreadPoolExecutor(THREADS) as pool:
        return [left for left in pool.map(lambda item: context.copy().run(work, item), items) if left]
