"""Gives kubectl and Deadhead the same kubeconfigs and environment, and compares where each arrives, as whom and how.

A connection to 0.0.0.0 reaches loopback, though no rule for proxies counts it as that. A name that ends in `.test` is
only ever handed to a proxy.

The cases are written before the servers start, so they hold placeholders: `<A>` or `<ONE>` for the port of a server or
proxy, `<root.crt>` for a file's content in base64, and `<folder>` for the folder of those files.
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
from typing import NamedTuple

import pytest

from deadhead.base.binaries import find_binary
from deadhead.base.errors import DeadheadError
from deadhead.kube.cluster import Cluster
from deadhead.sandbox.web import Reply, WebServer
from tests.certificates import Certificate

EXEC_API_VERSION = "client.authentication.k8s.io/v1"

SOCKS_VERSION = 5
SOCKS_NO_LOGIN = 0
SOCKS_PASSWORD_LOGIN = 2
SOCKS_IPV4_ADDRESS = 1


class ProxyUse(NamedTuple):
    """What a proxy saw of one connection."""

    proxy: str
    is_socks: bool
    login: str | bytes
    host: str


class Tunnel(socketserver.BaseRequestHandler):
    """An HTTP or SOCKS 5 proxy. It notes each login and target, and connects to the target's port on loopback."""

    def handle(self):
        greeting = self.request.recv(4096)
        is_socks = greeting[0] == SOCKS_VERSION
        if is_socks:
            login, host, port = self.negotiate_socks(greeting)
            success = bytes([SOCKS_VERSION, 0, 0, SOCKS_IPV4_ADDRESS]) + bytes(6)  # The address and port are zeros.
        else:
            login, host, port = self.parse_connect(greeting)
            success = b"HTTP/1.1 200 OK\r\n\r\n"
        self.server.uses.append(ProxyUse(self.server.name, is_socks, login, host))

        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as upstream:
            self.request.sendall(success)
            self.relay(upstream)

    def negotiate_socks(self, greeting):
        client = self.request
        offered_logins = greeting[2:]
        login = ""
        if SOCKS_PASSWORD_LOGIN in offered_logins:
            client.sendall(bytes([SOCKS_VERSION, SOCKS_PASSWORD_LOGIN]))
            login = client.recv(4096)[2:]
            client.sendall(b"\1\0")  # Any password is accepted.
        else:
            client.sendall(bytes([SOCKS_VERSION, SOCKS_NO_LOGIN]))

        # After three bytes come the type of address, then four bytes or a name with its length, and then the port.
        request = client.recv(4096)
        host = socket.inet_ntoa(request[4:8]) if request[3] == SOCKS_IPV4_ADDRESS else request[5:-2].decode()
        return login, host, int.from_bytes(request[-2:])

    def parse_connect(self, head):
        request_line, *headers = head.decode().split("\r\n")
        _method, target, _version = request_line.split()
        host, _, port = target.rpartition(":")
        login = next((header.split()[-1] for header in headers if header.startswith("Proxy-Authorization")), "")
        return login, host, int(port)

    def relay(self, upstream):
        """Copy data in both directions until either side closes."""
        client = self.request
        while True:
            [source, *_], _, _ = select.select([client, upstream], [], [])
            data = source.recv(2**16)
            if not data:
                return
            destination = upstream if source is client else client
            destination.sendall(data)


