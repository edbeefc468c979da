"""Whether a seed's system components are healthy, going by their ManagedResources, in Gardener's words."""

from collections.abc import Iterable
from dataclasses import dataclass

from deadhead.base.errors import DeadheadError
from deadhead.base.patterns import matches, places
from deadhead.base.text import counted
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, condition, describe, dig

MANAGED_RESOURCE = Resource("resources.gardener.cloud/v1alpha1", "ManagedResource", "managedresources")
MEMBER_TIMEOUT = 5
"""How long a member may stay silent. It is short, as the wait takes up a worker's slot."""

_BAD_STATUSES = {
    "ResourcesApplied": ("False", "Unknown"),
    "ResourcesHealthy": ("False", "Unknown"),
    "ResourcesProgressing": ("True", "Unknown"),
}


@dataclass(frozen=True)
class Health:
    status: str
    """`True`, `False`, or `Unknown` if the check could not be made."""
    reason: str
    message: str
    source: str = ""
    """What this rests on, which Gardener's message leaves out."""


def is_system_component(resource: Obj) -> bool:
    return dig(resource, "spec", "class") is not None


def fault(resource: Obj) -> Health | None:
    """The first thing that is wrong with one ManagedResource."""
    metadata = resource["metadata"]
    conditions = {kind: condition(resource, kind) or {} for kind in _BAD_STATUSES}

    def failing(reason: str | None, message: str | None) -> Health:
        return Health("False", reason or "Unspecified", message or "No message given.", describe(resource))

    generation, observed = metadata.get("generation", 0), dig(resource, "status", "observedGeneration") or 0
    if generation != observed:
        applied = conditions["ResourcesApplied"]
        if (applied.get("status"), applied.get("reason")) == ("False", "ApplyFailed"):
            return failing("ApplyFailed", applied.get("message"))
        name = f"{metadata['namespace']}/{metadata['name']}"
        message = f"observed generation of managed resource '{name}' outdated ({observed}/{generation})"
        return failing("OutdatedStatus", message)
    for kind, found in conditions.items():
        if found.get("status") in _BAD_STATUSES[kind]:
            return failing(found.get("reason"), found.get("message"))
    if missing := " ".join(kind for kind, found in conditions.items() if not found):
        message = f"ManagedResource {metadata['name']} is missing the following condition(s), [{missing}]"
        return failing("MissingManagedResourceCondition", message)
    return None


def assess(resources: Iterable[Obj]) -> Health:
    """The first failing system component decides."""
    components = list(filter(is_system_component, resources))
    source = f"{counted(len(components), 'ManagedResource')} with a class"
    if not components:
        source += ": is this the right cluster, and are these the right namespaces?"
    healthy = Health("True", "SystemComponentsRunning", "All system components are healthy.", source)
    return next(filter(None, map(fault, components)), healthy)


def check_health(member: Cluster, namespaces: list[str]) -> Health:
    resources: list[Obj] = []
    for namespace in places(namespaces):
        try:
            listed = member.list(MANAGED_RESOURCE, namespace, timeout=MEMBER_TIMEOUT)
            # In a fixed order, so that the reason changes only when something has.
            ordered = sorted(listed, key=lambda each: (each["metadata"]["namespace"], each["metadata"]["name"]))
            resources += [each for each in ordered if matches(each["metadata"]["namespace"], namespaces)]
        except DeadheadError as error:
            message = f"failed listing ManagedResources in namespace {namespace or ', '.join(namespaces)}: {error}"
            return Health("Unknown", "ConditionCheckError", message)
    return assess(resources)
