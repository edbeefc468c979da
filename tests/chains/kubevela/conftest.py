"""Applications on the plane without controllers, read through the proxy so that requests can be counted and failed."""

import time

import pytest

from deadhead.kube.cluster import Cluster
from deadhead.kubevela import trees
from deadhead.kubevela.clusters import Clusters
from deadhead.kubevela.entries import Filter
from deadhead.sandbox.kubevela import install_kubevela


@pytest.fixture
def clusters(admin, proxy):
    install_kubevela(admin)
    return Clusters(Cluster.connect("hub", proxy.kubeconfig), {})


@pytest.fixture
def tree_of(clusters):
    def tree_of(application, through=clusters, **filters):
        only = Filter(**filters)
        return trees.expand(through, trees.collect(through, application, only), only, time.time())

    return tree_of
