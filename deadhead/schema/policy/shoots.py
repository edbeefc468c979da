"""The `shoots` section, and the `params` of `shoot.retire`."""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Self

from pydantic import Field, model_validator

from deadhead.base.times import HOUR
from deadhead.schema.fields import (
    ClusterName,
    Duration,
    LabelSelector,
    Namespaces,
    Period,
    Strict,
)
from deadhead.schema.policy.action import Action
from deadhead.schema.policy.kyma import Kyma
from deadhead.schema.policy.registration import FeatureSection
from deadhead.schema.policy.rules import BaseRule
from deadhead.schema.results import Topic


class ShootRule(BaseRule):
    """The keys that it leaves out are the section's."""

    keep: bool = False
    max_age: Period | None = None
    warn_for: Duration | None = None
    hibernate_for: Duration | None = None
    approval: bool | None = None
    allow_early: bool | None = None


class RetireParams(Strict):
    now: bool = False
    """Retire the shoot before its age. Needs the event's `uid`, and `shoots.allowEarly` in the policy."""


_EVENT_REASONS: Mapping[Topic, str] = {
    "warned": "RetirementScheduled",
    "hibernated": "RetirementHibernation",
    "deleted": "Retired",
    "stuck": "RetirementStuck",
    "failed": "RetirementFailed",
    "breaker-tripped": "RetirementHeld",
}


class Shoots(FeatureSection):
    feature_name: ClassVar[str] = "shoots"
    actions: ClassVar[Mapping[str, Action]] = {
        "shoot.retire": Action(
            kind="Shoot",
            params=RetireParams,
            undoable=True,
            by_time=True,
            backs_up=False,
            api_version="core.gardener.cloud/v1beta1",
            event_reasons=_EVENT_REASONS,
        )
    }

    cluster: ClusterName = "default"
    namespaces: Namespaces
    max_age: Period | None = None
    """May be left out beside `rules`. A shoot that no rule matches is then kept."""
    selector: LabelSelector = "owner.do-not-delete!=true"
    stuck_after: Period = 2 * HOUR
    allow_early: bool = False
    approval: bool = False
    warn_for: Duration = 0
    hibernate_for: Duration = 0
    ignore_scheduled_wake_ups: bool = False
    """Only a person's waking stops a retirement. A shoot that a hibernation schedule wakes is put to sleep again."""
    kyma: Kyma | None = None
    rules: list[ShootRule] = Field(default=[])
    """The first that matches decides."""

    @model_validator(mode="after")
    def _has_an_age(self) -> Self:
        if self.max_age is None and not self.rules:
            raise ValueError("maxAge: is required")
        for rule in self.rules:
            if rule.keep and rule.max_age:
                raise ValueError(f"rule {rule.name} has both `keep` and `maxAge`")
            if not (rule.keep or rule.max_age or self.max_age):
                raise ValueError(f"rule {rule.name} needs `maxAge` or `keep: true`")
        return self

    def under(self, rule: str) -> "Shoots":
        """With the keys of the rule of that name, if there is one."""
        return self._by_rule.get(rule, self)

    @cached_property
    def _by_rule(self) -> dict[str, "Shoots"]:
        keys = ("max_age", "warn_for", "hibernate_for", "approval", "allow_early")
        return {
            rule.name: self.model_copy(update={key: value for key, value in rule if key in keys and value is not None})
            for rule in self.rules
        }
