"""Applications and their ResourceTrackers, for application.tree."""

import threading
from collections.abc import Hashable
from dataclasses import replace

import structlog

from deadhead.errors import DeadheadError
from deadhead.events import Event
from deadhead.kube.objects import Obj, labels
from deadhead.kubevela.trackers import APP_NAME, APP_NAMESPACE, APPLICATION, TRACKER
from producers.watcher import Watcher
from producers.watcher.follower import Source

log = structlog.get_logger()


def watch(watcher: Watcher) -> None:
    settings = watcher.policy.applications
    if not settings or settings.cluster not in watcher.clusters:
        return
    sweep = Event(action="application.tree", cluster=settings.cluster)

    def about(namespace: str, name: str) -> Event:
        return Event(action=sweep.action, cluster=sweep.cluster, namespace=namespace, name=name)

    def of_application(application: Obj) -> Event:
        return about(application["metadata"]["namespace"], application["metadata"]["name"])

    def of_tracker(tracker: Obj) -> Event:
        return about(labels(tracker)[APP_NAMESPACE], labels(tracker)[APP_NAME])

    applications = Source(settings.cluster, APPLICATION, sweep, _version, of_application, metadata_only=True)
    watcher.follow(applications)
    # Optional, since the workers can read trackers through prism where we may not watch them.
    owned = f"{APP_NAME},{APP_NAMESPACE}"
    watcher.follow(replace(applications, resource=TRACKER, event=of_tracker, selector=owned, optional=True))
    threading.Thread(target=_repeat, args=(watcher, sweep, settings.sync_period), name="trees", daemon=True).start()


def _version(obj: Obj) -> Hashable:
    """Every change counts: we write to neither kind, and a new status hints at new health beneath."""
    return str(obj["metadata"]["resourceVersion"])


def _repeat(watcher: Watcher, sweep: Event, period: float) -> None:
    """The objects in a tree are not watched, so only a period brings their changes in."""
    while not watcher.stopping.wait(period):
        try:
            watcher.outlet.send(sweep)
        except DeadheadError as error:
            log.error(str(error), note="trees are refreshed at the next period")
