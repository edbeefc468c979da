"""Short ways to write the objects of these tests, and to create them.

A manifest can hold three placeholders, which `plant` fills in. NAME is the name of the object that it refers to, and
HOME is that object's namespace. UNIQUE is a random name, for objects that the cases would otherwise share.
"""

import base64
import re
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
CM = "ConfigMap"
SECRET = "Secret"
PVC = "PersistentVolumeClaim"
SA = "ServiceAccount"


def obj(kind, name="user", metadata=None, **body):
    if kind == PVC:
        body.setdefault("spec", CLAIM)
    return {
        "apiVersion": VERSIONS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        **body,
    }


def spec(container=None, init=None, **more):
    """Make a pod spec. `container` and `init` are further fields for its container and for an init container."""
    inits = {"initContainers": [{"name": "i", "image": "i", **init}]} if init else {}
    return {"containers": [{"name": "c", "image": "i", **(container or {})}], **inits, **more}


def pod(*arguments, **keys):
    return obj("Pod", spec=spec(*arguments, **keys))


def pod_with_volume(**source):
    return pod(volumes=[{"name": "v", **source}])


def template(**more):
    """Make a pod template that refers to the ConfigMap NAME."""
    return {
        "metadata": {"labels": {"app": "web"}},
        "spec": spec({"envFrom": [{"configMapRef": {"name": "NAME"}}]}, **more),
    }


def workload(kind, **more):
    return obj(kind, spec={"selector": {"matchLabels": {"app": "web"}}, "template": template(), **more})


def addon(**fields):
    """Make a custom resource with these fields in its spec."""
    return obj("Addon", spec=fields)


def binding(kind, role, *subjects):
    return obj(kind, "UNIQUE", roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, subjects=list(subjects))


def encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


NAMED = {"name": "NAME"}
JOB = {"template": template(restartPolicy="Never")}
ACCOUNT = {"kind": SA, "name": "NAME", "namespace": "HOME"}
ELSEWHERE = {"namespace": "default"}


def plant(admin, home, manifest, name="none"):
    """Create an object, by default in the namespace `home`, with its placeholders filled in."""
    text = yaml.safe_dump(manifest)
    text = re.sub(r"(?<!POD_)NAME", name, text)  # The variable POD_NAMESPACE is no placeholder.
    text = text.replace("HOME", home)
    text = text.replace("UNIQUE", f"x{secrets.token_hex(4)}")
    filled_in = yaml.safe_load(text)
    if filled_in["kind"] not in CLUSTER_SCOPED:
        filled_in["metadata"].setdefault("namespace", home)
    return admin.create(filled_in)
