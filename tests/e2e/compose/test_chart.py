"""What the chart renders. test_kubernetes.py installs it."""

import subprocess

import pytest
import yaml

from deadhead.base.binaries import find_binary
from deadhead.kube.well_known import RESOURCES
from deadhead.operations import roles
from deadhead.schema.policy import Policy
from deadhead.schema.policy.rules import built_in_rules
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
pods: {clusters: ["*.*"]}
discover:
  a: {gardener: {namespaces: [garden-a]}}
  b: {gardener: {namespaces: ["garden-*"]}, mode: enforce}
  c: {secrets: {namespace: fleet, selector: a=b}}
"""


@pytest.mark.parametrize("text", POLICIES.split("---"), ids=lambda text: "+".join(yaml.safe_load(text)))
def test_its_roles_are_those_that_policy_rbac_prints(text, tmp_path):
    (tmp_path / "rules.yaml").write_text(CLAIM_RULES)
    for mode, more in (("dry-run", True), ("enforce", False), ("enforce", True)):
        (file := tmp_path / "deadhead.yaml").write_text(f"mode: {mode}\n{text}")
        extras = {"dependents": more, "restore": more}
        least = roles.Needs(Policy.read(file), "default", pytest.fail).grants(**extras)

        values = {"policy": yaml.safe_load(file.read_text()), "files": {"rules.yaml": CLAIM_RULES}, "rbac": extras}

        assert grants_in(template(values)) == set(least), (mode, more)


def test_it_knows_the_kinds_that_deadhead_does():
    known = yaml.safe_load((CHART / "files/kinds.yaml").read_text())

    assert [(each["group"], each["plural"], each["names"], "clusterScoped" in each) for each in known["kinds"]] == [
        (each.group, each.plural, [each.kind.lower(), *each.aliases], not each.namespaced) for each in RESOURCES
    ]
    assert known["builtInRules"] == {
        name: {key: rule[key] for key in ("kinds", "empty") if key in rule} for name, rule in built_in_rules().items()
    }


def test_it_renders_the_same_twice_and_makes_no_secret():
    values = {each: {"enabled": True} for each in ("autoscaling", "serviceMonitor", "prometheusRule", "dashboard")}

    assert template(values) == template(values)
    assert "Secret" not in {kind for kind, _ in rendered(values)}
    assert helm("lint", "--strict", CHART, values=values).returncode == 0


def test_a_policy_gains_nothing_from_the_default_one():
    def policy_in(values):
        return yaml.safe_load(rendered(values)["ConfigMap", "deadhead-policy"]["data"]["deadhead.yaml"])

    assert policy_in({})["mode"] == "dry-run"
    own = {"mode": "enforce", "ttl": {}, "budget": {"pods": 2_000_000}}
    assert repr(policy_in({"policy": own})) == repr(dict(sorted((own | {"reload": True}).items())))


def test_a_policy_given_as_text_stays_as_it_is_and_restarts_pods_unless_it_reloads(tmp_path):
    def render(text):
        (tmp_path / "policy").write_bytes(text.encode())
        objects = rendered({}, f"--set-file=policy={tmp_path / 'policy'}")
        assert objects["ConfigMap", "deadhead-policy"]["data"]["deadhead.yaml"] == text
        return objects["Deployment", "deadhead-worker"]

    assert render("\ufeff# {{ 1 }} é\r\npods: {}\r\n") != render("ttl: {}")
    assert render("reload: true\npods: {}") == render("reload: true\nttl: {}")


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
        ({"policy": {"rules": [{"name": "a", "kinds": ["Certificate"]}]}}, "PLURAL.GROUP"),
    ],
)
def test_a_mistake_is_refused_by_name(values, complaint):
    done = helm("template", "deadhead", CHART, values=values)
    assert done.returncode == 1 and complaint in done.stderr


def test_the_kustomize_folder_runs_the_same_pods_with_the_same_rights():
    built = subprocess.check_output([find_binary("kubectl"), "kustomize", CHART.with_name("kubernetes")], text=True)
    shipped = yaml.safe_load((CHART.with_name("kubernetes") / "deadhead.yaml").read_text())
    chart = template({"policy": shipped | {"mode": "enforce"}})

    def pods(text):
        found = {}
        for each in (each for each in by_name(text).values() if "template" in each.get("spec", {})):
            pod = each["spec"]["template"]["spec"]
            [container] = pod.pop("containers")
            container = {key: value for key, value in container.items() if key not in ("imagePullPolicy", "args")}
            volumes = [each["name"] for each in pod.pop("volumes", ())]
            settings = {key: value for key, value in pod.items() if value}
            found[container["name"]] = yaml.safe_dump([container, settings, volumes, each["spec"].get("strategy")])
        return {name: spec.replace("@deadhead-redis", "@redis") for name, spec in found.items()}

    assert pods(built) == pods(chart) and len(pods(chart)) == 5
    assert grants_in(built) == grants_in(chart)
