"""Every command, flag, route, metric and policy that the docs show, now or in the last release, is still there."""

import re

import pytest
import yaml

from deadhead.base.reloading import Reloader
from deadhead.fleet.snapshot import follow_policy
from deadhead.monitoring.metrics import exposition
from deadhead.schema.policy import Policy
from producers.api.server import create_app
from producers.api.service import Service
from tests.policies import ROOT, written_to
from tests.release import check_out
from tests.unit.test_command_help import all_commands

# A command starts inline code, a line, a prompt or a stage of a pipeline. It ends at the end of that, or at a comment.
SHOWN_COMMAND = re.compile(r"(?:`|^|^\$ |\| )(deadhead [a-z][^`|#>\n]*)", re.MULTILINE)
SHOWN_FLAG = re.compile(r"(?<=[ \[])--?[a-zA-Z][-a-z]*")
SEARCH_IS_BROKEN = "so few were found that the test's own search must be broken"


@pytest.fixture(params=["now", "0.2"])
def docs_text(request, tmp_path):
    """The README and all pages under docs/ as one text, of this version or of the last release."""
    folder = ROOT
    if request.param != "now":
        folder = tmp_path / "release"
        if not check_out(folder, request.param, ["README.md", "docs"]):
            pytest.skip("unavoidable: the release's commit is not here")
    pages = [folder / "README.md", *sorted((folder / "docs").rglob("*.md"))]
    return "\n".join(page.read_text() for page in pages)


def flags_of(command):
    flags = {"--help"}
    for parameter in command.params:
        flags.update(parameter.opts, parameter.secondary_opts)
    return flags


def test_commands_take_the_flags_that_are_shown(docs_text):
    flags_by_command = {path: flags_of(command) for path, command in all_commands()}
    shown_lines = SHOWN_COMMAND.findall(docs_text)
    assert len(shown_lines) > 100, SEARCH_IS_BROKEN

    for line in shown_lines:
        # A line either starts with a command, or names a whole group of commands, such as `deadhead policy`.
        matching = [
            path for path in flags_by_command if f"{line} ".startswith(f"{path} ") or path.startswith(f"{line} ")
        ]
        assert matching, line
        assert set(SHOWN_FLAG.findall(line)) <= flags_by_command[matching[0]], line


def test_the_routes_that_are_shown_are_served(docs_text, system):
    system.policy()
    shown = set(re.findall(r"`(?:GET |POST )?(/v1/[^`?]+)`", docs_text))
    assert len(shown) > 15, SEARCH_IS_BROKEN

    app = create_app(Service(follow_policy(), system.ledger, Reloader(lambda _: None)))

    assert shown <= app.openapi()["paths"].keys()


def test_the_metrics_that_are_shown_are_served(docs_text, system):
    shown = set(re.findall(r"`(deadhead_[a-z_]+)`", docs_text))
    assert len(shown) > 15, SEARCH_IS_BROKEN

    metrics_page = exposition(system.ledger, Policy()).decode()

    assert shown <= set(re.findall(r"^# TYPE (\w+)", metrics_page, re.MULTILINE))


def test_the_policies_that_are_shown_can_be_loaded(docs_text, tmp_path):
    yaml_blocks = re.findall(r"^```yaml\n(.*?)^```", docs_text, re.MULTILINE | re.DOTALL)
    # The other YAML blocks, such as Helm values, have none of a policy's top-level keys.
    shown = [block for block in yaml_blocks if yaml.safe_load(block).keys() & Policy.model_fields.keys()]
    assert len(shown) > 10, SEARCH_IS_BROKEN

    for block in shown:
        written_to(tmp_path, block)  # This loads the policy, and raises if it is invalid.
