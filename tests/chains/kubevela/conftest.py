"""Applications on the plane without controllers, read through the proxy so that requests can be counted and failed."""

import time

import pytest

from deadhead.features.kubevela import trees
from deadhead.features.kubevela.clusters import Clusters
from deadhead.features.kubevela.entries import Filter
from deadhead.kube.cluster import Cluster
from deadhead.sandbox.kubevela import install_kubevela


@pytest.fixture
def clusters(admin, proxy):
    install_kubevela(admin)
    return Clusters(Cluster.connect("hub", proxy.kubeconfig), {})


@pytest.fixture
def tree_of(clusters):
    """Reads an application's tree. The keywords are the fields of the filter."""

    def tree_of(application, through=clusters, **filters):
        only = Filter(**filters)
        return trees.expand(through, trees.collect(through, application, only), only, time.time())

    return tree_of
