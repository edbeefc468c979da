"""The feature that deletes dead pods. It is the one to copy for a new feature.

- `rules` says which pods are dead. Start there.
- `watches` says which changes to a pod need a look.
- `permissions` says which rights the feature needs.

Two more files make up the feature: its section of the policy in `deadhead/schema/policy/pods.py`, and its chain in
`workers/chains/pods.py`. "Add a feature" in CONTRIBUTING.md lists the steps.
"""

from deadhead.features.contract import ClusterView, Feature
from deadhead.features.pods.permissions import permissions
from deadhead.features.pods.rules import scope
from deadhead.features.pods.watches import watches
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event


def _scopes(view: ClusterView) -> list[Scope]:
    return [scope(view.policy)]


def _sweeps(view: ClusterView) -> list[Event]:
    return [scope(view.policy).sweep_event(view.cluster)]


FEATURE = Feature(
    section="pods",
    permissions=permissions,
    sweeps=_sweeps,
    scopes=_scopes,
    watches=watches,
)
