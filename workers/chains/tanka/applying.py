"""Applies an environment's objects in order, each with a result of its own."""

from dataclasses import replace
from functools import partial

from deadhead.base.errors import DeadheadError, InvalidInput, NotServed, Permanent, Transient, retry_on_conflict
from deadhead.base.text import counted
from deadhead.base.times import MINUTE, format_duration
from deadhead.features.tanka.desired import Desired, Wanted
from deadhead.features.tanka.diff import changes
from deadhead.features.tanka.forecast import forecast
from deadhead.features.tanka.handover import handover
from deadhead.features.tanka.ownership import MANAGER
from deadhead.features.tanka.refusals import Terminal, by_a_webhook_that_is_down, classed, in_conflict, may_cure
from deadhead.fleet.redaction import redact_warning
from deadhead.kube.objects import CRD, Obj, condition, describe, describe_finalizers, terminating
from deadhead.kube.secrets import is_secret
from deadhead.kube.server_warnings import collect_warnings
from deadhead.schema.results import Outcome, Verdict
from workers.chains.tanka.desired_states import Progress, options
from workers.deletion import FAILURES_BEFORE_BACKOFF, each_of
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, RequeueAfter
from workers.guard import WriteDenied

CRD_TIMEOUT = MINUTE
SETTLING = 10
"""Seconds after a change for which a refusal is tried again: admission sees new objects a little late."""

_DESIRED = Verdict(False, "tanka.apply", "it is in the environment's manifests")
_TAKEOVER = Verdict(False, "tanka.takeover", f"the fields that kubectl would replace or remove now belong to {MANAGER}")


def unapplied(ctx: Context[Progress], desired: Desired) -> dict[int, Wanted]:
    done = set(ctx.data.applied)
    return {position: wanted for position, wanted in enumerate(desired.objects) if position not in done}


def apply_all(ctx: Context[Progress], desired: Desired) -> Next:
    force, data, began = options(ctx).force, ctx.data, ctx.now()
    errors: list[Transient] = []
    refused, data.refused, curable, awaited = set(data.refused), [], set[int](), False
    for position, wanted in unapplied(ctx, desired).items():
        # The rest of the apply may be what brings a webhook back.
        if (
            position in refused
            or sum(not by_a_webhook_that_is_down(each) for each in errors) >= FAILURES_BEFORE_BACKOFF
        ):
            continue
        try:
            if not retry_on_conflict(partial(_apply, ctx, wanted, force)):
                awaited = True
                break
            data.applied.append(position)
        except WriteDenied as denial:
            if not denial.interrupted:
                for each in unapplied(ctx, desired).values():
                    ctx.report(each.manifest, Outcome.HELD, str(denial))
            return ctx.denied(replace(denial, result=ctx.result(wanted.manifest, Outcome.HELD, str(denial))))
        except (Permanent, InvalidInput) as error:
            ctx.report(wanted.manifest, Outcome.FAILED, str(error))
            (curable if isinstance(error, Permanent) else refused).add(position)
        except Transient as error:
            ctx.report(wanted.manifest, Outcome.FAILED, str(error))
            errors.append(Transient(f"{describe(wanted.manifest)}: {error}", error.retry_after))
    data.waiting_since = data.waiting_since if awaited else 0
    if errors:
        raise errors[0]
    if awaited or (curable and began < data.changed_at + SETTLING):
        data.refused = sorted(refused)
        return RequeueAfter()
    if refused or curable:
        raise Permanent(_shortfall(ctx, len(refused | curable), desired))
    return Continue()


