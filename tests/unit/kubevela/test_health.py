import json

import pytest

from deadhead.base.times import DAY, HOUR, format_time
from deadhead.features.kubevela.health import health_of
from deadhead.features.kubevela.info import YEAR, additional_info, age
from deadhead.schema.policy.applications import HealthCheck

GROUPS = {
    "apps/v1": "ReplicaSet Deployment StatefulSet DaemonSet",
    "batch/v1": "Job",
    "networking.k8s.io/v1": "Ingress",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "apiregistration.k8s.io/v1": "APIService",
    "argoproj.io/v1alpha1": "Workflow",
    "helm.toolkit.fluxcd.io/v2": "HelmRelease",
    "source.toolkit.fluxcd.io/v1": "HelmRepository",
    "kustomize.toolkit.fluxcd.io/v1": "Kustomization",
    "cert-manager.io/v1": "Certificate",
    "example.com/v1": "Widget",
}
DELETED = {"deletionTimestamp": "2030-01-01T00:00:00Z"}


def make(kind, spec=None, metadata=None, **status):
    api_version = next((group for group, kinds in GROUPS.items() if kind in kinds.split()), "v1")
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata or {}, "spec": spec or {}, "status": status}


def having(kind, status="True", **fields):
    return [{"type": kind, "status": status, **fields}]


def pod(phase, *containers, restart="Always", inits=(), sidecars=(), metadata=None, **status):
    spec = {
        "restartPolicy": restart,
        "containers": [{}] * max(len(containers), 1),
        "initContainers": [{"name": "side", "restartPolicy": "Always"}] * len(sidecars) + [{"name": "i"}] * len(inits),
    }
    statuses = {"containerStatuses": containers, "initContainerStatuses": [*sidecars, *inits]}
    return make("Pod", spec, metadata, phase=phase, **statuses, **status)


def ended(restarts=0, **fields):
    return {"name": "nginx", "restartCount": restarts, "state": {"terminated": fields}}


def waiting(reason=None):
    return {"state": {"waiting": {"reason": reason}}}


UP = {"ready": True, "restartCount": 2, "state": {"running": {}}}
SIDECAR = UP | {"name": "side", "started": True}
THREE, NEW = {"replicas": 3}, {"generation": 2}
BALANCER = {"type": "LoadBalancer"}
ROLLED = {"replicas": 3, "updatedReplicas": 3, "availableReplicas": 3}
SETTLED = {"observedGeneration": 1, "readyReplicas": 3}
V1_CONDITIONS = {"autoscaling.alpha.kubernetes.io/conditions": '[{"type":"ScalingActive","reason":"InvalidSelector"}]'}


def strategy(kind, **fields):
    return THREE | {"updateStrategy": {"type": kind, **fields}}


