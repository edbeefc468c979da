"""The chart, installed by the real helm, and its processes under its service account."""

import re
import shutil
from contextlib import ExitStack
from functools import partial

import pytest
import yaml

from deadhead.base.processes import python, wait_for
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import SECRET, Resource, terminating
from deadhead.ledger import Ledger
from deadhead.operations.roles import Grant, RoleOptions, RolePlanner
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.web import Reply, WebServer
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.docs import INSTALL_THE_CHART
from tests.e2e.compose.charts import CHART, enabled, grants_in, helm, template
from tests.e2e.compose.containers import Container, pods_in, run_containers, run_pods
from tests.e2e.compose.deploying import (
    ROOT,
    deployed_as_documented,
    kubectl,
    run_as_administrator,
    running,
    scene_of,
    write_policy,
)
from tests.harness import deadhead, start_afresh
from tests.redis_groups import SentinelGroup
from tests.rights import STATEFUL_SET, plant_stateful_set

ACCOUNT = "system:serviceaccount:deadhead:deadhead"


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with deployed_as_documented(INSTALL_THE_CHART, tmp_path_factory.mktemp("installed")) as stage:
        yield stage


def upgrade(stage, values, *flags, chart=CHART):
    """Run `helm upgrade`, which must succeed, and return its output with the chart's notes."""
    done = helm("upgrade", "deadhead", chart, f"--kubeconfig={stage.admin.kubeconfig}", *flags, values=values)
    assert done.returncode == 0, done.stderr
    return done.stdout


def may(stage, verb, resource):
    """Ask the API server whether Deadhead's account may use `verb` on a resource, given as PLURAL or PLURAL.GROUP."""
    plural, _, group = resource.partition(".")
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "metadata": {},
        "spec": {"user": ACCOUNT, "resourceAttributes": {"verb": verb, "group": group, "resource": plural}},
    }
    return stage.admin.create(review)["status"]["allowed"]


def test_the_documented_values_run_and_go_from_dry_run_to_enforce(stage, tmp_path):
    page = (ROOT / "docs/deploying.md").read_text()
    first_yaml_block = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    values = yaml.safe_load(first_yaml_block)
    values["policy"]["pods"] = {}

    def restart(folder, stack):
        """Replace the pods with those of the present values, and run their containers."""
        kubectl(stage.plane, "delete", "deployments", "--all", "-n=deadhead", "--cascade=foreground")
        upgrade(stage, values)
        return run_pods(stage, tmp_path / folder, stack)

    with WebServer(lambda _: Reply()) as hooks:
        kubectl(stage.plane, "create", "secret", "generic", "hooks", "-n=deadhead", f"--from-literal=url={hooks.url}")
        with ExitStack() as stack:
            worker = restart("dry-run", stack)["worker"].process
            dead = stage.admin.pod("default", "web", EVICTED)
            worker.wait_until(lambda: "would-delete" in worker.output())
            assert stage.admin.get(dead)
            assert not may(stage, "delete", "pods")

        values["policy"]["mode"] = "enforce"
        with ExitStack() as stack:
            containers = restart("enforce", stack)
            wait_for(lambda: not stage.admin.get(dead) and hooks.calls, "the pod to go, and the webhook to hear", 60)
            assert not any("answered 403" in container.process.output() for container in containers.values())


def test_its_roles_name_the_clusters_custom_kinds_as_policy_rbac_does(stage):
    stage.admin.define(Resource("example.com/v1", "Widget", "widgets"))
    stage.admin.define(Resource("example.com/v1", "Zone", "zones", namespaced=False))
    rules_on_crds = [{"name": "old", "kinds": ["crd"], "selector": "old", "after": "1d"}]
    for sections in (
        {"ttl": {}},
        {"rules": rules_on_crds, "protect": {"allowKinds": ["CustomResourceDefinition"]}},
        {"rules": [{"use": "finished-jobs"}]},
        {"rules": [{"name": "old", "kinds": ["zones.example.com"], "selector": "old", "after": "1d"}]},
    ):
        policy = {"mode": "enforce", **sections}
        discovery = partial(stage.admin.cluster.discovery, fresh=True)
        needed = RolePlanner(validate(Policy, policy, "policy"), "default", discovery, RoleOptions()).grants()

        upgrade(stage, {"policy": policy})

        assert grants_in(kubectl(stage.plane, "get", "clusterrole", "deadhead", "-o=yaml")) == set(needed)
        assert Grant("", "example.com", "widgets", "", "create") in needed


