"""Short ways to write manifests. Further keywords go to `obj`, so each can take labels, an owner or a history."""

import base64
import hashlib
import json
from datetime import UTC, datetime

from tests.messy.history import ago, scheduled_at
from tests.messy.kinds import api_version

RBAC = "rbac.authorization.k8s.io"
NAME_LABEL = "app.kubernetes.io/name"
READ = "get list watch"
WRITE = "get list watch create update patch delete"


def obj(kind, name, *, labels=None, annotations=None, finalizers=None, owner=None, **body):
    metadata = {"name": name, "labels": labels, "annotations": annotations, "finalizers": finalizers}
    if owner:
        metadata["ownerReferences"] = [reference(owner) | {"controller": True, "blockOwnerDeletion": True}]
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version(kind), "kind": kind, "metadata": metadata, **body}


def reference(stored):
    metadata = stored["metadata"]
    return {
        "apiVersion": stored["apiVersion"],
        "kind": stored["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
    }


def namespaced_reference(stored):
    return reference(stored) | {"namespace": stored["metadata"]["namespace"]}


def has_labels(stored, labels):
    return labels.items() <= stored["metadata"].get("labels", {}).items()


def suffix(seed, length=5):
    """Return characters that look generated, and are the same for the same seed."""
    alphabet = "bcdfghjklmnpqrstvwxz2456789"
    digest = hashlib.sha256(json.dumps(seed, sort_keys=True).encode()).digest()
    return "".join(alphabet[byte % len(alphabet)] for byte in digest[:length])


def hex_id(seed, length=17):
    return hashlib.sha256(seed.encode()).hexdigest()[:length]


# Settings


def config_map(name, data=None, **more):
    return obj("ConfigMap", name, data=data or {"LOG_LEVEL": "info"}, **more)


def secret(name, *keys, **more):
    data = {key: base64.b64encode(b"sample").decode() for key in keys or ["password"]}
    return obj("Secret", name, data=data, **more)


def tls_secret(name, **more):
    return secret(name, "tls.crt", "tls.key", type="kubernetes.io/tls", **more)


def pull_secret(name, **more):
    data = {".dockerconfigjson": base64.b64encode(b'{"auths":{}}').decode()}
    return obj("Secret", name, type="kubernetes.io/dockerconfigjson", data=data, **more)


def lease(name, holder, days=0, **more):
    renewed = ago(days).replace("Z", ".000000Z")
    return obj("Lease", name, spec={"holderIdentity": holder, "leaseDurationSeconds": 40, "renewTime": renewed}, **more)


# Pods and workloads


def pod_spec(image, *sources, cpu="100m", memory="128Mi", account=None, args=(), **more):
    """Return a pod spec. `sources` come from `env_from`, and from the functions that return a volume."""
    container = {
        "name": image.rpartition("/")[2].partition(":")[0],
        "image": f"registry.example.com/{image}",
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": cpu, "memory": memory}},
    }
    spec = {"containers": [container], **more}
    if args:
        container["args"] = list(args)
    if account:
        spec["serviceAccountName"] = account
    for number, source in enumerate(sources):
        if "configMapRef" in source or "secretRef" in source:
            container.setdefault("envFrom", []).append(source)
        else:
            spec.setdefault("volumes", []).append({"name": f"vol-{number}", **source})
            container.setdefault("volumeMounts", []).append({"name": f"vol-{number}", "mountPath": f"/mnt/{number}"})
    return spec


def env_from(name):
    return {"configMapRef": {"name": name}}


def env_from_secret(name):
    return {"secretRef": {"name": name}}


def files_from(name):
    return {"configMap": {"name": name}}


def files_from_secret(name):
    return {"secret": {"secretName": name}}


def disk(claim_name):
    return {"persistentVolumeClaim": {"claimName": claim_name}}


def selector(name):
    return {"matchLabels": {NAME_LABEL: name}}


def _workload(kind, name, pod, fields, labels=None, **more):
    template = {"metadata": {"labels": {NAME_LABEL: name}}, "spec": pod}
    spec = {"selector": selector(name), "template": template, **fields}
    return obj(kind, name, spec=spec, labels={NAME_LABEL: name} | (labels or {}), **more)


def deployment(name, pod, replicas=1, **more):
    return _workload("Deployment", name, pod, {"replicas": replicas}, **more)


def daemon_set(name, pod, **more):
    return _workload("DaemonSet", name, pod, {}, **more)


def stateful_set(name, pod, replicas=1, *, size=None, template="data", storage_class="gp3", governed_by=None, **more):
    fields = {"replicas": replicas, "serviceName": governed_by or name}
    if size:
        claim_spec = claim(template, size, storage_class)["spec"]
        fields["volumeClaimTemplates"] = [{"metadata": {"name": template}, "spec": claim_spec}]
        pod["containers"][0].setdefault("volumeMounts", []).append({"name": template, "mountPath": "/var/lib/state"})
    return _workload("StatefulSet", name, pod, fields, **more)


def job(name, pod, **more):
    return obj("Job", name, spec={"backoffLimit": 0, "template": {"spec": pod | {"restartPolicy": "Never"}}}, **more)


def cron_job(name, pod, *, schedule=None, suspend=False, keeps=3, **more):
    """Return a CronJob, by default a daily one. `keeps` is how many successful Jobs it retains."""
    spec = {
        "schedule": schedule or f"0 {datetime.fromtimestamp(scheduled_at(0), UTC).hour} * * *",
        "suspend": suspend,
        "successfulJobsHistoryLimit": keeps,
        "failedJobsHistoryLimit": 3,
        "jobTemplate": {"spec": job(name, pod)["spec"]},
    }
    return obj("CronJob", name, spec=spec, **more)


def yearly(days):
    """Return the schedule of a CronJob that runs once a year, and did so that many days ago."""
    last_run = datetime.fromtimestamp(scheduled_at(days), UTC)
    return f"0 {last_run.hour} {last_run.day} {last_run.month} *"


def autoscaler(name, target, **more):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": target}, "maxReplicas": 10}
    return obj("HorizontalPodAutoscaler", name, spec=spec, **more)


def disruption_budget(name, **more):
    return obj("PodDisruptionBudget", name, spec={"maxUnavailable": 1, "selector": selector(name)}, **more)


# Storage


def in_bytes(size):
    return int(size.removesuffix("Gi")) * 2**30


def claim(name, size, storage_class="gp3", **more):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return obj("PersistentVolumeClaim", name, spec=spec | {"storageClassName": storage_class}, **more)


# Network


def service(name, selects=None, *, fields=None, **more):
    """Return a Service for the workload `selects`, by default the one of the same name."""
    ports = [{"name": "http", "port": 80, "targetPort": 8080}]
    return obj(
        "Service", name, spec={"selector": {NAME_LABEL: selects or name}, "ports": ports, **(fields or {})}, **more
    )


def headless_service(name, selects=None, **more):
    return service(name, selects, fields={"clusterIP": "None"}, **more)


def load_balancer(name, fields=None, **more):
    return service(name, fields={"type": "LoadBalancer", **(fields or {})}, **more)


def external_name(name, host):
    return obj("Service", name, spec={"type": "ExternalName", "externalName": host})


def ingress(name, backend, tls=None, **more):
    host = f"{name}.example.com"
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": backend, "port": {"number": 80}}}}
    spec = {"ingressClassName": "nginx", "rules": [{"host": host, "http": {"paths": [path]}}]}
    if tls:
        spec["tls"] = [{"hosts": [host], "secretName": tls}]
    return obj("Ingress", name, spec=spec, **more)


def webhook(kind, name, namespace, service_name, **more):
    """Return a `Validating` or `Mutating` configuration that matches no request, so the API server never calls it."""
    nothing = {"apiGroups": ["unserved.example.com"], "apiVersions": ["v1"], "resources": ["widgets"]}
    hook = {
        "name": f"{name}.{namespace}.svc",
        "clientConfig": {"service": {"namespace": namespace, "name": service_name}},
        "rules": [nothing | {"operations": ["CREATE"]}],
        "failurePolicy": "Ignore",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    return obj(f"{kind}WebhookConfiguration", name, webhooks=[hook], **more)


def served_webhook(kind, name, namespace, **more):
    """Return a webhook and its Service. That is an ExternalName, so that the API server has no cluster IP to dial."""
    return [external_name(name, "localhost"), webhook(kind, name, namespace, name, **more)]


# Access


def service_account(name, **more):
    return obj("ServiceAccount", name, **more)


def rule(resources, verbs=READ, group=""):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def role(name, *rules, **more):
    return obj("Role", name, rules=list(rules), **more)


def cluster_role(name, *rules, **more):
    return obj("ClusterRole", name, rules=list(rules), **more)


def binding(kind, name, role_kind, role_name, subject):
    return obj(kind, name, roleRef={"apiGroup": RBAC, "kind": role_kind, "name": role_name}, subjects=[subject])


def account_subject(namespace, name):
    return {"kind": "ServiceAccount", "namespace": namespace, "name": name}


def group_subject(name):
    return {"apiGroup": RBAC, "kind": "Group", "name": name}


def namespace_access(namespace, name, *rules):
    """Return a ServiceAccount, a Role and their binding, all of one name."""
    bound = binding("RoleBinding", name, "Role", name, account_subject(namespace, name))
    return [service_account(name), role(name, *rules), bound]


def cluster_access(namespace, name, *rules):
    """Return a ServiceAccount, a ClusterRole and their binding, all of one name."""
    bound = binding("ClusterRoleBinding", name, "ClusterRole", name, account_subject(namespace, name))
    return [service_account(name), cluster_role(name, *rules), bound]


def operator(namespace, name, *rules, sources=(), args=()):
    """Return a Deployment with its own rights in the whole cluster."""
    pod = pod_spec(f"{name}:v1.8.2", *sources, account=name, args=args)
    return [*cluster_access(namespace, name, *rules), deployment(name, pod)]


def aggregated_to(*roles):
    return {f"{RBAC}/aggregate-to-{name}": "true" for name in roles}
