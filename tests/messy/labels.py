"""The labels that the cluster's objects get."""

from dataclasses import dataclass

IN_USE = "in-use"
"""Someone would miss the object, or its owner keeps it on purpose, as a Deployment does its old ReplicaSets."""

LEFTOVER = "leftover"
"""The object is waste, and is what an engineer would put on the list of things to clean up."""

PART = "part"
"""The object merely belongs to a leftover, as the pod of a finished Job or the contents of an idle Namespace do."""


@dataclass(frozen=True)
class Planted:
    """The label of one object or Helm release. `plant_messy_cluster` returns these, and tests score a scan by them."""

    kind: str
    """The object's kind, or `Release` for a Helm release."""
    namespace: str | None
    name: str
    label: str
    why: str
    storage_bytes: int = 0
    """A disk counts once: on its claim if it has one, and otherwise on the volume. A snapshot counts on its own."""
