"""Specifies what it takes to add a feature: three files and one registration, from which everything else follows.

The tests add a tiny feature to a copy of the source. Its section is `lamps` and its folder is `lighting`, so that they
notice if one name is used for the other.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from deadhead.operations.roles import FINGERPRINT, Grant
from tests.e2e.compose.charts import grants_in, helm

ROOT = Path(__file__).parents[2]
POLICY = "deadhead/schema/policy/__init__.py"
SECTION = "deadhead/schema/policy/lamps.py"
FEATURE = "deadhead/features/lighting/__init__.py"
CHAIN = "workers/chains/lighting.py"
FIELD = "    lamps: Lamps | None = None\n"
"""The registration: the feature's field in `Policy`."""

NEW_FILES = {
    SECTION: """
from deadhead.schema.fields import Clusters, Namespaces
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.registration import FeatureSection

class Lamps(FeatureSection):
    feature_name = "lighting"
    actions = {"lamp.dim": Action(kind="Lamp")}

    clusters: Clusters = ["default"]
    namespaces: Namespaces = ["hall"]
""",
    FEATURE: """
from deadhead.base.patterns import namespaces_to_list
from deadhead.features.contract import Feature, Permission
from deadhead.kube.objects import Resource

LAMP = Resource("example.com/v1", "Lamp", "lamps")

def permissions(view):
    return [Permission(LAMP, ("get", "patch"), place) for place in namespaces_to_list(view.policy.lamps.namespaces)]

FEATURE = Feature("lamps", permissions)
""",
    CHAIN: """
from deadhead.schema.fields import StepData
from workers.engine.chain import Chain
from workers.engine.endings import Done
from workers.engine.step import step

@step("lamp.turn-down", StepData)
def turn_down(ctx):
    return Done()

DIM = Chain("lamp.dim", turn_down)
""",
}

PRINT_REGISTRIES = """
import json
from deadhead.features import FEATURES
from deadhead.schema.events import Event
from workers.chains import CHAINS
from workers.engine.chain import Chains

print(json.dumps({
    "section": Event(action="lamp.dim", cluster="default").spec.section,
    "features": [feature.section for feature in FEATURES],
    "chains": [chain.action for chain in CHAINS],
    "steps": list(Chains(CHAINS).steps),
}))
"""


@pytest.fixture
def source(tmp_path):
    """Copy the source, write the feature's three files, and register it."""
    for folder in ("deadhead", "producers", "workers", "compose"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for path, text in NEW_FILES.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(text)
    edit(tmp_path / POLICY, "\nDEFAULT_FILE =", "from deadhead.schema.policy.lamps import Lamps\n\nDEFAULT_FILE =")
    edit(tmp_path / POLICY, "    retries:", f"{FIELD}    retries:")
    return tmp_path


def edit(path, old, new):
    """Replace the one occurrence of `old` in the file."""
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))


def run_python(source, *arguments):
    """Run Python on the copy of the source."""
    env = os.environ | {"PYTHONPATH": str(source)}
    return subprocess.run([sys.executable, *arguments], cwd=source, env=env, capture_output=True, text=True)


def output_of(process):
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_new_action_feature_chain_and_step_are_known(source):
    known = json.loads(output_of(run_python(source, "-c", PRINT_REGISTRIES)))

    assert known["section"] == "lamps"
    assert known["features"][-2:] == ["ttl", "lamps"], "features come in the order of the policy's fields"
    assert "lamp.dim" in known["chains"]
    assert "lamp.turn-down" in known["steps"]


def test_the_command_the_chart_and_the_kustomize_folder_grant_the_new_rights(source):
    output_of(run_python(source, "-m", "compose.generator"))

    for policy, namespace, verbs in (
        ({"mode": "dry-run", "lamps": {}}, "hall", ["get"]),
        ({"mode": "enforce", "lamps": {"namespaces": ["attic"]}}, "attic", ["get", "patch"]),
    ):
        (source / "deadhead.yaml").write_text(json.dumps(policy))
        printed = output_of(run_python(source, "-m", "producers", "policy", "rbac"))
        rendered = output_of(helm("template", "deadhead", source / "compose/chart", values={"policy": policy}))
        expected = {FINGERPRINT, *(Grant(namespace, "example.com", "lamps", "", verb) for verb in verbs)}
        assert grants_in(printed) == grants_in(rendered) == expected

    role_file = (source / "compose/kubernetes/rbac/lamps.yaml").read_text()
    assert grants_in(role_file) == {Grant("", "example.com", "lamps", "", verb) for verb in ("get", "patch")}


@pytest.mark.parametrize(
    ("path", "old", "new", "complaint"),
    [
        (POLICY, FIELD, "", "deadhead/features/lighting/ is not registered: add its section to Policy"),
        (POLICY, "    lamps:", "    desk_lamps:", "Policy.desk_lamps: spell the field as its YAML key, deskLamps"),
        (SECTION, 'feature_name = "lighting"', "", "Policy.lamps: the class Lamps must declare `feature_name`"),
        (SECTION, '{"lamp.dim": Action(kind="Lamp")}', "{}", "the class Lamps must declare `actions`"),
        (SECTION, 'clusters: Clusters = ["default"]', "", "needs a field `cluster` or `clusters`"),
        (SECTION, "lamp.dim", "pods.collect", "the action pods.collect is declared twice, first by Policy.pods"),
        (FEATURE, "FEATURE =", "LIGHTING =", f'{FEATURE} must define FEATURE = Feature("lamps", ...)'),
        (FEATURE, 'Feature("lamps"', 'Feature("pods"', f'{FEATURE} must define FEATURE = Feature("lamps", ...)'),
        (CHAIN, 'DIM = Chain("lamp.dim", turn_down)', "", f'define Chain("lamp.dim", ...) in {CHAIN}'),
        (CHAIN, 'Chain("lamp.dim"', 'Chain("lamp.dip"', "no action is named lamp.dip: declare it in `actions`"),
        (CHAIN, 'Chain("lamp.dim"', 'Chain("pods.collect"', "the action pods.collect has two chains"),
    ],
)
def test_a_missing_or_wrong_piece_is_named_at_import(source, path, old, new, complaint):
    edit(source / path, old, new)

    failed = run_python(source, "-c", "import workers.chains")

    assert failed.returncode == 1
    assert complaint in failed.stderr.splitlines()[-1]


def test_a_missing_folder_is_named_at_import(source):
    (source / FEATURE).unlink()

    failed = run_python(source, "-c", "import deadhead.features")

    assert f"Policy.lamps names the feature lighting, but {FEATURE} is missing" in failed.stderr
