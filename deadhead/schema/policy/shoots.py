"""The `shoots` section, and the `params` of `shoot.retire`."""

from deadhead.base.times import HOUR
from deadhead.schema.fields import (
    ClusterName,
    Duration,
    LabelSelector,
    Namespaces,
    Period,
    Section,
    Strict,
    newer,
)
from deadhead.schema.policy.kyma import Kyma


class Shoots(Section):
    cluster: ClusterName = "default"
    namespaces: Namespaces
    max_age: Period
    selector: LabelSelector = "owner.do-not-delete!=true"
    stuck_after: Period = 2 * HOUR
    allow_early: bool = False
    approval: bool = False
    warn_for: Duration = 0
    hibernate_for: Duration = 0
    ignore_scheduled_wake_ups: bool = newer(False)
    """Only a person's waking stops a retirement. A shoot that a hibernation schedule wakes is put to sleep again."""
    kyma: Kyma | None = None


class RetireParams(Strict):
    now: bool = False
    """Retire the shoot before its age. Needs the event's `uid`, and `shoots.allowEarly` in the policy."""
