"""object.restore: makes objects again from their backups, and never overwrites one."""

import re
from functools import partial

from pydantic import Field

from deadhead.base.errors import Conflict, Gone, NotServed, Permanent, Transient, retry_on_conflict
from deadhead.base.text import counted
from deadhead.base.times import DAY, format_time
from deadhead.kube.objects import CRD, NAMESPACE, POD, RBAC_GROUP, Obj, describe, terminating, type_of
from deadhead.operations.restore import MANIFEST_DETAIL
from deadhead.safety.backups import SECRET_NOTICE, hold_back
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
"""An expired object is still expired when it is back, and would go again at once."""
_ORDER = {NAMESPACE.kind: 0, CRD.kind: 0, POD.kind: 2, "RoleBinding": 2, "ClusterRoleBinding": 2}
"""A pod is refused until its account is there, and a binding until its role is."""
_ESCALATION = re.compile(r"attempting to grant RBAC permissions not currently held|must have cluster-admin privileges")
_EXISTS = Outcome.KEPT, "an object of that name exists, and is left as it is"


class Restoring(StepData):
    done: list[str] = Field(default=[])


@step("object.restore", Restoring)
@ends_if_denied
def restore(ctx: Context[Restoring]) -> Next:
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
            backups |= {
                inner: {"action": backup["action"]} | each for inner, each in backup.get("contents", {}).items()
            }
    holders_first = sorted(backups, key=lambda uid: _ORDER.get(backups[uid]["manifest"]["kind"], 1))
    for uid in (each for each in holders_first if each not in ctx.data.done):
        manifest = backups[uid]["manifest"]
        try:
            ctx.report(manifest, *_recreate(ctx, uid, backups[uid]))
        except WriteDenied as denial:
            if denial.result.outcome is Outcome.HELD:
                raise
            ctx.findings.add(denial.result)
        except Conflict:
            ctx.report(manifest, *_EXISTS)
        except (Permanent, Gone) as error:
            if (
                (isinstance(error, NotServed) or manifest["kind"] == POD.kind)
                and ctx.job.progress.attempts < 3
                and not ctx.guard.dry_run
            ):
                raise Transient(str(error)) from None  # Its CRD or namespace may have been restored a moment ago.
            ctx.report(manifest, Outcome.FAILED, _explain_refusal(ctx, manifest, error))
        ctx.data.done.append(uid)
    return Done()


RESTORE = Chain("object.restore", restore)


def _explain_refusal(ctx: Context[Restoring], manifest: Obj, error: Permanent | Gone) -> str:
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
    # Without `bind`, the server looks up the role to compare its rights, and answers 404 if that was refused too.
    role_is_missing = error.status == 404 and f'{RBAC_GROUP} "{manifest["roleRef"]["name"]}"' in str(error)
    return "bind" if role_is_missing or _ESCALATION.search(str(error)) else None


def _recreate(ctx: Context[Restoring], uid: str, backup: Obj) -> tuple[Outcome, str]:
    manifest, reason = backup["manifest"], f"restored from the backup of {uid}"
    metadata, resource = manifest["metadata"], ctx.cluster.resource(manifest["apiVersion"], manifest["kind"])
    read = partial(ctx.cluster.get, resource, metadata.get("namespace"), metadata["name"], metadata_only=True)
    if live := read():
        return (
            (Outcome.FAILED, "it is still being deleted: try again once it has gone") if terminating(live) else _EXISTS
        )
    if lost := backup.get("secrets"):
        reason += f", with what it held but {counted(lost, 'Secret')} ({SECRET_NOTICE})"
    if held_back := hold_back(backup):
        reason += f"; {held_back}"
    if backup["action"] == "object.expire":
        until = format_time(ctx.now() + KEEP_RESTORED_FOR)
        metadata["annotations"] = metadata.get("annotations", {}) | {KEEP_UNTIL: until}
        reason += f"; annotated {KEEP_UNTIL} {until}, so change its expiry before then"
    why = Verdict(False, "restore", reason)
    created = ctx.guard.create(ctx.cluster, resource, manifest, why)

    def hand_back(has_changed: bool) -> None:
        """Its fields go back to those who managed them, or their next apply would conflict with us."""
        if backup["managedFields"] and (live := read() if has_changed else created):
            ctx.guard.patch(ctx.cluster, resource, live, {"metadata": {"managedFields": backup["managedFields"]}}, why)

    try:
        retry_on_conflict(hand_back)
    except (Permanent, Transient, WriteDenied) as error:  # It is back, and a repeat would leave it as it is.
        reason += f"; its fields could not be handed back to their managers: {error}"
    return Outcome.DONE, reason