def test_values_reused_from_a_chart_whose_roles_were_off_stay_off_and_helm_says_what_that_blocks(stage, tmp_path):
    # The earlier chart has both optional sets of rights off by default, and does not know `customKinds`.
    earlier = shutil.copytree(CHART, tmp_path / "chart")
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    defaults["rbac"] |= {"dependents": False, "restore": False}
    del defaults["rbac"]["customKinds"]
    (earlier / "values.yaml").write_text(yaml.safe_dump(defaults))
    upgrade(stage, {"policy": {"mode": "enforce", "rules": [{"use": "finished-jobs"}], "pods": {}}}, chart=earlier)

    notes = upgrade(stage, {}, "--reuse-values")

    assert "BLOCKED" in notes
    assert "--set rbac.dependents=true" in notes
    assert "--set rbac.restore=true" in notes
    wait_for(lambda: may(stage, "list", "persistentvolumeclaims") and not may(stage, "list", "secrets"), "the roles")

    # Following that advice unblocks the deletions.
    assert "BLOCKED" not in upgrade(stage, {}, "--reuse-values", "--set=rbac.dependents=true")
    wait_for(lambda: may(stage, "list", "secrets"), "the lists to be granted")


def test_an_upgrade_from_a_release_without_a_backup_key_comes_up_and_helm_says_how_to_add_one(stage, tmp_path):
    # The earlier chart has no values for the key or the archive, and the Secret of its time has no key.
    earlier = shutil.copytree(CHART, tmp_path / "chart")
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    del defaults["archive"], defaults["worker"]["backupKeySecret"]
    (earlier / "values.yaml").write_text(yaml.safe_dump(defaults))
    upgrade(stage, {"policy": {"pods": {}}}, chart=earlier)
    stage.admin.patch(stage.admin.cluster.get(SECRET, "deadhead", "deadhead"), {"data": {"backup-key": None}})

    def workers_variables():
        deployment = yaml.safe_load(kubectl(stage.plane, "get", "deploy/deadhead-worker", "-n=deadhead", "-o=yaml"))
        return Container(stage.admin.cluster, deployment["spec"]["template"]["spec"], tmp_path, redis_port=0).env

    notes = upgrade(stage, {}, "--reuse-values")

    assert "HELD" in notes
    assert "DEADHEAD_BACKUP_KEY" not in workers_variables()

    # The commands in the notes add a key, which a further upgrade leaves as it is.
    run_as_administrator(stage, "\n".join(re.findall(r"kubectl (?:patch|rollout) .*", notes)))
    key = workers_variables()["DEADHEAD_BACKUP_KEY"]
    assert len(key) >= 32
    assert "HELD" not in upgrade(stage, {}, "--reuse-values")
    assert workers_variables()["DEADHEAD_BACKUP_KEY"] == key


def test_under_its_default_roles_a_claim_that_is_marked_keeps_its_stateful_set(stage):
    namespace = stage.admin.namespace("databases")
    _, claim = plant_stateful_set(stage.admin, namespace, "marked", annotations={KEEP: "true"})
    plant_stateful_set(stage.admin, namespace, "control")
    policy = {"ttl": {"includeResources": ["statefulsets"]}, "protect": {"allowKinds": ["PersistentVolumeClaim"]}}
    upgrade(stage, {"policy": policy | {"mode": "enforce"}})
    wait_for(lambda: may(stage, "delete", "statefulsets.apps"), "the roles to be in force")
    write_policy(stage, stage.policy_file, policy)

    command = deadhead("run", "-o", "json", env=stage.env)

    assert command.outcomes["control"] == "deleted"
    assert stage.admin.names(STATEFUL_SET, namespace) == ["marked"]
    assert not terminating(stage.admin.get(claim))
    start_afresh(stage.ledger)  # None of its jobs may wake under the roles of another test.


def test_its_pods_run_on_an_outside_sentinel_group(stage, tmp_path):
    with SentinelGroup(tmp_path / "group", password="s3cret") as group, ExitStack() as stack:
        kubectl(stage.plane, "create", "secret", "generic", "outside", "-n=deadhead", f"--from-literal=url={group.url}")
        kubectl(stage.plane, "delete", "deployments,statefulsets", "--all", "-n=deadhead", "--cascade=foreground")
        redis = {"enabled": False, "urlSecret": {"name": "outside", "key": "url"}}
        upgrade(stage, {"redis": redis, "policy": {"mode": "enforce", "pods": {}}})
        wait_for(lambda: may(stage, "delete", "pods"), "the roles to be in force")
        run_containers(stage, pods_in(stage.plane, count=4), tmp_path, stack)

        dead = stage.admin.pod("default", "on-sentinel", EVICTED)

        wait_for(lambda: not stage.admin.get(dead), "the pod to go", 60)
        assert "on-sentinel" in [record.name for record in Ledger.open(group.url).audit.newest_first()]


