"""Chooses the route by which Kyma retires a shoot, and asks how an operation is going. Nothing here deletes.

The routes are tried in order: the Kyma broker, a Runtime resource, the Provisioner. The first one that the policy sets
up and that has something for the shoot is taken. A shoot with a runtime-id annotation is never deleted directly, so if
no route applies to such a shoot, it is kept.

A route is refused if it would delete a protected Runtime, or if its target may belong to another shoot.
"""

import threading
from functools import cache
from typing import TypeVar

from deadhead.base.errors import Permanent
from deadhead.features.shoots.kyma import marks
from deadhead.features.shoots.kyma.broker import Broker
from deadhead.features.shoots.kyma.database import Database
from deadhead.features.shoots.kyma.other_shoots import find_other_shoot
from deadhead.features.shoots.kyma.provisioner import Provisioner
from deadhead.features.shoots.kyma.records import Deprovisioning, KymaRoute, KymaTarget, OperationStatus, Phase
from deadhead.features.shoots.kyma.runtimes import RUNTIME, deletion_progress, runtimes_of
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, describe
from deadhead.safety.protection import protection_of
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.kyma import Kyma
from deadhead.schema.results import Verdict

T = TypeVar("T")

_NO_KYMA = Kyma()
"""The settings of a policy without `shoots.kyma`, which set up no route."""
_clients_lock = threading.Lock()
"""`cache` alone would let two threads each make a set of clients."""


@cache
def _shared_clients(settings: Kyma) -> tuple[Broker | None, Provisioner | None]:
    """Return the clients that all jobs of a process share, with their connections and their token."""
    broker = Broker(settings.broker_url, settings) if settings.broker_url else None
    provisioner = Provisioner(settings.provisioner_url, settings) if settings.provisioner_url else None
    return broker, provisioner


