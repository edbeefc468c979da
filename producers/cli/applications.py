"""Reads one KubeVela application for `deadhead tree` and `deadhead resources`.

The application and its ResourceTrackers are on the hub, which is the cluster that runs KubeVela. Both commands only
read, so they ask the clusters directly and need neither Redis nor a worker.
"""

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
from producers.cli.output import note_errors, print_json


class _Address(Strict):
    namespace: Namespace
    application: Name


class ApplicationReader:
    """Lists the objects of one application in several ways. Each of the two commands makes one, and asks it once."""

    def __init__(self, hub: str | None, namespace: str | None, name: str, resource_filter: Filter) -> None:
        """Check the names and load the fleet. Without a `hub`, the policy decides which cluster that is."""
        self._address = validate(_Address, {"namespace": namespace, "application": name}, "arguments")
        self._filter = resource_filter
        snapshot = load_snapshot()
        self._clusters = Clusters.of(snapshot, hub or _default_hub(snapshot.policy))

    def tree(self) -> Listing:
        """List the objects that the application has dispatched, each with the tree of objects below it."""
        return self._list(lambda app: trees.expand(self._clusters, self._roots(app), self._filter, time.time()))

    def applied(self) -> Listing:
        """List the references in the application's trackers."""
        return self._list(lambda app: resources.applied(self._clusters, app, self._filter))

    def objects(self, *, live: bool) -> Listing:
        """List the manifests as they were dispatched, or with `live` the objects as they are now."""
        return self._list(lambda app: resources.objects(self._clusters, app, self._filter, live=live))

    def flattened(self, kind: str) -> Listing:
        """List the objects of one core kind, such as Pod, from anywhere in the tree."""
        return self._list(lambda app: trees.flatten(self._clusters, self._roots(app), "v1", kind, time.time()))

    def events(self, subject: str) -> Listing:
        """List the Kubernetes Events of one object in the tree, which `subject` names as KIND/NAME."""
        kind, _, name = subject.partition("/")
        if not (kind and name):
            raise InvalidInput(f"--events takes KIND/NAME, such as Deployment/web, not {subject!r:.80}")
        return self._list(lambda app: trees.events(self._clusters, self._roots(app), kind, name, time.time()))

    def _roots(self, application: Obj) -> Listing:
        return trees.collect(self._clusters, application, self._filter)

    def _list(self, make_listing: Callable[[Obj], Listing]) -> Listing:
        """Read the Application, and make a listing from it.

        A failure becomes a listing too, so that `-o json` always has the same shape. Only bad input ends the command.
        """
        try:
            application = resources.read_application(self._clusters, self._address.namespace, self._address.application)
            return make_listing(application)
        except InvalidInput:
            raise
        except DeadheadError as error:
            return Listing(errors=[str(error)])


def filter_from_flags(
    cluster: str | None,
    namespace: str | None,
    components: list[str] | None,
    kind: str | None,
    api_version: str | None,
    *,
    newest: bool,
) -> Filter:
    """Turn the flags into a filter. Refuse a blank value, which the filter would take to mean "all"."""
    components = components or []
    for value in (cluster, namespace, kind, api_version, *components):
        if value is not None and not value.strip():
            raise InvalidInput("a filter is blank: give it a value, or leave it out")
    return Filter(cluster or "", namespace or "", tuple(components), kind or "", api_version or "", newest)


def exit_with_listing(listing: Listing, print_for_people: Callable[[], None], *, as_json: bool) -> NoReturn:
    """Print the listing and exit, with status 1 if the listing is incomplete."""
    document = listing.to_json()
    if as_json:
        print_json(document)
    else:
        # "Nothing found" would mislead where nothing could be read.
        if listing.items or not listing.errors:
            print_for_people()
        note_errors(listing.warnings)
        note_errors(document["errors"])  # Unlike `listing.errors`, these have no repeats.
    raise typer.Exit(1 if listing.errors else 0)


def _default_hub(policy: Policy) -> str:
    """Choose the cluster of the policy's `applications` section, else the one named `default`, else the only one."""
    if policy.applications:
        return policy.applications.cluster
    if "default" in policy.clusters:
        return "default"
    if len(policy.clusters) > 1:
        raise InvalidInput(f"say with --cluster which cluster runs KubeVela: one of {', '.join(policy.clusters)}")
    return next(iter(policy.clusters))
