"""Lists the Helm records and the workloads of one namespace, to find the last deploy of anything in it."""

from collections import defaultdict

from deadhead.features.expiry.idle import deploys
from deadhead.features.expiry.idle.deploys import Deploy, created_at
from deadhead.kube.helm.releases import DRIVERS, belongs_to, is_release
from deadhead.kube.objects import NAMESPACE, Obj, Resource, cache_key, controller, is_a, labels
from deadhead.safety.gaps import EvidenceGap
from deadhead.safety.outlines import outline_of
from deadhead.safety.surveys import Surveyor


class DeploySearch:
    """The deploys of one namespace. `Surroundings` makes one for all objects there, and checks its `gaps`."""

    def __init__(self, surveyor: Surveyor, namespace: str) -> None:
        """List the namespace. No request's failure is raised."""
        self._surveyor = surveyor
        self._namespace = namespace
        self.gaps: list[EvidenceGap] = []
        self._found: list[tuple[Obj, Deploy]] = []
        """Each deploy, with the outline of the record or workload that shows it."""

        for kind in DRIVERS.values():
            for record in self._list(kind):
                if deploy := deploys.helm_revision(record):
                    self._found.append((outline_of(record), deploy))

        # The history is listed after the workloads, so that it has every template that they have.
        workloads = [obj for kind in deploys.WITH_A_TEMPLATE for obj in self._list(kind, metadata_only=False)]
        workloads += [obj for kind in deploys.OTHER_WORKLOADS for obj in self._list(kind)]
        history = defaultdict[str, list[Obj]](list)
        for obj in (*workloads, *self._list(deploys.CONTROLLER_REVISION)):
            reference = controller(obj)
            if reference and obj["kind"] in deploys.HISTORY:
                history[reference["uid"]].append(obj)
        for workload in filter(deploys.is_deployed_by_people, workloads):
            self._found.append((outline_of(workload), deploys.last_deploy_of(workload, history[cache_key(workload)])))

    def last_deploy_of(self, obj: Obj) -> Deploy:
        """Return the last deploy in a Namespace, of a Helm release or of a workload. Its own creation counts as one."""
        own = Deploy(created_at(obj), "its creation")
        if is_a(NAMESPACE, obj):
            others = [deploy for _, deploy in self._found]
        elif is_release(obj):
            own = Deploy(created_at(obj), f"its revision {labels(obj).get('version')}")
            others = [deploy for outline, deploy in self._found if belongs_to(obj, outline)]
        else:
            others = [deploy for outline, deploy in self._found if cache_key(outline) == cache_key(obj)]
        return max([own, *others], key=lambda deploy: deploy.at)

    def _list(self, kind: Resource, *, metadata_only: bool = True) -> list[Obj]:
        listing = self._surveyor.list_now(kind, self._namespace, lambda obj: obj, metadata_only=metadata_only)
        if isinstance(listing, EvidenceGap):
            self.gaps.append(listing)
            return []
        return listing
