"""What the chart renders. test_kubernetes.py installs it."""

import subprocess

import pytest
import yaml

from deadhead.base.binaries import find_binary
from deadhead.kube.discovery import Discovery
from deadhead.kube.objects import Resource
from deadhead.kube.well_known import VERBS
from deadhead.operations import roles
from deadhead.safety.marks import KEEP
from deadhead.schema.policy import Policy
from tests.e2e.compose.charts import CHART, by_name, grants_in, helm, rendered, template

CLAIM_RULES = "rules: [{id: c, resources: [persistentvolumeclaims], jmespath: _context.pvc_is_not_mounted, ttl: 1d}]"
POLICIES = """
pods: {}
---
pods: {mode: dry-run}
seeds: {members: {a: default}}
---
clusters: {default: {}, garden: {}}
seeds: {cluster: garden, members: {a: default}, namespaces: ["ist*"]}
shoots: {cluster: garden, namespaces: [garden-a], maxAge: 1d, kyma: {runtimesCluster: default}}
pods: {clusters: [garden]}
---
shoots: {namespaces: [garden-a, garden-b], maxAge: 1d, warnFor: 1h}
---
shoots: {namespaces: ["gard*"], rules: [{name: a, maxAge: 1d, when: "has(namespaceObject.metadata.labels)"}]}
notify: {}
owners: {from: ["label:team"]}
---
clusters: {default: {mode: dry-run}}
shoots: {namespaces: [garden-a], maxAge: 1d}
ttl: {}
---
applications: {}
snow: {}
---
environments: {}
---
ttl: {}
---
ttl: {includeResources: "deployments, stacks,events", deleteNotification: 60, mode: enforce}
---
ttl: {includeResources: [namespaces, persistentvolumeclaims, nodes], rulesFile: rules.yaml, mode: dry-run}
rules: [{use: finished-jobs, namespaces: [ci]}]
---
owners: {}
rules:
  - {name: a, kinds: [deploy, Services, cronjobs.v1.batch], namespaces: [a, b], after: 1d, warnFor: 1h}
  - {name: b, kinds: [leases.coordination.k8s.io], namespaces: ["team-*"], after: 1d, mode: dry-run}
  - {name: c, kinds: [sc], namespaces: [a], after: 1d}
  - {name: d, kinds: [Pod], namespaceSelector: a=b, after: 1d}
---
rules: [{name: a, kinds: [cm, pvc], namespaces: [a], unused: true, after: 7d}]
---
protect: {allowKinds: [Namespace]}
rules: [{name: a, kinds: [ns], selector: a=b, after: 3d}]
---
rules: [{use: empty-namespaces}, {use: stale-leases}]
---
protect: {allowKinds: [Namespace, CustomResourceDefinition], ignoreUnlistable: [Secret, pv, deploy, "*.batch"]}
ttl: {excludeResources: [pods, widgets]}
rules: [{name: a, kinds: [crd], selector: a=b, after: 3d}]
---
protect: {allowKinds: [CustomResourceDefinition]}
rules: [{name: a, kinds: [crd, secrets], selector: a=b, after: 3d}]
---
protect: {ignoreUnlistable: [secrets, cm, pvc, jobs.batch, Bastion, "*.security.gardener.cloud"]}
pods: {}
shoots: {namespaces: [garden-a], maxAge: 1d}
---
protect: {ignoreUnlistable: ["*"], allowKinds: [Namespace]}
snow: {}
rules: [{use: empty-namespaces}, {name: a, kinds: [cm], namespaces: [a], unused: true, after: 7d}]
---
ttl: {includeResources: []}
---
ttl: {includeResources: [events, pods], excludeResources: []}
---
environments: {namespaces: [a], mode: dry-run}
snow: {namespaces: [b]}
---
pods: {clusters: ["*.*"]}
discover:
  a: {gardener: {namespaces: [garden-a]}}
  b: {gardener: {namespaces: ["garden-*"]}, mode: enforce}
  c: {secrets: {namespace: fleet, selector: a=b}}
"""


