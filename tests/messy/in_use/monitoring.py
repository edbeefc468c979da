"""kube-prometheus: the operator, Prometheus, Alertmanager, Grafana and the exporters."""

from tests.messy import manifests as m
from tests.messy.history import History, condition
from tests.messy.installers import BY_HAND, KUBECTL, Installer

_OPERATOR = Installer("PrometheusOperator", {"managed-by": "prometheus-operator"})
_AVAILABLE = {"conditions": [condition("Available", True, 40), condition("Reconciled", True, 40)]}


def plant(planter):
    site = planter.namespace("monitoring", "It is part of the running kube-prometheus stack.", team="platform")
    site = site.by(KUBECTL.labelling({"app.kubernetes.io/part-of": "kube-prometheus"}))
    rights = [m.rule("*", "*", "monitoring.coreos.com"), m.rule("configmaps secrets", "*")]
    site.add(
        *m.operator("monitoring", "prometheus-operator", *rights),
        m.headless_service("prometheus-operator"),
        *m.operator("monitoring", "kube-state-metrics", m.rule("configmaps secrets pods nodes services", "list watch")),
        m.headless_service("kube-state-metrics"),
        *m.cluster_access("monitoring", "node-exporter", m.rule("tokenreviews", "create", "authentication.k8s.io")),
        m.daemon_set("node-exporter", m.pod_spec("node-exporter:v1.9.1", account="node-exporter")),
        m.headless_service("node-exporter"),
    )
    for name in ("prometheus-operator", "kube-state-metrics", "node-exporter", "grafana"):
        rules = [{"alert": "TargetDown", "expr": f'up{{job="{name}"}} == 0'}]
        site.add(
            m.obj("ServiceMonitor", name, spec={"selector": m.selector(name), "endpoints": [{"port": "http"}]}),
            m.obj("PrometheusRule", f"{name}-rules", spec={"groups": [{"name": name, "rules": rules}]}),
        )
    viewers = m.aggregated_to("view", "edit", "admin")
    site.because("Nothing binds it, but it is aggregated into the built-in roles.").add(
        m.cluster_role(
            "system:aggregated-metrics-reader", m.rule("pods nodes", group="metrics.k8s.io"), labels=viewers
        ),
        m.cluster_role("prometheus-crd-view", m.rule("*", group="monitoring.coreos.com"), labels=viewers),
    )
    _prometheus(site)
    _alertmanager(site)
    _grafana(site)


def _prometheus(site):
    template = {"spec": m.claim("db", "200Gi")["spec"]}
    spec = {
        "replicas": 2,
        "serviceAccountName": "prometheus-k8s",
        "secrets": ["etcd-client-certs"],
        "additionalScrapeConfigs": {"name": "additional-scrape-configs", "key": "jobs.yaml"},
        "storage": {"volumeClaimTemplate": template},
    }
    site.because("Only the Prometheus resource names it.").by(BY_HAND).add(
        m.secret("additional-scrape-configs", "jobs.yaml")
    )
    site.by(BY_HAND).add(m.tls_secret("etcd-client-certs"))
    prometheus = site.add(
        *m.cluster_access("monitoring", "prometheus-k8s", m.rule("services endpoints pods nodes/metrics")),
        m.service("prometheus-k8s"),
        m.disruption_budget("prometheus-k8s"),
        m.obj("Prometheus", "k8s", spec=spec, status=_AVAILABLE),
    )
    sources = [
        m.files_from_secret("prometheus-k8s"),
        m.files_from_secret("etcd-client-certs"),
        {"projected": {"sources": [{"secret": {"name": "prometheus-k8s-tls-assets-0"}}]}},
        m.files_from("prometheus-k8s-rulefiles-0"),
    ]
    pod = m.pod_spec("prometheus:v3.5.0", *sources, cpu="2", memory="8Gi", account="prometheus-k8s")
    storage = {"size": "200Gi", "template": "prometheus-k8s-db"}
    site.by(_OPERATOR).add(
        m.secret("prometheus-k8s", "prometheus.yaml.gz", owner=prometheus),
        m.secret("prometheus-k8s-tls-assets-0", "ca.crt", owner=prometheus),
        m.config_map("prometheus-k8s-rulefiles-0", {"rules.yaml": "groups: []"}, owner=prometheus),
        m.headless_service("prometheus-operated", "prometheus-k8s", owner=prometheus),
        m.stateful_set("prometheus-k8s", pod, 2, governed_by="prometheus-operated", owner=prometheus, **storage),
    )


def _alertmanager(site):
    name = "alertmanager-main"
    site.because("The operator reads it by default, by a name that it derives from the Alertmanager's.").add(
        m.secret(name, "alertmanager.yaml")
    )
    alertmanager = site.add(
        m.service_account(name),
        m.service(name),
        m.obj("Alertmanager", "main", spec={"replicas": 2, "serviceAccountName": name}, status=_AVAILABLE),
    )
    pod = m.pod_spec("alertmanager:v0.28.1", m.files_from_secret(f"{name}-generated"), account=name)
    site.by(_OPERATOR).add(
        m.secret(f"{name}-generated", "alertmanager.yaml.gz", owner=alertmanager),
        m.headless_service("alertmanager-operated", name, owner=alertmanager),
        m.stateful_set(name, pod, 2, governed_by="alertmanager-operated", owner=alertmanager),
    )


def _grafana(site):
    sources = [m.files_from_secret("grafana-config"), m.disk("grafana-storage")]
    pod = m.pod_spec("grafana:12.1.0", *sources, memory="512Mi", account="grafana")
    for what in ("dashboard", "datasource"):
        settings = {"LABEL": f"grafana_{what}", "RESOURCE": "both", "NAMESPACE": "ALL"}
        env = [{"name": name, "value": value} for name, value in settings.items()]
        pod["containers"].append({"name": f"sc-{what}", "image": "registry.example.com/k8s-sidecar:1.30", "env": env})
    site.add(
        *m.cluster_access("monitoring", "grafana", m.rule("configmaps secrets")),
        m.secret("grafana-config", "grafana.ini"),
        m.claim("grafana-storage", "10Gi", history=History(500)),
        m.deployment("grafana", pod),
        m.service("grafana"),
    )
    loaded = site.because("Grafana's sidecar loads it by its label.")
    for name in ("nodes", "pods", "apiserver", "persistent-volumes"):
        loaded.add(dashboard(f"grafana-dashboard-{name}"))
    loaded.add(m.secret("grafana-datasources", "datasources.yaml", labels={"grafana_datasource": "1"}))


def dashboard(name):
    return m.config_map(name, {"dashboard.json": '{"panels": []}'}, labels={"grafana_dashboard": "1"})
