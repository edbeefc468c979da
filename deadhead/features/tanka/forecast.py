"""Works out what applying one object would do, without storing anything.

The server's own dry run is asked where possible, since it foretells defaults, validation and admission. Where the
account may not ask for one, or a webhook does not support it, the answer is the guess from `diff`.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import orjson

from deadhead.base.errors import DeadheadError, InvalidInput, Permanent, Transient, retry_on_conflict
from deadhead.features.tanka.desired import DesiredObject
from deadhead.features.tanka.diff import diff_lines, guess_diff
from deadhead.features.tanka.handover import Handover, plan_handover, simulate_apply
from deadhead.features.tanka.ownership import MANAGER
from deadhead.features.tanka.refusals import classify_refusal, conflict_error, is_webhook_down
from deadhead.fleet.redaction import redact_refusal
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, terminating
from deadhead.kube.patches import APPLY, apply_body, apply_query
from deadhead.kube.server_warnings import collect_warnings


@dataclass
class Forecast:
    """What applying one object would do. `forecast_apply` makes it, and the dry run of an apply reports it."""

    wanted: DesiredObject
    live: Obj | None = None
    lines: list[str] = field(default_factory=list)
    """The diff. It is empty if nothing would change, and it is the guess if the server gave no answer."""
    refusal: DeadheadError | None = None
    """Why the apply would fail, if it would."""
    remarks: list[str] = field(default_factory=list)
    """What the result says after the verb, such as whose fields would be taken over."""
    warnings: list[str] = field(default_factory=list)
    """The server's warnings."""

    @property
    def verb(self) -> str:
        if self.live is None:
            return "would create"
        return "would configure" if self.lines else "unchanged"


def forecast_apply(
    cluster: Cluster, wanted: DesiredObject, *, force: bool, must_write: bool, object_names: Collection[str]
) -> Forecast:
    """Ask the server what an apply would do. A refusal becomes part of the forecast, and a passing fault is raised.

    `must_write` is true if this account will make the apply, so that its lack of the right is a refusal.
    `object_names` are those of the environment's objects. They are not redacted from a refusal, since they show which
    object would cure it.
    """
    forecast = Forecast(wanted)
    try:
        with collect_warnings() as forecast.warnings:
            retry_on_conflict(lambda _: _fill_in(forecast, cluster, force, must_write, object_names))
    except (Permanent, InvalidInput) as refusal:
        forecast.refusal = refusal
    return forecast


def _fill_in(
    forecast: Forecast, cluster: Cluster, force: bool, must_write: bool, object_names: Collection[str]
) -> None:
    """Make one attempt at a forecast. It is filled in step by step, so that what is known outlasts a refusal."""
    # Begin with the guess.
    wanted = forecast.wanted
    live = None if wanted.awaits_its_crd else wanted.read(cluster)
    handover = plan_handover(wanted.manifest, live)
    guess = guess_diff(handover.manifest, live)
    conflicts = guess.conflicts | handover.conflicts
    forecast.live = live
    forecast.lines = guess.lines
    forecast.remarks = [f"taking over from {', '.join(conflicts)}"] if conflicts and force else []

    # Refuse what the real apply refuses before it writes.
    if live and terminating(live):
        raise Permanent("it is being deleted, and can be recreated once it is gone")
    if handover.conflicts and not force:
        raise conflict_error(conflicts)
    if wanted.awaits_its_crd:
        return

    try:
        answer = redact_refusal(
            lambda: _server_dry_run(cluster, wanted.resource, handover, live, force),
            wanted.manifest,
            other_versions=[live] if live else [],
            other_names=object_names,
        )
    except DeadheadError as error:
        if not _leaves_only_the_guess(error, must_write):
            raise _as_refusal(error, wanted) from None
        forecast.remarks.append("this is a guess, since the server cannot run this apply as a dry run")
        if conflicts and not force:
            raise conflict_error(conflicts) from None
        return

    if not live:
        return
    # A dry run that includes a handover is no plain apply, so the server has not looked for conflicts.
    if handover.managed_fields and conflicts and not force:
        raise conflict_error(conflicts)
    forecast.lines = diff_lines(live, answer)


def _leaves_only_the_guess(error: DeadheadError, must_write: bool) -> bool:
    """Tell whether the server has refused only the dry run, which says nothing about the real apply."""
    message = str(error)
    lacks_the_right = error.status == 403 and (
        "cannot patch resource" in message or "cannot create resource" in message
    )
    return (lacks_the_right and not must_write) or "does not support dry run" in message


def _as_refusal(error: DeadheadError, wanted: DesiredObject) -> DeadheadError:
    # Waiting may not bring a webhook back, since the apply itself may be what does. So the forecast reports it.
    if isinstance(error, Transient) and is_webhook_down(error):
        return Permanent(str(error))
    return classify_refusal(error, wanted)


def _server_dry_run(cluster: Cluster, resource: Resource, handover: Handover, live: Obj | None, force: bool) -> Obj:
    """Return the object as the server would store it."""

    def try_apply(force: bool) -> Obj:
        manifest = handover.manifest
        return cluster.dry_run_patch(resource, manifest, apply_body(manifest), APPLY, apply_query(MANAGER, force))

    if not live or not handover.managed_fields:
        return try_apply(force)

    # A handover and then an apply are two writes, and a dry run of the second would not see the first. The apply is
    # tried all the same, because only an apply checks the manifest against the schema. An invalid result (422) is
    # ignored, as it may be about fields that the handover would have let the apply remove.
    try:
        try_apply(force=True)
    except Permanent as error:
        if error.status != 422:
            raise

    # The server then gets the simulated result of both writes, and adds its defaults, validation and admission.
    replacement = [{"op": "replace", "path": "", "value": simulate_apply(handover, live)}]
    return cluster.dry_run_patch(
        resource, live, orjson.dumps(replacement), "application/json-patch+json", {"fieldManager": MANAGER}
    )
