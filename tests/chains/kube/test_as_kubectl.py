"""Gives kubectl and Deadhead the same kubeconfigs and environment, and compares where each arrives, as whom and how.

A connection to 0.0.0.0 reaches loopback, though no rule for proxies counts it as that. A name that ends in `.test` is
only ever handed to a proxy.
"""

import base64
import json
import os
import select
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from deadhead.base.binaries import find_binary
from deadhead.base.errors import DeadheadError
from deadhead.kube.cluster import Cluster
from deadhead.sandbox.web import Reply, WebServer
from tests.certificates import Certificate

V1 = "client.authentication.k8s.io/v1"


class Tunnel(socketserver.BaseRequestHandler):
    """An HTTP or SOCKS 5 proxy that notes its login and target, and goes to that port on loopback."""

    def handle(self):
        near, login = self.request, ""
        if (hello := near.recv(4096))[0] == 5:
            near.sendall(b"\5\2" if 2 in hello[2:] else b"\5\0")
            if 2 in hello[2:]:
                login = near.recv(4096)[2:]
                near.sendall(b"\1\0")
            asked = near.recv(4096)
            host = socket.inet_ntoa(asked[4:8]) if asked[3] == 1 else asked[5:-2].decode()
            port, accepted = int.from_bytes(asked[-2:]), b"\5\0\0\1" + bytes(6)
        else:
            first, *headers = hello.decode().split("\r\n")
            login = next((each.split()[-1] for each in headers if each.startswith("Proxy-Authorization")), "")
            (host, _, port), accepted = first.split()[1].rpartition(":"), b"HTTP/1.1 200 OK\r\n\r\n"
        self.server.uses.append((self.server.name, hello[0] == 5, login, host))
        with suppress(OSError), socket.create_connection(("127.0.0.1", int(port))) as far:
            near.sendall(accepted)
            while data := (source := select.select([near, far], [], [])[0][0]).recv(2**16):
                (far if source is near else near).sendall(data)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, uses = tmp_path_factory.mktemp("world"), []
    root = Certificate(folder, "root")
    middle = Certificate(folder, "middle", root)
    usual = Certificate(folder, "usual", root, ["127.0.0.1", "0.0.0.0", "api.corp.test"])
    Certificate(folder, "client", root, ["client"])
    Certificate(folder, "stranger")
    contexts = {
        "A": usual.for_a_server(),
        "B": usual.for_a_server(),
        "MUTUAL": usual.for_a_server(clients_of=root),
        "NAMED": Certificate(folder, "named", root, ["kubernetes"]).for_a_server(),
        "LOW": Certificate(folder, "low", middle, ["127.0.0.1"]).for_a_server(),
    }

    def echo(name):
        kept = ("authorization", "impersonate-", "host")
        return lambda request: Reply(
            body={"server": name, "path": request.path}
            | {key: value for key, value in request.headers.items() if key.startswith(kept)}
        )

    with ExitStack() as stack:
        ports = {name: stack.enter_context(WebServer(echo(name), tls=tls)).port for name, tls in contexts.items()}
        for name in ("ONE", "TWO"):
            proxy = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
            proxy.name, proxy.uses, proxy.daemon_threads, ports[name] = name, uses, True, proxy.server_address[1]
            threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(proxy.shutdown)
        (folder / "token").write_text("from-the-file\n")
        (folder / "plugin").write_text(f"#!{sys.executable}\n{PLUGIN}")
        (folder / "plugin").chmod(0o755)
        words = {f"<{name}>": str(port) for name, port in ports.items()}
        words |= {f"<{each.name}>": base64.b64encode(each.read_bytes()).decode() for each in folder.iterdir()}
        yield SimpleNamespace(folder=folder, words=words | {"<folder>": str(folder)}, uses=uses)


PLUGIN = """
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
told = json.dumps([info["spec"].get("cluster"), info["spec"]["interactive"]], sort_keys=True, separators=",:")
status = {"token": "|".join([*sys.argv[1:], os.environ.get("WHO", ""), os.getcwd(), told])}
if sys.argv[1:2] == ["certificate"]:
    status = {"clientCertificateData": open(sys.argv[2]).read(), "clientKeyData": open(sys.argv[3]).read()}
print(json.dumps({"apiVersion": info["apiVersion"], "kind": "ExecCredential", "status": status}))
"""


