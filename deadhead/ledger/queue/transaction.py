"""Writes that take effect together, and only if what was read for them still holds.

A `Transaction` collects conditions and writes in memory, and sends them all to lua/commit.lua. Redis's own WATCH and
MULTI would do the same, in three round trips for each job. This takes two for any number of jobs: one to read, and one
to commit.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import orjson

# redis-py's command methods, such as `zadd`, all end in `execute_command`. The type checker is told that the base is a
# pipeline, so that a transaction can be passed to any function that takes one.
if TYPE_CHECKING:
    from deadhead.ledger.connection import Pipeline as Commands
else:
    from redis.commands.core import CoreCommands as Commands


class Transaction(Commands):
    """Takes Redis commands as a pipeline does. `Storage` makes one for each change of jobs.

    Lua limits each command to 8,000 words, so a caller must split a longer one.
    """

    # redis-py's protocol asks for this attribute, and the commands that are used here do not touch it.
    _event_dispatcher: Any = None

    def __init__(self) -> None:
        self.writes: list[tuple[object, ...]] = []
        self._conditions: list[tuple[tuple[str, ...], str]] = []
        self._read_callbacks: dict[tuple[str, ...], Callable[[Any], object]] = {}
        self._released_manifests: list[str] = []
        self._deletions: list[tuple[dict[str, Any], list[str], list[str], float]] = []

    def require(self, *command: str, reply: str | list[str] | None) -> None:
        """Let the transaction take effect only if Redis still gives this reply to the command."""
        # The script turns the real reply into text in the same way.
        expected = " ".join(reply) if isinstance(reply, list) else (reply or "")
        self._conditions.append((command, expected))

    def read(self, *command: str, then: Callable[[Any], object]) -> None:
        """Run a read after the writes, and call `then` with its reply. This saves the read its own round trip."""
        self._read_callbacks[command] = then

    def release_manifests(self, digest: str) -> None:
        """Delete these manifests together with the writes, unless something still needs them afterwards."""
        self._released_manifests.append(digest)

    def count_deletions(self, series: dict[str, Any], uids: list[str], leaving: list[str], now: float) -> None:
        """Add objects that are gone to the totals of a rule and an owner, together with the writes."""
        self._deletions.append((series, uids, leaving, now))

    def execute_command(self, *command: object, **_: Any) -> Self:
        """Keep the command for `commit`, instead of sending it."""
        self.writes.append(command)
        return self

    def commit(self, script: Any) -> bool:
        """Send the transaction. Return False if a condition has failed, in which case nothing was written.

        `script` is lua/commit.lua, registered. A transaction with no writes is not sent, and counts as committed.
        """
        if not self.writes:
            return True
        parts = [self._conditions, self.writes, list(self._read_callbacks), self._released_manifests, self._deletions]
        replies = script(args=[orjson.dumps(parts, default=bytes.decode)])
        if replies is None:
            return False
        for callback, reply in zip(self._read_callbacks.values(), replies, strict=True):
            callback(reply)
        return True
