"""Shortcuts that end pauses and breakers in the ledger alone.

Unlike `deadhead resume`, they write no audit record and wake no job. Use them where the resume is not under test.
"""


def lift_pauses(ledger):
    """Lift every pause, whoever has given it."""
    for pause in ledger.pauses.standing():
        ledger.pauses.lift(pause)
    ledger.jobs.note_release()


def clear_breakers(ledger):
    """Clear every tripped breaker, which opens a new window for its budget."""
    for trip in ledger.limits.breakers().values():
        ledger.limits.clear(trip)
    ledger.jobs.note_release()
