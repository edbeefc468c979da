"""Helm releases that are dead, and what Helm, Argo CD and Flux left behind of applications that are gone."""

from tests.messy import installers, releases
from tests.messy import manifests as m
from tests.messy.history import CRASH_LOOPING, SUCCEEDED, UNABLE_TO_PULL, History


def plant(planter):
    _dead_releases(planter)
    _after_helm(planter)
    _after_argo_cd(planter)
    _after_flux(planter)


def _dead_releases(planter):
    releases.installed_earlier(
        planter.leftover("shop", "Its only install failed four months ago, and its image has never been pulled."),
        "reviews",
        [(124, "failed")],
        m.config_map("reviews"),
        m.deployment(
            "reviews", m.pod_spec("reviews:0.1.0", m.env_from("reviews")), history=History(124, UNABLE_TO_PULL)
        ),
        m.service("reviews"),
    )
    superset = m.pod_spec("superset:4.0.1", m.env_from_secret("superset-env"), cpu="1", memory="2Gi")
    releases.installed_earlier(
        planter.leftover("analytics", "All three attempts to deploy it failed, and it has crashed ever since."),
        "superset",
        [(69, "failed"), (68, "failed"), (66, "failed")],
        m.secret("superset-env"),
        m.deployment("superset", superset, history=History(66, CRASH_LOOPING)),
        m.service("superset"),
    )
    releases.installed_earlier(
        planter.leftover("ci", "A cancelled pipeline left it pending three months ago, before it created anything."),
        "sonarqube",
        [(93, "pending-install")],
        m.deployment("sonarqube", m.pod_spec("sonarqube:10.6")),
        objects_exist=False,
    )
    releases.installed_earlier(
        planter.leftover("payments", "Its uninstall was interrupted seven weeks ago, and only the record remains."),
        "fx-rates",
        [(50, "uninstalling")],
        m.deployment("fx-rates", m.pod_spec("fx-rates:1.0.3")),
        objects_exist=False,
    )
    releases.installed_earlier(
        planter.leftover("shop", "It was uninstalled with --keep-history ten months ago."),
        "gift-cards",
        [(500, "superseded"), (300, "uninstalled")],
        m.deployment("gift-cards", m.pod_spec("gift-cards:2.1.0")),
        objects_exist=False,
    )
    metabase = m.pod_spec("metabase:v0.48.0", m.disk("metabase"), cpu="1", memory="2Gi")
    releases.installed_earlier(
        planter.leftover("analytics", "It was last deployed over a year ago, and its only workload is at zero."),
        "metabase",
        [(520, "superseded"), (410, "deployed")],
        m.claim("metabase", "10Gi", history=History(520)),
        m.deployment("metabase", metabase, 0, history=History(380)),
        m.service("metabase"),
    )
    releases.installed_earlier(
        planter.leftover("shop", "It is the preview of a pull request that closed eight months ago, and runs nothing."),
        "cart-pr-1187",
        [(245, "deployed")],
        m.config_map("cart-pr-1187"),
        m.deployment("cart-pr-1187", m.pod_spec("cart:pr-1187", m.env_from("cart-pr-1187")), 0, history=History(238)),
        m.service("cart-pr-1187"),
        m.ingress("cart-pr-1187", "cart-pr-1187"),
    )


def _after_helm(planter):
    keep = {"helm.sh/resource-policy": "keep"}
    site = planter.leftover("analytics", "Helm kept it when the release minio was uninstalled.")
    site.by(installers.helm("minio", "analytics")).add(
        m.claim("minio", "250Gi", annotations=keep, history=History(430)),
        m.secret("minio-root", "rootUser", "rootPassword", annotations=keep),
    )
    labels = {
        m.NAME_LABEL: "postgresql",
        "app.kubernetes.io/instance": "orders",
        "app.kubernetes.io/component": "primary",
    }
    site = planter.leftover("shop", "Its StatefulSet went when the release orders was uninstalled.")
    site.by(installers.CONTROLLER_MANAGER).add(
        m.claim("data-orders-postgresql-0", "100Gi", labels=labels, history=History(390))
    )
    # Helm does not mark a hook as its own, so a hook has only the labels that its chart gives it.
    chart = installers.Installer("helm", installers.helm("orders", "shop").labels, {"helm.sh/hook": "pre-install"})
    site.because("It is a hook of the release orders, which was uninstalled.").by(chart).add(
        m.job("orders-init-schema", m.pod_spec("orders:1.0.0"), history=History(390, SUCCEEDED)),
        m.config_map("orders-seed-sql", {"seed.sql": "select 1;"}),
    )
    site = planter.leftover(None, "Its release's Namespace was deleted without an uninstall, and nothing binds it.")
    site.by(installers.helm("loki", "logging")).add(m.cluster_role("loki-clusterrole", m.rule("configmaps secrets")))


def _after_argo_cd(planter):
    site = planter.leftover(
        "search", "The Application autocomplete was deleted without a cascade, and nothing calls it."
    )
    pod = m.pod_spec("autocomplete:1.6.0", m.env_from("autocomplete"), cpu="1", memory="2Gi")
    site.by(installers.argo_by_annotation("autocomplete")).add(
        m.config_map("autocomplete"),
        m.deployment("autocomplete", pod, 2, history=History(170)),
        m.service("autocomplete"),
    )
    site = planter.leftover("search", "The Application crawler was deleted, and this was exempt from deletion.")
    exempt = {"argocd.argoproj.io/sync-options": "Delete=false"}
    site.by(installers.argo_by_label("crawler")).add(
        m.claim("crawler-frontier", "120Gi", annotations=exempt, history=History(280)),
        m.secret("crawler-proxy-login", annotations=exempt),
    )


def _after_flux(planter):
    site = planter.leftover("messaging", "The Kustomization sms was deleted with pruning off, and nothing calls it.")
    site.by(installers.flux_kustomization("sms")).add(
        m.deployment("sms-sender", m.pod_spec("sms-sender:1.2.0", cpu="250m", memory="512Mi"), history=History(150)),
        m.config_map("sms-carriers", {"carriers.csv": "de,fr"}),
    )
    site = planter.leftover("messaging", "The HelmRelease rabbitmq and its release are gone, and Helm kept this.")
    site.by(installers.flux_helm_release("rabbitmq", "messaging")).add(
        m.claim("rabbitmq-mnesia", "30Gi", annotations={"helm.sh/resource-policy": "keep"}, history=History(310))
    )