@pytest.mark.parametrize("text", POLICIES.split("---"), ids=lambda text: "+".join(yaml.safe_load(text)))
def test_its_roles_are_those_that_policy_rbac_prints(text, tmp_path):
    (tmp_path / "rules.yaml").write_text(CLAIM_RULES)
    custom = [Resource("example.com/v1", kind, f"{kind.lower()}s", verbs=VERBS) for kind in ("Widget", "Gadget")]
    custom.append(Resource("cluster.x-k8s.io/v1", "Cluster", "clusters", verbs=VERBS))
    for mode, narrowed in (("dry-run", {}), ("enforce", {}), ("enforce", {"dependents": False, "restore": False})):
        (file := tmp_path / "deadhead.yaml").write_text(f"mode: {mode}\n{text}")
        least = roles.Needs(Policy.read(file), "default", lambda: Discovery(custom), roles.Options(**narrowed)).grants()
        rbac = narrowed | {"customKinds": [str(resource) for resource in custom]}
        values = {"policy": yaml.safe_load(file.read_text()), "files": {"rules.yaml": CLAIM_RULES}, "rbac": rbac}

        assert grants_in(template(values)) == set(least), (mode, narrowed)
        assert {grant.verb for grant in least if grant.resource == "*"} <= {"list", "watch"}


def test_it_renders_the_same_twice_and_makes_no_secret():
    values = {each: {"enabled": True} for each in ("autoscaling", "serviceMonitor", "prometheusRule", "dashboard")}

    assert template(values) == template(values)
    assert "Secret" not in {kind for kind, _ in rendered(values)}
    assert helm("lint", "--strict", CHART, values=values).returncode == 0


def mounted_policy(objects):
    volumes = objects["Deployment", "deadhead-worker"]["spec"]["template"]["spec"]["volumes"]
    [name] = [volume["configMap"]["name"] for volume in volumes if volume["name"] == "policy"]
    return objects["ConfigMap", name]["data"]["deadhead.yaml"]


def test_a_policy_gains_nothing_from_the_default_one_and_protects_its_own_namespace():
    def policy_in(values):
        return yaml.safe_load(mounted_policy(rendered(values)))

    assert policy_in({})["mode"] == "dry-run"
    own = {"mode": "enforce", "ttl": {}, "budget": {"pods": 2_000_000}}
    added = {"reload": True, "protect": {"namespaces": ["deadhead"]}}
    assert repr(policy_in({"policy": own})) == repr(dict(sorted((own | added).items())))
    for given in (["shop"], ["shop", "deadhead"]):
        protect = policy_in({"policy": own | {"protect": {"namespaces": given, "allowKinds": ["Namespace"]}}})[
            "protect"
        ]
        assert protect == {"namespaces": ["shop", "deadhead"], "allowKinds": ["Namespace"]}


def test_a_policy_given_as_text_stays_as_it_is_and_any_change_rolls_the_pods(tmp_path):
    def render(text, **values):
        (tmp_path / "policy").write_bytes(text.encode())
        objects = rendered(values, f"--set-file=policy={tmp_path / 'policy'}")
        assert mounted_policy(objects) == text
        return [objects["Deployment", f"deadhead-{component}"] for component in ("watcher", "worker", "api")]

    def all_differ(before, after):
        return all(old != new for old, new in zip(before, after, strict=True))

    assert all_differ(render("\ufeff# {{ 1 }} é\r\npods: {}\r\n"), render("ttl: {}"))
    assert all_differ(render("reload: true\npods: {}"), render("reload: true\nttl: {}"))
    assert all_differ(render("ttl: {}", files={"rules.yaml": "a"}), render("ttl: {}", files={"rules.yaml": "b"}))


def kustomized():
    return subprocess.check_output([find_binary("kubectl"), "kustomize", CHART.with_name("kubernetes")], text=True)


