"""Namespaces that are empty, idle or stuck terminating."""

from tests.messy import manifests as m
from tests.messy.history import CRASH_LOOPING, SUCCEEDED, History, condition
from tests.messy.installers import CONTROLLER_MANAGER
from tests.messy.labels import LEFTOVER


def plant(planter):
    _empty(planter)
    _idle(planter)
    _stuck(planter)


def _empty(planter):
    planter.namespace("observability", "It has been empty since its operator was uninstalled.", LEFTOVER)
    site = planter.namespace("loyalty", "It was set up for a project that never started.", LEFTOVER, team="growth")
    site.add(
        m.binding("RoleBinding", "developers", "ClusterRole", "edit", m.group_subject("oidc:growth")),
        m.obj("NetworkPolicy", "default-deny", spec={"podSelector": {}, "policyTypes": ["Ingress"]}),
    )


def _idle(planter):
    site = planter.namespace("forecasting", "Nothing has run in it for eight months.", LEFTOVER, team="data")
    notebook = m.pod_spec(
        "jupyter:7.1", m.disk("notebooks"), m.env_from_secret("warehouse-login"), cpu="2", memory="8Gi"
    )
    site.add(
        m.secret("warehouse-login"),
        m.claim("notebooks", "30Gi", history=History(330)),
        m.deployment("jupyter", notebook, 0, history=History(250)),
        m.service("jupyter"),
        m.job("load-sales-history", m.pod_spec("loader:0.2.0"), history=History(320, SUCCEEDED)),
    )
    why = "It is the preview of a closed pull request, and its only pod has crashed for four months."
    site = planter.namespace("shop-pr-2291", why, LEFTOVER, team="storefront")
    pod = m.pod_spec("storefront:pr-2291", m.env_from("storefront"), cpu="500m", memory="1Gi")
    site.add(
        m.config_map("storefront"),
        m.deployment("storefront", pod, history=History(118, CRASH_LOOPING)),
        m.service("storefront"),
        m.ingress("pr-2291", "storefront"),
    )


def _stuck(planter):
    """Plant a Namespace that the controller has emptied of everything but an object with a finalizer."""
    why = "It has been terminating for three months, held by the finalizer of an operator that is gone."
    site = planter.leftover("event-bus", why)
    namespace = site.add(m.obj("Namespace", "event-bus", labels={"team": "data"}, history=History(emptied=True)))
    finalizer = "strimzi.io/topic-operator"
    topic = site.part_of(namespace).add(m.obj("KafkaTopic", "clicks", finalizers=[finalizer], spec={"partitions": 12}))
    planter.admin.delete(topic)
    planter.admin.delete(namespace)

    content = "Some resources are remaining: kafkatopics.kafka.strimzi.io has 1 resource instances"
    finalizers = f"Some content in the namespace has finalizers remaining: {finalizer} in 1 resource instances"
    conditions = [
        condition("NamespaceDeletionDiscoveryFailure", False, 88, "ResourcesDiscovered"),
        condition("NamespaceDeletionGroupVersionParsingFailure", False, 88, "ParsedGroupVersions"),
        condition("NamespaceDeletionContentFailure", False, 88, "ContentDeleted"),
        condition("NamespaceContentRemaining", True, 88, "SomeResourcesRemain", content),
        condition("NamespaceFinalizersRemaining", True, 88, "SomeFinalizersRemain", finalizers),
    ]
    site.by(CONTROLLER_MANAGER).set_status(namespace, {"conditions": conditions})
