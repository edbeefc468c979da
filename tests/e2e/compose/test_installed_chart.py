"""The chart, installed by the real helm, and its processes under its service account."""

import re
import shutil
from contextlib import ExitStack
from functools import partial

import pytest
import yaml

from deadhead.base.processes import python, wait_for
from deadhead.kube.objects import Resource, terminating
from deadhead.ledger import Ledger
from deadhead.operations.roles import Grant, Needs, Options
from deadhead.safety.marks import KEEP
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.web import Reply, WebServer
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.e2e.compose.charts import CHART, grants_in, helm, template
from tests.e2e.compose.containers import pods_in, run_containers, run_pods
from tests.e2e.compose.deploying import ROOT, deployed_as_documented, kubectl, running, scene_of, write_policy
from tests.harness import deadhead, start_afresh
from tests.redis_groups import SentinelGroup
from tests.rights import STATEFUL_SET, plant_stateful_set

ACCOUNT = "system:serviceaccount:deadhead:deadhead"


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with deployed_as_documented("Helm", tmp_path_factory.mktemp("installed")) as stage:
        yield stage


def upgrade(stage, values, *flags, chart=CHART):
    done = helm("upgrade", "deadhead", chart, f"--kubeconfig={stage.admin.kubeconfig}", *flags, values=values)
    assert done.returncode == 0, done.stderr
    return done.stdout


def may(stage, verb, resource):
    attributes = {"verb": verb, "group": resource.partition(".")[2], "resource": resource.partition(".")[0]}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
    return stage.admin.create(review | {"spec": {"user": ACCOUNT, "resourceAttributes": attributes}})["status"][
        "allowed"
    ]


def test_the_documented_values_run_and_go_from_dry_run_to_enforce(stage, tmp_path):
    block = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)[0]
    values = yaml.safe_load(block)
    values["policy"]["pods"] = {}

    def restart(folder, stack):
        kubectl(stage.plane, "delete", "deployments", "--all", "-n=deadhead", "--cascade=foreground")
        upgrade(stage, values)
        return run_pods(stage, tmp_path / folder, stack)

    with WebServer(lambda _: Reply()) as hooks:
        kubectl(stage.plane, "create", "secret", "generic", "hooks", "-n=deadhead", f"--from-literal=url={hooks.url}")
        with ExitStack() as stack:
            worker = restart("dry-run", stack)["worker"].process
            dead = stage.admin.pod("default", "web", EVICTED)
            worker.wait_until(lambda: "would-delete" in worker.output())
            assert stage.admin.get(dead) and not may(stage, "delete", "pods")

        values["policy"]["mode"] = "enforce"
        with ExitStack() as stack:
            containers = restart("enforce", stack)
            wait_for(lambda: not stage.admin.get(dead) and hooks.calls, "the pod to go, and the webhook to hear", 60)
            assert not any("answered 403" in container.process.output() for container in containers.values())


def test_its_roles_name_the_clusters_custom_kinds_as_policy_rbac_does(stage):
    stage.admin.define(Resource("example.com/v1", "Widget", "widgets"))
    stage.admin.define(Resource("example.com/v1", "Zone", "zones", namespaced=False))
    crds = [{"name": "old", "kinds": ["crd"], "selector": "old", "after": "1d"}]
    for sections in ({"ttl": {}}, {"rules": crds, "protect": {"allowKinds": ["CustomResourceDefinition"]}}):
        policy = {"mode": "enforce", **sections}
        discovery = partial(stage.admin.cluster.discovery, fresh=True)
        least = Needs(validate(Policy, policy, "policy"), "default", discovery, Options()).grants()

        upgrade(stage, {"policy": policy})

        assert grants_in(kubectl(stage.plane, "get", "clusterrole", "deadhead", "-o=yaml")) == set(least)
        assert Grant("", "example.com", "widgets", "", "create") in least


def test_values_reused_from_a_chart_whose_roles_were_off_stay_off_and_helm_says_what_that_blocks(stage, tmp_path):
    earlier = shutil.copytree(CHART, tmp_path / "chart")
    defaults = yaml.safe_load((CHART / "values.yaml").read_text())
    defaults["rbac"] |= {"dependents": False, "restore": False}
    del defaults["rbac"]["customKinds"]
    (earlier / "values.yaml").write_text(yaml.safe_dump(defaults))
    upgrade(stage, {"policy": {"mode": "enforce", "rules": [{"use": "finished-jobs"}], "pods": {}}}, chart=earlier)

    notes = upgrade(stage, {}, "--reuse-values")

    assert "BLOCKED" in notes and "--set rbac.dependents=true" in notes and "--set rbac.restore=true" in notes
    wait_for(lambda: may(stage, "list", "persistentvolumeclaims") and not may(stage, "list", "secrets"), "the roles")
    assert "BLOCKED" not in upgrade(stage, {}, "--reuse-values", "--set=rbac.dependents=true")
    wait_for(lambda: may(stage, "list", "secrets"), "the lists to be granted")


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
    assert stage.admin.names(STATEFUL_SET, namespace) == ["marked"] and not terminating(stage.admin.get(claim))
    start_afresh(stage.ledger)  # None of its jobs may wake under the roles of another test.