def preview(ctx: Context[Progress], desired: Desired) -> Next:
    """The dry run of `apply_all`: nothing is stored. The diff goes into the details."""
    force, must_write = options(ctx).force, not ctx.snapshot.why_dry_run(ctx.job.cluster, "environments")
    names = {wanted.manifest["metadata"]["name"] for wanted in desired.objects}
    forecasts = each_of(lambda wanted: forecast(ctx.cluster, wanted, force, must_write, names), desired.objects)
    changing, failures = [each.wanted.manifest for each in forecasts if each.lines], 0
    for each in forecasts:
        obj, refusal = each.live or each.wanted.manifest, each.refusal
        if refusal and not any(may_cure(other, each.wanted, refusal) for other in changing):
            ctx.report(obj, Outcome.FAILED, f"dry run: {refusal}")
            failures += 1
        else:
            ctx.report(
                obj, Outcome.DONE, _told(f"dry run: {', '.join([each.verb, *each.remarks])}", obj, each.warnings)
            )
    diffs = [{"object": describe(each.wanted.manifest), "lines": each.lines} for each in forecasts if each.lines]
    ctx.findings.details |= {"diff": diffs, "asOf": ctx.job.number}
    if failures:
        ctx.findings.errors.append(f"dry run: {_shortfall(ctx, failures, desired)}")
    return Done() if failures else Continue()


def _shortfall(ctx: Context[Progress], failures: int, desired: Desired) -> str:
    consequence = ", so nothing is pruned" if options(ctx).prune else ""
    return f"{failures:,} of {counted(len(desired.objects), 'object')} cannot be applied{consequence}"


def _told(verb: str, obj: Obj, warnings: list[str]) -> str:
    """A warning about a Secret may quote it."""
    return verb + "".join(f"; warning: {'withheld' if is_secret(obj) else each}" for each in warnings)


def _apply(ctx: Context[Progress], wanted: Wanted, force: bool, _again: bool) -> bool:
    """False if its CRD is applied, and the server needs a moment to serve it."""
    try:
        resource, live = wanted.resource, wanted.read(ctx.cluster)
    except NotServed:
        if not wanted.definition:
            raise
        _require_progress(ctx, wanted.definition, wanted.manifest)
        return False
    if live and terminating(live):
        raise Transient(f"it is being deleted, and can be made again once it is gone; {describe_finalizers(live)}")
    handed = handover(wanted.manifest, live)
    if handed.conflicts and not force:
        raise in_conflict(handed.conflicts)
    if live and handed.managed_fields:
        first = handed.emptied | {"metadata": {"managedFields": handed.managed_fields}}
        ctx.guard.patch(ctx.cluster, resource, live, first, _TAKEOVER)
    try:
        with collect_warnings() as warnings:
            applied = ctx.guard.apply(ctx.cluster, resource, handed.manifest, _DESIRED, MANAGER, force)
    except DeadheadError as error:
        raise classed(error, wanted) from None
    if live:  # The guard has not seen the values that this apply has replaced.
        warnings = [redact_warning(warning, [live]) for warning in warnings]
    verb = "created" if live is None else "configured" if changes(live, applied) else "unchanged"
    ctx.data.created += live is None
    ctx.data.changed_at = ctx.data.changed_at if verb == "unchanged" else ctx.now()
    ctx.report(applied, Outcome.DONE, _told(verb, applied, warnings))
    return True


def _require_progress(ctx: Context[Progress], definition: Obj, manifest: Obj) -> None:
    name, version = definition["metadata"]["name"], manifest["apiVersion"].rpartition("/")[2]
    live = ctx.cluster.get(CRD, None, name)
    if live is None or not any(each["name"] == version and each["served"] for each in live["spec"]["versions"]):
        raise Permanent(f"{manifest['kind']} is not served in {manifest['apiVersion']}: see {describe(definition)}")
    if (names := condition(live, "NamesAccepted")) and names["status"] == "False":
        raise Terminal(f"{describe(definition)} is not established: {names.get('message')}")
    ctx.data.waiting_since = ctx.data.waiting_since or ctx.now()
    if ctx.now() - ctx.data.waiting_since > CRD_TIMEOUT:
        raise Terminal(f"{describe(definition)} is not served after {format_duration(CRD_TIMEOUT)}")
