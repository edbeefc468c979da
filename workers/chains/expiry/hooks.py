"""Runs the delete hooks of one Helm release, as `helm uninstall` does.

The hooks of an event run one after another. Each object is created, and a Kubernetes Job or a pod is waited for until
it has succeeded. A hook's delete policy says when its object is removed again.

`hook_marks` says how the cluster shows the hooks' progress, so that none is run twice because a worker has died.

Releases in one namespace may give their hooks the same name. They then take turns, and no hook that is still running is
ever replaced.
"""

from contextlib import suppress
from copy import deepcopy
from enum import Enum, auto
from functools import partial

from deadhead.base.errors import Conflict, Gone, Permanent
from deadhead.base.times import MINUTE, format_duration, parse_time
from deadhead.features.expiry import scopes
from deadhead.fleet.redaction import redact_refusal
from deadhead.kube.helm.decoding import BEFORE_HOOK_CREATION, Hook
from deadhead.kube.helm.reading import reread_release
from deadhead.kube.helm.releases import HOOK, RELEASE, RELEASE_NAME, belongs_to
from deadhead.kube.mark_keys import HOOK_OF, HOOKS_DONE
from deadhead.kube.objects import (
    JOB,
    POD,
    Obj,
    Resource,
    annotations,
    cache_key,
    created_at,
    describe,
    dig,
    is_a,
    terminating,
    true_condition,
)
from deadhead.safety.decision import DecisionState
from deadhead.safety.evidence import Uninstall
from deadhead.schema.results import Verdict
from workers.chains.expiry.hook_marks import SUCCESS_COUNTS_FOR, HookOf, HooksDone, as_annotation
from workers.chains.expiry.judging import ExpiryBatch
from workers.engine.context import Context
from workers.guard import Uninstaller

SHORTEST_TTL = 10 * MINUTE
"""A hook's Job stays at least this many seconds after it has finished, so that no poll can miss how it ended."""


class HookOverdue(Permanent):
    """A hook has been waited for beyond the time limit. It may still succeed, so its job goes on looking."""


class _Progress(Enum):
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()


