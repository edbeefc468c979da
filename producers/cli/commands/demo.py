"""demo: the whole system on a sandbox."""

from typing import Annotated

import typer

from deadhead.errors import DeadheadError
from producers.cli.app import app


@app.command(epilog="Example: deadhead demo --keep")
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Stay up afterwards, until Ctrl-C.")] = False,
    scenes: Annotated[list[str] | None, typer.Option("--scene", help="Play only this scene. Repeatable.")] = None,
) -> None:
    """Run the whole system on a sandbox fleet. It never touches your own clusters."""
    try:
        from producers.demo import play
    except ModuleNotFoundError as error:
        raise DeadheadError(f"the demo needs Deadhead's `sandbox` extra ({error.name} is missing)") from None
    play(keep, scenes or [])
