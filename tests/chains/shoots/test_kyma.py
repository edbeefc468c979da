"""`shoot.retire` through Kyma's stand-ins: each route, its failures, and what holds or stops it half-way."""

import threading
from types import SimpleNamespace

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.features.shoots.confirmation import CONFIRMATION
from deadhead.features.shoots.kyma.marks import MANAGER_ID, PROVISIONER_ID
from deadhead.features.shoots.kyma.runtimes import RUNTIME
from deadhead.features.shoots.stages import WARNED_AT
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.mark_keys import HIBERNATED_AT, KEEP
from deadhead.kube.objects import SHOOT, annotations
from deadhead.ledger.queue.job import WATCHER, State
from deadhead.operations import plan as planning
from deadhead.sandbox.garden import HANG_ANNOTATION, Gardenlet, plant_shoot, remove_shoot
from deadhead.sandbox.kyma import (
    InfrastructureManager,
    TokenEndpoint,
    graphql_error,
    plant_kyma_shoot,
)
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply
from deadhead.schema.events import Event
from deadhead.schema.policy import load_policy
from tests.harness import outcomes
from tests.holds import lift_pauses
from tests.proxy import status_reply
from workers.chains.shoots import kyma as kyma_steps

ATTEMPTS = 3
QUICK_RETRIES = {
    step: {"attempts": ATTEMPTS, "backoff": "50ms"} for step in ("shoot.route", "shoot.deprovision", "shoot.poll")
}


@pytest.fixture
def manager(admin, namespace):
    with InfrastructureManager(admin, namespace, namespace) as manager:
        yield manager


@pytest.fixture
def configure(system, plane, namespace, broker, provisioner, manager):
    """Writes a policy with all three routes, under which every shoot in the test's namespace is stale."""

    def configure(kyma=None, sections=None, via=plane, **settings):
        routes = {
            "brokerUrl": broker.url,
            "provisionerUrl": f"{provisioner.url}/graphql",
            "runtimesCluster": "default",
            "runtimesNamespace": namespace,
        }
        shoots = {"namespaces": [namespace], "maxAge": "1ms", "kyma": routes | (kyma or {}), **settings}
        system.policy(via=via, shoots=shoots, **({"retries": QUICK_RETRIES} | (sections or {})))

    return configure


@pytest.fixture
def plant(admin, namespace):
    """Plants a shoot with the runtime id `runtime-NAME` and an account."""
    return lambda name, **metadata: plant_kyma_shoot(admin, namespace, name, **metadata)


def make_plan(system):
    """Return the plan in the shape of an event's status."""
    results, errors = planning.plan(Snapshot.of(load_policy(system.policy_file)))
    assert not errors
    return SimpleNamespace(results=results)


def reasons(status):
    return {result.name: result.reason for result in status.results}


def routes(status):
    return {name: reason.partition("; through")[2] for name, reason in reasons(status).items()}


def garden_and_control_plane(plane):
    """Return the policy's `clusters`, in which the one API server is also Kyma's control plane `kcp`."""
    return {name: {"kubeconfig": str(plane.kubeconfig)} for name in ("default", "kcp")}


def deletions(broker):
    """Return the ids of the instances that the Kyma broker was asked to deprovision."""
    return [call.path.rpartition("/")[2] for call in broker.calls if call.method == "DELETE"]