HEALTH = [
    (pod("Running", conditions=having("Ready")), "Healthy|all containers are ready|"),
    (pod("Running", {"lastState": {"terminated": {}}}), "UnHealthy||"),
    (pod("Running", reason="ContainerCreating"), "Progressing|ContainerCreating|"),
    (pod("Succeeded", reason="r", message="m"), "Healthy|r|m"),
    (pod("Pending", reason="r", message="m"), "Progressing||m"),
    (pod("Running", restart="Never", conditions=having("Ready")), "Progressing||"),
    (pod("Failed", ended(reason="OOMKilled")), "UnHealthy||OOMKilled"),
    (pod("Failed", ended(exitCode=189)), 'UnHealthy||container "nginx" failed with exit code 189'),
    (pod("Failed", ended(exitCode=1), inits=[ended(exitCode=0), ended(message="init")]), "UnHealthy||init"),
    (pod("Running", restart=None), "UnKnown|Running|"),
    (pod("Pending", waiting("ImagePullBackOff")), "UnHealthy|ImagePullBackOff|"),
    (pod("Pending", waiting("ErrImagePull")), "UnHealthy|ErrImagePull|"),
    (pod("Pending", waiting("CreateContainerConfigError")), "UnHealthy|CreateContainerConfigError|"),
    (pod("Pending", waiting("ContainerCreating")), "Progressing||"),
    (make("ReplicaSet", conditions=having("ReplicaFailure", reason="r", message="m")), "UnHealthy|r|m"),
    (make("ReplicaSet", THREE, availableReplicas=2), "Progressing||Waiting for rollout to finish: 2 out of 3 new"),
    (make("ReplicaSet", THREE, NEW, observedGeneration=1), "Progressing||Waiting for rollout to finish: observed"),
    (make("ReplicaSet"), "Healthy||"),
    (make("PersistentVolumeClaim", phase="Bound"), "Healthy||"),
    (make("PersistentVolumeClaim", phase="Pending"), "Progressing||"),
    (make("PersistentVolumeClaim", phase="Lost"), "UnHealthy||"),
    (make("PersistentVolumeClaim"), "UnKnown||"),
    (make("Service", BALANCER, loadBalancer={"ingress": [{"ip": "192.0.2.1"}]}), "Healthy||"),
    (make("Service", BALANCER), "Progressing||"),
    (make("Service"), "Healthy||"),
    (make("HelmRelease", conditions=having("Ready", "False", message="some reason")), "UnHealthy||some reason"),
    (make("HelmRelease", conditions=having("Other")), "UnKnown||"),
    (make("HelmRelease", conditions=having("Ready", "Unknown")), "Progressing||"),
    (make("HelmRelease", conditions=having("Ready", message="m")), "Healthy||"),
    (make("HelmRepository", conditions=having("Ready", message="m")), "Healthy||m"),
    (make("Deployment", THREE, **ROLLED), "Healthy||"),
    (make("Deployment", {"paused": True}), "Progressing|Suspended|Deployment is paused"),
    (make("Deployment", THREE, NEW, **ROLLED), "Progressing||Waiting for rollout to finish: the latest generation"),
    (
        make("Deployment", conditions=having("Progressing", reason="ProgressDeadlineExceeded")),
        "UnHealthy|ProgressDeadlineExceeded|",
    ),
    (make("Deployment"), "Progressing||Waiting for rollout to finish: 0 out of 1 replicas are updated"),
    (make("Deployment", THREE, **ROLLED | {"replicas": 4}), "Progressing||Waiting for rollout to finish: 1 old"),
    (make("Deployment", THREE, **ROLLED | {"availableReplicas": 2}), "Progressing||Waiting for rollout to finish: 2"),
    (make("StatefulSet", THREE, **SETTLED), "Healthy||"),
    (make("StatefulSet", THREE, readyReplicas=3), "Progressing||Waiting"),
    (make("StatefulSet", {"replicas": 4}, **SETTLED), "Progressing||Waiting"),
    (make("StatefulSet", THREE, **SETTLED, updateRevision="b"), "Progressing||Waiting"),
    (make("StatefulSet", strategy("OnDelete"), **SETTLED, updateRevision="b"), "Healthy||"),
    (make("StatefulSet", strategy("RollingUpdate", rollingUpdate={}), **SETTLED, updateRevision="b"), "Healthy||"),
    (make("StatefulSet", strategy("RollingUpdate", rollingUpdate={"partition": 0}), **SETTLED), "Progressing||Wait"),
    (make("StatefulSet", strategy("RollingUpdate", rollingUpdate={"partition": 3}), **SETTLED), "Healthy||"),
    (make("DaemonSet", None, NEW), "Progressing||Waiting"),
    (make("DaemonSet", strategy("OnDelete"), desiredNumberScheduled=1), "Healthy||"),
    (make("DaemonSet", desiredNumberScheduled=1, numberAvailable=1), "Progressing||Waiting"),
    (make("DaemonSet", desiredNumberScheduled=1, updatedNumberScheduled=1), "Progressing||Waiting"),
    (make("DaemonSet", desiredNumberScheduled=1, updatedNumberScheduled=1, numberAvailable=1), "Healthy||"),
    (make("Job"), "Progressing||"),
    (make("Job", conditions=having("Failed", reason="BackoffLimitExceeded")), "UnHealthy|BackoffLimitExceeded|"),
    (make("Job", conditions=having("Suspended")), "Progressing|Suspended|"),
    (make("Job", conditions=having("Suspended", "False")), "Progressing||"),
    (make("Job", conditions=having("Complete")), "Healthy||"),
    (make("Ingress"), "Progressing||"),
    (make("Ingress", loadBalancer={"ingress": [{"hostname": "h"}]}), "Healthy||"),
    (make("HorizontalPodAutoscaler"), "Progressing||Waiting to autoscale"),
    (make("HorizontalPodAutoscaler", conditions=having("ScalingLimited")), "Healthy||"),
    (
        make("HorizontalPodAutoscaler", conditions=having("AbleToScale", "False", reason="FailedGetScale")),
        "UnHealthy|FailedGetScale|",
    ),
    (make("HorizontalPodAutoscaler", None, {"annotations": V1_CONDITIONS}), "UnHealthy|InvalidSelector|"),
    (make("APIService", conditions=having("Available")), "Healthy||"),
    (make("APIService", conditions=having("Available", "False")), "Progressing||"),
    (make("Workflow"), "Progressing||"),
    (make("Workflow", phase="Succeeded"), "Healthy||"),
    (make("Workflow", phase="Error", message="m"), "UnHealthy||m"),
    (make("Workflow", phase="Odd"), "UnKnown||"),
    (
        make(
            "HorizontalPodAutoscaler", conditions=having("AbleToScale") + having("ScalingActive", "False", reason="X")
        ),
        "UnHealthy|X|",
    ),
    (make("HelmRepository", {"type": "oci"}), "Healthy||"),
    (make("Kustomization", conditions=having("Ready", "False", reason="BuildFailed")), "UnHealthy|BuildFailed|"),
    (make("Kustomization", {"suspend": True}, conditions=having("Ready")), "Progressing|Suspended|"),
    (make("Certificate", conditions=having("Ready", "False")), "UnHealthy||"),
    (make("Certificate"), "Progressing||its controller"),
    (make("Widget"), "Healthy||"),
    (make("Widget", colour="blue"), "UnKnown||its status follows"),
    (make("Widget", None, {"generation": 2}, observedGeneration=1, phase="Ready"), "Progressing||the latest"),
    (make("Widget", conditions=having("Ready") + having("Stalled")), "UnHealthy||"),
    (make("Widget", conditions=having("Ready") + having("Reconciling")), "Progressing||"),
    (make("Widget", conditions=having("Ready", "False", reason="Creating")), "Progressing|Creating|"),
    (make("Widget", conditions=having("Ready") + having("Active", "False")), "Healthy||"),
    (make("Widget", parents=[{"conditions": having("Accepted", "False")}]), "UnHealthy||"),
    (make("Widget", phase="NOT_READY"), "UnHealthy|NOT_READY|"),
    (make("Widget", phase="Running", history=[{"phase": "Failed"}]), "Healthy|Running|"),
    (make("Widget", healthy=False), "Progressing||healthy is false"),
    (make("ConfigMap"), "Healthy||"),
    (make("ConfigMap", None, DELETED), "Progressing||Pending deletion"),
    (make("ConfigMap", None, DELETED | {"finalizers": ["argocd.argoproj.io/hook-finalizer"]}), "Healthy||"),
]


