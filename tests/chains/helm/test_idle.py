"""An `idle` rule counts from the last deploy. The real controllers make the ReplicaSets and ControllerRevisions."""

import json
import secrets
import subprocess

import pytest

from deadhead.base.binaries import find_binary
from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, parse_time
from deadhead.kube.objects import NAMESPACE, dig
from tests.helm import Helm, deployment, job, wait_for_the_next_second

TEMPLATE_CHANGE = "a change to the pod template of"


@pytest.fixture
def admin(managed_plane):
    return managed_plane.admin


@pytest.fixture
def namespace(admin):
    name = admin.namespace(f"idle-{secrets.token_hex(4)}")
    yield name
    admin.delete(admin.cluster.get(NAMESPACE, None, name))


@pytest.fixture
def helm(managed_plane, namespace, tmp_path):
    return Helm(managed_plane, namespace, tmp_path)


@pytest.fixture
def kubectl(admin, namespace):
    def kubectl(*arguments):
        target = [f"--kubeconfig={admin.kubeconfig}", f"--namespace={namespace}"]
        subprocess.run([find_binary("kubectl"), *target, *arguments], check=True, capture_output=True)

    return kubectl


@pytest.fixture
def policy(managed_plane, namespace):
    """Give the policy's sections, with one `idle` rule for each of three kinds."""
    rule = {"namespaces": [namespace], "idle": True, "after": "1h", "allowKinds": ["Namespace"]}
    kinds = {"namespaces": "Namespace", "releases": "releases.helm.sh", "workloads": "Deployment"}
    return {"via": managed_plane, "rules": [rule | {"name": name, "kinds": [kind]} for name, kind in kinds.items()]}


@pytest.fixture
def explained(system, namespace, policy):
    """Give a function that returns what `explain` says of an object, by default the Namespace."""
    system.policy(**policy)

    def explained(subject=None):
        arguments = [subject, "-n", namespace] if subject else [f"namespace/{namespace}"]
        [result] = system.cli("explain", *arguments, "-o", "json").json["results"]
        return result

    return explained


def observed(admin, workload):
    """Wait until the workload's controller has acted on its present spec."""

    def has_caught_up():
        live = admin.get(workload)
        is_observed = dig(live, "status", "observedGeneration") == live["metadata"]["generation"]
        # A StatefulSet replaces a pod only when the one before it is ready, which none ever is here.
        is_rolled_out = (dig(live, "status", "updatedReplicas") or 0) == live["spec"]["replicas"]
        return is_observed and (is_rolled_out or live["kind"] == "StatefulSet")

    wait_for(has_caught_up, "the controller")


def workload_of_kind(kind, namespace):
    manifest = deployment("web", namespace=namespace) | {"kind": kind}
    # No pod ever gets ready here, so a rollout must not wait for that.
    if kind == "Deployment":
        manifest["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": "100%"}}
    return manifest


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_only_a_new_pod_template_is_a_deploy(admin, namespace, kubectl, explained, kind):
    wait_for_the_next_second()
    workload = admin.create(workload_of_kind(kind, namespace))
    observed(admin, workload)
    assert f"the creation of {kind} {namespace}/web" in explained()["reason"]
    kubectl("scale", f"{kind}/web", "--replicas=3")
    observed(admin, workload)
    created = explained()

    # The field manager that wrote the template scales the workload too, which `managedFields` cannot tell apart.
    wait_for_the_next_second()
    kubectl("scale", f"{kind}/web", "--replicas=4")
    admin.patch(workload, {"spec": {"replicas": 2}})
    admin.annotate(workload, {"deadhead.io/warned-for": "2020-01-01T00:00:00Z"})
    observed(admin, workload)
    assert explained()["due"] == created["due"]

    kubectl("set", "image", f"{kind}/web", "app=example/app:2")
    observed(admin, workload)
    changed = explained()
    assert changed["due"] > created["due"]
    assert f"{TEMPLATE_CHANGE} {kind} {namespace}/web" in changed["reason"]

    wait_for_the_next_second()
    kubectl("rollout", "undo", f"{kind}/web")
    observed(admin, workload)
    assert explained()["due"] > changed["due"]


def test_a_cron_jobs_runs_are_no_deploys_and_a_new_template_is(admin, namespace, kubectl, explained):
    kubectl("create", "cronjob", "nightly", "--image=example/app:1", "--schedule=0 0 1 1 *")
    created = explained()

    wait_for_the_next_second()
    kubectl("create", "job", "run", "--from=cronjob/nightly")
    kubectl("patch", "cronjob/nightly", "--patch", '{"spec": {"suspend": true}}')
    assert explained()["due"] == created["due"]

    kubectl("set", "image", "cronjob/nightly", "nightly=example/app:2")
    changed = explained()
    assert changed["due"] > created["due"]

    wait_for_the_next_second()
    admin.create(job("by-hand", namespace=namespace))
    assert f"the creation of Job {namespace}/by-hand" in explained()["reason"]


def test_a_release_counts_its_own_deploys_only(namespace, helm, kubectl, explained):
    helm.deploy("changed", deployment())
    helm.deploy("untouched", deployment())
    wait_for_the_next_second()
    before = explained("release/untouched")

    kubectl("rollout", "restart", "deployment/changed")

    assert explained("release/untouched")["due"] == before["due"]
    assert f"{TEMPLATE_CHANGE} Deployment {namespace}/changed" in explained("release/changed")["reason"]
    assert explained("deployment/changed")["due"] > before["due"]


def test_the_watcher_moves_the_time_and_a_deploy_counts_after_it_is_removed(system, client, helm, policy, explained):
    system.serve(**policy)
    watcher = system.watcher()
    watcher.wait_until(lambda: not watcher.watcher.readiness())

    def due():
        return next((parse_time(entry["due"]) for entry in client.objects(kind="Namespace")), None)

    at_first = wait_for(due, "the Namespace's record")
    wait_for_the_next_second()
    helm.deploy("shop")

    wait_for(lambda: due() > at_first, "the later time")
    deployed = due()
    assert deployed - at_first < HOUR
    helm("uninstall", "shop")
    assert parse_time(explained()["due"]) == deployed
    assert "its last deploy, which was revision 1 of the Helm release shop" in explained()["reason"]


def test_a_rollback_without_pods_is_a_deploy(admin, namespace, kubectl, explained):
    manifest = workload_of_kind("Deployment", namespace)
    manifest["spec"]["replicas"] = 0
    workload = admin.create(manifest)
    observed(admin, workload)
    kubectl("set", "image", "deployment/web", "app=example/app:2")
    observed(admin, workload)
    before = explained("deployment/web")

    wait_for_the_next_second()
    kubectl("rollout", "undo", "deployment/web")
    observed(admin, workload)

    assert explained("deployment/web")["due"] > before["due"]


def test_a_worker_notices_that_a_field_has_left_a_template(system, namespace, kubectl, policy):
    kubectl("create", "cronjob", "nightly", "--image=example/app:1", "--schedule=0 0 1 1 *", "--", "old")
    system.serve(**policy)

    def look():
        [result] = system.do("object.expire", name=namespace, params={"kind": "Namespace"}).results
        return result

    before = look()
    command = "/spec/jobTemplate/spec/template/spec/containers/0/command"
    kubectl("patch", "cronjob/nightly", "--type=json", "--patch", json.dumps([{"op": "remove", "path": command}]))
    system.skip(10)

    after = look()
    assert after.due > before.due
    assert f"{TEMPLATE_CHANGE} CronJob {namespace}/nightly" in after.reason
    system.skip(10)
    assert look().due == after.due
