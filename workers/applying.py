"""Applies an environment's objects in order, each with a result of its own.

`run.data["applied"]` holds the positions of those that are done, so a later attempt goes on with the rest.
"""

from concurrent.futures import ThreadPoolExecutor

from deadhead.errors import Conflict, DeadheadError, Gone, InvalidInput, NotServed, Permanent, Transient
from deadhead.guard import Withheld
from deadhead.kube.objects import CRD, Obj, condition, describe, describe_finalizers, terminating
from deadhead.ledger.job import State
from deadhead.outcomes import Outcome, Verdict
from deadhead.tanka.desired import Desired, Wanted
from deadhead.tanka.diff import diff
from deadhead.tanka.ownership import MANAGER, taken_over
from deadhead.text import counted
from deadhead.times import MINUTE, format_duration
from workers.chain import Next, Poll, Rest
from workers.desired_states import options
from workers.removal import FAILURES_BEFORE_BACKOFF, THREADS
from workers.run import Run

CRD_PATIENCE = MINUTE
FORCE_HINT = "--force takes the fields over"

_DESIRED = Verdict(False, "tanka.apply", "it is in the environment's manifests")
_TAKEOVER = Verdict(False, "tanka.takeover", f"what kubectl applied client-side now belongs to {MANAGER}")


class _NotYetDefined(Exception):
    """The object's CRD is applied, and the server needs a moment to serve it."""


def unapplied(run: Run, desired: Desired) -> dict[int, Wanted]:
    done = set(run.data.get("applied", ()))
    return {position: wanted for position, wanted in enumerate(desired.objects) if position not in done}


def apply_all(run: Run, desired: Desired) -> Next | None:
    """None once every object is applied."""
    force = options(run).force
    errors: list[Transient] = []
    refused = set(run.data.pop("refused", ()))  # Not tried again while we only wait for a CRD.
    for position, wanted in unapplied(run, desired).items():
        if position in refused or len(errors) >= FAILURES_BEFORE_BACKOFF:
            continue
        try:
            applied, change = _apply(run, wanted, force)
            run.report(applied, Outcome.DONE, change)
            run.data.setdefault("applied", []).append(position)
        except Withheld as stop:
            for each in unapplied(run, desired).values():
                run.report(each.manifest, Outcome.HELD, stop.result.reason)
            return Rest(State.HELD)
        except _NotYetDefined:
            if errors:
                break
            run.data["refused"] = sorted(refused)
            return Poll()
        except (Permanent, InvalidInput) as error:
            run.report(wanted.manifest, Outcome.FAILED, str(error))
            refused.add(position)
        except (Transient, Conflict, Gone) as error:
            run.report(wanted.manifest, Outcome.FAILED, str(error))
            errors.append(Transient(f"{describe(wanted.manifest)}: {error}", getattr(error, "retry_after", 0)))
    run.data.pop("waitingSince", None)
    if errors:
        raise errors[0]
    if refused:
        raise Permanent(_shortfall(run, len(refused), desired))
    return None


def preview(run: Run, desired: Desired) -> Next | None:
    """The dry run of `apply_all`: it only reads. The diff goes into the details."""

    def read(wanted: Wanted) -> Obj | DeadheadError | None:
        try:
            return None if wanted.awaits_its_crd else wanted.read(run.cluster)
        except (Permanent, InvalidInput) as error:
            return error

    with ThreadPoolExecutor(THREADS) as pool:
        found = list(pool.map(read, desired.objects))
    force, diffs, failures = options(run).force, [], 0
    for manifest, live in zip((each.manifest for each in desired.objects), found, strict=True):
        if isinstance(live, DeadheadError):
            run.report(manifest, Outcome.FAILED, str(live))
            failures += 1
            continue
        change = diff(manifest, live)
        if change.lines:
            diffs.append({"object": describe(manifest), "lines": change.lines})
        theirs = "; ".join(f'"{manager}" ({", ".join(paths)})' for manager, paths in change.conflicts.items())
        if theirs and not force:
            run.report(live or manifest, Outcome.FAILED, f"dry run: would conflict with {theirs}; {FORCE_HINT}")
            failures += 1
        else:
            verb = "would create" if live is None else "would configure" if change.lines else "unchanged"
            taken = f", taking over from {theirs}" if theirs else ""
            run.report(live or manifest, Outcome.DONE, f"dry run: {verb}{taken}")
    run.findings.details |= {"diff": diffs, "asOf": run.job.number}
    if failures:
        run.findings.errors.append(f"dry run: {_shortfall(run, failures, desired)}")
    return Rest() if failures else None


def _shortfall(run: Run, failures: int, desired: Desired) -> str:
    consequence = ", so nothing is pruned" if options(run).prune else ""
    return f"{failures:,} of {counted(len(desired.objects), 'object')} cannot be applied{consequence}"


def _apply(run: Run, wanted: Wanted, force: bool) -> tuple[Obj, str]:
    """The object as it is now, and what has happened to it."""
    try:
        resource, live = wanted.resource, wanted.read(run.cluster, metadata_only=True)
    except NotServed:
        if wanted.definition:
            raise _wait_for(run, wanted.definition, wanted.manifest) from None
        raise
    if live and terminating(live):
        raise Transient(f"it is being deleted, and can be made again once it is gone; {describe_finalizers(live)}")
    if live and (entries := taken_over(live)):
        run.guard.patch(run.cluster, resource, live, {"metadata": {"managedFields": entries}}, _TAKEOVER)
    try:
        applied = run.guard.apply(run.cluster, resource, wanted.manifest, _DESIRED, MANAGER, force)
    except (Conflict, Gone, Transient) as error:
        raise _classed(error, wanted.manifest) from None
    if live is None:
        run.data["created"] = run.data.get("created", 0) + 1
        return applied, "created"
    same = applied["metadata"].get("resourceVersion") == live["metadata"].get("resourceVersion")
    return applied, "unchanged" if same else "configured"


def _classed(error: DeadheadError, manifest: Obj) -> DeadheadError:
    """Three refusals of an apply are final, though their status says otherwise."""
    if isinstance(error, Gone):
        return Permanent(f"namespace {manifest['metadata'].get('namespace')} does not exist")
    if isinstance(error, Conflict) and "Apply failed with" in str(error):
        return Permanent(f"{' '.join(str(error).split())}; {FORCE_HINT}")
    if isinstance(error, Conflict) and "resourceVersion" in manifest["metadata"]:
        return Permanent(f"{error}; take metadata.resourceVersion out of the manifest")
    return Permanent(str(error)) if "failed to create typed patch object" in str(error) else error


def _wait_for(run: Run, definition: Obj, manifest: Obj) -> Exception:
    name, version = definition["metadata"]["name"], manifest["apiVersion"].rpartition("/")[2]
    live = run.cluster.get(CRD, None, name)
    if live is None or not any(each["name"] == version and each["served"] for each in live["spec"]["versions"]):
        return Permanent(f"{manifest['kind']} is not served in {manifest['apiVersion']}: see {describe(definition)}")
    if (names := condition(live, "NamesAccepted")) and names["status"] == "False":
        return Permanent(f"{describe(definition)} is not established: {names.get('message')}")
    if run.now() - run.data.setdefault("waitingSince", run.now()) > CRD_PATIENCE:
        return Permanent(f"{describe(definition)} is not served after {format_duration(CRD_PATIENCE)}")
    return _NotYetDefined()
