"""`keepNewest`, `deadhead scan` and `deadhead policy test` on releases that the real helm has installed."""

import json

from deadhead.base.processes import wait_for
from deadhead.kube.objects import NAMESPACE, SECRET
from tests.commands import in_process
from tests.helm import config_map, hook, wait_for_the_next_second


def test_a_new_release_has_the_oldest_of_its_chart_uninstalled(system, helm, rule):
    helm("install", "other", helm.chart(config_map(), name="other"))
    helm.deploy("redeployed")
    helm.deploy("oldest")
    wait_for_the_next_second()
    helm.deploy("redeployed")
    system.serve(rules=[rule(keepNewest=2, groupBy="object.chart")])
    watcher = system.watcher()
    watcher.wait_until(lambda: not watcher.watcher.readiness())
    system.rest()
    assert len(helm.releases()) == 3

    helm.deploy("newest")

    wait_for(lambda: "oldest" not in helm.releases(), "the oldest release to go")
    system.rest()
    assert sorted(helm.releases()) == ["newest", "other", "redeployed"]


def test_a_scan_lists_each_release_as_kept_and_shows_no_values(plane, namespace, helm):
    helm.deploy("shop")
    helm.deploy("shop", flags=["--set", "password=hunter2"])
    helm.deploy("blog", driver="configmap")
    env = {"KUBECONFIG": str(plane.kubeconfig)}

    command = in_process("scan", "-n", namespace, "-o", "json", env=env)

    releases = {result["name"]: result for result in command.json["results"] if result["kind"] == "Release"}
    assert {name: result["outcome"] for name, result in releases.items()} == {"shop": "kept", "blog": "kept"}
    assert releases["shop"]["reason"].startswith("chart app-1.0.0, status deployed, last deployed at 2")
    assert releases["shop"]["reason"].endswith(" as revision 2")
    assert releases["blog"]["reason"].startswith("chart app-1.0.0, ")
    assert "hunter2" not in command.stdout
    assert f"Release {namespace}/shop" in in_process("scan", "-n", namespace, env=env).stdout


def test_policy_test_judges_releases_by_their_records(admin, namespace, helm, rule, tmp_path):
    helm.deploy("plain")
    helm.deploy("spared")
    wait_for_the_next_second()
    helm.deploy("hooked", config_map(), hook(config_map("hook"), "pre-delete"))
    manifests = [*admin.cluster.list(SECRET, namespace), admin.cluster.get(NAMESPACE, None, namespace)]

    def judged(entry):
        policy_file = tmp_path / "policy.yaml"
        policy_file.write_text(json.dumps({"rules": [entry]}))
        arguments = ("policy", "test", "-", "--policy", policy_file, "-o", "json")
        return {
            result["name"]: result
            for result in in_process(*arguments, stdin=json.dumps(manifests).encode()).json["results"]
        }

    results = judged(rule(when="object.chart == 'app' && object.metadata.name != 'spared'"))
    assert [results[name]["outcome"] for name in ("plain", "hooked", "spared")] == ["would-delete", "blocked", "kept"]
    assert results["spared"]["reason"] == "rule r does not match: `when` is false"

    previews = rule(kinds=["Namespace"], allowKinds=["Namespace"], idle=True, uninstall=True)
    assert judged(previews)[namespace]["outcome"] == "blocked"
    result = judged(previews | {"hooks": "skip"})[namespace]
    assert result["outcome"] == "would-delete"
    assert "revision 1 of the Helm release hooked" in result["reason"]