def test_each_shoot_takes_its_route_as_planned_and_no_secret_shows(
    system, plane, admin, namespace, broker, provisioner, manager, configure, plant, monkeypatch
):
    broker.add(plant("of-2023", finalizers=["gardener"]))
    broker.add(plant("of-today", mark=MANAGER_ID))
    broker.add(plant("no-account", labels={}))
    broker.add(plant_shoot(admin, namespace, "by-name"))
    broker.add(plant("owned", labels={"owner.do-not-delete": "true"}))
    # A suspended instance has an empty runtime id, which must not match the shoot "empty-id".
    broker.add({"metadata": {"name": "suspended"}}, runtimeID="")
    plant("by-runtime", mark=MANAGER_ID)
    manager.add("by-runtime")
    manager.add("some-other-shoot")
    provisioner.add(plant("by-provisioner"))
    plant_shoot(admin, namespace, "direct")
    plant("unknown")
    plant("no-route", mark=MANAGER_ID)
    plant("empty-id", annotations={PROVISIONER_ID: ""})
    through_broker = ["of-2023", "of-today", "no-account", "by-name"]
    going = [*through_broker, "by-runtime", "by-provisioner", "direct"]
    staying = dict.fromkeys(["owned", "no-route", "empty-id"], "kept")

    with TokenEndpoint() as tokens, Gardenlet(admin, namespace):
        broker.tokens = tokens
        monkeypatch.setenv("DEADHEAD_KYMA_CLIENT_SECRET", tokens.secret)
        configure({"tokenUrl": tokens.url, "clientId": tokens.client_id})
        worker = system.worker()

        # Neither a plan nor a dry run asks the Provisioner, so they cannot know that it does not know a runtime.
        plan = make_plan(system)
        dry_run = system.do("shoot.retire", dryRun=True)
        assert outcomes(plan) == outcomes(dry_run) == dict.fromkeys([*going, "unknown"], "would-delete") | staying
        assert routes(plan) == routes(dry_run)
        assert not plane.writes(namespace)
        assert not deletions(broker)
        assert not provisioner.calls

        status = system.do("shoot.retire")

    assert outcomes(status) == dict.fromkeys(going, "deleted") | staying | {"unknown": "kept"}
    assert "through the broker (instance instance-of-2023)" in reasons(status)["of-2023"]
    assert "the Provisioner does not know runtime runtime-unknown" in reasons(status)["unknown"]
    assert "no instance of the broker matches it; no Runtime matches it" in reasons(status)["no-route"]
    assert "the runtime id on the shoot is empty" in reasons(status)["empty-id"]
    assert sorted(deletions(broker)) == sorted(f"instance-{name}" for name in through_broker)
    assert provisioner.started == {"runtime-by-provisioner": 1}
    assert sorted(plane.writes(namespace)) == [
        ("delete", "runtimes", "runtime-by-runtime", 200),
        ("delete", "shoots", "direct", 200),
        ("patch", "shoots", "direct", 200),
    ]
    assert admin.names(SHOOT, namespace) == ["empty-id", "no-route", "owned", "unknown"]
    assert admin.names(RUNTIME, namespace) == ["runtime-some-other-shoot"]
    assert system.ledger.limits.spent("shoots", HOUR) == len(going)
    assert len(tokens.calls) == 1, "a process shares one token"

    redis = system.ledger.store.redis
    stored = [redis.get(key) for key in redis.scan_iter(_type="string")]
    visible = f"{worker.output()} {plan} {status} {system.audit()} {stored}"
    assert not [secret for secret in (tokens.secret, *tokens.expiries) if secret in visible]


