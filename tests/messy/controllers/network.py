"""Stands in for the controllers of Endpoints and EndpointSlices, and for whatever gives out public addresses."""

from tests.messy.controllers.kubelet import is_ready, live_pods
from tests.messy.installers import CONTROLLER_MANAGER, Installer
from tests.messy.manifests import hex_id, namespaced_reference, obj, suffix

_PORTS = [{"name": "http", "port": 8080, "protocol": "TCP"}]


def publish_endpoints(planter):
    # So far, the only Endpoints are those that someone has written by hand.
    for endpoints in planter.objects("Endpoints"):
        _mirror(planter.site_of(endpoints).part_of(endpoints).by(CONTROLLER_MANAGER), endpoints)

    for service in planter.objects("Service"):
        if "selector" in service["spec"]:
            site = planter.site_of(service).part_of(service).by(CONTROLLER_MANAGER)
            pods = live_pods(planter, service["metadata"]["namespace"], service["spec"]["selector"])
            site.add(_endpoints(service, pods), _endpoint_slice(service, pods))


def _inherited_labels(service):
    labels = service["metadata"].get("labels", {})
    is_headless = service["spec"]["clusterIP"] == "None"
    return labels | ({"service.kubernetes.io/headless": ""} if is_headless else {})


def _location(pod):
    return {"nodeName": pod["spec"]["nodeName"], "targetRef": namespaced_reference(pod)}


def _endpoints(service, pods):
    subset = {"ports": _PORTS}
    for pod in pods:
        addresses = subset.setdefault("addresses" if is_ready(pod) else "notReadyAddresses", [])
        addresses.append({"ip": pod["status"]["podIP"], **_location(pod)})
    labels = _inherited_labels(service) | {"endpoints.kubernetes.io/managed-by": "endpoint-controller"}
    return obj("Endpoints", service["metadata"]["name"], labels=labels, subsets=[subset] if pods else [])


def _endpoint_slice(service, pods):
    endpoints = []
    for pod in pods:
        conditions = {"ready": is_ready(pod), "serving": is_ready(pod), "terminating": False}
        endpoints.append({"addresses": [pod["status"]["podIP"]], "conditions": conditions, **_location(pod)})
    return _slice(service, "endpointslice", _inherited_labels(service), endpoints, _PORTS if pods else None)


def _mirror(site, endpoints):
    (subset,) = endpoints["subsets"]
    mirrored = [{"addresses": [address["ip"]], "conditions": {"ready": True}} for address in subset["addresses"]]
    site.add(_slice(endpoints, "endpointslicemirroring", {}, mirrored, subset["ports"]))


def _slice(owner, controller, labels, endpoints, ports):
    name = owner["metadata"]["name"]
    labels = labels | {
        "kubernetes.io/service-name": name,
        "endpointslice.kubernetes.io/managed-by": f"{controller}-controller.k8s.io",
    }
    body = {"addressType": "IPv4", "endpoints": endpoints, "ports": ports}
    return obj("EndpointSlice", f"{name}-{suffix(name)}", labels=labels, owner=owner, **body)


def assign_addresses(planter):
    for service in planter.objects("Service"):
        if service["spec"]["type"] == "LoadBalancer":
            site = planter.site_of(service).by(Installer("cloud-controller-manager"))
            site.patch(service, {"metadata": {"finalizers": ["service.kubernetes.io/load-balancer-cleanup"]}})
            site.set_status(service, _address_of(service["metadata"]["name"]))
    for ingress in planter.objects("Ingress"):
        site = planter.site_of(ingress).by(Installer("nginx-ingress-controller"))
        site.set_status(ingress, _address_of("ingress-nginx-controller"))


def _address_of(service_name):
    return {"loadBalancer": {"ingress": [{"hostname": f"{hex_id(service_name)}.elb.example.com"}]}}
