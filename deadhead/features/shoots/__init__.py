"""Stale Gardener shoots, which go directly or through Kyma."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from deadhead.base.cel import NOW, EvaluationError, Expression
from deadhead.base.patterns import places
from deadhead.features.contract import Feature, View, Watch
from deadhead.features.shoots.gardener import backs_a_seed, key_rotation, migration
from deadhead.features.shoots.kyma.marks import routing
from deadhead.features.shoots.kyma.probes import probes
from deadhead.features.shoots.kyma.router import Router
from deadhead.features.shoots.permissions import permissions
from deadhead.features.shoots.rules import deletion_failed, judge_shoot
from deadhead.features.shoots.stages import current_stage, woken
from deadhead.fleet.selection import left_out
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import NAMESPACE, SHOOT, Obj, dig, labels, terminating
from deadhead.kube.selectors import Selector
from deadhead.safety.fields import unknown_field
from deadhead.safety.marks import keep_marks
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy, switched_on
from deadhead.schema.policy.rules import NAMESPACE_OBJECT
from deadhead.schema.results import Verdict


def scope(snapshot: Snapshot, early: bool = False) -> Scope:
    """`early` is a sender's wish to retire a shoot before its age."""
    settings = switched_on(snapshot.policy.shoots)
    project = cache(lambda name: snapshot.cluster(settings.cluster).get(NAMESPACE, None, name))

    def rule(shoot: Obj, now: float) -> Verdict:
        garden = snapshot.cluster(settings.cluster)
        verdict = judge_shoot(shoot, settings, now, early, project, partial(unknown_field, garden, SHOOT))
        return (verdict.delete and backs_a_seed(garden, shoot)) or verdict

    def look_ahead(shoot: Obj, verdict: Verdict, now: float) -> Verdict:
        if busy := migration(shoot, now):
            return busy
        if isinstance(route := Router(snapshot, now).route(shoot), Verdict):
            return route
        stage = current_stage(shoot, verdict, now)
        if stage and not stage.changes:
            return stage.keeps(verdict)
        if stage and "spec" in (stage.changes or ()) and (busy := key_rotation(shoot, now)):
            return busy
        reason = route.explain(verdict.reason) if route else verdict.reason
        return replace(
            verdict, reason=reason, first=stage.outlook if stage else "", deadline=stage.deletion_at if stage else None
        )

    namespaces = tuple(dict.fromkeys(settings.namespaces))
    return Scope(snapshot.policy, "shoot.retire", SHOOT, rule, namespaces, look_ahead=look_ahead)


def _scopes(view: View) -> list[Scope]:
    return [scope(view.snapshot)] if view.cluster == switched_on(view.policy.shoots).cluster else []


def _sweeps(view: View) -> list[Event]:
    """One for each project: running workers may have a wider policy, and must take nothing that this plan lacks."""
    return [each.sweep(view.cluster, namespace) for each in _scopes(view) for namespace in places(each.namespaces)]


def _watches(view: View) -> Iterator[Watch]:
    settings = switched_on(view.policy.shoots)
    selector, shoots = Selector.parse(settings.selector), scope(view.snapshot)

    def change_key(shoot: Obj) -> tuple[int, float] | None:
        """Nothing that we write ourselves. With it goes the time at which the shoot should be gone."""
        if not shoots.holds(shoot):
            return None
        marks, selected, awake = list(keep_marks(shoot)), selector.matches(labels(shoot)), woken(shoot, settings)
        busy = (
            bool(migration(shoot, 0)),
            bool(key_rotation(shoot, 0)),
            dig(shoot, "status", "lastHibernationTriggerTime"),
        )
        facts = str(marks), selected, awake, *busy, routing(shoot), terminating(shoot), deletion_failed(shoot)
        ruled = [
            left_out(each, shoot) or (each.condition and _outcome(each.condition, shoot)) for each in settings.rules
        ]
        goes = None if marks else judge_shoot(shoot, settings, 0).deadline
        return hash((*facts, *ruled)), goes or math.inf

    def overdue(key: tuple[int, float]) -> bool:
        return key[1] < time.time() - view.policy.watch.resync

    for sweep in _sweeps(view):
        yield Watch(
            SHOOT,
            sweep,
            change_key,
            partial(shoots.event, view.cluster),
            sweep.namespace,
            overdue=overdue,
            has_records=True,
        )


def _outcome(condition: Expression, shoot: Obj) -> object:
    """Where the shoot alone does not settle it, all that it reads of the shoot."""
    if not (condition.reads(NOW) or condition.reads(NAMESPACE_OBJECT)):
        with suppress(EvaluationError):
            return condition.holds({"object": shoot})
    return condition.digest({"object": shoot})


def _control_plane(policy: Policy) -> list[str]:
    kyma = switched_on(policy.shoots).kyma
    return [kyma.runtimes_cluster] if kyma and kyma.runtimes_cluster else []


FEATURE = Feature(
    "shoots",
    permissions,
    other_clusters=_control_plane,
    sweeps=_sweeps,
    scopes=_scopes,
    watches=_watches,
    probes=probes,
)
