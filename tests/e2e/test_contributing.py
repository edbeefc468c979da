"""Specifies that the examples in CONTRIBUTING.md work as they stand, in a copy of the source."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.policies import ROOT

CODE_BLOCKS = re.findall(r"^```python\n(.*?)^```", (ROOT / "CONTRIBUTING.md").read_text(), re.MULTILINE | re.DOTALL)
IMPORTS_OF_THE_EXAMPLE_TEST = "from deadhead.sandbox.admin import EVICTED\nfrom tests.harness import outcomes\n\n\n"


def block_that_starts_with(text):
    [block] = [block for block in CODE_BLOCKS if block.startswith(text)]
    return block


def run_python(source, *arguments):
    """Run Python on the copy of the source, and return what it has printed."""
    env = os.environ | {"PYTHONPATH": str(source)}
    process = subprocess.run([sys.executable, *arguments], cwd=source, env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-8000:] + process.stderr
    return process.stdout


def register_the_section(source):
    policy = source / "deadhead/schema/policy/__init__.py"
    _comment, _, field = block_that_starts_with("# A field of Policy").partition("\n")
    text = policy.read_text()
    text = text.replace("    retries:", textwrap.indent(field, "    ") + "    retries:", 1)
    following_import = "from deadhead.schema.policy.notify import"
    text = text.replace(following_import, f"from deadhead.schema.policy.leases import Leases\n{following_import}", 1)
    policy.write_text(text)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the source, to which the feature has been added by the guide's steps."""
    source = tmp_path_factory.mktemp("source")
    for folder in ("deadhead", "producers", "workers", "compose", "tests"):
        shutil.copytree(ROOT / folder, source / folder)
    shutil.copy(ROOT / "pyproject.toml", source)

    # A block that is a whole file has that file's path in its first line.
    for block in CODE_BLOCKS:
        first_line, _, code = block.partition("\n")
        if first_line.endswith(".py"):
            path = source / first_line.removeprefix("# ")
            path.parent.mkdir(exist_ok=True)
            path.write_text(code)
    register_the_section(source)
    run_python(source, "-m", "compose.generator")
    return source


def test_the_feature_passes_the_linters(source):
    # With the cache that `make lint` leaves, mypy checks again only what the feature affects.
    if (ROOT / ".mypy_cache").is_dir():
        shutil.copytree(ROOT / ".mypy_cache", source / ".mypy_cache")

    run_python(source, "-m", "ruff", "check", "deadhead", "workers", "tests/samples")
    run_python(source, "-m", "ruff", "format", "--check", "deadhead", "workers", "tests/samples")
    run_python(source, "-m", "mypy")


def test_the_feature_and_the_example_test_pass(source):
    example_test = block_that_starts_with("def test_")
    (source / "tests/chains/test_example.py").write_text(IMPORTS_OF_THE_EXAMPLE_TEST + example_test)
    files = ["test_example.py", "test_registries.py", "test_contract.py"]
    paths = [*(f"tests/chains/{name}" for name in files), "tests/e2e/test_each_chain.py"]
    selection = "StaleLeases or leases.collect or test_example or test_registries"

    output = run_python(source, "-m", "pytest", "-v", *paths, "-k", selection)

    assert "test_an_evicted_pod_is_deleted PASSED" in output
    assert "test_a_pause_holds_every_write_until_it_is_lifted[StaleLeases] PASSED" in output
    assert "[leases.collect] PASSED" in output
