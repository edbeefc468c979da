"""Who owns an object, and the `params` of what an owner may ask for."""

from typing import Annotated

from pydantic import AfterValidator, Field

from deadhead.base.times import DAY
from deadhead.schema.fields import KindName, Period, Strict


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
    length: Period = Field(alias="for")
    """Counted from now."""
    reason: Annotated[str, Field(max_length=300)] = ""
