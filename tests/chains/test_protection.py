import pytest

from deadhead.base.errors import Transient
from deadhead.base.times import parse_time
from deadhead.fleet.dependents import Dependents
from deadhead.fleet.protection import KEEP, KEEP_UNTIL, objection
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import CRD, NAMESPACE, Resource
from deadhead.sandbox.garden import plant_shoot
from deadhead.schema.policy import Policy
from deadhead.schema.policy.general import Protect
from tests.proxy import status_reply

NOW = parse_time("2030-01-01")
POLICY = Policy(protect=Protect(namespaces=["vault", "prod-*"], allow_kinds=["Namespace", "CustomResourceDefinition"]))


def thing(kind="ConfigMap", namespace="apps", name="x", api_version="v1", **marks):
    metadata = {"name": name, "namespace": namespace, "annotations": marks}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


@pytest.mark.parametrize(
    ("obj", "rule"),
    [
        (thing(), None),
        (thing(**{KEEP: "true"}), "protect.keep"),
        (thing(**{KEEP: "Yes"}), "protect.keep"),
        (thing(**{KEEP: "false"}), None),
        (thing(**{KEEP_UNTIL: "2030-01-02"}), "protect.keep-until"),
        (thing(**{KEEP_UNTIL: "2030-01-01"}), None),
        (thing(**{KEEP_UNTIL: "next week"}), "protect.keep-until"),
        (thing(namespace="kube-system"), "protect.namespace"),
        (thing(namespace="prod-eu"), "protect.namespace"),
        (thing(namespace="preprod-eu"), None),
        (thing("Namespace", None, "vault"), "protect.namespace"),
        (thing("Namespace", None, "preview"), None),
        (thing("PersistentVolumeClaim"), "protect.kind"),
        (thing("Shoot", api_version="core.gardener.cloud/v1beta1"), "protect.kind"),
        (thing("Runtime", api_version="infrastructuremanager.kyma-project.io/v1"), "protect.kind"),
    ],
)
def test_what_is_protected(obj, rule):
    found = objection(POLICY, "environment.prune", obj, NOW)
    assert (found and found.rule) == rule


def objection_to(cluster, holder):
    return Dependents(cluster).of(holder, POLICY, NOW).objection


def test_a_namespace_is_kept_for_what_it_holds(admin, namespace):
    holder = admin.cluster.get(NAMESPACE, None, namespace)
    admin.pod(namespace, "web")
    assert objection_to(admin.cluster, holder) is None
    plant_shoot(admin, namespace, "dev-1")
    assert f"it holds Shoot {namespace}/dev-1" in objection_to(admin.cluster, holder).reason


def test_a_crd_is_kept_for_what_it_holds(admin, namespace):
    widgets = Resource(f"{namespace}.example.com/v1", "Widget", "widgets")
    admin.define(widgets)
    holder = admin.cluster.get(CRD, None, str(widgets))
    widget = admin.create(thing("Widget", namespace, api_version=widgets.api_version))
    assert objection_to(admin.cluster, holder) is None
    admin.annotate(widget, {KEEP: "true"})
    assert "it holds Widget" in objection_to(admin.cluster, holder).reason


def test_a_namespace_that_cannot_be_read_whole_does_not_count_as_empty(admin, namespace, proxy):
    proxy.intercept = lambda request: status_reply(503) if request.path.endswith("/secrets") else None
    cluster = Cluster.connect("default", proxy.kubeconfig)
    with pytest.raises(Transient):
        objection_to(cluster, admin.cluster.get(NAMESPACE, None, namespace))