def config(name="a", port="A", host="127.0.0.1", path="", current=True, user=None, **cluster):
    cluster = {"server": f"https://{host}:<{port}>{path}", "certificate-authority": "root.crt"} | {
        key.replace("_", "-"): value for key, value in cluster.items()
    }
    return {
        "current-context": name if current else "",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user or {"token": f"token-of-{name}"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


def plugin(*args, **more):
    return {"exec": {"apiVersion": V1, "command": "./plugin", "args": args, "interactiveMode": "Never", **more}}


A, B, FAR, BY_NAME = config(), config("b", "B"), config(host="0.0.0.0"), config(host="api.corp.test")
ONE, TWO = "http://127.0.0.1:<ONE>", "http://127.0.0.1:<TWO>"
IMPERSONATION = {"as": "guest", "as-uid": "7", "as-groups": ["team"], "as-user-extra": {"example.com/why": ["test"]}}
CLIENT = {"client-certificate": "client.crt", "client-key": "client.key"}
ARRIVE = {
    "the first current context wins": ([A, B], {}),
    "or the first that is set": ([config(current=False), B], {}),
    "an empty and a missing file": (["", None, "# nothing\n", B, A], {}),
    "the first entry of a name wins whole": ([A, config("a", "B", user={"token": "t", "as": "x"})], {}),
    "entries spread over files": ([{"current-context": "b"}, {"users": B["users"], "clusters": None}, A, B], {}),
    "a server with a path": ([config(path="/k8s/clusters/c-1/")], {}),
    "impersonation": ([config(user={"token": "t"} | IMPERSONATION)], {}),
    "a token file beside a token": ([config(user={"token": "t", "tokenFile": "token"})], {}),
    "a password": ([config(user={"username": "u", "password": "p:q"})], {}),
    "a client certificate": ([config(port="MUTUAL", user=CLIENT)], {}),
    "one that is inline": (
        [config(port="MUTUAL", user={"client-certificate-data": "<client.crt>", "client-key-data": "<client.key>"})],
        {},
    ),
    "one beside a token": ([config(port="MUTUAL", user=CLIENT | {"token": "t"})], {}),
    "a plugin": ([config(user=plugin("x", env=[{"name": "WHO", "value": "me"}]))], {}),
    "one that is told the cluster": (
        [
            config(
                user=plugin(provideClusterInfo=True),
                extensions=[{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}],
            )
        ],
        {},
    ),
    "one that gives a certificate": (
        [config(port="MUTUAL", user=plugin("certificate", "<folder>/client.crt", "<folder>/client.key"))],
        {},
    ),
    "a token beside a plugin": ([config(user=plugin() | {"token": "t"})], {}),
    "an inline CA": ([config(certificate_authority="", certificate_authority_data="<root.crt>")], {}),
    "an intermediate as the CA": ([config(port="LOW", certificate_authority="middle.crt")], {}),
    "the system's CAs": ([config(certificate_authority=None)], {"SSL_CERT_FILE": "<folder>/root.crt"}),
    "no verification": ([config(port="NAMED", certificate_authority="", insecure_skip_tls_verify=True)], {}),
    "another name in the certificate": ([config(port="NAMED", tls_server_name="kubernetes")], {}),
    "the same through a proxy": ([config(port="NAMED", tls_server_name="kubernetes", proxy_url=ONE)], {}),
    "and through SOCKS": ([config(port="NAMED", tls_server_name="kubernetes", proxy_url="socks5" + ONE[4:])], {}),
    "proxy-url over the environment": ([config(proxy_url=ONE)], {"HTTPS_PROXY": TWO, "NO_PROXY": "*"}),
    "a proxy's password": ([config(proxy_url="http://me:p%40ss@127.0.0.1:<ONE>")], {}),
    "SOCKS resolves the name": ([config(host="api.corp.test", proxy_url="socks5://me:pw@127.0.0.1:<ONE>")], {}),
    "loopback takes no proxy": ([A], {"HTTPS_PROXY": ONE}),
    "a proxy with no scheme": ([FAR], {"HTTPS_PROXY": "127.0.0.1:<ONE>"}),
    "upper case wins": ([FAR], {"HTTPS_PROXY": ONE, "https_proxy": TWO}),
    "lower case counts": ([FAR], {"https_proxy": TWO}),
    "other variables do not": ([FAR], {"HTTP_PROXY": ONE, "ALL_PROXY": TWO}),
    **{
        f"NO_PROXY={each}": ([FAR], {"HTTPS_PROXY": ONE, "NO_PROXY": each})
        for each in ("*", "x, 0.0.0.0", "0.0.0.0/8", "10.0.0.0/8", "0.0.0.0:<A>", "0.0.0.0:1", "0.0", ",")
    },
    **{
        f"no_proxy={each}": ([BY_NAME], {"HTTPS_PROXY": ONE, "no_proxy": each})
        for each in ("orp.test", ".api.corp.test", "corp.test:1", "api")
    },
}
REFUSED = {
    "has no context named c": [A | {"current-context": "c"}],
    "has no cluster named a": [A | {"clusters": []}],
    "two contexts are named a": [A | {"contexts": A["contexts"] * 2}],
    "not a valid kubeconfig": ["users: [{token: s3cret", A],
    "both certificate-authority and certificate-authority-data": [config(certificate_authority_data="<root.crt>")],
    "and insecure-skip-tls-verify": [config(insecure_skip_tls_verify=True)],
    "both token and username": [config(user={"token": "s3cret", "username": "u", "password": "s3cret"})],
    "without `as`": [config(user={"token": "s3cret", "as-groups": ["team"]})],
    "no client-key": [config(user={"client-certificate": "client.crt"})],
    "client-key-data: must be base64": [config(user={"client-key-data": "s3cret!"})],
    "user a: token: Input should be a valid string": [config(user={"token": {"s3cret": 1}})],
    "token must be indented under `user:`": [A | {"users": [{"name": "a", "user": None, "token": "s3cret"}]}],
    "proxy-url must be an http": [config(proxy_url="ftp://me:s3cret@127.0.0.1:<ONE>")],
    "cannot read the certificate-authority": [config(certificate_authority="absent.crt")],
    "certificate": [config(certificate_authority="stranger.crt")],
    "subject name": [config(port="NAMED")],
    "auth-provider is not supported": [config(user={"auth-provider": {"name": "gcp", "config": {"a": "s3cret"}}})],
}


@pytest.fixture
def outcomes(world, monkeypatch, tmp_path):
    def filled(text):
        for word, value in world.words.items():
            text = text.replace(word, value)
        return text

    def outcomes(files, env):
        paths = [world.folder / f"{tmp_path.name}-{number}" for number in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            if content is not None:
                path.write_text(filled(content if isinstance(content, str) else json.dumps(content)))
        for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL_CERT")]:
            monkeypatch.delenv(name)
        for name, value in (env | {"KUBECONFIG": os.pathsep.join(map(str, paths)), "HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, filled(value))
        world.uses.clear()
        ran = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, text=True)
        theirs = ran.stderr if ran.returncode else (json.loads(ran.stdout), world.uses[-1:])
        world.uses.clear()
        try:
            return theirs, (Cluster.connect("c", None).read("/whoami"), world.uses[-1:])
        except DeadheadError as error:
            return theirs, str(error)

    command = [find_binary("kubectl"), "get", "--raw", "/whoami"]
    return outcomes


@pytest.mark.parametrize("case", ARRIVE)
def test_both_arrive_at_one_server_as_one_user_by_one_way(outcomes, case):
    theirs, ours = outcomes(*ARRIVE[case])
    if case == "a server with a path":  # `--raw` drops the path, which kubectl's other requests keep.
        theirs[0]["path"] = "/k8s/clusters/c-1/whoami"
    assert isinstance(theirs, tuple) and ours == theirs


@pytest.mark.parametrize("cause", REFUSED)
def test_what_kubectl_refuses_is_refused_by_name(outcomes, cause):
    theirs, ours = outcomes(REFUSED[cause], {})
    assert isinstance(theirs, str) and cause in ours and "s3cret" not in ours


def test_a_kubeconfigs_ca_is_the_only_one_trusted(outcomes, world, tmp_path):
    ca = world.folder / "root.crt"
    name = subprocess.check_output([find_binary("openssl"), "x509", "-hash", "-noout", "-in", ca], text=True)
    (tmp_path / f"{name.strip()}.0").symlink_to(ca)
    system = {"SSL_CERT_FILE": str(ca), "SSL_CERT_DIR": str(tmp_path)}
    theirs, ours = outcomes([config(certificate_authority="stranger.crt")], system)
    assert "certificate" in theirs and "certificate" in ours
