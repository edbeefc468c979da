"""What Gardener's real API server was seen to do, against the sandbox's admission rules for it."""

import time

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import format_time
from deadhead.features.shoots.stages import WOKEN_AT, hibernated
from deadhead.kube.objects import Resource, annotations
from deadhead.ledger.queue.job import State
from deadhead.safety.marks import JANITOR_EXPIRES, KEEP
from deadhead.sandbox.garden import REFUSAL, add_project_member, outage, plant_managed_seed, plant_shoot
from deadhead.sandbox.web import Reply
from tests.environments import Env

MIGRATING = {"lastOperation": {"type": "Migrate", "state": "Succeeded"}}
MIGRATED = {"lastOperation": {"type": "Restore", "state": "Succeeded"}}


@pytest.fixture
def shoot(admin, namespace):
    return plant_shoot(admin, namespace, "dev-1")


@pytest.fixture
def serve(system, namespace):
    return lambda **more: system.serve(shoots={"namespaces": [namespace], "maxAge": "1ms", "hibernateFor": "1h"} | more)


@pytest.fixture
def retire(system, namespace):
    def retire():
        status = system.do("shoot.retire", namespace=namespace, name="dev-1")
        return status, status.results[0].reason

    return retire


@pytest.mark.parametrize("possible", ["False", "Unknown", "Progressing"])
def test_a_shoot_that_cannot_be_hibernated_passes_that_stage_awake(system, admin, shoot, serve, retire, possible):
    admin.set_status(shoot, {"constraints": [{"type": "HibernationPossible", "status": possible}]})
    serve()
    for _ in range(2):
        assert "left awake" in retire()[1] and not hibernated(admin.get(shoot))
    system.skip(3602)
    wait_for(lambda: not admin.get(shoot), "the deletion")


def test_a_shoot_that_backs_a_seed_is_kept_untouched(system, admin, namespace, serve):
    seed = plant_shoot(admin, admin.namespace("garden"), namespace)
    plant_managed_seed(admin, seed)
    serve(namespaces=["garden"])

    done = system.do("shoot.retire", namespace="garden", name=namespace).results
    planned = system.cli("plan", "-o", "json").json["results"]

    assert done[0].reason == planned[0]["reason"] == f"it backs the ManagedSeed seed-{namespace}"
    assert admin.get(seed) == seed


def test_a_404_for_managed_seeds_that_are_installed_is_no_proof_of_none(system, admin, namespace, proxy):
    seed = plant_shoot(admin, admin.namespace("garden"), namespace)
    plant_managed_seed(admin, seed)
    proxy.intercept = lambda request: Reply(404, b"not found") if request.path.endswith("/managedseeds") else None
    retries = {"shoot.check": {"attempts": 1}}
    system.serve(shoots={"namespaces": ["garden"], "maxAge": "1ms"}, via=proxy, retries=retries)

    [result] = system.do("shoot.retire", namespace="garden", name=namespace).results

    assert "answered 404" in result.reason and admin.get(seed) == seed


def test_a_final_refusal_takes_back_every_stage_until_a_person_asks_again(
    system, admin, namespace, shoot, serve, retire
):
    admin.annotate(shoot, {REFUSAL: "still needed"})
    serve(warnFor="1h")
    for _ in range(2):
        job = retire()[0].job
        system.skip(3602)
    wait_for(lambda: system.ledger.jobs.get(job).state is State.PARKED, "the refusal")

    swept = system.do("shoot.retire", namespace=namespace)

    assert "still needed" in swept.results[0].reason and system.ledger.jobs.get(job).state is State.PARKED
    assert not hibernated(admin.get(shoot)) and list(annotations(admin.get(shoot))) == [REFUSAL]
    system.cli("retry", job)
    wait_for(lambda: len(annotations(admin.get(shoot))) > 1, "a new warning")


