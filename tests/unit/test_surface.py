"""What a release offers must keep working. Lines may be added to surface.txt, and never removed.

`python -m tests.unit.test_surface > tests/surface.txt` writes it anew.
"""

import inspect
from enum import Enum
from pathlib import Path

import typer.main
from pydantic import BaseModel

import deadhead
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy
from producers.api.server import create_app
from producers.api.service import Service
from producers.cli import commands
from producers.cli.app import TASKS, app
from producers.plugins import modules_of
from workers.chains import CHAINS
from workers.engine.chain import Chains

SNAPSHOT = Path(__file__).parents[1] / "surface.txt"


def all_commands(command=None, path="deadhead"):
    modules_of(commands)
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from all_commands(inner, f"{path} {name}")


def keys(model, prefix):
    schema = model.model_json_schema()

    def walk(node, path):
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        for name, inner in node.get("properties", {}).items():
            yield f"{path}.{name}"
            yield from walk(inner, f"{path}.{name}")
        for inner in (
            *node.get("anyOf", ()),
            *node.get("oneOf", ()),
            node.get("items"),
            node.get("additionalProperties"),
        ):
            if isinstance(inner, dict):
                yield from walk(inner, path)

    return walk(schema, prefix)


def python_names():
    for name in deadhead.__all__:
        offered = getattr(deadhead, name)
        yield f"python {name}"
        if issubclass(offered, Enum):
            yield from (f"python {name}.{member.name} = {member.value}" for member in offered)
        elif issubclass(offered, BaseModel):
            yield from (f"python {name}.{field}" for field in offered.model_fields)
        elif not issubclass(offered, Exception):
            for method, function in vars(offered).items():
                if inspect.isfunction(function) and (method[0] != "_" or (name, method) == ("Client", "__init__")):
                    yield f"python {name}.{method}({', '.join(list(inspect.signature(function).parameters)[1:])})"


def surface():
    steps = Chains(CHAINS).steps
    lines = [*python_names(), *keys(Policy, "policy"), *keys(Event, "event"), *(f"step {name}" for name in steps)]
    for path, command in [*all_commands(), ("deadhead", typer.main.get_command(app))]:
        lines += [path, *(f"{path} {' '.join(each.opts)}" for each in command.params)]
    for name, action in ACTIONS.items():
        lines += [f"action {name}", *keys(action.params, f"action {name} params")]
    routes = create_app(Service(None, None, None)).openapi()["paths"]
    return sorted({*lines, *(f"http {method.upper()} {path}" for path in routes for method in routes[path])})


def test_the_public_surface_is_as_recorded():
    assert surface() == SNAPSHOT.read_text().splitlines()


def test_every_command_has_help_with_an_example():
    for path, command in all_commands():
        assert command.help and f"Example: {path}" in command.epilog.replace("\n", " ").replace("| ", "Example: "), path


def test_the_help_lists_each_command_under_one_task():
    assert sorted(" ".join(TASKS.values()).split()) == sorted(typer.main.get_command(app).commands)


def test_a_short_flag_means_the_same_everywhere():
    pairs = {tuple(sorted(each.opts, key=len)) for _, command in all_commands() for each in command.params}
    shorts = [pair[0] for pair in pairs if len(pair) == 2]
    assert len(shorts) == len(set(shorts)), pairs


if __name__ == "__main__":
    print("\n".join(surface()))
