"""Events and backups belong to the cluster that they came from, whatever its name leads to later."""

import shutil

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.kube.objects import CONFIG_MAP, POD
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from tests.chains.safety.objects import EXPIRED
from tests.harness import outcomes


@pytest.fixture
def switch_to(system, plane, tmp_path):
    """Give a function that stops the workers, and points the policy's one cluster at a control plane.

    The cluster's name and kubeconfig path stay the same, as after `kubectl config use-context`.
    """
    kubeconfig = tmp_path / "current.kubeconfig"

    def switch_to(target, **sections):
        system.stop_workers()
        shutil.copy(target.kubeconfig, kubeconfig)
        system.policy(clusters={"default": {"kubeconfig": str(kubeconfig)}}, **sections)

    return switch_to


def test_one_clusters_events_delete_nothing_on_another(system, plane, managed_plane, namespace, switch_to):
    dev = plane.admin
    prod = managed_plane.admin
    prod.pod(prod.namespace(namespace), "web", EVICTED)
    switch_to(plane, pods={})
    watcher = system.watcher()
    dev.pod(namespace, "web", EVICTED)
    wait_for(lambda: any(event.name == "web" for event in system.events()), "the watcher's event")
    watcher.stop()

    switch_to(managed_plane, pods={})
    system.worker()
    system.rest()

    parked = list(system.ledger.jobs.in_states(State.PARKED))
    assert prod.names(POD, namespace) == ["web"]
    assert parked
    assert all("is not the one that this work was meant for" in job.summary.problem for job in parked)

    switch_to(plane, pods={})
    system.worker()
    for job in parked:
        system.cli("retry", job.id)
    wait_for(lambda: not dev.names(POD, namespace), "the work to be done on its own cluster")


def test_a_job_that_sleeps_wakes_only_on_its_own_cluster(system, plane, managed_plane, namespace, ttl, make, switch_to):
    prod = managed_plane.admin
    # Both clusters have a ConfigMap of this name. The job sleeps for the first, and the second has expired.
    make("a", annotations={"janitor/ttl": "1h"})
    metadata = {"namespace": prod.namespace(namespace), "name": "a", "annotations": EXPIRED}
    prod.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    switch_to(plane, ttl=ttl)
    system.worker()
    system.do("object.expire", namespace=namespace)

    switch_to(managed_plane, ttl=ttl)
    system.worker()
    system.skip(2 * HOUR)
    system.rest()

    assert "a" in prod.names(CONFIG_MAP, namespace)


def test_a_backup_is_restored_only_to_its_own_cluster(system, plane, managed_plane, namespace, ttl, make, switch_to):
    make("settings", annotations=EXPIRED)
    managed_plane.admin.namespace(namespace)
    switch_to(plane, ttl=ttl)
    system.worker()
    assert outcomes(system.do("object.expire", namespace=namespace)) == {"settings": "deleted"}

    def restore_on(target):
        """Return the command's exit status, and whether the ConfigMap is there afterwards."""
        switch_to(target, ttl=ttl)
        system.worker()
        command = system.cli("restore", "cm/settings", "-n", namespace)
        return command.status, "settings" in target.admin.names(CONFIG_MAP, namespace)

    assert restore_on(managed_plane) == (1, False)
    assert restore_on(plane) == (0, True)
