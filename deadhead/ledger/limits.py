"""Pauses, budgets and breakers. One script checks them all and writes the audit record, so no worker races another."""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from deadhead.base.errors import ClaimLost
from deadhead.ledger.audit import Record
from deadhead.ledger.continuity import BEHIND, LOST, LOST_REASON, UNREPLICATED, Continuity
from deadhead.ledger.queue.job import Job
from deadhead.ledger.store import AUDIT, BREAKERS, CLAIMS, PAUSES, RELEASED, WORKERS, Store, key
from deadhead.ledger.workers import SILENT_AFTER

BUDGETS = ("shoots", "pods", "objects")
EVERYWHERE = "*"
RELEASE_MEMORY = 10
REFUND_MEMORY = 600
PAUSE_ENDS = key("pause-ends")

# A pause and a trip leave an entry `of -` in the audit stream, so that their loss is noticed.
# A charge is a member of the budget's window, dated by its latest write. Its counter is the number of
# deletions that may have happened under it, so it is refunded only if every one of them was refused.
_ADMIT = (
    BEHIND
    + """
local claims, pauses, breakers, audit, workers, lost = unpack(KEYS)
local ask, counters, windows = cjson.decode(ARGV[1]), ARGV[2], ARGV[3]
if behind(ask.known) then return 'behind' end
for _, result in ipairs(ask.results) do redis.call('XADD', audit, '*', 'of', result[1], 'result', result[2]) end
if redis.call('HGET', claims, ask.job) ~= ask.claim then return {} end
local pause
for _, cluster in ipairs(ask.clusters) do pause = pause or redis.call('HGET', pauses, cluster) end
local disputed = false
for _, record in ipairs(#ask.clusters > 0 and redis.call('HVALS', workers) or {}) do
  local worker = cjson.decode(record)
  if worker.crew == '' and worker.seen >= ask.aliveSince then
    disputed = disputed or worker.policy ~= ask.policy or (worker.problem or '') ~= ''
  end
end

local function refusal(uid, breaker, limit)
  local charges = windows .. breaker
  local tripped, used = redis.call('HEXISTS', breakers, breaker) == 1, redis.call('ZCARD', charges)
  local refused = tripped or used >= limit
  if redis.call('ZSCORE', charges, uid) then
    -- A place that was only reserved is lost if the limit has been lowered since.
    refused = used > limit and redis.call('GET', counters .. uid) == '0'
  end
  if not refused then return end
  redis.call('HSETNX', breakers, breaker, ask.now)
  if not tripped then redis.call('XADD', audit, '*', 'of', '-', 'result', '') end
  return {tripped and 'over budget' or 'tripped', breaker}
end

local function admit(uid, record)
  if disputed then return {'disputed', ''} end
  if pause then return {'paused', pause} end
  if ask.budget ~= '' then
    if redis.call('EXISTS', lost) == 1 then return {'lost', ''} end
    for _, each in ipairs(ask.limits) do
      local refused = refusal(uid, each[1], each[2])
      if refused then return refused end
    end
    for _, each in ipairs(ask.limits) do redis.call('ZADD', windows .. each[1], ask.now, uid) end
    redis.call('INCRBY', counters .. uid, ask.deletes and 1 or 0)
    redis.call('EXPIRE', counters .. uid, math.ceil(ask.per))
  end
  return {'admitted', redis.call('XADD', audit, '*', 'json', record)}
end

local answers = {}
for _, each in ipairs(ask.limits) do redis.call('ZREMRANGEBYSCORE', windows .. each[1], '-inf', ask.now - ask.per) end
for i, write in ipairs(ask.writes) do answers[i] = admit(write[1], write[2]) end
for _, each in ipairs(ask.limits) do redis.call('EXPIRE', windows .. each[1], math.ceil(ask.per)) end
return answers
"""
)
_RELEASE = """
local counter, uid, deletions, release = KEYS[1], ARGV[1], ARGV[2], ARGV[3] == '1'
if redis.call('EXISTS', counter) == 1 and redis.call('DECRBY', counter, deletions) <= 0 and release then
  redis.call('DEL', counter)
  for at = 2, #KEYS do redis.call('ZREM', KEYS[at], uid) end
end
"""
# Two jobs can share a counter. So an admission is taken back once, though a lost reply makes the client ask twice,
# and only from a Redis that has it, which a new master may not.
_REFUND = f"""
local entry = redis.call('XRANGE', '{AUDIT}', ARGV[4], ARGV[4])[1]
if not entry or entry[2][2] ~= ARGV[5] then return end
if not redis.call('SET', '{key("refunded")}:' .. ARGV[4], 1, 'NX', 'EX', {REFUND_MEMORY}) then return end
{_RELEASE}"""
# A pause never shortens one that is there: that may be someone else's, for an incident.
_PAUSE = """
local pauses, ends, audit = unpack(KEYS)
local cluster, reason, ending = ARGV[1], ARGV[2], tonumber(ARGV[3])
local paused, ended = redis.call('HEXISTS', pauses, cluster) == 1, tonumber(redis.call('ZSCORE', ends, cluster))
if paused and ending and (not ended or ended > ending) then return 0 end
redis.call('HSET', pauses, cluster, reason)
if ending then redis.call('ZADD', ends, ARGV[3], cluster) else redis.call('ZREM', ends, cluster) end
redis.call('XADD', audit, '*', 'of', '-', 'result', '')
return 1
"""
_END_PAUSES = """
local over = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[1])
for _, cluster in ipairs(over) do redis.call('HDEL', KEYS[1], cluster) redis.call('ZREM', KEYS[2], cluster) end
return over
"""


