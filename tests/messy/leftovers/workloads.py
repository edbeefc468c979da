"""Workloads that do no work: at zero, broken, suspended or finished."""

from tests.messy import history as states
from tests.messy import manifests as m
from tests.messy.controllers import kubelet
from tests.messy.controllers.workloads import add_stray_pod
from tests.messy.history import FAILED, SUCCEEDED, History
from tests.messy.installers import COMPANY_LABELS, Installer


def plant(planter):
    _at_zero(planter)
    _broken(planter)
    _cron_jobs(planter)
    _jobs_and_pods(planter)
    planter.leftover("shop", "The Deployment that it scales is gone.").add(m.autoscaler("wishlist", "wishlist"))
    planter.leftover("shop", "It selects no pod, and no workload's template.").add(m.disruption_budget("wishlist"))


def _at_zero(planter):
    site = planter.leftover("shop", "It was scaled to zero seven months ago, when its successor took over.")
    pod = m.pod_spec("checkout:1.14.2", m.env_from("checkout-settings"), cpu="500m", memory="1Gi")
    checkout = site.add(m.deployment("checkout", pod, 0, labels=COMPANY_LABELS, history=History(215)))
    site.part_of(checkout).add(m.config_map("checkout-settings"), m.service("checkout"))

    site = planter.leftover("search", "It was scaled to zero when OpenSearch replaced it.")
    solr = site.add(m.stateful_set("solr", m.pod_spec("solr:8.11", cpu="2", memory="4Gi"), 0, size="60Gi"))
    site.part_of(solr).add(m.headless_service("solr"))
    site.because("Its StatefulSet is at zero for good.").by(Installer("kube-controller-manager")).add(
        m.claim("data-solr-0", "60Gi", labels={m.NAME_LABEL: "solr"}, history=History(700))
    )


def _broken(planter):
    sync = m.pod_spec("crm-sync:2.3.1", cpu="500m", memory="1Gi")
    planter.leftover("messaging", "It has crashed every five minutes for three months.").add(
        m.deployment("crm-sync", sync, 2, history=History(95, states.CRASH_LOOPING))
    )
    druid = m.pod_spec("druid:29.0.0", cpu="2", memory="8Gi")
    planter.leftover("analytics", "It has crashed every five minutes for six weeks.").add(
        m.stateful_set("druid-broker", druid, history=History(42, states.CRASH_LOOPING))
    )
    planter.leftover("payments", "Its image was removed from the registry two months ago.").add(
        m.deployment(
            "fraud-scorer", m.pod_spec("fraud:0.8.0", cpu="2", memory="4Gi"), history=History(63, states.UNABLE_TO_PULL)
        )
    )
    planter.leftover("kube-system", "No node has been able to pull its image since the vendor's contract ended.").add(
        m.daemon_set("apm-agent", m.pod_spec("apm-agent:7.41", cpu="200m"), history=History(180, states.UNABLE_TO_PULL))
    )
    on_gpus = {"nodeSelector": {"example.com/pool": "gpu"}}
    site = planter.leftover("analytics", "It needs a node pool that was removed four months ago.")
    stranded = History(120, states.UNSCHEDULABLE)
    site.add(m.deployment("embedding-server", m.pod_spec("embedder:1.1.0", cpu="4", **on_gpus), history=stranded))
    site.within("kube-system").add(
        m.daemon_set("gpu-plugin", m.pod_spec("gpu-plugin:0.15", **on_gpus), history=stranded)
    )


def _cron_jobs(planter):
    planter.leftover("shop", "It was suspended half a year ago.").add(
        m.cron_job("sitemap", m.pod_spec("sitemap:1.0.0"), suspend=True, history=History(runs=((185, SUCCEEDED),)))
    )
    planter.leftover("messaging", "It was created suspended, and has never run.").add(
        m.cron_job("win-back-campaign", m.pod_spec("campaigns:0.3.0"), suspend=True)
    )
    failures = ((2, FAILED), (1, FAILED), (0, FAILED))
    planter.leftover("analytics", "It fails every night, and last succeeded five months ago.").add(
        m.cron_job("ad-spend-import", m.pod_spec("importer:1.7.0"), history=History(runs=((150, SUCCEEDED), *failures)))
    )
    planter.leftover("ci", "It fails every night, and has never succeeded.").add(
        m.cron_job("registry-mirror", m.pod_spec("skopeo:1.14"), history=History(runs=failures))
    )


def _jobs_and_pods(planter):
    planter.leftover("payments", "It finished five months ago.").add(
        m.job("backfill-invoices", m.pod_spec("ledger:5.8.0", cpu="2", memory="4Gi"), history=History(160, SUCCEEDED))
    )
    planter.leftover("search", "It finished three weeks ago.").add(
        m.job("reindex-products", m.pod_spec("search-api:4.1.0", cpu="1"), history=History(22, SUCCEEDED))
    )
    planter.leftover("analytics", "It failed eleven weeks ago, and nobody has retried it.").add(
        m.job("dedupe-events", m.pod_spec("spark:3.5.1", cpu="4", memory="16Gi"), history=History(77, FAILED))
    )
    planter.leftover("ci", "It has been waiting for an image that does not exist for two months.").add(
        m.job("smoke-4471", m.pod_spec("smoke:4471"), history=History(58, states.UNABLE_TO_PULL))
    )

    by_hand = planter.leftover("default", "Someone ran it by hand, and it ended months ago.")
    by_hand = by_hand.by(Installer("kubectl-run"))
    curl = m.pod_spec("curl:8.8.0", restartPolicy="Never")
    by_hand.add(kubelet.pod("curl", curl, History(101, SUCCEEDED), labels={"run": "curl"}))
    shell = m.pod_spec("netshoot:v0.13", args=["sleep", "infinity"])
    by_hand.because("Someone started a shell five months ago, and it has slept ever since.").add(
        kubelet.pod("netshoot", shell, History(155), labels={"run": "netshoot"})
    )

    replica_sets = planter.objects("ReplicaSet", "shop")
    (thumbnails,) = [one for one in replica_sets if m.has_labels(one, {m.NAME_LABEL: "thumbnails"})]
    evicted = planter.leftover("shop", "It was evicted a month ago, and its ReplicaSet has replaced it.")
    add_stray_pod(evicted, thumbnails, History(30, states.EVICTED))
