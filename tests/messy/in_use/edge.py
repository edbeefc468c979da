"""ingress-nginx and cert-manager."""

from tests.messy import manifests as m
from tests.messy import releases
from tests.messy.history import ago, ready
from tests.messy.installers import BY_HAND, Installer


def plant(planter):
    _ingress_nginx(planter.namespace("ingress-nginx", "It is part of ingress-nginx, which serves all web traffic."))
    _cert_manager(planter.namespace("cert-manager", "It is part of cert-manager, which renews the certificates."))


def _ingress_nginx(site):
    name = "ingress-nginx-controller"
    args = [
        f"--configmap=$(POD_NAMESPACE)/{name}",
        "--tcp-services-configmap=$(POD_NAMESPACE)/ingress-nginx-tcp",
        "--default-ssl-certificate=ingress-nginx/wildcard-tls",
    ]
    certificate = m.files_from_secret("ingress-nginx-admission")
    pod = m.pod_spec("ingress-nginx:v1.13.0", certificate, cpu="500m", account="ingress-nginx", args=args)
    rules = [m.rule("configmaps secrets services", "list watch"), m.rule("ingresses", group="networking.k8s.io")]
    from_hook = site.because("A hook of the chart made it, and the controller mounts it.")
    from_hook.by(Installer("kube-webhook-certgen")).add(m.secret("ingress-nginx-admission", "ca", "cert", "key"))
    site.because("Only an argument of the controller names it.").by(BY_HAND).add(m.tls_secret("wildcard-tls"))
    releases.install(
        site,
        "ingress-nginx",
        *m.cluster_access("ingress-nginx", "ingress-nginx", *rules),
        m.config_map(name, {"use-forwarded-headers": "true"}),
        m.config_map("ingress-nginx-tcp", {"5432": "payments/ledger-db-rw:80"}),
        m.deployment(name, pod, 2),
        m.load_balancer(name),
        m.disruption_budget(name),
        m.obj("IngressClass", "nginx", spec={"controller": "k8s.io/ingress-nginx"}),
        *m.served_webhook("Validating", "ingress-nginx-admission", "ingress-nginx"),
    )
    site.by(Installer("nginx-ingress-controller")).add(m.lease("ingress-nginx-leader", name))


def _cert_manager(site):
    own_kinds = m.rule("*", m.WRITE, "cert-manager.io")
    injected = {"cert-manager.io/inject-ca-from-secret": "cert-manager/cert-manager-webhook-ca"}
    args = ["--cluster-resource-namespace=$(POD_NAMESPACE)"]
    releases.installed_earlier(
        site.because("cert-manager has not been upgraded for over a year, but it is running and renews certificates."),
        "cert-manager",
        [(610, "superseded"), (415, "deployed")],
        *m.operator("cert-manager", "cert-manager", own_kinds, m.rule("secrets", m.WRITE), args=args),
        *m.operator("cert-manager", "cert-manager-cainjector", m.rule("secrets")),
        *m.namespace_access("cert-manager", "cert-manager-webhook", m.rule("secrets", "get create update")),
        m.deployment(
            "cert-manager-webhook", m.pod_spec("cert-manager-webhook:v1.16.1", account="cert-manager-webhook")
        ),
        m.service("cert-manager"),
        *m.served_webhook("Validating", "cert-manager-webhook", "cert-manager", annotations=injected),
        m.webhook("Mutating", "cert-manager-webhook", "cert-manager", "cert-manager-webhook", annotations=injected),
        m.cluster_role("cert-manager-edit", own_kinds, labels=m.aggregated_to("edit", "admin")),
        m.cluster_role("cert-manager-view", m.rule("*", group="cert-manager.io"), labels=m.aggregated_to("view")),
    )
    solver = {"dns01": {"cloudflare": {"apiTokenSecretRef": {"name": "dns-api-token", "key": "token"}}}}
    acme = {"privateKeySecretRef": {"name": "acme-account"}, "solvers": [solver]}
    site.add(m.obj("ClusterIssuer", "acme", spec={"acme": acme}, status=ready(610)))
    named = site.because("Only the ClusterIssuer names it, and without a namespace.")
    named.by(BY_HAND).add(m.secret("dns-api-token", "token"))
    named.by(Installer("cert-manager-clusterissuers")).add(m.secret("acme-account", "tls.key"))
    site.by(Installer("webhook")).add(m.secret("cert-manager-webhook-ca", "ca.crt", "tls.crt", "tls.key"))


def issue_certificate(site, ingress):
    """Create the Certificate and the Secret that cert-manager would for an Ingress."""
    (tls,) = ingress["spec"]["tls"]
    name = tls["secretName"]
    spec = {"secretName": name, "dnsNames": tls["hosts"], "issuerRef": {"kind": "ClusterIssuer", "name": "acme"}}
    annotations = {"cert-manager.io/certificate-name": name, "cert-manager.io/issuer-name": "acme"}
    site.by(Installer("cert-manager-certificates-issuing")).add(
        m.obj("Certificate", name, owner=ingress, spec=spec, status=ready(20, notAfter=ago(-70))),
        m.tls_secret(name, annotations=annotations, labels={"controller.cert-manager.io/fao": "true"}),
    )
