"""Asks the hub about one KubeVela application on behalf of `tree` and `resources`."""

import time
from collections.abc import Callable
from typing import NoReturn

import typer

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.features.kubevela import resources, trees
from deadhead.features.kubevela.clusters import Clusters
from deadhead.features.kubevela.entries import Filter
from deadhead.features.kubevela.listing import Listing
from deadhead.kube.objects import Obj
from deadhead.schema.fields import Name, Namespace, Strict, validate
from deadhead.schema.policy import Policy
from producers.cli.fleet import load_snapshot
from producers.cli.output import note, print_json


class _Address(Strict):
    namespace: Namespace
    application: Name


class Inquiry:
    def __init__(self, hub: str | None, namespace: str | None, name: str, only: Filter) -> None:
        self._address = validate(_Address, {"namespace": namespace, "application": name}, "arguments")
        snapshot, self._only = load_snapshot(), only
        self._clusters = Clusters.of(snapshot, hub or _hub_of(snapshot.policy))

    def tree(self) -> Listing:
        return self._ask(lambda app: trees.expand(self._clusters, self._roots(app), self._only, time.time()))

    def applied(self) -> Listing:
        return self._ask(lambda app: resources.applied(self._clusters, app, self._only))

    def objects(self, *, live: bool) -> Listing:
        return self._ask(lambda app: resources.objects(self._clusters, app, self._only, live=live))

    def flattened(self, kind: str) -> Listing:
        return self._ask(lambda app: trees.flatten(self._clusters, self._roots(app), "v1", kind, time.time()))

    def events(self, subject: str) -> Listing:
        kind, _, name = subject.partition("/")
        if not (kind and name):
            raise InvalidInput(f"--events takes KIND/NAME, such as Deployment/web, not {subject!r:.80}")
        return self._ask(lambda app: trees.events(self._clusters, self._roots(app), kind, name, time.time()))

    def _roots(self, application: Obj) -> Listing:
        return trees.collect(self._clusters, application, self._only)

    def _ask(self, question: Callable[[Obj], Listing]) -> Listing:
        """A failure becomes a listing too, so that `-o json` always has the same shape."""
        try:
            address = self._address
            return question(resources.read_application(self._clusters, address.namespace, address.application))
        except InvalidInput:
            raise
        except DeadheadError as error:
            return Listing(errors=[str(error)])


def filter_of(
    cluster: str | None,
    namespace: str | None,
    components: list[str] | None,
    kind: str | None,
    api_version: str | None,
    newest: bool,
) -> Filter:
    stated = cluster, namespace, kind, api_version, *(components or ())
    if any(value is not None and not value.strip() for value in stated):
        raise InvalidInput("a filter is blank: give it a value, or leave it out")
    return Filter(cluster or "", namespace or "", tuple(components or ()), kind or "", api_version or "", newest)


def finish(listing: Listing, draw: Callable[[], None] | None) -> NoReturn:
    """Prints the listing, as JSON unless there is a way to `draw` it. Exits with 1 if it is incomplete."""
    answer = listing.to_json()
    if not draw:
        print_json(answer)
    else:
        if listing.items or not listing.errors:
            draw()
        for problem in (*listing.warnings, *answer["errors"]):
            note(f"deadhead: {problem}")
    raise typer.Exit(1 if listing.errors else 0)


def _hub_of(policy: Policy) -> str:
    if policy.applications:
        return policy.applications.cluster
    if "default" in policy.clusters:
        return "default"
    if len(policy.clusters) > 1:
        raise InvalidInput(f"say with --cluster which cluster runs KubeVela: one of {', '.join(policy.clusters)}")
    return next(iter(policy.clusters))