@pytest.mark.parametrize(("obj", "expected"), HEALTH)
def test_health(obj, expected):
    """`expected` is the code, the reason and how the message starts."""
    health, (code, reason, start) = health_of(obj).to_json(), expected.split("|")
    assert (health["statusCode"], health["reason"], health["message"][: len(start) or None]) == (code, reason, start)


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (pod("Pending", inits=[ended(exitCode=127)]), ("0/1", "Init:ExitCode:127", 0)),
        (pod("Pending", inits=[ended(exitCode=127, signal=32)]), ("0/1", "Init:Signal:32", 0)),
        (pod("Pending", inits=[waiting()]), ("0/1", "Init:0/1", 0)),
        (pod("Pending", UP, inits=[ended(1, exitCode=0), UP, ended(5, exitCode=1)]), ("0/1", "Init:1/3", 3)),
        (pod("Pending", inits=[waiting("PodInitializing")]), ("0/1", "Init:0/1", 0)),
        (pod("Pending", inits=[waiting("CrashLoopBackOff")]), ("0/1", "Init:CrashLoopBackOff", 0)),
        (pod("Running", metadata=DELETED), ("0/1", "Terminating", 0)),
        (pod("Running", metadata=DELETED, reason="NodeLost"), ("0/1", "Unknown", 0)),
        (pod("Failed", reason="Evicted"), ("0/1", "Evicted", 0)),
        (pod("Running", UP, waiting("A"), waiting("B"), inits=[ended(9, exitCode=0)]), ("1/3", "A", 2)),
        (pod("Failed", ended(signal=9)), ("0/1", "Signal:9", 0)),
        (pod("Running", ended(reason="Completed"), UP), ("1/2", "NotReady", 2)),
        (pod("Running", ended(reason="Completed"), UP, conditions=having("Ready")), ("1/2", "Running", 2)),
        (pod("Running", UP, sidecars=[SIDECAR]), ("2/2", "Running", 4)),
        (pod("Pending", sidecars=[SIDECAR], inits=[waiting()]), ("1/2", "Init:1/2", 2)),
    ],
)
def test_a_pods_columns(obj, expected):
    assert additional_info(obj, 0) == dict(zip(("Ready", "Status", "Restarts"), expected, strict=True), Age="<unknown>")


