"""Measures what one watcher uses on a discovered fleet: time and CPU until synced, idle CPU, memory and threads.

One cluster is a real API server, and `simulated` stands in for all the others. No worker runs. The fleets are 300
clusters with pods and the default TTL, and 100 and 1,000 clusters with pods alone. The fleet of 1,000 is measured
beside that of 100, to show that CPU grows in step with the number of clusters. There is one round.
"""

import resource
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import orjson

from benchmarks.measure import report_target, sandbox
from benchmarks.rig import REPOSITORY, cpu_seconds, fresh_system, peak_megabytes, stand_in_kubeconfig
from deadhead.base.processes import Process, free_port, python, wait_for
from deadhead.kube.discovery import AGGREGATED, CORE, GROUPS
from deadhead.sandbox.control_plane import ControlPlane
from tests.certificates import Certificate
from tests.harness import System

SETTLING = 15
"""Seconds to wait after the sync, before the idle CPU is measured."""
IDLE = 120
"""Seconds over which the idle CPU is measured. Two minutes cover two bookmarks on every watch."""


@dataclass
class Cost:
    """What the watcher used on one fleet. `_measure` makes and prints it, and `main` compares it with the targets."""

    watches: int
    synced_in: float
    """Seconds from the watcher's start until every watch had synced."""
    cpu_to_sync: float
    """Seconds of CPU in that time."""
    idle_share: float
    """The share of one core that the watcher used while nothing changed."""
    megabytes: float
    """The watcher's peak memory."""
    threads: int
    connections: int


def main() -> None:
    # A large fleet needs more sockets than the usual soft limit allows. The processes inherit this limit.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    with sandbox() as plane:
        with_ttls = _measure(plane, 300, "pods", "ttl")
        small = _measure(plane, 100, "pods")
        large = _measure(plane, 1000, "pods")

    report_target("300 clusters with TTLs: seconds until synced", with_ttls.synced_in, at_most=60)
    report_target("300 clusters with TTLs: threads", with_ttls.threads, at_most=99)
    report_target("300 clusters with TTLs: MB", with_ttls.megabytes, at_most=500)
    report_target("300 clusters with TTLs: % of a core when idle", 100 * with_ttls.idle_share, at_most=10)
    report_target("1,000 clusters: MB", large.megabytes, at_most=300)
    report_target("1,000 clusters over 100: CPU until synced", large.cpu_to_sync / small.cpu_to_sync, at_most=12)
    report_target("1,000 clusters over 100: CPU when idle", large.idle_share / small.idle_share, at_most=12)


def _measure(plane: ControlPlane, clusters: int, *sections: str) -> Cost:
    """Set up a fleet of this size, under a policy that has these sections for every cluster, and measure a watcher."""
    folder = plane.folder / secrets.token_hex(4)
    port = free_port()
    kubeconfigs = _write_fleet(plane, folder, port, clusters)
    discover = {"lab": {"folder": str(kubeconfigs), "mode": "enforce"}}
    policy = {section: {"clusters": ["*"]} for section in sections}

    with fresh_system(plane, discover=discover, **policy) as (system, _):
        command = python("benchmarks.simulated", folder, port)
        simulator = system.start("simulator", command, {"PYTHONPATH": str(REPOSITORY)})
        simulator.wait_until(lambda: "serving" in simulator.output())
        cost = _measure_watcher(system, clusters)
    print(f"  1 real and {clusters - 1} simulated, {' and '.join(sections)}: {cost}", flush=True)
    return cost


def _write_fleet(plane: ControlPlane, folder: Path, port: int, clusters: int) -> Path:
    """Write the files that `simulated` reads, and a kubeconfig for each cluster. Return the kubeconfigs' folder."""
    kubeconfigs = folder / "fleet"
    kubeconfigs.mkdir(parents=True)

    # Making a certificate writes its files.
    authority = Certificate(folder, "ca")
    Certificate(folder, "server", authority, ["127.0.0.1"])
    discovery = {path.removeprefix("/"): plane.admin.cluster.read(path, accept=AGGREGATED) for path in (CORE, GROUPS)}
    (folder / "discovery.json").write_bytes(orjson.dumps(discovery))

    (kubeconfigs / "real.yaml").write_bytes(plane.kubeconfig.read_bytes())
    for number in range(clusters - 1):
        kubeconfig = stand_in_kubeconfig(f"https://127.0.0.1:{port}/c{number}", authority)
        (kubeconfigs / f"simulated-{number}.yaml").write_bytes(kubeconfig)
    return kubeconfigs


def _measure_watcher(system: System, clusters: int) -> Cost:
    """Start a watcher, wait until it has synced with every cluster, and then leave it idle."""
    began = time.monotonic()
    watcher = system.start("watcher", python("producers", "watch"))
    all_synced = f'{{"clusters":{clusters},"event":"every watch'
    wait_for(lambda: all_synced in watcher.output(), "the fleet to sync", 300, interval=0.25)
    synced_in = time.monotonic() - began
    cpu_to_sync = cpu_seconds(watcher)

    time.sleep(SETTLING)
    cpu_before = cpu_seconds(watcher)
    time.sleep(IDLE)
    idle_share = (cpu_seconds(watcher) - cpu_before) / IDLE

    log = watcher.output()
    first_error = log.find('"level":"error"')
    assert first_error == -1, log[first_error - 500 :][:1000]
    return Cost(
        watches=log.count('"event":"synced"'),
        synced_in=synced_in,
        cpu_to_sync=cpu_to_sync,
        idle_share=idle_share,
        threads=len(list(Path(f"/proc/{watcher.pid}/task").iterdir())),
        megabytes=peak_megabytes(watcher),
        connections=_count_sockets(watcher),
    )


def _count_sockets(process: Process) -> int:
    descriptors = Path(f"/proc/{process.pid}/fd").iterdir()
    return sum(descriptor.readlink().name.startswith("socket:") for descriptor in descriptors)


if __name__ == "__main__":
    main()
