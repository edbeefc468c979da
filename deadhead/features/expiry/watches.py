"""One watch on each kind that can expire, and two that notice when the cluster's kinds change."""

import time
from collections.abc import Iterator
from functools import partial

from deadhead.features.contract import View, Watch
from deadhead.features.expiry import scopes
from deadhead.features.expiry.ttl import claims
from deadhead.fleet.scope import Scope
from deadhead.kube.objects import API_SERVICE, CRD, Obj, Resource
from deadhead.schema.events import Event


def watches(view: View) -> Iterator[Watch]:
    due = scopes.due_event(view.cluster)
    for each in (CRD, API_SERVICE):
        yield Watch(
            each, due, metadata_only=True, lists=False, resyncs=False, one_of_many=True, optional=True, rediscover=True
        )
    for resource in scopes.kinds(view.policy, view.discovery):
        users = scopes.read_beside(view.policy, resource)
        # Only a worker finds out whether a claim is used. The watcher speaks if the verdict changes in any case.
        contexts = (claims.MOUNTED, claims.REFERENCED, claims.UNUSED) if users else ({},)
        cases = [scopes.scope(view.policy, resource, partial(_given, context)) for context in contexts]
        yield _own(view, cases)
        yield from (_users(cases[0], view.cluster, user) for user in users)


def _own(view: View, cases: list[Scope]) -> Watch:
    def change_key(obj: Obj) -> tuple[float | None, ...] | None:
        times = tuple(_next_look(case, obj) for case in cases)
        return times if any(each is not None for each in times) else None

    def overdue(times: tuple[float | None, ...]) -> bool:
        return any(each is not None and each < time.time() - view.policy.watch.resync for each in times)

    scope = cases[0]
    return Watch(
        scope.resource,
        scope.sweep(view.cluster),
        change_key,
        partial(_event, scope, view.cluster),
        metadata_only=scope.metadata_only,
        deletions_matter=False,
        bundle=_bundle,
        overdue=overdue,
        resyncs=False,
        one_of_many=True,
        optional=True,
    )


def _users(scope: Scope, cluster: str, user: Resource) -> Watch:
    return Watch(
        user,
        scope.sweep(cluster),
        change_key=lambda obj: claims.claims_of(user, obj) or None,
        event=lambda obj: scope.sweep(cluster, obj["metadata"]["namespace"]),
        resyncs=False,
    )


def _given(context: Obj, _claim: Obj) -> Obj:
    return context


def _next_look(scope: Scope, obj: Obj) -> float | None:
    """When a worker must look at `obj`: below zero for "now", and None for "never"."""
    if not (verdict := scope.judge(obj, time.time())):
        return None
    if verdict.delete:
        return -1
    return -verdict.due if verdict.due and verdict.warn else verdict.due


def _event(scope: Scope, cluster: str, obj: Obj) -> Event:
    try:
        return scope.event(cluster, obj)
    except ValueError:  # A bundle can spell names that an event cannot.
        kind, metadata = scope.sweep(cluster).params, obj["metadata"]
        return _about(cluster, [kind | {"namespace": metadata.get("namespace"), "name": metadata["name"]}])


def _bundle(events: list[Event]) -> Event:
    return _about(
        events[0].cluster, [each.params | {"namespace": each.namespace, "name": each.name} for each in events]
    )


def _about(cluster: str | None, objects: list[Obj]) -> Event:
    return Event(action="object.expire", cluster=cluster, params={"objects": objects})
