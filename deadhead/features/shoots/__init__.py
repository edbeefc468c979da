"""Retires stale Gardener shoots. A shoot that Kyma has made goes through Kyma, and any other is deleted directly.

This package only reads and judges. The steps that write are in `workers.chains.shoots`. Start with `staleness`.

- `staleness` says whether a shoot is old enough to go, by the section's `maxAge` and rules.
- `stages` says where a stale shoot stands in its warning and hibernation, and makes the patches for those.
- `confirmation` makes the patches that confirm a deletion to Gardener, and that take the confirmation back.
- `gardener` reads from a shoot's status what Gardener would refuse, and how a deletion is going.
- `kyma` chooses the route through Kyma, and holds the clients of Kyma's services.
- `change_keys` says which changes of a shoot the watcher reports.
- `permissions` lists the rights that all this needs.
"""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from deadhead.base.patterns import namespaces_to_list
from deadhead.features.contract import ClusterView, Feature, Watch
from deadhead.features.shoots.change_keys import ChangeKey, change_key
from deadhead.features.shoots.gardener import keep_if_backing_a_seed, wait_for_key_rotation, wait_for_migration
from deadhead.features.shoots.kyma.probes import probes
from deadhead.features.shoots.kyma.router import Router
from deadhead.features.shoots.permissions import permissions
from deadhead.features.shoots.stages import current_stage
from deadhead.features.shoots.staleness import judge_shoot
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import NAMESPACE, SHOOT, Obj
from deadhead.kube.selectors import Selector
from deadhead.safety.fields import unknown_field
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.results import Verdict


def scope(snapshot: Snapshot, early: bool = False) -> Scope:
    """Return the shoots that the policy covers, with the function that judges each.

    With `early`, the sender of an event has asked to retire a shoot before its age.
    """
    settings = switched_on(snapshot.policy.shoots)

    @cache
    def read_namespace(name: str) -> Obj | None:
        return snapshot.cluster(settings.cluster).get(NAMESPACE, None, name)

    def judge(shoot: Obj, now: float) -> Verdict:
        garden = snapshot.cluster(settings.cluster)
        verdict = judge_shoot(shoot, settings, now, early, read_namespace, partial(unknown_field, garden, SHOOT))
        if not verdict.delete:
            return verdict
        return keep_if_backing_a_seed(garden, shoot) or verdict

    namespaces = tuple(dict.fromkeys(settings.namespaces))
    return Scope(snapshot.policy, "shoot.retire", SHOOT, judge, namespaces, look_ahead=partial(_look_ahead, snapshot))


def _look_ahead(snapshot: Snapshot, shoot: Obj, verdict: Verdict, now: float) -> Verdict:
    """Add to a stale shoot's verdict what the chain's later steps would find, so that a plan agrees with a real run."""
    if waiting := wait_for_migration(shoot, now):
        return waiting

    deprovisioning = Router(snapshot, now).route(shoot)
    if isinstance(deprovisioning, Verdict):
        return deprovisioning

    stage = current_stage(shoot, verdict, now)
    if stage and not stage.patch:
        return stage.verdict_while_it_lasts(verdict)
    if stage and stage.hibernates and (waiting := wait_for_key_rotation(shoot, now)):
        return waiting

    reason = deprovisioning.add_route_to(verdict.reason) if deprovisioning else verdict.reason
    if stage:
        return replace(verdict, reason=reason, pending_stages=stage.forecast, deadline=stage.deletion_at)
    return replace(verdict, reason=reason, pending_stages="", deadline=None)


def _scopes(view: ClusterView) -> list[Scope]:
    is_the_garden = view.cluster == switched_on(view.policy.shoots).cluster
    return [scope(view.snapshot)] if is_the_garden else []


def _sweeps(view: ClusterView) -> list[Event]:
    """Return one sweep for each project.

    The workers may have a wider policy than the command that sends the sweeps. One sweep of the whole garden would
    let them delete shoots that the command's plan does not show.
    """
    return [
        shoots.sweep_event(view.cluster, namespace)
        for shoots in _scopes(view)
        for namespace in namespaces_to_list(shoots.namespaces)
    ]


def _watches(view: ClusterView) -> Iterator[Watch]:
    settings = switched_on(view.policy.shoots)
    selector = Selector.parse(settings.selector)
    shoots = scope(view.snapshot)

    def key_if_in_scope(shoot: Obj) -> ChangeKey | None:
        return change_key(shoot, settings, selector) if shoots.includes(shoot) else None

    def is_overdue(key: ChangeKey) -> bool:
        return key.deadline < time.time() - view.policy.watch.resync

    for sweep in _sweeps(view):
        yield Watch(
            SHOOT,
            sweep,
            change_key=key_if_in_scope,
            event_for=partial(shoots.event_for, view.cluster),
            namespace=sweep.namespace,
            is_overdue=is_overdue,
            has_records=True,
        )


def _kyma_control_plane(policy: Policy) -> list[str]:
    kyma = switched_on(policy.shoots).kyma
    return [kyma.runtimes_cluster] if kyma and kyma.runtimes_cluster else []


FEATURE = Feature(
    "shoots",
    permissions,
    other_clusters=_kyma_control_plane,
    sweeps=_sweeps,
    scopes=_scopes,
    watches=_watches,
    service_checks=probes,
)
