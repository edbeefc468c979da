"""Pause and resume: what holds work, and what lets it go on. `by` is the name that the audit log shows."""

from dataclasses import dataclass

from deadhead.base.errors import InvalidInput, StaleVersion, Transient
from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time
from deadhead.ledger import Ledger
from deadhead.ledger.audit import Filter
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.limits import BUDGETS, resume_command
from deadhead.ledger.pauses import EVERYWHERE, Pause
from deadhead.operations.clusters import known_clusters
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy


def pause(ledger: Ledger, by: str, cluster: str | None, reason: str, until: float | None = None) -> bool:
    """False if Redis has replicas and none has the pause yet."""
    if until and until <= ledger.store.now():
        raise InvalidInput(f"{format_time(until)} has passed already")
    ending = f" until {format_time(until)}" if until else ""
    why = shorten(printable(f"paused by {by}{ending}{': ' if reason else ''}{reason}"), 300)
    ledger.pauses.add(cluster, by, why, until)
    ledger.audit.note(by, "pause", why, cluster)
    ledger.controls.hold_retries(cluster, why)
    return ledger.continuity.replicated()


def pause_replicated(ledger: Ledger, by: str, cluster: str | None, reason: str, until: float | None) -> str:
    """Says what it did."""
    if not pause(ledger, by, cluster, reason, until):
        raise Transient("no replica of Redis has the pause yet, so a failover could lose it: ask again", 1)
    where = f"cluster {cluster}" if cluster else "every cluster"
    return f"Paused {where}{f' until {format_time(until)}' if until else ''}"


def ending(ledger: Ledger, length: float | None, until: float | None) -> float | None:
    if length is not None and until:
        raise InvalidInput("give `for` or `until`, not both")
    return until if length is None else ledger.store.now() + length


def require_known(ledger: Ledger, policy: Policy | None, cluster: str | None) -> None:
    """A misspelt name would pause nothing."""
    names = [each.name for each in known_clusters(ledger, policy)]
    if cluster and names and cluster not in names:
        raise InvalidInput(f"unknown cluster {cluster:.80} (see the list of clusters)")


@dataclass(frozen=True)
class Lifting:
    """What a person asks `resume` to lift. With nothing given, that is their own pause."""

    cluster: str | None = None
    budget: str | None = None
    """Clear this breaker, instead of lifting a pause."""
    only_global: bool = False
    version: int | None = None
    """Names the one pause, trip or loss of data that the person has seen."""
    every_pause: bool = False


def resume(ledger: Ledger, by: str, asked: Lifting) -> tuple[str, int]:
    """Lift pauses and the hold after lost data, or clear a breaker. Say what was done, and how many jobs it woke."""
    if any(name is not None and not name.strip() for name in (asked.cluster, asked.budget)):
        raise InvalidInput("a blank cluster or budget names none: leave both out to lift your own pause")
    if asked.only_global and (asked.cluster or asked.budget):
        raise InvalidInput("--only-global goes with neither --cluster nor --budget")
    if asked.every_pause and (asked.budget or asked.version is not None):
        raise InvalidInput("--all goes with neither --budget nor --version")
    what = _clear(ledger, asked.budget, asked) if asked.budget else _lift(ledger, by, asked)
    ledger.audit.note(by, "resume", what[0].lower() + what[1:], asked.cluster)
    paused = ledger.pauses.reasons()  # A job may have been held by the pause of another cluster than its own.
    return what, ledger.controls.release(lambda job: job.cluster not in paused)


def loss_version(ledger: Ledger) -> int | None:
    """Return the number that names the present loss of data, if there is one."""
    since = ledger.continuity.lost()
    return round(since * 1000) if since else None


def describe_pause(pause: Pause) -> str:
    where = "every cluster" if pause.cluster == EVERYWHERE else pause.cluster
    return f"the pause of {where} ({pause.reason})"


def lifting_command(pause: Pause) -> str:
    return f"deadhead resume --version {pause.version}"


