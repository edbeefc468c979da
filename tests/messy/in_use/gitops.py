"""Argo CD and Flux, with the applications that they manage."""

from tests.messy import installers, releases
from tests.messy import manifests as m
from tests.messy.history import History, ago, ready
from tests.messy.installers import BY_HAND, KUBECTL, Installer, group_of

_REPOSITORY = "https://git.example.com/deployments.git"


def plant(planter):
    argo = planter.namespace("argocd", "It is part of the running Argo CD.", team="platform")
    _argo_cd(argo.by(KUBECTL.labelling({"app.kubernetes.io/part-of": "argocd"})))
    _argo_applications(planter, argo)
    flux = planter.namespace("flux-system", "It is part of the running Flux.", team="platform")
    _flux(flux.by(installers.flux_kustomization("flux-system")))
    _flux_applications(planter, flux)


def _argo_cd(site):
    settings = m.env_from("argocd-cmd-params-cm")
    controller = "argocd-application-controller"
    known_hosts = m.files_from("argocd-ssh-known-hosts-cm")
    site.add(
        m.config_map("argocd-cmd-params-cm", {"redis.server": "argocd-redis:6379"}),
        m.config_map("argocd-ssh-known-hosts-cm", {"ssh_known_hosts": ""}),
        *m.cluster_access("argocd", controller, m.rule("*", "*", "*")),
        m.stateful_set(controller, m.pod_spec("argocd:v3.0.6", settings, cpu="1", memory="2Gi", account=controller)),
        m.service("argocd-metrics", controller),
        *m.namespace_access("argocd", "argocd-server", m.rule("secrets configmaps", m.WRITE)),
        m.deployment("argocd-server", m.pod_spec("argocd:v3.0.6", settings, known_hosts, account="argocd-server")),
        m.service("argocd-server"),
        m.deployment("argocd-repo-server", m.pod_spec("argocd:v3.0.6", settings, known_hosts)),
        m.service("argocd-repo-server"),
        m.secret("argocd-redis", "auth"),
        m.deployment("argocd-redis", m.pod_spec("redis:7.2", m.env_from_secret("argocd-redis"))),
        m.service("argocd-redis"),
        m.obj("NetworkPolicy", "argocd-redis", spec={"podSelector": m.selector("argocd-redis"), "ingress": [{}]}),
        m.obj(
            "AppProject", "default", spec={"sourceRepos": ["*"], "destinations": [{"namespace": "*", "server": "*"}]}
        ),
    )
    site.because("Argo CD reads it through the API, by a fixed name.").add(
        m.config_map("argocd-cm", {"application.resourceTrackingMethod": "annotation+label"}),
        m.config_map("argocd-rbac-cm", {"policy.default": "role:readonly"}),
        m.secret("argocd-secret", "server.secretkey"),
    )
    site.because("Argo CD finds it by its label.").by(KUBECTL).add(
        m.secret("repo-deployments", "url", "password", labels={"argocd.argoproj.io/secret-type": "repository"}),
        m.secret("cluster-staging", "server", "config", labels={"argocd.argoproj.io/secret-type": "cluster"}),
    )


def _argo_applications(planter, argo):
    site = planter.namespace("search", "A live Argo CD Application manages it, and its pods are ready.", team="search")
    api = m.pod_spec("search-api:4.2.0", m.env_from("search-api"), cpu="500m", memory="1Gi")
    _sync(
        argo,
        "search-api",
        site.by(installers.argo_by_label("search-api")),
        m.config_map("search-api", {"INDEX_URL": "http://opensearch.search.svc"}),
        m.deployment("search-api", api, 2),
        m.service("search-api"),
        m.autoscaler("search-api", "search-api"),
        m.config_map("search-synonyms", {"synonyms.txt": "sofa, couch"}),
    )
    index = m.pod_spec("opensearch:2.19.1", cpu="2", memory="8Gi")
    _sync(
        argo,
        "search-index",
        site.by(installers.argo_by_annotation("search-index")),
        m.stateful_set("opensearch", index, 2, size="100Gi", history=History(80)),
        m.headless_service("opensearch"),
        m.secret("opensearch-admin"),
    )


