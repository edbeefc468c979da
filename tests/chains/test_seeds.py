"""Specifies the chain `seed.care`, with the garden on one API server and the seeds' members on another."""

import threading
import time
from dataclasses import replace
from itertools import islice

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, parse_time
from deadhead.features.seeds.conditions import SEED
from deadhead.features.seeds.health import check_health
from deadhead.kube.objects import POD, condition
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.seeds import install_seeds, plant_component, plant_seed, report_health
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply
from tests.harness import outcomes
from tests.proxy import FaultProxy, status_reply

HEALTH = "SeedSystemComponentsHealthy"


class Member(FaultProxy):
    """A seed's member cluster. It shows one namespace's pods as all pods, or a sweep would collect other tests' too."""

    def __init__(self, plane, namespace):
        super().__init__(plane)
        self.admin = plane.admin
        self._pods_path = POD.path(namespace)

    def forward(self, request):
        return super().forward(replace(request, target=request.target.replace(POD.path(), self._pods_path)))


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
def write_policy(system, plane, member, namespace, seed):
    """Return a function that writes a policy for the seed. Each member cluster has the name of its seed."""

    def write_policy(garden=plane, other_members=None, **settings):
        members = {name_of(seed): member} | (other_members or {})
        servers = {"garden": garden} | members
        clusters = {name: {"kubeconfig": str(server.kubeconfig)} for name, server in servers.items()}
        seeds = {
            "cluster": "garden",
            "members": {name: name for name in members},
            "namespaces": [namespace],
            "syncPeriod": "1h",
        }
        retries = {step: {"attempts": 2, "backoff": "50ms"} for step in ("seed.check", "seed.patch")}
        system.policy(clusters=clusters, seeds=seeds | settings, retries=retries)

    return write_policy


@pytest.fixture
def failing_components(member, namespace):
    """Plant two failing components. The one that comes first by name says "no replicas"."""
    plant_component(member.admin, namespace, "b", "the later one")
    plant_component(member.admin, namespace, "a", "no replicas")


def name_of(seed):
    return seed["metadata"]["name"]


def wait_for_condition(admin, seed, status, condition_type=HEALTH):
    """Wait until the seed's condition has that status, and return the condition."""

    def condition_with_the_status():
        found = condition(admin.get(seed), condition_type)
        return found if found and found["status"] == status else None

    return wait_for(condition_with_the_status, f"{condition_type} to be {status}")


def condition_history(admin, seed):
    """Yield the health condition after each write to the seed since it was planted, however briefly it stood."""
    for _change, obj in admin.cluster.watch(SEED, None, seed["metadata"]["resourceVersion"], deadline=60):
        if obj["metadata"]["uid"] == seed["metadata"]["uid"]:
            yield condition(obj, HEALTH)


def writes_to(plane, seed):
    return [(verb, resource, name, code) for verb, resource, name, code in plane.writes() if name == name_of(seed)]


def test_the_watcher_takes_a_seed_through_its_threshold_until_it_is_deleted(
    system, plane, admin, member, namespace, seed, write_policy
):
    """The period is an hour, so each change here comes from an event or from the threshold."""
    component = plant_component(member.admin, namespace, "etcd-druid")
    member.admin.pod(namespace, "evicted", EVICTED)
    member.admin.pod(namespace, "running", {"phase": "Running"})
    write_policy(threshold="2s")
    system.worker()
    system.watcher()

    # The first cycle finds the seed healthy, and collects its dead pod.
    wait_for_condition(admin, seed, "True")
    wait_for(lambda: member.admin.names(POD, namespace) == ["running"], "the evicted pod to go")
    system.rest()

    # A failing component makes the seed Progressing, and False once the threshold has passed.
    report_health(member.admin, component, "no replicas")
    _healthy, progressing, failed = islice(condition_history(admin, seed), 3)
    assert (progressing["status"], failed["status"]) == ("Progressing", "False")
    assert (failed["reason"], failed["message"]) == ("DeploymentUnhealthy", "no replicas")
    assert failed["lastUpdateTime"] == progressing["lastUpdateTime"]
    assert parse_time(failed["lastTransitionTime"]) >= parse_time(progressing["lastTransitionTime"]) + 2

    # Without that component it is healthy again. Each change took one patch, and left the other condition alone.
    member.admin.delete(component)
    wait_for_condition(admin, seed, "True")
    assert admin.get(seed)["status"]["conditions"][0] == seed["status"]["conditions"][0]
    system.rest()
    wait_for(lambda: len(writes_to(plane, seed)) >= 4, "the last patch to reach the server's audit log")
    assert writes_to(plane, seed) == [("patch", "seeds", name_of(seed), 200)] * 4

    # The periodic job ends with its seed.
    job_id = wait_for(lambda: next(system.ledger.jobs.in_states(State.SLEEPING), None), "the job to sleep").id
    admin.delete(seed)
    wait_for(lambda: system.ledger.jobs.get(job_id).state is State.FINISHED, "the job to end")
    job = system.ledger.jobs.get(job_id)
    assert job.summary.outcome == "gone"
    assert job.due is None


