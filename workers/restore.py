"""object.restore: makes objects again from their backups, and never overwrites one."""

from contextlib import suppress

from deadhead.actions import RestoreParams
from deadhead.errors import Conflict, Gone, NotServed, Permanent, Transient
from deadhead.guard import Withheld
from deadhead.kube.objects import CRD, NAMESPACE, Obj
from deadhead.outcomes import Outcome, Verdict
from deadhead.protection import KEEP_UNTIL
from deadhead.times import DAY, format_time
from workers.chain import Chain, Next, Rest, step
from workers.run import Run

REPRIEVE = DAY
"""An expired object is still expired when it is back, and would go again at once."""


@step("object.restore", attempts=8, backoff="1s")
def restore(run: Run) -> Next:
    done = run.data.setdefault("done", [])
    backups = {}
    for uid in run.params(RestoreParams).backups:
        backup = run.ledger.shelves.backups.get(uid)
        if backup and backup["cluster"] == run.job.cluster:
            backups[uid] = backup
        else:
            run.findings.errors.append(f"there is no backup of {uid} from cluster {run.job.cluster}")
    holders_first = sorted(backups, key=lambda uid: backups[uid]["manifest"]["kind"] not in (NAMESPACE.kind, CRD.kind))
    for uid in holders_first:
        if uid not in done:
            manifest = backups[uid]["manifest"]
            try:
                run.report(manifest, *_recreate(run, uid, backups[uid]))
            except Withheld as stop:
                if stop.result.outcome is Outcome.HELD:
                    raise
                run.findings.add(stop.result)
            except Conflict:
                run.report(manifest, Outcome.KEPT, "an object of that name exists, and is left as it is")
            except (Permanent, Gone) as error:
                if isinstance(error, NotServed) and run.job.attempts < 3 and not run.guard.dry_run:
                    raise Transient(str(error)) from None  # Its CRD may have been restored a moment ago.
                run.report(manifest, Outcome.FAILED, str(error))
            done.append(uid)
    return Rest()


Chain("object.restore", restore)


def _recreate(run: Run, uid: str, backup: Obj) -> tuple[Outcome, str]:
    manifest, reason = backup["manifest"], f"restored from the backup of {uid}"
    metadata, resource = manifest["metadata"], run.cluster.resource(manifest["apiVersion"], manifest["kind"])
    if run.cluster.get(resource, metadata.get("namespace"), metadata["name"], metadata_only=True):
        raise Conflict("it exists")
    if backup["action"] == "object.expire":
        until = format_time(run.now() + REPRIEVE)
        metadata["annotations"] = metadata.get("annotations", {}) | {KEEP_UNTIL: until}
        reason += f"; annotated {KEEP_UNTIL} {until}, so change its expiry before then"
    why = Verdict(False, "restore", reason)
    live: Obj | None = run.guard.create(run.cluster, resource, manifest, why)
    # Its fields go back to those who managed them, or their next apply would conflict with us.
    for _ in range(5):
        with suppress(Conflict):
            if live and backup["managedFields"]:
                run.guard.patch(
                    run.cluster, resource, live, {"metadata": {"managedFields": backup["managedFields"]}}, why
                )
            break
        live = run.cluster.get(resource, metadata.get("namespace"), metadata["name"])
    return Outcome.DONE, reason
