"""`kubectl config use-context` redirects neither a process that `deadhead up` restarts nor a command's worker."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from deadhead.base.processes import free_port, python, wait_for
from deadhead.sandbox.admin import EVICTED
from tests.e2e.test_up import children
from tests.environments import kubectl
from tests.proxy import FaultProxy


@pytest.fixture
def prod(plane):
    """Another address, at which nothing may arrive."""
    with FaultProxy(plane) as prod:
        yield prod


def kubeconfig_on_dev(path, dev, prod):
    config = json.loads(dev.kubeconfig.read_text())
    servers = {"dev": dev.url, "prod": prod.url}
    config["clusters"] = [{"name": name, "cluster": {"server": url}} for name, url in servers.items()]
    config["contexts"] = [{"name": name, "context": {"cluster": name, "user": "deadhead"}} for name in servers]
    path.write_text(json.dumps(config | {"current-context": "dev"}))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="unavoidable: finds child processes in /proc")
def test_up_restarts_its_processes_on_the_contexts_that_it_began_with(system, admin, namespace, proxy, prod, tmp_path):
    default, edge, later = (kubeconfig_on_dev(tmp_path / name, proxy, prod) for name in ("default", "edge", "later"))
    clusters = {"default": {}, "edge": {"kubeconfig": "edge"}}
    system.policy(reload=True, clusters=clusters, pods={"clusters": ["*"]})
    command = python("producers", "up", f"--api-port={free_port()}", f"--flower-port={free_port()}")

    def collects(name):
        pod = admin.pod(namespace, name, EVICTED)
        wait_for(lambda: not admin.get(pod), "the pod to go", 90)
        for cluster in clusters:
            assert system.do("pods.collect", cluster=cluster, namespace=namespace).state == "finished"

    with system.start("up", command, {"KUBECONFIG": str(default)}) as up:
        collects("first")
        clusters["later"] = {"kubeconfig": "later"}
        system.policy(reload=True, clusters=clusters, pods={"clusters": ["*"]})
        up.wait_until(lambda: up.output().count('"reloaded"') == 4)  # up itself, the watcher, the worker and the API
        collects("second")

        for kubeconfig in (default, edge, later):
            kubectl(kubeconfig, "config", "use-context", "prod")
        for pid in children(up.pid):
            if {b"watch", b"worker"} & set(Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")):
                os.kill(pid, signal.SIGKILL)
        up.wait_until(lambda: up.output().count("starting it again") == 2)
        collects("third")

    assert prod.calls == []


def test_a_temporary_worker_takes_the_context_of_its_command(system, admin, namespace, proxy, prod, tmp_path):
    kubeconfig = kubeconfig_on_dev(tmp_path / "kubeconfig", proxy, prod)
    pod = admin.pod(namespace, "web", EVICTED)
    system.policy(pods={})

    def switch_at_the_commands_first_request(_request):
        if len(proxy.calls) == 1:
            kubectl(kubeconfig, "config", "use-context", "prod")

    proxy.intercept = switch_at_the_commands_first_request
    command = system.cli("run", env={"KUBECONFIG": str(kubeconfig)})

    assert prod.calls == []
    assert command.status == 0 and not admin.get(pod)
