"""Lists the Helm records and the workloads of one namespace, to find the last deploy of anything in it."""

from collections import defaultdict
from typing import NamedTuple

from deadhead.features.expiry.idle import deploys
from deadhead.features.expiry.idle.deploys import Deploy
from deadhead.kube.helm.releases import DRIVERS, belongs_to, is_release
from deadhead.kube.objects import NAMESPACE, Obj, Resource, cache_key, controller, created_at, describe, is_a, labels
from deadhead.safety.gaps import EvidenceGap
from deadhead.safety.outlines import outline_of
from deadhead.safety.surveys import Surveyor


class Template(NamedTuple):
    """One workload's pod template, as a look has seen it."""

    digest: str
    changed_at: float
    """When the workload shows it to have changed."""


class Deploys(NamedTuple):
    """What a search has found about one Namespace, release or workload."""

    last: Deploy
    templates: dict[str, Template]
    """The templates of its workloads, by words that name each workload."""


class _Found(NamedTuple):
    outline: Obj
    """The record or the workload that shows the deploy."""
    deploy: Deploy
    digest: str = ""
    """The digest of the workload's template, if that is one that people change."""


class DeploySearch:
    """The deploys of one namespace. `Surroundings` makes one for all objects there, and checks its gaps."""

    def __init__(self, surveyor: Surveyor, namespace: str) -> None:
        """List the namespace. No request's failure is raised."""
        self._surveyor = surveyor
        self._namespace = namespace
        self._gaps: list[EvidenceGap] = []
        self._found: list[_Found] = []

        for kind in DRIVERS.values():
            for record in self._list(kind):
                if deploy := deploys.helm_revision(record):
                    self._found.append(_Found(outline_of(record), deploy))

        # The history is listed after the workloads, so that it has every template that they have.
        workloads = [obj for kind in deploys.WITH_A_TEMPLATE for obj in self._list(kind, metadata_only=False)]
        workloads += [obj for kind in deploys.OTHER_WORKLOADS for obj in self._list(kind)]
        history = defaultdict[str, list[Obj]](list)
        for obj in (*workloads, *self._list(deploys.CONTROLLER_REVISION)):
            reference = controller(obj)
            if reference and obj["kind"] in deploys.HISTORY:
                history[reference["uid"]].append(obj)
        for workload in filter(deploys.is_deployed_by_people, workloads):
            deploy = deploys.last_deploy_of(workload, history[cache_key(workload)])
            has_a_template = any(is_a(kind, workload) for kind in deploys.WITH_A_TEMPLATE)
            digest = deploys.template_digest(workload) if has_a_template else ""
            self._found.append(_Found(outline_of(workload), deploy, digest))

    def gaps_about(self, obj: Obj) -> list[EvidenceGap]:
        """Return the failed lists that may hide a deploy of the object. Helm's records count for a Namespace only."""
        if is_a(NAMESPACE, obj):
            return self._gaps
        return [gap for gap in self._gaps if gap.resource not in DRIVERS.values()]

    def deploys_of(self, obj: Obj) -> Deploys:
        """Return the deploys in a Namespace, of a Helm release or of a workload. Its own creation counts as one."""
        own = Deploy(created_at(obj), "its creation")
        if is_a(NAMESPACE, obj):
            others = self._found
        elif is_release(obj):
            own = Deploy(created_at(obj), f"its revision {labels(obj).get('version')}")
            others = [found for found in self._found if belongs_to(obj, found.outline)]
        else:
            others = [found for found in self._found if cache_key(found.outline) == cache_key(obj)]
        last = max([own, *(found.deploy for found in others)], key=lambda deploy: deploy.at)
        templates = {
            describe(found.outline): Template(found.digest, found.deploy.at) for found in others if found.digest
        }
        return Deploys(last, templates)

    def _list(self, kind: Resource, *, metadata_only: bool = True) -> list[Obj]:
        listing = self._surveyor.list_now(kind, self._namespace, lambda obj: obj, metadata_only=metadata_only)
        if isinstance(listing, EvidenceGap):
            self._gaps.append(listing)
            return []
        return listing