def test_every_object_of_deadheads_own_is_kept_and_its_processes_know_their_namespace():
    values = {part: {"enabled": True} for part in ("autoscaling", "serviceMonitor", "prometheusRule", "dashboard")}
    values["ingress"] = {"enabled": True, "host": "deadhead.example.com"}
    values["policy"] = "rules: [{use: finished-jobs, namespaces: [ci]}]"
    folder = CHART.with_name("kubernetes")
    optional = [path.read_text() for path in (folder / "autoscaling.yaml", *folder.glob("rbac/*.yaml"))]

    told = []
    for obj in filter(None, yaml.safe_load_all("\n---\n".join([template(values), kustomized(), *optional]))):
        assert obj["metadata"]["labels"][KEEP] == "true"
        if pod := obj.get("spec", {}).get("template"):
            assert KEEP not in str(pod)
            [container] = pod["spec"]["containers"]
            if {"name": "DEADHEAD_NAMESPACE", "value": "deadhead"} in container["env"]:
                told.append(container["name"])
    assert sorted(told) == ["api", "api", "watcher", "watcher", "worker", "worker"]


def test_an_outside_redis_is_named_by_a_secret_alone():
    objects = rendered({"redis": {"enabled": False, "tlsSecret": "ca"}})

    pods = [each["spec"]["template"]["spec"] for each in objects.values() if "template" in each.get("spec", {})]
    url = {"name": "DEADHEAD_REDIS_URL", "valueFrom": {"secretKeyRef": {"name": "deadhead", "key": "redis-url"}}}
    assert len(pods) == 4 and all(url in each["containers"][0]["env"] for each in pods)
    assert all({"name": "redis-tls", "secret": {"secretName": "ca"}} in each["volumes"] for each in pods)


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"worker": {"replica": 3}}, "replica"),
        ({"files": {"deadhead.yaml": "pods: {}"}}, "deadhead.yaml"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"policy": "pods: ["}, "policy:"),
        ({"policy": {"mode": "enforced", "pods": {}}}, "policy.mode: is enforced"),
        ({"policy": {"protect": {"namespace": ["shop"]}}}, "policy.protect.namespace: is not a key"),
        ({"policy": "clusters: {a: {kubeconfg: a}}", "rbac": {"create": False}}, "policy.clusters.a.kubeconfg"),
        ({"policy": {"rules": [{"use": "finished-jobs", "aproval": True}]}}, "policy.rules.0.aproval"),
        ({"rbac": {"customKinds": ["Certificate"]}}, "customKinds"),
        ({"policy": {"rules": [{"name": "a", "kinds": ["Certificate"]}]}}, "PLURAL.GROUP"),
    ],
)
def test_a_mistake_is_refused_by_name(values, complaint):
    done = helm("template", "deadhead", CHART, values=values)
    assert done.returncode == 1 and complaint in done.stderr


def test_the_kustomize_folder_runs_the_same_pods_with_the_same_rights():
    built = kustomized()
    shipped = yaml.safe_load((CHART.with_name("kubernetes") / "deadhead.yaml").read_text())
    chart = template({"policy": shipped | {"mode": "enforce"}})

    def pods(text):
        found = {}
        for each in (each for each in by_name(text).values() if "template" in each.get("spec", {})):
            pod = each["spec"]["template"]["spec"]
            [container] = pod.pop("containers")
            container = {key: value for key, value in container.items() if key not in ("imagePullPolicy", "args")}
            for init in pod.get("initContainers", ()):
                init.pop("imagePullPolicy", None)
            volumes = [each["name"] for each in pod.pop("volumes", ())]
            settings = {key: value for key, value in pod.items() if value}
            found[container["name"]] = yaml.safe_dump([container, settings, volumes, each["spec"].get("strategy")])
        return {name: spec.replace("@deadhead-redis", "@redis") for name, spec in found.items()}

    assert pods(built) == pods(chart) and len(pods(chart)) == 5
    assert grants_in(built) == grants_in(chart)
