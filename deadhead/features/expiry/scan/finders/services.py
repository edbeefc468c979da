"""Finds load balancers with nothing behind them, and webhooks and APIs whose Service is gone."""

from collections.abc import Iterator

from deadhead.base.times import parse_time
from deadhead.features.expiry.scan.findings import Suspicion
from deadhead.features.expiry.scan.inventory import Inventory
from deadhead.kube.objects import API_SERVICE, SERVICE, Obj, Resource, condition, dig, labels, object_name

_ENDPOINTS = Resource("v1", "Endpoints", "endpoints")
_ENDPOINT_SLICE = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
_WEBHOOK_KINDS = ("ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")


def idle_load_balancers(inventory: Inventory) -> Iterator[Suspicion]:
    for service in inventory.objects(SERVICE):
        if dig(service, "spec", "type") == "LoadBalancer" and (evidence := _why_idle(service, inventory)):
            yield Suspicion(service, "idle-load-balancer", evidence, ["its address may be in DNS, and is lost with it"])


def _why_idle(service: Obj, inventory: Inventory) -> str | None:
    """Say why nothing answers behind a Service, or return None if something does or soon may."""
    namespace = service["metadata"]["namespace"]
    selector = dig(service, "spec", "selector")
    if not selector:
        return None if _has_addresses(service, inventory) else "it has no selector and no endpoints"

    pods = [pod for pod in inventory.pods[namespace] if selector.items() <= labels(pod.outline).items()]
    if pods:
        reasons = {pod.trouble.reason if pod.trouble else "" for pod in pods}
        return f"none of its pods works ({', '.join(sorted(reasons))})" if all(reasons) else None
    workloads = [each for each in inventory.workloads[namespace] if selector.items() <= each.pod_labels.items()]
    if not all(workload.does_no_work for workload in workloads):
        return None
    stopped = [f"{workload} {workload.why_stopped}" for workload in workloads if workload.why_stopped]
    return ", and ".join(["no pod is behind it", *stopped])


def _has_addresses(service: Obj, inventory: Inventory) -> bool:
    namespace = service["metadata"]["namespace"]
    name = service["metadata"]["name"]
    if dig(inventory.cluster.get(_ENDPOINTS, namespace, name), "subsets"):
        return True
    slices = inventory.cluster.list(_ENDPOINT_SLICE, namespace)
    return any(each.get("endpoints") and labels(each).get("kubernetes.io/service-name") == name for each in slices)


def webhooks_without_a_service(inventory: Inventory) -> Iterator[Suspicion]:
    for kind in _WEBHOOK_KINDS:
        for configuration in inventory.objects(inventory.kinds.get(("admissionregistration.k8s.io", kind))):
            webhooks = configuration.get("webhooks") or ()
            missing = [_missing_service(dig(webhook, "clientConfig", "service"), inventory) for webhook in webhooks]
            if any(missing):
                evidence = f"its {', '.join(sorted(set(filter(None, missing))))} does not exist"
                against = ["its add-on may be about to be installed again"]
                if not all(missing):
                    against.append("its other webhooks may work")
                yield Suspicion(configuration, "service-gone", evidence, against)


def apis_without_a_service(inventory: Inventory) -> Iterator[Suspicion]:
    for api in inventory.objects(API_SERVICE):
        if missing := _missing_service(dig(api, "spec", "service"), inventory):
            evidence = f"its {missing} does not exist, so discovery fails and Namespaces cannot finish terminating"
            since = parse_time(dig(condition(api, "Available"), "lastTransitionTime"))
            yield Suspicion(api, "service-gone", evidence, ["its add-on may be about to be installed again"], since)


def _missing_service(reference: Obj | None, inventory: Inventory) -> str | None:
    """Name the Service that a reference points to, if that does not exist."""
    if not reference or inventory.cluster.get(SERVICE, reference["namespace"], reference["name"], metadata_only=True):
        return None
    return object_name(SERVICE.kind, reference["namespace"], reference["name"])
