"""Short ways to write the objects of these tests, and to create them."""

import base64
import secrets

import yaml

RBAC = "rbac.authorization.k8s.io"
VERSIONS = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), f"{RBAC}/v1"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io/v1"),
    **dict.fromkeys(("Alertmanager", "Addon", "ClusterAddon"), "example.com/v1"),
    "StorageClass": "storage.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
    "FlowSchema": "flowcontrol.apiserver.k8s.io/v1",
}
CLUSTER_SCOPED = {
    "ClusterRole",
    "ClusterRoleBinding",
    "ClusterAddon",
    "StorageClass",
    "PersistentVolume",
    "FlowSchema",
    "ValidatingAdmissionPolicyBinding",
}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
VOLUME = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}}
CM, SECRET, PVC, SA = "ConfigMap", "Secret", "PersistentVolumeClaim", "ServiceAccount"


def obj(kind, name="user", metadata=None, **body):
    body = {"spec": CLAIM} | body if kind == PVC else body
    return {
        "apiVersion": VERSIONS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        **body,
    }


def spec(container=None, init=None, **more):
    inits = {"initContainers": [{"name": "i", "image": "i", **init}]} if init else {}
    return {"containers": [{"name": "c", "image": "i", **(container or {})}], **inits, **more}


def pod(*arguments, **keys):
    return obj("Pod", spec=spec(*arguments, **keys))


def volume(**source):
    return pod(volumes=[{"name": "v", **source}])


def template(**more):
    return {
        "metadata": {"labels": {"app": "web"}},
        "spec": spec({"envFrom": [{"configMapRef": {"name": "NAME"}}]}, **more),
    }


def workload(kind, **more):
    return obj(kind, spec={"selector": {"matchLabels": {"app": "web"}}, "template": template(), **more})


def addon(**fields):
    return obj("Addon", spec=fields)


def binding(kind, role, *subjects):
    return obj(kind, "UNIQUE", roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, subjects=list(subjects))


def encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


NAMED, JOB = {"name": "NAME"}, {"template": template(restartPolicy="Never")}
ACCOUNT = {"kind": SA, "name": "NAME", "namespace": "HOME"}
ELSEWHERE = {"namespace": "default"}


def plant(admin, home, manifest, name="none"):
    text = yaml.safe_dump(manifest).replace("NAME", name).replace("POD_" + name + "SPACE", "POD_NAMESPACE")
    found = yaml.safe_load(text.replace("HOME", home).replace("UNIQUE", f"x{secrets.token_hex(4)}"))
    if found["kind"] not in CLUSTER_SCOPED:
        found["metadata"].setdefault("namespace", home)
    return admin.create(found)
