"""The description of one action. The sections declare theirs, and `deadhead.schema.actions` collects them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from deadhead.schema.fields import Strict
from deadhead.schema.results import Topic


class NoParams(Strict):
    """The `params` of an action that takes none."""


@dataclass(frozen=True)
class Action:
    """What an event may ask for. A section declares it, and the engine and the guard look it up in `ACTIONS`."""

    section: str | None = None
    """The key of the policy's section that switches the action on and names its clusters.

    `ACTIONS` fills this in for the actions that a section declares. With None, the action is on for every cluster.
    """
    kind: str = ""
    """The kind of the objects that the action is about. It is empty if each event gives the kind in its `params`."""
    params: type[Strict] = NoParams
    """The model that checks an event's `params`."""
    namespaced: bool | None = True
    """Whether an event that has a name needs a namespace (True), takes none (False) or may have one (None)."""
    request: bool = False
    """Its events are requests. A request carries a desired state, is never merged, and runs in order of arrival."""
    undoable: bool = False
    """The action's chain has a step that takes back half-done work when the job is cancelled or parked."""
    periodic: bool = False
    """The action runs again after each period, whatever came of the last pass."""
    backs_up: bool = True
    """Each object that the action deletes is saved first, and can be restored."""
    has_deadlines: bool = False
    """The action's objects have a time at which they go, which the list of upcoming deletions shows."""
    required_right: str = ""
    """The right that a token needs in its `can` to ask for the action over HTTP. A token's `actions` do not cover it.

    Only the actions of owners have one, such as `object.postpone`. Each of them is about one named object.
    """
    api_version: str = ""
    """The API version of `kind`. Only an action with `event_reasons` needs it."""
    event_reasons: Mapping[Topic, str] = field(default_factory=dict)
    """The topics whose notices are also posted as Kubernetes Events on the object, each with the Event's `reason`."""

    @property
    def needs_a_name(self) -> bool:
        """Whether an event must name its object, because the action cannot sweep."""
        return bool(self.request or self.required_right)
