"""A stand-in for KubeVela: its two kinds as small CRDs, and the objects that its controller would leave behind.

For each Application, the controller keeps ResourceTrackers whose entries name the objects that it has dispatched. No
controller runs here, so the caller creates those objects and then plants a tracker that lists them.
"""

import base64
import gzip
from collections.abc import Callable, Iterable

import orjson
import zstandard

from deadhead.features.kubevela.trackers import APP_NAME, APP_NAMESPACE, APP_REVISION, APP_UID, APPLICATION, TRACKER
from deadhead.kube.objects import DEPLOYMENT, SERVICE, Obj
from deadhead.sandbox.admin import Admin, manifest

READY = {
    "phase": "Running",
    "conditions": [{"type": "Ready", "status": "True"}],
    "containerStatuses": [{"name": "app", "ready": True, "state": {"running": {}}}],
}
"""The status of a healthy pod."""
CRASHING = {
    "phase": "Running",
    "containerStatuses": [{"name": "app", "restartCount": 7, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}],
}
"""The status of a pod whose container keeps crashing."""

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": gzip.compress,
    "zstd": lambda data: zstandard.ZstdCompressor(write_content_size=False, write_checksum=True).compress(data),
}


def install_kubevela(admin: Admin) -> None:
    """Define Application and ResourceTracker as small CRDs."""
    admin.define(APPLICATION)
    admin.define(TRACKER)


def deployment(namespace: str, name: str, replicas: int = 1) -> Obj:
    """Build the manifest of a Deployment whose pods have the label `app=NAME`."""
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest(DEPLOYMENT, namespace, name, spec)


def service(namespace: str, name: str) -> Obj:
    """Build the manifest of a Service that selects the pods of the Deployment with the same name."""
    spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
    return manifest(SERVICE, namespace, name, spec)


def tracker_entry(obj: Obj, **fields: object) -> Obj:
    """Build a tracker's entry for an object. The component has the object's name, unless `fields` say otherwise."""
    metadata = obj["metadata"]
    reference = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "namespace": metadata.get("namespace") or ""}
    return reference | {"name": metadata["name"], "component": metadata["name"], **fields}


def compressed(entries: object, method: str) -> Obj:
    """Build a tracker's `spec.compression`, which holds its entries. The method is `gzip` or `zstd`."""
    compress = _COMPRESSORS[method]
    data = compress(orjson.dumps(entries))
    return {"type": method, "data": base64.b64encode(data).decode()}


def plant_application(
    admin: Admin, namespace: str, name: str, entries: Iterable[Obj] | None = None, **metadata: object
) -> Obj:
    """Create an Application in the phase `running`, and with `entries` also its current tracker.

    The tracker holds the entries in zstd, as it does where KubeVela was installed from its chart.
    """
    application = admin.create(manifest(APPLICATION, namespace, name, {"components": []}, **metadata))
    application = admin.set_status(application, {"status": "running"})
    if entries is not None:
        plant_tracker(admin, application, compression=compressed(list(entries), "zstd"))
    return application


def plant_tracker(admin: Admin, application: Obj, generation: int = 1, **spec: object) -> Obj:
    """Create the tracker for one generation of an Application. Generation 0 stands for the root tracker."""
    name = application["metadata"]["name"]
    namespace = application["metadata"]["namespace"]
    revision = f"{name}-v{generation}" if generation else name
    labels = {APP_NAME: name, APP_NAMESPACE: namespace, APP_UID: application["metadata"]["uid"], APP_REVISION: revision}
    spec = {"type": "versioned" if generation else "root", "applicationGeneration": generation, **spec}
    return admin.create(manifest(TRACKER, None, f"{revision}-{namespace}", spec, labels=labels))
