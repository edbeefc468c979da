"""Seed care through workers, with the garden on one API server and its members on another."""

import threading
import time
from dataclasses import replace
from itertools import islice

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import parse_time
from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import check_health
from deadhead.kube.objects import POD, condition
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.seeds import install_seeds, plant_component, plant_seed, report_health
from deadhead.sandbox.web import CUT, Reply
from tests.harness import outcomes
from tests.holds import lift_pauses
from tests.proxy import FaultProxy, status_reply

HEALTH = "SeedSystemComponentsHealthy"


class Member(FaultProxy):
    """Shows the pods of one namespace as all that there are, since seed care would collect other tests' too."""

    def __init__(self, plane, namespace):
        super().__init__(plane)
        self.admin, self._pods = plane.admin, POD.path(namespace)

    def forward(self, request):
        return super().forward(replace(request, target=request.target.replace(POD.path(), self._pods)))


@pytest.fixture
def member(managed_plane, namespace):
    install_seeds(managed_plane.admin)
    with Member(managed_plane, managed_plane.admin.namespace(namespace)) as member:
        yield member


@pytest.fixture
def seed(admin, namespace):
    install_seeds(admin)
    return plant_seed(admin, f"seed-{namespace}")


@pytest.fixture
def configure(system, plane, member, namespace, seed):
    def configure(garden=plane, others=None, **settings):
        members = {seed["metadata"]["name"]: member} | (others or {})
        clusters = {name: {"kubeconfig": str(each.kubeconfig)} for name, each in ({"garden": garden} | members).items()}
        seeds = {"cluster": "garden", "members": {name: name for name in members}, "namespaces": [namespace]}
        retries = {step: {"attempts": 2, "backoff": "50ms"} for step in ("seed.check", "seed.patch")}
        system.policy(clusters=clusters, seeds=seeds | {"syncPeriod": "1h"} | settings, retries=retries)

    return configure


def becomes(admin, seed, status, kind=HEALTH):
    def look():
        found = condition(admin.get(seed), kind)
        return found if found and found["status"] == status else None

    return wait_for(look, f"{kind} to be {status}")


def history(admin, seed):
    """Our condition after each write to the seed, however briefly it stood."""
    for _, each in admin.cluster.watch(SEED, None, seed["metadata"]["resourceVersion"], deadline=60):
        if each["metadata"]["uid"] == seed["metadata"]["uid"]:
            yield condition(each, HEALTH)


def patches(plane, seed):
    return [write for write in plane.writes() if write[2] == seed["metadata"]["name"]]


def test_the_watcher_takes_a_seed_through_its_threshold_until_it_is_deleted(
    system, plane, admin, member, namespace, seed, configure
):
    """The period is an hour, so each change comes from an event or from the threshold."""
    component = plant_component(member.admin, namespace, "etcd-druid")
    member.admin.pod(namespace, "evicted", EVICTED)
    member.admin.pod(namespace, "running", {"phase": "Running"})
    configure(threshold="2s")
    system.worker()
    system.watcher()

    becomes(admin, seed, "True")
    wait_for(lambda: member.admin.names(POD, namespace) == ["running"], "the evicted pod to go")
    system.rest()
    report_health(member.admin, component, "no replicas")
    _, progressing, failed = islice(history(admin, seed), 3)

    assert (progressing["status"], failed["status"]) == ("Progressing", "False")
    assert (failed["reason"], failed["message"]) == ("DeploymentUnhealthy", "no replicas")
    assert failed["lastUpdateTime"] == progressing["lastUpdateTime"]
    assert parse_time(failed["lastTransitionTime"]) >= parse_time(progressing["lastTransitionTime"]) + 2
    member.admin.delete(component)
    becomes(admin, seed, "True")
    assert admin.get(seed)["status"]["conditions"][0] == seed["status"]["conditions"][0]
    assert patches(plane, seed) == [("patch", "seeds", seed["metadata"]["name"], 200)] * 4

    system.rest()
    job = wait_for(lambda: next(system.ledger.jobs.having(State.SLEEPING), None), "the job to sleep")
    admin.delete(seed)
    wait_for(lambda: system.ledger.jobs.get(job.id).state is State.FINISHED, "the job to end")
    assert (system.ledger.jobs.get(job.id).summary.outcome, system.ledger.jobs.get(job.id).due) == ("gone", None)


def test_each_period_checks_again_and_outlasts_a_garden_that_is_down(
    system, plane, admin, member, namespace, seed, proxy, configure
):
    component = plant_component(member.admin, namespace, "etcd-druid")
    configure(proxy, syncPeriod="200ms", conditionType="SeenByDeadhead")
    system.worker()
    event = system.send("seed.care", name=seed["metadata"]["name"])

    job = system.until(event, lambda status: status.job).job
    wait_for(lambda: system.ledger.jobs.get(job).progress.passes > 2, "several periods")
    assert len(patches(plane, seed)) == 1
    proxy.intercept = lambda _: status_reply(503)
    system.until(event, lambda status: status.state is State.SLEEPING and "failed" in outcomes(status).values())
    report_health(member.admin, component, "no replicas")
    proxy.intercept = lambda _: None

    becomes(admin, seed, "False", "SeenByDeadhead")
    assert not condition(admin.get(seed), HEALTH)


