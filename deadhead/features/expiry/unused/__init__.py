"""Tells whether a ConfigMap, Secret, claim or ServiceAccount is used, by searching its whole cluster for its name.

Any add-on can refer to such an object in a field of its own, so no list of known fields would be complete. The search
therefore knows no fields, and takes any mention of the name for a use. A match by accident only keeps an object.

Start at `search`, which makes the pass over the cluster. `words` finds a name in an object. `indirect` finds the
references that spell no name. `signs` looks at the object itself, for signs that something finds it by other means.
`readers` finds the workloads whose rights let them read an object without naming it.
"""

from dataclasses import dataclass
from typing import Literal

from deadhead.kube.objects import CLAIM, CONFIG_MAP, SECRET, SERVICE_ACCOUNT
from deadhead.schema.results import Blocker

KINDS = (CONFIG_MAP, SECRET, CLAIM, SERVICE_ACCOUNT)
"""The kinds that a search can find to be unreferenced."""


@dataclass(frozen=True)
class Usage:
    """What a search has found out about one object. An `unused` rule matches only an object that is unreferenced."""

    status: Literal["used", "unreferenced", "unknown"]
    evidence: str
    """What shows this, in words for people, such as `by Pod shop/web, in spec.volumes[0].configMap.name`."""
    blocker: Blocker | None = None
    """Set if the status is unknown only because the search could not see everything."""
    doubts: tuple[str, ...] = ()
    """Set if nothing points to this very object, and only these general doubts make its status unknown."""

    def __str__(self) -> str:
        return f"{self.status}: {self.evidence}"
