"""What someone who runs the cluster does at a shell, with kubectl and helm."""

import json
import os
import socket
import subprocess
from contextlib import suppress

import httpx
import yaml

from deadhead.base.processes import wait_for
from deadhead.kube.objects import dig
from tests.docs import CHECKOUT, INSTALL_THE_CHART, MAKE_THE_SECRETS
from tests.node import images

PATIENCE = 300
"""The seconds for which a test waits for anything. A busy machine needs over a minute to start the pods."""
REPOSITORY = f"{images.REGISTRY}/deadhead"
_BUILT_IN_NAMESPACES = {"default", "kube-system", "kube-public", "kube-node-lease"}


class Operator:
    """A shell with an administrator's kubeconfig, in a folder that has the checkout's `compose`. Each test has one."""

    def __init__(self, node, folder):
        self.node = node
        self.folder = folder
        self._env = os.environ | {"KUBECONFIG": str(node.admin.kubeconfig)}
        self.use_source(CHECKOUT)

    def use_source(self, source):
        """Make `compose` that of another release, or of the checkout."""
        link = self.folder / "compose"
        link.unlink(missing_ok=True)
        link.symlink_to(source / "compose")

    def attempt(self, *command, stdin=""):
        """Run a command, and return the finished process even if it failed."""
        return subprocess.run(command, cwd=self.folder, env=self._env, input=stdin, capture_output=True, text=True)

    def run(self, *command, stdin=""):
        """Run a command, which must succeed, and return its output."""
        done = self.attempt(*command, stdin=stdin)
        assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def sh(self, script):
        return self.run("sh", "-ec", script)

    def get(self, *arguments):
        """Return what `kubectl get` finds: an object, a list of objects, or None."""
        text = self.run("kubectl", "get", *arguments, "--ignore-not-found", "--output=json")
        found = json.loads(text) if text else None
        return found.get("items", found) if found else None

    def wait(self, condition, what):
        return wait_for(condition, what, PATIENCE, interval=1)

    def install(self, values=None):
        """Make the namespace and the Secret by the docs' commands, and then install the chart."""
        self.sh(MAKE_THE_SECRETS)
        return self.install_chart(values)

    def install_chart(self, values=None):
        """Run the docs' `helm install` with these values besides, and return the pods once they are ready."""
        install = INSTALL_THE_CHART.strip()
        if values:
            install += f" --values={self._values_file(values)}"
        self.sh(install)
        return self.wait_for_pods()

    def upgrade(self, values, *flags):
        """Run `helm upgrade --wait`, and return the finished process even if it failed."""
        file = self._values_file({"image": {"repository": REPOSITORY}} | values)
        return self.attempt("helm", "upgrade", "deadhead", "compose/chart", "-n=deadhead", "--wait", "-f", file, *flags)

    def _values_file(self, values):
        file = self.folder / "values.yaml"
        file.write_text(yaml.safe_dump(values))
        return file

    def pods(self):
        return self.get("pods", "-n=deadhead") or []

    def wait_for_pods(self, count=6):
        """Wait until Deadhead has just this many pods, which are all ready, and return them."""

        def settled():
            pods = self.pods()
            return len(pods) == count and all(map(is_ready, pods)) and pods

        return self.wait(settled, f"{count} ready pods")

    def in_worker(self, *command):
        """Run a command in a worker's pod, as Helm's notes advise, and return its output."""
        return self.run("kubectl", "exec", "-n=deadhead", "deploy/deadhead-worker", "-c=worker", "--", *command)

    def deadhead(self, *arguments):
        return self.in_worker("deadhead", *arguments)

    def api(self, token_file):
        """Return an HTTP client for the API's Service, with a token that the docs' commands have made."""
        address = self.get("service", "deadhead-api", "-n=deadhead")["spec"]["clusterIP"]
        token = (self.folder / token_file).read_text().strip()
        # kube-proxy routes to a pod only some time after it is ready.
        self.wait(lambda: _accepts_connections(address, 8080), "the API's Service to have an endpoint")
        return httpx.Client(base_url=f"http://{address}:8080", headers={"Authorization": f"Bearer {token}"}, timeout=30)

    def audited(self, name, *flags):
        """Return the verbs that the audit log has for objects of this name."""
        records = json.loads(self.deadhead("audit", f"--name={name}", "--output=json", *flags))["records"]
        return [record["verb"] for record in records]

    def start_pod(self, name, script, namespace="shop"):
        """Start a pod that runs a shell script, and that the kubelet evicts if it writes over 1 MiB to /scratch."""
        container = {"name": "main", "image": images.BASE, "command": ["sh", "-c", script]}
        spec = {
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "containers": [container | {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}],
            "volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}],
        }
        self.node.admin.namespace(namespace)
        self.wait(lambda: self.get("serviceaccount", "default", "-n", namespace), "the namespace's account")
        metadata = {"namespace": namespace, "name": name}
        return self.node.admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def evict_pod(self, name):
        """Start a pod that overfills its volume, and return it once the kubelet has evicted it."""
        pod = self.start_pod(name, "head -c 4M /dev/zero > /scratch/fill; sleep infinity")
        evictions = f"--field-selector=reason=Evicted,involvedObject.uid={pod['metadata']['uid']}"
        self.wait(lambda: self.get("events", "-n=shop", evictions), f"the kubelet to evict {name}")
        return pod

    def exists(self, obj):
        return self.node.admin.get(obj) is not None

    def save_logs(self):
        """Keep the state and the logs of Deadhead's pods in the test's folder."""
        (self.folder / "pods.txt").write_text(self.run("kubectl", "describe", "pods", "--all-namespaces"))
        for pod in self.pods():
            name = pod["metadata"]["name"]
            logs = self.attempt("kubectl", "logs", "-n=deadhead", name, "--all-containers", "--ignore-errors")
            (self.folder / f"{name}.log").write_text(logs.stdout)

    def clear_cluster(self):
        self.run("helm", "uninstall", "deadhead", "-n=deadhead", "--ignore-not-found")
        namespaces = {namespace["metadata"]["name"] for namespace in self.get("namespaces")} - _BUILT_IN_NAMESPACES
        if namespaces:
            self.run("kubectl", "delete", "namespace", *namespaces, f"--timeout={PATIENCE}s")


def _accepts_connections(address, port):
    with suppress(OSError), socket.create_connection((address, port), timeout=5):
        return True
    return False


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in dig(pod, "status", "conditions") or ()}
    return conditions.get("Ready") == "True" and not dig(pod, "metadata", "deletionTimestamp")


def restarts(pods):
    """Return the number of restarts of each pod that has had any."""
    counts = {pod["metadata"]["name"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}
    return {name: count for name, count in counts.items() if count}
