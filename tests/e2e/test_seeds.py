import threading

import pytest

from deadhead.kube.objects import POD, condition
from deadhead.ledger.job import State
from deadhead.processes import wait_for
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.proxy import FaultProxy, status_reply
from deadhead.sandbox.seeds import install_seeds, plant_component, plant_seed, report_health
from deadhead.sandbox.web import CUT
from deadhead.times import parse_time
from tests.harness import outcomes

HEALTH = "SeedSystemComponentsHealthy"


@pytest.fixture(scope="module")
def member(tmp_path_factory):
    """A cluster of its own, since seed care collects pods in every namespace."""
    with ControlPlane(tmp_path_factory.mktemp("member"), audit=True) as member:
        install_seeds(member.admin)
        yield member


@pytest.fixture
def seed(admin, member, namespace):
    install_seeds(admin)
    member.admin.namespace(namespace)
    return plant_seed(admin, f"seed-{namespace}")


@pytest.fixture
def configure(system, plane, member, namespace, seed):
    def configure(garden=plane, others=None, mode="enforce", **settings):
        members = {seed["metadata"]["name"]: member} | (others or {})
        clusters = {name: {"kubeconfig": str(each.kubeconfig)} for name, each in ({"garden": garden} | members).items()}
        seeds = {"cluster": "garden", "members": {name: name for name in members}, "namespaces": [namespace]}
        retries = {step: {"attempts": 2, "backoff": "50ms"} for step in ("seed.check", "seed.patch")}
        system.policy(mode, clusters=clusters, seeds=seeds | {"syncPeriod": "1h"} | settings, retries=retries)

    return configure


def becomes(admin, seed, status, kind=HEALTH):
    def look():
        found = condition(admin.get(seed), kind)
        return found if found and found["status"] == status else None

    return wait_for(look, f"{kind} to be {status}")


def patches(plane, seed):
    return [write for write in plane.writes() if write[2] == seed["metadata"]["name"]]


def test_the_watcher_takes_a_seed_through_its_threshold_until_it_is_deleted(
    system, plane, admin, member, namespace, seed, configure
):
    """Known answers 1 and 16. The period is an hour, so each change comes from an event or from the threshold."""
    component = plant_component(member.admin, namespace, "etcd-druid")
    member.admin.pod(namespace, "evicted", EVICTED)
    member.admin.pod(namespace, "running", {"phase": "Running"})
    configure(threshold="3s")
    system.worker()
    system.watcher()

    becomes(admin, seed, "True")
    wait_for(lambda: member.admin.names(POD, namespace) == ["running"], "the evicted pod to go")
    report_health(member.admin, component, "no replicas")
    progressing, failed = becomes(admin, seed, "Progressing"), becomes(admin, seed, "False")

    assert (failed["reason"], failed["message"]) == ("DeploymentUnhealthy", "no replicas")
    assert failed["lastUpdateTime"] == progressing["lastUpdateTime"]
    assert parse_time(failed["lastTransitionTime"]) >= parse_time(progressing["lastTransitionTime"]) + 3
    member.admin.delete(component)
    becomes(admin, seed, "True")
    assert admin.get(seed)["status"]["conditions"][0] == seed["status"]["conditions"][0]
    assert patches(plane, seed) == [("patch", "seeds", seed["metadata"]["name"], 200)] * 4

    job = wait_for(lambda: next(system.ledger.jobs.having(State.SLEEPING), None), "the job to sleep")
    admin.delete(seed)
    wait_for(lambda: system.ledger.jobs.get(job.id).state is State.FINISHED, "the job to end")
    assert (system.ledger.jobs.get(job.id).outcome, system.ledger.jobs.get(job.id).due) == ("gone", None)


