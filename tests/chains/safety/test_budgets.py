"""Specifies that each deletion counts against its own budget, whatever else is in its batch."""

from deadhead.kube.objects import CONFIG_MAP, POD
from deadhead.sandbox.admin import in_parallel
from tests.chains.safety.objects import EXPIRED


def test_the_budget_for_pods_holds_among_other_kinds(system, admin, namespace, plant):
    # With 50 or more of a kind, a batch takes its permits ten at a time. One such ten has a ConfigMap and nine pods.
    in_parallel(lambda number: plant(f"c{number}", annotations=EXPIRED), range(51))
    in_parallel(lambda number: admin.pod(namespace, f"p{number}", annotations=EXPIRED), range(50))
    ttl = {"includeNamespaces": [namespace], "includeResources": ["configmaps", "pods"]}
    system.serve(ttl=ttl, budget={"pods": 2})

    system.do("object.expire", namespace=namespace)

    assert len(admin.names(POD, namespace)) == 48
    assert len(admin.names(CONFIG_MAP, namespace)) < 51
