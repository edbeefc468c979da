"""What the source imports is declared, and not merely brought along by another package."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp

OURS = ("deadhead", "producers", "workers")
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def name_of(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")


def test_every_imported_package_is_declared():
    extras = [each for name, listed in PROJECT["optional-dependencies"].items() if name != "dev" for each in listed]
    declared = {name_of(each) for each in PROJECT["dependencies"] + extras}
    graph = grimp.build_graph(*OURS, include_external_packages=True, cache_dir=None)
    imported = {module for module in graph.modules if "." not in module} - {*OURS, *sys.stdlib_module_names}
    providers = packages_distributions()

    assert "celery" in imported
    assert {module for module in imported if declared.isdisjoint(map(name_of, providers[module]))} == set()
