"""ConfigMaps, Secrets and a Lease that nothing reads."""

from tests.messy import manifests as m
from tests.messy.installers import BY_HAND, COMPANY_LABELS, Installer


def plant(planter):
    site = planter.leftover("default", "Nothing reads it, though its name is a word in the CRDs' descriptions.")
    site.by(BY_HAND).add(m.config_map("config"))
    shop = planter.leftover("shop", "Nothing reads it, and its labels are only those that the company puts everywhere.")
    shop.add(m.config_map("holiday-banner", {"text": "Free shipping"}, labels=COMPANY_LABELS))
    shop.because("Kustomize generated it for a revision that no ReplicaSet remembers.").add(
        m.config_map("storefront-9c6kf2bt7d", labels=COMPANY_LABELS),
        m.config_map("storefront-b4mg85hd2f", labels=COMPANY_LABELS),
    )
    shop.because("It holds the key of a provider that the shop no longer uses.").by(BY_HAND).add(
        m.secret("geocoder-api-key", "key")
    )
    annotations = {"cert-manager.io/certificate-name": "outlet-tls", "cert-manager.io/issuer-name": "acme"}
    issued = shop.because("Its Ingress and its Certificate are gone, and cert-manager leaves the Secret behind.")
    issued.by(Installer("cert-manager-certificates-issuing")).add(
        m.tls_secret("outlet-tls", annotations=annotations, labels={"controller.cert-manager.io/fao": "true"})
    )
    planter.leftover("analytics", "No pod or ServiceAccount pulls with it.").by(BY_HAND).add(
        m.pull_secret("vendor-hub")
    )
    lock = planter.leftover("kube-system", "Its holder was uninstalled, and last renewed it nine months ago.")
    lock.by(Installer("cluster-autoscaler")).add(
        m.lease("cluster-autoscaler", "cluster-autoscaler-6b9f7d5c4-x2lqp", days=270)
    )
