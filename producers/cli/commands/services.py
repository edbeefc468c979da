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

    import structlog

    from deadhead.health import HealthServer
    from deadhead.ledger import Ledger
    from deadhead.logs import configure_logging
    from deadhead.policy import load_policy
    from deadhead.settings import Settings
    from producers.watcher import Watcher

    configure_logging()
    watcher = Watcher(load_policy(), Ledger.open(Settings().required_redis_url()), clusters or ())
    health = HealthServer(watcher.ledger, watcher.policy, watcher.stalls, watcher.obstacles)
    health.start()
    structlog.get_logger().info("watcher started", health=health.url)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: watcher.stopping.set())
    watcher.run()


@app.command(epilog="Example: deadhead up --workers 2")
def up(
    workers: Annotated[int, typer.Option(min=1, help="How many workers.")] = 1,
    flower_port: Annotated[int, typer.Option(min=1, max=65535, help="Flower's port on loopback.")] = 5555,
    api_port: Annotated[int, typer.Option(min=1, max=65535, help="The HTTP API's port on loopback.")] = 8080,
    _policy: PolicyFile = None,
) -> None:
    """Run the watcher, a worker, the HTTP API and Flower on this machine, and restart whichever exits."""
    from deadhead.metrics import watched_clusters
    from deadhead.policy import load_policy
    from producers.cli.output import note
    from producers.cli.session import open_ledger
    from producers.supervisor import Supervisor, require_free

    policy = load_policy()
    require_free({"--flower-port": flower_port, "--api-port": api_port})
    supervisor = Supervisor(workers, flower_port, api_port=api_port, watch=bool(watched_clusters(policy)))
    with open_ledger(), supervisor:
        places = f"Flower: {supervisor.flower_url}  API: http://127.0.0.1:{api_port}"
        note(f"Running in {policy.mode} mode. {places}  Ctrl-C stops everything.")
        try:
            supervisor.keep_running()
        except KeyboardInterrupt:
            note("Stopping once the steps under way have ended. Ctrl-C again stops at once.")
