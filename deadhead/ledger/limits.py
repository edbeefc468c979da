"""Decides whether a write may be made, by the pauses, the budgets and their breakers.

The guard asks `Limits.admit` before each write. One script, lua/admit_writes.lua, makes every check, charges the
budgets and appends the audit record. So two workers can never both take a budget's last place, and no write is
permitted without its record.

A budget allows a number of objects in a sliding window of time. An object is charged once, however often its deletion
is tried. The first object that does not fit trips the budget's breaker, which then holds the budget's deletions until
a person clears it. Time alone does not. If the cluster refuses a deletion, its charge is refunded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from deadhead.base.errors import LeaseLost
from deadhead.ledger import keys
from deadhead.ledger.audit import MAX_ENTRIES, AuditRecord
from deadhead.ledger.breakers import Breaker
from deadhead.ledger.continuity import LOST_REASON, UNREPLICATED, Continuity
from deadhead.ledger.lua import script
from deadhead.ledger.pauses import EVERYWHERE
from deadhead.ledger.processes import SILENT_AFTER
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.transaction import Transaction
from deadhead.ledger.store import Store

BUDGETS = ("shoots", "pods", "objects")
"""The fleet-wide budgets, as the policy's `budget` names them."""
MOST_UNTRIMMED_ENTRIES = int(1.05 * MAX_ENTRIES)
"""Deletions are held once the audit log is this long. It gets there only if an archive keeps it from being trimmed."""


@dataclass(frozen=True)
class Trip:
    """One occasion on which a breaker has tripped. It holds its budget's deletions until a person clears it."""

    breaker: str
    """The breaker's name, as `Breaker` writes it."""
    stored_time: str
    """The time of the trip exactly as Redis has it, which `Limits.clear` compares."""

    @property
    def time(self) -> float:
        return float(self.stored_time)

    @property
    def version(self) -> int:
        """The number by which a person names this trip and no later one."""
        return round(self.time * 1000)


@dataclass(frozen=True)
class Charge:
    """What one write costs: a place for its object in each of some budgets. The guard passes it to `Limits.admit`."""

    budget: str
    """The fleet-wide budget, which is one of `BUDGETS`."""
    uid: str
    limit: int
    """The most objects that the fleet-wide budget allows in one window."""
    per: float
    """The length of the window in seconds."""
    deletes: bool
    """False for a write that only prepares a deletion, and reserves the object's place in the budget."""
    narrower: tuple[tuple[str, int], ...] = ()
    """The breakers of the object's rule, owner and cluster, each with its limit."""
    savings: str = ""
    """What a deletion saves, as `series.to_be_counted` encodes it. The permit sets that aside for the metrics."""

    @property
    def limits(self) -> dict[str, int]:
        """The limit of each breaker in the order in which they are checked, with the fleet-wide one last."""
        limits = dict(self.narrower)
        if self.budget:
            limits[self.budget] = self.limit
        return limits

    @property
    def keys(self) -> list[str]:
        """The Redis keys of the object's counter, and then of each budget's window."""
        windows = [keys.BUDGET.of(breaker) for breaker in self.limits]
        return [keys.CHARGE.of(self.uid), *windows]


@dataclass(frozen=True)
class Admission:
    """The answer of `Limits.admit` about one write. The write may be made if `held` is empty."""

    record_id: str = ""
    """The id of the write's audit record, if it has one."""
    stored: str = ""
    """The JSON of that record. After a failover, the id alone may be another record's."""
    held: str = ""
    """Why the write must not be made."""
    tripped: bool = False
    """Whether it was this write that tripped a breaker."""
    policies_differ: bool = False
    """Whether the write is held because not every live worker has the job's policy."""
    is_temporary: bool = False
    """Whether the hold will end without a person."""
    holds_one_owner: bool = False
    """Whether it is an owner's own budget that holds the write, and so no other owner's."""


_NO_CHARGE = Charge(budget="", uid="", limit=0, per=0, deletes=False)
_NOT_REPLICATED = Admission(held=UNREPLICATED, is_temporary=True)


