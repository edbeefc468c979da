"""The commands explain themselves in `--help`, and agree on their short flags."""

import typer.main

from producers.cli import commands
from producers.cli.app import HELP_SECTIONS, app
from producers.plugins import import_submodules


def all_commands(command=None, path="deadhead"):
    import_submodules(commands)
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from all_commands(inner, f"{path} {name}")


def test_every_command_has_help_with_an_example():
    for path, command in all_commands():
        assert command.help and f"Example: {path}" in command.epilog.replace("\n", " ").replace("| ", "Example: "), path


def test_the_help_lists_each_command_under_one_task():
    assert sorted(sum(HELP_SECTIONS.values(), ())) == sorted(typer.main.get_command(app).commands)


def test_a_short_flag_means_the_same_everywhere():
    pairs = {tuple(sorted(each.opts, key=len)) for _, command in all_commands() for each in command.params}
    shorts = [pair[0] for pair in pairs if len(pair) == 2]
    assert len(shorts) == len(set(shorts)), pairs
