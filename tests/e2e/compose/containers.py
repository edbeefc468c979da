"""There is no kubelet in the sandbox, so the containers' commands run as local processes."""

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
    """The spec of one pod of each component."""

    def all_of_them():
        pods = {pod["spec"]["containers"][0]["name"]: pod["spec"] for pod in plane.admin.cluster.list(POD, "deadhead")}
        return len(pods) == count and pods

    return wait_for(all_of_them, "the restricted namespace to admit every pod", 90)


def run_pods(stage, folder, stack):
    """Returns each container but Redis's, once it passes its probes."""
    pods, cluster = pods_in(stage.plane), stage.admin.cluster
    redis = Container(cluster, pods.pop("redis"), folder / "redis", 0)
    local = ["--bind", "127.0.0.1", "--port", redis.port, "--dir", folder]
    redis.start(stack, [find_binary("redis-server"), *redis.command[1:], *local])
    redis.process.wait_until(lambda: "Ready to accept" in redis.process.output())
    return run_containers(stage, pods, folder, stack, redis.port)


def run_containers(stage, pods, folder, stack, redis_port=0):
    containers = {name: Container(stage.admin.cluster, pod, folder / name, redis_port) for name, pod in pods.items()}
    for each in containers.values():
        assert each.initialise() is None
        each.env["KUBECONFIG"] = stage.env["KUBECONFIG"]
        each.start(stack, [Path(sys.executable).with_name(each.command[0]), *each.command[1:]])
    for each in containers.values():
        each.process.wait_until(each.passes_its_probes)
    return containers


class Container:
    """A pod's container as a process: on loopback and free ports, with its volumes in a folder."""

    def __init__(self, cluster, pod, folder, redis_port):
        [self.spec], self._cluster, self._folder = pod["containers"], cluster, folder
        self._volumes = {each["name"]: each for each in pod["volumes"]}
        self._init_containers = pod.get("initContainers", ())
        self.port, self.env = free_port(), {}
        self._swaps = {
            "@(deadhead-)?redis:6379": f"@127.0.0.1:{redis_port}",
            r"0\.0\.0\.0": "127.0.0.1",
            "/etc/": f"{folder}/etc/",
            rf"(^|(?<==)){self.spec['ports'][0]['containerPort']}$": str(self.port),
        }
        self.sync_volumes()
        for each in self.spec["env"]:
            found = each.get("valueFrom", {}).get("secretKeyRef")
            self.env[each["name"]] = self._secret(found["name"])[found["key"]] if found else self._local(each["value"])
        self.command = [self._local(each) for each in (*self.spec["command"], *self.spec.get("args", ()))]

    def initialise(self):
        """Runs the init containers, and returns what the first that fails has printed."""
        for init in self._init_containers:
            assert init["volumeMounts"] == self.spec["volumeMounts"] and "env" not in init
            program, *arguments = map(self._local, init["command"])
            command = [Path(sys.executable).with_name(program), *arguments]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                return done.stdout + done.stderr
        return None

    def start(self, stack, command):
        self.process = Process(self.spec["name"], command, self._folder / "log", self.env)
        stack.callback(self.process.kill)

    def sync_volumes(self):
        for mount in self.spec["volumeMounts"]:
            volume, files = self._volumes[mount["name"]], {}
            if "configMap" in volume:
                files = self._cluster.get(CONFIG_MAP, "deadhead", volume["configMap"]["name"])["data"]
            elif secret := volume.get("secret"):
                data = self._secret(secret["secretName"])
                files = {item["path"]: data[item["key"]] for item in secret.get("items", ())} or data
            (place := self._folder / mount["mountPath"].lstrip("/")).mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (place / name).write_text(text)

    def passes_its_probes(self):
        probes = [self.spec[f"{kind}Probe"].get("httpGet") for kind in ("startup", "liveness", "readiness")]
        return all(answers(f"http://127.0.0.1:{self.port}{probe['path']}") for probe in probes if probe)

    def _secret(self, name):
        return {k: b64decode(v).decode() for k, v in self._cluster.get(SECRET, "deadhead", name)["data"].items()}

    def _local(self, text):
        for old, new in self._swaps.items():
            text = re.sub(old, new, text)
        return re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], text)