def start_proxy(stack, name, uses):
    """Start a proxy that appends to `uses`, and return its port."""
    proxy = stack.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel))
    proxy.name = name
    proxy.uses = uses
    proxy.daemon_threads = True
    threading.Thread(target=proxy.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
    stack.callback(proxy.shutdown)
    _, port = proxy.server_address
    return port


def start_echo_server(stack, name, tls):
    """Start a server that answers with its name, the path and the headers that say who is asking. Return its port."""

    def echo(request):
        prefixes = ("authorization", "impersonate-", "host")
        headers = {key: value for key, value in request.headers.items() if key.startswith(prefixes)}
        return Reply(body={"server": name, "path": request.path} | headers)

    return stack.enter_context(WebServer(echo, tls=tls)).port


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Set up the certificates, servers and proxies that the cases refer to."""
    folder = tmp_path_factory.mktemp("world")
    root = Certificate(folder, "root")
    middle = Certificate(folder, "middle", root)
    usual = Certificate(folder, "usual", root, ["127.0.0.1", "0.0.0.0", "api.corp.test"])
    Certificate(folder, "client", root, ["client"])
    Certificate(folder, "stranger")
    (folder / "token").write_text("from-the-file\n")
    (folder / "plugin").write_text(f"#!{sys.executable}\n{PLUGIN}")
    (folder / "plugin").chmod(0o755)
    tls_by_server = {
        "A": usual.for_a_server(),
        "B": usual.for_a_server(),
        # This one wants a client certificate.
        "MUTUAL": usual.for_a_server(clients_of=root),
        # This one's certificate is for another name than its address.
        "NAMED": Certificate(folder, "named", root, ["kubernetes"]).for_a_server(),
        # This one's certificate comes from an intermediate authority.
        "LOW": Certificate(folder, "low", middle, ["127.0.0.1"]).for_a_server(),
    }

    placeholders = {"<folder>": str(folder)}
    for file in folder.iterdir():
        placeholders[f"<{file.name}>"] = base64.b64encode(file.read_bytes()).decode()
    proxy_uses = []
    with ExitStack() as stack:
        for name, tls in tls_by_server.items():
            placeholders[f"<{name}>"] = str(start_echo_server(stack, name, tls))
        for name in ("ONE", "TWO"):
            placeholders[f"<{name}>"] = str(start_proxy(stack, name, proxy_uses))
        yield SimpleNamespace(folder=folder, placeholders=placeholders, proxy_uses=proxy_uses)


# The plugin puts all that it was given into its token, which the server echoes. Or it prints a client certificate.
PLUGIN = """
import json, os, sys
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
told = json.dumps([info["spec"].get("cluster"), info["spec"]["interactive"]], sort_keys=True, separators=",:")
status = {"token": "|".join([*sys.argv[1:], os.environ.get("WHO", ""), os.getcwd(), told])}
if sys.argv[1:2] == ["certificate"]:
    status = {"clientCertificateData": open(sys.argv[2]).read(), "clientKeyData": open(sys.argv[3]).read()}
print(json.dumps({"apiVersion": info["apiVersion"], "kind": "ExecCredential", "status": status}))
"""


def config(name="a", port="A", host="127.0.0.1", path="", current=True, user=None, **cluster_keys):
    """Make a kubeconfig with one cluster, user and context, all called `name`."""
    cluster = {"server": f"https://{host}:<{port}>{path}", "certificate-authority": "root.crt"}
    cluster |= {key.replace("_", "-"): value for key, value in cluster_keys.items()}
    return {
        "current-context": name if current else "",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user or {"token": f"token-of-{name}"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


def plugin(*args, **exec_keys):
    """Make a kubeconfig's user that logs in with PLUGIN."""
    usual_keys = {"apiVersion": EXEC_API_VERSION, "command": "./plugin", "args": args, "interactiveMode": "Never"}
    return {"exec": usual_keys | exec_keys}


A = config()
B = config("b", "B")
FAR = config(host="0.0.0.0")
BY_NAME = config(host="api.corp.test")
ONE = "http://127.0.0.1:<ONE>"
TWO = "http://127.0.0.1:<TWO>"
SOCKS_ONE = "socks5://127.0.0.1:<ONE>"
IMPERSONATION = {"as": "guest", "as-uid": "7", "as-groups": ["team"], "as-user-extra": {"example.com/why": ["test"]}}
CLIENT = {"client-certificate": "client.crt", "client-key": "client.key"}

# Each case has the files in KUBECONFIG, of which None is a missing one, and more environment variables.
ACCEPTED = {
    "the first current context wins": ([A, B], {}),
    "a blank current context does not count": ([config(current=False), B], {}),
    "an empty and a missing file": (["", None, "# nothing\n", B, A], {}),
    "the first entry of a name wins whole": ([A, config("a", "B", user={"token": "t", "as": "x"})], {}),
    "entries spread over files": ([{"current-context": "b"}, {"users": B["users"], "clusters": None}, A, B], {}),
    "a server with a path": ([config(path="/k8s/clusters/c-1/")], {}),
    "impersonation": ([config(user={"token": "t"} | IMPERSONATION)], {}),
    "a token file beside a token": ([config(user={"token": "t", "tokenFile": "token"})], {}),
    "a password": ([config(user={"username": "u", "password": "p:q"})], {}),
    "a client certificate": ([config(port="MUTUAL", user=CLIENT)], {}),
    "an inline client certificate": (
        [config(port="MUTUAL", user={"client-certificate-data": "<client.crt>", "client-key-data": "<client.key>"})],
        {},
    ),
    "a client certificate beside a token": ([config(port="MUTUAL", user=CLIENT | {"token": "t"})], {}),
    "a plugin": ([config(user=plugin("x", env=[{"name": "WHO", "value": "me"}]))], {}),
    "a plugin that is told the cluster": (
        [
            config(
                user=plugin(provideClusterInfo=True),
                extensions=[{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "x"}}],
            )
        ],
        {},
    ),
    "a plugin that gives a certificate": (
        [config(port="MUTUAL", user=plugin("certificate", "<folder>/client.crt", "<folder>/client.key"))],
        {},
    ),
    "a token beside a plugin": ([config(user=plugin() | {"token": "t"})], {}),
    "an inline CA": ([config(certificate_authority="", certificate_authority_data="<root.crt>")], {}),
    "an intermediate as the CA": ([config(port="LOW", certificate_authority="middle.crt")], {}),
    "the system's CAs": ([config(certificate_authority=None)], {"SSL_CERT_FILE": "<folder>/root.crt"}),
    "no verification": ([config(port="NAMED", certificate_authority="", insecure_skip_tls_verify=True)], {}),
    "another name in the certificate": ([config(port="NAMED", tls_server_name="kubernetes")], {}),
    "another name, through a proxy": ([config(port="NAMED", tls_server_name="kubernetes", proxy_url=ONE)], {}),
    "another name, through SOCKS": ([config(port="NAMED", tls_server_name="kubernetes", proxy_url=SOCKS_ONE)], {}),
    "proxy-url over the environment": ([config(proxy_url=ONE)], {"HTTPS_PROXY": TWO, "NO_PROXY": "*"}),
    "a proxy's password": ([config(proxy_url="http://me:p%40ss@127.0.0.1:<ONE>")], {}),
    "SOCKS resolves the name": ([config(host="api.corp.test", proxy_url="socks5://me:pw@127.0.0.1:<ONE>")], {}),
    "loopback takes no proxy": ([A], {"HTTPS_PROXY": ONE}),
    "a proxy with no scheme": ([FAR], {"HTTPS_PROXY": "127.0.0.1:<ONE>"}),
    "upper case wins": ([FAR], {"HTTPS_PROXY": ONE, "https_proxy": TWO}),
    "lower case counts": ([FAR], {"https_proxy": TWO}),
    "other proxy variables do not count": ([FAR], {"HTTP_PROXY": ONE, "ALL_PROXY": TWO}),
    **{
        f"NO_PROXY={entry}": ([FAR], {"HTTPS_PROXY": ONE, "NO_PROXY": entry})
        for entry in ("*", "x, 0.0.0.0", "0.0.0.0/8", "10.0.0.0/8", "0.0.0.0:<A>", "0.0.0.0:1", "0.0", ",")
    },
    **{
        f"no_proxy={entry}": ([BY_NAME], {"HTTPS_PROXY": ONE, "no_proxy": entry})
        for entry in ("orp.test", ".api.corp.test", "corp.test:1", "api")
    },
}
# Each key is a part of our error message, and its value has the files in KUBECONFIG.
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


