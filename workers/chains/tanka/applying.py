"""Applies an environment's objects in order, each with a result of its own."""

from concurrent.futures import ThreadPoolExecutor

from deadhead.base.errors import Conflict, DeadheadError, Gone, InvalidInput, NotServed, Permanent, Transient
from deadhead.base.text import counted
from deadhead.base.times import MINUTE, format_duration
from deadhead.features.tanka.desired import Desired, Wanted
from deadhead.features.tanka.diff import diff
from deadhead.features.tanka.ownership import MANAGER, taken_over
from deadhead.kube.objects import CRD, Obj, condition, describe, describe_finalizers, terminating
from deadhead.schema.results import Outcome, Verdict
from workers.chains.tanka.desired_states import Progress, options
from workers.deletion import FAILURES_BEFORE_BACKOFF, THREADS
from workers.engine.context import Context
from workers.engine.step import Continue, Done, Next, RequeueAfter
from workers.guard import WriteDenied

CRD_PATIENCE = MINUTE
FORCE_HINT = "--force takes the fields over"

_DESIRED = Verdict(False, "tanka.apply", "it is in the environment's manifests")
_TAKEOVER = Verdict(False, "tanka.takeover", f"what kubectl applied client-side now belongs to {MANAGER}")


def unapplied(ctx: Context[Progress], desired: Desired) -> dict[int, Wanted]:
    done = set(ctx.data.applied)
    return {position: wanted for position, wanted in enumerate(desired.objects) if position not in done}


def apply_all(ctx: Context[Progress], desired: Desired) -> Next:
    force, data = options(ctx).force, ctx.data
    errors: list[Transient] = []
    refused, data.refused = set(data.refused), []
    for position, wanted in unapplied(ctx, desired).items():
        if position in refused or len(errors) >= FAILURES_BEFORE_BACKOFF:
            continue
        try:
            if _apply(ctx, wanted, force):
                data.applied.append(position)
            elif errors:
                break
            else:
                data.refused = sorted(refused)
                return RequeueAfter()
        except WriteDenied as denial:
            for each in unapplied(ctx, desired).values():
                ctx.report(each.manifest, Outcome.HELD, str(denial))
            return Done(ctx.result(wanted.manifest, Outcome.HELD, str(denial)))
        except (Permanent, InvalidInput) as error:
            ctx.report(wanted.manifest, Outcome.FAILED, str(error))
            refused.add(position)
        except (Transient, Conflict, Gone) as error:
            ctx.report(wanted.manifest, Outcome.FAILED, str(error))
            errors.append(Transient(f"{describe(wanted.manifest)}: {error}", getattr(error, "retry_after", 0)))
    data.waiting_since = 0
    if errors:
        raise errors[0]
    if refused:
        raise Permanent(_shortfall(ctx, len(refused), desired))
    return Continue()


def preview(ctx: Context[Progress], desired: Desired) -> Next:
    """The dry run of `apply_all`: it only reads. The diff goes into the details."""

    def read(wanted: Wanted) -> Obj | DeadheadError | None:
        try:
            return None if wanted.awaits_its_crd else wanted.read(ctx.cluster)
        except (Permanent, InvalidInput) as error:
            return error

    with ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(read, desired.objects))
    force, diffs, failures = options(ctx).force, [], 0
    for manifest, live in zip((each.manifest for each in desired.objects), found, strict=True):
        if isinstance(live, DeadheadError):
            ctx.report(manifest, Outcome.FAILED, str(live))
            failures += 1
            continue
        change = diff(manifest, live)
        if change.lines:
            diffs.append({"object": describe(manifest), "lines": change.lines})
        theirs = "; ".join(f'"{manager}" ({", ".join(paths)})' for manager, paths in change.conflicts.items())
        if theirs and not force:
            ctx.report(live or manifest, Outcome.FAILED, f"dry run: would conflict with {theirs}; {FORCE_HINT}")
            failures += 1
        else:
            verb = "would create" if live is None else "would configure" if change.lines else "unchanged"
            taken = f", taking over from {theirs}" if theirs else ""
            ctx.report(live or manifest, Outcome.DONE, f"dry run: {verb}{taken}")
    ctx.findings.details |= {"diff": diffs, "asOf": ctx.job.number}
    if failures:
        ctx.findings.errors.append(f"dry run: {_shortfall(ctx, failures, desired)}")
    return Done() if failures else Continue()


def _shortfall(ctx: Context[Progress], failures: int, desired: Desired) -> str:
    consequence = ", so nothing is pruned" if options(ctx).prune else ""
    return f"{failures:,} of {counted(len(desired.objects), 'object')} cannot be applied{consequence}"


def _apply(ctx: Context[Progress], wanted: Wanted, force: bool) -> bool:
    """False if its CRD is applied, and the server needs a moment to serve it."""
    try:
        resource, live = wanted.resource, wanted.read(ctx.cluster, metadata_only=True)
    except NotServed:
        if not wanted.definition:
            raise
        _require_progress(ctx, wanted.definition, wanted.manifest)
        return False
    if live and terminating(live):
        raise Transient(f"it is being deleted, and can be made again once it is gone; {describe_finalizers(live)}")
    if live and (entries := taken_over(live)):
        ctx.guard.patch(ctx.cluster, resource, live, {"metadata": {"managedFields": entries}}, _TAKEOVER)
    try:
        applied = ctx.guard.apply(ctx.cluster, resource, wanted.manifest, _DESIRED, MANAGER, force)
    except (Conflict, Gone, Transient) as error:
        raise _classed(error, wanted.manifest) from None
    ctx.data.created += live is None
    same = live and applied["metadata"].get("resourceVersion") == live["metadata"].get("resourceVersion")
    ctx.report(applied, Outcome.DONE, "created" if live is None else "unchanged" if same else "configured")
    return True


def _classed(error: DeadheadError, manifest: Obj) -> DeadheadError:
    """Three refusals of an apply are final, though their status says otherwise."""
    if isinstance(error, Gone):
        return Permanent(f"namespace {manifest['metadata'].get('namespace')} does not exist")
    if isinstance(error, Conflict) and "Apply failed with" in str(error):
        return Permanent(f"{' '.join(str(error).split())}; {FORCE_HINT}")
    if isinstance(error, Conflict) and "resourceVersion" in manifest["metadata"]:
        return Permanent(f"{error}; take metadata.resourceVersion out of the manifest")
    return Permanent(str(error)) if "failed to create typed patch object" in str(error) else error


def _require_progress(ctx: Context[Progress], definition: Obj, manifest: Obj) -> None:
    name, version = definition["metadata"]["name"], manifest["apiVersion"].rpartition("/")[2]
    live = ctx.cluster.get(CRD, None, name)
    if live is None or not any(each["name"] == version and each["served"] for each in live["spec"]["versions"]):
        raise Permanent(f"{manifest['kind']} is not served in {manifest['apiVersion']}: see {describe(definition)}")
    if (names := condition(live, "NamesAccepted")) and names["status"] == "False":
        raise Permanent(f"{describe(definition)} is not established: {names.get('message')}")
    ctx.data.waiting_since = ctx.data.waiting_since or ctx.now()
    if ctx.now() - ctx.data.waiting_since > CRD_PATIENCE:
        raise Permanent(f"{describe(definition)} is not served after {format_duration(CRD_PATIENCE)}")
