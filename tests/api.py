"""The HTTP API on a thread of the test's own process."""

import socket
import threading
from contextlib import contextmanager

import httpx
import uvicorn

from producers.api.server import create_app


def token(name):
    return {"Authorization": f"Bearer {name}-0123456789abcdef"}


def client_at(port, **options):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False, **options)


@contextmanager
def in_a_thread(service):
    server = uvicorn.Server(uvicorn.Config(create_app(service), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, client_at(listener.getsockname()[1]) as http:
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            yield http
        finally:
            server.should_exit = True
            thread.join()
