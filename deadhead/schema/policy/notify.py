"""Who is told of what, where, and in which form."""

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


class Route(Strict):
    """A notice takes every route whose conditions it meets."""

    owners: Annotated[list[Annotated[str, Field(pattern=r"\S")]], Field(min_length=1)] | None = None
    namespaces: Namespaces | None = None
    clusters: Clusters | None = None
    topics: Annotated[list[Topic], Field(min_length=1)] | None = None
    url_file: File
    format: Literal["json", "slack", "apprise"] = "json"
    per_minute: Annotated[float, Field(gt=0, le=6000)] = 60
    """The most messages that its URL gets, from all workers together."""

    def takes(self, topic: Topic) -> bool:
        return not self.topics or topic in self.topics

    def covers(self, about: About) -> bool:
        """What is about the whole fleet, as `*`, is about each of its clusters."""
        cluster = self.clusters if about.cluster != "*" else None
        conditions = (self.owners, about.owner), (self.namespaces, about.place), (cluster, about.cluster)
        return all(not patterns or (name and matches(name, patterns)) for patterns, name in conditions)


class Digest(Strict):
    at: Annotated[str, Field(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$")] = "08:00"
    timezone: Timezone = "UTC"


class Notify(Strict):
    events: bool = True
    """Post Kubernetes Events on shoots."""
    webhook_url_file: File | None = None
    """A webhook's URL is its secret, so it is read from here or from DEADHEAD_WEBHOOK_URL."""
    ca_file: File | None = None
    """Authorities to trust beside the system's, for the webhook and for routes in JSON or Slack's format."""
    format: Literal["json", "slack"] = "json"
    routes: list[Route] = Field(default=[])
    digest: Digest | None = None
    """Once a day, each route is sent the report on what it covers."""
    console_url: Url | None = None
    """Where people reach the console. Messages then link to each object's page."""

    @model_validator(mode="after")
    def _digest_has_a_route(self) -> Self:
        if self.digest and not any(each.takes("digest") for each in self.routes):
            raise ValueError("digest: no route takes the topic digest")
        return self

    @cached_property
    def destinations(self) -> dict[str, list[Route]]:
        """The routes that share a file and a format, under a name that is the same on every host and at any pace.

        The plain webhook is one more route, which takes everything but the digest.
        """
        shared: dict[object, list[Route]] = {}
        for route in self.routes:
            shared.setdefault((route.url_file, route.format), []).append(route)
        named, lookalikes = {}, Counter[str]()
        for routes in shared.values():
            lookalikes[spelt := routes[0].model_dump_json(exclude={"topics", "per_minute"})] += 1
            named[hashlib.sha256(f"{spelt} {lookalikes[spelt]}".encode()).hexdigest()[:12]] = routes
        if self.webhook_url_file or os.environ.get(WEBHOOK_VARIABLE, "").strip():
            topics = [topic for topic in get_args(Topic) if topic != "digest"]
            fields: dict[str, Any] = {"topics": topics, "url_file": self.webhook_url_file, "format": self.format}
            named[WEBHOOK] = [Route.model_construct(**fields)]  # With the variable, it has no file.
        return named

    @property
    def warns(self) -> bool:
        return any(route.takes("warned") for routes in self.destinations.values() for route in routes)

    def routes_for(self, about: About, topic: Topic) -> list[tuple[str, Route]]:
        """Each with its destination."""
        every = ((name, route) for name, routes in self.destinations.items() for route in routes)
        return [(name, route) for name, route in every if route.takes(topic) and route.covers(about)]

    def must_be_warned(self, about: About) -> set[str]:
        """The destinations that stand for its owner: those that name the owner, or else the namespace, or else all."""
        routes = self.routes_for(about, "warned")
        by_owner, by_namespace = ({name for name, each in routes if getattr(each, key)} for key in _NARROWEST_FIRST)
        return by_owner or by_namespace or {name for name, _ in routes}

    def destinations_of(self, notice: Notice) -> set[str]:
        return {name for name, _ in self.routes_for(notice, notice.topic)}


_NARROWEST_FIRST = "owners", "namespaces"
