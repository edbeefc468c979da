"""Checks that a discovery has left nothing out.

For a moment after its start, an API server leaves custom resources and aggregated APIs out of discovery, and gives no
sign of it. What those objects own, hold or use would then go unseen. The lists of CRDs and APIServices come from
storage, so they show what discovery should have had.
"""

from typing import TYPE_CHECKING

from deadhead.base.errors import Permanent, Transient
from deadhead.kube.discovery import READYZ, Discovery, readiness_check
from deadhead.kube.objects import API_SERVICE, CRD, Obj, Resource, labels, terminating, true_condition

if TYPE_CHECKING:
    from deadhead.kube.cluster import Cluster

_AUTOMANAGED_LABEL = "kube-aggregator.kubernetes.io/automanaged"
"""The server puts this label on the APIServices that it makes itself, for built-in groups and for CRDs."""


def missing_api_versions(discovery: Discovery, cluster: "Cluster") -> dict[str, str]:
    """Return the API versions that `discovery` should have and lacks, each with a reason.

    Where the account may not list CRDs or APIServices, ask the server whether it is ready, and raise Transient if it
    says no. If it refuses that question too, trust the discovery.
    """
    definitions = _list_if_allowed(cluster, CRD)
    services = _list_if_allowed(cluster, API_SERVICE)
    if definitions is None or services is None:
        with readiness_check(cluster.name):
            cluster.read(READYZ, parse=lambda _: {})  # The reply is plain text, and only its status matters.
    missing = _missing_custom_apis(discovery, cluster, definitions or [])
    missing += _missing_aggregated_apis(discovery, services or [])
    return {
        api_version: f"API group {api_version} is missing from discovery, as it is while an API server starts"
        for api_version in missing
        if api_version not in discovery.broken
    }


def _list_if_allowed(cluster: "Cluster", resource: Resource) -> list[Obj] | None:
    """List the metadata of a resource's objects, or return None if the server refuses that for good."""
    try:
        return list(cluster.list(resource, metadata_only=True))
    except Permanent:
        return None
    except Transient as error:
        if not error.status:
            # No reply came, so the trouble is with the whole cluster and not with this list.
            raise
        problem = f"cluster {cluster.name} may be hiding some kinds, since its {resource} cannot be listed: {error}"
        raise Transient(problem, error.retry_after, error.status) from None


def _missing_custom_apis(discovery: Discovery, cluster: "Cluster", definitions: list[Obj]) -> list[str]:
    """Return the served API versions of each established CRD that discovery lacks. Only those CRDs are read whole."""
    discovered = {str(resource) for resource in discovery.resources}
    names = {definition["metadata"]["name"] for definition in definitions if not terminating(definition)}
    missing = []
    for name in sorted(names - discovered):
        definition = cluster.find(CRD, None, name)
        # A CRD whose names were not accepted has no objects, and belongs in no discovery.
        if definition and true_condition(definition, "Established"):
            spec = definition["spec"]
            missing += [f"{spec['group']}/{version['name']}" for version in spec["versions"] if version.get("served")]
    return missing


def _missing_aggregated_apis(discovery: Discovery, services: list[Obj]) -> list[str]:
    """Return the API versions that have an APIService, which is named `VERSION.GROUP`, and that discovery lacks."""
    missing = []
    for service in services:
        version, _, group = service["metadata"]["name"].partition(".")
        api_version = f"{group}/{version}"
        if _AUTOMANAGED_LABEL not in labels(service) and api_version not in discovery.api_versions:
            missing.append(api_version)
    return missing
