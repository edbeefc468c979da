"""Says what is wrong with a cluster file, by object and field.

A check is a generator of problems, which names its fields from the mapping that it was given. Its caller adds the way
there with `under_field`, and the outermost caller names the object with `for_object`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten

NO_EFFECT = "has no effect: it reaches no generated object"


@dataclass(frozen=True)
class Problem:
    """One error or warning. The parser and the rules make it, and `deadhead snow validate` prints it."""

    field: str
    message: str
    warning: bool = False
    """True if EKS Anywhere would accept the file, though this is probably a mistake."""
    object: str = ""
    """The kind and name of the object that has the field."""

    def __str__(self) -> str:
        return f"{self.object}: {self.field}: {self.message}"


Problems = Iterator[Problem]


def warning(field: str, message: str) -> Problem:
    return Problem(field, message, warning=True)


def under_field(parent: str, problems: Iterable[Problem]) -> Problems:
    """Prefix each problem's field with the field that holds it: `size` becomes `containersVolume.size`."""
    return (replace(problem, field=f"{parent}.{problem.field}".rstrip(".")) for problem in problems)


def for_object(subject: object, problems: Iterable[Problem]) -> Problems:
    """Name `subject` as the object of each problem."""
    return (replace(problem, object=str(subject)) for problem in problems)


def one_of(field: str, value: str, *allowed: str) -> Problems:
    """Yield an error unless `value` is one of `allowed`."""
    if value in allowed:
        return
    choices = " or ".join(allowed)
    if value:
        yield Problem(field, f"must be {choices}, not {value!r:.80}")
    else:
        yield Problem(field, f"is required: {choices}")


def required(field: str, value: object) -> Problems:
    """Yield an error if `value` is empty or absent."""
    if not value:
        yield Problem(field, "is required")


def raise_if_errors(problems: Iterable[Problem]) -> None:
    """Raise one InvalidInput that lists all errors among `problems`. Warnings are ignored."""
    errors = [str(problem) for problem in problems if not problem.warning]
    if errors:
        raise InvalidInput(shorten("; ".join(errors), 4000))
