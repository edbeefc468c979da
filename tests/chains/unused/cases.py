"""Reported false positives of other tools, each kind of reference, and what does and does not dangle."""

import gzip

from tests.chains.unused.manifests import (
    ACCOUNT,
    CLAIM,
    CM,
    ELSEWHERE,
    JOB,
    NAMED,
    PVC,
    RBAC,
    SA,
    SECRET,
    VOLUME,
    addon,
    binding,
    encoded,
    obj,
    pod,
    pod_with_volume,
    template,
    workload,
)


def admission_binding(reference):
    spec = {"policyName": "p", "validationActions": ["Audit"]}
    spec["paramRef"] = reference | {"parameterNotFoundAction": "Allow"}
    return obj("ValidatingAdmissionPolicyBinding", "UNIQUE", spec=spec)


# Each case has the object that must stay, and then the objects beside it. NAME is its name, and HOME its namespace.
# If it has the default name `user`, it is given a name of its own, so that it differs from the objects beside it.
CASES = {
    "init container env": (
        obj(SECRET),
        pod(init={"env": [{"name": "A", "valueFrom": {"secretKeyRef": NAMED | {"key": "k"}}}]}),
    ),
    "init container envFrom": (obj(CM), pod(init={"envFrom": [{"configMapRef": NAMED}]})),
    "configMapKeyRef": (obj(CM), pod({"env": [{"name": "A", "valueFrom": {"configMapKeyRef": NAMED | {"key": "k"}}}]})),
    "projected Secret": (obj(SECRET), pod_with_volume(projected={"sources": [{"secret": NAMED}]})),
    "projected ConfigMap": (obj(CM), pod_with_volume(projected={"sources": [{"configMap": NAMED}]})),
    "Secret volume": (obj(SECRET), pod_with_volume(secret={"secretName": "NAME"})),
    "imagePullSecrets": (obj(SECRET), pod(imagePullSecrets=[NAMED])),
    "CSI secret": (obj(SECRET), pod_with_volume(csi={"driver": "d", "nodePublishSecretRef": NAMED})),
    "azureFile": (obj(SECRET), pod_with_volume(azureFile={"secretName": "NAME", "shareName": "s"})),
    "in-tree secretRef": (obj(SECRET), pod_with_volume(cephfs={"monitors": ["m"], "secretRef": NAMED})),
    "claimName": (obj(PVC), pod_with_volume(persistentVolumeClaim={"claimName": "NAME"})),
    "ephemeral volume": (obj(PVC, "user-v"), pod_with_volume(ephemeral={"volumeClaimTemplate": {"spec": CLAIM}})),
    "serviceAccountName": (obj(SA), pod(serviceAccountName="NAME")),
    "the default account": (obj(SA, "default"),),
    "a flag": (obj(CM), pod({"args": ["--configmap=$(POD_NAMESPACE)/NAME"]})),
    "old ReplicaSet": (obj(CM), workload("ReplicaSet", replicas=0)),
    "Deployment at zero": (obj(CM), workload("Deployment", replicas=0)),
    "DaemonSet": (obj(CM), workload("DaemonSet")),
    "PodTemplate": (obj(CM), obj("PodTemplate", template=template())),
    "ReplicationController": (obj(CM), obj("ReplicationController", spec={"template": template()})),
    "ControllerRevision": (obj(CM), obj("ControllerRevision", revision=1, data={"spec": {"template": template()}})),
    "Job": (obj(CM), obj("Job", spec=JOB)),
    "CronJob between runs": (
        obj(CM),
        obj("CronJob", spec={"schedule": "@daily", "suspend": True, "jobTemplate": {"spec": JOB}}),
    ),
    "claim above replicas": (
        obj(PVC, "data-user-7"),
        workload("StatefulSet", volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": CLAIM}]),
    ),
    "dataSource": (obj(PVC), obj(PVC, spec=CLAIM | {"dataSource": {"kind": PVC, **NAMED}})),
    "Ingress TLS": (obj(SECRET), obj("Ingress", spec={"tls": [{"secretName": "NAME"}], "rules": [{"host": "a.test"}]})),
    "Ingress annotation": (
        obj(SECRET),
        obj(
            "Ingress",
            "UNIQUE",
            ELSEWHERE | {"annotations": {"nginx/auth-tls-secret": "HOME/NAME"}},
            spec={"rules": [{"host": "a.test"}]},
        ),
    ),
    "named by an account": (obj(SECRET), obj(SA, secrets=[NAMED])),
    "a volume's secret": (
        obj(SECRET),
        obj(
            "PersistentVolume",
            "UNIQUE",
            spec=VOLUME
            | {"csi": {"driver": "d", "volumeHandle": "h", "nodeStageSecretRef": NAMED | {"namespace": "HOME"}}},
        ),
    ),
    "StorageClass template": (
        obj(SECRET, "key-of-db"),
        obj(
            "StorageClass",
            "UNIQUE",
            provisioner="d",
            parameters={"csi.storage.k8s.io/node-stage-secret-name": "key-of-${pvc.name}"},
        ),
    ),
    "bare StorageClass template": (
        obj(SECRET, "pv-of-a-claim"),
        obj(PVC, metadata=ELSEWHERE, spec=CLAIM | {"volumeName": "pv-of-a-claim"}),
        obj(
            "StorageClass",
            "UNIQUE",
            provisioner="d",
            parameters={"csi.storage.k8s.io/provisioner-secret-name": "${pv.name}"},
        ),
    ),
    "RoleBinding subject": (obj(SA), binding("RoleBinding", "view", ACCOUNT)),
    "user name of an account": (
        obj(SA),
        binding("ClusterRoleBinding", "view", {"kind": "User", "name": "system:serviceaccount:HOME:NAME"}),
    ),
    "FlowSchema subject": (
        obj(SA),
        obj(
            "FlowSchema",
            "UNIQUE",
            spec={
                "priorityLevelConfiguration": {"name": "global-default"},
                "rules": [
                    {
                        "subjects": [{"kind": SA, "serviceAccount": NAMED | {"namespace": "HOME"}}],
                        "nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/x"]}],
                    }
                ],
            },
        ),
    ),
    "token Secret": (
        obj(SA),
        obj(
            SECRET,
            metadata={"annotations": {"kubernetes.io/service-account.name": "NAME"}},
            type="kubernetes.io/service-account-token",
        ),
    ),
    "resourceNames": (
        obj(CM),
        obj(
            "Role",
            rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": ["NAME"]}],
        ),
    ),
    "owner of another": (
        obj(CM),
        obj(SECRET, metadata={"ownerReferences": [{"apiVersion": "v1", "kind": CM, "uid": "u", **NAMED}]}),
    ),
    "owned": (obj(CM, metadata={"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "uid": "u", "name": "p"}]}),),
    "paramRef by name": (
        obj(CM),
        admission_binding(NAMED),
    ),
    "paramRef by selector": (
        obj(CM, metadata={"labels": {"tier": "limits"}}),
        admission_binding({"selector": {"matchLabels": {"tier": "limits"}}}),
    ),
    "CloudNativePG": (obj(SECRET), addon(bootstrap={"initdb": {"secret": NAMED}})),
    "an operator's default name": (obj(SECRET, "user-superuser"), addon()),
    "Istio Gateway in another namespace": (
        obj(SECRET),
        obj("Addon", "UNIQUE", ELSEWHERE, spec={"servers": [{"tls": {"credentialName": "NAME"}}]}),
    ),
    "Gateway API across namespaces": (
        obj(SECRET),
        obj("Addon", "UNIQUE", ELSEWHERE, spec={"certificateRefs": [NAMED | {"namespace": "HOME"}]}),
    ),
    "ClusterIssuer": (obj(SECRET), obj("ClusterAddon", "UNIQUE", spec={"privateKeySecretRef": NAMED})),
    "cert-manager's Secret": (obj(SECRET, metadata={"annotations": {"cert-manager.io/certificate-name": "c"}}),),
    "Flux valuesFrom": (obj(CM), addon(valuesFrom=[{"kind": CM, **NAMED}])),
    "a bare list": (obj(CM), addon(configMaps=["NAME"])),
    "Alertmanager's default": (obj(SECRET, "alertmanager-main"), obj("Alertmanager", "main", spec={})),
    "ExternalSecret's default": (obj(SECRET, "user"), addon()),
    "a custom selector": (
        obj(CM, metadata={"labels": {"app": "rules"}}),
        addon(ruleSelector={"matchLabels": {"app": "rules"}}),
    ),
    "Argo CD's label": (obj(SECRET, metadata={"labels": {"argocd.argoproj.io/secret-type": "repository"}}),),
    "Argo CD's fixed name": (obj(CM, "argocd-cm"),),
    "aws-auth": (obj(CM, "aws-auth"),),
    "kube-root-ca.crt": (obj(CM, "kube-root-ca.crt"),),
    "Helm's revision ConfigMap": (obj(CM, "web.v1", {"labels": {"owner": "helm"}}),),
    "Helm's history": (obj(SECRET, type="helm.sh/release.v1"),),
    "named in Helm's history": (
        obj(CM, "old-values"),
        obj(SECRET, type="helm.sh/release.v1", data={"release": encoded(encoded(gzip.compress(b"name: old-values")))}),
    ),
    "Helm would make it again": (obj(CM, metadata={"labels": {"app.kubernetes.io/managed-by": "Helm"}}),),
    "grafana_dashboard": (obj(CM, metadata={"labels": {"grafana_dashboard": "1"}}),),
    "leader lock": (obj(CM, metadata={"annotations": {"control-plane.alpha.kubernetes.io/leader": "{}"}}),),
    "Reflector's source": (
        obj(SECRET),
        obj(SECRET, "UNIQUE", ELSEWHERE | {"annotations": {"reflector/reflects": "HOME/NAME"}}),
    ),
    "inside a Secret": (obj(CM, "a.b-c.d"), obj(SECRET, stringData={"config": "password: s3cret\na.b-c.d\n"})),
    "a finalizer": (obj(CM, metadata={"finalizers": ["example.com/hold"]}),),
}

# These look as if they might dangle, and do not.
HEALTHY = [
    obj("Service", "external", spec={"type": "ExternalName", "externalName": "a.test", "selector": {"app": "none"}}),
    obj("Service", "manual", spec={"ports": [{"port": 80}]}),
    obj("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}),
    workload("Deployment", replicas=0),
    obj(
        "PodDisruptionBudget", "template-only", spec={"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1}
    ),
    obj(
        "HorizontalPodAutoscaler",
        spec={"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "user"}},
    ),
    obj("Ingress", spec={"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}),
    obj(
        "NetworkPolicy",
        spec={"podSelector": {}, "ingress": [{"from": [{"namespaceSelector": {"matchLabels": {"a": "b"}}}]}]},
    ),
    obj("ClusterRole", "aggregated", {"labels": {f"{RBAC}/aggregate-to-view": "true"}}),
    binding("RoleBinding", "view", {"kind": "User", "name": "someone"}),
]

# The target of each of these is gone.
DANGLING = [
    obj("Service", "gone", spec={"selector": {"app": "gone"}, "ports": [{"port": 80}]}),
    obj("PodDisruptionBudget", "gone", spec={"selector": {"matchLabels": {"app": "gone"}}, "maxUnavailable": 1}),
    obj(
        "HorizontalPodAutoscaler",
        "gone",
        spec={"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "gone"}},
    ),
    obj("Ingress", "gone", spec={"defaultBackend": {"service": {"name": "none", "port": {"number": 80}}}}),
    binding("RoleBinding", "no-such-role", {"kind": "User", "name": "someone"}) | {"metadata": {"name": "gone"}},
    binding("ClusterRoleBinding", "view", ACCOUNT | {"name": "nobody"}) | {"metadata": {"name": "gone"}},
]
