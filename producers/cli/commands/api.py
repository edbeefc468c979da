"""api: the HTTP API."""

from typing import Annotated

import typer

from producers.cli.app import PolicyFile, app


@app.command(epilog="Example: deadhead api --port 8080")
def api(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs DEADHEAD_API_TOKENS_FILE.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8080,
    _policy: PolicyFile = None,
) -> None:
    """Serve the HTTP API: enqueue, follow and cancel jobs, read trees and the audit log."""
    from deadhead.logs import configure_logging
    from producers.api.server import serve

    configure_logging()
    serve(host, port)
