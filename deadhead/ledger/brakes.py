"""Pauses, budgets and breakers. One script checks them all and writes the audit record, so no worker races another."""

from collections.abc import Sequence
from dataclasses import dataclass

from deadhead.errors import ClaimLost
from deadhead.ledger.audit import Record
from deadhead.ledger.store import AUDIT, CLAIMS, Store, key

BUDGETS = ("shoots", "pods", "objects")
EVERYWHERE = "*"
RELEASE_MEMORY = 10

# A charge is a member of the budget's window, dated by its latest write. Its counter is the number of
# deletions that may have happened under it, so it is refunded only if every one of them was refused.
_ADMIT = """
local claims, pauses, breakers, window, counter, audit = unpack(KEYS)
local job, claim, cluster, record, budget, member, limit, now, per, deletes = unpack(ARGV)
for i = 11, #ARGV, 2 do redis.call('XADD', audit, '*', 'of', ARGV[i], 'result', ARGV[i + 1]) end
if redis.call('HGET', claims, job) ~= claim then return {'lost', ''} end
if cluster ~= '' then
  local pause = redis.call('HGET', pauses, '*') or redis.call('HGET', pauses, cluster)
  if pause then return {'paused', pause} end
end
if budget ~= '' then
  redis.call('ZREMRANGEBYSCORE', window, '-inf', now - per)
  if not redis.call('ZSCORE', window, member) then
    if redis.call('HEXISTS', breakers, budget) == 1 then return {'over budget', ''} end
    if redis.call('ZCARD', window) >= tonumber(limit) then
      redis.call('HSET', breakers, budget, now)
      return {'tripped', ''}
    end
  end
  redis.call('ZADD', window, now, member)
  redis.call('EXPIRE', window, math.ceil(per))
  redis.call('INCRBY', counter, deletes)
  redis.call('EXPIRE', counter, math.ceil(per))
end
return {'admitted', redis.call('XADD', audit, '*', 'json', record)}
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


class Brakes:
    def __init__(self, store: Store) -> None:
        self._store, self._redis = store, store.redis
        self._admit = store.redis.register_script(_ADMIT)
        self._refund = store.redis.register_script(_REFUND)

    def admit(
        self,
        record: Record,
        claim: str,
        charge: Charge | None,
        results: Sequence[tuple[str, str]] = (),
        *,
        pausable: bool = True,
    ) -> Admission:
        """`results` of earlier records ride along, which halves a batch's round trips."""
        terms = charge or Charge("", "", 0, 0, False)
        answer, detail = self._admit(
            [CLAIMS, key("pauses"), key("breakers"), *_keys(terms), AUDIT],
            [
                *(record.job, claim, record.cluster if pausable else ""),
                record.model_dump_json(exclude_defaults=True),
                *(terms.budget, terms.uid, terms.limit, self._store.now(), terms.per, int(terms.deletes)),
                *(part for pair in results for part in pair),
            ],
        )
        match answer:
            case "admitted":
                return Admission(record_id=detail)
            case "lost":
                raise ClaimLost(record.job)
            case "paused":
                return Admission(held=detail)
        reason = f"the {terms.budget} budget of {terms.limit:,} is spent: see `deadhead audit`, then run"
        return Admission(held=f"{reason} `deadhead resume --budget {terms.budget}`", tripped=answer == "tripped")

    def refund(self, charge: Charge, *, release: bool = True) -> None:
        """Takes back one admission that is known to have deleted nothing."""
        self._refund(_keys(charge), [charge.uid, int(charge.deletes), int(release)])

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


def _keys(charge: Charge) -> list[str]:
    return [key("budget", charge.budget), key("charge", charge.uid)]
