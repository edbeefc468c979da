"""Finds an application's ResourceTrackers, and sorts them into the root tracker, the current one and history.

KubeVela makes one versioned tracker for each revision of an application. The root tracker holds the objects that
outlive revisions. Trackers are cluster-scoped, so KubeVela's add-on prism also shows them inside the application's
namespace, to users who may not list them across the cluster.
"""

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
    """One application's trackers. `find_trackers` makes this, and `entries` reads the objects from them."""

    root: Obj | None = None
    current: Obj | None = None
    """The tracker of the revision that the application is at."""
    history: list[Obj] = field(default_factory=list)
    """The trackers of all other revisions, oldest first."""
    errors: list[str] = field(default_factory=list)
    """Says which trackers are foreign or outdated. KubeVela fails the whole call for those."""

    def oldest_first(self, *, history: bool) -> list[Obj | None]:
        """Return the history if asked for, the root tracker and the current one. The last two may be None."""
        earlier = self.history if history else []
        return [*earlier, self.root, self.current]


def find_trackers(hub: Cluster, application: Obj) -> Trackers:
    """List and classify the application's trackers, through prism if the hub forbids listing them directly."""
    namespace = application["metadata"]["namespace"]
    name = application["metadata"]["name"]
    try:
        listed = list(hub.list(TRACKER, selector=f"{APP_NAME}={name},{APP_NAMESPACE}={namespace}"))
    except (Permanent, Transient) as error:
        if error.status not in (401, 403):
            raise
        listed = _list_through_prism(hub, namespace, name)
    return classify(application, listed)


def classify(application: Obj, listed: Iterable[Obj]) -> Trackers:
    """Sort trackers by their role. Trackers of any other type than `root` and `versioned` are ignored."""
    trackers = Trackers()
    for tracker in listed:
        role = dig(tracker, "spec", "type")
        # An earlier application of the same name may have left its trackers behind.
        is_foreign = labels(tracker).get(APP_UID, "") not in ("", application["metadata"]["uid"])
        if is_foreign:
            trackers.errors.append(f"{describe_tracker(tracker)} is controlled by another application, and is left out")
        elif role == "root":
            trackers.root = tracker
        elif role == "versioned" and _is_current(application, tracker):
            trackers.current = tracker
        elif role == "versioned":
            trackers.history.append(tracker)

    trackers.history.sort(key=_generation)
    if trackers.current and trackers.history:
        newest = trackers.history[-1]
        if _generation(trackers.current) < _generation(newest):
            trackers.errors.append(
                f"{describe_tracker(trackers.current)} is in-use and outdated: {describe_tracker(newest)} is newer"
            )
    return trackers


def describe_tracker(tracker: Obj) -> str:
    return f"{TRACKER.kind} {tracker['metadata']['name']}"


def _list_through_prism(hub: Cluster, namespace: str, name: str) -> list[Obj]:
    try:
        trackers = list(hub.list(PRISM_TRACKER, namespace, selector=f"{APP_NAME}={name}"))
    except Permanent as error:
        cause = "prism is not installed" if isinstance(error, NotServed) else f"none through prism: {error}"
        raise Permanent(f"no permission for ResourceTracker on cluster {hub.name}, and {cause}", 403) from None
    # Prism drops the namespace from the end of each name. Errors should name the real tracker.
    for tracker in trackers:
        tracker["metadata"]["name"] += f"-{namespace}"
    return trackers


def _is_current(application: Obj, tracker: Obj) -> bool:
    """Compare the published versions if the application has one, and otherwise the generations."""
    if published_version := annotations(application).get(PUBLISH_VERSION):
        return annotations(tracker).get(PUBLISH_VERSION) == published_version
    return bool(_generation(tracker) == application["metadata"].get("generation"))


def _generation(tracker: Obj) -> int:
    """Return the generation of the application that the tracker was made for, or 0 if the tracker does not say."""
    generation = dig(tracker, "spec", "applicationGeneration")
    return generation if isinstance(generation, int) else 0
