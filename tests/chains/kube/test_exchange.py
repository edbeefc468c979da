"""Replies as a proxy or a failing server may send them, byte for byte."""

import json
import select
import socket
import threading
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from deadhead.base.errors import Transient
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import NAMESPACE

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


def test_through_a_proxys_tunnel(serve, plane, tmp_path):
    def tunnel(near):
        asked.append(near.recv(4096).split()[:2])
        with socket.create_connection(("127.0.0.1", urlsplit(plane.url).port)) as far:
            near.sendall(OK + b"\r\n")
            while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                (far if source is near else near).sendall(data)

    asked, config = [], json.loads(plane.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["proxy-url"] = serve(tunnel)[0]
    (tmp_path / "config").write_text(json.dumps(config))
    cluster = Cluster.connect("c", tmp_path / "config")

    assert cluster.get(NAMESPACE, None, "default") and not cluster.get(NAMESPACE, None, "absent")
    assert asked == [[b"CONNECT", urlsplit(plane.url).netloc.encode()]]
