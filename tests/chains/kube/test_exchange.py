"""The HTTP client accepts only whole replies, keeps its deadline and never repeats a write, whatever it is sent."""

import gzip
import os
import resource
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from deadhead.base.errors import Transient
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, POD
from deadhead.sandbox.web import CLOSE_CONNECTION, Reply, WebServer

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b'Content-Length: 7\r\n\r\n{"a":1}'
# This lacks the empty chunk that ends a body.
CHUNKED = OK + b'Transfer-Encoding: chunked\r\n\r\n4\r\n{"a"\r\n3\r\n:1}\r\n'


@pytest.fixture
def serve():
    """Return a function that starts a raw TCP server, which has a `url` and a list of its `connections` so far.

    The server hands one connection at a time to `handle`, and closes it when `handle` returns.
    """
    with ExitStack() as stack:

        def serve(handle):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            _, port = listener.getsockname()
            server = SimpleNamespace(url=f"http://127.0.0.1:{port}", connections=[])

            def accept_until_closed():
                with suppress(OSError):
                    while True:
                        connection, _ = listener.accept()
                        with connection:
                            server.connections.append(connection)
                            handle(connection)

            threading.Thread(target=accept_until_closed, daemon=True).start()
            return server

        yield serve


@pytest.fixture
def cluster_at(plane):
    """Return a function that makes a client for the server at a URL."""
    return lambda url, **options: Cluster.connect("c", plane.kubeconfig_for("guest", server=url, **options))


def send_byte_by_byte(reply):
    """Make a handler that answers one request, in pieces that are as small as they can be."""

    def handle(connection):
        if connection.recv(4096):
            for byte in reply:
                connection.sendall(bytes([byte]))

    return handle


@pytest.mark.parametrize(
    "reply",
    [WHOLE, CHUNKED + b"0\r\n\r\n", b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE, b'HTTP/1.0 200 OK\r\n\r\n{"a":1}'],
)
def test_a_whole_reply_is_read_in_each_framing(serve, cluster_at, reply):
    server = serve(send_byte_by_byte(reply))
    assert cluster_at(server.url).read("/") == {"a": 1}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "closed before"),
        (OK, "closed before"),
        (WHOLE.replace(b"7", b"9"), "closed before"),
        (CHUNKED, "closed before"),
        (b"HTTP/1.1 404 Not Found\r\nContent-Length: 90\r\n\r\n{", "closed before"),
        (b"SSH-2.0-OpenSSH\r\n", "not HTTP"),
        (b"HTTP/1.1 204 No Content\r\n\r\n", "not a JSON object"),
    ],
)
def test_a_reply_that_is_cut_short_or_malformed_is_a_transient_failure(serve, cluster_at, reply, cause):
    server = serve(send_byte_by_byte(reply))
    with pytest.raises(Transient, match=cause):
        cluster_at(server.url).read("/")


@pytest.mark.parametrize(("header", "expected_connections"), [(b"", 1), (b"Connection: close\r\n", 3)])
def test_a_connection_is_used_again_unless_the_server_ends_it(serve, cluster_at, header, expected_connections):
    def answer(connection):
        while connection.recv(4096):
            connection.sendall(WHOLE.replace(OK, OK + header))

    server = serve(answer)
    cluster = cluster_at(server.url)

    for _ in range(3):
        assert cluster.read("/") == {"a": 1}

    assert len(server.connections) == expected_connections


def test_a_token_cannot_add_a_header_and_is_not_quoted(serve, cluster_at):
    received = []
    server = serve(lambda connection: received.append(connection.recv(4096)))
    cluster = cluster_at(server.url, credentials={"token": "s3cret\r\nImpersonate-User: admin"})

    with pytest.raises(Transient, match="not one line") as raised:
        cluster.read("/")

    assert "s3cret" not in str(raised.value)
    assert not any(received)


def test_a_reply_that_drips_ends_at_the_deadline(serve, cluster_at):
    def drip(connection):
        connection.recv(4096)
        with suppress(OSError):
            connection.sendall(OK + b"Content-Length: 9999\r\n\r\n")
            while connection.send(b" "):
                time.sleep(0.05)  # This slowness is the fault.

    cluster = cluster_at(serve(drip).url)
    with pytest.raises(Transient, match="no answer in time"):
        cluster.read("/", timeout=0.5)
    with pytest.raises(Transient, match="no answer in time"):
        list(cluster.watch(NAMESPACE, None, "1", deadline=0.5))


def test_a_write_whose_reply_is_lost_on_a_kept_connection_is_not_sent_again(proxy, admin, namespace):
    cluster = Cluster.connect("c", proxy.kubeconfig)
    pod = admin.pod(namespace, "web")
    cluster.get(POD, namespace, "web")  # This leaves an open connection, which the write then uses.

    def carry_out_and_lose_the_reply(request):
        proxy.forward(request)
        return CLOSE_CONNECTION

    proxy.intercept = carry_out_and_lose_the_reply
    with pytest.raises(Transient, match="closed before"):
        writes.delete(cluster, POD, pod)
    assert [call.method for call in proxy.calls] == ["GET", "DELETE"]


def test_a_reply_may_be_compressed(cluster_at):
    def compress(request):
        return Reply(200, gzip.compress(b'{"a":1}'), {"Content-Encoding": request.headers["accept-encoding"]})

    with WebServer(compress) as server:
        assert cluster_at(server.url).read("/") == {"a": 1}


def test_a_watch_works_with_a_descriptor_past_1024(plane, admin, namespace):
    since = admin.cluster.version(POD, namespace)
    admin.pod(namespace, "web")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        # Use up every descriptor that `select` could see.
        while stack.enter_context(socket.socket()).fileno() < 1024:
            pass

        watch = Cluster.connect("c", plane.kubeconfig).watch(POD, namespace, since, deadline=20)
        event_type, _ = next(watch)
        watch.close()

    assert event_type == "ADDED"


def test_ctrl_c_ends_a_request(serve, cluster_at):
    def interrupt(connection):
        connection.recv(4096)
        os.kill(os.getpid(), signal.SIGINT)
        connection.recv(1)  # Never answer, and wait for the client to hang up.

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cluster_at(serve(interrupt).url).read("/", timeout=3600)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
