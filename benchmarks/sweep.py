"""Measures how long a warm worker takes to sweep 5,000 stale pods among 10,000, with the guard and the audit log.

There are three baselines: the floor, which is a paged list and bare DELETEs on 16 threads; the same on one thread; and
`kubectl delete`. Each case gets 5,000 new stale pods, and must leave exactly the running ones.
"""

import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import orjson

from benchmarks.measure import report_target, run_in_turns, sandbox, timed
from benchmarks.rig import bare_client, clone_pods, fresh_system
from deadhead.base.binaries import fetch_binary
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane

STALE = 5000
LIVE = 5000
FLOOR_ROUNDS = 7
"""The floor is close to Deadhead, so it takes more rounds to tell a difference from noise."""


def main() -> None:
    with sandbox() as plane, fresh_system(plane, pods={}) as (system, _):
        clone_pods(plane, "apps", {"phase": "Running"}, LIVE)
        system.worker()
        system.do("pods.collect")  # A sweep that finds nothing warms the worker up.
        kubectl = [fetch_binary("kubectl"), "--kubeconfig", plane.kubeconfig, "--cache-dir", plane.folder / "cache"]
        kubectl += ["delete", "pods", "--all-namespaces", "--field-selector=status.phase=Failed", "--wait=false"]

        def deadhead() -> None:
            event = system.send("pods.collect")
            while not system.ledger.status(event, brief=True).settled:
                time.sleep(0.2)

        def on_new_stale_pods(work: Callable[[], object]) -> Callable[[], float]:
            def case() -> float:
                clone_pods(plane, "apps", EVICTED, STALE)
                seconds = timed(work)
                assert len(plane.admin.names(POD)) == LIVE
                return seconds

            return case

        def compare_with(others: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
            """Return Deadhead's time over that of each of the others."""
            cases = {name: on_new_stale_pods(work) for name, work in {"deadhead": deadhead, **others}.items()}
            seconds = run_in_turns(cases, rounds)
            return {name: seconds["deadhead"] / seconds[name] for name in others}

        ratios = compare_with({"the floor": lambda: _list_and_delete(plane, threads=16)}, FLOOR_ROUNDS)
        # All sweeps share one job, and every other job is a batch of one of them.
        batches = sum(system.ledger.jobs.counts().values()) - 1
        print(f"  jobs for each sweep: {batches / FLOOR_ROUNDS + 1:.0f}")
        report_target("times the floor", ratios["the floor"], at_most=1.1)
        loops = {
            "the one-by-one loop": lambda: _list_and_delete(plane, threads=1),
            "kubectl": lambda: subprocess.run(kubectl, check=True, stdout=subprocess.DEVNULL),
        }
        for name, ratio in compare_with(loops, rounds=3).items():
            report_target(f"times {name}", ratio, at_most=1)


def _list_and_delete(plane: ControlPlane, threads: int) -> None:
    """List the pods page by page, and send a plain DELETE for each evicted one: no precondition, guard or record."""
    http = bare_client(plane, threads)
    paths = []
    continue_token = ""
    while continue_token is not None:
        reply = http.request("GET", f"{plane.url}/api/v1/pods", fields={"limit": 500, "continue": continue_token})
        page = orjson.loads(reply.data)
        paths += [POD.path_of(pod) for pod in page["items"] if pod["status"].get("reason") == "Evicted"]
        continue_token = page["metadata"].get("continue")
    with ThreadPoolExecutor(threads) as pool:
        statuses = pool.map(lambda path: http.urlopen("DELETE", plane.url + path).status, paths)
        assert set(statuses) == {200}


if __name__ == "__main__":
    main()