class Outcome(NamedTuple):
    """How one client's request ended: with the server's echo and the last use of a proxy, or with an error."""

    echo: dict | None = None
    proxy_use: ProxyUse | None = None
    error: str = ""


@pytest.fixture
def ask_both(world, monkeypatch, tmp_path):
    """Return a function that sets up kubeconfigs and an environment, and gives kubectl's outcome and Deadhead's."""
    kubectl_command = [find_binary("kubectl"), "get", "--raw", "/whoami"]

    def fill_placeholders(text):
        for placeholder, value in world.placeholders.items():
            text = text.replace(placeholder, value)
        return text

    def write_kubeconfigs(files):
        # They lie beside the certificates, which they name by relative paths.
        paths = [world.folder / f"{tmp_path.name}-{number}" for number in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            if content is not None:
                text = content if isinstance(content, str) else json.dumps(content)
                path.write_text(fill_placeholders(text))
        return paths

    def set_environment(variables):
        for name in list(os.environ):
            if name.lower().endswith("_proxy") or name.startswith("SSL_CERT"):
                monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, fill_placeholders(value))

    def arrived_with(echo):
        return Outcome(echo, proxy_use=world.proxy_uses[-1] if world.proxy_uses else None)

    def ask_with_kubectl():
        world.proxy_uses.clear()
        process = subprocess.run(kubectl_command, capture_output=True, stdin=subprocess.DEVNULL, text=True)
        if process.returncode:
            return Outcome(error=process.stderr)
        return arrived_with(json.loads(process.stdout))

    def ask_with_deadhead():
        world.proxy_uses.clear()
        try:
            return arrived_with(Cluster.connect("c", kubeconfig=None).read("/whoami"))
        except DeadheadError as error:
            return Outcome(error=str(error))

    def ask_both(files, env):
        paths = write_kubeconfigs(files)
        set_environment(env | {"KUBECONFIG": os.pathsep.join(map(str, paths)), "HOME": str(tmp_path)})
        return ask_with_kubectl(), ask_with_deadhead()

    return ask_both


