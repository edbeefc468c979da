"""Applies an environment's objects in order, each with a result of its own.

One object's failure does not stop the others, unless the cluster keeps failing. The step may take several rounds, each
over the objects that are not yet applied. What follows a round depends on how its objects failed:

- After a passing fault, the step is retried with its backoff.
- If an object's CRD is not served yet, the round stops there, and the next one starts a moment later.
- A refusal that another object may have cured is tried again, until SETTLING_TIME has passed without a change.
- Any other refusal is final. The job is parked once the rest is done, so nothing is pruned.
"""

from dataclasses import dataclass, field, replace
from functools import partial

from deadhead.base.errors import DeadheadError, InvalidInput, NotServed, Permanent, Transient, retry_on_conflict
from deadhead.base.text import counted
from deadhead.base.times import MINUTE, format_duration
from deadhead.features.tanka.desired import DesiredObject, DesiredState
from deadhead.features.tanka.diff import diff_lines
from deadhead.features.tanka.forecast import Forecast, forecast_apply
from deadhead.features.tanka.handover import plan_handover
from deadhead.features.tanka.ownership import MANAGER
from deadhead.features.tanka.refusals import Incurable, classify_refusal, conflict_error, is_webhook_down, may_cure
from deadhead.fleet.redaction import redact_warning
from deadhead.kube.objects import CRD, Obj, condition, describe, describe_finalizers, terminating, version_of
from deadhead.kube.secrets import is_secret
from deadhead.kube.server_warnings import collect_warnings
from deadhead.schema.results import Outcome, Verdict
from workers.chains.tanka.desired_states import EnvironmentData, request_params
from workers.deletion import FAILURES_BEFORE_BACKOFF, map_in_threads
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next, RequeueAfter
from workers.guard import WriteDenied

CRD_TIMEOUT = MINUTE
"""An object waits this many seconds for the server to serve its CRD, and then fails."""
SETTLING_TIME = 10
"""A refusal is tried again for this many seconds after a change, since admission sees new objects a little late."""

_APPLY_VERDICT = Verdict(delete=False, rule="tanka.apply", reason="it is in the environment's manifests")
_HANDOVER_VERDICT = Verdict(
    delete=False,
    rule="tanka.takeover",
    reason=f"the fields that kubectl would replace or remove now belong to {MANAGER}",
)


@dataclass
class _Failures:
    """What has kept objects from being applied in one round. An object goes by its position in the desired state."""

    incurable: set[int]
    """The objects that are refused for good, in this round or an earlier one."""
    curable: set[int] = field(default_factory=set)
    """The objects whose refusal another object may cure."""
    transient: list[Transient] = field(default_factory=list)
    awaits_a_crd: bool = False

    @property
    def call_for_backoff(self) -> bool:
        """Whether the cluster has failed too often for the round to go on.

        A webhook that is down does not count, since the rest of the apply may be what brings it back.
        """
        return sum(1 for error in self.transient if not is_webhook_down(error)) >= FAILURES_BEFORE_BACKOFF


def unapplied_objects(ctx: Context[EnvironmentData], desired: DesiredState) -> dict[int, DesiredObject]:
    """Return the objects that no round has applied yet, by their position in the desired state."""
    applied = set(ctx.data.applied)
    return {position: wanted for position, wanted in enumerate(desired.objects) if position not in applied}


def apply_all(ctx: Context[EnvironmentData], desired: DesiredState) -> Next:
    """Make one round over the objects that are not yet applied."""
    force = request_params(ctx).force
    began_at = ctx.now()
    # The refusals are stored again only if this round ends in a wait. So a retry of the step tries those objects anew.
    failures = _Failures(incurable=set(ctx.data.refused))
    ctx.data.refused = []

    for position, wanted in unapplied_objects(ctx, desired).items():
        if position in failures.incurable or failures.call_for_backoff:
            continue
        try:
            is_applied = retry_on_conflict(partial(_apply_object, ctx, wanted, force))
            if not is_applied:
                failures.awaits_a_crd = True
                break
            ctx.data.applied.append(position)
        except WriteDenied as denial:
            return _hold_the_rest(ctx, desired, wanted, denial)
        except Permanent as error:
            ctx.report(wanted.manifest, Outcome.FAILED, str(error))
            failures.curable.add(position)
        except InvalidInput as error:
            ctx.report(wanted.manifest, Outcome.FAILED, str(error))
            failures.incurable.add(position)
        except Transient as error:
            ctx.report(wanted.manifest, Outcome.FAILED, str(error))
            failures.transient.append(Transient(f"{describe(wanted.manifest)}: {error}", error.retry_after))
    return _end_round(ctx, desired, failures, began_at)


def preview_all(ctx: Context[EnvironmentData], desired: DesiredState) -> Next:
    """Make the dry run of an apply, in which nothing is stored. The diff goes into the job's details."""
    force = request_params(ctx).force
    # If only the sender has asked for a dry run, this account will make the real apply.
    must_write = not ctx.snapshot.why_dry_run(ctx.job.cluster, "environments")
    object_names = {wanted.manifest["metadata"]["name"] for wanted in desired.objects}

    def forecast_object(wanted: DesiredObject) -> Forecast:
        return forecast_apply(ctx.cluster, wanted, force=force, must_write=must_write, object_names=object_names)

    forecasts = map_in_threads(forecast_object, desired.objects)
    changing = [forecast for forecast in forecasts if forecast.lines]

    failure_count = 0
    for forecast in forecasts:
        obj = forecast.live or forecast.wanted.manifest
        if _would_fail(forecast, changing):
            ctx.report(obj, Outcome.FAILED, f"dry run: {forecast.refusal}")
            failure_count += 1
        else:
            summary = ", ".join([forecast.verb, *forecast.remarks])
            ctx.report(obj, Outcome.DONE, _with_warnings(f"dry run: {summary}", obj, forecast.warnings))

    diffs = [{"object": describe(forecast.wanted.manifest), "lines": forecast.lines} for forecast in changing]
    ctx.findings.details |= {"diff": diffs, "asOf": ctx.job.number}
    if failure_count:
        ctx.findings.errors.append(f"dry run: {_failure_summary(ctx, failure_count, desired)}")
        return Done()
    return Continue()


