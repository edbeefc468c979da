"""Installing and uninstalling by the commands in docs/guides/install.md and docs/deploying.md."""

import os
import shutil
from pathlib import Path

from deadhead.kube.objects import dig
from tests.docs import (
    CHECK_THE_CHART,
    CHECKOUT,
    INSTALL_THE_CHART,
    MAKE_THE_SECRETS,
    blocks_under,
    commands_under,
    installation_step,
)
from tests.node.operator import REPOSITORY, restarts

ENFORCING = {"policy": {"mode": "enforce", "pods": {}}}


def test_the_documented_install_is_a_healthy_dry_run_that_its_token_can_read(operator):
    pods = operator.install()

    assert restarts(pods) == {}
    operator.sh(CHECK_THE_CHART)
    evicted = operator.evict_pod("hog")
    operator.wait(lambda: "would-delete" in operator.audited("hog", "--dry-run"), "the dry run's verdict")
    assert operator.node.admin.get(evicted)["status"]["reason"] == "Evicted"
    with operator.api("admin.token") as api:
        assert [obj["name"] for obj in api.get("/v1/objects").json()["objects"]] == ["hog"]
        assert api.get("/v1/objects", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_the_documented_upgrade_puts_the_policy_in_force_with_its_rights(operator):
    operator.install()
    [values] = blocks_under("5. Give it your policy", "yaml", "guides/install.md")
    (operator.folder / "values.yaml").write_text(values)

    operator.sh(installation_step(5))

    operator.wait_for_pods()
    assert "1 rule" in operator.deadhead("policy", "check")
    operator.deadhead("doctor")


def test_a_pod_that_the_kubelet_evicts_is_collected_and_a_running_one_stays(operator):
    operator.install(ENFORCING)
    running = operator.start_pod("web", "sleep infinity")

    evicted = operator.evict_pod("hog")

    operator.wait(lambda: not operator.exists(evicted), "the evicted pod to go")
    operator.wait(lambda: "delete" in operator.audited("hog"), "the audit record")
    assert operator.node.admin.get(running)["status"]["phase"] == "Running"


def test_without_a_default_storage_class_redis_waits_until_there_is_one(operator):
    default = "storageclass.kubernetes.io/is-default-class"
    operator.sh(f"kubectl annotate storageclass local {default}-")
    try:
        operator.sh(MAKE_THE_SECRETS + INSTALL_THE_CHART)

        def is_unschedulable():
            redis = operator.get("pod", "deadhead-redis-0", "-n=deadhead") or {}
            return "unbound immediate PersistentVolumeClaims" in str(dig(redis, "status", "conditions"))

        operator.wait(is_unschedulable, "the scheduler to refuse Redis")
    finally:
        operator.sh(f"kubectl annotate storageclass local {default}=true")

    operator.wait_for_pods()


def test_an_uninstall_keeps_the_data_for_the_next_install_until_the_namespace_goes(operator):
    uninstall, delete_the_data = blocks_under("Uninstalling", "sh")
    operator.install(ENFORCING)
    operator.evict_pod("hog")
    operator.wait(lambda: "delete" in operator.audited("hog"), "the audit record")

    operator.sh(uninstall)

    kinds = "all,configmaps,secrets,serviceaccounts,pvc,networkpolicies,pdb,roles,rolebindings"
    assert set(operator.sh(f"kubectl get {kinds} -n deadhead -o name").split()) == {
        "configmap/kube-root-ca.crt",
        "serviceaccount/default",
        "secret/deadhead",
        "persistentvolumeclaim/data-deadhead-redis-0",
    }
    assert "deadhead" not in operator.sh("kubectl get clusterroles,clusterrolebindings -o name")

    operator.install_chart(ENFORCING)
    assert "delete" in operator.audited("hog")
    operator.deadhead("doctor")

    operator.sh(uninstall + delete_the_data)
    assert not operator.get("namespace", "deadhead")


def test_the_kustomize_folder_runs_and_uninstalls(operator):
    operator.use_source(shutil.copytree(CHECKOUT / "compose", operator.folder / "copy/compose").parent)
    kustomization = operator.folder / "compose/kubernetes/kustomization.yaml"
    kustomization.write_text(kustomization.read_text().replace("newName: deadhead", f"newName: {REPOSITORY}"))

    operator.sh(MAKE_THE_SECRETS + commands_under("Kustomize"))

    operator.wait_for_pods(count=5)
    operator.sh("kubectl exec -n deadhead deploy/worker -- deadhead doctor")
    operator.sh("kubectl delete -k compose/kubernetes")
    assert not operator.get("namespace", "deadhead")
    assert "deadhead" not in operator.sh("kubectl get clusterroles,clusterrolebindings -o name")


def test_no_process_of_the_node_or_of_a_pod_leaves_its_cgroup(operator):
    running = operator.start_pod("web", "sleep infinity")
    operator.wait(lambda: operator.node.admin.get(running)["status"]["phase"] == "Running", "the pod to run")

    cgroups = operator.attempt("sh", "-c", "cat /proc/[0-9]*/cgroup").stdout

    assert set(cgroups.splitlines()) == set(Path("/proc/1/cgroup").read_text().splitlines())
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    cgroup_mounts = [path for _, path, kind, *_ in mounts if kind.startswith("cgroup")]
    assert cgroup_mounts
    assert all(os.statvfs(path).f_flag & os.ST_RDONLY for path in cgroup_mounts)
