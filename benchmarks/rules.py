"""Measures the time and peak memory of `deadhead plan` with 20 rules over 100,000 pods, beside a bare list of the pods.

Sixteen rules have a CEL condition that is evaluated for every pod and matches none. The other four are built in, and
one of those finds 1,000 failed pods. The plan runs as a command, and the list in this process, on Deadhead's client.
"""

import json
import os
import subprocess

from benchmarks.measure import peak_megabytes_of, report_target, run_in_turns, sandbox, timed
from benchmarks.rig import clone_pods
from deadhead.base.processes import python
from deadhead.kube.objects import POD

RUNNING = 99_000
FAILED = 1000
CONDITIONS = (
    "object.status.phase == 'Failed' && object.status.?reason.orValue('') == 'Reason{}'",
    "object.metadata.name.startsWith('ci-{}-')",
    "object.spec.containers.exists(c, c.image.endsWith(':debug-{}'))",
    "object.status.?containerStatuses.orValue([]).exists(c, c.restartCount > 1{})",
)
"""The rules use these in turn. Each rule's number goes in place of the braces, so no two conditions are the same."""


def main() -> None:
    cel_rules = []
    for number in range(16):
        condition = CONDITIONS[number % len(CONDITIONS)].format(number)
        cel_rules.append({"name": f"rule-{number}", "kinds": ["Pod"], "when": condition, "after": "1d"})
    built_in = [{"use": f"{name}-pods", "after": "1ms"} for name in ("failed", "succeeded", "pending", "unpullable")]
    with sandbox() as plane:
        clone_pods(plane, "apps", {"phase": "Running"}, RUNNING)
        # The failed pods have a namespace of their own. Beside the running pods they would be blocked, because a list
        # of 100,000 takes longer than the time limit for evidence.
        clone_pods(plane, "jobs", {"phase": "Failed"}, FAILED)
        policy = plane.folder / "deadhead.yaml"
        policy.write_text(json.dumps({"rules": cel_rules + built_in}))
        env = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "XDG_STATE_HOME": str(plane.folder)}
        command = python("producers", "plan", "--policy", policy, "-o", "json")

        def plan() -> None:
            output = subprocess.run(command, env=env, capture_output=True, check=True).stdout
            results = json.loads(output)["results"]
            assert sum(result["outcome"] == "would-delete" for result in results) == FAILED

        def bare_list() -> None:
            assert sum(1 for _ in plane.admin.cluster.list(POD)) == RUNNING + FAILED

        times = run_in_turns({"list": lambda: timed(bare_list), "plan": lambda: timed(plan)})
        peak = peak_megabytes_of(command, env)
    report_target("plan over the list", times["plan"] / times["list"], at_most=2)
    report_target("plan's peak memory in MB", peak, at_most=250)


if __name__ == "__main__":
    main()
