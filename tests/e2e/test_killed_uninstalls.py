"""An uninstall survives SIGKILL of its Celery worker in each of its steps.

A lease takes ten seconds to run out, so one worker is killed while it has a release in each step.
`tests/chains/helm/test_lost_workers.py` covers every write.
"""

import threading

from deadhead.base.processes import wait_for
from deadhead.base.times import DAY
from deadhead.ledger.queue.job import State
from deadhead.sandbox.web import CLOSE_CONNECTION
from tests.harness import outcomes
from tests.helm import JOB, NAME, cluster_role, config_map, end_job, hook, job, names_in

TEMPLATES = [
    cluster_role(),
    config_map(),
    hook(job(f"{NAME}-before"), "pre-delete", "hook-succeeded"),
    hook(job(f"{NAME}-after"), "post-delete", "hook-succeeded"),
]
STEPS = {"early": "uninstall.pre-delete", "midway": "uninstall.delete", "late": "uninstall.post-delete"}
"""By each release's name, the step in which its worker is killed."""


def test_another_worker_finishes_each_step(system, plane, admin, namespace, helm, proxy):
    last_writes = {
        ("POST", "early-before"),
        ("DELETE", f"{namespace}-midway"),
        ("POST", "late-after"),
    }
    is_killed = threading.Event()

    def intercept(request):
        """End each hook as soon as it exists. Make each of the last writes, and never answer it."""
        creates_a_hook = request.method == "POST" and request.path.endswith("/jobs") and "dryRun" not in request.query
        if not creates_a_hook and request.method != "DELETE":
            return None
        reply = proxy.forward(request)
        name = request.json()["metadata"]["name"] if creates_a_hook else request.path.split("/")[-1]
        if creates_a_hook:
            end_job(admin, admin.cluster.get(JOB, namespace, name))
        if (request.method, name) not in last_writes:
            return reply
        last_writes.remove((request.method, name))
        is_killed.wait(120)
        return CLOSE_CONNECTION

    for release in STEPS:
        helm.deploy(release, *TEMPLATES)
    installed = names_in(admin, namespace)
    rule = {"name": "r", "kinds": ["releases.helm.sh"], "namespaces": [namespace], "after": "0s", "hooks": "run"}
    system.policy(rules=[rule], via=proxy)
    proxy.intercept = intercept
    doomed_worker = system.worker()

    event = system.send("object.expire", namespace=namespace, params={"kind": "Release"})
    wait_for(lambda: not last_writes, "each release to reach its step", timeout=60)
    doomed_worker.kill()
    is_killed.set()

    running = system.ledger.jobs.in_states(State.RUNNING)
    assert {lost.event.name: lost.progress.step for lost in running} == STEPS
    system.worker()
    assert outcomes(system.settled(event)) == dict.fromkeys(STEPS, "deleted")
    assert names_in(admin, namespace) == set()
    hooks_run = [name for verb, resource, name, _ in plane.writes(namespace) if (verb, resource) == ("create", "jobs")]
    assert sorted(hooks_run) == sorted(f"{release}-{side}" for release in STEPS for side in ("before", "after"))
    assert system.ledger.limits.spent("objects", DAY) == len(STEPS)
    assert sorted(row["name"] for row in system.cli("report", "-o", "json").json["deleted"]) == sorted(STEPS)

    for release in STEPS:
        assert system.cli("restore", f"release/{release}", "-n", namespace).status == 0
    assert names_in(admin, namespace) == installed
    assert helm.releases() == sorted(STEPS)
