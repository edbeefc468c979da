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
    """Provide the address of the context `prod`, at which no request may arrive."""
    with FaultProxy(plane) as prod:
        yield prod


def kubeconfig_on_dev(path, dev, prod):
    """Write a kubeconfig with a context for each of the two proxies. The current one is `dev`."""
    config = json.loads(dev.kubeconfig.read_text())
    servers = {"dev": dev.url, "prod": prod.url}
    config["clusters"] = [{"name": name, "cluster": {"server": url}} for name, url in servers.items()]
    config["contexts"] = [{"name": name, "context": {"cluster": name, "user": "deadhead"}} for name in servers]
    path.write_text(json.dumps(config | {"current-context": "dev"}))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="unavoidable: finds child processes in /proc")
def test_up_restarts_its_processes_on_the_contexts_that_it_began_with(system, admin, namespace, proxy, prod, tmp_path):
    kubeconfigs = {name: kubeconfig_on_dev(tmp_path / name, proxy, prod) for name in ("default", "edge", "later")}
    clusters = {"default": {}, "edge": {"kubeconfig": "edge"}}
    system.policy(reload=True, clusters=clusters, pods={"clusters": ["*"]})
    command = python("producers", "up", f"--api-port={free_port()}", f"--flower-port={free_port()}")

    def assert_pods_are_collected(pod_name):
        """Check that the watcher works, and that the worker reaches every cluster."""
        pod = admin.pod(namespace, pod_name, EVICTED)
        wait_for(lambda: not admin.get(pod), "the pod to go", timeout=90)
        for cluster in clusters:
            assert system.do("pods.collect", cluster=cluster, namespace=namespace).state == "finished"

    with system.start("up", command, {"KUBECONFIG": str(kubeconfigs["default"])}) as up:
        assert_pods_are_collected("first")

        # One cluster joins only after the start, by a reload.
        clusters["later"] = {"kubeconfig": "later"}
        system.policy(reload=True, clusters=clusters, pods={"clusters": ["*"]})
        up.wait_until(lambda: up.output().count('"reloaded"') == 4)  # up itself, the watcher, the worker and the API
        assert_pods_are_collected("second")

        # Every kubeconfig is switched to prod, and then the watcher and the worker crash.
        for kubeconfig in kubeconfigs.values():
            kubectl(kubeconfig, "config", "use-context", "prod")
        for pid in children(up.pid):
            arguments = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            if b"watch" in arguments or b"worker" in arguments:
                os.kill(pid, signal.SIGKILL)
        up.wait_until(lambda: up.output().count("starting it again") == 2)
        assert_pods_are_collected("third")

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
    assert command.status == 0
    assert not admin.get(pod)
