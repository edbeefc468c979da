"""Stands in for the scheduler, the kubelet, and the admission plugin that gives a pod its token."""

from copy import deepcopy
from zlib import crc32

from deadhead.sandbox.admin import EVICTED
from tests.messy import history as states
from tests.messy.history import HEALTHY, History, ago, condition
from tests.messy.installers import KUBELET
from tests.messy.manifests import has_labels, hex_id, obj, suffix

NODES = {f"worker-{number}": f"192.0.2.{number}" for number in (1, 2, 3)}
"""The name and the address of each node."""

_PHASES = {
    states.UNABLE_TO_PULL: "Pending",
    states.SUCCEEDED: "Succeeded",
    states.FAILED: "Failed",
}
_CRASHES_PER_DAY = 280


def pod(name, spec, history: History, node=None, **metadata):
    """Return a pod as it is once it has been admitted and scheduled."""
    spec = deepcopy(spec)
    spec.setdefault("serviceAccountName", "default")
    if history.pods != states.UNSCHEDULABLE:
        spec["nodeName"] = node or list(NODES)[crc32(name.encode()) % len(NODES)]

    namespace_file = {"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}
    sources = [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace_file]}},
    ]
    volume = f"kube-api-access-{suffix(name)}"
    spec.setdefault("volumes", []).append({"name": volume, "projected": {"sources": sources}})
    mount = {"name": volume, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
    for container in spec["containers"]:
        container.setdefault("volumeMounts", []).append(mount)
    return obj("Pod", name, spec=spec, history=history, **metadata)


def run_pod(site, stored, history):
    site.by(KUBELET).set_status(stored, _status(site, stored, history))


def is_ready(stored):
    return any(
        entry["type"] == "Ready" and entry["status"] == "True" for entry in stored["status"].get("conditions", [])
    )


def live_pods(planter, namespace, labels):
    """Return the pods that have these labels, have been given an address, and have not ended."""
    matching = [stored for stored in planter.objects("Pod", namespace) if has_labels(stored, labels)]
    started = [stored for stored in matching if "podIP" in stored["status"]]
    return [stored for stored in started if stored["status"]["phase"] in ("Pending", "Running")]


def _status(site, stored, history):
    spec = stored["spec"]
    days = history.days
    if history.pods == states.UNSCHEDULABLE:
        message = "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector."
        return {"phase": "Pending", "conditions": [condition("PodScheduled", False, days, "Unschedulable", message)]}
    if history.pods == states.EVICTED:
        message = "The node was low on resource: ephemeral-storage."
        disrupted = condition("DisruptionTarget", True, days, "TerminationByKubelet", message)
        conditions = [disrupted, condition("Ready", False, days, "PodFailed")]
        return EVICTED | {"message": message, "conditions": conditions, "startTime": ago(days + 1)}

    healthy = history.pods in HEALTHY
    reasons = {states.SUCCEEDED: "PodCompleted", states.FAILED: "PodFailed"}
    reason = None if healthy else reasons.get(history.pods, "ContainersNotReady")
    ready_since = 2 if history.pods == states.RESTARTED_ONCE else days
    number = len(site.planter.objects("Pod"))
    address = f"10.244.{number // 250}.{number % 250 + 1}"
    status = {
        "phase": _PHASES.get(history.pods, "Running"),
        "startTime": ago(days),
        "hostIP": NODES[spec["nodeName"]],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [
            condition("PodReadyToStartContainers", history.pods not in reasons, days),
            condition("Initialized", True, days),
            condition("Ready", healthy, ready_since, reason),
            condition("ContainersReady", healthy, ready_since, reason),
            condition("PodScheduled", True, days),
        ],
        "containerStatuses": [_container_status(container, history) for container in spec["containers"]],
    }
    if "initContainers" in spec:
        done = History(days, states.SUCCEEDED)
        status["initContainerStatuses"] = [_container_status(container, done) for container in spec["initContainers"]]
    return status


def _container_status(container, history):
    days = history.days
    image = container["image"]
    healthy = history.pods in HEALTHY
    status = {"name": container["name"], "image": image, "ready": healthy, "started": healthy, "restartCount": 0}
    status["imageID"] = f"{image.partition(':')[0]}@sha256:{hex_id(image, 64)}"
    match history.pods:
        case states.RUNNING:
            return status | {"state": {"running": {"startedAt": ago(days)}}}
        case states.RESTARTED_ONCE:
            killed = _ended(137, "OOMKilled", days, 2)
            return status | {"state": {"running": {"startedAt": ago(2)}}, "lastState": killed, "restartCount": 1}
        case states.CRASH_LOOPING:
            waiting = {"reason": "CrashLoopBackOff", "message": "back-off 5m0s restarting failed container"}
            crashes = {"lastState": _ended(1, "Error", 0.00101, 0.001), "restartCount": int(days * _CRASHES_PER_DAY)}
            return status | crashes | {"state": {"waiting": waiting}}
        case states.UNABLE_TO_PULL:
            waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
            return status | {"state": {"waiting": waiting}, "imageID": ""}
        case states.SUCCEEDED:
            return status | {"state": _ended(0, "Completed", days, days - states.RUN_DAYS)}
        case states.FAILED:
            return status | {"state": _ended(1, "Error", days, days - states.RUN_DAYS)}
    raise ValueError(f"no container can be {history.pods}")


def _ended(exit_code, reason, started, finished):
    times = {"startedAt": ago(started), "finishedAt": ago(finished)}
    return {"terminated": {"exitCode": exit_code, "reason": reason, **times}}
