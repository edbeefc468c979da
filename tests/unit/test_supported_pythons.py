"""The package and the docs agree on which Pythons can install the CEL library, which comes only as wheels."""

import tomllib
from pathlib import Path

from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]


def test_pip_refuses_the_pythons_that_the_docs_rule_out():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    versions = [f"3.{minor}" for minor in range(8, 30)]
    oldest, *_, newest = SpecifierSet(project["requires-python"]).filter(versions)
    guide = (ROOT / "README.md").read_text()

    assert f"Python {oldest} to {newest}" in guide
    assert "Alpine" in guide
