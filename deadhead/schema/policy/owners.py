"""Who owns an object, and the `params` of what an owner may ask for."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.times import DAY
from deadhead.schema.fields import KindName, Moment, Period, Strict


def _source(text: str) -> str:
    place, _, key = text.partition(":")
    if place not in ("label", "annotation") or key.split() != [key]:
        raise ValueError(f"{text!r:.80} is not label:KEY or annotation:KEY")
    return text


class Owners(Strict):
    sources: list[Annotated[str, AfterValidator(_source)]] = Field(default=[], alias="from")
    """Such as `label:team`. The first that the object has counts, or else the first that its namespace has."""
    max_postpone: Period = 14 * DAY
    """How far ahead one `postpone` may reach."""


class ExplainParams(Strict):
    kind: KindName
    """Spelt in any way that kubectl takes."""


class PostponeParams(ExplainParams):
    length: Period | None = Field(default=None, alias="for")
    """Counted from now."""
    until: Moment | None = None
    cancel: bool = False
    """Take back the postponement that the object has."""
    version: int | None = None
    """The version of the object's record that was shown. If it has changed, nothing is cancelled."""
    reason: Annotated[str, Field(max_length=300)] = ""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.length is not None) + (self.until is not None) + self.cancel != 1:
            raise ValueError("give exactly one of `for`, `until` and `cancel`")
        return self

    def end(self, now: float) -> float:
        """Return when the postponement ends."""
        return self.until or now + (self.length or 0)
