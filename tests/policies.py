"""Finds the policies that the project documents or ships."""

import re
from pathlib import Path

import pytest
import yaml

from deadhead.schema.policy import Policy, load_policy
from deadhead.schema.policy.rules import built_in_rules

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def policies():
    """Yield the text of each policy in the docs and under compose/, as a parameter for pytest."""
    for page in PAGES:
        for number, block in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)):
            is_a_policy = yaml.safe_load(block).keys() & Policy.model_fields.keys()
            if is_a_policy:
                yield pytest.param(block, id=f"{page.relative_to(ROOT)}-{number}")
    for shipped in sorted((ROOT / "compose").rglob("deadhead.yaml")):
        yield pytest.param(shipped.read_text(), id=str(shipped.relative_to(ROOT)))


def policies_and_built_in_rules():
    """List those policies, and one more that uses every built-in rule."""
    rules = [{"use": name} for name in built_in_rules()]
    return [*policies(), pytest.param(yaml.safe_dump({"rules": rules}), id="built-in")]


def written_to(folder, text):
    """Write a policy and the rule file and the teams' folder that it names, and load it."""
    (folder / "deadhead.yaml").write_text(text)
    if rules_file := yaml.safe_load(text).get("ttl", {}).get("rulesFile"):
        (folder / rules_file).write_text("rules: [{id: all, resources: ['*'], jmespath: metadata, ttl: 1s}]")
    if rules_folder := yaml.safe_load(text).get("owners", {}).get("rulesFolder"):
        (folder / rules_folder).mkdir(exist_ok=True)
    return load_policy(folder / "deadhead.yaml")
