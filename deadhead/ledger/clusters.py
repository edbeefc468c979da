"""What processes agree on about clusters: who each is, whose turn it is to ask it, and which are failing."""

from deadhead.base.times import DAY, MINUTE
from deadhead.ledger.store import FAILING, Store, key

SET_ASIDE_FOR = MINUTE
CATCHING_UP = 30
"""For so long after a cluster was made again, a process that still sees the old one is taken to lag."""

_INCARNATION = """
local ours, now = ARGV[1], tonumber(ARGV[2])
local function same(theirs)
  local uid, ca = string.match(ours, '^(.-)/(.*)$')
  local their_uid, their_ca = string.match(theirs, '^(.-)/(.*)$')
  if uid ~= '' and their_uid ~= '' then return uid == their_uid end
  return ca == their_ca
end
local current, previous, since = unpack(redis.call('HMGET', KEYS[1], 'current', 'previous', 'since'))
if current and not same(current) then
  if previous and same(previous) and now < since + ARGV[3] then return false end
  since = ARGV[2]
  redis.call('HSET', KEYS[1], 'previous', current, 'since', since)
end
redis.call('HSET', KEYS[1], 'current', ours)
redis.call('EXPIRE', KEYS[1], ARGV[4])
return since or '0'
"""
_TURN = """
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local turn = math.max(now, tonumber(redis.call('GET', KEYS[1]) or 0))
redis.call('SET', KEYS[1], string.format('%.6f', turn + ARGV[1]), 'EX', math.ceil(turn - now + ARGV[1]))
return string.format('%.6f', turn - now)
"""


class Clusters:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._incarnation, self._turn = (store.redis.register_script(each) for each in (_INCARNATION, _TURN))

    def made_again(self, name: str, fingerprint: str) -> float | None:
        """Since when the name has meant this cluster and no earlier one: 0 if always. None if it means a later one."""
        since = self._incarnation(
            [key("cluster", name)], [fingerprint, repr(self._store.now()), CATCHING_UP, int(90 * DAY)]
        )
        return None if since is None else float(since)

    def book_turn(self, name: str, interval: float) -> float:
        """How long to wait before a request, so that those of all processes are `interval` apart."""
        return float(self._turn([key("turn", name)], [repr(interval)]))

    def set_aside(self, name: str) -> None:
        """For a minute, the cluster's jobs share a few slots with those of other failing clusters."""
        now = self._store.now()
        self._redis.pipeline().zadd(FAILING, {name: now + SET_ASIDE_FOR}).zremrangebyscore(FAILING, 0, now).execute()

    def bring_back(self, name: str) -> None:
        wake_up = key("bell", "")
        self._redis.pipeline().zrem(FAILING, name).lpush(wake_up, 1).ltrim(wake_up, 0, 0).expire(wake_up, 60).execute()

    def failing(self) -> list[str]:
        return list(self._redis.zrangebyscore(FAILING, self._store.now(), "+inf"))