def _would_fail(forecast: Forecast, changing: list[Forecast]) -> bool:
    """Tell whether an object is refused for a reason that none of the apply's other changes may cure."""
    refusal = forecast.refusal
    if not refusal:
        return False
    return not any(may_cure(other.wanted.manifest, forecast.wanted, refusal) for other in changing)


def _hold_the_rest(
    ctx: Context[EnvironmentData], desired: DesiredState, denied: DesiredObject, denial: WriteDenied
) -> Next:
    """End a round in which the guard has denied a write. An interrupted step simply runs again, so it holds nothing."""
    if not denial.interrupted:
        for wanted in unapplied_objects(ctx, desired).values():
            ctx.report(wanted.manifest, Outcome.HELD, str(denial))
    held = ctx.result(denied.manifest, Outcome.HELD, str(denial))
    return ctx.end_as_denied(replace(denial, result=held))


def _end_round(ctx: Context[EnvironmentData], desired: DesiredState, failures: _Failures, began_at: float) -> Next:
    if not failures.awaits_a_crd:
        ctx.data.waiting_since = 0
    if failures.transient:
        raise failures.transient[0]

    is_settling = began_at < ctx.data.changed_at + SETTLING_TIME
    if failures.awaits_a_crd or (failures.curable and is_settling):
        ctx.data.refused = sorted(failures.incurable)
        return RequeueAfter()

    refused = failures.incurable | failures.curable
    if refused:
        raise Permanent(_failure_summary(ctx, len(refused), desired))
    return Continue()


def _failure_summary(ctx: Context[EnvironmentData], failure_count: int, desired: DesiredState) -> str:
    consequence = ", so nothing is pruned" if request_params(ctx).prune else ""
    return f"{failure_count:,} of {counted(len(desired.objects), 'object')} cannot be applied{consequence}"


def _with_warnings(reason: str, obj: Obj, warnings: list[str]) -> str:
    """Add the server's warnings to a result's reason. A warning about a Secret is withheld, since it may quote it."""
    for warning in warnings:
        shown = "withheld" if is_secret(obj) else warning
        reason += f"; warning: {shown}"
    return reason


def _apply_object(ctx: Context[EnvironmentData], wanted: DesiredObject, force: bool, _is_retry: bool) -> bool:
    """Apply one object and report it. Return False if its CRD is applied, and the server needs a moment to serve it."""
    try:
        resource = wanted.resource
        live = wanted.read(ctx.cluster)
    except NotServed:
        if not wanted.crd:
            raise
        _check_crd_is_worth_awaiting(ctx, wanted.crd, wanted.manifest)
        return False
    if live and terminating(live):
        raise Transient(f"it is being deleted, and can be recreated once it is gone; {describe_finalizers(live)}")

    # First take over the fields that the apply has to remove.
    handover = plan_handover(wanted.manifest, live)
    if handover.conflicts and not force:
        raise conflict_error(handover.conflicts)
    if live and handover.managed_fields:
        patch = handover.emptying_patch | {"metadata": {"managedFields": handover.managed_fields}}
        ctx.guard.patch(ctx.cluster, resource, live, patch, _HANDOVER_VERDICT)

    try:
        with collect_warnings() as warnings:
            applied = ctx.guard.apply(ctx.cluster, resource, handover.manifest, _APPLY_VERDICT, MANAGER, force)
    except DeadheadError as error:
        raise classify_refusal(error, wanted) from None
    if live:
        # A warning may quote a value that this apply has replaced. The guard has not seen those, so cannot hide them.
        warnings = [redact_warning(warning, [live]) for warning in warnings]
    _report_applied(ctx, live, applied, warnings)
    return True


def _report_applied(ctx: Context[EnvironmentData], live: Obj | None, applied: Obj, warnings: list[str]) -> None:
    """Report an applied object, and note any change. The verbs deliberately match those that `tk apply` prints."""
    if live is None:
        verb = "created"
        ctx.data.created += 1
    else:
        verb = "configured" if diff_lines(live, applied) else "unchanged"
    if verb != "unchanged":
        ctx.data.changed_at = ctx.now()
    ctx.report(applied, Outcome.DONE, _with_warnings(verb, applied, warnings))


def _check_crd_is_worth_awaiting(ctx: Context[EnvironmentData], crd: Obj, manifest: Obj) -> None:
    """Raise unless the live CRD will soon serve the manifest's version. The first call starts the time limit."""
    version_name = version_of(manifest["apiVersion"])
    live_crd = ctx.cluster.get(CRD, None, crd["metadata"]["name"])
    versions = live_crd["spec"]["versions"] if live_crd else []
    if not live_crd or not any(version["name"] == version_name and version["served"] for version in versions):
        raise Permanent(f"{manifest['kind']} is not served in {manifest['apiVersion']}: see {describe(crd)}")

    names_accepted = condition(live_crd, "NamesAccepted")
    if names_accepted and names_accepted["status"] == "False":
        raise Incurable(f"{describe(crd)} is not established: {names_accepted.get('message')}")

    if not ctx.data.waiting_since:
        ctx.data.waiting_since = ctx.now()
    if ctx.now() - ctx.data.waiting_since > CRD_TIMEOUT:
        raise Incurable(f"{describe(crd)} is not served after {format_duration(CRD_TIMEOUT)}")
