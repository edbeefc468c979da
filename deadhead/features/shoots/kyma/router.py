"""One Kyma installation: which route retires a shoot, and how an operation stands. Nothing here deletes."""

import threading
from functools import cache
from typing import TypeVar

from deadhead.base.errors import Permanent
from deadhead.features.shoots.kyma import marks
from deadhead.features.shoots.kyma.broker import Broker
from deadhead.features.shoots.kyma.database import Database
from deadhead.features.shoots.kyma.ownership import other_owner
from deadhead.features.shoots.kyma.provisioner import Provisioner
from deadhead.features.shoots.kyma.records import Deprovisioning, Phase, Progress, Route, Target
from deadhead.features.shoots.kyma.runtimes import RUNTIME, deletion_progress, runtimes_of
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, describe
from deadhead.safety.protection import objection
from deadhead.schema.policy import switched_on
from deadhead.schema.policy.kyma import Kyma
from deadhead.schema.results import Verdict

T = TypeVar("T")

_NO_KYMA = Kyma()
_connecting = threading.Lock()


@cache
def _clients(settings: Kyma) -> tuple[Broker | None, Provisioner | None]:
    """Shared by all jobs of a process, with their connections and their token."""
    return (
        Broker(settings.broker_url, settings) if settings.broker_url else None,
        Provisioner(settings.provisioner_url, settings) if settings.provisioner_url else None,
    )


class Router:
    def __init__(self, snapshot: Snapshot, now: float) -> None:
        self._snapshot, self._now, self._shoots = snapshot, now, switched_on(snapshot.policy.shoots)
        self.settings = self._shoots.kyma or _NO_KYMA
        with _connecting:
            self._broker, self._provisioner = _clients(self.settings)

    @property
    def broker(self) -> Broker:
        return _still_set(self._broker, "brokerUrl")

    @property
    def provisioner(self) -> Provisioner:
        return _still_set(self._provisioner, "provisionerUrl")

    @property
    def control_plane(self) -> Cluster:
        return self._snapshot.cluster(_still_set(self.settings.runtimes_cluster, "runtimesCluster"))

    def runtime(self, target: Target) -> Obj | None:
        return self.control_plane.get(RUNTIME, self.settings.runtimes_namespace, target.id)

    def route(self, shoot: Obj) -> Deprovisioning | Verdict | None:
        """The way through Kyma; or why the shoot must stay; or None for a shoot that is not Kyma's."""
        if self._broker and (instances := self.instances(shoot)):
            return self._unless_barred(Deprovisioning(route=Route.BROKER, shoot=shoot, targets=instances))
        if self.settings.runtimes_cluster and (through_runtimes := self._through_runtimes(shoot)):
            return through_runtimes
        if self._provisioner and marks.provisioner_id(shoot) and marks.account(shoot):
            targets = [Target(id=marks.provisioner_id(shoot))]
            return self._unless_disputed(Deprovisioning(route=Route.PROVISIONER, shoot=shoot, targets=targets))
        if marks.id_marks(shoot):
            return Verdict(False, "kyma.no-route", f"Kyma manages it, and {self._why_no_route(shoot)}")
        return None

    def route_again(self, work: Deprovisioning) -> Deprovisioning | Verdict:
        """Stays on its route, and renews what has failed or was never asked for."""
        asked = {each.id: each for each in work.having(Phase.RUNNING, Phase.SUCCEEDED)}
        # In the meantime, an instance may have been given another shoot.
        current = self.instances(work.shoot) if work.route is Route.BROKER else work.targets
        fresh = {"operation": "", "phase": Phase.NEW, "words": ""}
        left = [each.model_copy(update=fresh) for each in current if each.id not in asked]
        return self._unless_barred(work.model_copy(update={"targets": [*asked.values(), *left]}))

    def progress(self, work: Deprovisioning, target: Target) -> Progress:
        match work.route:
            case Route.BROKER:
                return self.broker.progress(target)
            case Route.RUNTIME:
                return deletion_progress(self.runtime(target), uid=target.operation)
            case Route.PROVISIONER:
                return self.provisioner.progress(target.operation, marks.account(work.shoot))

    def instances(self, shoot: Obj) -> list[Target]:
        url = self.settings.database_url
        source = Database(url, self.settings) if url else self.broker
        found = source.instances(marks.runtime_ids(shoot), shoot["metadata"]["name"])
        return [instance for instance in found if marks.matches(shoot, instance)]

    def _through_runtimes(self, shoot: Obj) -> Deprovisioning | Verdict | None:
        if not (runtimes := self._runtimes(shoot)):
            return None
        targets = [Target(id=each["metadata"]["name"], shoot_name=shoot["metadata"]["name"]) for each in runtimes]
        work = Deprovisioning(route=Route.RUNTIME, shoot=shoot, targets=targets)
        return self._protection(runtimes) or self._unless_disputed(work)

    def _runtimes(self, shoot: Obj) -> list[Obj]:
        return runtimes_of(shoot, self.control_plane, self.settings.runtimes_namespace)

    def _protection(self, runtimes: list[Obj]) -> Verdict | None:
        for runtime in runtimes:
            if found := objection(self._snapshot.policy, "shoot.retire", runtime, self.control_plane.passed(self._now)):
                return Verdict(False, found.rule, f"{describe(runtime)} stands for it: {found.reason}", found.due)
        return None

    def _unless_barred(self, work: Deprovisioning) -> Deprovisioning | Verdict:
        """The broker deletes an instance's Runtime, so a protected one bars that route too."""
        at_risk = work.route is Route.BROKER and self.settings.runtimes_cluster and work.having(Phase.NEW)
        return self._protection(self._runtimes(work.shoot) if at_risk else []) or self._unless_disputed(work)

    def _unless_disputed(self, work: Deprovisioning) -> Deprovisioning | Verdict:
        garden = self._snapshot.cluster(self._shoots.cluster)
        for target in work.having(Phase.NEW):
            if other := other_owner(garden, self._shoots.namespaces, work.shoot, target.shoot_name):
                return Verdict(False, "kyma.disputed", f"{work.name(target)} may belong to {other}")
        return work

    def _why_no_route(self, shoot: Obj) -> str:
        settings = self.settings
        reasons = []
        if not marks.runtime_ids(shoot):
            reasons.append("its runtime id is empty")
        if settings.broker_url:
            reasons.append("no instance of the broker matches it")
        if settings.runtimes_cluster:
            reasons.append("no Runtime matches it")
        if settings.provisioner_url:
            reasons.append(f"the Provisioner needs the annotation {marks.PROVISIONER_ID} and the label {marks.ACCOUNT}")
        return "; ".join(reasons) or "shoots.kyma sets no route"


def _still_set(value: T | None, key: str) -> T:
    if value is None:
        raise Permanent(f"its deprovisioning needs shoots.kyma.{key}, which this worker's policy lacks")
    return value