def test_its_pods_run_on_an_outside_sentinel_group(stage, tmp_path):
    with SentinelGroup(tmp_path / "group", password="s3cret") as group, ExitStack() as stack:
        kubectl(stage.plane, "create", "secret", "generic", "outside", "-n=deadhead", f"--from-literal=url={group.url}")
        kubectl(stage.plane, "delete", "deployments,statefulsets", "--all", "-n=deadhead", "--cascade=foreground")
        redis = {"enabled": False, "urlSecret": {"name": "outside", "key": "url"}}
        upgrade(stage, {"redis": redis, "policy": {"mode": "enforce", "pods": {}}})
        wait_for(lambda: may(stage, "delete", "pods"), "the roles to be in force")
        run_containers(stage, pods_in(stage.plane, 4), tmp_path, stack)

        dead = stage.admin.pod("default", "on-sentinel", EVICTED)

        wait_for(lambda: not stage.admin.get(dead), "the pod to go", 60)
        assert "on-sentinel" in [each.name for each in Ledger.open(group.url).audit.newest_first()]


def test_the_api_server_accepts_every_optional_part(stage):
    for kind in ("ServiceMonitor", "PrometheusRule"):
        stage.admin.define(Resource("monitoring.coreos.com/v1", kind, f"{kind.lower()}s"))
    values = {each: {"enabled": True} for each in ("autoscaling", "serviceMonitor", "prometheusRule", "dashboard")}
    values["ingress"] = {"enabled": True, "host": "deadhead.example.com", "className": "nginx", "tlsSecret": "tls"}
    values["networkPolicy"] = {"from": [{"namespaceSelector": {"matchLabels": {"team": "ops"}}}]}

    upgrade(stage, values | {"redis": {"enabled": False}, "tolerations": [{"operator": "Exists"}]})

    kinds = "hpa,ingress,networkpolicy,pdb,servicemonitor,prometheusrule,statefulset"
    found = kubectl(stage.plane, "get", kinds, "-n=deadhead", "-o=jsonpath={.items[*].kind}").split()
    assert len(found) == 8 and "StatefulSet" not in found


def test_the_chains_run_under_its_roles_and_use_each_verb(stage):
    names, policy = ["pods", "shoots", "seeds", "tree", "environment", "snow", "ttl", "rules"], {"mode": "enforce"}
    sections = {name: scene_of(name).prepare(stage) for name in names}
    for each in sections.values():
        policy |= each
    policy["pods"] = {"stuckAfter": "1s"}
    models = [ROOT / f"compose/kubernetes/rbac/{each}.yaml" for each in ("applications", "environments", "snow")]
    rules = [rule for each in models for rule in next(yaml.safe_load_all(each.read_text()))["rules"]]
    for each in ("eksa-system", "garden"):
        stage.admin.namespace(each)
    upgrade(stage, {"policy": policy, "rbac": {"rules": rules}})
    wait_for(lambda: may(stage, "create", "secrets"), "the roles to be in force")
    write_policy(stage, stage.policy_file, policy)
    earlier = len(stage.plane.requests())

    with (
        running(stage, "worker", python("workers", "worker", "--without-mingle"), stage.policy_file) as worker,
        running(stage, "watcher", python("producers", "watch"), stage.policy_file),
    ):
        worker.wait_until(stage.ledger.processes.workers)
        for name in names:
            scene_of(name).play(stage)
        # No scene restores an object, or forces a deletion.
        stage.command("restore", "configmap/pr-9", "-n", "previews")
        stateful_set, _ = plant_stateful_set(stage.admin, "apps", "db")
        owners = [
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": stateful_set["metadata"]["uid"]}
        ]
        stuck = stage.admin.pod("apps", "stuck", {"phase": "Running"}, node="lost", ownerReferences=owners)
        stage.admin.delete(stuck, gracePeriodSeconds=1)
        wait_for(lambda: not stage.admin.get(stuck), "the pod of a node that is gone to be forced out", 60)

    requests = [each for each in stage.plane.requests()[earlier:] if each["user"]["username"] == ACCOUNT]
    assert not [each["requestURI"] for each in requests if each.get("responseStatus", {}).get("code") == 403]
    used = {as_grant(each["verb"], **each["objectRef"]) for each in requests if "objectRef" in each}
    # Snow's scene plays a part of its chains.
    granted = grants_in(template({"policy": {key: value for key, value in policy.items() if key != "snow"}}))
    unused = {f"{each.verb} {each.resource}" for each in granted if not any(map(each.covers, used))}
    assert sorted(unused) == []


def as_grant(verb, resource, namespace="", apiGroup="", subresource="", name="", **_):
    return Grant(namespace, apiGroup, "/".join(filter(None, (resource, subresource))), name, verb)