def _sync(argo, name, site, *manifests):
    site.add(*manifests)
    resources = [
        {
            "group": group_of(manifest),
            "version": manifest["apiVersion"].rpartition("/")[2],
            "kind": manifest["kind"],
            "namespace": site.namespace,
            "name": manifest["metadata"]["name"],
            "status": "Synced",
        }
        for manifest in manifests
    ]
    spec = {
        "project": "default",
        "source": {"repoURL": _REPOSITORY, "path": f"apps/{name}"},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": site.namespace},
        "syncPolicy": {"automated": {"selfHeal": True}},
    }
    status = {"sync": {"status": "Synced"}, "health": {"status": "Healthy"}, "reconciledAt": ago(0.001)}
    argo.add(m.obj("Application", name, spec=spec, status=status | {"resources": resources}))


def _flux(site):
    manifests = [m.service("source-controller")]
    for name in ("source-controller", "kustomize-controller", "helm-controller"):
        account = m.account_subject("flux-system", name)
        manifests += [
            m.service_account(name),
            m.binding("ClusterRoleBinding", f"flux-{name}", "ClusterRole", "cluster-admin", account),
            m.deployment(name, m.pod_spec(f"{name}:v1.6.0", account=name)),
        ]
    source = {"url": _REPOSITORY, "secretRef": {"name": "flux-system"}}
    manifests += [
        m.obj("GitRepository", "flux-system", spec=source, status=ready()),
        m.obj("HelmRepository", "charts", spec={"url": "https://charts.example.com"}, status=ready()),
    ]
    site.because("Only the GitRepository names it.").by(Installer("flux")).add(m.secret("flux-system", "identity"))
    site.because("Only the Kustomizations name it.").by(BY_HAND).add(m.secret("sops-age", "age.agekey"))
    _reconcile(site, "flux-system", site, *manifests)


def _flux_applications(planter, flux):
    site = planter.namespace("messaging", "Flux manages it, and it sends the customers' mail.", team="growth")
    source = {"kind": "HelmRepository", "namespace": "flux-system", "name": "charts"}
    spec = {
        "chart": {"spec": {"chart": "smtp-relay", "sourceRef": source}},
        "valuesFrom": [{"kind": "ConfigMap", "name": "smtp-relay-values"}],
    }
    latest = {"name": "smtp-relay", "namespace": "messaging", "version": 1, "status": "deployed"}
    _reconcile(
        flux,
        "messaging",
        site.by(installers.flux_kustomization("messaging")),
        m.config_map("mail-templates", {"welcome.txt": "Welcome!"}),
        m.deployment("mailer", m.pod_spec("mailer:2.7.1", m.files_from("mail-templates")), 2),
        m.service("mailer"),
        m.config_map("smtp-relay-values", {"values.yaml": "replicas: 1"}),
        m.obj(
            "HelmRelease", "smtp-relay", spec=spec, status=ready(220, history=[latest], storageNamespace="messaging")
        ),
    )
    releases.installed_earlier(
        site,
        "smtp-relay",
        [(220, "deployed")],
        m.deployment("smtp-relay", m.pod_spec("postfix:3.9")),
        m.service("smtp-relay"),
        installer=installers.flux_helm_release("smtp-relay", "messaging"),
    )


def _reconcile(flux, name, site, *manifests):
    entries = []
    for manifest in manifests:
        metadata = site.add(manifest)["metadata"]
        identity = [metadata.get("namespace", ""), metadata["name"], group_of(manifest), manifest["kind"]]
        entries.append({"id": "_".join(identity), "v": manifest["apiVersion"].rpartition("/")[2]})
    spec = {
        "path": f"./{name}",
        "prune": False,
        "sourceRef": {"kind": "GitRepository", "name": "flux-system"},
        "decryption": {"provider": "sops", "secretRef": {"name": "sops-age"}},
    }
    flux.add(m.obj("Kustomization", name, spec=spec, status=ready(1, inventory={"entries": entries})))