def test_a_route_that_fails_never_falls_back_and_holds_up_no_other_shoot(
    system, plane, admin, namespace, broker, provisioner, configure, plant
):
    # The Provisioner knows these shoots too, so it would show if one fell back from the Kyma broker.
    for name in ("no-lookup", "down", "blocked", "flaky", "fails", "gone-already"):
        shoot = plant(name)
        broker.add(shoot)
        provisioner.add(shoot)
    for name in ("refused", "broken"):
        provisioner.add(plant(name))
    plant_shoot(admin, namespace, "unmarked")
    plant_shoot(admin, namespace, "direct")
    twins = plant("twins")
    broker.add(twins, "blocked-twin")
    broker.add(twins)

    # Each fault lasts for the first sweep only. A lookup fails once more, for the plan.
    broker.fail_next(Reply(500, {"error": "no database"}), "runtime_id=runtime-no-lookup", times=ATTEMPTS + 1)
    broker.fail_next(Reply(200, b"<html>"), "shoot=unmarked", times=ATTEMPTS + 1)
    broker.fail_next(Reply(503), "instance-down", times=ATTEMPTS)
    for instance in ("instance-blocked", "blocked-twin"):
        broker.fail_next(Reply(400, {"description": "the plan is blocked"}), instance)
    broker.fail_next(Reply(429), "instance-flaky?")
    broker.fail_next(CLOSE_CONNECTION, "instance-flaky/last_operation")
    broker.fail_next(Reply(200), "instance-gone-already")
    broker.failing["instance-fails"] = "quota of the account"
    provisioner.fail_next(graphql_error("busy", 400, "Object not found"), "runtime-refused")
    provisioner.failing["runtime-broken"] = "no credentials"
    configure(sections={"budget": {"shoots": 20}})
    system.worker()
    planned = outcomes(make_plan(system))
    assert [name for name, outcome in planned.items() if outcome == "failed"] == ["no-lookup", "unmarked"]

    status = system.do("shoot.retire")

    expected = {
        "no-lookup": ("failed", "the broker answered 500: no database"),
        "unmarked": ("failed", "a body that is not JSON"),
        "down": ("failed", "instance instance-down: the broker answered 503"),
        "blocked": ("failed", "the broker answered 400: the plan is blocked"),
        "twins": ("failed", "instance blocked-twin: not deprovisioned"),
        "fails": ("failed", "failed: quota of the account"),
        "refused": ("failed", "the Provisioner answered: busy"),
        "broken": ("failed", "failed: no credentials"),
        "gone-already": ("kept", "nothing left to deprovision"),
        "flaky": ("deleted", "through the broker"),
        "direct": ("deleted", "old"),
    }
    assert outcomes(status) == {name: outcome for name, (outcome, _) in expected.items()}
    for name, (_, words) in expected.items():
        assert words in reasons(status)[name], name
    assert deletions(broker).count("instance-blocked") == 1
    assert broker.started == {"instance-flaky": 1, "instance-fails": 1, "instance-twins": 1}
    assert provisioner.started == {"runtime-broken": 1}
    assert {name for _, _, name, _ in plane.writes(namespace)} == {"direct"}

    # The next sweep asks again for just what has failed.
    second = outcomes(system.do("shoot.retire"))

    assert second == dict.fromkeys(expected.keys() - {"flaky", "direct"}, "deleted")
    assert (broker.started["instance-fails"], broker.started["blocked-twin"]) == (2, 1)
    assert provisioner.started == {"runtime-broken": 2, "runtime-refused": 1}


@pytest.fixture(
    params=[{}, {"rules": [{"name": "kept", "when": "object.spec.purpose == 'x'", "keep": True}]}],
    ids=["no rules", "a rule that reads the spec, which a vanished shoot no longer has"],
)
def pause_between_two_instances(request, system, admin, broker, configure, plant):
    """Gives a shoot the instances NAME-1 and NAME-2, and sweeps. A pause follows the first, which takes the shoot."""

    def pause_at_the_first_instance(call):
        if "-1?" in call.target:
            system.ledger.pauses.add(None, "test", "paused")

    def interrupt(name):
        shoot = admin.patch(plant(name), {"spec": {"purpose": "evaluation"}})
        broker.add(shoot, f"{name}-1")
        broker.add(shoot, f"{name}-2")
        assert outcomes(system.do("shoot.retire")) == {name: "held"}
        wait_for(lambda: not admin.get(shoot), "the first operation to take the shoot")
        assert (broker.started[f"{name}-1"], broker.started[f"{name}-2"]) == (1, 0)
        return shoot

    broker.page_size = 1
    broker.intercept = pause_at_the_first_instance
    configure(**request.param)
    system.worker()
    return interrupt


def test_a_pause_between_two_instances_loses_neither(system, broker, pause_between_two_instances):
    pause_between_two_instances("twins")

    lift_pauses(system.ledger)

    assert outcomes(system.do("shoot.retire")) == {"twins": "deleted"}
    assert deletions(broker) == ["twins-1", "twins-2"]
    assert system.ledger.limits.spent("shoots", HOUR) == 1


