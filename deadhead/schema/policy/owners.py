"""The `owners` section, and the `params` of what an owner may ask for."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.times import DAY
from deadhead.schema.fields import MAX_REASON_LENGTH, KindName, Moment, Period, Strict
from deadhead.schema.policy.teams import RulesFolder


def _source(text: str) -> str:
    place, _, key = text.partition(":")
    key_is_one_word = key.split() == [key]
    if place not in ("label", "annotation") or not key_is_one_word:
        raise ValueError(f"{text!r:.80} is not label:KEY or annotation:KEY")
    return text


class Owners(Strict):
    """Says how an object's owner is found, where teams keep their own rules, and how far an owner may postpone."""

    sources: list[Annotated[str, AfterValidator(_source)]] = Field(default=[], alias="from")
    """The labels and annotations that name an object's owner, each as `label:KEY` or `annotation:KEY`.

    The first that the object has counts, or else the first that its namespace has.
    """
    teams: RulesFolder = Field(default_factory=tuple, alias="rulesFolder")
    """The path of a folder in which `OWNER.yaml` has that team's own `rules`, which reach only its own objects."""
    max_postpone: Period = 14 * DAY
    """How far from now one `deadhead postpone` may move a deletion."""


class ExplainParams(Strict):
    """The `params` of an action that is about one object of any kind."""

    kind: KindName
    """The object's kind, spelt in any way that kubectl takes."""


class PostponeParams(ExplainParams):
    """The `params` of `object.postpone`. Give exactly one of `for`, `until` and `cancel`."""

    length: Period | None = Field(default=None, alias="for")
    """Keep the object for this long, counted from now."""
    until: Moment | None = None
    """Keep the object until this time."""
    cancel: bool = False
    """Take back the postponement that the object has."""
    version: int | None = None
    """The version of the object's record that was shown. If it has changed, nothing is cancelled."""
    reason: Annotated[str, Field(max_length=MAX_REASON_LENGTH)] = ""
    """Why the deletion is postponed, for the audit log."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        is_given = [self.length is not None, self.until is not None, self.cancel]
        if is_given.count(True) != 1:
            raise ValueError("give exactly one of `for`, `until` and `cancel`")
        return self

    def end(self, now: float) -> float:
        """Return when the postponement ends."""
        return self.until or now + (self.length or 0)