class Limits:
    """The part of the ledger that admits writes and keeps the budgets. The guard and `deadhead.operations` use it."""

    def __init__(self, store: Store, continuity: Continuity) -> None:
        self._store = store
        self._redis = store.redis
        self._continuity = continuity
        self._admit = script(store.redis, "behind", "admit_writes")
        self._refund = script(store.redis, "check_refund", "release_charge")
        self._release = script(store.redis, "release_charge")
        self._commit = script(store.redis, "manifests", "series", "commit")

    def admit(
        self,
        job: Job,
        writes: Sequence[tuple[AuditRecord, Charge | None]],
        results: Sequence[tuple[str, str]] = (),
        *,
        pausable: bool = True,
        cluster_names: Sequence[str] = (),
        audited: bool = True,
    ) -> list[Admission]:
        """Return an answer for each write. Raises LeaseLost if the job has lost its lease.

        All of the writes must go to one cluster, and be charged to the same budgets. `results` are those of earlier
        writes, as for `Audit.conclude`, and travel along to save a round trip. `cluster_names` are the further names of
        the writes' cluster and of the job's. A pause under any of them holds the writes.

        Writes that are not `pausable` are held by no pause, by no difference of policies, and by no missing replica.
        Writes that are not `audited` leave no audit record.
        """
        continuity = self._continuity
        if pausable and continuity.unreplicated and not results:
            return [_NOT_REPLICATED for _ in writes]
        if not continuity.known.epoch:
            continuity.check()

        first_record, first_charge = writes[0]
        terms = first_charge or _NO_CHARGE
        charges = [charge for _, charge in writes]
        assert all((charge or _NO_CHARGE).limits == terms.limits for charge in charges), "the budgets differ"
        record_jsons = [record.model_dump_json(exclude_defaults=True) if audited else "" for record, _ in writes]
        # The write's cluster and the job's differ for a shoot's Runtime, and a pause of either holds its deletion.
        clusters = [EVERYWHERE, first_record.cluster, job.cluster, *cluster_names] if pausable else []
        request = self._common_request(job, terms) | {
            "clusters": clusters,
            "results": results,
            "writes": [
                {"uid": (charge or _NO_CHARGE).uid, "savings": (charge or _NO_CHARGE).savings, "record": record_json}
                for charge, record_json in zip(charges, record_jsons, strict=True)
            ],
        }

        answers = self._admit(args=[orjson.dumps(request)])
        if answers == "behind":
            # Redis has lost data. Put back what this process knows, and then ask again.
            continuity.check()
            return self.admit(job, writes, results, pausable=pausable, cluster_names=cluster_names, audited=audited)
        if not answers:
            raise LeaseLost(job.id)

        admissions = [
            _admission(answer, detail, terms, record_json)
            for (answer, detail), record_json in zip(answers, record_jsons, strict=True)
        ]
        if any(admission.tripped for admission in admissions):
            # Learn of the trip at once, so that this process can put it back after a loss.
            continuity.check()
        if pausable and audited:
            return self._hold_unless_replicated(admissions, charges)
        return admissions

    def refund(self, charge: Charge, admission: Admission, *, release: bool = True) -> None:
        """Take back an admission that is known to have deleted nothing. Without `release`, its place stays reserved."""
        deletions = int(charge.deletes)
        self._refund(
            keys=charge.keys, args=[charge.uid, deletions, int(release), admission.record_id, admission.stored]
        )

    def release(self, charge: Charge) -> None:
        """Free the object's place in the budgets, if that place was only reserved."""
        deletions = 0
        may_free_place = 1
        self._release(keys=charge.keys, args=[charge.uid, deletions, may_free_place])

    def may_have_deleted(self, uid: str) -> bool:
        """Tell whether a deletion of the object was admitted within the budget's window, and not refused."""
        return int(self._redis.get(keys.CHARGE.of(uid)) or 0) > 0

    def breakers(self) -> dict[str, Trip]:
        """Return the trip of each breaker that is tripped."""
        stored = self._redis.hgetall(keys.BREAKERS)
        return {breaker: Trip(breaker, tripped_at) for breaker, tripped_at in stored.items()}

    def clear(self, trip: Trip) -> bool:
        """Clear a breaker and open a new window for its budget. Return False if this trip no longer stands."""
        transaction = Transaction()
        transaction.require("HGET", keys.BREAKERS, trip.breaker, reply=trip.stored_time)
        transaction.hdel(keys.BREAKERS, trip.breaker)
        transaction.delete(keys.BUDGET.of(trip.breaker))
        return transaction.commit(self._commit)

    def spent(self, budget: str, per: float) -> int:
        """Count the objects that were charged to a budget in the last `per` seconds."""
        window_start = self._store.now() - per
        return int(self._redis.zcount(keys.BUDGET.of(budget), f"({window_start}", "+inf"))

    def _common_request(self, job: Job, terms: Charge) -> dict[str, Any]:
        """Describe the job, this process's view and the budgets for lua/admit_writes.lua."""
        now = self._store.now()
        known = self._continuity.known
        return {
            "job": job.id,
            "claim": job.lease.claim,
            "policy": job.memory.policy,
            "now": now,
            "aliveSince": now - SILENT_AFTER,
            "known": {"epoch": known.epoch, "entry": known.entry},
            "mostEntries": MOST_UNTRIMMED_ENTRIES,
            "budget": terms.budget,
            "per": terms.per,
            "deletes": terms.deletes,
            "limits": [{"breaker": breaker, "limit": limit} for breaker, limit in terms.limits.items()],
        }

    def _hold_unless_replicated(self, admissions: list[Admission], charges: list[Charge | None]) -> list[Admission]:
        """Wait for a replica to have the admitted writes' records. If none confirms, take those admissions back."""
        admitted = [
            (admission, charge) for admission, charge in zip(admissions, charges, strict=True) if not admission.held
        ]
        if not admitted:
            return admissions
        last_admission, _ = admitted[-1]
        if self._continuity.confirm(last_admission.record_id):
            return admissions

        for admission, charge in admitted:
            self._redis.xadd(keys.AUDIT, {"of": admission.record_id, "result": f"refused: {UNREPLICATED}"})
            if charge:
                self.refund(charge, admission)
        return [admission if admission.held else _NOT_REPLICATED for admission in admissions]


def _admission(answer: str, detail: str, terms: Charge, record_json: str) -> Admission:
    """Turn one answer of lua/admit_writes.lua into an admission."""
    if answer == "admitted":
        return Admission(record_id=detail, stored=record_json)
    if answer == "paused":
        return Admission(held=detail)
    if answer == "lost":
        return Admission(held=LOST_REASON)
    if answer == "unarchived":
        reason = "the audit log has filled its share of Redis while the archive is away: see `deadhead doctor`"
        return Admission(held=reason, is_temporary=True)
    if answer == "disputed":
        return Admission(held="the workers' policies differ", policies_differ=True)

    # The answer is "tripped" or "over budget", and its detail names the breaker.
    breaker = Breaker.parse(detail)
    for_whom = f" for {breaker.holder}" if breaker.holder else ""
    reason = (
        f"the {breaker.budget} budget of {terms.limits[detail]:,}{for_whom} is spent: "
        f"see `deadhead audit`, then run `{breaker.resume_command}`"
    )
    return Admission(held=reason, tripped=answer == "tripped", holds_one_owner=bool(breaker.owner))
