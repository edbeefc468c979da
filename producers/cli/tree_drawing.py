"""A resource tree for the terminal and for Mermaid. In both, what came from a cluster is only ever text."""

import re
from collections.abc import Iterator
from itertools import count

from rich.text import Text
from rich.tree import Tree

from deadhead.base.text import printable
from deadhead.features.kubevela.clusters import HUB
from deadhead.features.kubevela.health.codes import Code
from deadhead.features.kubevela.listing import Listing
from deadhead.kube.objects import Obj, object_name
from producers.cli.output import console

COLOURS: dict[str, str] = {
    Code.HEALTHY: "green",
    Code.PROGRESSING: "yellow",
    Code.UNKNOWN: "magenta",
    Code.UNHEALTHY: "red",
}

# Mermaid takes `direction TB` for a statement wherever on a line it stands.
_MERMAID_SYNTAX = re.compile(r"[^A-Za-z0-9 ./,-]|(?<=direction) ")


def print_tree(title: str, listing: Listing) -> None:
    def add(above: Tree, node: Obj, parent: Obj | None, row: Obj) -> None:
        health = node["healthStatus"]
        code, worst = health["statusCode"], node.get("worstHealth", health["statusCode"])
        why = ": ".join(filter(None, (health["reason"], health["message"])))
        label = _line(
            (_name(node, parent), "" if parent else "bold"),
            ("" if parent else _origin(row), "cyan"),
            (code, COLOURS[code]),
            (f"({worst} beneath)" if worst != code else "", COLOURS[worst]),
            (spell_info(node.get("additionalInfo", {})), "dim"),
            (why if code != Code.HEALTHY else "", ""),
            *((f"({mark})", "magenta") for mark in _marks(node, parent, row)),
        )
        branch = above.add(label)
        for leaf in node.get("leafNodes", ()):
            add(branch, leaf, node, row)

    top = Tree(_line((title, "bold"), (listing.worst_health, COLOURS[listing.worst_health])), guide_style="dim")
    for row in listing.items:
        add(top, row["resourceTree"], None, row)
    if not listing.items:
        top.add("nothing found")
    console().print(top)


def print_mermaid(title: str, listing: Listing) -> None:
    numbers = count(1)

    def box(number: int, code: str, *lines: str) -> str:
        text = "<br>".join(_MERMAID_SYNTAX.sub(lambda c: f"#{ord(c[0])};", printable(line)) for line in lines if line)
        return f'n{number}["{text}"]:::{code}'

    def edges(above: int, node: Obj, parent: Obj | None, row: Obj) -> Iterator[str]:
        number, health = next(numbers), node["healthStatus"]
        code, origin = health["statusCode"], "" if parent else _origin(row)
        state = code if code == Code.HEALTHY else ", ".join(filter(None, (code, health["reason"])))
        yield f"n{above} --> {box(number, code, _name(node, parent), origin, state, *_marks(node, parent, row))}"
        for leaf in node.get("leafNodes", ()):
            yield from edges(number, leaf, node, row)

    statements = [
        box(0, listing.worst_health, title, listing.worst_health),
        *(edge for row in listing.items for edge in edges(0, row["resourceTree"], None, row)),
        *(f"classDef {code} stroke:{colour},stroke-width:2px" for code, colour in COLOURS.items()),
    ]
    print("\n  ".join(["flowchart LR", *statements]))


def spell_info(info: Obj) -> str:
    """`Ready 1/1, Age 5m`."""
    return ", ".join(f"{key} {value}" for key, value in info.items())


def _line(*parts: tuple[str, str]) -> Text:
    return Text("  ").join(Text(printable(text), style) for text, style in parts if text)


def _name(node: Obj, parent: Obj | None) -> str:
    """With its namespace, unless that is its parent's."""
    inherited = parent and parent.get("namespace") == node.get("namespace")
    return object_name(node["kind"], None if inherited else node.get("namespace"), node["name"])


def _origin(row: Obj) -> str:
    cluster = "" if row["cluster"] == HUB else row["cluster"]
    return ", ".join(f"{what} {name}" for what, name in (("component", row["component"]), ("cluster", cluster)) if name)


def _marks(node: Obj, parent: Obj | None, row: Obj) -> Iterator[str]:
    if row.get("deleted") and not parent:
        yield "deleted by the application"
    if node.get("incomplete"):
        yield "incomplete"
    if node.get("truncated"):
        yield "cut at the depth limit"
    yield from (f"cycle back to {name}" for name in node.get("cycles", ()))
    for each in node.get("sharedLeafNodes", ()):
        yield f"also owns {each['kind']} {each['name']}"