@dataclass(frozen=True)
class Charge:
    budget: str
    uid: str
    limit: int
    per: float
    deletes: bool
    """False for a write that only prepares a deletion, and reserves its place in the budget."""
    narrower: tuple[tuple[str, int], ...] = ()
    """The breakers of its rule and its cluster, each with its limit."""

    @property
    def limits(self) -> dict[str, int]:
        return dict(self.narrower) | ({self.budget: self.limit} if self.budget else {})

    @property
    def keys(self) -> list[str]:
        """Its counter, and then its windows."""
        return [key("charge", self.uid), *(key("budget", each) for each in self.limits)]


@dataclass(frozen=True)
class Admission:
    record_id: str = ""
    stored: str = ""
    """The record's JSON. After a failover, its id alone may be another's."""
    held: str = ""
    """Why not, if not."""
    tripped: bool = False
    disputed: bool = False
    """Not every live worker has the job's policy."""
    passing: bool = False
    """The hold will end without a person."""


class Limits:
    def __init__(self, store: Store, continuity: Continuity) -> None:
        self._store, self._redis, self._continuity = store, store.redis, continuity
        self._admit = store.redis.register_script(_ADMIT)
        self._refund, self._release = map(store.redis.register_script, (_REFUND, _RELEASE))

    def admit(
        self,
        job: Job,
        writes: Sequence[tuple[Record, Charge | None]],
        results: Sequence[tuple[str, str]] = (),
        *,
        pausable: bool = True,
        names: Sequence[str] = (),
    ) -> list[Admission]:
        """Answers for writes to one cluster, in one budget. `results` of earlier records ride along.

        `names` are the further names of that cluster and of the job's. A pause under any of them holds the writes.
        """
        continuity, first, terms = self._continuity, writes[0][0], writes[0][1] or Charge("", "", 0, 0, False)
        unreplicated = Admission(held=UNREPLICATED, passing=True)
        if pausable and continuity.unreplicated and not results:
            return [unreplicated] * len(writes)
        if not continuity.known.epoch:
            continuity.check()
        stored = [
            (charge.uid if charge else "", each.model_dump_json(exclude_defaults=True)) for each, charge in writes
        ]
        request = {
            "job": job.id,
            "claim": job.claim,
            "policy": job.policy,
            # They differ for a shoot's Runtime, and a pause of either holds its deletion.
            "clusters": [EVERYWHERE, first.cluster, job.cluster, *names] if pausable else [],
            "now": (now := self._store.now()),
            "aliveSince": now - SILENT_AFTER,
            "known": {"epoch": continuity.known.epoch, "entry": continuity.known.entry},
            **vars(terms) | {"limits": list(terms.limits.items())},
            "writes": stored,
            "results": results,
        }
        keys = [CLAIMS, PAUSES, BREAKERS, AUDIT, WORKERS, LOST]
        answers = self._admit(keys, [orjson.dumps(request), key("charge", ""), key("budget", "")])
        if answers == "behind":
            continuity.check()
            return self.admit(job, writes, results, pausable=pausable, names=names)
        if not answers:
            raise ClaimLost(job.id)
        admissions = [
            _admission(answer, detail, terms, record)
            for (answer, detail), (_, record) in zip(answers, stored, strict=True)
        ]
        if any(each.tripped for each in admissions):
            continuity.check()
        recorded = [(each, charge) for each, (_, charge) in zip(admissions, writes, strict=True) if not each.held]
        if not recorded or not pausable or continuity.confirm(recorded[-1][0].record_id):
            return admissions
        for admission, charge in recorded:
            self._redis.xadd(AUDIT, {"of": admission.record_id, "result": f"refused: {UNREPLICATED}"})
            if charge:
                self.refund(charge, admission)
        return [each if each.held else unreplicated for each in admissions]

    def refund(self, charge: Charge, admission: Admission, *, release: bool = True) -> None:
        """Takes back an admission that is known to have deleted nothing."""
        self._refund(
            charge.keys, [charge.uid, int(charge.deletes), int(release), admission.record_id, admission.stored]
        )

    def release(self, charge: Charge) -> None:
        """Frees a place that was only reserved."""
        self._release(charge.keys, [charge.uid, 0, 1])

    def may_have_deleted(self, uid: str) -> bool:
        """Whether a deletion of it was admitted within the budget's window, and not refused."""
        return int(self._redis.get(key("charge", uid)) or 0) > 0

    def pause(self, cluster: str | None, reason: str, until: float | None = None) -> bool:
        """False if a longer one stands, and is left as it is."""
        return bool(self._redis.eval(_PAUSE, 3, PAUSES, PAUSE_ENDS, AUDIT, cluster or EVERYWHERE, reason, until or ""))

    def end_pauses(self) -> list[str]:
        """Lifts those whose time is up, and names them."""
        if over := list(self._redis.eval(_END_PAUSES, 2, PAUSES, PAUSE_ENDS, repr(self._store.now()))):
            self.note_release()
        return over

    def pauses(self) -> dict[str, str]:
        return dict(self._redis.hgetall(PAUSES))

    def lift_pause(self, cluster: str | None) -> None:
        """Without a cluster, every pause."""
        if cluster:
            self._redis.pipeline().hdel(PAUSES, cluster).zrem(PAUSE_ENDS, cluster).execute()
        else:
            self._redis.delete(PAUSES, PAUSE_ENDS)
        self.note_release()

    def breakers(self) -> dict[str, float]:
        """The tripped ones, each with its time. A cluster's own is `BUDGET/CLUSTER`, and a rule's has its name."""
        return {budget: float(moment) for budget, moment in self._redis.hgetall(BREAKERS).items()}

    def reset(self, breaker: str) -> None:
        self._redis.pipeline().hdel(BREAKERS, breaker).delete(key("budget", breaker)).execute()
        self.note_release()

    def spent(self, budget: str, per: float) -> int:
        return int(self._redis.zcount(key("budget", budget), f"({self._store.now() - per}", "+inf"))

    def note_release(self) -> None:
        """Call before the held jobs are woken. It is for those that are not yet stored as held."""
        self._redis.set(RELEASED, 1, ex=RELEASE_MEMORY)


def _admission(answer: str, detail: str, terms: Charge, stored: str) -> Admission:
    if answer == "admitted":
        return Admission(detail, stored)
    if answer == "paused":
        return Admission(held=detail)
    if answer == "lost":
        return Admission(held=LOST_REASON)
    if answer == "disputed":
        return Admission(held="the workers' policies differ", disputed=True)
    budget, _, cluster = detail.partition("/")
    whose = f" for {cluster}" if cluster else ""
    reason = f"the {budget} budget of {terms.limits[detail]:,}{whose} is spent: see `deadhead audit`, then run"
    return Admission(held=f"{reason} `{resume_command(detail)}`", tripped=answer == "tripped")


def resume_command(breaker: str) -> str:
    return f"deadhead resume --budget {breaker.replace('/', ' --cluster ')}"
