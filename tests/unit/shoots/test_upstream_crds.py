"""The fields that Deadhead reads on the stand-ins exist in Kyma's and Gardener's real CRDs."""

import pytest
import yaml

from deadhead.features.seeds.health import MANAGED_RESOURCE
from deadhead.features.shoots.kyma.runtimes import RUNTIME


@pytest.mark.parametrize(
    ("folder", "resource", "paths"),
    [
        ("kyma", RUNTIME, ["spec.shoot.name", "status.state", "status.conditions"]),
        ("gardener", MANAGED_RESOURCE, ["spec.class", "status.observedGeneration", "status.conditions"]),
    ],
)
def test_upstreams_crds_have_what_we_read_on_the_stand_ins(upstream_data, folder, resource, paths):
    [file] = (upstream_data / folder).glob(f"*{resource.group}_{resource.plural}.yaml")
    spec = yaml.safe_load(file.read_text())["spec"]
    versions = {
        f"{spec['group']}/{version['name']}": version["schema"]["openAPIV3Schema"] for version in spec["versions"]
    }

    assert (spec["names"]["kind"], spec["scope"]) == (resource.kind, "Namespaced")
    for path in paths:
        schema = versions[resource.api_version]
        for field in path.split("."):
            assert field in schema["properties"]
            schema = schema["properties"][field]
