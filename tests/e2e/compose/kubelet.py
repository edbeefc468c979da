"""Plays the kubelet for Deadhead's pods, so that the real Deployment controller and `helm --wait` see a rollout."""

import threading
from contextlib import suppress

from deadhead.base.errors import Gone
from deadhead.kube.objects import POD
from tests.e2e.compose.containers import Container, from_this_environment


class Kubelet:
    """Runs each new pod's init containers and container as processes, and marks the pod ready once its probes pass.

    It stops no process when a pod is deleted. That is the worst that a slow termination can do. A test may kill it.
    """

    def __init__(self, stage, folder, stack):
        self._stage = stage
        self._folder = folder
        self._stack = stack
        self._ready = set()
        self._stopping = threading.Event()
        self.containers = {}
        """The containers that have started, by the pod's name."""
        self.refusals = {}
        """What a failed init container printed, by the pod's name."""
        self.images = {}
        """The environment variables that stand for an image with other code than this checkout's, by its name."""
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def pods(self):
        return {pod["metadata"]["name"]: pod for pod in self._stage.admin.cluster.list(POD, "deadhead")}

    def _run(self):
        while not self._stopping.wait(0.2):
            for name, pod in self.pods().items():
                if name not in self.containers and name not in self.refusals:
                    self._start(name, pod)
                elif name in self.containers and name not in self._ready:
                    self._probe(name, pod)

    def _start(self, name, pod):
        container = Container(self._stage.admin.cluster, pod["spec"], self._folder / name, redis_port=0)
        if refusal := container.run_init_containers():
            self.refusals[name] = refusal
            return
        container.env["KUBECONFIG"] = self._stage.env["KUBECONFIG"]
        container.env |= self.images.get(container.spec["image"], {})
        container.start(self._stack, from_this_environment(container.command))
        self.containers[name] = container

    def _probe(self, name, pod):
        if self.containers[name].passes_its_probes():
            self._ready.add(name)
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": pod["metadata"]["creationTimestamp"]}
            with suppress(Gone):
                self._stage.admin.set_status(pod, {"phase": "Running", "conditions": [ready]})
