"""What applying one object would do, by the server's own dry run where the account may ask for one."""

from collections.abc import Collection
from dataclasses import dataclass, field

import orjson

from deadhead.base.errors import DeadheadError, InvalidInput, Permanent, Transient, retry_on_conflict
from deadhead.features.tanka.desired import Wanted
from deadhead.features.tanka.diff import changes, diff
from deadhead.features.tanka.handover import Handover, applied_here, handover
from deadhead.features.tanka.ownership import MANAGER
from deadhead.features.tanka.refusals import by_a_webhook_that_is_down, classed, in_conflict
from deadhead.fleet.redaction import redact_refusal
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, terminating
from deadhead.kube.patches import APPLY, apply_body, apply_query
from deadhead.kube.server_warnings import collect_warnings


@dataclass
class Forecast:
    wanted: Wanted
    live: Obj | None = None
    lines: list[str] = field(default_factory=list)
    refusal: DeadheadError | None = None
    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def verb(self) -> str:
        return "would create" if self.live is None else "would configure" if self.lines else "unchanged"


def forecast(cluster: Cluster, wanted: Wanted, force: bool, must_write: bool, names: Collection[str]) -> Forecast:
    """Ask the server what an apply would do.

    `must_write` is true if this account will make the apply, so that its lack of the right is a refusal.
    `names` are those of the environment's objects. A refusal keeps them, since they show which object would cure it.
    """
    found = Forecast(wanted)
    try:
        with collect_warnings() as found.warnings:
            retry_on_conflict(lambda _: _foresee(cluster, found, force, must_write, names))
    except (Permanent, InvalidInput) as refusal:
        found.refusal = refusal
    return found


def _foresee(cluster: Cluster, found: Forecast, force: bool, must_write: bool, names: Collection[str]) -> None:
    wanted = found.wanted
    live = None if wanted.awaits_its_crd else wanted.read(cluster)
    handed = handover(wanted.manifest, live)
    guess = diff(handed.manifest, live)
    found.live, found.lines = live, guess.lines
    conflicts = guess.conflicts | handed.conflicts
    found.remarks = [f"taking over from {', '.join(conflicts)}"] if conflicts and force else []
    if live and terminating(live):
        raise Permanent("it is being deleted, and can be made again once it is gone")
    if handed.conflicts and not force:
        raise in_conflict(conflicts)
    if wanted.awaits_its_crd:
        return
    try:
        answer = redact_refusal(
            lambda: _ask(cluster, wanted.resource, handed, live, force),
            wanted.manifest,
            other_versions=[live] if live else [],
            other_names=names,
        )
    except DeadheadError as error:
        forbidden = error.status == 403 and (
            "cannot patch resource" in str(error) or "cannot create resource" in str(error)
        )
        if (forbidden and not must_write) or "does not support dry run" in str(error):
            found.remarks.append("a guess: the server cannot be asked")
            if conflicts and not force:
                raise in_conflict(conflicts) from None
            return
        down = isinstance(error, Transient) and by_a_webhook_that_is_down(error)
        raise Permanent(str(error)) if down else classed(error, wanted) from None
    if live and handed.managed_fields and conflicts and not force:
        raise in_conflict(conflicts)
    found.lines = changes(live, answer) if live else found.lines


def _ask(cluster: Cluster, resource: Resource, handed: Handover, live: Obj | None, force: bool) -> Obj:
    def apply(force: bool) -> Obj:
        return cluster.try_patch(
            resource, handed.manifest, apply_body(handed.manifest), APPLY, apply_query(MANAGER, force)
        )

    if not (live and handed.managed_fields):
        return apply(force)
    # Only an apply checks the manifest against the schema. Its other answers would be about fields not yet handed over.
    try:
        apply(force=True)
    except Permanent as error:
        if error.status != 422:
            raise
    whole = [{"op": "replace", "path": "", "value": applied_here(handed, live)}]
    return cluster.try_patch(
        resource, live, orjson.dumps(whole), "application/json-patch+json", {"fieldManager": MANAGER}
    )
