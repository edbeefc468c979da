"""Writes that take effect together, and only if what was read for them still holds.

WATCH and MULTI would do the same, in three round trips for each job. This takes two, for any number of jobs.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import orjson

if TYPE_CHECKING:
    from deadhead.ledger.connection import Pipeline as Commands
else:
    from redis.commands.core import CoreCommands as Commands


class Transaction(Commands):
    """Takes commands as a pipeline does. Lua limits each to 8,000 words."""

    _event_dispatcher: Any = None  # redis-py's protocol asks for one, and these commands do not use it.

    def __init__(self) -> None:
        self.writes: list[tuple[object, ...]] = []
        self._conditions: list[tuple[tuple[str, ...], str]] = []
        self._reads: dict[tuple[str, ...], Callable[[Any], object]] = {}
        self._released: list[str] = []

    def provided(self, *command: str, answers: str | list[str] | None) -> None:
        self._conditions.append((command, " ".join(answers) if isinstance(answers, list) else answers or ""))

    def read(self, *command: str, then: Callable[[Any], object]) -> None:
        """Saves a round trip: `then` gets the reply, once the writes have taken effect."""
        self._reads[command] = then

    def release_manifests(self, digest: str) -> None:
        """Delete these manifests together with the writes, unless something still needs them afterwards."""
        self._released.append(digest)

    def execute_command(self, *command: object, **_: Any) -> Self:
        self.writes.append(command)
        return self

    def commit(self, script: Any) -> bool:
        """False if a condition failed, and nothing was written. `script` is lua/commit.lua, registered."""
        if not self.writes:
            return True
        parts = [self._conditions, self.writes, list(self._reads), self._released]
        replies = script(args=[orjson.dumps(parts, default=bytes.decode)])
        if replies is None:
            return False
        for then, reply in zip(self._reads.values(), replies, strict=True):
            then(reply)
        return True
