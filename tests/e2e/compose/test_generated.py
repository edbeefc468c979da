"""The generated files are up to date, and the kustomize folder still applies over an earlier release."""

import pytest
import yaml

from compose.generator.chart_data import chart_data
from compose.generator.examples import OTHER_CLUSTER, THIS_CLUSTER
from compose.generator.files import KUSTOMIZE
from compose.generator.kustomize import kustomize_folder
from compose.generator.role_files import role_files
from deadhead.sandbox.control_plane import ControlPlane
from tests.e2e.compose.charts import grants_in, template
from tests.e2e.compose.deploying import kubectl
from tests.release import check_out


def test_the_committed_files_are_those_that_are_generated():
    for path, text in (chart_data() | kustomize_folder()).items():
        assert path.read_text() == text, f"{path.name} is out of date: run `make generate`"


def test_the_kustomize_folder_has_no_other_files():
    present = {path for path in KUSTOMIZE.rglob("*") if path.is_file()}
    # The chart has no Namespace, and the policy is the user's.
    not_generated = {KUSTOMIZE / "namespace.yaml", KUSTOMIZE / "deadhead.yaml"}
    assert present == {*kustomize_folder(), *not_generated}


def rights_anywhere(text):
    """Return the roles' grants without their namespaces and names, since a role file's user repeats its bindings."""
    rights = {grant._replace(namespace="", name="") for grant in grants_in(text)}
    return {right for right in rights if rights.isdisjoint(right.broader())}


@pytest.mark.parametrize("name", role_files())
def test_a_role_file_grants_what_the_chart_does_for_its_section(name):
    described = role_files()[name]
    policy = {"mode": "enforce", "clusters": {THIS_CLUSTER: {}, OTHER_CLUSTER: {}}} | described.policy
    chart = template({"policy": policy, "rbac": {"rules": list(described.example_rules)}})
    needed_files = ["base", name]
    if name == "seeds":
        needed_files.append("pods")  # The rights on a member's pods are in that file.
    folder = "---\n".join((KUSTOMIZE / "rbac" / f"{file}.yaml").read_text() for file in needed_files)

    assert rights_anywhere(folder) == rights_anywhere(chart)


def apply_everything(plane, folder):
    """Apply the kustomization and the optional files, and return the objects as the server has them."""
    kubectl(plane, "apply", "-k", folder)
    optional = ["-f", folder / "rbac", "-f", folder / "autoscaling.yaml"]
    kubectl(plane, "apply", *optional)
    listed = [kubectl(plane, "get", "-o", "yaml", *source) for source in (["-k", folder], optional)]
    # The policy's ConfigMap is left out, because its name changes with its content.
    objects = [obj for text in listed for obj in yaml.safe_load(text)["items"]]
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects if obj["kind"] != "ConfigMap"}


def test_the_kustomize_folder_applies_over_release_0_2_and_leaves_redis_running(tmp_path):
    if not check_out(tmp_path / "release", "0.2", ["compose/kubernetes"]):
        pytest.skip("unavoidable: the release's commit is not here")

    with ControlPlane(tmp_path / "plane") as plane:
        # The role files have their bindings in these namespaces.
        for namespace in ("garden-dev", "kcp-system", "snow"):
            plane.admin.namespace(namespace)
        before = apply_everything(plane, tmp_path / "release/compose/kubernetes")
        after = apply_everything(plane, KUSTOMIZE)

    for identity, earlier in before.items():
        assert after[identity]["metadata"]["uid"] == earlier["metadata"]["uid"], identity
        assert after[identity].get("spec", {}).get("selector") == earlier.get("spec", {}).get("selector"), identity
    # Any change to its spec would restart Redis.
    assert after["StatefulSet", "redis"]["spec"] == before["StatefulSet", "redis"]["spec"]
