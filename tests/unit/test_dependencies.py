"""What the source imports is declared, and not merely brought along by another package."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp

OWN_PACKAGES = ("deadhead", "producers", "workers")
PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


def distribution_name(requirement):
    """Return the normalised name in a requirement: `celery` for `Celery[redis]>=5`."""
    return re.match(r"[\w-]+", requirement).group().lower().replace("_", "-")


def declared_distributions():
    """Return what a user can install with Deadhead. The `dev` extra is only for the tests, so it does not count."""
    requirements = list(PROJECT["dependencies"])
    for extra, extra_requirements in PROJECT["optional-dependencies"].items():
        if extra != "dev":
            requirements += extra_requirements
    return {distribution_name(requirement) for requirement in requirements}


def imported_third_party_packages():
    graph = grimp.build_graph(*OWN_PACKAGES, include_external_packages=True, cache_dir=None)
    top_level = {module for module in graph.modules if "." not in module}
    return top_level - {*OWN_PACKAGES, *sys.stdlib_module_names}


def test_every_imported_package_is_declared():
    declared = declared_distributions()
    imported = imported_third_party_packages()
    assert "celery" in imported, "the search for imports works"

    providers = packages_distributions()
    undeclared = {package for package in imported if declared.isdisjoint(map(distribution_name, providers[package]))}

    assert undeclared == set()
