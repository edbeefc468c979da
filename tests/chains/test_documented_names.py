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


@pytest.fixture(params=["now", "0.2"])
def manual(request, tmp_path):
    folder = ROOT if request.param == "now" else tmp_path / "release"
    if folder != ROOT and not check_out(folder, request.param, ["README.md", "docs"]):
        pytest.skip("unavoidable: the release's commit is not here")
    return "\n".join(page.read_text() for page in [folder / "README.md", *sorted((folder / "docs").glob("*.md"))])


def test_commands_take_the_flags_that_are_shown(manual):
    flags = {
        path: {"--help", *(flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts)}
        for path, command in all_commands()
    }
    shown = re.findall(r"(?:`|^|^\$ |\| )(deadhead [a-z][^`|#>\n]*)", manual, re.M)

    assert len(shown) > 100
    for line in shown:
        # A line may also name a whole group of commands.
        meant = [path for path in flags if f"{line} ".startswith(f"{path} ") or path.startswith(f"{line} ")]
        assert meant and set(re.findall(r"(?<=[ \[])--?[a-zA-Z][-a-z]*", line)) <= flags[meant[0]], line


def test_routes_and_metrics_are_served(manual, system):
    system.policy()
    app = create_app(Service(follow_policy(), system.ledger, Reloader(lambda _: None)))
    routes = set(re.findall(r"`(?:GET |POST )?(/v1/[^`?]+)`", manual))
    metrics = set(re.findall(r"`(deadhead_[a-z_]+)`", manual))

    assert len(routes) > 15 and routes <= app.openapi()["paths"].keys()
    served = set(re.findall(r"^# TYPE (\w+)", exposition(system.ledger, Policy()).decode(), re.M))
    assert len(metrics) > 15 and metrics <= served


def test_policies_are_read(manual, tmp_path):
    blocks = re.findall(r"^```yaml\n(.*?)^```", manual, re.M | re.S)
    shown = [block for block in blocks if yaml.safe_load(block).keys() & Policy.model_fields.keys()]

    assert len([written_to(tmp_path, block) for block in shown]) > 10
