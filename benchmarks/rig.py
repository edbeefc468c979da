"""Real processes for a benchmark, what they use, and a quick way to plant many pods. Needs Linux, for /proc."""

import os
import secrets
import uuid
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import urllib3

from deadhead.base.processes import Process, wait_for
from deadhead.kube.objects import POD, Obj
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.redis_server import RedisServer
from tests.harness import System

NO_LIMITS = {"shoots": 10**6, "pods": 10**6, "objects": 10**6}


@contextmanager
def running(plane: ControlPlane, **policy: object) -> Iterator[tuple[System, RedisServer]]:
    """A Redis of its own and an enforcing policy, with the guard and the audit log as they always are."""
    folder = plane.folder / secrets.token_hex(4)
    with RedisServer(folder) as redis, ExitStack() as stack:
        system = System(plane, redis.url, folder, stack, quiet=True)
        system.policy(**{"budget": NO_LIMITS} | policy)
        yield system, redis


def bare_client(plane: ControlPlane, threads: int) -> urllib3.PoolManager:
    """For a floor: Deadhead's account, and none of its code."""
    headers = {"Authorization": f"Bearer {plane.tokens['deadhead']}", "Content-Type": "application/json"}
    return urllib3.PoolManager(maxsize=threads, ca_certs=str(plane.ca_file), headers=headers)


def cpu_seconds(*processes: Process) -> float:
    stats = (Path(f"/proc/{each.pid}/stat").read_text().rpartition(")")[2].split() for each in processes)
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def peak_megabytes(process: Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def redis_megabytes(system: System) -> float:
    return system.ledger.store.redis.info("memory")["used_memory"] / 1e6


def clone_pods(plane: ControlPlane, namespace: str, status: Obj, count: int) -> None:
    """Copies one real pod inside etcd, as the API server stored it, which is far quicker than creating each."""
    stem = f"pod-{secrets.token_hex(4)}-"
    model = plane.admin.pod(plane.admin.namespace(namespace), f"{stem}000000", status)
    name, uid = model["metadata"]["name"].encode(), model["metadata"]["uid"].encode()
    key = f"/registry/pods/{namespace}/".encode() + name
    with httpx.Client(base_url=f"{plane.etcd_url}/v3/kv", timeout=120, trust_env=False) as etcd:
        stored = b64decode(etcd.post("/range", json={"key": b64encode(key).decode()}).json()["kvs"][0]["value"])

        def put(number: int) -> Obj:
            own_name = f"{stem}{number:06}".encode()
            value = stored.replace(name, own_name).replace(uid, str(uuid.uuid4()).encode())
            pair = {"key": b64encode(key.replace(name, own_name)).decode(), "value": b64encode(value).decode()}
            return {"requestPut": pair}

        for first in range(1, count, 100):
            puts = [put(number) for number in range(first, min(first + 100, count))]
            etcd.post("/txn", json={"success": puts}).raise_for_status()
    cached = {"fieldSelector": f"metadata.name={stem}{count - 1:06}", "resourceVersion": "0"}
    wait_for(lambda: plane.admin.cluster.read(POD.path(namespace), cached)["items"], "the server's cache", 300, 0.5)