def test_the_api_server_accepts_every_optional_part(stage):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        stage.admin.define(Resource("monitoring.coreos.com/v1", kind, f"{kind.lower()}s"))
    values = enabled("autoscaling", "serviceMonitor", "prometheusRule", "dashboard")
    values["ingress"] = {"enabled": True, "host": "deadhead.example.com", "className": "nginx", "tlsSecret": "tls"}
    values["archive"] = {"envSecret": "bucket", "claim": "history"}
    values["networkPolicy"] = {"from": [{"namespaceSelector": {"matchLabels": {"team": "ops"}}}]}

    upgrade(stage, values | {"redis": {"enabled": False}, "tolerations": [{"operator": "Exists"}]})

    kinds = "hpa,ingress,networkpolicy,pdb,servicemonitor,prometheusrule,statefulset"
    found = kubectl(stage.plane, "get", kinds, "-n=deadhead", "-o=jsonpath={.items[*].kind}").split()
    assert len(found) == 8
    assert "StatefulSet" not in found


def test_the_chains_run_under_its_roles_and_use_each_verb(stage):
    scenes = [scene_of(name) for name in ("pods", "shoots", "seeds", "tree", "environment", "snow", "ttl", "rules")]
    policy = {"mode": "enforce"}
    for scene in scenes:
        policy |= scene.prepare(stage)
    policy["pods"] = {"stuckAfter": "1s"}
    # The chart makes roles in these namespaces, so they must exist.
    for namespace in ("eksa-system", "garden"):
        stage.admin.namespace(namespace)
    upgrade(stage, {"policy": policy, "rbac": {"rules": rules_for_the_users_kinds()}})
    wait_for(lambda: may(stage, "create", "snowippools.anywhere.eks.amazonaws.com"), "the roles to be in force")
    write_policy(stage, stage.policy_file, policy)
    earlier_requests = len(stage.plane.requests())

    with (
        running(stage, "worker", python("workers", "worker", "--without-mingle"), stage.policy_file) as worker,
        running(stage, "watcher", python("producers", "watch"), stage.policy_file),
    ):
        worker.wait_until(stage.ledger.processes.workers)
        for scene in scenes:
            scene.play(stage)
        # No scene restores an object, or forces a deletion.
        stage.command("restore", "configmap/pr-9", "-n", "previews")
        have_a_stuck_pod_forced_out(stage)

    new_requests = stage.plane.requests()[earlier_requests:]
    requests = [request for request in new_requests if request["user"]["username"] == ACCOUNT]
    forbidden = [request["requestURI"] for request in requests if request.get("responseStatus", {}).get("code") == 403]
    assert forbidden == []

    used = {grant_used_by(request) for request in requests if "objectRef" in request}
    # Snow's scene plays only a part of its chains, so Snow's rights need not all be used.
    policy_without_snow = {key: value for key, value in policy.items() if key != "snow"}
    # Neither need the rights to restore, which cover each kind that an object could own.
    granted = grants_in(template({"policy": policy_without_snow, "rbac": {"restore": False}}))
    unused = {f"{grant.verb} {grant.resource}" for grant in granted if not any(map(grant.covers, used))}
    assert sorted(unused) == []
    for_restores = grants_in(template({"policy": policy_without_snow})) - granted
    assert {grant.verb for grant in for_restores} == {"create", "patch"}


def rules_for_the_users_kinds():
    """Return RBAC rules for the kinds that the chart cannot know, from the kustomize folder's models of them."""
    rules = []
    for name in ("applications", "environments", "snow"):
        text = (ROOT / f"compose/kubernetes/rbac/{name}.yaml").read_text()
        first_role = next(yaml.safe_load_all(text))
        rules += first_role["rules"]
    return rules


def have_a_stuck_pod_forced_out(stage):
    """Leave a StatefulSet's pod terminating on a node that is gone, and wait until Deadhead has removed the pod."""
    stateful_set, _ = plant_stateful_set(stage.admin, "apps", "db")
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": stateful_set["metadata"]["uid"]}
    stuck = stage.admin.pod("apps", "stuck", {"phase": "Running"}, node="lost", ownerReferences=[reference])
    stage.admin.delete(stuck, gracePeriodSeconds=1)
    wait_for(lambda: not stage.admin.get(stuck), "the pod of a node that is gone to be forced out", 60)


def grant_used_by(request):
    """Return the narrowest grant that allows a request of the API server's audit log."""
    reference = request["objectRef"]
    resource = reference["resource"]
    if reference.get("subresource"):
        resource += f"/{reference['subresource']}"
    return Grant(
        namespace=reference.get("namespace", ""),
        group=reference.get("apiGroup", ""),
        resource=resource,
        name=reference.get("name", ""),
        verb=request["verb"],
    )
