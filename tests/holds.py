"""Lifts holds in the ledger alone, with no audit record and no job woken."""


def lift_pauses(ledger):
    for standing in ledger.pauses.standing():
        ledger.pauses.lift(standing)
    ledger.jobs.note_release()


def clear_breakers(ledger):
    for trip in ledger.limits.breakers().values():
        ledger.limits.clear(trip)
    ledger.jobs.note_release()