class Router:
    """Reads from the policy's Kyma installation. It is cheap, so a step or a plan makes one wherever it needs one."""

    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot = snapshot
        self._now = now
        self._section = switched_on(snapshot.policy.shoots)
        self.settings = self._section.kyma or _NO_KYMA
        with _clients_lock:
            self._broker, self._provisioner = _shared_clients(self.settings)

    @property
    def broker(self) -> Broker:
        return _require_setting(self._broker, "brokerUrl")

    @property
    def provisioner(self) -> Provisioner:
        return _require_setting(self._provisioner, "provisionerUrl")

    @property
    def control_plane(self) -> Cluster:
        """The cluster that holds the Runtime resources."""
        return self._snapshot.cluster(_require_setting(self.settings.runtimes_cluster, "runtimesCluster"))

    def read_runtime(self, target: KymaTarget) -> Obj | None:
        return self.control_plane.get(RUNTIME, self.settings.runtimes_namespace, target.id)

    def route(self, shoot: Obj) -> Deprovisioning | Verdict | None:
        """Return what Kyma must remove, or a verdict that keeps the shoot, or None if the shoot is not Kyma's."""
        if self._broker and (instances := self.instances(shoot)):
            deprovisioning = Deprovisioning(route=KymaRoute.BROKER, shoot=shoot, targets=instances)
            return self._find_objection(deprovisioning) or deprovisioning

        if self.settings.runtimes_cluster and (runtimes := self._runtimes_of(shoot)):
            shoot_name = shoot["metadata"]["name"]
            targets = [KymaTarget(id=runtime["metadata"]["name"], shoot_name=shoot_name) for runtime in runtimes]
            deprovisioning = Deprovisioning(route=KymaRoute.RUNTIME, shoot=shoot, targets=targets)
            return self._keep_if_protected(runtimes) or self._keep_if_ambiguous(deprovisioning) or deprovisioning

        if self._provisioner and marks.provisioner_id(shoot) and marks.account(shoot):
            targets = [KymaTarget(id=marks.provisioner_id(shoot))]
            deprovisioning = Deprovisioning(route=KymaRoute.PROVISIONER, shoot=shoot, targets=targets)
            return self._keep_if_ambiguous(deprovisioning) or deprovisioning

        if marks.id_annotations(shoot):
            reason = f"Kyma manages it, and {self._why_no_route(shoot)}"
            return Verdict(delete=False, rule="kyma.no-route", reason=reason)
        return None

    def resume(self, earlier: Deprovisioning) -> Deprovisioning | Verdict:
        """Go on with a deprovisioning on its route. The targets that have failed, or were never asked for, start anew.

        Return a verdict if the shoot must now be kept.
        """
        accepted = {target.id: target for target in earlier.targets_in(Phase.RUNNING, Phase.SUCCEEDED)}
        # Instances are looked up again, because one may have been given another shoot in the meantime.
        candidates = self.instances(earlier.shoot) if earlier.route is KymaRoute.BROKER else earlier.targets
        reset = {"operation": "", "phase": Phase.NEW, "words": ""}
        remaining = [target.model_copy(update=reset) for target in candidates if target.id not in accepted]
        resumed = earlier.model_copy(update={"targets": [*accepted.values(), *remaining]})
        return self._find_objection(resumed) or resumed

    def progress(self, deprovisioning: Deprovisioning, target: KymaTarget) -> OperationStatus:
        """Ask the route's service how the operation on one target is going."""
        match deprovisioning.route:
            case KymaRoute.BROKER:
                return self.broker.progress(target)
            case KymaRoute.RUNTIME:
                return deletion_progress(self.read_runtime(target), uid=target.operation)
            case KymaRoute.PROVISIONER:
                return self.provisioner.progress(target.operation, marks.account(deprovisioning.shoot))

    def instances(self, shoot: Obj) -> list[KymaTarget]:
        """Look up the shoot's instances, in the database if the policy names one, and otherwise at the Kyma broker."""
        database_url = self.settings.database_url
        source = Database(database_url, self.settings) if database_url else self.broker
        candidates = source.instances(marks.runtime_ids(shoot), shoot["metadata"]["name"])
        return [instance for instance in candidates if marks.matches(shoot, instance)]

    def _runtimes_of(self, shoot: Obj) -> list[Obj]:
        return runtimes_of(shoot, self.control_plane, self.settings.runtimes_namespace)

    def _find_objection(self, deprovisioning: Deprovisioning) -> Verdict | None:
        """Return a verdict that keeps the shoot, if a target that is still to be asked for must not go."""
        # The Kyma broker deletes an instance's Runtime, so a protected Runtime bars that route too.
        is_through_the_broker = deprovisioning.route is KymaRoute.BROKER
        runtimes_at_risk = []
        if is_through_the_broker and self.settings.runtimes_cluster and deprovisioning.targets_in(Phase.NEW):
            runtimes_at_risk = self._runtimes_of(deprovisioning.shoot)
        return self._keep_if_protected(runtimes_at_risk) or self._keep_if_ambiguous(deprovisioning)

    def _keep_if_protected(self, runtimes: list[Obj]) -> Verdict | None:
        for runtime in runtimes:
            now = self.control_plane.cap_at_server_time(self._now)
            if protection := protection_of(self._snapshot.policy, "shoot.retire", runtime, now):
                reason = f"{describe(runtime)} stands for it: {protection.reason}"
                return Verdict(delete=False, rule=protection.rule, reason=reason, due=protection.due)
        return None

    def _keep_if_ambiguous(self, deprovisioning: Deprovisioning) -> Verdict | None:
        garden = self._snapshot.cluster(self._section.cluster)
        for target in deprovisioning.targets_in(Phase.NEW):
            if other := find_other_shoot(garden, self._section.namespaces, deprovisioning.shoot, target.shoot_name):
                reason = f"{deprovisioning.name_of(target)} may belong to {other}"
                return Verdict(delete=False, rule="kyma.disputed", reason=reason)
        return None

    def _why_no_route(self, shoot: Obj) -> str:
        settings = self.settings
        reasons = []
        if not marks.runtime_ids(shoot):
            reasons.append("the runtime id on the shoot is empty")
        if settings.broker_url:
            reasons.append("no instance of the broker matches it")
        if settings.runtimes_cluster:
            reasons.append("no Runtime matches it")
        if settings.provisioner_url:
            reasons.append(f"the Provisioner needs the annotation {marks.PROVISIONER_ID} and the label {marks.ACCOUNT}")
        return "; ".join(reasons) or "shoots.kyma sets no route"


def _require_setting(value: T | None, key: str) -> T:
    """Return a value that the route needs. The policy may have lost its key since the route was chosen."""
    if value is None:
        raise Permanent(
            f"its deprovisioning needs shoots.kyma.{key}, which this worker's policy lacks: "
            "put that key back, and retry the job"
        )
    return value
