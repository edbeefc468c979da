"""The chain of `object.restore`: recreates deleted objects from their backups, and never overwrites an object.

The backup of a Namespace or a CRD also holds the objects that went with it, and those are recreated too.
"""

import re
from functools import partial

from pydantic import Field

from deadhead.base.errors import Conflict, Gone, NotServed, Permanent, Transient, retry_on_conflict
from deadhead.base.text import counted
from deadhead.base.times import DAY, format_time
from deadhead.kube.objects import CRD, NAMESPACE, POD, RBAC_GROUP, Obj, describe, terminating, type_of
from deadhead.operations.restore import MANIFEST_DETAIL
from deadhead.safety.backups import SECRET_NOTICE, keep_from_rerunning
from deadhead.safety.marks import KEEP_UNTIL
from deadhead.schema.actions import RestoreParams
from deadhead.schema.fields import StepData
from deadhead.schema.results import Outcome, Verdict
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Done, Next
from workers.engine.step import ends_if_denied, step
from workers.guard import WriteDenied

KEEP_RESTORED_FOR = DAY
"""The seconds for which a restored object is kept if it had expired. It is still expired, and would go again."""
RETRIES_FOR_PREREQUISITES = 3
"""How often the step is retried if an object is refused because its CRD or its namespace may not be ready yet."""

_RANK_BY_KIND = {NAMESPACE.kind: 0, CRD.kind: 0, POD.kind: 2, "RoleBinding": 2, "ClusterRoleBinding": 2}
"""Objects are recreated in the order of these ranks.

What holds other objects comes first. A pod is refused until its service account is there, and a binding until its role
is, so those come last.
"""
_DEFAULT_RANK = 1
_ESCALATION = re.compile(r"attempting to grant RBAC permissions not currently held|must have cluster-admin privileges")
"""Matches the API server's refusal of a role or a binding that grants more than its creator holds."""
_ALREADY_EXISTS = "an object of that name exists, and is left as it is"


class RestoreData(StepData):
    """What one attempt at a restore leaves for the next."""

    done: list[str] = Field(default=[])
    """The former UIDs of the objects that have their result, and that a retry passes over."""


@step("object.restore", RestoreData)
@ends_if_denied
def restore(ctx: Context[RestoreData]) -> Next:
    """Recreate the objects whose backups the event names, and report a result for each."""
    backups = _load_backups(ctx)
    for uid in sorted(backups, key=lambda uid: _rank(backups[uid])):
        if uid not in ctx.data.done:
            _restore_one(ctx, uid, backups[uid])
            ctx.data.done.append(uid)
    return Done()


RESTORE = Chain("object.restore", restore)


def _load_backups(ctx: Context[RestoreData]) -> dict[str, Obj]:
    """Return the named backups and their contents, by former UID. Report those that are not from the job's cluster."""
    backups = {}
    for uid in ctx.params(RestoreParams).backups:
        backup = ctx.blobs.backups.get(uid)
        if not backup or backup["cluster"] != ctx.job.cluster:
            ctx.findings.errors.append(f"there is no backup of {uid} from cluster {ctx.job.cluster}")
        elif "identity" in backup and not ctx.cluster.has_fingerprint(backup["identity"]):
            problem = f"the backup of {uid} is from another cluster than the one that is named {ctx.job.cluster} now"
            ctx.findings.errors.append(f"{problem}: check the kubeconfig's context")
        else:
            backups[uid] = backup
            for contained_uid, contained_backup in backup.get("contents", {}).items():
                backups[contained_uid] = {"action": backup["action"]} | contained_backup
    return backups


def _rank(backup: Obj) -> int:
    return _RANK_BY_KIND.get(backup["manifest"]["kind"], _DEFAULT_RANK)