class HookRunner:
    """Runs one release's hooks for one event. Each step of an uninstall makes one anew, and calls `advance`."""

    def __init__(
        self, ctx: Context[ExpiryBatch], uninstaller: Uninstaller, uninstall: Uninstall, event: str, verdict: Verdict
    ) -> None:
        self._ctx = ctx
        self._uninstaller = uninstaller
        self._uninstall = uninstall
        self._event = event
        self._verdict = verdict
        self._release = uninstall.release
        self._namespace: str = self._release["metadata"]["namespace"]
        self._hooks = [hook for hook in uninstall.installation.hooks if hook.event == event]

    def require_creatable(self) -> None:
        """Raise Permanent if the server would refuse one of the hooks, so that this is known before anything goes."""
        cluster = self._ctx.cluster
        for hook in self._hooks:
            resource = self._resource_of(hook)
            if not cluster.may_create(resource, self._namespace):
                raise Permanent(f"Deadhead's account may not create its {hook}: grant `create` on {resource}", 403)
            # These may need an account or a role that an earlier hook is yet to create.
            if resource.kind in (POD.kind, "RoleBinding"):
                continue
            manifest = self._manifest_of(hook, HookOf.new(self._release, self._event))
            try:
                redact_refusal(partial(cluster.dry_run_create, resource, manifest), manifest, cluster)
            except Conflict:
                continue
            except Permanent as refusal:
                if "quota" not in str(refusal):  # The uninstall itself may make room.
                    raise Permanent(f"its {hook} cannot be created: {refusal}", refusal.status) from None

    def advance(self) -> str:
        """Do all that needs no waiting. Return what must be waited for, or "" once every hook has succeeded.

        Raise Permanent if a hook has failed.
        """
        # The evidence may be older than an earlier step's annotation, so the release is read again.
        release = reread_release(self._ctx.cluster, self._release, metadata_only=True)
        if not release or cache_key(release) != cache_key(self._release):
            raise Conflict(f"{describe(self._release)} has changed")

        now = self._ctx.now()
        object_count = sum(not terminating(obj) for obj in self._uninstall.installation.objects)
        done = HooksDone.on(release)
        if not (done and done.covers(self._event) and done.still_counts(release, object_count, now)):
            mark = HookOf.new(release, self._event)
            for position, hook in enumerate(self._hooks):
                if waiting_for := self._run(hook, mark, earlier_hooks=self._hooks[:position]):
                    return waiting_for
            done = HooksDone(self._event, now, object_count, mark.postponed_until)
            verdict = Verdict(delete=False, rule=self._verdict.rule, reason=f"its {self._event} hooks have succeeded")
            changes = {"metadata": {"annotations": {HOOKS_DONE: as_annotation(done)}}}
            self._ctx.guard.patch(self._ctx.cluster, RELEASE, release, changes, verdict)
        self._delete_by_policy(self._hooks, "hook-succeeded")
        return ""

    def _run(self, hook: Hook, mark: HookOf, earlier_hooks: list[Hook]) -> str:
        """Start a hook unless it has been started. Return what must be waited for, or "" if it has succeeded."""
        live = self._read(hook)
        if live and not terminating(live) and not self._is_this_run(live, mark):
            if self._is_still_in_use(live):
                return self._wait_for(f"an earlier {describe(live)} to end", since=created_at(live))
            self._make_room(hook, live)
            live = self._read(hook)
        if live and terminating(live):
            deleted_at = parse_time(live["metadata"]["deletionTimestamp"]) or 0
            return self._wait_for(f"an earlier {describe(live)} to go", since=deleted_at)
        if live and not self._is_this_run(live, mark):
            raise Conflict(f"{describe(live)} has just been made again")
        if not live:
            live = self._uninstaller.create_hook(
                self._uninstall, self._resource_of(hook), self._manifest_of(hook, mark)
            )

        progress = _progress_of(live)
        if progress is _Progress.SUCCEEDED:
            return ""
        if progress is _Progress.RUNNING:
            return self._wait_for(f"its {hook}", since=created_at(live))
        self._delete_by_policy([hook], "hook-failed")
        self._delete_by_policy(earlier_hooks, "hook-succeeded")
        raise Permanent(f"its {hook} has failed. It runs again once its object is gone, unless the rule skips hooks")

    def _wait_for(self, subject: str, since: float) -> str:
        """Return the words for what is waited for, or raise HookOverdue if that has taken too long."""
        time_limit = scopes.stuck_after(self._ctx.policy)
        if self._ctx.now() - since > time_limit:
            raise HookOverdue(f"it has waited over {format_duration(time_limit)} for {subject}, and goes on waiting")
        return subject

    def _is_this_run(self, live: Obj, mark: HookOf) -> bool:
        """Tell whether the object was created for this very attempt to uninstall the release."""
        succeeded_at = _succeeded_at(live)
        is_stale = succeeded_at and self._ctx.now() - succeeded_at > SUCCESS_COUNTS_FOR
        return HookOf.on(live) == mark and not is_stale

    def _is_still_in_use(self, existing: Obj) -> bool:
        """Tell whether a hook's object is running, or is needed by another release whose hooks are under way."""
        if HOOK in annotations(existing) and _progress_of(existing) is _Progress.RUNNING:
            return True
        mark = HookOf.on(existing)
        if not mark or mark.uid == cache_key(self._release):
            return False
        other = self._ctx.cluster.get(RELEASE, self._namespace, mark.release, metadata_only=True)
        if not other or cache_key(other) != mark.uid:
            return False
        done = HooksDone.on(other)
        is_recent = self._ctx.now() - created_at(existing) < SUCCESS_COUNTS_FOR
        return is_recent and not (done and done.covers(mark.event))

    def _make_room(self, hook: Hook, existing: Obj) -> None:
        """Delete the object that has a hook's name, if an earlier run of a hook has left it and the policy says so."""
        ctx = self._ctx
        resource = self._resource_of(hook)
        may_replace = BEFORE_HOOK_CREATION in hook.delete_policies or self._is_ours(existing)
        is_another_releases = RELEASE_NAME in annotations(existing) and not belongs_to(self._release, existing)
        if not may_replace or HOOK not in annotations(existing) or is_another_releases:
            raise Permanent(f"its {hook} cannot be created, because another object has that name")

        reason = f"it is in the way of a hook of {describe(self._release)}"
        decision = ctx.decide(existing, Verdict(delete=True, rule="helm.hook", reason=reason))
        if decision.state not in (DecisionState.ALLOWED, DecisionState.AWAITING_SCHEDULE):
            raise Permanent(f"its {hook} cannot be created, because the last one stays: {decision.verdict.reason}")
        with suppress(Gone):
            if HookOf.on(existing):  # What Deadhead itself has made needs no backup, and no place in the budget.
                self._uninstaller.delete_hook(self._uninstall, resource, existing)
            else:
                ctx.guard.delete(ctx.cluster, resource, decision, whole=existing)

    def _delete_by_policy(self, hooks: list[Hook], policy: str) -> None:
        for hook in reversed(hooks):
            live = self._read(hook) if policy in hook.delete_policies else None
            if live and self._is_ours(live) and not terminating(live):
                with suppress(Gone):
                    self._uninstaller.delete_hook(self._uninstall, self._resource_of(hook), live)

    def _manifest_of(self, hook: Hook, mark: HookOf) -> Obj:
        manifest = deepcopy(hook.manifest)
        metadata = manifest["metadata"]
        metadata["namespace"] = self._namespace
        metadata["annotations"] = {HOOK: hook.event} | annotations(manifest) | {HOOK_OF: as_annotation(mark)}
        ttl = dig(manifest, "spec", "ttlSecondsAfterFinished")
        if is_a(JOB, manifest) and isinstance(ttl, int):
            manifest["spec"]["ttlSecondsAfterFinished"] = max(ttl, int(SHORTEST_TTL))
        return manifest

    def _is_ours(self, live: Obj) -> bool:
        """Tell whether the object was created for this release and event, in any attempt."""
        mark = HookOf.on(live)
        return bool(mark and mark.uid == cache_key(self._release) and mark.event == self._event)

    def _read(self, hook: Hook) -> Obj | None:
        return self._ctx.cluster.find(self._resource_of(hook), self._namespace, hook.manifest["metadata"]["name"])

    def _resource_of(self, hook: Hook) -> Resource:
        return self._ctx.cluster.resource(hook.manifest["apiVersion"], hook.manifest["kind"])


def _progress_of(live: Obj) -> _Progress:
    """Tell how a hook's object stands. Any kind but a Kubernetes Job or a pod has succeeded by being there."""
    if is_a(JOB, live):
        has_succeeded = bool(true_condition(live, "Complete"))
        has_failed = bool(true_condition(live, "Failed"))
    elif is_a(POD, live):
        has_succeeded = dig(live, "status", "phase") == "Succeeded"
        has_failed = dig(live, "status", "phase") == "Failed"
    else:
        return _Progress.SUCCEEDED
    if has_failed:
        return _Progress.FAILED
    return _Progress.SUCCEEDED if has_succeeded else _Progress.RUNNING


def _succeeded_at(live: Obj) -> float | None:
    """Return when a Kubernetes Job or a pod has succeeded, if it says so."""
    if _progress_of(live) is not _Progress.SUCCEEDED:
        return None
    times = [dig(live, "status", "completionTime")] if is_a(JOB, live) else []
    if is_a(POD, live):
        times = [
            dig(status, "state", "terminated", "finishedAt") for status in live["status"].get("containerStatuses", ())
        ]
    return max(filter(None, map(parse_time, times)), default=None)
