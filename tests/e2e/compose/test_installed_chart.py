"""The chart, installed by the real helm, and its processes under its service account."""

import re
from contextlib import ExitStack

import pytest
import yaml

from deadhead.base.processes import python, wait_for
from deadhead.kube.objects import Resource
from deadhead.ledger import Ledger
from deadhead.operations.roles import Grant
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.web import Reply, WebServer
from tests.e2e.compose.charts import CHART, grants_in, helm, template
from tests.e2e.compose.containers import pods_in, run_containers, run_pods
from tests.e2e.compose.deploying import ROOT, deployed_as_documented, kubectl, running, scene_of, write_policy
from tests.redis_groups import SentinelGroup

ACCOUNT = "system:serviceaccount:deadhead:deadhead"


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with deployed_as_documented("Helm", tmp_path_factory.mktemp("installed")) as stage:
        yield stage


def upgrade(stage, values):
    done = helm("upgrade", "deadhead", CHART, f"--kubeconfig={stage.admin.kubeconfig}", values=values)
    assert done.returncode == 0, done.stderr


def may(stage, verb, resource):
    attributes = {"verb": verb, "group": resource.partition(".")[2], "resource": resource.partition(".")[0]}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}}
    return stage.admin.create(review | {"spec": {"user": ACCOUNT, "resourceAttributes": attributes}})["status"][
        "allowed"
    ]


def test_the_documented_values_run_and_go_from_dry_run_to_enforce_without_a_restart(stage, tmp_path):
    [block] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
    values = yaml.safe_load(block)
    values["policy"]["pods"] = {}
    with ExitStack() as stack:
        hooks = stack.enter_context(WebServer(lambda _: Reply()))
        kubectl(stage.plane, "create", "secret", "generic", "hooks", "-n=deadhead", f"--from-literal=url={hooks.url}")
        kubectl(stage.plane, "delete", "deployments", "--all", "-n=deadhead", "--cascade=foreground")
        upgrade(stage, values)
        containers, dead = run_pods(stage, tmp_path, stack), stage.admin.pod("default", "web", EVICTED)
        worker = containers["worker"].process
        worker.wait_until(lambda: "would-delete" in worker.output())
        assert stage.admin.get(dead) and not may(stage, "delete", "pods")
        replica_sets = kubectl(stage.plane, "get", "replicasets", "-n=deadhead", "-o=name")

        values["policy"]["mode"] = "enforce"
        upgrade(stage, values)
        for each in containers.values():
            each.sync_volumes()

        wait_for(lambda: not stage.admin.get(dead) and hooks.calls, "the pod to go, and the webhook to hear of it", 60)
        assert kubectl(stage.plane, "get", "replicasets", "-n=deadhead", "-o=name") == replica_sets
        assert not any("answered 403" in each.process.output() for each in containers.values())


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
        worker.wait_until(stage.ledger.workers.alive)
        for name in names:
            scene_of(name).play(stage)

    requests = [each for each in stage.plane.requests()[earlier:] if each["user"]["username"] == ACCOUNT]
    assert not [each["requestURI"] for each in requests if each.get("responseStatus", {}).get("code") == 403]
    used = {as_grant(each["verb"], **each["objectRef"]) for each in requests if "objectRef" in each}
    # Snow's scene plays a part of its chains.
    granted = grants_in(template({"policy": {key: value for key, value in policy.items() if key != "snow"}}))
    unused = {f"{each.verb} {each.resource}" for each in granted if not any(map(each.covers, used))}
    assert sorted(unused) == []


def as_grant(verb, resource, namespace="", apiGroup="", subresource="", name="", **_):
    return Grant(namespace, apiGroup, "/".join(filter(None, (resource, subresource))), name, verb)
