"""Pauses and resumes Deadhead's writes.

Three things hold work until a person acts: a pause, a budget's tripped breaker, and the discovery that Redis has lost
data. `resume` ends each of them. Each has a version, a number by which a person can name exactly the hold that they
have seen, so that they do not end a later one by accident.

Several pauses can stand at once, also on one cluster. By default, a person lifts their own. One who has none lifts
other people's, where it is clear which are meant: see `_default_pauses_to_lift`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from deadhead.base.errors import InvalidInput, StaleVersion, Transient
from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditFilter
from deadhead.ledger.breakers import Breaker
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.limits import BUDGETS, Trip
from deadhead.ledger.pauses import EVERYWHERE, Pause
from deadhead.operations.archive_access import without_archive
from deadhead.operations.clusters import known_clusters
from deadhead.schema.fields import MAX_REASON_LENGTH, spelling_hint
from deadhead.schema.policy import Policy

NOT_REPLICATED = "no replica of Redis has the pause yet, so a failover could lose it"


def pause(ledger: Ledger, by: str, cluster: str | None, reason: str, until: float | None = None) -> bool:
    """Pause one cluster, or all of them if `cluster` is None.

    Return False if Redis has replicas and none of them has the pause yet. The pause stands even so, but a failover
    could lose it.
    """
    if until and until <= ledger.store.now():
        raise InvalidInput(f"{format_time(until)} has passed already")
    shown_reason = f"paused by {by}"
    if until:
        shown_reason += f" until {format_time(until)}"
    if reason:
        shown_reason += f": {reason}"
    shown_reason = shorten(printable(shown_reason), MAX_REASON_LENGTH)

    ledger.pauses.add(cluster, by, shown_reason, until)
    ledger.audit.note(by, "pause", shown_reason, cluster)
    ledger.controls.hold_retries(cluster, shown_reason)
    return ledger.continuity.replicated()


def pause_replicated(ledger: Ledger, by: str, cluster: str | None, reason: str, until: float | None) -> str:
    """Pause, and return a sentence that says so. Raise `Transient` if a failover could still lose the pause."""
    if not pause(ledger, by, cluster, reason, until):
        raise Transient(f"{NOT_REPLICATED}: ask again", retry_after=1)
    return describe_new_pause([cluster], until)


def describe_new_pause(clusters: list[str | None], until: float | None) -> str:
    """Say what has been paused, where None is the whole fleet."""
    where = ", ".join(f"cluster {name}" if name else "every cluster" for name in clusters)
    return f"Paused {where} until {format_time(until)}" if until else f"Paused {where}"


def pause_end_time(ledger: Ledger, length: float | None, until: float | None) -> float | None:
    """Return the time at which a pause ends, given its length in seconds or that time itself. None means never."""
    if length is None:
        return until
    if until:
        raise InvalidInput("give `for` or `until`, not both")
    return ledger.store.now() + length


def require_known_cluster(ledger: Ledger, policy: Policy | None, cluster: str | None) -> None:
    """Refuse a cluster that the fleet does not have, because a misspelt name would pause nothing.

    While no cluster is known at all, every name passes.
    """
    known_names = [status.name for status in known_clusters(ledger, policy)]
    if cluster and known_names and cluster not in known_names:
        raise InvalidInput(f"unknown cluster {cluster:.80} (see the list of clusters)")


@dataclass(frozen=True)
class ResumeOptions:
    """What a person asks `resume` to lift.

    With no field given, that is any hold after lost data, and the pauses that `_default_pauses_to_lift` chooses.
    The command, the client, the API and the console each make one from their input.
    """

    cluster: str | None = None
    """Consider only this cluster's own pauses or, with `budget`, its own breaker."""
    budget: str | None = None
    """Clear the breaker of this budget or rule, instead of lifting a pause."""
    only_global: bool = False
    """Consider only the pauses that are on every cluster."""
    version: int | None = None
    """End only the pause, trip or loss of data that has this version."""
    every_pause: bool = False
    """Lift other people's pauses too."""
    owner: str | None = None
    """With `budget`, clear only this owner's breaker."""


class Resumed(NamedTuple):
    """What `resume` has done, for its caller to show."""

    message: str
    woken_jobs: int