@pytest.mark.parametrize(
    ("obj", "expected"),
    [
        (
            make("Deployment", {"replicas": 1}, readyReplicas=1, updatedReplicas=1, availableReplicas=1),
            {"Ready": "1/1", "Update": 1, "Available": 1, "Age": "<unknown>"},
        ),
        (make("StatefulSet"), {"Ready": "0/1", "Age": "<unknown>"}),
        (make("Service", BALANCER, loadBalancer={"ingress": [{"ip": "a"}, {"ip": "b"}, {}]}), {"EIP": "b"}),
        (make("Service", BALANCER), {"EIP": "pending"}),
        (make("Service", BALANCER, loadBalancer={"ingress": [{"hostname": "h"}]}), {"EIP": "h"}),
        (make("Service"), {}),
        (make("ReplicaSet"), {}),
    ],
)
def test_other_columns(obj, expected):
    assert additional_info(obj, 0) == expected


def test_ages():
    expected = {-2: "<invalid>", -1.5: "0s", 0: "0s", 119: "119s", 120: "2m", 125: "2m5s", 605: "10m"}
    expected |= {3 * HOUR - 1: "179m", 3 * HOUR + 300: "3h5m", 2 * DAY - 1: "47h", 51 * HOUR: "2d3h"}
    expected |= {730 * DAY - 1: "729d", 733 * DAY: "2y3d", 8 * YEAR + DAY: "8y"}
    obj = {"metadata": {"creationTimestamp": format_time(1000)}}
    assert {seconds: age(obj, 1000 + seconds) for seconds in expected} == expected


def test_against_what_argo_cds_contributors_expect(upstream_data):
    named = ("fluxcd.io", "cert-manager.io", "crossplane.io", "upbound.io", "knative.dev", "keda.sh", "secrets.io")
    read = {"Degraded": [], "Healthy": []}
    for row in map(json.loads, (upstream_data / "argocd" / "health.jsonl").read_text().splitlines()):
        obj = {"apiVersion": "", "kind": "", "metadata": {}} | row["object"]
        read.get(row["health"], []).append(code := health_of(obj).code)
        if obj["kind"] == "Rollout" or obj["apiVersion"].partition("/")[0].endswith(named):
            assert (row["health"], code) != ("Degraded", "Healthy"), row["source"]
    degraded, healthy = read.values()
    assert degraded.count("Healthy") <= 0.1 * len(degraded)
    assert healthy.count("Healthy") >= 0.7 * len(healthy) > 0 and healthy.count("UnHealthy") <= 0.05 * len(healthy)


@pytest.mark.parametrize(
    ("status", "code"),
    [
        ({"phase": "Serving"}, "Healthy"),
        ({"phase": "Ready"}, "Progressing"),
        ({"phase": "Odd"}, "UnHealthy"),
        ({"phase": "Odd", "busy": True}, "Progressing"),
        ({"phase": "Serving", "observedGeneration": 1}, "Progressing"),
        ({"other": 1}, "UnKnown"),
    ],
)
def test_a_health_check_decides_before_the_conventions(status, code):
    expressions = {
        "current": "status.phase == 'Serving'",
        "failed": "status.phase == 'Odd'",
        "inProgress": "has(status.busy)",
    }
    check = HealthCheck.model_validate({"apiVersion": "example.com/v1", "kind": "Database", **expressions})
    obj = {"apiVersion": "example.com/v2", "kind": "Database", "metadata": {"generation": 2}, "status": status}
    assert health_of(obj, [check]).code == code