@pytest.mark.parametrize(
    ("busy", "free", "stages"),
    [
        (MIGRATING, MIGRATED, {"hibernateFor": "0s"}),
        ({"lastOperation": {"type": "Restore", "state": "Processing"}}, MIGRATED, {}),
        (*({"credentials": {"rotation": {"etcdEncryptionKey": {"phase": p}}}} for p in ("Preparing", "Prepared")), {}),
    ],
)
def test_a_busy_shoot_is_tried_again_when_that_ends(system, admin, shoot, serve, retire, busy, free, stages):
    untouched = admin.set_status(shoot, busy)
    serve(**stages)
    status, reason = retire()
    assert status.state is State.SLEEPING and "waits for" in reason and admin.get(shoot) == untouched
    assert system.cli("plan", "-o", "json").json["results"][0]["reason"] == reason

    admin.set_status(shoot, free)
    system.skip(61)

    wait_for(lambda: not (now := admin.get(shoot)) or hibernated(now), "the next step")


@pytest.mark.parametrize("by", ["cancel", "annotation"])
def test_a_shoot_that_cannot_be_woken_yet_is_said_to_sleep_and_woken_later(system, admin, shoot, serve, retire, by):
    serve()
    job = retire()[0].job
    admin.set_status(shoot, MIGRATING)
    if by == "annotation":
        admin.annotate(shoot, {KEEP: "true"})
    told = system.cli("cancel", job).stdout if by == "cancel" else retire()[1]
    assert "still hibernated: it waits for its migration" in told and hibernated(admin.get(shoot))

    admin.set_status(shoot, MIGRATED)
    system.skip(61)

    wait_for(lambda: not hibernated(admin.get(shoot)), "it to be woken")


@pytest.mark.parametrize(
    ("ignored", "fired_ago", "goes_on"), [(False, 0, False), (True, 0, True), (True, 600, False), (True, None, False)]
)
def test_a_schedules_waking_can_be_ignored_and_a_persons_never(
    admin, shoot, serve, retire, ignored, fired_ago, goes_on
):
    serve(ignoreScheduledWakeUps=ignored)
    _, before = retire()
    admin.patch(shoot, {"spec": {"hibernation": {"enabled": False}}})
    if fired_ago is not None:
        admin.set_status(shoot, {"lastHibernationTriggerTime": format_time(time.time() - fired_ago)})

    _, after = retire()

    assert hibernated(admin.get(shoot)) == goes_on == (WOKEN_AT not in annotations(admin.get(shoot)))
    assert (after[-20:] == before[-20:]) == goes_on


def test_an_outage_is_called_one(system, admin, namespace, shoot, serve):
    serve()
    with outage(admin):
        explained, examined = system.cli("explain", "shoot/dev-1", "-n", namespace), system.cli("doctor")
    for ran in (explained, examined):
        said = ran.stdout + ran.stderr
        assert ran.status == 1 and "unavailable" in said and "does not exist" not in said and "CRD" not in said


@pytest.mark.parametrize(("notify", "passes"), [({}, False), ({"notify": {"events": False}}, True)])
def test_doctor_fails_if_a_project_members_warnings_cannot_arrive(system, admin, plane, namespace, notify, passes):
    add_project_member(admin, namespace, "guest")
    member = {"default": {"kubeconfig": str(plane.kubeconfig_for("guest"))}}
    system.serve(clusters=member, shoots={"namespaces": [namespace], "maxAge": "1d", "warnFor": "1h"}, **notify)
    said = " ".join(system.cli("doctor").stdout.split())
    assert ("create events" not in said) == passes == ("notify.webhookUrlFile" not in said)


@pytest.mark.parametrize("kind", ["InternalSecret", "ShootState"])
def test_gardeners_secrets_are_neither_shown_nor_saved(system, admin, namespace, kind):
    admin.define(resource := Resource("core.gardener.cloud/v1beta1", kind, f"{kind.lower()}s"))
    env, marks = Env(system, admin, namespace), {"annotations": {JANITOR_EXPIRES: "2020-01-01"}}
    secret = env(
        kind, "ca-client", api=resource.api_version, metadata=marks, data={"a": "hunter2"}, spec={"a": "hunter2"}
    )
    system.serve(environments={}, ttl={"includeResources": [resource.plural]}, protect={"allowKinds": ["Secret"]})

    plan = env.apply([secret], dry_run=True)
    env.apply([secret])
    [gone] = system.do("object.expire", namespace=namespace).results

    assert "***" in str(plan.details) and "hunter2" not in str(plan.details)
    assert gone.outcome == "deleted" and not system.ledger.blobs.backups.get(gone.uid)
