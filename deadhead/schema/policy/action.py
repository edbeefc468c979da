"""The description of one action. The sections declare theirs, and `deadhead.schema.actions` collects them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from deadhead.schema.fields import Strict
from deadhead.schema.results import Topic


class NoParams(Strict):
    pass


@dataclass(frozen=True)
class Action:
    """What an event may ask for. A section declares it, and the engine and the guard look it up in `ACTIONS`."""

    section: str | None = None
    """The section of the policy that switches it on and names its clusters. None: any cluster.

    `ACTIONS` fills this in for the actions that a section declares.
    """
    kind: str = ""
    params: type[Strict] = NoParams
    namespaced: bool | None = True
    """Whether a name needs a namespace (True), takes none (False) or may have one (None)."""
    request: bool = False
    """A request carries a desired state: it is never merged with another, and runs in order of arrival."""
    undoable: bool = False
    """Its chain has a step that takes back half-done work when the job is cancelled or parked."""
    periodic: bool = False
    """It runs again after each period, whatever came of the last pass."""
    backs_up: bool = True
    """What it deletes is saved first, and can be restored."""
    by_time: bool = False
    """Its objects have a time at which they go, which the list of upcoming deletions shows."""
    right: str = ""
    """Over HTTP it takes this right in a token's `can`, and no `actions` cover it. It is about one named object."""
    api_version: str = ""
    event_reasons: Mapping[Topic, str] = field(default_factory=dict)
    """Notices on these topics are also posted as Kubernetes Events, on the object of that `api_version` and `kind`."""
