"""Says which changes of a shoot are worth an event.

Gardener writes a shoot's status all the time. The watcher sends an event only when the shoot's change key changes, so
the key holds all that can alter a decision. It leaves out the annotations that Deadhead writes on the way to a
deletion, or each of those writes would start another job.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from deadhead.base.cel import EvaluationError
from deadhead.features.shoots.gardener import deletion_failed, wait_for_key_rotation, wait_for_migration
from deadhead.features.shoots.kyma.marks import routing_facts
from deadhead.features.shoots.stages import why_woken
from deadhead.features.shoots.staleness import judge_shoot, reads_beyond_the_shoot
from deadhead.fleet.selection import why_not_selected
from deadhead.kube.objects import Obj, dig, labels, terminating
from deadhead.kube.selectors import Selector
from deadhead.safety.marks import keep_marks
from deadhead.schema.policy.shoots import ShootRule, Shoots

_ANY_TIME = 0
"""Stands in for the present, so that a key does not change as time passes. At this time every shoot is still young."""


class ChangeKey(NamedTuple):
    """What the watcher remembers of one shoot. `change_key` makes it."""

    facts_hash: int
    deadline: float
    """When the shoot should be gone, or infinity if no deletion is foreseen."""


def change_key(shoot: Obj, settings: Shoots, selector: Selector) -> ChangeKey:
    """Reduce a shoot to what can alter a decision. `selector` is the section's, which the caller has parsed once."""
    marks = list(keep_marks(shoot))
    facts = (
        str(marks),
        selector.matches(labels(shoot)),
        why_woken(shoot, settings),
        bool(wait_for_migration(shoot, _ANY_TIME)),
        bool(wait_for_key_rotation(shoot, _ANY_TIME)),
        dig(shoot, "status", "lastHibernationTriggerTime"),
        routing_facts(shoot),
        terminating(shoot),
        deletion_failed(shoot),
        *(_rule_outcome(rule, shoot) for rule in settings.rules),
    )
    deadline = None if marks else judge_shoot(shoot, settings, _ANY_TIME).deadline
    return ChangeKey(hash(facts), deadline or math.inf)


def _rule_outcome(rule: ShootRule, shoot: Obj) -> object:
    """Return a value that changes whenever a change of the shoot could make the rule match, or stop matching."""
    if reason := why_not_selected(rule, shoot):
        return reason
    condition = rule.condition
    if not condition:
        return None
    if not reads_beyond_the_shoot(condition):
        with suppress(EvaluationError):
            return condition.holds({"object": shoot})
    # The shoot alone does not settle the condition, so every field of the shoot that the condition reads counts.
    return condition.digest({"object": shoot})
