"""The API version of each kind, and small CRDs for the add-ons' kinds."""

from tests.messy.installers import BY_HAND

_BUILT_IN = {
    "apps/v1": "Deployment ReplicaSet StatefulSet DaemonSet ControllerRevision",
    "batch/v1": "Job CronJob",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "networking.k8s.io/v1": "Ingress IngressClass NetworkPolicy",
    "storage.k8s.io/v1": "StorageClass CSIDriver VolumeAttachment",
    "admissionregistration.k8s.io/v1": "ValidatingWebhookConfiguration MutatingWebhookConfiguration",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apiregistration.k8s.io/v1": "APIService",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "policy/v1": "PodDisruptionBudget",
    "scheduling.k8s.io/v1": "PriorityClass",
}
_CUSTOM = {
    "monitoring.coreos.com/v1": "Prometheus Alertmanager ServiceMonitor PrometheusRule ThanosRuler",
    "argoproj.io/v1alpha1": "Application AppProject",
    "source.toolkit.fluxcd.io/v1": "GitRepository HelmRepository",
    "kustomize.toolkit.fluxcd.io/v1": "Kustomization",
    "helm.toolkit.fluxcd.io/v2": "HelmRelease",
    "cert-manager.io/v1": "Certificate ClusterIssuer",
    "velero.io/v1": "Backup BackupRepository BackupStorageLocation Schedule",
    "external-secrets.io/v1": "ExternalSecret ClusterSecretStore",
    "keda.sh/v1alpha1": "ScaledObject TriggerAuthentication",
    "postgresql.cnpg.io/v1": "Cluster",
    "snapshot.storage.k8s.io/v1": "VolumeSnapshot VolumeSnapshotContent VolumeSnapshotClass",
    "core.gardener.cloud/v1beta1": "ControllerInstallation",
    "kafka.strimzi.io/v1beta2": "KafkaTopic",
    "jaegertracing.io/v1": "Jaeger",
}
_CLUSTER_SCOPED = {
    "ClusterIssuer",
    "ClusterSecretStore",
    "VolumeSnapshotContent",
    "VolumeSnapshotClass",
    "ControllerInstallation",
}
_ABANDONED = {
    "Jaeger": "Its operator was uninstalled, and no object of the kind exists.",
    "KafkaTopic": "Its operator was uninstalled, and the only object of the kind is stuck in deletion.",
}
_DESCRIPTION = (
    "The desired state. The operator renders a config file from these settings, reads credentials from a secret, "
    "and keeps data, cache and backup files on a scratch volume. By default, each worker has the same env."
)
"""Uses words that are also the names of objects, as the descriptions in real CRDs do."""

_VERSIONS = {kind: version for version, kinds in (_BUILT_IN | _CUSTOM).items() for kind in kinds.split()}


def api_version(kind):
    return _VERSIONS.get(kind, "v1")


def install_definitions(planter):
    site = planter.site(None, "An operator that is running watches this kind.").by(BY_HAND)
    definitions = {kind: _definition(kind) for kinds in _CUSTOM.values() for kind in kinds.split()}
    for kind, definition in definitions.items():
        labelled = site.leftover(_ABANDONED[kind]) if kind in _ABANDONED else site
        labelled.add(definition)
    # The definitions exist by now, so this only waits until each is served.
    for definition in definitions.values():
        planter.admin.install(definition)


def _definition(kind):
    group, version = api_version(kind).split("/")
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    schema = anything | {"properties": {"spec": anything | {"description": _DESCRIPTION}}}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    metadata = {"name": f"{_plural(kind)}.{group}"}
    if group.endswith(".k8s.io"):
        metadata["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    spec = {
        "group": group,
        "names": {"kind": kind, "plural": _plural(kind)},
        "scope": "Cluster" if kind in _CLUSTER_SCOPED else "Namespaced",
        "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
    }
    crd = "CustomResourceDefinition"
    return {"apiVersion": api_version(crd), "kind": crd, "metadata": metadata, "spec": spec}


def _plural(kind):
    singular = kind.lower()
    if singular.endswith("y"):
        return singular.removesuffix("y") + "ies"
    return singular + ("es" if singular.endswith("s") else "s")