def test_a_dry_run_a_failed_patch_a_pause_and_a_racing_writer(
    system, plane, managed_plane, admin, member, namespace, seed, proxy, configure
):
    name, theirs = seed["metadata"]["name"], [*seed["status"]["conditions"], {"type": "ExtensionsReady"}]
    plant_component(member.admin, namespace, "b", "the later one")
    plant_component(member.admin, namespace, "a", "no replicas")
    pod = member.admin.pod(namespace, "evicted", EVICTED)
    configure(proxy)
    system.worker()

    run = system.cli("run", "--dry-run", "-o", "json")
    assert (run.status, run.outcomes) == (0, {name: "done", "evicted": "would-delete"})
    assert f"would patch: {HEALTH} is False (DeploymentUnhealthy): no replicas" in run.stdout
    assert not (patches(plane, seed) or managed_plane.writes(namespace))
    member.admin.delete(pod)

    for pod, refusal in {"first": status_reply(403), "second": status_reply(500), "third": status_reply(409)}.items():
        member.admin.pod(namespace, pod, EVICTED)
        proxy.intercept = lambda request, refusal=refusal: refusal if request.method == "PATCH" else None
        assert outcomes(system.do("seed.care", name=name)) == {name: "failed", pod: "deleted"}

    member.admin.pod(namespace, "fourth", EVICTED)
    system.ledger.pauses.add("garden", "test", "paused")
    assert outcomes(system.do("seed.care", name=name)) == {name: "held", "fourth": "deleted"}
    lift_pauses(system.ledger)

    def race(request):
        if request.method == "PATCH":
            admin.set_status(seed, {"conditions": theirs})

    proxy.intercept = race
    assert outcomes(system.do("seed.care")) == {name: "done"}
    *others, ours = admin.get(seed)["status"]["conditions"]
    assert others == theirs and (ours["status"], ours["message"]) == ("False", "no replicas")
    assert outcomes(system.do("seed.care", name="stranger")) == {"stranger": "kept"}


def test_a_silent_member_becomes_unknown_and_delays_no_other_seed(
    system, managed_plane, admin, member, namespace, seed, configure, monkeypatch
):
    silent, forbidden = plant_seed(admin, f"a-{namespace}"), plant_seed(admin, f"b-{namespace}")
    fall_silent = threading.Event()

    def stall():
        yield b" "
        time.sleep(60)

    def check_when_told(cluster, namespaces):
        """Keeps the silent member's step busy for as long as the test likes, and only then lets its time run out."""
        if cluster.name == silent["metadata"]["name"]:
            fall_silent.wait(60)
        return check_health(cluster, namespaces)

    monkeypatch.setattr("workers.chains.seeds.check_health", check_when_told)
    member.admin.pod(namespace, "evicted", EVICTED)
    member.intercept = lambda request: None if "managedresources" in request.path else status_reply(403)
    with Member(managed_plane, namespace) as hanging, Member(managed_plane, namespace) as refusing:
        hanging.intercept = lambda request: Reply(chunks=stall()) if "managedresources" in request.path else CUT
        refusing.intercept = lambda request: status_reply(403) if "managedresources" in request.path else None
        configure(others={silent["metadata"]["name"]: hanging, forbidden["metadata"]["name"]: refusing})
        system.worker()
        event = system.send("seed.care")

        becomes(admin, seed, "True")
        assert not condition(admin.get(silent), HEALTH)
        fall_silent.set()
        unknown = becomes(admin, silent, "Unknown")
        status = system.settled(event)

    assert unknown["reason"] == "ConditionCheckError" and "no answer in time" in unknown["message"]
    assert unknown["message"].startswith(f"failed listing ManagedResources in namespace {namespace}: ")
    assert becomes(admin, forbidden, "Unknown") and outcomes(status)["evicted"] == "deleted"
    assert len(status.errors) == 3, "two health checks, and one collection"


@pytest.mark.parametrize("on_the_member", [False, True])
def test_plan_and_run_of_one_cluster_cover_what_is_on_that_cluster(
    system, member, namespace, seed, configure, on_the_member
):
    pod = member.admin.pod(namespace, "evicted", EVICTED)
    configure()
    system.worker()
    flags = ("--cluster", seed["metadata"]["name"] if on_the_member else "garden", "-o", "json")

    plan, run = system.cli("plan", *flags), system.cli("run", *flags)
    system.skip(7200)
    system.rest()

    assert plan.outcomes == ({"evicted": "would-delete"} if on_the_member else {})
    assert run.outcomes == ({"evicted": "deleted"} if on_the_member else {seed["metadata"]["name"]: "done"})
    assert bool(member.admin.get(pod)) != on_the_member


def test_a_seed_has_one_periodic_job_whoever_asks(system, seed, configure):
    configure()
    system.worker()
    name = seed["metadata"]["name"]

    for flags in ([], ["--uid", seed["metadata"]["uid"]]):
        assert system.cli("submit", "seed.care", name, "--wait", *flags).status == 0
        [periodic] = system.ledger.jobs.having(State.SLEEPING)
    system.do("seed.care", name=name)

    assert [job.id for job in system.ledger.jobs.having(State.SLEEPING)] == [periodic.id]
