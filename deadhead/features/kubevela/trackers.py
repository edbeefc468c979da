"""Finds an application's ResourceTrackers, and tells the root and the current one from history."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from deadhead.base.errors import NotServed, Permanent, Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, annotations, dig, labels

APPLICATION = Resource("core.oam.dev/v1beta1", "Application", "applications")
TRACKER = Resource("core.oam.dev/v1beta1", "ResourceTracker", "resourcetrackers", namespaced=False)
PRISM_TRACKER = Resource("prism.oam.dev/v1alpha1", "ApplicationResourceTracker", "applicationresourcetrackers")

APP_NAME = "app.oam.dev/name"
APP_NAMESPACE = "app.oam.dev/namespace"
APP_UID = "app.oam.dev/uid"
APP_REVISION = "app.oam.dev/appRevision"
COMPONENT = "app.oam.dev/component"
PUBLISH_VERSION = "app.oam.dev/publishVersion"
DEPLOY_VERSION = "app.oam.dev/deployVersion"


@dataclass
class Trackers:
    root: Obj | None = None
    current: Obj | None = None
    history: list[Obj] = field(default_factory=list)
    """Oldest first."""
    errors: list[str] = field(default_factory=list)

    def oldest_first(self, *, history: bool) -> list[Obj | None]:
        return [*(self.history if history else ()), self.root, self.current]


def find_trackers(hub: Cluster, application: Obj) -> Trackers:
    namespace, name = application["metadata"]["namespace"], application["metadata"]["name"]
    try:
        found = list(hub.list(TRACKER, selector=f"{APP_NAME}={name},{APP_NAMESPACE}={namespace}"))
    except (Permanent, Transient) as error:
        if error.status not in (401, 403):
            raise
        found = _through_prism(hub, namespace, name)
    return classify(application, found)


def classify(application: Obj, found: Iterable[Obj]) -> Trackers:
    trackers = Trackers()
    for tracker in found:
        role = dig(tracker, "spec", "type")
        if labels(tracker).get(APP_UID, "") not in ("", application["metadata"]["uid"]):
            trackers.errors.append(f"{name_of(tracker)} is controlled by another application, and is left out")
        elif role == "root":
            trackers.root = tracker
        elif role == "versioned" and _is_current(application, tracker):
            trackers.current = tracker
        elif role == "versioned":
            trackers.history.append(tracker)
    trackers.history.sort(key=_generation)
    current, history = trackers.current, trackers.history
    if current and history and _generation(current) < _generation(history[-1]):
        trackers.errors.append(f"{name_of(current)} is in-use and outdated: {name_of(history[-1])} is newer")
    return trackers


def name_of(tracker: Obj) -> str:
    return f"{TRACKER.kind} {tracker['metadata']['name']}"


def _through_prism(hub: Cluster, namespace: str, name: str) -> list[Obj]:
    """Prism shows trackers inside the application's namespace, to those who may not list them cluster-wide."""
    try:
        found = list(hub.list(PRISM_TRACKER, namespace, selector=f"{APP_NAME}={name}"))
    except Permanent as error:
        why = "prism is not installed" if isinstance(error, NotServed) else f"none through prism: {error}"
        raise Permanent(f"no permission for ResourceTracker on cluster {hub.name}, and {why}", 403) from None
    for tracker in found:
        tracker["metadata"]["name"] += f"-{namespace}"
    return found


def _is_current(application: Obj, tracker: Obj) -> bool:
    if published := annotations(application).get(PUBLISH_VERSION):
        return annotations(tracker).get(PUBLISH_VERSION) == published
    return bool(_generation(tracker) == application["metadata"].get("generation"))


def _generation(tracker: Obj) -> int:
    generation = dig(tracker, "spec", "applicationGeneration")
    return generation if isinstance(generation, int) else 0
