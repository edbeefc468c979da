"""Finds Namespaces that are stuck terminating, or in which nothing happens. A built-in rule finds the empty ones."""

import re
from collections.abc import Iterator

from deadhead.base.text import shorten
from deadhead.base.times import DAY, format_duration, parse_time
from deadhead.features.expiry.scan.findings import Suspicion, may_have_traffic
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.features.expiry.scan.workloads import Workload
from deadhead.kube.objects import Obj, dig, terminating
from deadhead.safety.contents import comes_with_a_namespace
from deadhead.safety.managers import manager_of

IDLE_PREVIEW = 30 * DAY
"""What is named like something temporary counts as idle after this long without a deploy, even if it is running."""

_INERT_KINDS = {
    *("ConfigMap", "Secret", "ServiceAccount", "Role", "RoleBinding", "ResourceQuota", "LimitRange", "NetworkPolicy"),
    "Pod",  # Any that are left have finished or are broken.
}
_TEMPORARY_NAME = re.compile(
    r"(^|-)((pr|mr)-?[0-9]+|preview|review|feat|feature|branch|tmp|temp|test|demo|poc|sandbox|scratch|experiment)(-|$)"
)


def looks_temporary(name: str) -> bool:
    """Tell whether a name is of the sort that people give to previews and experiments, such as `shop-pr-12`."""
    return bool(_TEMPORARY_NAME.search(name))


def stuck_namespaces(inventory: Inventory) -> Iterator[Suspicion]:
    for namespace in filter(terminating, inventory.namespaces()):
        conditions = dig(namespace, "status", "conditions") or ()
        obstacles = [entry.get("message") or entry["type"] for entry in conditions if entry.get("status") == "True"]
        evidence = shorten("; ".join(["it has been deleted, and is still terminating", *obstacles]))
        against = ["removing its finalizers would leave behind whatever they are there to clean up"]
        since = parse_time(namespace["metadata"]["deletionTimestamp"])
        yield Suspicion(namespace, "stuck-namespace", evidence, against, since)


def idle_namespaces(inventory: Inventory) -> Iterator[Suspicion]:
    """Find the Namespaces in which nothing works, and the previews in which nothing has been deployed for long."""
    with_claims = {namespace for namespace, _name in inventory.claims}
    for namespace in inventory.namespaces():
        name = namespace["metadata"]["name"]
        is_the_platforms = name == "default" or name.startswith(("kube-", "openshift"))
        if is_the_platforms or terminating(namespace) or namespace["metadata"].get("ownerReferences"):
            continue
        workloads = inventory.workloads[name]
        working_pods = [pod for pod in inventory.pods[name] if not pod.trouble]
        last_active = max(filter(None, (workload.last_active for workload in workloads)), default=None)

        if working_pods or not all(workload.does_no_work for workload in workloads):
            if looks_temporary(name):
                yield from _if_abandoned(namespace, workloads, len(working_pods), inventory.now)
        elif workloads or name in with_claims or _has_only_configuration(name, inventory):
            against = ["it may hold configuration or data that is read from elsewhere"]
            yield Suspicion(
                namespace, "idle-namespace", "no pod in it works, and none will start", against, last_active
            )


def _if_abandoned(namespace: Obj, workloads: list[Workload], working_pods: int, now: float) -> Iterator[Suspicion]:
    deploys = [
        workload.last_deploy for workload in workloads if not workload.outline["metadata"].get("ownerReferences")
    ]
    if deploys and now - max(deploys) >= IDLE_PREVIEW:
        idle_for = format_duration(now - max(deploys), units=1)
        evidence = f"it is named like a preview, and nothing has been deployed in it for {idle_for}"
        against = [may_have_traffic(working_pods)]
        yield Suspicion(namespace, "idle-namespace", evidence, against, max(deploys))


def _has_only_configuration(namespace: str, inventory: Inventory) -> bool:
    """Tell whether a namespace without workloads has nothing that could work by itself.

    A custom resource, a Service or an Ingress can. Gardener's projects, for example, have only Shoots. And what
    Helm, Argo CD or Flux has put there is likely to be read from elsewhere.
    """
    is_empty = True
    for resource in inventory.kinds.values():
        if resource.namespaced:
            if str(resource) in inventory.cluster.failures:
                return False
            for obj in inventory.cluster.list(resource, namespace, metadata_only=True):
                manager = manager_of(obj)
                if resource.kind not in _INERT_KINDS or (manager and manager.certain):
                    return False
                is_empty = is_empty and comes_with_a_namespace(obj)
    return not is_empty