def test_each_period_checks_again_and_outlasts_a_garden_that_is_down(
    system, plane, admin, member, namespace, seed, proxy, write_policy
):
    component = plant_component(member.admin, namespace, "etcd-druid")
    write_policy(garden=proxy, syncPeriod="200ms", conditionType="SeenByDeadhead")
    system.worker()

    # While nothing changes, only the first period writes.
    event = system.send("seed.care", name=name_of(seed))
    job_id = system.until(event, lambda status: status.job).job
    wait_for(lambda: system.ledger.jobs.get(job_id).progress.passes > 2, "several periods")
    assert len(writes_to(plane, seed)) == 1

    # While the garden is down, the job sleeps after each failure and is not parked.
    proxy.intercept = lambda _: status_reply(503)
    system.until(event, lambda status: status.state is State.SLEEPING and "failed" in outcomes(status).values())

    # So it notices a new fault, with no watcher, once the garden is back.
    report_health(member.admin, component, "no replicas")
    proxy.intercept = lambda _: None
    wait_for_condition(admin, seed, "False", "SeenByDeadhead")
    assert not condition(admin.get(seed), HEALTH)


@pytest.mark.usefixtures("failing_components")
def test_a_dry_run_says_what_it_would_patch_and_writes_nothing(
    system, plane, managed_plane, member, namespace, seed, write_policy
):
    pod = member.admin.pod(namespace, "evicted", EVICTED)
    write_policy()
    system.worker()

    run = system.cli("run", "--dry-run", "-o", "json")

    assert run.status == 0
    assert run.outcomes == {name_of(seed): "done", "evicted": "would-delete"}
    assert f"would patch: {HEALTH} is False (DeploymentUnhealthy): no replicas" in run.stdout
    assert not writes_to(plane, seed)
    assert not managed_plane.writes(namespace)
    assert member.admin.get(pod)


@pytest.mark.usefixtures("failing_components")
def test_pods_are_collected_even_if_the_patch_fails(system, member, namespace, seed, proxy, write_policy):
    write_policy(garden=proxy)
    system.worker()

    for code in (403, 500, 409):  # A permanent error, a transient error, and a conflict that never ends.
        pod_name = f"after-{code}"
        member.admin.pod(namespace, pod_name, EVICTED)
        proxy.intercept = lambda request, code=code: status_reply(code) if request.method == "PATCH" else None

        status = system.do("seed.care", name=name_of(seed))

        assert outcomes(status) == {name_of(seed): "failed", pod_name: "deleted"}


@pytest.mark.usefixtures("failing_components")
def test_a_pause_of_the_garden_holds_the_patch_but_not_the_members_pods(system, member, namespace, seed, write_policy):
    member.admin.pod(namespace, "evicted", EVICTED)
    write_policy()
    system.worker()
    system.ledger.pauses.add("garden", "test", "paused")

    status = system.do("seed.care", name=name_of(seed))

    assert outcomes(status) == {name_of(seed): "held", "evicted": "deleted"}


@pytest.mark.usefixtures("failing_components")
def test_a_condition_that_another_writer_adds_during_the_patch_is_kept(system, admin, seed, proxy, write_policy):
    other_conditions = [*seed["status"]["conditions"], {"type": "ExtensionsReady"}]

    def write_just_before_the_patch(request):
        if request.method == "PATCH":
            admin.set_status(seed, {"conditions": other_conditions})

    proxy.intercept = write_just_before_the_patch
    write_policy(garden=proxy)
    system.worker()

    status = system.do("seed.care")

    assert outcomes(status) == {name_of(seed): "done"}
    *kept_conditions, health = admin.get(seed)["status"]["conditions"]
    assert kept_conditions == other_conditions
    assert (health["status"], health["message"]) == ("False", "no replicas")


