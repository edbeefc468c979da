"""external-secrets, KEDA and CloudNativePG, and what each of them makes for a team."""

from tests.messy import manifests as m
from tests.messy import releases
from tests.messy.controllers import kubelet
from tests.messy.history import History, ago, condition, ready
from tests.messy.installers import BY_HAND, Installer


def plant(planter):
    _external_secrets(planter.namespace("external-secrets", "It is part of the running external-secrets."))
    _keda(planter.namespace("keda", "It is part of the running KEDA."))
    _database_operator(planter.namespace("cnpg-system", "It is part of the running database operator."))


def _external_secrets(site):
    name = "external-secrets"
    releases.installed_earlier(
        site,
        name,
        [(75, "deployed")],
        *m.operator(name, name, m.rule("secrets", m.WRITE), m.rule("*", m.WRITE, "external-secrets.io")),
        *m.served_webhook("Validating", "external-secrets-webhook", name),
        m.cluster_role(f"{name}-view", m.rule("*", group="external-secrets.io"), labels=m.aggregated_to("view")),
    )
    login = {"kubernetes": {"role": "reader", "serviceAccountRef": {"name": "vault-login", "namespace": name}}}
    spec = {"provider": {"vault": {"server": "https://vault.example.com", "auth": login}}}
    site.add(m.obj("ClusterSecretStore", "vault", spec=spec, status=ready(75)))
    site.because("No pod runs as it, but the ClusterSecretStore logs in with it.").add(m.service_account("vault-login"))


def sync_secret(site, name):
    """Create an ExternalSecret, and the Secret that gets the same name by default."""
    spec = {
        "secretStoreRef": {"kind": "ClusterSecretStore", "name": "vault"},
        "dataFrom": [{"extract": {"key": "app"}}],
    }
    external = site.add(m.obj("ExternalSecret", name, spec=spec, status=ready(75, refreshTime=ago(0.01))))
    operator = Installer("external-secrets", {"reconcile.external-secrets.io/managed": "true"})
    site.by(operator).add(m.secret(name, owner=external))


def _keda(site):
    rights = [m.rule("*", m.WRITE, "keda.sh"), m.rule("*/scale", "get update patch", "*"), m.rule("secrets")]
    releases.installed_earlier(
        site,
        "keda",
        [(200, "superseded"), (48, "deployed")],
        *m.operator("keda", "keda-operator", *rights, sources=[m.files_from_secret("kedaorg-certs")]),
        m.service("keda-operator"),
        *m.served_webhook("Validating", "keda-admission", "keda"),
    )
    site.by(Installer("keda")).add(m.secret("kedaorg-certs", "ca.crt"), m.lease("operator.keda.sh", "keda-operator"))


def scale_on_demand(site, name):
    """Put a Deployment under KEDA, which has scaled it to zero because its queue is empty."""
    trigger = {"type": "rabbitmq", "metadata": {"queueName": "jobs"}, "authenticationRef": {"name": "queue"}}
    spec = {"scaleTargetRef": {"name": name}, "minReplicaCount": 0, "triggers": [trigger]}
    conditions = [condition("Ready", True, 48, "ScaledObjectReady"), condition("Active", False, 0.3, "ScalerNotActive")]
    status = {"conditions": conditions, "lastActiveTime": ago(0.3), "hpaName": f"keda-hpa-{name}"}
    credentials = {"secretTargetRef": [{"parameter": "host", "name": "queue-connection", "key": "host"}]}
    site.because("Only KEDA's TriggerAuthentication names it.").by(BY_HAND).add(m.secret("queue-connection", "host"))
    scaled_object = site.add(
        m.obj("TriggerAuthentication", "queue", spec=credentials),
        m.obj("ScaledObject", name, spec=spec, status=status, finalizers=["finalizer.keda.sh"]),
    )
    site.by(Installer("keda")).add(m.autoscaler(f"keda-hpa-{name}", name, owner=scaled_object))


def _database_operator(site):
    rights = [m.rule("*", m.WRITE, "postgresql.cnpg.io"), m.rule("pods persistentvolumeclaims secrets", m.WRITE)]
    args = ["--config-map-name=cnpg-controller-manager-config"]
    site.add(
        *m.operator("cnpg-system", "cnpg-controller-manager", *rights, args=args),
        m.config_map("cnpg-controller-manager-config", {"INHERITED_LABELS": "team"}),
        *m.served_webhook("Mutating", "cnpg-webhook-service", "cnpg-system"),
    )


def run_database(site, name, size, *, hibernated=False):
    """Create a database, whose operator runs pods and claims without a StatefulSet. A hibernated one has no pods."""
    credentials = {"secretAccessKey": {"name": f"{name}-archive", "key": "key"}}
    spec = {"instances": 2, "storage": {"size": size}, "backup": {"barmanObjectStore": {"s3Credentials": credentials}}}
    annotations = {"cnpg.io/hibernation": "on"} if hibernated else None
    instances = [f"{name}-1", f"{name}-2"]
    status = ready(0.5 if hibernated else 60, healthyPVC=instances, currentPrimary=instances[0])
    site.by(BY_HAND).add(m.secret(f"{name}-archive", "key"))
    cluster = site.add(m.obj("Cluster", name, annotations=annotations, spec=spec, status=status))

    operator = site.by(Installer("manager", {"cnpg.io/cluster": name}))
    operator.add(
        m.service_account(name, owner=cluster),
        m.secret(f"{name}-app", "username", "password", owner=cluster),
        m.tls_secret(f"{name}-server", owner=cluster),
        m.service(f"{name}-rw", name, owner=cluster),
    )
    for instance in instances:
        operator.add(m.claim(instance, size, "gp3-retain", owner=cluster, history=History(300)))
        if not hibernated:
            spec = m.pod_spec("postgresql:17.5", m.disk(instance), cpu="2", memory="4Gi", account=name)
            operator.add(kubelet.pod(instance, spec, History(60), labels={m.NAME_LABEL: name}, owner=cluster))
