"""Parses the names of states that a person filters a list by. Jobs and object records each have their own states."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TypeVar

from deadhead.base.errors import InvalidInput
from deadhead.schema.fields import spelling_hint

AnyState = TypeVar("AnyState", bound=StrEnum)


def parse_state_names(names: Sequence[str] | None, state_type: type[AnyState]) -> list[AnyState]:
    """Return the named states in the order given, each once. Refuse an unknown name, and suggest the nearest."""
    known_names = [state.value for state in state_type]
    states = []
    for name in dict.fromkeys(names or ()):
        if name not in known_names:
            raise InvalidInput(f"unknown state {name:.60} ({spelling_hint(name, known_names)})")
        states.append(state_type(name))
    return states
