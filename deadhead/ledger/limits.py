"""Pauses, budgets and breakers. One script checks them all and writes the audit record, so no worker races another."""

from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from deadhead.base.errors import ClaimLost
from deadhead.ledger import keys
from deadhead.ledger.audit import Record
from deadhead.ledger.continuity import LOST_REASON, UNREPLICATED, Continuity
from deadhead.ledger.keys import AUDIT, BREAKERS
from deadhead.ledger.lua import script
from deadhead.ledger.pauses import EVERYWHERE
from deadhead.ledger.processes import SILENT_AFTER
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.store import Store

BUDGETS = ("shoots", "pods", "objects")


@dataclass(frozen=True)
class Trip:
    """One occasion on which a breaker has tripped. It holds its budget's deletions until a person clears it."""

    breaker: str
    """The name of a budget or of a rule. A cluster's own breaker is `BUDGET/CLUSTER`."""
    stored_time: str

    @property
    def time(self) -> float:
        return float(self.stored_time)

    @property
    def version(self) -> int:
        """The number by which a person names this trip and no later one."""
        return round(self.time * 1000)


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
        return [keys.CHARGE.of(self.uid), *(keys.BUDGET.of(each) for each in self.limits)]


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
        self._admit = script(store.redis, "behind", "admit_writes")
        self._refund = script(store.redis, "check_refund", "release_charge")
        self._release = script(store.redis, "release_charge")
        self._commit = script(store.redis, "manifests", "commit")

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
            "claim": job.lease.claim,
            "policy": job.memory.policy,
            # They differ for a shoot's Runtime, and a pause of either holds its deletion.
            "clusters": [EVERYWHERE, first.cluster, job.cluster, *names] if pausable else [],
            "now": (now := self._store.now()),
            "aliveSince": now - SILENT_AFTER,
            "known": {"epoch": continuity.known.epoch, "entry": continuity.known.entry},
            **vars(terms) | {"limits": list(terms.limits.items())},
            "writes": stored,
            "results": results,
        }
        answers = self._admit(args=[orjson.dumps(request)])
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
        return int(self._redis.get(keys.CHARGE.of(uid)) or 0) > 0

    def breakers(self) -> dict[str, Trip]:
        """Return the trip of each breaker that is tripped."""
        return {breaker: Trip(breaker, moment) for breaker, moment in self._redis.hgetall(BREAKERS).items()}

    def clear(self, trip: Trip) -> bool:
        """Clear a breaker and open a new window for its budget. Return False if this trip no longer stands."""
        transaction = Transaction()
        transaction.provided("HGET", BREAKERS, trip.breaker, answers=trip.stored_time)
        transaction.hdel(BREAKERS, trip.breaker).delete(keys.BUDGET.of(trip.breaker))
        return transaction.commit(self._commit)

    def spent(self, budget: str, per: float) -> int:
        return int(self._redis.zcount(keys.BUDGET.of(budget), f"({self._store.now() - per}", "+inf"))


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
