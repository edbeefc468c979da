"""Pauses, budgets and breakers. One script checks them all and writes the audit record, so no worker races another."""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from deadhead.base.errors import ClaimLost
from deadhead.ledger.audit import Record
from deadhead.ledger.connection import AUDIT, CLAIMS, Store, key
from deadhead.ledger.queue.job import Job

BUDGETS = ("shoots", "pods", "objects")
EVERYWHERE = "*"
RELEASE_MEMORY = 10

# A charge is a member of the budget's window, dated by its latest write. Its counter is the number of
# deletions that may have happened under it, so it is refunded only if every one of them was refused.
_ADMIT = """
local claims, pauses, breakers, window, audit = unpack(KEYS)
local ask, counters = cjson.decode(ARGV[1]), ARGV[2]
for _, result in ipairs(ask.results) do redis.call('XADD', audit, '*', 'of', result[1], 'result', result[2]) end
if redis.call('HGET', claims, ask.job) ~= ask.claim then return {} end
local pause
for _, cluster in ipairs(ask.clusters) do pause = pause or redis.call('HGET', pauses, cluster) end

local function admit(uid, record)
  if pause then return {'paused', pause} end
  if ask.budget ~= '' then
    local tripped, used = redis.call('HEXISTS', breakers, ask.budget) == 1, redis.call('ZCARD', window)
    local refused = tripped or used >= ask.limit
    if redis.call('ZSCORE', window, uid) then
      -- A place that was only reserved is lost if the limit has been lowered since.
      refused = used > ask.limit and redis.call('GET', counters .. uid) == '0'
    end
    if refused then
      redis.call('HSETNX', breakers, ask.budget, ask.now)
      return {tripped and 'over budget' or 'tripped', ''}
    end
    redis.call('ZADD', window, ask.now, uid)
    redis.call('INCRBY', counters .. uid, ask.deletes and 1 or 0)
    redis.call('EXPIRE', counters .. uid, math.ceil(ask.per))
  end
  return {'admitted', redis.call('XADD', audit, '*', 'json', record)}
end

local answers = {}
redis.call('ZREMRANGEBYSCORE', window, '-inf', ask.now - ask.per)
for i, write in ipairs(ask.writes) do answers[i] = admit(write[1], write[2]) end
redis.call('EXPIRE', window, math.ceil(ask.per))
return answers
"""
_REFUND = """
if redis.call('EXISTS', KEYS[2]) == 1 and redis.call('DECRBY', KEYS[2], ARGV[2]) <= 0 and ARGV[3] == '1' then
  redis.call('DEL', KEYS[2])
  redis.call('ZREM', KEYS[1], ARGV[1])
end
"""


@dataclass(frozen=True)
class Charge:
    budget: str
    uid: str
    limit: int
    per: float
    deletes: bool
    """False for a write that only prepares a deletion, and reserves its place in the budget."""


@dataclass(frozen=True)
class Admission:
    record_id: str = ""
    held: str = ""
    """Why not, if not."""
    tripped: bool = False


class Limits:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._admit = store.redis.register_script(_ADMIT)
        self._refund = store.redis.register_script(_REFUND)

    def admit(
        self,
        job: Job,
        writes: Sequence[tuple[Record, Charge | None]],
        results: Sequence[tuple[str, str]] = (),
        *,
        pausable: bool = True,
    ) -> list[Admission]:
        """Answers for writes to one cluster, in one budget. `results` of earlier records ride along."""
        first, terms = writes[0][0], writes[0][1] or Charge("", "", 0, 0, False)
        request = {
            "job": job.id,
            "claim": job.claim,
            # They differ for a shoot's Runtime, and a pause of either holds its deletion.
            "clusters": [EVERYWHERE, first.cluster, job.cluster] if pausable else [],
            "now": self._store.now(),
            **vars(terms),
            "writes": [
                (charge.uid if charge else "", each.model_dump_json(exclude_defaults=True)) for each, charge in writes
            ],
            "results": results,
        }
        keys = [CLAIMS, key("pauses"), key("breakers"), key("budget", terms.budget), AUDIT]
        answers = self._admit(keys, [orjson.dumps(request), key("charge", "")])
        if not answers:
            raise ClaimLost(job.id)
        return [_admission(answer, detail, terms) for answer, detail in answers]

    def refund(self, charge: Charge, *, release: bool = True) -> None:
        """Takes back one admission that is known to have deleted nothing."""
        keys = [key("budget", charge.budget), key("charge", charge.uid)]
        self._refund(keys, [charge.uid, int(charge.deletes), int(release)])

    def pause(self, cluster: str | None, reason: str) -> None:
        self._redis.hset(key("pauses"), cluster or EVERYWHERE, reason)

    def pauses(self) -> dict[str, str]:
        return dict(self._redis.hgetall(key("pauses")))

    def lift_pause(self, cluster: str | None) -> None:
        """Without a cluster, every pause."""
        if cluster:
            self._redis.hdel(key("pauses"), cluster)
        else:
            self._redis.delete(key("pauses"))
        self.note_release()

    def breakers(self) -> dict[str, float]:
        """The tripped ones, each with its time."""
        return {budget: float(moment) for budget, moment in self._redis.hgetall(key("breakers")).items()}

    def reset(self, budget: str) -> None:
        self._redis.pipeline().hdel(key("breakers"), budget).delete(key("budget", budget)).execute()
        self.note_release()

    def spent(self, budget: str, per: float) -> int:
        return int(self._redis.zcount(key("budget", budget), f"({self._store.now() - per}", "+inf"))

    def note_release(self) -> None:
        self._redis.set(key("released"), 1, ex=RELEASE_MEMORY)

    def just_released(self) -> bool:
        """A job that is being held right now may have been missed by that release, and must look again."""
        return bool(self._redis.exists(key("released")))


def _admission(answer: str, detail: str, terms: Charge) -> Admission:
    if answer == "admitted":
        return Admission(record_id=detail)
    if answer == "paused":
        return Admission(held=detail)
    reason = f"the {terms.budget} budget of {terms.limit:,} is spent: see `deadhead audit`, then run"
    return Admission(held=f"{reason} `deadhead resume --budget {terms.budget}`", tripped=answer == "tripped")
