"""watch and up: the processes that keep running."""

from typing import Annotated

import typer

from producers.cli.app import PolicyFile, app


@app.command(epilog="Example: deadhead watch --cluster garden")
def watch(
    clusters: Annotated[
        list[str] | None, typer.Option("--cluster", help="Watch only this cluster of the policy. Repeatable.")
    ] = None,
    _policy: PolicyFile = None,
) -> None:
    """Put an event on Redis for each change that matters."""
    import signal

    from deadhead.ledger import Ledger
    from deadhead.logs import configure_logging
    from deadhead.policy import load_policy
    from deadhead.settings import Settings
    from producers.watcher import Watcher

    configure_logging()
    watcher = Watcher(load_policy(), Ledger.open(Settings().required_redis_url()), clusters or ())
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: watcher.stopping.set())
    watcher.run()


@app.command(epilog="Example: deadhead up --workers 2")
def up(
    workers: Annotated[int, typer.Option(min=1, help="How many workers.")] = 1,
    flower_port: Annotated[int, typer.Option(min=1, max=65535, help="Flower's port on loopback.")] = 5555,
    _policy: PolicyFile = None,
) -> None:
    """Run the watcher, a worker and Flower on this machine, and restart whichever exits."""
    from deadhead.policy import load_policy
    from producers.cli.output import note
    from producers.cli.session import open_ledger
    from producers.supervisor import Supervisor

    policy = load_policy()
    with open_ledger(), Supervisor(workers, flower_port) as supervisor:
        note(f"Running in {policy.mode} mode. Flower: {supervisor.flower_url}. Ctrl-C stops everything.")
        supervisor.keep_running()
