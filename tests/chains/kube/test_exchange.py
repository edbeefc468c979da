"""Replies as a proxy or a failing server may send them, byte for byte."""

import gzip
import os
import resource
import signal
import socket
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from deadhead.base.errors import Transient
from deadhead.kube import writes
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE, POD
from deadhead.sandbox.web import CUT, Reply, WebServer

OK = b"HTTP/1.1 200 OK\r\n"
WHOLE = OK + b'Content-Length: 7\r\n\r\n{"a":1}'
CHUNKED = OK + b'Transfer-Encoding: chunked\r\n\r\n4\r\n{"a"\r\n3\r\n:1}\r\n'


@pytest.fixture
def serve():
    """Hands each connection to a function. Returns the URL, and the connections so far."""

    def serve(handle):
        listener, connections = stack.enter_context(socket.create_server(("127.0.0.1", 0))), []

        def accept():
            with suppress(OSError):
                while True:
                    with listener.accept()[0] as connection:
                        connections.append(connection)
                        handle(connection)

        threading.Thread(target=accept, daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}", connections

    with ExitStack() as stack:
        yield serve


@pytest.fixture
def cluster_at(plane):
    return lambda url, **more: Cluster.connect("c", plane.kubeconfig_for("guest", server=url, **more))


def once(reply):
    return lambda connection: connection.recv(4096) and [connection.sendall(bytes([byte])) for byte in reply]


@pytest.mark.parametrize(
    "reply",
    [WHOLE, CHUNKED + b"0\r\n\r\n", b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE, b'HTTP/1.0 200 OK\r\n\r\n{"a":1}'],
)
def test_a_whole_reply_is_read_in_each_framing(serve, cluster_at, reply):
    assert cluster_at(serve(once(reply))[0]).read("/") == {"a": 1}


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
def test_half_a_reply_is_none(serve, cluster_at, reply, cause):
    with pytest.raises(Transient, match=cause):
        cluster_at(serve(once(reply))[0]).read("/")


@pytest.mark.parametrize(("header", "needed"), [(b"", 1), (b"Connection: close\r\n", 3)])
def test_a_connection_is_used_again_unless_the_server_ends_it(serve, cluster_at, header, needed):
    def answer(connection):
        while connection.recv(4096):
            connection.sendall(WHOLE.replace(OK, OK + header))

    url, connections = serve(answer)
    cluster = cluster_at(url)
    assert [cluster.read("/") for _ in range(3)] == [{"a": 1}] * 3 and len(connections) == needed


def test_a_token_cannot_add_a_header_and_is_not_quoted(serve, cluster_at):
    received = []
    url, _ = serve(lambda connection: received.append(connection.recv(4096)))
    with pytest.raises(Transient, match="not one line") as raised:
        cluster_at(url, credentials={"token": "s3cret\r\nImpersonate-User: admin"}).read("/")
    assert "s3cret" not in str(raised.value) and not any(received)


def test_a_reply_that_drips_ends_at_the_deadline(serve, cluster_at):
    def drip(connection):
        connection.recv(4096)
        with suppress(OSError):
            connection.sendall(OK + b"Content-Length: 9999\r\n\r\n")
            while connection.send(b" "):
                time.sleep(0.05)

    cluster = cluster_at(serve(drip)[0])
    with pytest.raises(Transient, match="no answer in time"):
        cluster.read("/", timeout=0.5)
    with pytest.raises(Transient, match="no answer in time"):
        list(cluster.watch(NAMESPACE, None, "1", deadline=0.5))


def test_a_write_whose_reply_is_lost_on_a_kept_connection_is_not_sent_again(proxy, admin, namespace):
    cluster, pod = Cluster.connect("c", proxy.kubeconfig), admin.pod(namespace, "web")
    cluster.get(POD, namespace, "web")
    proxy.intercept = lambda request: proxy.forward(request) and CUT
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
        while stack.enter_context(socket.socket()).fileno() < 1024:
            pass
        assert next(Cluster.connect("c", plane.kubeconfig).watch(POD, namespace, since, deadline=20))[0] == "ADDED"


def test_ctrl_c_ends_a_request(serve, cluster_at):
    def interrupt(connection):
        connection.recv(4096)
        os.kill(os.getpid(), signal.SIGINT)
        connection.recv(1)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            cluster_at(serve(interrupt)[0]).read("/", timeout=3600)
    finally:
        signal.signal(signal.SIGINT, before)
