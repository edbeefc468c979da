"""`deadhead scan` on 2,000 and 20,000 objects, beside `kubectl get` of the same kinds as JSON."""

import json
import os
import subprocess

from benchmarks.measure import alternate, peak_megabytes_of, sandbox, target, timed
from deadhead.base.binaries import find_binary
from deadhead.base.processes import python
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import Admin, in_parallel

SMALL, LARGE, APPS_PER_NAMESPACE = 200, 2000, 40
"""In apps, each of ten objects."""


def main() -> None:
    with sandbox() as plane:
        env, scanning = os.environ | {"KUBECONFIG": str(plane.kubeconfig)}, python("producers", "scan", "-o", "json")
        kinds = ",".join(map(str, plane.admin.cluster.discovery().stored()))

        def scan(apps: int) -> None:
            output = subprocess.run(scanning, env=env, capture_output=True, check=True).stdout
            assert sum(each["objects"] for each in json.loads(output)["totals"]) == apps

        def get() -> None:
            command = [
                find_binary("kubectl"),
                "get",
                kinds,
                "-A",
                "-o",
                "json",
                f"--cache-dir={plane.folder / 'cache'}",
            ]
            subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

        _plant(plane.admin, range(SMALL))
        small = alternate({"scan of 2,000": lambda: timed(lambda: scan(SMALL))})["scan of 2,000"]
        _plant(plane.admin, range(SMALL, LARGE))
        times = alternate({"scan": lambda: timed(lambda: scan(LARGE)), "kubectl": lambda: timed(get)}, rounds=9)
        peak = peak_megabytes_of(scanning, env)
    target("kubectl's time over the scan's", times["kubectl"] / times["scan"], at_least=3)
    target("the scan's peak memory in MB", peak, at_most=300)
    target("ten times the objects, in time", times["scan"] / small, at_most=12)


def _plant(admin: Admin, numbers: range) -> None:
    for number in numbers[::APPS_PER_NAMESPACE]:
        admin.namespace(f"team-{number // APPS_PER_NAMESPACE}")
    in_parallel(admin.create, (each for number in numbers for each in _app(number)))


def _app(number: int) -> list[Obj]:
    """A Deployment, its ReplicaSet, three pods, a Service, an account, a Secret, and a used and a stray ConfigMap."""
    name, labels = f"app-{number}", {"app": f"app-{number}"}

    def made(api_version: str, kind: str, suffix: str = "", **body: object) -> Obj:
        metadata = {"namespace": f"team-{number // APPS_PER_NAMESPACE}", "name": name + suffix, "labels": labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}

    container = {
        "name": "main",
        "image": f"registry.test/{name}:1.0",
        "env": [{"name": f"SETTING_{each}", "value": str(each)} for each in range(5)],
        "envFrom": [{"configMapRef": {"name": f"{name}-config"}}, {"secretRef": {"name": f"{name}-key"}}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    pod = {"containers": [container], "serviceAccountName": name, "schedulingGates": [{"name": "no-kubelet"}]}
    workload = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return [
        *(made("apps/v1", kind, spec=workload) for kind in ("Deployment", "ReplicaSet")),
        *(made("v1", "Pod", f"-{each}", spec=pod) for each in "abc"),
        made("v1", "Service", spec={"selector": labels, "clusterIP": "None"}),
        made("v1", "ServiceAccount"),
        made("v1", "Secret", "-key", stringData={"password": "x" * 40}),
        *(made("v1", "ConfigMap", suffix, data={"settings": "key: value\n" * 20}) for suffix in ("-config", "-old")),
    ]


if __name__ == "__main__":
    main()
