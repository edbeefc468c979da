"""What is wrong with a cluster file, by object and field."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten


@dataclass(frozen=True)
class Problem:
    field: str
    message: str
    warning: bool = False
    """Upstream would accept the file."""
    object: str = ""

    def __str__(self) -> str:
        return f"{self.object}: {self.field}: {self.message}"


Problems = Iterator[Problem]


def warning(field: str, message: str) -> Problem:
    return Problem(field, message, warning=True)


def under(field: str, problems: Iterable[Problem]) -> Problems:
    """The problems of a part, with their fields named from the part that holds it."""
    return (replace(each, field=f"{field}.{each.field}".rstrip(".")) for each in problems)


def about(subject: object, problems: Iterable[Problem]) -> Problems:
    return (replace(each, object=str(subject)) for each in problems)


def one_of(field: str, value: str, *allowed: str) -> Problems:
    """A blank among `allowed` makes the field optional."""
    if value not in allowed:
        choices = " or ".join(filter(None, allowed))
        yield Problem(field, f"must be {choices}, not {value!r:.80}" if value else f"is required: {choices}")


def required(field: str, value: object) -> Problems:
    if not value:
        yield Problem(field, "is required")


def refuse_errors(problems: Iterable[Problem]) -> None:
    if errors := [str(each) for each in problems if not each.warning]:
        raise InvalidInput(shorten("; ".join(errors), 4000))


NO_EFFECT = "has no effect: it reaches no generated object"