def resume(ledger: Ledger, by: str, asked: ResumeOptions) -> Resumed:
    """Lift pauses or the hold after lost data, or clear a breaker. Then wake the held jobs."""
    if any(name is not None and not name.strip() for name in (asked.cluster, asked.budget, asked.owner)):
        raise InvalidInput(
            "the cluster, the budget or the owner is blank: name one, or leave all out to lift your own pause"
        )
    if asked.only_global and (asked.cluster or asked.budget):
        raise InvalidInput("--only-global goes with neither --cluster nor --budget")
    if asked.every_pause and (asked.budget or asked.version is not None):
        raise InvalidInput("--all goes with neither --budget nor --version")

    if asked.owner and (asked.cluster or not asked.budget):
        raise InvalidInput(
            "--owner needs --budget, and does not go with --cluster: an owner has one budget for the fleet"
        )

    if asked.budget:
        message = _clear_breaker(ledger, Breaker(asked.budget, asked.cluster, asked.owner), asked.version)
    else:
        message = _lift_pauses(ledger, by, asked)
    ledger.audit.note(by, "resume", message[0].lower() + message[1:], asked.cluster)

    # Wake the jobs of other clusters too, since a job may have been held by the pause of a cluster that is not its own.
    still_paused = ledger.pauses.reasons()
    woken_jobs = ledger.controls.release(lambda job: job.cluster not in still_paused)
    return Resumed(message, woken_jobs)


def clusters_with_a_hold(ledger: Ledger, budget: str | None, version: int | None) -> set[str]:
    """Name the clusters that have their own pause or, given a budget, their own trip of it. A version must match."""
    if budget:
        trips = [(Breaker.parse(name), trip) for name, trip in ledger.limits.breakers().items()]
        holds = [(breaker.cluster, trip.version) for breaker, trip in trips if breaker.budget == budget]
    else:
        holds = [(pause.cluster, pause.version) for pause in ledger.pauses.standing()]
    return {cluster for cluster, its_version in holds if cluster and version in (None, its_version)}


def loss_version(ledger: Ledger) -> int | None:
    """Return the version of the present loss of data, or None if Redis has lost none."""
    lost_at = ledger.continuity.lost()
    return round(lost_at * 1000) if lost_at else None


def command_to_lift(pause: Pause) -> str:
    """Return the command that lifts this pause and no other."""
    return f"deadhead resume --version {pause.version}"


def fleet_holds(ledger: Ledger) -> list[str]:
    """List what holds all work although no one has asked for that: lost data, and workers whose policies differ."""
    reasons = []
    if ledger.continuity.lost():
        reasons.append(LOST_REASON)
    if policy_mismatch := ledger.processes.policy_mismatch():
        reasons.append(policy_mismatch)
    return reasons


def _clear_breaker(ledger: Ledger, named: Breaker, version: int | None) -> str:
    """Clear a budget's breaker, and return a sentence that says what was done.

    With no cluster, owner or version, all breakers of the budget are cleared.
    """
    trips = ledger.limits.breakers()
    budget = named.budget
    named_trip = trips.get(named.name)
    cleared_message = f"Opened a new window for the {named.describe('budget')}"

    if version is not None:
        if named_trip and named_trip.version == version and ledger.limits.clear(named_trip):
            return cleared_message
        raise StaleVersion(f"nothing was cleared: the {named.describe('breaker')} {_describe_newer_trip(named_trip)}")

    tripped_rules = [name for name in trips if not Breaker.parse(name).holder and name not in BUDGETS]
    known_names = [*BUDGETS, *tripped_rules]
    if budget not in known_names:
        raise InvalidInput(f"no budget or tripped rule is named {budget} ({spelling_hint(budget, known_names)})")
    if named.holder and not named_trip:
        holder = f"cluster {named.cluster}" if named.cluster else named.holder
        hint = "the fleet's is cleared with --budget alone"
        raise InvalidInput(f"{holder} has no tripped {budget} breaker of its own: {hint}")

    cleared_any = False
    for trip in trips.values():
        is_implied = not named.holder and Breaker.parse(trip.breaker).budget == budget
        if (trip == named_trip or is_implied) and ledger.limits.clear(trip):
            cleared_any = True
    if not cleared_any:
        return f"The {budget} breaker is not tripped, so its count stays as it is"
    return cleared_message


