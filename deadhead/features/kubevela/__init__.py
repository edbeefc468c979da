"""Shows what a KubeVela application consists of, as trees and lists, and how healthy that is. Nothing here writes.

KubeVela runs on a hub cluster, and records each object that it dispatches in a ResourceTracker there. Those objects are
the roots of the application's tree. Their children, such as a Deployment's ReplicaSets, are found by rules. The output
has KubeVela's field names. In it, a row is one entry of a tracker, and a node is one object of a tree.

Start with `trees`, and with `resources` for the flat listings. Both return a `listing.Listing`.

- `trackers` finds an application's trackers, and `entries` and `compression` turn those into rows. `versions`
  recognises an application that is too old to have trackers.
- `clusters` reaches the clusters that the rows name.
- `rules` says which kinds lie beneath which. `graph` reads the roots and all beneath them on one cluster, with the
  help of `queries` and `reader`, which keep the number of requests small.
- `nodes` builds the tree from what was read, with each object's `health` and `info`.
- `redaction` takes Secret data out of whole objects.
"""

from collections.abc import Iterator

from deadhead.features.contract import READ_VERBS, ClusterView, Feature, Permission, Watch
from deadhead.features.kubevela.trackers import APP_NAME, APP_NAMESPACE, APPLICATION, PRISM_TRACKER, TRACKER
from deadhead.kube.objects import Obj, labels
from deadhead.schema.events import Event
from deadhead.schema.policy import switched_on


def _event(view: ClusterView, namespace: str | None = None, name: str | None = None) -> Event:
    """Make the event for one application's tree. Without a name, it is the sweep of all applications."""
    return Event(action="application.tree", cluster=view.cluster, namespace=namespace, name=name)


def _watches(view: ClusterView) -> Iterator[Watch]:
    def event_for_application(application: Obj) -> Event:
        return _event(view, application["metadata"]["namespace"], application["metadata"]["name"])

    def event_for_tracker(tracker: Obj) -> Event:
        return _event(view, labels(tracker)[APP_NAMESPACE], labels(tracker)[APP_NAME])

    yield Watch(
        APPLICATION,
        _event(view),
        change_key=_change_key,
        event_for=event_for_application,
        metadata_only=True,
        # The objects in a tree are not watched, so only a periodic sweep brings their changes in.
        sweep_period=switched_on(view.policy.applications).sync_period,
    )
    yield Watch(
        TRACKER,
        _event(view),
        change_key=_change_key,
        event_for=event_for_tracker,
        selector=f"{APP_NAME},{APP_NAMESPACE}",
        metadata_only=True,
        # Where trackers may not be watched, the workers can still read them through prism.
        optional=True,
    )


def _change_key(obj: Obj) -> str:
    """Let every change count. Deadhead writes to neither kind, and a new status hints at new health beneath."""
    return str(obj["metadata"]["resourceVersion"])


def _permissions(view: ClusterView) -> list[Permission]:
    has_prism = any(resource.group == PRISM_TRACKER.group for resource in view.discovery.resources)
    return [Permission(APPLICATION, READ_VERBS), Permission(TRACKER, ("list", "watch"), optional=has_prism)]


FEATURE = Feature(
    "applications",
    _permissions,
    sweeps=lambda view: [_event(view)],
    watches=_watches,
    further_rights_note="get and list on the kinds that your applications deploy",
)
