"""Every policy that the docs show or the project ships is safe to paste: it runs, and it writes nothing."""

import json
from pathlib import Path

import pytest
import yaml

from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden, plant_shoot
from tests.harness import deadhead
from tests.policies import policies, written_to

BAD_INPUT = 2
POD_NAMES = [f"p{number}" for number in range(50)]
SHOOT_NAMES = [f"s{number}" for number in range(50)]


@pytest.fixture(scope="module")
def littered_plane(tmp_path_factory):
    """A cluster with new shoots, and with pods that are both evicted and expired."""
    with ControlPlane(tmp_path_factory.mktemp("littered"), audit=True) as plane:
        install_garden(plane.admin)
        project = plane.admin.namespace("garden-dev")
        expired = {"janitor/expires": "2020-01-01"}
        in_parallel(lambda name: plane.admin.pod(project, name, EVICTED, annotations=expired), POD_NAMES)
        in_parallel(lambda name: plant_shoot(plane.admin, project, name), SHOOT_NAMES)
        yield plane


def write_kubeconfigs(policy_text, plane, folder):
    """Write each kubeconfig that the policy names, so that all of the policy's clusters lead to `plane`."""
    kubeconfig = json.loads(plane.kubeconfig.read_text())
    [sandbox_context] = kubeconfig["contexts"]
    for cluster_name, access in yaml.safe_load(policy_text).get("clusters", {}).items():
        context_name = access.get("context", f"unused-by-{cluster_name}")
        kubeconfig["contexts"].append(sandbox_context | {"name": context_name})
        if "kubeconfig" in access:
            assert not Path(access["kubeconfig"]).is_absolute(), "the test would write outside its own folder"
            (folder / access["kubeconfig"]).write_text(json.dumps(kubeconfig))


@pytest.mark.parametrize("text", list(policies()))
def test_a_pasted_example_prints_a_plan_and_writes_nothing(text, littered_plane, redis_server, tmp_path):
    write_kubeconfigs(text, littered_plane, tmp_path)
    policy = written_to(tmp_path, text)
    if policy.ttl and (rules_file := yaml.safe_load(text)["ttl"].get("rulesFile")):
        (tmp_path / rules_file).write_text("rules: [{id: pods, resources: [pods], jmespath: metadata, ttl: 1s}]")
    env = {"KUBECONFIG": str(littered_plane.kubeconfig), "DEADHEAD_REDIS_URL": redis_server.url}

    command = deadhead("run", "-o", "json", env=env, cwd=tmp_path)

    assert not policy.enforcing
    assert command.status != BAD_INPUT
    assert not littered_plane.writes()
    planned = {result["name"] for result in command.json["results"] if result["outcome"] == "would-delete"}
    collects_pods = any(policy.covers("pods", cluster) for cluster in policy.named_clusters)
    covers_pods = collects_pods or (policy.ttl and policy.ttl.covers_resource("pods"))
    assert planned == (set(POD_NAMES) if covers_pods else set())