def _clear(ledger: Ledger, budget: str, asked: Lifting) -> str:
    trips, cluster = ledger.limits.breakers(), asked.cluster
    whose = f" of {cluster}" if cluster else ""
    own = trips.get(f"{budget}/{cluster}" if cluster else budget)
    if asked.version is not None:
        if not (own and own.version == asked.version and ledger.limits.clear(own)):
            again = own and f"has tripped again, at {format_time(own.time)} (version {own.version})"
            raise StaleVersion(f"nothing was cleared: the {budget} breaker{whose} {again or 'is no longer tripped'}")
        return f"Opened a new window for the {budget} budget{whose}"

    known = [*BUDGETS, *(breaker for breaker in trips if "/" not in breaker and breaker not in BUDGETS)]
    if budget not in known:
        raise InvalidInput(f"no budget or tripped rule is named {budget} ({nearest(budget, known)})")
    if cluster and not own:
        hint = "the fleet's is cleared with --budget alone"
        raise InvalidInput(f"cluster {cluster} has no tripped {budget} breaker of its own: {hint}")
    meant = [trip for trip in trips.values() if trip == own or (not cluster and trip.breaker.startswith(f"{budget}/"))]
    if not sum(map(ledger.limits.clear, meant)):
        return f"The {budget} breaker is not tripped, so its count stays as it is"
    return f"Opened a new window for the {budget} budget{whose}"


def _lift(ledger: Ledger, by: str, asked: Lifting) -> str:
    scope = EVERYWHERE if asked.only_global else asked.cluster
    standing = [pause for pause in ledger.pauses.standing() if scope in (None, pause.cluster)]
    loss = None if scope else loss_version(ledger)
    if asked.version is not None:
        meant = [pause for pause in standing if pause.version == asked.version]
        if not meant and loss != asked.version:
            present = " and ".join(map(describe_pause, standing)) or "no pause"
            raise StaleVersion(f"nothing was lifted: what was shown no longer stands. There is now {present}")
    elif asked.cluster and not standing:
        raise InvalidInput(f"cluster {asked.cluster} has no pause of its own{_what_holds_it(ledger, asked.cluster)}")
    elif asked.every_pause:
        meant = standing
    else:
        meant = _meant_by(ledger, by, standing, must_choose=not loss)

    accepted = loss and asked.version in (None, loss) and ledger.continuity.accept_loss()
    lifted = " and ".join(describe_pause(pause) for pause in meant if ledger.pauses.lift(pause))
    if accepted:
        return "Accepted that Redis has lost data" + (f", and lifted {lifted}" if lifted else "")
    if lifted:
        return f"Lifted {lifted}"
    return "There was no pause of every cluster" if scope else "Nothing was paused"


def _meant_by(ledger: Ledger, by: str, standing: list[Pause], must_choose: bool) -> list[Pause]:
    """Choose the pauses that a person means who has named none: their own latest on each cluster.

    One who has none of their own may lift other people's, but only where each cluster has just one. Whoever has paused
    while those stood means their own pause, even if that has ended since.
    """
    if own := {pause.cluster: pause for pause in standing if pause.by == by}:
        return list(own.values())
    paused_too = standing and any(ledger.audit.search(Filter(sender=by, verb="pause"), since=standing[0].since))
    if len({pause.cluster for pause in standing}) == len(standing) and not paused_too:
        return standing
    if must_choose:
        choices = "; ".join(f"`{lifting_command(pause)}` lifts {describe_pause(pause)}" for pause in standing)
        raise InvalidInput(f"of the pauses that stand, none is yours: {choices}")
    return []


def _what_holds_it(ledger: Ledger, cluster: str) -> str:
    hints = [
        f"run `{resume_command(breaker)}`" for breaker in ledger.limits.breakers() if breaker.endswith(f"/{cluster}")
    ]
    if EVERYWHERE in ledger.pauses.reasons():
        hints.insert(0, "the pause of every cluster is lifted without --cluster")
    return "".join(f"; {hint}" for hint in hints)


def fleet_holds(ledger: Ledger) -> list[str]:
    """What holds work that no one has asked to hold."""
    return list(filter(None, [LOST_REASON if ledger.continuity.lost() else "", ledger.processes.dispute()]))
