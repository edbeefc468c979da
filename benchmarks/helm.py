"""Measures how long it takes to uninstall 100 Helm releases, beside `helm uninstall` run on each in turn.

The real helm installs them into one shared namespace, which is not timed. Each has a Deployment, a Service, a
ServiceAccount, a ConfigMap and a ClusterRole. Deadhead's time includes its evidence, encrypted backups and audit log.
"""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.measure import report_target, run_in_turns, sandbox
from benchmarks.rig import fresh_system
from deadhead.base.processes import wait_for
from deadhead.kube.objects import CONFIG_MAP, SECRET
from deadhead.sandbox.control_plane import ControlPlane
from tests.harness import System
from tests.helm import CLUSTER_ROLE, NAME, Helm, cluster_role, config_map, deployment

RELEASES = [f"preview-{number}" for number in range(100)]
TEMPLATES = [
    deployment(),
    {"apiVersion": "v1", "kind": "Service", "metadata": {"name": NAME}, "spec": {"ports": [{"port": 80}]}},
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": NAME}},
    config_map(),
    cluster_role(),
]
RULE = {"name": "previews", "kinds": ["releases.helm.sh"], "namespaces": ["shared-*"], "after": "0s"}


def main() -> None:
    with sandbox() as plane, fresh_system(plane, rules=[RULE]) as (system, _):
        system.worker()
        cases = {"deadhead": partial(_uninstall_with_deadhead, system), "helm": _uninstall_with_helm}
        seconds = run_in_turns({name: partial(_time, plane, case) for name, case in cases.items()})
    report_target("of helm's time", seconds["deadhead"] / seconds["helm"], at_most=0.5)


def _time(plane: ControlPlane, uninstall_all: Callable[[Helm], None]) -> float:
    """Install the releases in a new namespace, and return the seconds that it takes to remove them all."""
    namespace = plane.admin.namespace(f"shared-{secrets.token_hex(4)}")
    helm = Helm(plane, namespace, plane.folder / namespace)
    chart = helm.chart(*TEMPLATES)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda release: helm("install", release, chart), RELEASES))

    began = time.perf_counter()
    uninstall_all(helm)
    seconds = time.perf_counter() - began

    assert not plane.admin.names(SECRET, namespace)
    assert not plane.admin.names(CONFIG_MAP, namespace)
    assert not any(name.startswith(namespace) for name in plane.admin.names(CLUSTER_ROLE))
    return seconds


def _uninstall_with_deadhead(system: System, helm: Helm) -> None:
    event = system.send("object.expire", namespace=helm.namespace, params={"kind": "Release"})
    # A full status is too costly to poll for on a small machine.
    wait_for(
        lambda: (status := system.ledger.status(event, brief=True)) and status.settled,
        "the uninstalls",
        300,
        interval=0.2,
    )


def _uninstall_with_helm(helm: Helm) -> None:
    for release in RELEASES:
        helm("uninstall", release)


if __name__ == "__main__":
    main()