def test_each_period_checks_again_and_outlasts_a_garden_that_is_down(
    system, plane, admin, member, namespace, seed, proxy, configure
):
    """Known answer 3."""
    component = plant_component(member.admin, namespace, "etcd-druid")
    configure(proxy, syncPeriod="200ms", conditionType="SeenByDeadhead")
    system.worker()
    event = system.send("seed.care", name=seed["metadata"]["name"])

    job = system.until(event, lambda status: status.job).job
    wait_for(lambda: system.ledger.jobs.get(job).passes > 3, "several periods")
    assert len(patches(plane, seed)) == 1
    proxy.intercept = lambda _: status_reply(503)
    system.until(event, lambda status: status.state is State.SLEEPING and "failed" in outcomes(status).values())
    report_health(member.admin, component, "no replicas")
    proxy.intercept = lambda _: None

    becomes(admin, seed, "False", "SeenByDeadhead")
    assert not condition(admin.get(seed), HEALTH)


def test_a_racing_writer_keeps_its_condition_and_a_failed_patch_stops_no_collection(
    system, admin, member, namespace, seed, proxy, configure
):
    name, theirs = seed["metadata"]["name"], [*seed["status"]["conditions"], {"type": "ExtensionsReady"}]
    configure(proxy)
    system.worker()

    for pod, refusal in {"first": status_reply(403), "second": status_reply(500), "third": status_reply(409)}.items():
        member.admin.pod(namespace, pod, EVICTED)
        proxy.intercept = lambda request, refusal=refusal: refusal if request.method == "PATCH" else None
        assert outcomes(system.do("seed.care", name=name)) == {name: "failed", pod: "deleted"}

    member.admin.pod(namespace, "fourth", EVICTED)
    system.ledger.brakes.pause("garden", "paused")
    assert outcomes(system.do("seed.care", name=name)) == {name: "held", "fourth": "deleted"}
    system.ledger.brakes.lift_pause(None)

    def race(request):
        if request.method == "PATCH":
            admin.set_status(seed, {"conditions": theirs})

    proxy.intercept = race
    assert outcomes(system.do("seed.care")) == {name: "done"}
    *others, ours = admin.get(seed)["status"]["conditions"]
    assert others == theirs and ours["status"] == "True"
    assert outcomes(system.do("seed.care", name="stranger")) == {"stranger": "kept"}


def test_a_silent_member_becomes_unknown_and_delays_no_other_seed(system, admin, member, namespace, seed, configure):
    silent, forbidden = plant_seed(admin, f"a-{namespace}"), plant_seed(admin, f"b-{namespace}")
    hang_up = threading.Event()
    member.admin.pod(namespace, "evicted", EVICTED)
    with FaultProxy(member) as hanging, FaultProxy(member) as refusing, FaultProxy(member) as podless:
        hanging.intercept = lambda _: (hang_up.wait(60), CUT)[1]
        refusing.intercept = lambda request: status_reply(403) if "managedresources" in request.path else None
        podless.intercept = lambda request: None if "managedresources" in request.path else status_reply(403)
        names = [each["metadata"]["name"] for each in (silent, forbidden, seed)]
        configure(others=dict(zip(names, (hanging, refusing, podless), strict=True)))
        system.worker()
        event = system.send("seed.care")

        becomes(admin, seed, "True")
        assert not condition(admin.get(silent), HEALTH)
        unknown = becomes(admin, silent, "Unknown")
        hang_up.set()
        status = system.settled(event)

    assert unknown["reason"] == "ConditionCheckError" and "no answer in time" in unknown["message"]
    assert unknown["message"].startswith(f"failed listing ManagedResources in namespace {namespace}: ")
    assert becomes(admin, forbidden, "Unknown") and outcomes(status)["evicted"] == "deleted"
    assert len(status.errors) == 3, "two health checks, and one collection"


def test_a_dry_run_says_what_it_would_patch_and_writes_nothing(system, plane, member, namespace, seed, configure):
    plant_component(member.admin, namespace, "b", "the later one")
    plant_component(member.admin, namespace, "a", "no replicas")
    pod = member.admin.pod(namespace, "evicted", EVICTED)
    configure(mode="dry-run")

    run = system.cli("run", "-o", "json")

    assert (run.status, run.outcomes) == (0, {seed["metadata"]["name"]: "done", "evicted": "would-delete"})
    assert f"would patch: {HEALTH} is False (DeploymentUnhealthy): no replicas" in run.stdout
    assert not (patches(plane, seed) or member.writes(namespace))
    member.admin.delete(pod)