def test_the_second_instance_stays_if_another_shoot_has_taken_the_name(
    system, admin, namespace, broker, plant, pause_between_two_instances
):
    vanished = pause_between_two_instances("reborn")
    newcomer = plant("reborn", labels={"owner.do-not-delete": "true"})

    lift_pauses(system.ledger)

    [result] = system.do("shoot.retire", namespace=namespace, name="reborn", uid=vanished["metadata"]["uid"]).results
    assert result.outcome == "replaced"
    assert "instance reborn-2: not deprovisioned" in result.reason
    assert outcomes(system.do("shoot.retire")) == {"reborn": "kept"}
    assert not broker.started["reborn-2"]
    assert admin.get(newcomer) == newcomer


def test_a_change_to_a_shoot_during_its_lookup_is_respected(system, plane, admin, namespace, broker, configure, plant):
    protected = plant("protected")
    replaced = plant("replaced")
    leaving = plant("leaving", finalizers=["gardener"])
    for shoot in (protected, replaced, leaving):
        broker.add(shoot)
    adopted = plant_shoot(admin, namespace, "adopted")

    def recreate():
        remove_shoot(admin, replaced)
        plant("replaced")

    # Each change happens once, when its runtime id or name is looked up.
    changes = {
        "runtime-protected": lambda: admin.annotate(protected, {KEEP: "true"}),
        "runtime-replaced": recreate,
        "runtime-leaving": lambda: remove_shoot(admin, leaving),
        "adopted": lambda: admin.annotate(adopted, {MANAGER_ID: "runtime-adopted"}),
    }

    def change_the_shoot(request):
        [looked_up] = request.query.get("runtime_id") or request.query["shoot"]
        if change := changes.pop(looked_up, None):
            change()

    broker.intercept = change_the_shoot
    configure(stuckAfter="1s")
    system.worker()

    status = system.do("shoot.retire")

    assert outcomes(status) == {"protected": "kept", "replaced": "replaced", "leaving": "stuck", "adopted": "kept"}
    assert outcomes(system.do("shoot.retire", namespace=namespace, name="leaving")) == {"leaving": "stuck"}
    assert not deletions(broker)
    assert not plane.writes(namespace)


def test_an_operation_that_overruns_is_stuck_and_is_not_started_again(system, namespace, broker, configure, plant):
    broker.add(plant("slow"))
    broker.may_finish.clear()
    configure(stuckAfter="1s")
    system.worker()

    [result] = system.do("shoot.retire", namespace=namespace, name="slow").results

    assert result.outcome == "stuck"
    assert "operation op-1 running: removing the cluster" in result.reason
    assert outcomes(system.do("shoot.retire", namespace=namespace, name="slow", dryRun=True)) == {"slow": "stuck"}
    assert deletions(broker) == ["instance-slow"]


def test_a_deprovisioning_whose_answer_is_lost_counts_as_a_deletion(system, admin, namespace, broker, configure, plant):
    shoot = plant("lost")
    broker.add(shoot)

    def finish_without_an_answer(request):
        if request.method == "DELETE" and broker.instances.pop("instance-lost", None):
            remove_shoot(admin, shoot)
            return CLOSE_CONNECTION
        return None

    broker.intercept = finish_without_an_answer
    configure()
    system.worker()

    assert outcomes(system.do("shoot.retire", namespace=namespace, name="lost")) == {"lost": "deleted"}


def test_a_worker_that_thaws_with_a_permit_overwrites_nothing(system, namespace, broker, configure, plant, monkeypatch):
    shoot = plant("frozen", annotations={HANG_ANNOTATION: "true"})
    broker.add(shoot)
    store = kyma_steps._store_as_asked_now
    has_thawed = threading.Event()

    def lose_the_lease_before_the_first_call(ctx, deprovisioning):
        monkeypatch.setattr(kyma_steps, "_store_as_asked_now", store)
        system.ledger.jobs.change(ctx.job.id, lambda change: change.job.wait(State.QUEUED, change.now))
        wait_for(lambda: (stored := kyma_steps.load_deprovisioning(ctx)) and stored.begun, "the job's next run")
        try:
            store(ctx, deprovisioning)
        finally:
            has_thawed.set()

    monkeypatch.setattr(kyma_steps, "_store_as_asked_now", lose_the_lease_before_the_first_call)
    configure()
    system.worker()
    system.worker()

    system.send("shoot.retire", namespace=namespace, name="frozen")

    assert has_thawed.wait(60)
    wait_for(lambda: all(record.result for record in system.audit()), "both attempts to end")
    assert [record.result.partition(":")[0] for record in system.audit()] == ["refused", "accepted"]
    assert deletions(broker) == ["instance-frozen"]
    [target] = system.ledger.blobs.operations.get(shoot["metadata"]["uid"])["targets"]
    assert target["operation"]


