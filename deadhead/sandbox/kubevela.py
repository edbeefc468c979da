"""A stand-in for KubeVela: its two kinds as small CRDs, and what its controller would leave behind."""

import base64
import gzip
from collections.abc import Callable, Iterable

import orjson
import zstandard

from deadhead.features.kubevela.trackers import APP_NAME, APP_NAMESPACE, APP_REVISION, APP_UID, APPLICATION, TRACKER
from deadhead.kube.objects import Obj, Resource
from deadhead.sandbox.admin import Admin, manifest

READY = {
    "phase": "Running",
    "conditions": [{"type": "Ready", "status": "True"}],
    "containerStatuses": [{"name": "app", "ready": True, "state": {"running": {}}}],
}
CRASHING = {
    "phase": "Running",
    "containerStatuses": [{"name": "app", "restartCount": 7, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}],
}

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gzip": gzip.compress,
    "zstd": lambda data: zstandard.ZstdCompressor(write_content_size=False, write_checksum=True).compress(data),
}


def install_kubevela(admin: Admin) -> None:
    admin.define(APPLICATION)
    admin.define(TRACKER)


def deployment(namespace: str, name: str, replicas: int = 1) -> Obj:
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return manifest(Resource("apps/v1", "Deployment", "deployments"), namespace, name, spec)


def service(namespace: str, name: str) -> Obj:
    spec = {"selector": {"app": name}, "ports": [{"port": 80}]}
    return manifest(Resource("v1", "Service", "services"), namespace, name, spec)


def entry(obj: Obj, **fields: object) -> Obj:
    """A tracker's entry for `obj`. Its component has the object's name, unless `fields` say otherwise."""
    metadata = obj["metadata"]
    reference = {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "namespace": metadata.get("namespace") or ""}
    return reference | {"name": metadata["name"], "component": metadata["name"], **fields}


def compressed(entries: object, method: str) -> Obj:
    return {"type": method, "data": base64.b64encode(_COMPRESSORS[method](orjson.dumps(entries))).decode()}


def plant_application(
    admin: Admin, namespace: str, name: str, entries: Iterable[Obj] | None = None, **metadata: object
) -> Obj:
    """With `entries`, it gets a current tracker that holds them in zstd, as KubeVela's chart has it."""
    application = admin.create(manifest(APPLICATION, namespace, name, {"components": []}, **metadata))
    if entries is not None:
        plant_tracker(admin, application, compression=compressed(list(entries), "zstd"))
    return application


def plant_tracker(admin: Admin, application: Obj, generation: int = 1, **spec: object) -> Obj:
    """Generation 0 is the root tracker."""
    owner = application["metadata"]
    revision = f"{owner['name']}-v{generation}" if generation else owner["name"]
    marks = {APP_NAME: owner["name"], APP_NAMESPACE: owner["namespace"], APP_UID: owner["uid"], APP_REVISION: revision}
    spec = {"type": "versioned" if generation else "root", "applicationGeneration": generation, **spec}
    return admin.create(manifest(TRACKER, None, f"{revision}-{owner['namespace']}", spec, labels=marks))
