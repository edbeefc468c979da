"""object.restore: makes objects again from their backups, and never overwrites one."""

from functools import partial

from pydantic import Field

from deadhead.base.errors import Conflict, Gone, NotServed, Permanent, Transient, retry_on_conflict
from deadhead.base.times import DAY, format_time
from deadhead.fleet.protection import KEEP_UNTIL
from deadhead.kube.objects import CRD, NAMESPACE, Obj
from deadhead.schema.actions import RestoreParams
from deadhead.schema.fields import StepData
from deadhead.schema.results import Outcome, Verdict
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.step import Done, Next, step
from workers.guard import WriteDenied

REPRIEVE = DAY
"""An expired object is still expired when it is back, and would go again at once."""
_EXISTS = Outcome.KEPT, "an object of that name exists, and is left as it is"


class Restoring(StepData):
    done: list[str] = Field(default=[])


@step("object.restore", Restoring)
def restore(ctx: Context[Restoring]) -> Next:
    backups = {}
    for uid in ctx.params(RestoreParams).backups:
        backup = ctx.blobs.backups.get(uid)
        if backup and backup["cluster"] == ctx.job.cluster:
            backups[uid] = backup
        else:
            ctx.findings.errors.append(f"there is no backup of {uid} from cluster {ctx.job.cluster}")
    holders_first = sorted(backups, key=lambda uid: backups[uid]["manifest"]["kind"] not in (NAMESPACE.kind, CRD.kind))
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
            if isinstance(error, NotServed) and ctx.job.attempts < 3 and not ctx.guard.dry_run:
                raise Transient(str(error)) from None  # Its CRD may have been restored a moment ago.
            ctx.report(manifest, Outcome.FAILED, str(error))
        ctx.data.done.append(uid)
    return Done()


RESTORE = Chain("object.restore", restore)


def _recreate(ctx: Context[Restoring], uid: str, backup: Obj) -> tuple[Outcome, str]:
    manifest, reason = backup["manifest"], f"restored from the backup of {uid}"
    metadata, resource = manifest["metadata"], ctx.cluster.resource(manifest["apiVersion"], manifest["kind"])
    read = partial(ctx.cluster.get, resource, metadata.get("namespace"), metadata["name"], metadata_only=True)
    if read():
        return _EXISTS
    if backup["action"] == "object.expire":
        until = format_time(ctx.now() + REPRIEVE)
        metadata["annotations"] = metadata.get("annotations", {}) | {KEEP_UNTIL: until}
        reason += f"; annotated {KEEP_UNTIL} {until}, so change its expiry before then"
    why = Verdict(False, "restore", reason)
    created = ctx.guard.create(ctx.cluster, resource, manifest, why)

    def hand_back(has_changed: bool) -> None:
        """Its fields go back to those who managed them, or their next apply would conflict with us."""
        if backup["managedFields"] and (live := read() if has_changed else created):
            ctx.guard.patch(ctx.cluster, resource, live, {"metadata": {"managedFields": backup["managedFields"]}}, why)

    retry_on_conflict(hand_back)
    return Outcome.DONE, reason
