"""Reminds the user of what still holds work, after a command that may have led them to expect it to go on."""

from deadhead.ledger import Ledger
from deadhead.ledger.breakers import Breaker
from deadhead.ledger.pauses import EVERYWHERE
from deadhead.operations.holds import command_to_lift, fleet_holds
from producers.cli.output import note


def note_remaining_holds(ledger: Ledger) -> None:
    """Name each hold on the whole fleet, and each pause and tripped breaker with the command that ends it."""
    for hold in fleet_holds(ledger):
        note(f"Work is still held: {hold}.")
    for pause in ledger.pauses.standing():
        where = "every cluster" if pause.cluster == EVERYWHERE else pause.cluster
        # A pause's reason starts with "paused by".
        note(f"Still {pause.reason} ({where}): `{command_to_lift(pause)}` lifts that.")
    for breaker in map(Breaker.parse, ledger.limits.breakers()):
        note(f"The {breaker.describe('breaker')} is still tripped: `{breaker.resume_command}` clears it.")


def note_if_no_worker(ledger: Ledger) -> None:
    """Say so if no worker is there to take up the work that has just been released."""
    if not ledger.processes.workers():
        note("No worker is running: start one, or repeat the command whose work was held.")
