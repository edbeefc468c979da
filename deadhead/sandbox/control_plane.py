"""A real etcd, kube-apiserver and, if asked for, controller manager, on loopback. There is no kubelet."""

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
from deadhead.kube.objects import NAMESPACE, Obj
from deadhead.sandbox.admin import Admin

CONTROLLERS = (
    "deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,namespace,endpointslice,endpoint"
    ",clusterrole-aggregation,persistentvolume-binder,pvc-protection,pv-protection,ephemeral-volume"
)
USERS = ("admin", "deadhead", "guest")
"""`admin` plants and checks, `deadhead` is the product, and `guest` has only what a test grants."""

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata"}],
}


class ControlPlane:
    def __init__(self, folder: Path, *, controllers: bool = False, audit: bool = False) -> None:
        self.folder, self._controllers, self._audit = folder, controllers, audit
        self.url = f"https://127.0.0.1:{free_port()}"
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.kubeconfig = self.kubeconfig_for("deadhead")
        self.admin = Admin(self.kubeconfig_for("admin"))
        with ExitStack() as stack:
            stack.callback(self._start("etcd", self._etcd_flags(self.etcd_url)).kill)
            self.apiserver = self._start("kube-apiserver", self._apiserver_flags(self.etcd_url))
            stack.callback(self.apiserver.kill)
            self.wait_until_ready()
            if self._controllers:
                flags = {"kubeconfig": self.admin.kubeconfig, "secure-port": 0, "leader-elect": "false"}
                fast = {"controllers": CONTROLLERS, "kube-api-qps": 500, "kube-api-burst": 500}
                flags["pvclaimbinder-sync-period"] = "1s"
                stack.callback(self._start("kube-controller-manager", flags | fast).kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def wait_until_ready(self) -> None:
        cluster = self.admin.cluster
        self.apiserver.wait_until(lambda: cluster.discovery(fresh=True) and cluster.get(NAMESPACE, None, "default"))

    def kubeconfig_for(self, user: str, *, server: str | None = None, credentials: Obj | None = None) -> Path:
        """`server` is for a proxy in front, and `credentials` replaces the user's token."""
        cluster = {"server": server} if server else {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": credentials or {"token": self.tokens[user]}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user}}],
        }
        suffix = f"-{secrets.token_hex(4)}" if server or credentials else ""
        return self._write(f"{user}{suffix}.kubeconfig", orjson.dumps(config))

    def inline_kubeconfig(self, token: str | None = None) -> Obj:
        """One that names no file, as a Secret's must."""
        config: Obj = orjson.loads(self.kubeconfig.read_bytes())
        authority = base64.b64encode(self.ca_file.read_bytes()).decode()
        config["clusters"][0]["cluster"] = {"server": self.url, "certificate-authority-data": authority}
        config["users"][0]["user"]["token"] = token or self.tokens["deadhead"]
        return config

    @property
    def ca_file(self) -> Path:
        return self.folder / "apiserver.crt"

    def requests(self, namespace: str | None = None) -> list[Obj]:
        """The API server's own audit events for everyone but `admin`. Needs `audit=True`."""
        lines = (self.folder / "audit.log").read_bytes().split(b"\n")[:-1]
        events = [orjson.loads(line) for line in lines if (namespace or "").encode() in line]
        return [each for each in events if namespace in (None, each.get("objectRef", {}).get("namespace"))]

    def writes(self, namespace: str | None = None) -> list[tuple[str, str, str, int]]:
        """Verb, resource, name and status of each request that could change something."""
        return [
            (each["verb"], target["resource"], target.get("name", ""), each["responseStatus"]["code"])
            for each in self.requests(namespace)
            if each["verb"] not in ("get", "list", "watch") and (target := each.get("objectRef"))
            if "dryRun=All" not in each["requestURI"]
        ]

    def _start(self, binary: str, flags: Obj) -> Process:
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        return Process(binary, [find_binary(binary), *arguments], self.folder / f"{binary}.log")

    def _write(self, name: str, content: bytes) -> Path:
        path = self.folder / name
        path.touch(0o600)
        path.write_bytes(content)
        return path

    def _etcd_flags(self, url: str) -> Obj:
        peer = f"http://127.0.0.1:{free_port()}"
        return {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "unsafe-no-fsync": "true",
        }

    def _apiserver_flags(self, etcd_url: str) -> Obj:
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        key_file = self._write("service-accounts.key", key)
        groups = {user: "guests" if user == "guest" else "system:masters" for user in USERS}
        tokens = "".join(f"{token},{user},{user},{groups[user]}\n" for user, token in self.tokens.items())
        flags = {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.url.rpartition(":")[2],
            "cert-dir": self.folder,
            "token-auth-file": self._write("tokens.csv", tokens.encode()),
            "authorization-mode": "RBAC",
            "service-account-issuer": self.url,
            "service-account-key-file": key_file,
            "service-account-signing-key-file": key_file,
            "service-cluster-ip-range": "10.0.0.0/16",
            "endpoint-reconciler-type": "none",
            "disable-admission-plugins": "ServiceAccount",
        }
        if self._audit:
            flags["audit-policy-file"] = self._write("audit-policy.json", orjson.dumps(_AUDIT_POLICY))
            flags["audit-log-path"] = self.folder / "audit.log"
            flags["audit-log-maxsize"] = 4096
        return flags
