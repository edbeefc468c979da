"""Runs the containers of Deadhead's pods as local processes, since the sandbox has no kubelet."""

import re
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, free_port, wait_for
from deadhead.kube.objects import CONFIG_MAP, POD, SECRET
from tests.monitoring import answers


def pods_in(plane, count=5):
    """Wait until `count` components have a pod, and return the spec of one pod of each, by its container's name."""

    def specs_if_complete():
        specs = {pod["spec"]["containers"][0]["name"]: pod["spec"] for pod in plane.admin.cluster.list(POD, "deadhead")}
        return specs if len(specs) == count else None

    return wait_for(specs_if_complete, "the restricted namespace to admit every pod", 90)


def run_pods(stage, folder, stack):
    """Run Redis's pod and then the others. Return the other containers by name, once they pass their probes."""
    pods = pods_in(stage.plane)
    redis = Container(stage.admin.cluster, pods.pop("redis"), folder / "redis", redis_port=0)
    _, *arguments = redis.command
    local_flags = ["--bind", "127.0.0.1", "--port", redis.port, "--dir", folder]
    redis.start(stack, [find_binary("redis-server"), *arguments, *local_flags])
    redis.process.wait_until(lambda: "Ready to accept" in redis.process.output())
    return run_containers(stage, pods, folder, stack, redis.port)


def run_containers(stage, pods, folder, stack, redis_port=0):
    """Run a container for each pod spec. Return the containers by name, once they pass their probes."""
    containers = {name: Container(stage.admin.cluster, pod, folder / name, redis_port) for name, pod in pods.items()}
    for container in containers.values():
        assert container.run_init_containers() is None
        container.env["KUBECONFIG"] = stage.env["KUBECONFIG"]
        container.start(stack, from_this_environment(container.command))
    for container in containers.values():
        container.process.wait_until(container.passes_its_probes)
    return containers


def from_this_environment(command):
    """Return a container's command with its program taken from this Python's environment, in place of the image."""
    program, *arguments = command
    return [Path(sys.executable).with_name(program), *arguments]


class Container:
    """A pod's container as a process: on loopback and a free port, with its volumes in a folder.

    `run_containers` and `Kubelet` make it. `redis_port` is the local port that stands for Redis's Service. It is 0
    where the pod does not use that Service.
    """

    def __init__(self, cluster, pod, folder, redis_port):
        [self.spec] = pod["containers"]
        self._cluster = cluster
        self._folder = folder
        self._volumes = {volume["name"]: volume for volume in pod["volumes"]}
        self._init_containers = pod.get("initContainers", ())
        self.port = free_port()

        container_port = self.spec["ports"][0]["containerPort"]
        self._replacements = {
            "@(deadhead-)?redis:6379": f"@127.0.0.1:{redis_port}",
            r"0\.0\.0\.0": "127.0.0.1",
            "/etc/": f"{folder}/etc/",
            # The port is either a whole value, or the end of a flag such as `--port=8080`.
            rf"(^|(?<==)){container_port}$": str(self.port),
        }
        self._write_volumes()

        # A variable may refer to earlier ones, so they are resolved in order.
        self.env = {}
        for variable in self.spec["env"]:
            if not self._is_optional_and_missing(variable):
                self.env[variable["name"]] = self._value_of(variable)
        self.command = [self._localise(word) for word in (*self.spec["command"], *self.spec.get("args", ()))]

    def run_init_containers(self):
        """Run the init containers. Return what the first that fails has printed, or None if all succeed."""
        for init in self._init_containers:
            # Only the main container's volumes are written, and an init container is given no variables.
            assert init["volumeMounts"] == self.spec["volumeMounts"]
            assert "env" not in init
            command = from_this_environment([self._localise(word) for word in init["command"]])
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                return done.stdout + done.stderr
        return None

    def start(self, stack, command):
        """Start `command` as the container's `process`, which is killed when `stack` closes."""
        self.process = Process(self.spec["name"], command, self._folder / "log", self.env)
        stack.callback(self.process.kill)

    def passes_its_probes(self):
        """Tell whether all of the container's HTTP probes succeed. Other kinds of probe are not run."""
        probes = [self.spec[f"{kind}Probe"].get("httpGet") for kind in ("startup", "liveness", "readiness")]
        return all(answers(f"http://127.0.0.1:{self.port}{probe['path']}") for probe in probes if probe)

    def _write_volumes(self):
        for mount in self.spec["volumeMounts"]:
            files = self._files_of(self._volumes[mount["name"]])
            mount_folder = self._folder / mount["mountPath"].lstrip("/")
            mount_folder.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (mount_folder / name).write_text(text)

    def _files_of(self, volume):
        """Return the text of each file in a volume. Only the volume of a ConfigMap or a Secret has any."""
        if "configMap" in volume:
            config_map = self._cluster.get(CONFIG_MAP, "deadhead", volume["configMap"]["name"])
            decoded = {name: b64decode(value).decode() for name, value in config_map.get("binaryData", {}).items()}
            return config_map.get("data", {}) | decoded
        secret = volume.get("secret")
        if not secret:
            return {}
        data = self._read_secret(secret["secretName"])
        if secret.get("items"):
            return {item["path"]: data[item["key"]] for item in secret["items"]}
        return data

    def _is_optional_and_missing(self, variable):
        """Tell whether the kubelet would leave the variable out, because its Secret lacks an optional key."""
        reference = variable.get("valueFrom", {}).get("secretKeyRef", {})
        return reference.get("optional") and reference["key"] not in self._read_secret(reference["name"])

    def _value_of(self, variable):
        reference = variable.get("valueFrom", {}).get("secretKeyRef")
        if reference:
            return self._read_secret(reference["name"])[reference["key"]]
        return self._localise(variable["value"])

    def _read_secret(self, name):
        secret = self._cluster.get(SECRET, "deadhead", name)
        return {key: b64decode(value).decode() for key, value in secret["data"].items()}

    def _localise(self, text):
        """Replace the pod's addresses and paths with local ones, and expand `$(NAME)` as the kubelet does."""
        for pattern, replacement in self._replacements.items():
            text = re.sub(pattern, replacement, text)
        return re.sub(r"\$\((\w+)\)", lambda match: self.env[match[1]], text)
