"""`deadhead plan` with 20 rules over 100,000 pods, beside a bare list of them."""

import json
import os
import subprocess

from benchmarks.measure import alternate, peak_megabytes_of, sandbox, target, timed
from benchmarks.rig import clone_pods
from deadhead.base.processes import python
from deadhead.kube.objects import POD

RUNNING, FAILED = 99_000, 1000
CONDITIONS = (
    "object.status.phase == 'Failed' && object.status.?reason.orValue('') == 'Reason{}'",
    "object.metadata.name.startsWith('ci-{}-')",
    "object.spec.containers.exists(c, c.image.endsWith(':debug-{}'))",
    "object.status.?containerStatuses.orValue([]).exists(c, c.restartCount > 1{})",
)


def main() -> None:
    own = [
        {"name": f"rule-{number}", "kinds": ["Pod"], "when": CONDITIONS[number % 4].format(number), "after": "1d"}
        for number in range(16)
    ]
    built_in = [{"use": f"{name}-pods", "after": "1ms"} for name in ("failed", "succeeded", "pending", "unpullable")]
    with sandbox() as plane:
        clone_pods(plane, "apps", {"phase": "Running"}, RUNNING)
        # Beside the running pods they would be blocked: a list of 100,000 takes longer than evidence may.
        clone_pods(plane, "jobs", {"phase": "Failed"}, FAILED)
        (policy := plane.folder / "deadhead.yaml").write_text(json.dumps({"rules": own + built_in}))
        env = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "XDG_STATE_HOME": str(plane.folder)}
        command = python("producers", "plan", "--policy", policy, "-o", "json")

        def plan() -> None:
            results = json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)["results"]
            assert sum(each["outcome"] == "would-delete" for each in results) == FAILED

        def bare_list() -> None:
            assert sum(1 for _ in plane.admin.cluster.list(POD)) == RUNNING + FAILED

        times = alternate({"list": lambda: timed(bare_list), "plan": lambda: timed(plan)})
        peak = peak_megabytes_of(command, env)
    target("plan over the list", times["plan"] / times["list"], at_most=2)
    target("plan's peak memory in MB", peak, at_most=250)


if __name__ == "__main__":
    main()
