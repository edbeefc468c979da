"""KubeVela applications: what they consist of, as trees and lists, and how healthy that is."""

from collections.abc import Iterator

from deadhead.features.contract import READ, Feature, Permission, View, Watch
from deadhead.features.kubevela.trackers import APP_NAME, APP_NAMESPACE, APPLICATION, PRISM_TRACKER, TRACKER
from deadhead.kube.objects import Obj, labels
from deadhead.schema.events import Event
from deadhead.schema.policy import switched_on


def _event(view: View, namespace: str | None = None, name: str | None = None) -> Event:
    return Event(action="application.tree", cluster=view.cluster, namespace=namespace, name=name)


def _watches(view: View) -> Iterator[Watch]:
    def of_application(application: Obj) -> Event:
        return _event(view, application["metadata"]["namespace"], application["metadata"]["name"])

    def of_tracker(tracker: Obj) -> Event:
        return _event(view, labels(tracker)[APP_NAMESPACE], labels(tracker)[APP_NAME])

    # The objects in a tree are not watched, so only a period brings their changes in.
    period = switched_on(view.policy.applications).sync_period
    yield Watch(APPLICATION, _event(view), _version, of_application, metadata_only=True, period=period)
    # Optional, since the workers can read trackers through prism where we may not watch them.
    owned = f"{APP_NAME},{APP_NAMESPACE}"
    yield Watch(TRACKER, _event(view), _version, of_tracker, selector=owned, metadata_only=True, optional=True)


def _version(obj: Obj) -> str:
    """Every change counts: we write to neither kind, and a new status hints at new health beneath."""
    return str(obj["metadata"]["resourceVersion"])


def _permissions(view: View) -> list[Permission]:
    prism = any(each.group == PRISM_TRACKER.group for each in view.discovery.resources)
    return [Permission(APPLICATION, READ), Permission(TRACKER, ("list", "watch"), optional=prism)]


FEATURE = Feature(
    "applications",
    _permissions,
    sweeps=lambda view: [_event(view)],
    watches=_watches,
    left_to_grant="get and list on the kinds that your applications deploy",
)
