"""Pause and resume: what holds work, and what lets it go on. `by` is the name that the audit log shows."""

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.text import printable, shorten
from deadhead.base.times import format_time
from deadhead.ledger import Ledger
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.limits import BUDGETS, EVERYWHERE, resume_command
from deadhead.ledger.queue.job import State
from deadhead.operations.clusters import known_clusters
from deadhead.schema.fields import nearest
from deadhead.schema.policy import Policy


def pause(ledger: Ledger, by: str, cluster: str | None, reason: str, until: float | None = None) -> bool:
    """False if Redis has replicas and none has the pause yet."""
    if until and until <= ledger.store.now():
        raise InvalidInput(f"{format_time(until)} has passed already")
    ending = f" until {format_time(until)}" if until else ""
    why = shorten(printable(f"paused by {by}{ending}{': ' if reason else ''}{reason}"), 300)
    if not ledger.limits.pause(cluster, why, until):
        standing = ledger.limits.pauses().get(cluster or EVERYWHERE)
        raise InvalidInput(f"it is already {standing}, which lasts longer and stays: resume first to replace it")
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


def resume(
    ledger: Ledger, by: str, cluster: str | None, budget: str | None, only_global: bool = False
) -> tuple[str, int]:
    """Lifts pauses and the hold after lost data, or clears a breaker. Says what it did, and how many jobs it woke."""
    if any(each is not None and not each.strip() for each in (cluster, budget)):
        raise InvalidInput("a blank cluster or budget names none: leave both out to lift every pause")
    if only_global and (cluster or budget):
        raise InvalidInput("--only-global goes with neither --cluster nor --budget")
    what = _clear(ledger, budget, cluster) if budget else _lift(ledger, EVERYWHERE if only_global else cluster)
    ledger.audit.note(by, "resume", what[0].lower() + what[1:], cluster)
    pauses = ledger.limits.pauses()  # A job may have been held by the pause of another cluster than its own.
    return what, ledger.controls.wake([State.HELD], lambda job: job.cluster not in pauses)


def _clear(ledger: Ledger, budget: str, cluster: str | None) -> str:
    breakers = ledger.limits.breakers()
    if budget not in (known := [*BUDGETS, *(each for each in breakers if "/" not in each and each not in BUDGETS)]):
        raise InvalidInput(f"no budget or tripped rule is named {budget} ({nearest(budget, known)})")
    if cluster and f"{budget}/{cluster}" not in breakers:
        hint = "the fleet's is cleared with --budget alone"
        raise InvalidInput(f"cluster {cluster} has no tripped {budget} breaker of its own: {hint}")
    all_of_them = [budget, *(each for each in breakers if each.startswith(f"{budget}/"))]
    for breaker in [f"{budget}/{cluster}"] if cluster else all_of_them:
        ledger.limits.reset(breaker)
    return f"Opened a new window for the {budget} budget{f' of {cluster}' if cluster else ''}"


def _lift(ledger: Ledger, cluster: str | None) -> str:
    pauses = ledger.limits.pauses()
    if cluster and cluster != EVERYWHERE and cluster not in pauses:
        hint = "; the pause of every cluster is lifted without --cluster" if EVERYWHERE in pauses else ""
        hint += "".join(
            f"; run `{resume_command(each)}`" for each in ledger.limits.breakers() if each.endswith(f"/{cluster}")
        )
        raise InvalidInput(f"cluster {cluster} has no pause of its own{hint}")
    lifted = " and ".join(
        f"the pause of {'every cluster' if name == EVERYWHERE else name} ({why})"
        for name, why in pauses.items()
        if cluster in (None, name)
    )
    accepted = not cluster and ledger.continuity.accept_loss()
    ledger.limits.lift_pause(cluster)
    if accepted:
        return f"Accepted that Redis has lost data{f', and lifted {lifted}' if lifted else ''}"
    return f"Lifted {lifted}" if lifted else "There was no pause of every cluster" if cluster else "Nothing was paused"


def fleet_holds(ledger: Ledger) -> list[str]:
    """What holds work that no one has asked to hold."""
    return list(filter(None, [LOST_REASON if ledger.continuity.lost() else "", ledger.workers.dispute()]))