def _describe_newer_trip(trip: Trip | None) -> str:
    """Say how a breaker stands that is no longer in the trip which a person has named."""
    if not trip:
        return "is no longer tripped"
    return f"has tripped again, at {format_time(trip.time)} (version {trip.version})"


def _lift_pauses(ledger: Ledger, by: str, asked: ResumeOptions) -> str:
    """Lift the pauses that are asked for, or else accept a loss of data. Return a sentence that says what was done."""
    only_on = EVERYWHERE if asked.only_global else asked.cluster
    standing = [pause for pause in ledger.pauses.standing() if only_on in (None, pause.cluster)]
    # Whoever has narrowed the request to some pauses does not mean to accept a loss of data.
    loss = None if only_on else loss_version(ledger)

    if asked.version is not None:
        to_lift = [pause for pause in standing if pause.version == asked.version]
        if not to_lift and loss != asked.version:
            present = _describe_pauses(standing) or "no pause"
            raise StaleVersion(
                f"nothing was lifted: the hold that you were shown has ended or changed. There is now {present}"
            )
    elif asked.cluster and not standing:
        problem = f"cluster {asked.cluster} has no pause of its own"
        raise InvalidInput("; ".join([problem, *_hints_at_other_holds(ledger, asked.cluster)]))
    elif asked.every_pause:
        to_lift = standing
    else:
        to_lift = _default_pauses_to_lift(ledger, by, standing, fail_if_unclear=not loss)

    # Whoever has a pause to lift may not know of the loss, so accepting that takes a request of its own.
    lifted = [pause for pause in to_lift if ledger.pauses.lift(pause)]
    if lifted and loss:
        accepting = f"`deadhead resume --version {loss}` accepts that"
        return f"Lifted {_describe_pauses(lifted)}. Deletions are still held, as Redis has lost data: {accepting}"
    if lifted:
        return f"Lifted {_describe_pauses(lifted)}"
    if loss and not to_lift and ledger.continuity.accept_loss():
        return "Accepted that Redis has lost data"
    return "There was no pause of every cluster" if only_on else "Nothing was paused"


def _default_pauses_to_lift(ledger: Ledger, by: str, standing: list[Pause], *, fail_if_unclear: bool) -> list[Pause]:
    """Choose the pauses that a person means who has named none: their own latest pause on each cluster.

    A person with no pause of their own may lift other people's, but only if each cluster has just one. A person who has
    paused while those pauses stood means their own pause, even if it has ended since, and so lifts no other.
    """
    if not standing:
        return []
    # The oldest pause comes first, so the latest on each cluster ends up in the dict.
    own_by_cluster = {pause.cluster: pause for pause in standing if pause.by == by}
    if own_by_cluster:
        return list(own_by_cluster.values())

    oldest = standing[0]
    audit = without_archive(ledger).audit
    has_paused_since = any(audit.search(AuditFilter(sender=by, verb="pause"), since=oldest.since))
    is_one_pause_per_cluster = len({pause.cluster for pause in standing}) == len(standing)
    if is_one_pause_per_cluster and not has_paused_since:
        return standing
    if fail_if_unclear:
        choices = "; ".join(f"`{command_to_lift(pause)}` lifts {_describe_pause(pause)}" for pause in standing)
        raise InvalidInput(f"of the pauses that stand, none is yours: {choices}")
    return []


def _hints_at_other_holds(ledger: Ledger, cluster: str) -> list[str]:
    """Say how to end whatever holds a cluster that has no pause of its own."""
    own_breakers = [breaker for breaker in map(Breaker.parse, ledger.limits.breakers()) if breaker.cluster == cluster]
    hints = []
    if EVERYWHERE in ledger.pauses.reasons():
        hints.append("the pause of every cluster is lifted without --cluster")
    hints += [f"run `{breaker.resume_command}`" for breaker in own_breakers]
    return hints


def _describe_pauses(pauses: list[Pause]) -> str:
    return " and ".join(_describe_pause(pause) for pause in pauses)


def _describe_pause(pause: Pause) -> str:
    where = "every cluster" if pause.cluster == EVERYWHERE else pause.cluster
    return f"the pause of {where} ({pause.reason})"
