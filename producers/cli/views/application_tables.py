"""Prints the flat listings of a KubeVela application as tables, for `deadhead resources`."""

import time
from collections.abc import Sequence

from deadhead.features.kubevela.health import health_of
from deadhead.features.kubevela.info import additional_info
from deadhead.features.kubevela.trees import last_seen
from deadhead.kube.objects import Obj, describe, dig, object_name
from producers.cli.output import print_table
from producers.cli.views.application_tree import format_additional_info


def print_applied(items: list[Obj]) -> None:
    """Print the references that the application's trackers hold."""
    rows = [
        (item["cluster"], item["component"], _name(item), item["trait"], item.get("revision"), _remarks(item))
        for item in items
    ]
    _print_unless_empty(("CLUSTER", "COMPONENT", "OBJECT", "TRAIT", "REVISION", "NOTE"), rows)


def print_objects(items: list[Obj]) -> None:
    """Print a row for each manifest or live object. Only `-o json` has their content."""
    rows = [(item["cluster"], item["component"], _name(item), item["revision"], _remarks(item)) for item in items]
    _print_unless_empty(("CLUSTER", "COMPONENT", "OBJECT", "REVISION", "NOTE"), rows)


def print_flattened(items: list[Obj]) -> None:
    """Print the pods or services of the application's tree, each with the workload above it."""
    rows = []
    for item in items:
        obj = item["object"]
        workload = f"{item['workload']['kind']} {item['workload']['name']}"
        details = format_additional_info(additional_info(obj, time.time()))
        rows.append((item["cluster"], item["component"], describe(obj), workload, health_of(obj).code, details))
    _print_unless_empty(("CLUSTER", "COMPONENT", "OBJECT", "WORKLOAD", "HEALTH", "DETAILS"), rows)


def print_events(events: list[Obj]) -> None:
    """Print Kubernetes Events."""
    rows = []
    for event in events:
        # Newer reporters count repeats in `series`, and older ones in `count`.
        count = dig(event, "series", "count") or event.get("count") or 1
        rows.append((last_seen(event), event.get("type"), event.get("reason"), count, event.get("message")))
    _print_unless_empty(("LAST SEEN", "TYPE", "REASON", "COUNT", "MESSAGE"), rows)


def _print_unless_empty(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_table(headings, rows)
    else:
        print("Nothing found.")


def _name(item: Obj) -> str:
    return object_name(item["kind"], item.get("namespace"), item["name"])


def _remarks(item: Obj) -> str:
    """Fill in the NOTE column. An item whose object is empty, yet not known to be missing, could not be read."""
    if "object" in item and not item["object"] and not item.get("missing"):
        return "unreadable"
    return ", ".join(flag for flag in ("latest", "deleted", "missing") if item.get(flag))
