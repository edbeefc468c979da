"""One watcher on a discovered fleet. One cluster is a real API server, and all the others are simulated."""

import base64
import resource
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

import orjson

from benchmarks.measure import sandbox, target
from benchmarks.rig import cpu_seconds, peak_megabytes, running
from deadhead.base.processes import Process, free_port, python, wait_for
from deadhead.kube.discovery import AGGREGATED, CORE, GROUPS
from deadhead.sandbox.control_plane import ControlPlane
from tests.certificates import Certificate

SETTLING, IDLE = 15, 120
"""Two minutes cover two bookmarks on every watch."""


@dataclass
class Cost:
    watches: int
    synced_in: float
    cpu_to_sync: float
    idle_share: float
    megabytes: float
    threads: int
    connections: int


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with sandbox() as plane:
        both = _measure(plane, 300, "pods", "ttl")
        few, many = (_measure(plane, count, "pods") for count in (100, 1000))
    target("300 clusters with TTLs: seconds until synced", both.synced_in, at_most=60)
    target("300 clusters with TTLs: threads", both.threads, at_most=99)
    target("300 clusters with TTLs: MB", both.megabytes, at_most=500)
    target("300 clusters with TTLs: % of a core when idle", 100 * both.idle_share, at_most=10)
    target("1,000 clusters: MB", many.megabytes, at_most=300)
    target("1,000 clusters over 100: CPU until synced", many.cpu_to_sync / few.cpu_to_sync, at_most=12)
    target("1,000 clusters over 100: CPU when idle", many.idle_share / few.idle_share, at_most=12)


def kubeconfig(server: str, authority: Certificate) -> bytes:
    cluster = {"server": server, "certificate-authority-data": base64.b64encode(authority.file.read_bytes()).decode()}
    parts = {"cluster": cluster, "user": {"token": "any"}, "context": {"cluster": "it", "user": "it"}}
    return orjson.dumps({"current-context": "it"} | {f"{k}s": [{"name": "it", k: v}] for k, v in parts.items()})


def _measure(plane: ControlPlane, count: int, *sections: str) -> Cost:
    folder, port = plane.folder / secrets.token_hex(4), free_port()
    (fleet := folder / "fleet").mkdir(parents=True)
    Certificate(folder, "server", authority := Certificate(folder, "ca"), ["127.0.0.1"])
    discovery = {root[1:]: plane.admin.cluster.read(root, accept=AGGREGATED) for root in (CORE, GROUPS)}
    (folder / "discovery.json").write_bytes(orjson.dumps(discovery))
    (fleet / "real.yaml").write_bytes(plane.kubeconfig.read_bytes())
    for number in range(count - 1):
        (fleet / f"simulated-{number}.yaml").write_bytes(kubeconfig(f"https://127.0.0.1:{port}/c{number}", authority))
    policy = {name: {"clusters": ["*"]} for name in sections}
    with running(plane, discover={"lab": {"folder": str(fleet), "mode": "enforce"}}, **policy) as (system, _):
        command = python("benchmarks.simulated", folder, port)
        simulator = system.start("simulator", command, {"PYTHONPATH": str(Path(__file__).parents[1])})
        simulator.wait_until(lambda: "serving" in simulator.output())
        began, watcher = time.monotonic(), system.start("watcher", python("producers", "watch"))
        wait_for(
            lambda: f'{{"clusters":{count},"event":"every watch' in watcher.output(), "the fleet to sync", 300, 0.25
        )
        synced_in, cpu_to_sync = time.monotonic() - began, cpu_seconds(watcher)
        time.sleep(SETTLING)
        before = cpu_seconds(watcher)
        time.sleep(IDLE)
        idle_share, log = (cpu_seconds(watcher) - before) / IDLE, watcher.output()
        assert '"level":"error"' not in log, log[log.index('"level":"error"') - 500 :][:1000]
        watches, threads = log.count('"event":"synced"'), len(list(Path(f"/proc/{watcher.pid}/task").iterdir()))
        cost = Cost(watches, synced_in, cpu_to_sync, idle_share, peak_megabytes(watcher), threads, _sockets(watcher))
    print(f"  1 real and {count - 1} simulated, {' and '.join(sections)}: {cost}", flush=True)
    return cost


def _sockets(process: Process) -> int:
    return sum(each.readlink().name.startswith("socket:") for each in Path(f"/proc/{process.pid}/fd").iterdir())


if __name__ == "__main__":
    main()
