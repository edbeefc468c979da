"""The teams' own applications, installed by kubectl and by Helm."""

from tests.helm import hook
from tests.messy import manifests as m
from tests.messy import releases
from tests.messy.history import FAILED, RESTARTED_ONCE, RUNNING, SUCCEEDED, History
from tests.messy.in_use import edge, monitoring, operators
from tests.messy.installers import BY_HAND, COMPANY_LABELS, KUBECTL


def plant(planter):
    shop = planter.namespace("shop", "It is part of the web shop, which serves customers.", team="storefront")
    _storefront(shop.by(KUBECTL.labelling(COMPANY_LABELS)))
    _shop_services(shop)
    _payments(planter.namespace("payments", "It is part of the running payment system.", team="payments"))
    _analytics(planter.namespace("analytics", "It is part of the running data pipeline.", team="data"))
    _builds(planter.namespace("ci", "It is part of the build system, which runs every day.", team="platform"))


def _storefront(site):
    def pod(version, settings):
        sources = [m.env_from(settings), m.env_from_secret("storefront-session")]
        sources.append({"projected": {"sources": [{"configMap": {"name": "trusted-roots"}}]}})
        fields = {"account": "storefront", "priorityClassName": "customer-facing"}
        init = {"name": "assets", "image": "registry.example.com/assets:1", "envFrom": [m.env_from("cdn-settings")]}
        return m.pod_spec(f"storefront:{version}", *sources, cpu="500m", memory="1Gi", initContainers=[init], **fields)

    site.because("The previous ReplicaSet names it, so a rollback needs it.").add(m.config_map("storefront-5d8b7fc96k"))
    site.because("Only a ServiceAccount names it.").add(m.pull_secret("registry-login"))
    site.because("Only an annotation of the Ingress names it.").add(m.secret("partner-ca", "ca.crt"))
    operators.sync_secret(site, "storefront-session")
    history = History(3, earlier_pods=(pod("8.3.0", "storefront-5d8b7fc96k"),))
    annotations = {
        "cert-manager.io/cluster-issuer": "acme",
        "nginx.ingress.kubernetes.io/auth-tls-secret": "shop/partner-ca",
    }
    ingress = site.add(
        m.service_account("storefront", imagePullSecrets=[{"name": "registry-login"}]),
        m.config_map("storefront-h27tm4g8cb"),
        m.config_map("trusted-roots", {"roots.pem": "sample"}),
        m.config_map("cdn-settings"),
        m.deployment("storefront", pod("8.4.0", "storefront-h27tm4g8cb"), 3, history=history),
        m.service("storefront"),
        m.autoscaler("storefront", "storefront"),
        m.disruption_budget("storefront"),
        m.ingress("www", "storefront", "www-tls", annotations=annotations),
    )
    edge.issue_certificate(site, ingress)
    site.because("Grafana's sidecar loads it by its label, from another namespace.").add(
        monitoring.dashboard("conversion-funnel")
    )
    site.because("The team gets its rights from it.").add(
        m.binding("RoleBinding", "developers", "ClusterRole", "edit", m.group_subject("oidc:storefront"))
    )


def _shop_services(site):
    releases.install(
        site,
        "cart",
        m.config_map("cart", {"REDIS_URL": "redis://cart-redis", "STOCK_URL": "http://warehouse"}),
        m.deployment("cart", m.pod_spec("cart:3.1.0", m.env_from("cart"), cpu="250m"), 2),
        m.service("cart"),
        m.stateful_set("cart-redis", m.pod_spec("redis:7.4", memory="1Gi"), size="8Gi"),
        m.headless_service("cart-redis"),
    )
    releases.installed_earlier(
        site.because("Its last upgrade timed out yesterday, but its pods are ready and serve customers."),
        "catalog",
        [(90, "superseded"), (21, "deployed"), (1, "failed")],
        m.deployment("catalog", m.pod_spec("catalog:5.0.2", cpu="250m"), 2, history=History(1)),
        m.service("catalog"),
    )
    site.because("Its pod ran out of memory once, and has been ready since.").add(
        m.deployment("thumbnails", m.pod_spec("thumbnails:1.9.0"), history=History(30, RESTARTED_ONCE)),
        m.service("thumbnails"),
    )
    port = {"name": "http", "port": 443}
    site.because("It has no selector, and leads to a system outside the cluster through manual endpoints.").add(
        m.obj("Service", "warehouse", spec={"ports": [port]}),
        m.obj("Endpoints", "warehouse", subsets=[{"addresses": [{"ip": "198.51.100.20"}], "ports": [port]}]),
    )
    site.because("It is an alias that applications call.").add(m.external_name("tax-api", "tax.example.com"))
    site.because("A pipeline outside the cluster deploys with this account's token.").add(
        *m.namespace_access("shop", "deployer", m.rule("deployments", m.WRITE, "apps")),
        m.secret(
            "deployer-token",
            "token",
            type="kubernetes.io/service-account-token",
            annotations={"kubernetes.io/service-account.name": "deployer"},
        ),
    )


