"""Runs a real etcd, kube-apiserver and, if asked for, controller manager on loopback.

There is no scheduler and no kubelet, so no pod ever runs. Whoever needs a pod in some phase writes its status.
"""

import base64
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import orjson
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from deadhead.base.binaries import find_binary
from deadhead.base.processes import Process, free_port
from deadhead.kube.objects import NAMESPACE, RBAC_GROUP, Obj
from deadhead.sandbox.admin import Admin

CONTROLLERS = (
    "deployment",
    "replicaset",
    "statefulset",
    "daemonset",
    "job",
    "cronjob",
    "garbagecollector",
    "namespace",
    "endpointslice",
    "endpoint",
    "clusterrole-aggregation",
    "persistentvolume-binder",
    "pvc-protection",
    "pv-protection",
    "ephemeral-volume",
)
"""The controllers that the controller manager runs. Pod garbage collection is not one, so dead pods stay."""

USER_GROUPS = {"admin": "system:masters", "deadhead": "system:masters", "guest": "guests"}
"""The users, with the group of each.

`admin` plants and checks objects, `deadhead` is the product, and `guest` has only the rights that a test grants.
"""

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}],
}
"""Logs the requests of everyone but `admin` and the API server itself. The controller manager runs as `admin`."""


class ControlPlane:
    """One sandbox cluster, which runs for the length of a `with` block.

    The demo, the tests' fixtures and the benchmarks make it. They use its `admin`, and Deadhead its `kubeconfig`.
    """

    def __init__(self, folder: Path, *, controllers: bool = False, audit: bool = False) -> None:
        """Choose ports and tokens. Data, logs and kubeconfigs go in `folder`.

        `controllers` adds the controller manager. `audit` turns on the API server's audit log, which `requests` reads.
        """
        self.folder = folder
        self._has_controllers = controllers
        self._has_audit_log = audit
        self._port = free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self.tokens = {user: secrets.token_hex(16) for user in USER_GROUPS}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.kubeconfig = self.kubeconfig_for("deadhead")
        self.admin = Admin(self.kubeconfig_for("admin"))

        # If one process fails to start, this stack kills the earlier ones. Otherwise `__exit__` takes it over.
        with ExitStack() as stack:
            etcd = self._start("etcd", self._etcd_flags())
            stack.callback(etcd.kill)

            self.apiserver = self._start("kube-apiserver", self._apiserver_flags())
            stack.callback(self.apiserver.kill)
            self.wait_until_ready()

            if self._has_controllers:
                # The controller manager exits unless the API server is healthy within ten seconds of its start.
                self.apiserver.wait_until(
                    lambda: self.admin.cluster.read("/healthz", parse=lambda body: {"body": body})
                )
                controller_manager = self._start("kube-controller-manager", self._controller_manager_flags())
                stack.callback(controller_manager.kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait_until_ready(self) -> None:
        """Wait until the API server answers discovery, and has created the namespace `default` and its own roles."""
        cluster = self.admin.cluster
        self.apiserver.wait_until(lambda: cluster.discovery(fresh=True) and cluster.get(NAMESPACE, None, "default"))
        # Without this binding, no account but an administrator may read discovery.
        bindings = cluster.resource(f"{RBAC_GROUP}/v1", "ClusterRoleBinding")
        self.apiserver.wait_until(lambda: cluster.get(bindings, None, "system:discovery"))

    def kubeconfig_for(self, user: str, *, server: str | None = None, credentials: Obj | None = None) -> Path:
        """Write a kubeconfig for a user, and return its path.

        `server` replaces the API server's URL, as with a plain-HTTP proxy or a dead port, and `credentials` replaces
        the user's token.
        """
        cluster = {"server": server} if server else {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": credentials or {"token": self.tokens[user]}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
        }
        # A variant gets a file of its own, so that it does not overwrite the user's usual kubeconfig.
        suffix = f"-{secrets.token_hex(4)}" if server or credentials else ""
        return self._write(f"{user}{suffix}.kubeconfig", orjson.dumps(config))

    def inline_kubeconfig(self, token: str | None = None) -> Obj:
        """Return a kubeconfig that names no file, as one in a Secret must. `token` replaces that of `deadhead`."""
        config: Obj = orjson.loads(self.kubeconfig.read_bytes())
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        config["clusters"][0]["cluster"] = {"server": self.url, "certificate-authority-data": authority}
        config["users"][0]["user"]["token"] = token or self.tokens["deadhead"]
        return config

    @property
    def ca_file(self) -> Path:
        """The certificate that the API server has signed for itself, together with its authority."""
        return self.folder / "apiserver.crt"

    def requests(self, namespace: str | None = None) -> list[Obj]:
        """Return the API server's audit events for everyone but `admin`. This needs `audit=True`."""
        # The last line is empty, or is still being written.
        *lines, _ = (self.folder / "audit.log").read_bytes().split(b"\n")
        if namespace is None:
            return [orjson.loads(line) for line in lines]

        # The log is long, so only the lines that mention the namespace are parsed.
        events = [orjson.loads(line) for line in lines if namespace.encode() in line]
        return [event for event in events if event.get("objectRef", {}).get("namespace") == namespace]

    def writes(self, namespace: str | None = None) -> list[tuple[str, str, str, int]]:
        """Return the verb, resource, name and HTTP status of each request that could have changed something."""
        writes = []
        for event in self.requests(namespace):
            target = event.get("objectRef")
            is_read = event["verb"] in ("get", "list", "watch")
            if is_read or not target or "dryRun=All" in event["requestURI"]:
                continue
            writes.append((event["verb"], target["resource"], target.get("name", ""), event["responseStatus"]["code"]))
        return writes

    def _start(self, binary: str, flags: Obj) -> Process:
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        return Process(binary, [find_binary(binary), *arguments], self.folder / f"{binary}.log")

    def _write(self, name: str, content: bytes) -> Path:
        """Write a file that only this user can read."""
        path = self.folder / name
        path.touch(0o600)
        path.write_bytes(content)
        return path

    def _etcd_flags(self) -> Obj:
        peer = f"http://127.0.0.1:{free_port()}"
        return {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": self.etcd_url,
            "advertise-client-urls": self.etcd_url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }

    def _apiserver_flags(self) -> Obj:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        key_file = self._write("service-accounts.key", key)
        # A line of the token file has the token, the user's name, the user's UID and the group.
        tokens = "".join(f"{token},{user},{user},{USER_GROUPS[user]}\n" for user, token in self.tokens.items())
        flags = {
            "etcd-servers": self.etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._port,
            "cert-dir": self.folder,
            "token-auth-file": self._write("tokens.csv", tokens.encode()),
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": key_file,
            "service-account-signing-key-file": key_file,
            "service-cluster-ip-range": "10.0.0.0/16",
            # The Service `kubernetes` gets no endpoints, since an endpoint must not be a loopback address.
            "endpoint-reconciler-type": "none",
            # No controller makes the default service accounts, without which this plugin would refuse every pod.
            "disable-admission-plugins": "ServiceAccount",
        }
        if self._has_audit_log:
            flags["audit-policy-file"] = self._write("audit-policy.json", orjson.dumps(_AUDIT_POLICY))
            flags["audit-log-path"] = self.folder / "audit.log"
            flags["audit-log-maxsize"] = 4096  # In megabytes: so large that the log is never rotated.
        return flags

    def _controller_manager_flags(self) -> Obj:
        return {
            "kubeconfig": self.admin.kubeconfig,
            "secure-port": 0,
            "leader-elect": "false",
            "controllers": ",".join(CONTROLLERS),
            # The defaults of these three would keep tests waiting for the controllers.
            "kube-api-qps": 500,
            "kube-api-burst": 500,
            "pvclaimbinder-sync-period": "1s",
        }
