"""Measures the time and peak memory of `deadhead scan` on 20,000 objects.

One baseline is `kubectl get` of the same kinds as JSON. The other is a scan of the first 2,000 objects, which shows how
the time grows with their number. The objects form apps of ten, and each app has one unused ConfigMap for the scan to
find.
"""

import json
import os
import subprocess

from benchmarks.measure import peak_megabytes_of, report_target, run_in_turns, sandbox, timed
from deadhead.base.binaries import find_binary
from deadhead.base.processes import python
from deadhead.kube.objects import Obj
from deadhead.sandbox.admin import Admin, in_parallel

SMALL = 200
"""The apps in the small cluster. Each app has ten objects."""
LARGE = 2000
"""The apps in the large cluster."""
APPS_PER_NAMESPACE = 40


def main() -> None:
    with sandbox() as plane:
        env = os.environ | {"KUBECONFIG": str(plane.kubeconfig)}
        scan_command = python("producers", "scan", "-o", "json")
        kinds = ",".join(map(str, plane.admin.cluster.discovery().stored()))

        def scan(apps: int) -> None:
            output = subprocess.run(scan_command, env=env, capture_output=True, check=True).stdout
            assert sum(total["objects"] for total in json.loads(output)["totals"]) == apps

        def time_scan(apps: int) -> float:
            return timed(lambda: scan(apps))

        def kubectl_get() -> None:
            cache_flag = f"--cache-dir={plane.folder / 'cache'}"
            command = [find_binary("kubectl"), "get", kinds, "-A", "-o", "json", cache_flag]
            subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

        _plant(plane.admin, range(SMALL))
        [small_scan] = run_in_turns({"scan of 2,000": lambda: time_scan(SMALL)}).values()
        _plant(plane.admin, range(SMALL, LARGE))
        times = run_in_turns({"scan": lambda: time_scan(LARGE), "kubectl": lambda: timed(kubectl_get)}, rounds=9)
        peak = peak_megabytes_of(scan_command, env)
    report_target("kubectl's time over the scan's", times["kubectl"] / times["scan"], at_least=3)
    report_target("the scan's peak memory in MB", peak, at_most=300)
    report_target("ten times the objects, in time", times["scan"] / small_scan, at_most=12)


def _plant(admin: Admin, app_numbers: range) -> None:
    for number in app_numbers[::APPS_PER_NAMESPACE]:
        admin.namespace(_namespace_of(number))
    in_parallel(admin.create, (obj for number in app_numbers for obj in _app(number)))


def _namespace_of(app_number: int) -> str:
    return f"team-{app_number // APPS_PER_NAMESPACE}"


def _app(number: int) -> list[Obj]:
    """Return the ten objects of one app. The ConfigMap whose name ends in `-old` is the only one that is unused."""
    name = f"app-{number}"
    labels = {"app": name}

    def manifest(api_version: str, kind: str, suffix: str = "", **body: object) -> Obj:
        metadata = {"namespace": _namespace_of(number), "name": name + suffix, "labels": labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}

    container = {
        "name": "main",
        "image": f"registry.test/{name}:1.0",
        "env": [{"name": f"SETTING_{index}", "value": str(index)} for index in range(5)],
        "envFrom": [{"configMapRef": {"name": f"{name}-config"}}, {"secretRef": {"name": f"{name}-key"}}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    pod = {"containers": [container], "serviceAccountName": name, "schedulingGates": [{"name": "no-kubelet"}]}
    workload = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return [
        *(manifest("apps/v1", kind, spec=workload) for kind in ("Deployment", "ReplicaSet")),
        *(manifest("v1", "Pod", f"-{letter}", spec=pod) for letter in "abc"),
        manifest("v1", "Service", spec={"selector": labels, "clusterIP": "None"}),
        manifest("v1", "ServiceAccount"),
        manifest("v1", "Secret", "-key", stringData={"password": "x" * 40}),
        *(
            manifest("v1", "ConfigMap", suffix, data={"settings": "key: value\n" * 20})
            for suffix in ("-config", "-old")
        ),
    ]


if __name__ == "__main__":
    main()
