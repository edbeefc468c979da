"""Runs the delete hooks of one Helm release, as `helm uninstall` does.

The hooks of an event run one after another. Each object is created, and a Kubernetes Job or a pod is waited for until
it has succeeded. A hook's delete policy says when its object is removed again.

No step remembers how far the hooks have come, because a job can be lost or start again. The cluster shows it: each
object that is created here bears an annotation that names the release, and the release's record is annotated once all
hooks of the event have succeeded. So a hook is not run twice because a worker has died.
"""

from contextlib import suppress
from copy import deepcopy
from enum import Enum, auto
from functools import partial

from deadhead.base.errors import Conflict, Gone, Permanent
from deadhead.base.times import MINUTE, format_duration
from deadhead.features.expiry import scopes
from deadhead.features.expiry.idle.deploys import JOB, created_at
from deadhead.fleet.redaction import redact_refusal
from deadhead.kube.helm.decoding import BEFORE_HOOK_CREATION, POST_DELETE, Hook
from deadhead.kube.helm.reading import reread_release
from deadhead.kube.helm.releases import HOOK, RELEASE, RELEASE_NAME, belongs_to
from deadhead.kube.mark_keys import HOOK_OF, HOOKS_DONE
from deadhead.kube.objects import (
    POD,
    Obj,
    Resource,
    annotations,
    cache_key,
    condition,
    describe,
    dig,
    is_a,
    terminating,
)
from deadhead.safety.decision import DecisionState
from deadhead.safety.evidence import Uninstall
from deadhead.schema.results import Verdict
from workers.chains.expiry.judging import ExpiryBatch
from workers.engine.context import Context
from workers.guard import Uninstaller

SHORTEST_TTL = 10 * MINUTE
"""A hook's Job stays at least this many seconds after it has finished, so that no poll can miss how it ended."""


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
            right = {"verb": "create", "group": resource.group, "resource": resource.plural}
            if not cluster.allows(right | {"namespace": self._namespace}):
                raise Permanent(f"Deadhead's account may not create its {hook}: grant `create` on {resource}", 403)
            # These may need an account or a role that an earlier hook is yet to create.
            if resource.kind in (POD.kind, "RoleBinding"):
                continue
            manifest = self._manifest_of(hook)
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

        if annotations(release).get(HOOKS_DONE) not in (self._event, POST_DELETE):
            for position, hook in enumerate(self._hooks):
                if waiting_for := self._run(hook, earlier_hooks=self._hooks[:position]):
                    return waiting_for
            done = Verdict(delete=False, rule=self._verdict.rule, reason=f"its {self._event} hooks have succeeded")
            changes = {"metadata": {"annotations": {HOOKS_DONE: self._event}}}
            self._ctx.guard.patch(self._ctx.cluster, RELEASE, release, changes, done)
        self._delete_by_policy(self._hooks, "hook-succeeded")
        return ""

    def _run(self, hook: Hook, earlier_hooks: list[Hook]) -> str:
        """Start a hook unless it has been started. Return what must be waited for, or "" if it has succeeded."""
        live = self._read(hook)
        if live and not terminating(live) and not self._is_ours(live):
            self._make_room(hook, live)
            live = self._read(hook)
        if live and terminating(live):
            return f"an earlier {describe(live)} to go"
        live = live or self._uninstaller.create_hook(self._uninstall, self._resource_of(hook), self._manifest_of(hook))

        progress = _progress_of(live)
        if progress is _Progress.SUCCEEDED:
            return ""
        if progress is _Progress.FAILED:
            self._delete_by_policy([hook], "hook-failed")
            self._delete_by_policy(earlier_hooks, "hook-succeeded")
            raise Permanent(
                f"its {hook} has failed. It runs again once its object is gone, unless the rule skips hooks"
            )
        time_limit = scopes.stuck_after(self._ctx.policy)
        if self._ctx.now() - created_at(live) > time_limit:
            raise Permanent(f"its {hook} has not finished within {format_duration(time_limit)}, and is looked at again")
        return f"the {hook}"

    def _make_room(self, hook: Hook, existing: Obj) -> None:
        """Delete the object that has a hook's name, if an earlier run of a hook has left it and the policy says so."""
        ctx = self._ctx
        is_another_releases = RELEASE_NAME in annotations(existing) and not belongs_to(self._release, existing)
        if BEFORE_HOOK_CREATION not in hook.delete_policies or HOOK not in annotations(existing) or is_another_releases:
            raise Permanent(f"its {hook} cannot be created, because another object has that name")

        reason = f"it is in the way of a hook of {describe(self._release)}"
        decision = ctx.decide(existing, Verdict(delete=True, rule="helm.hook", reason=reason))
        if decision.state not in (DecisionState.ALLOWED, DecisionState.AWAITING_SCHEDULE):
            raise Permanent(f"its {hook} cannot be created, because the last one stays: {decision.verdict.reason}")
        with suppress(Gone):
            ctx.guard.delete(ctx.cluster, self._resource_of(hook), decision, whole=existing)

    def _delete_by_policy(self, hooks: list[Hook], policy: str) -> None:
        for hook in reversed(hooks):
            live = self._read(hook) if policy in hook.delete_policies else None
            if live and self._is_ours(live) and not terminating(live):
                with suppress(Gone):
                    self._uninstaller.delete_hook(self._uninstall, self._resource_of(hook), live)

    def _manifest_of(self, hook: Hook) -> Obj:
        manifest = deepcopy(hook.manifest)
        metadata = manifest["metadata"]
        metadata["namespace"] = self._namespace
        metadata["annotations"] = {HOOK: hook.event} | annotations(manifest) | {HOOK_OF: self._mark}
        ttl = dig(manifest, "spec", "ttlSecondsAfterFinished")
        if is_a(JOB, manifest) and isinstance(ttl, int):
            manifest["spec"]["ttlSecondsAfterFinished"] = max(ttl, int(SHORTEST_TTL))
        return manifest

    @property
    def _mark(self) -> str:
        return f"{cache_key(self._release)} {self._event}"

    def _is_ours(self, live: Obj) -> bool:
        return annotations(live).get(HOOK_OF) == self._mark

    def _read(self, hook: Hook) -> Obj | None:
        return self._ctx.cluster.find(self._resource_of(hook), self._namespace, hook.manifest["metadata"]["name"])

    def _resource_of(self, hook: Hook) -> Resource:
        return self._ctx.cluster.resource(hook.manifest["apiVersion"], hook.manifest["kind"])


def _progress_of(live: Obj) -> _Progress:
    """Tell how a hook's object stands. Any kind but a Kubernetes Job or a pod has succeeded by being there."""
    if is_a(JOB, live):
        has_succeeded = dig(condition(live, "Complete"), "status") == "True"
        has_failed = dig(condition(live, "Failed"), "status") == "True"
    elif is_a(POD, live):
        has_succeeded = dig(live, "status", "phase") == "Succeeded"
        has_failed = dig(live, "status", "phase") == "Failed"
    else:
        return _Progress.SUCCEEDED
    if has_failed:
        return _Progress.FAILED
    return _Progress.SUCCEEDED if has_succeeded else _Progress.RUNNING