def test_a_seed_that_the_policy_does_not_name_is_left_alone(system, write_policy):
    write_policy()
    system.worker()

    assert outcomes(system.do("seed.care", name="stranger")) == {"stranger": "kept"}


def test_a_silent_member_becomes_unknown_and_delays_no_other_seed(
    system, managed_plane, admin, member, namespace, seed, write_policy, monkeypatch
):
    # These names sort before the healthy seed's, so their jobs are started first.
    silent_seed = plant_seed(admin, f"a-{namespace}")
    forbidden_seed = plant_seed(admin, f"b-{namespace}")
    may_time_out = threading.Event()

    def check_when_told(cluster, namespaces):
        """Keep the silent member's step busy for as long as the test likes, and only then let its time run out."""
        if cluster.name == name_of(silent_seed):
            may_time_out.wait(60)
        return check_health(cluster, namespaces)

    def stalled_body():
        yield b" "
        time.sleep(60)  # This is the fault: the answer begins, and never ends.

    def is_health_check(request):
        return "managedresources" in request.path

    monkeypatch.setattr("workers.chains.seeds.check_health", check_when_told)
    # All three members show this pod. Only the member whose health check is forbidden lets it be collected.
    member.admin.pod(namespace, "evicted", EVICTED)
    member.intercept = lambda request: None if is_health_check(request) else status_reply(403)
    with Member(managed_plane, namespace) as silent_member, Member(managed_plane, namespace) as forbidding_member:
        silent_member.intercept = lambda request: (
            Reply(chunks=stalled_body()) if is_health_check(request) else CLOSE_CONNECTION
        )
        forbidding_member.intercept = lambda request: status_reply(403) if is_health_check(request) else None
        write_policy(other_members={name_of(silent_seed): silent_member, name_of(forbidden_seed): forbidding_member})
        system.worker()

        event = system.send("seed.care")
        wait_for_condition(admin, seed, "True")
        assert not condition(admin.get(silent_seed), HEALTH)

        may_time_out.set()
        unknown = wait_for_condition(admin, silent_seed, "Unknown")
        status = system.settled(event)

    assert unknown["reason"] == "ConditionCheckError"
    assert unknown["message"].startswith(f"failed listing ManagedResources in namespace {namespace}: ")
    assert "no answer in time" in unknown["message"]
    wait_for_condition(admin, forbidden_seed, "Unknown")
    assert outcomes(status)["evicted"] == "deleted"
    assert len(status.errors) == 3, "two health checks, and one collection"


def plan_and_run(system, cluster):
    """Plan and run for one cluster, and then let two periods pass, in case the run has started a periodic job."""
    plan = system.cli("plan", "--cluster", cluster, "-o", "json")
    run = system.cli("run", "--cluster", cluster, "-o", "json")
    system.skip(2 * HOUR)
    system.rest()
    return plan, run


def test_a_run_on_the_garden_checks_the_seed_and_leaves_the_members_pods(system, member, namespace, seed, write_policy):
    pod = member.admin.pod(namespace, "evicted", EVICTED)
    write_policy()
    system.worker()

    plan, run = plan_and_run(system, "garden")

    assert plan.outcomes == {}
    assert run.outcomes == {name_of(seed): "done"}
    assert member.admin.get(pod)


def test_a_run_on_a_member_collects_its_pods_and_leaves_the_seed(system, member, namespace, seed, write_policy):
    pod = member.admin.pod(namespace, "evicted", EVICTED)
    write_policy()
    system.worker()

    plan, run = plan_and_run(system, name_of(seed))

    assert plan.outcomes == {"evicted": "would-delete"}
    assert run.outcomes == {"evicted": "deleted"}
    assert not member.admin.get(pod)


def test_a_seed_has_one_periodic_job_whoever_asks(system, seed, write_policy):
    write_policy()
    system.worker()

    # A command's event, with or without a UID, has a job of its own. An event on the stream has the periodic job.
    for flags in ([], ["--uid", seed["metadata"]["uid"]]):
        assert system.cli("submit", "seed.care", name_of(seed), "--wait", *flags).status == 0
        [periodic_job] = system.ledger.jobs.in_states(State.SLEEPING)
    system.do("seed.care", name=name_of(seed))

    assert [job.id for job in system.ledger.jobs.in_states(State.SLEEPING)] == [periodic_job.id]