@pytest.fixture
def blocked_after_a_lost_answer(system, admin, namespace, broker, proxy, hooks, configure, plant):
    """Has the watcher ask for a shoot with two instances, and returns its event once the shoot has vanished.

    The answer about the first instance is lost. The retry is blocked, as the namespace's Services cannot be listed.
    """
    shoot = plant("twins")
    broker.add(shoot, "twins-1")
    broker.add(shoot, "twins-2")

    def lose_the_first_answer_and_fail_the_second_call(request):
        if request.method != "DELETE":
            return None
        if broker.instances.pop("twins-1", None):
            return CLOSE_CONNECTION
        broker.intercept = lambda _: None
        proxy.intercept = lambda call: status_reply(500) if call.path.endswith("/services") else None
        return Reply(503)

    broker.intercept = lose_the_first_answer_and_fail_the_second_call
    # The backoff outlasts the evidence that the first attempt has read.
    retries = {"shoot.deprovision": {"backoff": "1m"}}
    configure(via=proxy, sections={"retries": retries, "notify": {"routes": [hooks.route("ops")]}})
    system.worker()
    event = Event(action="shoot.retire", cluster="default", namespace=namespace, name="twins")
    system.ledger.stream.append(event, WATCHER)
    wait_for(lambda: list(system.ledger.jobs.in_states(State.RETRYING)), "the first attempt to fail")
    system.skip(120)
    system.rest()
    assert system.ledger.objects.get(shoot["metadata"]["uid"]).state == "blocked"
    remove_shoot(admin, shoot)
    proxy.intercept = lambda _: None
    return event


def test_a_blocked_retry_forgets_neither_the_deletion_nor_the_other_instance(
    system, broker, hooks, blocked_after_a_lost_answer
):
    system.ledger.stream.append(blocked_after_a_lost_answer, WATCHER)

    assert [notice["name"] for notice in hooks.awaited("ops", "deleted")] == ["twins"]
    assert broker.started["twins-2"] == 1
    assert system.ledger.totals.outcomes()["shoot.retire", "deleted"] == 1


@pytest.mark.parametrize("named", [{}, {"name": "twins"}], ids=["by a sweep", "by name"])
def test_a_deletion_that_its_job_never_saw_is_announced_when_the_shoot_is_missed(
    system, namespace, hooks, blocked_after_a_lost_answer, named
):
    [job] = system.ledger.jobs.in_states(State.HELD)
    system.ledger.controls.cancel(job.id, "test")
    system.rest()

    system.do("shoot.retire", namespace=namespace, **named)

    assert [notice["name"] for notice in hooks.awaited("ops", "deleted")] == ["twins"]
    assert system.ledger.totals.outcomes()["shoot.retire", "deleted"] == 1


def test_approval_and_stages_come_before_every_route(
    system, admin, namespace, broker, provisioner, manager, configure, plant
):
    shoots = {name: plant(name) for name in ("broker", "runtime", "provisioner", "unknown")}
    broker.add(shoots["broker"])
    manager.add("runtime")
    provisioner.add(shoots["provisioner"])
    configure(approval=True, warnFor="1s", hibernateFor="1s")
    system.worker()

    assert outcomes(system.do("shoot.retire")) == dict.fromkeys(shoots, "held")
    assert not system.audit()
    assert not provisioner.calls
    awaiting = system.cli("objects", "--state=awaiting-approval", "-o", "json").json["objects"]
    assert system.cli("approve", *(record["name"] for record in awaiting)).status == 0

    wait_for(lambda: admin.names(SHOOT, namespace) == ["unknown"], "the routed shoots to go", 60)
    for name, last_verb in {"broker": "deprovision", "runtime": "delete", "provisioner": "deprovision"}.items():
        verbs = [record.verb for record in system.audit() if record.name in (name, f"runtime-{name}")]
        assert verbs == ["approve", "warn", "hibernate", last_verb]
        approval, *_, deletion = [record for record in system.audit() if record.name in (name, f"runtime-{name}")]
        assert deletion.approver == approval.sender
    assert annotations(admin.get(shoots["unknown"])).keys().isdisjoint([WARNED_AT, HIBERNATED_AT, CONFIRMATION])