def _restore_one(ctx: Context[RestoreData], uid: str, backup: Obj) -> None:
    """Recreate one object, and report how that went. Raise an error only if the whole step must wait or be retried."""
    manifest = backup["manifest"]
    try:
        outcome, reason = _recreate(ctx, uid, backup)
        ctx.report(manifest, outcome, reason)
    except WriteDenied as denial:
        if denial.result.outcome is Outcome.HELD:
            raise
        ctx.findings.add(denial.result)
    except Conflict:
        ctx.report(manifest, Outcome.KEPT, _ALREADY_EXISTS)
    except (Permanent, Gone) as error:
        # The object's CRD or namespace may have been restored a moment ago, and not be ready for use yet.
        may_be_too_early = isinstance(error, NotServed) or manifest["kind"] == POD.kind
        if may_be_too_early and ctx.job.progress.attempts < RETRIES_FOR_PREREQUISITES and not ctx.guard.dry_run:
            raise Transient(str(error)) from None
        ctx.report(manifest, Outcome.FAILED, _explain_refusal(ctx, manifest, error))


def _recreate(ctx: Context[RestoreData], uid: str, backup: Obj) -> tuple[Outcome, str]:
    """Create the object from its backup unless its name is taken. Return the outcome and the reason to report."""
    manifest = backup["manifest"]
    metadata = manifest["metadata"]
    resource = ctx.cluster.resource(manifest["apiVersion"], manifest["kind"])
    read_live = partial(ctx.cluster.get, resource, metadata.get("namespace"), metadata["name"], metadata_only=True)
    if existing := read_live():
        if terminating(existing):
            return Outcome.FAILED, "it is still being deleted: try again once it has gone"
        return Outcome.KEPT, _ALREADY_EXISTS

    # Adjust the manifest, and say in the reason how the object differs from the one that was deleted.
    reason = f"restored from the backup of {uid}"
    if lost_secrets := backup.get("secrets"):
        reason += f", with what it held but {counted(lost_secrets, 'Secret')} ({SECRET_NOTICE})"
    if held_back := keep_from_rerunning(backup):
        reason += f"; {held_back}"
    if backup["action"] == "object.expire":
        until = format_time(ctx.now() + KEEP_RESTORED_FOR)
        metadata["annotations"] = metadata.get("annotations", {}) | {KEEP_UNTIL: until}
        reason += f"; annotated {KEEP_UNTIL} {until}, so change its expiry before then"

    verdict = Verdict(delete=False, rule="restore", reason=reason)
    created = ctx.guard.create(ctx.cluster, resource, manifest, verdict)

    def restore_managed_fields(has_changed: bool) -> None:
        """Give the fields back to their former managers, whose next apply would otherwise conflict with Deadhead."""
        if not backup["managedFields"]:
            return
        live = read_live() if has_changed else created
        if live:
            changes = {"metadata": {"managedFields": backup["managedFields"]}}
            ctx.guard.patch(ctx.cluster, resource, live, changes, verdict)

    try:
        retry_on_conflict(restore_managed_fields)
    except (Permanent, Transient, WriteDenied) as error:
        # The object is back, so a retry of the step would only find its name taken.
        reason += f"; its fields could not be handed back to their managers: {error}"
    return Outcome.DONE, reason


def _explain_refusal(ctx: Context[RestoreData], manifest: Obj, error: Permanent | Gone) -> str:
    """Say why an object did not come back. Hand over its manifest if only a person with more rights can apply it."""
    verb = _missing_rbac_verb(manifest, error)
    if verb is None:
        return str(error)
    ctx.findings.details[f"{MANIFEST_DETAIL}{describe(manifest)}"] = manifest
    return (
        f"{describe(manifest)} grants rights that Deadhead's account does not hold, and that account has no `{verb}`: "
        f"apply the manifest that `deadhead restore` prints yourself ({error})"
    )


def _missing_rbac_verb(manifest: Obj, error: Permanent | Gone) -> str | None:
    """Return `escalate` or `bind` if the lack of that verb is why the server refused a role or a binding."""
    group, kind = type_of(manifest)
    if group != RBAC_GROUP:
        return None
    if kind in ("Role", "ClusterRole"):
        return "escalate" if _ESCALATION.search(str(error)) else None
    # Without `bind`, the server looks up the role to compare its rights, and answers 404 if the role was refused too.
    role_is_missing = error.status == 404 and f'{RBAC_GROUP} "{manifest["roleRef"]["name"]}"' in str(error)
    return "bind" if role_is_missing or _ESCALATION.search(str(error)) else None
