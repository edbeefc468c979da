"""There is no kubelet in the sandbox, so the containers' commands run as local processes."""

import re
from base64 import b64decode

from deadhead.base.processes import free_port
from deadhead.kube.objects import CONFIG_MAP, SECRET
from tests.monitoring import answers


class Container:
    """A pod's container as a process: on loopback and free ports, with its volumes in a folder."""

    def __init__(self, cluster, pod, folder, redis_port):
        [self.spec] = pod["containers"]
        secret = {k: b64decode(v).decode() for k, v in cluster.get(SECRET, "deadhead", "deadhead")["data"].items()}
        self.port, self.env = free_port(), {}
        self._swaps = {
            "@redis:6379": f"@127.0.0.1:{redis_port}",
            "0.0.0.0": "127.0.0.1",
            "/etc/": f"{folder}/etc/",
        }
        for mount in self.spec["volumeMounts"]:
            [volume] = (each for each in pod["volumes"] if each["name"] == mount["name"])
            files = {item["path"]: secret[item["key"]] for item in volume.get("secret", {}).get("items", ())}
            if "configMap" in volume:
                files = cluster.get(CONFIG_MAP, "deadhead", volume["configMap"]["name"])["data"]
            (place := folder / mount["mountPath"].lstrip("/")).mkdir(parents=True)
            for name, text in files.items():
                (place / name).write_text(text)
        for each in self.spec["env"]:
            reference = each.get("valueFrom", {}).get("secretKeyRef")
            self.env[each["name"]] = secret[reference["key"]] if reference else self._local(each["value"])
        self.command = [self._local(each) for each in self.spec["command"]]

    def _local(self, text):
        text = re.sub(rf"(^|=){self.spec['ports'][0]['containerPort']}$", rf"\g<1>{self.port}", text)
        for old, new in self._swaps.items():
            text = text.replace(old, new)
        return re.sub(r"\$\((\w+)\)", lambda found: self.env[found[1]], text)

    def passes_its_probes(self):
        probes = [self.spec[f"{kind}Probe"].get("httpGet") for kind in ("startup", "liveness", "readiness")]
        return all(answers(f"http://127.0.0.1:{self.port}{probe['path']}") for probe in probes if probe)