@pytest.mark.parametrize("case", ACCEPTED)
def test_both_arrive_at_the_same_server_as_the_same_user_through_the_same_proxy(ask_both, case):
    files, env = ACCEPTED[case]

    kubectl, deadhead = ask_both(files, env)

    assert kubectl.echo, kubectl.error
    if case == "a server with a path":  # `--raw` drops the path, which kubectl's other requests keep.
        kubectl.echo["path"] = "/k8s/clusters/c-1/whoami"
    assert deadhead == kubectl


@pytest.mark.parametrize("cause", REFUSED)
def test_what_kubectl_refuses_is_refused_with_its_cause_and_without_its_secrets(ask_both, cause):
    kubectl, deadhead = ask_both(REFUSED[cause], env={})

    assert kubectl.error
    assert cause in deadhead.error
    assert "s3cret" not in deadhead.error


def test_a_kubeconfigs_ca_is_the_only_one_trusted(ask_both, world, tmp_path):
    # The system trusts the server's real authority, both as a file and in a folder, where it is found by its hash.
    authority = world.folder / "root.crt"
    hash_command = [find_binary("openssl"), "x509", "-hash", "-noout", "-in", authority]
    subject_hash = subprocess.check_output(hash_command, text=True).strip()
    (tmp_path / f"{subject_hash}.0").symlink_to(authority)
    env = {"SSL_CERT_FILE": str(authority), "SSL_CERT_DIR": str(tmp_path)}

    kubectl, deadhead = ask_both([config(certificate_authority="stranger.crt")], env)

    assert "certificate" in kubectl.error
    assert "certificate" in deadhead.error
