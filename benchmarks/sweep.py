"""Sweeping 5,000 stale pods among 10,000, beside the floor, a one-by-one loop and kubectl."""

import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import orjson

from benchmarks.measure import alternate, sandbox, target, timed
from benchmarks.rig import bare_client, clone_pods, running
from deadhead.base.binaries import fetch_binary
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane

STALE = LIVE = 5000
CLOSE_ROUNDS = 7


def main() -> None:
    with sandbox() as plane, running(plane, pods={}) as (system, _):
        clone_pods(plane, "apps", {"phase": "Running"}, LIVE)
        system.worker()
        system.do("pods.collect")
        kubectl = [fetch_binary("kubectl"), "--kubeconfig", plane.kubeconfig, "--cache-dir", plane.folder / "cache"]
        kubectl += ["delete", "pods", "--all-namespaces", "--field-selector=status.phase=Failed", "--wait=false"]

        def deadhead() -> None:
            event = system.send("pods.collect")
            while not system.ledger.status(event, brief=True).settled:
                time.sleep(0.2)

        def on_a_fresh_fleet(work: Callable[[], object]) -> Callable[[], float]:
            def case() -> float:
                clone_pods(plane, "apps", EVICTED, STALE)
                seconds = timed(work)
                assert len(plane.admin.names(POD)) == LIVE
                return seconds

            return case

        def beside(others: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
            cases = {name: on_a_fresh_fleet(work) for name, work in {"deadhead": deadhead, **others}.items()}
            seconds = alternate(cases, rounds)
            return {name: seconds["deadhead"] / seconds[name] for name in others}

        # The floor is close, so it takes more rounds to tell a difference from noise.
        ratios = beside({"the floor": lambda: _bare(plane, threads=16)}, CLOSE_ROUNDS)
        print(f"  jobs for each sweep: {(sum(system.ledger.jobs.counts().values()) - 1) / CLOSE_ROUNDS + 1:.0f}")
        target("times the floor", ratios["the floor"], at_most=1.1)
        loops = {
            "the one-by-one loop": lambda: _bare(plane, threads=1),
            "kubectl": lambda: subprocess.run(kubectl, check=True, stdout=subprocess.DEVNULL),
        }
        for name, ratio in beside(loops, 3).items():
            target(f"times {name}", ratio, at_most=1)


def _bare(plane: ControlPlane, threads: int) -> None:
    """A paged list and plain DELETEs, with no precondition, guard or record."""
    http, paths, token = bare_client(plane, threads), [], ""
    while token is not None:
        page = orjson.loads(
            http.request("GET", f"{plane.url}/api/v1/pods", fields={"limit": 500, "continue": token}).data
        )
        paths += [POD.path_of(pod) for pod in page["items"] if pod["status"].get("reason") == "Evicted"]
        token = page["metadata"].get("continue")
    with ThreadPoolExecutor(threads) as pool:
        assert set(pool.map(lambda path: http.urlopen("DELETE", plane.url + path).status, paths)) == {200}


if __name__ == "__main__":
    main()
