import json
import re
from pathlib import Path

import pytest
import yaml

from deadhead.sandbox.admin import EVICTED, in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import install_garden, plant_shoot
from deadhead.schema.policy import load_policy
from tests.harness import deadhead
from tests.policies import PAGES, policies


@pytest.fixture(scope="module")
def littered(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("littered"), audit=True) as plane:
        install_garden(plane.admin)
        project, marks = plane.admin.namespace("garden-dev"), {"janitor/expires": "2020-01-01"}
        in_parallel(lambda n: plane.admin.pod(project, f"p{n}", EVICTED, annotations=marks), range(50))
        in_parallel(lambda n: plant_shoot(plane.admin, project, f"s{n}"), range(50))
        yield plane


@pytest.mark.parametrize("text", list(policies()))
def test_a_pasted_example_prints_a_plan_and_writes_nothing(text, littered, redis_server, tmp_path):
    (tmp_path / "deadhead.yaml").write_text(text)
    kubeconfig = json.loads(littered.kubeconfig.read_text())
    for access in yaml.safe_load(text).get("clusters", {}).values():
        kubeconfig["contexts"].append(kubeconfig["contexts"][0] | {"name": access.get("context", str(id(access)))})
        if "kubeconfig" in access:
            assert not Path(access["kubeconfig"]).is_absolute()
            (tmp_path / access["kubeconfig"]).write_text(json.dumps(kubeconfig))
    if rules := yaml.safe_load(text).get("ttl", {}).get("rulesFile"):
        (tmp_path / rules).write_text("rules: [{id: all, resources: ['*'], jmespath: metadata, ttl: 1s}]")
    policy = load_policy(tmp_path / "deadhead.yaml")
    env = {"KUBECONFIG": str(littered.kubeconfig), "DEADHEAD_REDIS_URL": redis_server.url}

    command = deadhead("run", "-o", "json", env=env, cwd=tmp_path)

    assert not policy.enforcing and command.status != 2 and not littered.writes()
    doomed = {each["name"] for each in command.json["results"] if each["outcome"] == "would-delete"}
    covers_pods = policy.clusters_of("pods") or (policy.ttl and policy.ttl.covers_resource("pods"))
    assert doomed == {f"p{number}" for number in range(50) if covers_pods}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
