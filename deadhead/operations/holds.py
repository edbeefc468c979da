"""Pause, resume and approve: what holds work, and what lets it go on. `by` is the name that the audit log shows."""

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, shorten
from deadhead.ledger import Ledger
from deadhead.ledger.continuity import LOST_REASON
from deadhead.ledger.limits import EVERYWHERE, resume_command
from deadhead.ledger.queue.job import State
from deadhead.ledger.queue.storage import LIFETIME
from deadhead.schema.results import Outcome, Result


def pause(ledger: Ledger, by: str, cluster: str | None, reason: str) -> bool:
    """False if Redis has replicas and none has the pause yet."""
    why = shorten(printable(f"paused by {by}{': ' if reason else ''}{reason}"), 300)
    ledger.limits.pause(cluster, why)
    ledger.audit.note(by, "pause", why, cluster)
    ledger.controls.hold_retries(cluster, why)
    return ledger.continuity.replicated()


def resume(ledger: Ledger, by: str, cluster: str | None, budget: str | None) -> tuple[str, int]:
    """Lifts pauses and the hold after lost data, or clears a breaker. Says what it did, and how many jobs it woke."""
    pauses, breakers = ledger.limits.pauses(), ledger.limits.breakers()
    if budget and cluster and f"{budget}/{cluster}" not in breakers:
        hint = "the fleet's is cleared with --budget alone"
        raise InvalidInput(f"cluster {cluster} has no tripped {budget} breaker of its own: {hint}")
    if cluster and not budget and cluster not in pauses:
        hint = "; the pause of every cluster is lifted without --cluster" if EVERYWHERE in pauses else ""
        hint += "".join(f"; run `{resume_command(each)}`" for each in breakers if each.endswith(f"/{cluster}"))
        raise InvalidInput(f"cluster {cluster} has no pause of its own{hint}")
    if budget:
        what = f"Opened a new window for the {budget} budget{f' of {cluster}' if cluster else ''}"
        all_of_them = [budget, *(each for each in breakers if each.startswith(f"{budget}/"))]
        for breaker in [f"{budget}/{cluster}"] if cluster else all_of_them:
            ledger.limits.reset(breaker)
    else:
        what = "Lifted the pause" if pauses else "Nothing was paused"
        if not cluster and ledger.continuity.accept_loss():
            what = f"Accepted that Redis has lost data{', and lifted the pause' if pauses else ''}"
        ledger.limits.lift_pause(cluster)
    ledger.audit.note(by, "resume", what.lower(), cluster)
    pauses = ledger.limits.pauses()  # A job may have been held by the pause of another cluster than its own.
    return what, ledger.controls.wake([State.HELD], lambda job: job.cluster not in pauses)


def approve(ledger: Ledger, by: str, name: str, namespace: str | None, uid: str | None) -> Result:
    """Approves the one waiting shoot that matches, by its UID. Returns the result with which it waited."""
    waiting = [
        job
        for job in ledger.jobs.having(State.HELD, State.QUEUED, State.RUNNING)
        if (job.event.action, job.event.name, job.outcome) == ("shoot.retire", name, Outcome.HELD)
        and namespace in (None, job.event.namespace)
        and (job.event.uid or job.uid)
        and uid in (None, job.event.uid or job.uid)
    ]
    if not (uids := {job.event.uid or job.uid or "" for job in waiting}):
        raise InvalidInput(f"no shoot {name} is waiting for approval: see `deadhead jobs --state held`")
    if len(uids) > 1:
        raise InvalidInput(f"several shoots named {name} are waiting: give -n or --uid ({', '.join(sorted(uids))})")
    held = waiting[0].result(Outcome.HELD, waiting[0].reason)
    about = held.model_dump(include={"kind", "namespace", "name", "uid"})
    ledger.audit.note(by, "approve", held.reason, held.cluster, **about)
    ledger.blobs.approvals.put(uids.pop(), by, LIFETIME)
    ledger.limits.note_release()
    ledger.controls.wake([State.HELD], lambda each: each.target == waiting[0].target)
    return held


def fleet_holds(ledger: Ledger) -> list[str]:
    """What holds work that no one has asked to hold."""
    return list(filter(None, [LOST_REASON if ledger.continuity.lost() else "", ledger.workers.dispute()]))
