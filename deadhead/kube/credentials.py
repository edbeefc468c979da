"""Turns a kubeconfig or the in-cluster account into a connection pool and a current token."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import urllib3

from deadhead.base.errors import DeadheadError, InvalidInput, Transient
from deadhead.base.reloading import versions
from deadhead.kube.connections import open_pool
from deadhead.kube.objects import dig

TOKEN_RECHECK = 5


@dataclass
class Login:
    server: str
    pool: urllib3.HTTPConnectionPool
    root: str
    ca_file: str | None
    configuration: Any
    _headers: dict[str, str] = field(default_factory=dict, repr=False)
    _fresh_until: float = 0

    @cached_property
    def host(self) -> str:
        return urllib3.util.parse_url(self.server).netloc or ""

    @property
    def headers(self) -> dict[str, str]:
        # On this call the package renews an expired token, and spends as much CPU as a request does.
        if time.monotonic() > self._fresh_until:
            token = self.configuration.get_api_key_with_prefix("BearerToken")
            self._headers = {"Authorization": token.strip()} if token else {}
            self._fresh_until = time.monotonic() + TOKEN_RECHECK
        return self._headers


class Credentials:
    """Loaded at first use, and again when the server stops accepting them."""

    def __init__(self, kubeconfig: Path | None, context: str | None, follow: bool = False) -> None:
        self._kubeconfig, self._context = kubeconfig, context
        self._followed = [kubeconfig] if follow and kubeconfig else []
        self._versions = versions(self._followed)
        self._lock = threading.Lock()
        self._login: Login | None = None

    def login(self) -> Login:
        with self._lock:
            if self._followed and (found := versions(self._followed)) != self._versions:
                self._versions = found
                with suppress(DeadheadError):  # It may be half written, and the old one may still be good.
                    self._login = self._load()
            self._login = self._login or self._load()
            return self._login

    def context_name(self) -> str | None:
        """The kubeconfig context in use. The in-cluster account has none."""
        from kubernetes import config

        self.login()
        files = os.pathsep.join(str(path) for path in self._paths() if path.is_file())
        return self._context or (config.list_kube_config_contexts(files)[1]["name"] if files else None)

    def forget(self, stale: Login) -> None:
        with self._lock:
            if self._login is stale:
                self._login = None

    def _paths(self) -> list[Path]:
        listed = str(self._kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
        return [Path(path).expanduser() for path in listed.split(os.pathsep) if path]

    def _load(self) -> Login:
        # Imported late: it takes most of a second, which commands that need no cluster should not pay.
        from kubernetes import client, config

        configuration = client.Configuration()
        listed, paths = self._kubeconfig or os.environ.get("KUBECONFIG"), self._paths()
        try:
            if any(path.is_file() for path in paths):
                files = os.pathsep.join(map(str, paths))
                config.load_kube_config(files, self._context, configuration, persist_config=False)
            elif not listed and not self._context and "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config(configuration)
            else:
                raise InvalidInput(f"no kubeconfig at {paths[0]}: set KUBECONFIG, or `clusters` in the policy")
        except InvalidInput:
            raise
        except config.ConfigException as error:
            raise InvalidInput(f"cannot use the kubeconfig {paths[0]}: {error}") from None
        except OSError as error:
            raise Transient(f"cannot read the credentials of {paths[0]}: {error.strerror}") from None
        except Exception as error:  # The text of a YAML error quotes the file, tokens and all.
            raise InvalidInput(f"{paths[0]} is not a valid kubeconfig ({type(error).__name__})") from None
        if configuration.host == "http://localhost":  # The package's default, left when no server is named.
            raise InvalidInput(f"the kubeconfig {paths[0]} names no server")
        if plugin := _silent_plugin(paths, self._context, configuration):
            raise Transient(f"the login plugin {plugin} of {paths[0]} gave no credentials")
        try:
            connections, root = open_pool(configuration)
        except urllib3.exceptions.HTTPError:
            raise InvalidInput(f"the server in the kubeconfig {paths[0]} is not an http or https URL") from None
        return Login(configuration.host, connections, root, configuration.ssl_ca_cert, configuration)


def _silent_plugin(paths: list[Path], context: str | None, configuration: Any) -> str | None:
    """The package only logs an exec plugin's failure, and would go on as an anonymous user."""
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    if configuration.api_key or configuration.cert_file:
        return None
    merged = KubeConfigMerger(os.pathsep.join(map(str, paths))).config
    user = KubeConfigLoader(merged, context).current_context["context"].get("user")
    users = (each.value if hasattr(each, "value") else each for each in merged.value.get("users") or ())
    return next((dig(each, "user", "exec", "command") for each in users if each.get("name") == user), None)
