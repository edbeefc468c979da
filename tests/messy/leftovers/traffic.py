"""Services, Ingresses, webhooks and an APIService that lead nowhere."""

from deadhead.base.processes import wait_for
from tests.messy import installers
from tests.messy import manifests as m


def plant(planter):
    planter.leftover("shop", "The cloud bills for this load balancer, and its workload is gone.").add(
        m.load_balancer("mobile-api")
    )
    annotations = {"service.beta.kubernetes.io/aws-load-balancer-type": "nlb"}
    planter.leftover("analytics", "It exposed a Kafka broker that was scaled away, and is still billed.").add(
        m.load_balancer(
            "kafka-4-external",
            annotations=annotations,
            labels=installers.COMPANY_LABELS,
            fields={"selector": {m.NAME_LABEL: "kafka", "statefulset.kubernetes.io/pod-name": "kafka-4"}},
        )
    )
    planter.leftover("default", "It has no selector and no endpoints, and is still billed.").add(
        m.obj("Service", "sftp", spec={"type": "LoadBalancer", "ports": [{"port": 22}]})
    )
    planter.leftover("payments", "Its workload is gone.").add(m.service("refunds"))
    planter.leftover("shop", "The Service that it routes to is gone.").add(m.ingress("blog", "wordpress"))
    planter.leftover("monitoring", "The Service that it would scrape is gone.").add(
        m.obj(
            "ServiceMonitor", "memcached", spec={"selector": m.selector("memcached"), "endpoints": [{"port": "http"}]}
        )
    )

    site = planter.leftover(None, "Its Service went with the policy engine's Namespace.")
    site.by(installers.Installer("kyverno")).add(
        m.webhook("Validating", "kyverno-resource-validating-webhook-cfg", "kyverno", "kyverno-svc")
    )
    planter.leftover(None, "Its Service was deleted, in a Namespace that lives on.").add(
        m.webhook("Mutating", "vault-agent-injector-cfg", "kube-system", "vault-agent-injector-svc")
    )


def plant_broken_api(planter):
    """Add an APIService whose Service is gone, and wait until discovery shows the gap."""
    group = "custom.metrics.k8s.io"
    spec = {"group": group, "version": "v1beta1", "groupPriorityMinimum": 100, "versionPriority": 100}
    spec["service"] = {"namespace": "monitoring", "name": "prometheus-adapter"}
    planter.leftover(None, "Its Service is gone, so discovery fails for its group.").add(
        m.obj("APIService", f"v1beta1.{group}", spec=spec)
    )
    cluster = planter.admin.cluster
    wait_for(lambda: f"{group}/v1beta1" in cluster.discovery(fresh=True).broken, f"the outage of {group} to show")
