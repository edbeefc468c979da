"""The `notify` section: who is told of what, where, and in which form.

A route selects notices, and names the file that holds a URL. Routes that share their file and their format make one
destination, which has one outbox. So a notice that two such routes take is still sent only once.
"""

import hashlib
import os
from collections import Counter
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from deadhead.base.patterns import matches
from deadhead.schema.fields import Clusters, File, Namespaces, Strict, Url
from deadhead.schema.policy.schedule import Timezone
from deadhead.schema.results import About, Notice, Topic

WEBHOOK = "webhook"
"""The destination of `notify.webhookUrlFile`, or of the variable that stands in for it."""
WEBHOOK_VARIABLE = "DEADHEAD_WEBHOOK_URL"
TEAMS_PER_MINUTE = 4
"""A workflow may post 25 cards in five minutes. It accepts more than that, and is throttled only afterwards."""


class Route(Strict):
    """Sends some notices to one URL. A notice takes every route whose conditions it meets."""

    owners: Annotated[list[Annotated[str, Field(pattern=r"\S")]], Field(min_length=1)] | None = None
    """The route takes only notices about objects whose owner has one of these names or patterns."""
    namespaces: Namespaces | None = None
    """The route takes only notices about objects in these namespaces. A Namespace counts as being in itself."""
    clusters: Clusters | None = None
    """The route takes only notices about the clusters with these names or patterns."""
    topics: Annotated[list[Topic], Field(min_length=1)] | None = None
    """The route takes only notices on these topics. By default it takes all."""
    url_file: File
    """The path of the file that holds the URL, which is a secret. The file is read for each message."""
    format: Literal["json", "slack", "teams", "mail", "apprise"] = "json"
    """The form of the messages. `apprise` reaches many other services, and needs the extra `apprise`."""
    per_minute: Annotated[float, Field(gt=0, le=6000)] = 60
    """The most messages a minute that the URL gets from all workers together. For Teams the default is 4."""

    @property
    def pace(self) -> float:
        """The messages a minute that hold for this route."""
        return self.pace_for_teams if self.format == "teams" else self.per_minute

    @property
    def pace_for_teams(self) -> float:
        """The messages a minute that hold if the URL is one of Teams, as an Apprise URL can be too."""
        return self.per_minute if "per_minute" in self.model_fields_set else TEAMS_PER_MINUTE

    def takes(self, topic: Topic) -> bool:
        return not self.topics or topic in self.topics

    def covers(self, about: About) -> bool:
        """Tell whether an object meets this route's conditions on its owner, its namespace and its cluster."""
        # A notice about the whole fleet has the cluster `*`, and counts as being about each cluster.
        return (
            _is_allowed(about.owner, self.owners)
            and _is_allowed(about.home_namespace, self.namespaces)
            and (about.cluster == "*" or _is_allowed(about.cluster, self.clusters))
        )


def _is_allowed(name: str | None, patterns: list[str] | None) -> bool:
    """Tell whether a name meets one condition of a route. A condition that is left out allows everything."""
    if not patterns:
        return True
    return bool(name and matches(name, patterns))


class Digest(Strict):
    """Says when the daily report is sent."""

    at: Annotated[str, Field(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$")] = "08:00"
    """The time of day at which the report is sent, as HH:MM."""
    timezone: Timezone = "UTC"
    """The time zone of `at`, such as `Europe/Berlin`."""


class Notify(Strict):
    """Says who is told of warnings, deletions and failures, and where."""

    events: bool = True
    """Post Kubernetes Events on shoots as they are retired.

    Without a `notify` section, only the Events about a warning and a hibernation are posted.
    """
    webhook_url_file: File | None = None
    """The path of the file with the URL of a webhook that gets every notice but the digest.

    The URL is a secret, so the policy does not hold it. By default it is read from DEADHEAD_WEBHOOK_URL.
    """
    ca_file: File | None = None
    """The path of a file of CAs to trust beside the system's, for the webhook and for all routes."""
    format: Literal["json", "slack"] = "json"
    """The form of the webhook's messages. Each route has its own `format`."""
    routes: list[Route] = Field(default=[])
    """Each route sends the notices that it selects to a URL of its own."""
    digest: Digest | None = None
    """Once a day, each route that takes the topic `digest` is sent the report on what the route covers."""
    console_url: Url | None = None
    """The URL at which people reach the console. Messages then link to each object's page."""

    @model_validator(mode="after")
    def _digest_has_a_route(self) -> Self:
        if self.digest and not any(route.takes("digest") for route in self.routes):
            raise ValueError("digest: no route takes the topic digest; add it to a route's `topics`")
        return self

    @cached_property
    def destinations(self) -> dict[str, list[Route]]:
        """The routes of each destination, by the destination's name.

        Waiting notices are stored under that name, so it must be the same on every host and in every release. It is a
        hash of the destination's first route, without its topics and its pace. The webhook is one more destination.
        """
        routes_by_target: dict[object, list[Route]] = {}
        for route in self.routes:
            routes_by_target.setdefault((route.url_file, route.format), []).append(route)

        destinations = {}
        # A file is serialised without its folder, so two routes can look the same. Their order tells them apart.
        times_seen = Counter[str]()
        for routes in routes_by_target.values():
            serialised = routes[0].model_dump_json(exclude={"topics", "per_minute"})
            times_seen[serialised] += 1
            name = hashlib.sha256(f"{serialised} {times_seen[serialised]}".encode()).hexdigest()[:12]
            destinations[name] = routes

        if self.webhook_url_file or os.environ.get(WEBHOOK_VARIABLE, "").strip():
            destinations[WEBHOOK] = [self._webhook_route()]
        return destinations

    def _webhook_route(self) -> Route:
        """Describe the webhook as a route that takes everything but the digest."""
        topics = [topic for topic in get_args(Topic) if topic != "digest"]
        fields: dict[str, Any] = {"topics": topics, "url_file": self.webhook_url_file, "format": self.format}
        # Validation is skipped, because a webhook whose URL is in the environment has no file.
        return Route.model_construct(**fields)

    @property
    def warns(self) -> bool:
        """Whether any destination takes warnings."""
        return any(route.takes("warned") for routes in self.destinations.values() for route in routes)

    @cached_property
    def json_routes(self) -> list[Route]:
        """The routes whose messages are for programs. The webhook counts too, if its format is `json`."""
        return [route for routes in self.destinations.values() for route in routes if route.format == "json"]

    def owner_destinations(self, about: About) -> set[str]:
        """Name the destinations that stand for the object's owner. `warnFor` counts once all of them have the warning.

        Among the routes that take the warning, these are the ones that name owners, or else the ones that name
        namespaces, or else all of them.
        """
        routes = self._routes_for(about, "warned")
        by_owner = {destination for destination, route in routes if route.owners}
        by_namespace = {destination for destination, route in routes if route.namespaces}
        return by_owner or by_namespace or {destination for destination, _ in routes}

    def destinations_of(self, notice: Notice) -> set[str]:
        """Name the destinations to which a notice goes."""
        return {destination for destination, _ in self._routes_for(notice, notice.topic)}

    def _routes_for(self, about: About, topic: Topic) -> list[tuple[str, Route]]:
        """List the routes that take a notice on this topic about this object, each after its destination's name."""
        return [
            (destination, route)
            for destination, routes in self.destinations.items()
            for route in routes
            if route.takes(topic) and route.covers(about)
        ]