def test_a_runtime_obeys_protection_either_pause_and_the_budget_and_outlasts_a_failure(
    system, plane, admin, namespace, manager, configure, plant
):
    for name in ("precious", "hangs", "one-too-many"):
        plant(name, mark=MANAGER_ID)
    manager.add("precious", annotations={KEEP: "true"})
    hangs = manager.add("hangs", annotations={HANG_ANNOTATION: "true"})
    manager.add("one-too-many")
    clusters = garden_and_control_plane(plane)
    configure({"runtimesCluster": "kcp"}, {"clusters": clusters, "budget": {"shoots": 1}})
    system.worker()

    # A pause of the garden or of Kyma's control plane holds the deletions.
    for cluster in clusters:
        system.ledger.pauses.add(cluster, "test", "paused")
        assert outcomes(system.do("shoot.retire")) == {"precious": "kept", "hangs": "held", "one-too-many": "held"}
        lift_pauses(system.ledger)
    assert not plane.writes(namespace)
    assert not system.ledger.blobs.operations.names()

    # The first Runtime spends the budget.
    event = system.send("shoot.retire", namespace=namespace, name="hangs")
    system.until(event, lambda status: outcomes(status) == {"hangs": "deleting"})
    [held] = system.do("shoot.retire", namespace=namespace, name="one-too-many").results
    assert (held.kind, held.outcome) == ("Shoot", "held")
    assert "budget of 1 is spent" in held.reason

    # The infrastructure manager reports a failure, dated after the deletion, and later succeeds.
    complaint = {"status": "False", "message": "Gardener refused", "lastTransitionTime": "2999-01-01T00:00:00Z"}
    admin.set_status(hangs, {"state": "Failed", "conditions": [complaint]})
    status = system.until(event, lambda status: "Gardener refused" in status.results[0].reason)
    assert outcomes(status) == {"hangs": "deleting"}
    admin.patch(hangs, {"metadata": {"annotations": {HANG_ANNOTATION: None}}})
    assert outcomes(system.settled(event)) == {"hangs": "deleted"}


def test_resuming_kymas_cluster_releases_the_jobs_that_its_pause_held(system, plane, manager, configure, plant):
    plant("dev-1", mark=MANAGER_ID)
    manager.add("dev-1")
    clusters = garden_and_control_plane(plane)
    configure({"runtimesCluster": "kcp"}, {"clusters": clusters})
    system.worker()
    system.cli("pause", "--cluster", "kcp")
    event = system.send("shoot.retire")
    assert outcomes(system.settled(event)) == {"dev-1": "held"}

    system.cli("resume", "--cluster", "kcp")

    assert outcomes(system.settled(event)) == {"dev-1": "deleted"}


@pytest.mark.parametrize("stages", [{}, {"warnFor": "1h"}, {"hibernateFor": "1h"}])
@pytest.mark.parametrize("limit", ["pause", "budget"])
def test_the_provisioner_is_not_called_for_a_shoot_that_is_held(system, provisioner, configure, plant, stages, limit):
    provisioner.add(plant("dev-1"))
    budget = 0 if limit == "budget" else 1
    configure(sections={"budget": {"shoots": budget}}, **stages)
    system.worker()
    if limit == "pause":
        system.cli("pause")

    assert outcomes(system.do("shoot.retire")) == {"dev-1": "held"}
    assert not provisioner.calls
