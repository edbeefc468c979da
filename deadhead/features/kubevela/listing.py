"""What a listing of an application's resources gives."""

from dataclasses import dataclass, field

from deadhead.features.kubevela.entries import present
from deadhead.kube.objects import Obj


@dataclass
class Listing:
    """What every listing answers with."""

    items: list[Obj] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Why it is incomplete."""
    warnings: list[str] = field(default_factory=list)
    """What KubeVela would pass over too."""
    worst_health: str = ""
    """Of a tree."""

    def to_json(self) -> Obj:
        extras = present({"warnings": self.warnings, "worstHealth": self.worst_health})
        return {"list": self.items, "errors": list(dict.fromkeys(self.errors))} | extras
