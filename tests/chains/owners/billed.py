"""Creates what a cloud bills: bound claims, running pods and load balancers. Each has the label `case`."""

GIB = 2**30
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
    if not reclaim_policy:
        return create(admin, "PersistentVolumeClaim", namespace, name, spec)
    volume_name = f"{namespace}.{name}"
    status = {"phase": "Bound", "capacity": size}
    created = create(admin, "PersistentVolumeClaim", namespace, name, spec | {"volumeName": volume_name}, status)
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