def _payments(site):
    operators.run_database(site, "ledger-db", "100Gi")
    site.because("Only an upgrade hook names it, in a release that Helm stores in ConfigMaps.").by(BY_HAND).add(
        m.config_map("schema-migration-settings", {"LOCK_TIMEOUT": "30s"})
    )
    migration = m.job("ledger-migrate", m.pod_spec("ledger:6.2.0", m.env_from("schema-migration-settings")))
    releases.install(
        site,
        "ledger",
        m.deployment("ledger", m.pod_spec("ledger:6.2.0", m.env_from_secret("ledger-db-app"), cpu="1"), 2),
        m.service("ledger"),
        hooks=[hook(migration, "pre-upgrade")],
        driver="configmap",
    )
    site.because("The gateway watches it through the API, with a Role that allows it to read ConfigMaps.").add(
        m.config_map("routing-weights", {"primary": "90", "fallback": "10"})
    )
    site.add(
        *m.namespace_access("payments", "gateway", m.rule("configmaps")),
        m.deployment("gateway", m.pod_spec("gateway:2.0.4", account="gateway"), 2),
        m.load_balancer("gateway"),
        m.obj("NetworkPolicy", "default-deny", spec={"podSelector": {}, "policyTypes": ["Ingress"]}),
    )
    runs = ((2, SUCCEEDED), (1, FAILED), (0, SUCCEEDED))
    site.because("The CronJob failed once and then succeeded, and keeps its last runs.").add(
        m.cron_job("settlement", m.pod_spec("settlement:1.4.0"), history=History(runs=runs))
    )
    statements = m.pod_spec("statements:1.1.0", m.env_from_secret("tax-office-login"))
    site.because("The CronJob runs once a year, and its last run succeeded.").add(
        m.secret("tax-office-login"),
        m.cron_job("tax-statements", statements, schedule=m.yearly(200), history=History(runs=((200, SUCCEEDED),))),
    )


def _analytics(site):
    site.by(KUBECTL.labelling(COMPANY_LABELS)).add(
        m.stateful_set(
            "kafka", m.pod_spec("kafka:3.9.0", cpu="1", memory="4Gi"), 3, size="150Gi", history=History(110)
        ),
        m.headless_service("kafka"),
        m.disruption_budget("kafka"),
    )
    export = m.pod_spec("export:2.2.0", m.disk("export-staging"), m.env_from("export-settings"))
    site.because("Only a CronJob uses it, which succeeds every night and keeps no Jobs.").add(
        m.claim("export-staging", "80Gi", history=History(260)),
        m.config_map("export-settings"),
        m.cron_job("warehouse-export", export, keeps=0, history=History(runs=((0, SUCCEEDED),))),
    )
    training = m.pod_spec("trainer:0.9.1", m.disk("training-set"), cpu="8", memory="32Gi")
    site.because("The Job has been running for two days, and is not done.").add(
        m.claim("training-set", "120Gi", history=History(2)),
        m.job("train-ranking-model", training, history=History(2, RUNNING)),
    )
    on_demand = site.because("KEDA has scaled the workload to zero, and starts it when its queue fills.")
    renderer = m.pod_spec("renderer:3.3.0", m.disk("render-cache"), m.env_from("report-renderer"), cpu="1")
    on_demand.add(
        m.config_map("report-renderer"),
        m.claim("render-cache", "20Gi", history=History(48)),
        m.deployment("report-renderer", renderer, 0, history=History(48)),
        m.service("report-renderer"),
    )
    operators.scale_on_demand(on_demand, "report-renderer")
    sleeping = site.because("The database hibernates outside office hours, and its operator keeps its claims.")
    operators.run_database(sleeping, "reports-db", "40Gi", hibernated=True)


def _builds(site):
    pod_template = (
        "spec:\n  serviceAccountName: build-pod\n  volumes:\n  - persistentVolumeClaim:\n      claimName: m2-repo"
    )
    runner = m.pod_spec("runner:18.1.0", m.files_from("runner"), m.env_from_secret("runner-token"), account="runner")
    site.add(
        *m.namespace_access("ci", "runner", m.rule("pods pods/exec", m.WRITE)),
        m.secret("runner-token", "token"),
        m.config_map("runner", {"pod.yaml": pod_template}),
        m.deployment("runner", runner),
        m.obj("LimitRange", "defaults", spec={"limits": [{"type": "Container", "defaultRequest": {"cpu": "100m"}}]}),
    )
    site.because("The runner's settings name it for the build pods, of which none is running right now.").add(
        m.service_account("build-pod"),
        m.claim("m2-repo", "50Gi", history=History(340)),
    )
