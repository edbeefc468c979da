"""Works out whether a seed's system components are healthy, from the conditions of their ManagedResources.

The reasons and messages are Gardener's own, word for word, so that the Seed's condition reads as a gardenlet's would.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from deadhead.base.errors import DeadheadError
from deadhead.base.patterns import matches, namespaces_to_list
from deadhead.base.text import counted
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, condition, describe, dig

MANAGED_RESOURCE = Resource("resources.gardener.cloud/v1alpha1", "ManagedResource", "managedresources")
MEMBER_TIMEOUT = 5
"""The seconds for which a member may stay silent. This is short, because the wait takes up a worker's slot."""

_BAD_STATUSES = {
    "ResourcesApplied": ("False", "Unknown"),
    "ResourcesHealthy": ("False", "Unknown"),
    "ResourcesProgressing": ("True", "Unknown"),
}
"""The conditions that a ManagedResource must have, in the order of their checks, with the statuses that fail."""


@dataclass(frozen=True)
class Health:
    """The result of one health check. `check_health` makes it, and `conditions` turns it into a Seed's condition."""

    status: str
    """`True`, `False`, or `Unknown` if the check could not be made."""
    reason: str
    message: str
    source: str = ""
    """The ManagedResources that the result rests on. Gardener's message leaves them out, so only our results say it."""


def check_health(member: Cluster, namespaces: list[str]) -> Health:
    """List the member's ManagedResources in the namespaces, and assess them. A failed list gives `Unknown`."""
    managed_resources: list[Obj] = []
    for namespace in namespaces_to_list(namespaces):
        try:
            listed = member.list(MANAGED_RESOURCE, namespace, timeout=MEMBER_TIMEOUT)
            # The order is fixed, so that the first fault, and with it the reason, changes only when something has.
            ordered = sorted(listed, key=lambda obj: (obj["metadata"]["namespace"], obj["metadata"]["name"]))
            managed_resources += [obj for obj in ordered if matches(obj["metadata"]["namespace"], namespaces)]
        except DeadheadError as error:
            message = f"failed listing ManagedResources in namespace {namespace or ', '.join(namespaces)}: {error}"
            return Health("Unknown", "ConditionCheckError", message)
    return assess(managed_resources)


def assess(managed_resources: Iterable[Obj]) -> Health:
    """Return the fault of the first system component that has one. Without any, the seed is healthy."""
    components = [obj for obj in managed_resources if is_system_component(obj)]
    for component in components:
        if fault := first_fault(component):
            return fault

    source = f"{counted(len(components), 'ManagedResource')} with a class"
    if not components:
        source += ": is this the right cluster, and are these the right namespaces?"
    return Health("True", "SystemComponentsRunning", "All system components are healthy.", source)


def is_system_component(managed_resource: Obj) -> bool:
    """Tell whether a ManagedResource is the seed's own. Those without a class deploy to a shoot."""
    return dig(managed_resource, "spec", "class") is not None


def first_fault(managed_resource: Obj) -> Health | None:
    """Return the first thing that is wrong with one ManagedResource, or None if it is healthy."""
    metadata = managed_resource["metadata"]
    conditions = {name: condition(managed_resource, name) or {} for name in _BAD_STATUSES}

    def failing(reason: str | None, message: str | None) -> Health:
        return Health("False", reason or "Unspecified", message or "No message given.", describe(managed_resource))

    # The status must be about the present spec. If a failed apply is why it is not, that says more.
    generation = metadata.get("generation", 0)
    observed_generation = dig(managed_resource, "status", "observedGeneration") or 0
    if generation != observed_generation:
        applied = conditions["ResourcesApplied"]
        if applied.get("status") == "False" and applied.get("reason") == "ApplyFailed":
            return failing("ApplyFailed", applied.get("message"))
        name = f"{metadata['namespace']}/{metadata['name']}"
        message = f"observed generation of managed resource '{name}' outdated ({observed_generation}/{generation})"
        return failing("OutdatedStatus", message)

    for condition_type, found in conditions.items():
        if found.get("status") in _BAD_STATUSES[condition_type]:
            return failing(found.get("reason"), found.get("message"))

    missing_types = " ".join(condition_type for condition_type, found in conditions.items() if not found)
    if missing_types:
        message = f"ManagedResource {metadata['name']} is missing the following condition(s), [{missing_types}]"
        return failing("MissingManagedResourceCondition", message)
    return None
