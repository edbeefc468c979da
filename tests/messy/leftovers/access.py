"""Roles that nothing binds, bindings that grant nothing, and accounts that nobody uses."""

from tests.messy import manifests as m
from tests.messy.installers import BY_HAND, COMPANY_LABELS


def plant(planter):
    unbound = planter.leftover("shop", "Nothing binds it.")
    unbound.add(m.role("log-reader", m.rule("pods pods/log")))
    unbound.within("payments").add(m.role("auditor", m.rule("configmaps events"), labels=COMPANY_LABELS))
    unbound.because("Nothing binds it, and no role aggregates it.").add(
        m.cluster_role("psp-restricted", m.rule("podsecuritypolicies", "use", "policy")),
        m.cluster_role("fluentd", m.rule("pods namespaces"), labels={"k8s-app": "fluentd-logging"}),
    )
    tiller = m.account_subject("kube-system", "tiller")
    planter.leftover(None, "It grants cluster-admin to a ServiceAccount that is gone.").by(BY_HAND).add(
        m.binding("ClusterRoleBinding", "tiller", "ClusterRole", "cluster-admin", tiller)
    )
    planter.leftover("analytics", "The Role that it binds is gone.").add(
        m.binding("RoleBinding", "notebook-users", "Role", "notebook-user", m.group_subject("oidc:data"))
    )
    account = planter.leftover("ci", "Nothing runs as it, binds it or holds a token for it.")
    account.by(BY_HAND).add(m.service_account("jenkins"))
    account.within("shop").add(m.service_account("wishlist", labels=COMPANY_LABELS))
