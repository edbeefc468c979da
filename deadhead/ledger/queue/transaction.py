"""Writes that take effect together, and only if what was read for them still holds.

WATCH and MULTI would do the same, in three round trips for each job. This takes two, for any number of jobs.
"""

from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from deadhead.ledger.connection import Pipeline as Commands
else:
    from redis.commands.core import CoreCommands as Commands

# Each command is its length and its words. The first ARGV[1] are reads, each followed by the reply that it must give.
COMMIT = """
local at = 2
local function run()
  local first = at + 1
  at = first + tonumber(ARGV[at])
  return redis.call(unpack(ARGV, first, at - 1))
end
for _ = 1, tonumber(ARGV[1]) do
  local reply = run() or ''
  if type(reply) == 'table' then reply = table.concat(reply, ' ') end
  if reply ~= ARGV[at] then return 0 end
  at = at + 1
end
while at <= #ARGV do run() end
return 1
"""


class Transaction(Commands):
    """Takes commands as a pipeline does. Lua limits each to 8,000 words."""

    _event_dispatcher: Any = None  # redis-py's protocol asks for one, and these commands do not use it.

    def __init__(self) -> None:
        self._conditions: list[tuple[object, ...]] = []
        self._writes: list[object] = []

    def provided(self, *command: str, answers: str | list[str] | None) -> None:
        reply = " ".join(answers) if isinstance(answers, list) else answers or ""
        self._conditions.append((len(command), *command, reply))

    def execute_command(self, *command: object, **_: Any) -> Self:
        self._writes += (len(command), *command)
        return self

    def commit(self, script: Any) -> bool:
        """False if a condition failed, and nothing was written. `script` is COMMIT, registered."""
        conditions = (word for condition in self._conditions for word in condition)
        return not self._writes or bool(script(args=[len(self._conditions), *conditions, *self._writes]))
