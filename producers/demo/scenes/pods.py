"""Dead pods go as they die."""

import time
from typing import Any

from deadhead.base.processes import wait_for
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED
from producers.demo.stage import DemoStage

ORDER = 10
SURVIVORS = ["draining", "evidence", "web"]
"""The pods in the namespace `apps` that are running or are marked to be kept."""


def prepare(stage: DemoStage) -> dict[str, Any]:
    admin = stage.admin
    admin.namespace("apps")
    disruption = [{"type": "DisruptionTarget", "status": "True"}]
    admin.pod("apps", "web", {"phase": "Running"})
    admin.pod("apps", "draining", {"phase": "Running", "conditions": disruption})
    admin.pod("apps", "preempted", {"phase": "Succeeded", "conditions": disruption})
    admin.pod("apps", "too-big", {"phase": "Failed", "reason": "OutOfmemory"})
    admin.pod("apps", "evidence", EVICTED, annotations={KEEP: "true"})
    admin.pod("kube-system", "dns", EVICTED)
    return {"pods": {"stuckAfter": "5m"}}


def play(stage: DemoStage) -> None:
    admin = stage.admin
    stage.title("Dead pods")
    wait_for(lambda: admin.names(POD, "apps") == SURVIVORS, "the first sweep")

    pod = admin.pod("apps", "evicted-just-now", EVICTED)
    evicted_at = time.monotonic()
    wait_for(lambda: not admin.get(pod), "the evicted pod to go", interval=0.005)
    stage.say(f"A pod was evicted, and gone {time.monotonic() - evicted_at:.2f} s later. The audit log has:")
    stage.show_writes("apps")

    stage.say("\nThese are dead too, and stay:")
    stage.submit("pods.collect", cluster="default")
    stage.check(
        "the running and the protected pods are all that is left",
        lambda: admin.names(POD, "apps") == SURVIVORS and admin.names(POD, "kube-system") == ["dns"],
    )
