"""Creates what a cloud bills: bound claims, running pods and load balancers. Each has the label `case`."""

from collections import Counter, defaultdict

from prometheus_client.parser import text_string_to_metric_families

from deadhead.base.processes import wait_for
from deadhead.kube.objects import NAMESPACE, terminating
from deadhead.monitoring.metrics import exposition
from deadhead.schema.policy import load_policy

GIB = 2**30
NOTHING = {"storageBytes": 0, "cpuMillicores": 0, "memoryBytes": 0, "loadBalancers": 0}
PRICES = {
    "currency": "EUR",
    "cpu": 25,
    "memory": 3.5,
    "storage": 0.08,
    "loadBalancer": 18,
    "machines": {"m5.large": 70},
}
CONTAINER = {"name": "main", "image": "app", "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}}


def create(admin, kind, namespace, name, spec, status=None, api_version="v1", **metadata):
    metadata |= {"name": name, "labels": {"case": namespace or name.partition(".")[0]}}
    if namespace:
        metadata["namespace"] = namespace
    created = admin.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
    return admin.set_status(created, status) if status else created


def claim(admin, namespace, name, gibibytes, reclaim_policy=None):
    """Create a claim. With a reclaim policy it is bound to a volume, and otherwise it is Pending."""
    size = {"storage": f"{gibibytes}Gi"}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}
    created = create(admin, "PersistentVolumeClaim", namespace, name, spec)
    return bind(admin, created, gibibytes, reclaim_policy) if reclaim_policy else created


def bind(admin, pending_claim, gibibytes, reclaim_policy):
    """Create a volume for a claim, and bind the two as their controller would."""
    size = {"storage": f"{gibibytes}Gi"}
    namespace = pending_claim["metadata"]["namespace"]
    name = pending_claim["metadata"]["name"]
    volume_name = f"{namespace}.{name}"
    created = admin.patch(pending_claim, {"spec": {"volumeName": volume_name}})
    created = admin.set_status(created, {"phase": "Bound", "capacity": size})
    volume = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": size,
        "csi": {"driver": "disks.example.com", "volumeHandle": volume_name},
        "persistentVolumeReclaimPolicy": reclaim_policy,
        "claimRef": {"namespace": namespace, "name": name, "uid": created["metadata"]["uid"]},
    }
    create(admin, "PersistentVolume", None, volume_name, volume, {"phase": "Bound"})
    return created


def pod(admin, namespace, name, phase, owning_object=None):
    references = []
    if owning_object:
        reference = {key: owning_object[key] for key in ("apiVersion", "kind")}
        references = [
            reference | {key: owning_object["metadata"][key] for key in ("name", "uid")} | {"controller": True}
        ]
    return create(
        admin, "Pod", namespace, name, {"containers": [CONTAINER]}, {"phase": phase}, ownerReferences=references
    )


def stateful_set(admin, namespace, replicas, ready):
    template = {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [CONTAINER]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    status = {"replicas": replicas, "readyReplicas": ready}
    return create(admin, "StatefulSet", namespace, "db", spec, status, "apps/v1")


def load_balancer(admin, namespace, name, service_type="LoadBalancer"):
    create(admin, "Service", namespace, name, {"type": service_type, "ports": [{"port": 80}]})


def let_namespace_go(admin, namespace):
    """Wait until the Namespace is being deleted, and do the last of what its controller would. None runs here."""
    wait_for(lambda: terminating(admin.cluster.get(NAMESPACE, None, namespace)), "its deletion")
    leaving = admin.cluster.get(NAMESPACE, None, namespace)
    admin.cluster._transport.request("PUT", f"{NAMESPACE.path_of(leaving)}/finalize", body=leaving | {"spec": {}})


def metrics(system, by=None):
    """Scrape the metrics, and sum each one's series, or those with each value of the label `by`."""
    sums = defaultdict(Counter) if by else Counter()
    for family in text_string_to_metric_families(exposition(system.ledger, load_policy(system.policy_file)).decode()):
        for sample in family.samples:
            name = sample.name.removeprefix("deadhead_")
            if by:
                sums[name][sample.labels.get(by)] += sample.value
            else:
                sums[name] += sample.value
    return sums
