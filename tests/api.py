"""Helpers for calling the HTTP API, and for running it on a thread of the test's own process."""

import json
import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from producers.api.server import create_app

TOKEN_SUFFIX = "-0123456789abcdef"
"""A test caller's token is its name followed by this, which makes the token long enough."""


def token(name):
    """Return the header by which the caller with this name authenticates."""
    return {"Authorization": f"Bearer {name}{TOKEN_SUFFIX}"}


def write_tokens_file(path, grants):
    """Write a tokens file. `grants` has each caller's keys, such as `actions` and `can`, by the caller's name."""
    entries = [{"name": name, "token": name + TOKEN_SUFFIX, **grant} for name, grant in grants.items()]
    path.write_text(json.dumps({"tokens": entries}))
    return path


def client_at(port, **options):
    """Make an HTTP client for a port on loopback, which ignores any proxy that the environment names."""
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, **options)


@contextmanager
def in_a_thread(service):
    """Serve the API on a free port, and yield a client for it."""
    server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        with client_at(port) as http:
            thread.start()
            try:
                yield http
            finally:
                server.should_exit = True
                thread.join()
