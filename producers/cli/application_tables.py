"""The flat listings of a KubeVela application, as tables."""

import time
from collections.abc import Sequence

from deadhead.features.kubevela.health import health_of
from deadhead.features.kubevela.info import additional_info
from deadhead.features.kubevela.trees import last_seen
from deadhead.kube.objects import Obj, describe, dig, object_name
from producers.cli.output import print_table
from producers.cli.tree_drawing import spell_info


def print_applied(items: list[Obj]) -> None:
    _print(
        ("CLUSTER", "COMPONENT", "OBJECT", "TRAIT", "REVISION", "NOTE"),
        [
            (row["cluster"], row["component"], _name(row), row["trait"], row.get("revision"), _note(row))
            for row in items
        ],
    )


def print_objects(items: list[Obj]) -> None:
    _print(
        ("CLUSTER", "COMPONENT", "OBJECT", "REVISION", "NOTE"),
        [(item["cluster"], item["component"], _name(item), item["revision"], _note(item)) for item in items],
    )


def print_flattened(items: list[Obj]) -> None:
    rows = []
    for item in items:
        obj, workload = item["object"], f"{item['workload']['kind']} {item['workload']['name']}"
        details = spell_info(additional_info(obj, time.time()))
        rows.append((item["cluster"], item["component"], describe(obj), workload, health_of(obj).code, details))
    _print(("CLUSTER", "COMPONENT", "OBJECT", "WORKLOAD", "HEALTH", "DETAILS"), rows)


def print_events(items: list[Obj]) -> None:
    rows = []
    for event in items:
        count = dig(event, "series", "count") or event.get("count") or 1
        rows.append((last_seen(event), event.get("type"), event.get("reason"), count, event.get("message")))
    _print(("LAST SEEN", "TYPE", "REASON", "COUNT", "MESSAGE"), rows)


def _print(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_table(headings, rows)
    else:
        print("Nothing found.")


def _name(row: Obj) -> str:
    return object_name(row["kind"], row.get("namespace"), row["name"])


def _note(row: Obj) -> str:
    unreadable = "object" in row and not row["object"] and not row.get("missing")
    return "unreadable" if unreadable else ", ".join(mark for mark in ("latest", "deleted", "missing") if row.get(mark))
