"""Turns a kubeconfig or the in-cluster account into a connection and current credentials."""

import base64
import math
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from deadhead.base.errors import DeadheadError, InvalidInput, Transient
from deadhead.base.http import HttpClient, Tls
from deadhead.base.proxies import checked_proxy, is_loopback, proxy_for
from deadhead.base.reloading import file_versions
from deadhead.kube.contexts import inherited_context, kubeconfig_paths
from deadhead.kube.exec_plugins import run_plugin
from deadhead.kube.kubeconfig import Context, Kubeconfig, Server, User

RECHECK = 5
"""Seconds for which a token file is not read again, nor a plugin whose credentials had already expired run again."""
RENEWAL_RETRY = 30

Issue = Callable[[], tuple[Context, float]]
"""Gets credentials, and says for how many seconds they are good."""


@dataclass(frozen=True)
class Login:
    context: Context
    tls: Tls
    http: HttpClient
    headers: list[tuple[str, str]] = field(repr=False)
    renew_at: float
    """By the monotonic clock."""

    @property
    def server(self) -> str:
        return self.context.server.server


class Credentials:
    """Loaded at first use, renewed when they expire, and loaded again when the server stops accepting them."""

    def __init__(self, kubeconfig: Path | None, context: str | None, follow: bool = False) -> None:
        self._kubeconfig = kubeconfig
        self._context = context or inherited_context(kubeconfig)
        self._followed = [kubeconfig] if follow and kubeconfig else []
        self._versions = file_versions(self._followed)
        self._lock = threading.Lock()
        self._login: Login | None = None
        self.context_in_use = ""
        self._failure, self._failed_at = "", -math.inf

    def login(self) -> Login:
        asked_at = time.monotonic()
        with self._lock:
            if self._followed and (found := file_versions(self._followed)) != self._versions:
                self._versions = found
                with suppress(DeadheadError):  # It may be half written, and the old one may still be good.
                    self._login = _log_in(self._load(""))
            if not (login := self._login) or time.monotonic() >= login.renew_at:
                if asked_at < self._failed_at:  # Those who waited for a plugin that hung do not each run it again.
                    raise Transient(self._failure)
                try:
                    login = self._login = _log_in(login.context if login else self._load(self.context_in_use), login)
                except Transient as error:
                    self._failure, self._failed_at = str(error), time.monotonic()
                    raise
            self.context_in_use = login.context.name or ""
            return login

    def at_hand(self) -> Login | None:
        """The login, if there is nothing to read or run for it."""
        login, unchanged = self._login, file_versions(self._followed) == self._versions
        return login if login and unchanged and time.monotonic() < login.renew_at else None

    def forget(self, stale: Login) -> None:
        """Takes no lock, which a plugin may hold for long. At worst a new login is made twice."""
        if self._login is stale:
            self._login = None

    def _load(self, in_use: str) -> Context:
        """Stays with the context `in_use`, so that `kubectl config use-context` cannot redirect a running process."""
        listed = self._kubeconfig or os.environ.get("KUBECONFIG")
        paths = kubeconfig_paths(self._kubeconfig)
        if files := [path for path in paths if path.exists()]:
            kubeconfig = Kubeconfig.read(files)
            return kubeconfig.context(self._context or (in_use if kubeconfig.has_context(in_use) else None))
        if not listed and not self._context and "KUBERNETES_SERVICE_HOST" in os.environ:
            return _in_cluster()
        raise InvalidInput(f"no kubeconfig at {paths[0]}: set KUBECONFIG, or `clusters` in the policy")


class IssuedCredentials(Credentials):
    """From a hub, and in memory only. They are renewed well before they expire, and serve on while that fails."""

    def __init__(self, issue: Issue) -> None:
        super().__init__(None, None)
        self._issue, self._expires_at = issue, 0.0

    def login(self) -> Login:
        with self._lock:
            before, now = self._login, time.monotonic()
            if before and now < before.renew_at:
                return before
            try:
                if now < self._failed_at + 1:
                    raise Transient(self._failure)
                login = self._renewed(before)
            except DeadheadError as error:
                if not before or now >= self._expires_at:
                    raise Transient(str(error)) from None
                login = replace(before, renew_at=min(now + RENEWAL_RETRY, self._expires_at))
            self._login = login
            return login

    def _renewed(self, before: Login | None) -> Login:
        try:
            context, lifetime = self._issue()
        except DeadheadError as error:
            self._failure, self._failed_at = str(error), time.monotonic()
            raise
        self._expires_at = (now := time.monotonic()) + lifetime
        # Scattered, so that a fleet which joined together is not renewed together.
        return replace(_log_in(context, before), renew_at=now + max(lifetime * random.uniform(0.5, 0.75), 1))


def _in_cluster() -> Context:
    # Imported late: it takes most of a second.
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, incluster_config

    try:
        incluster_config.load_incluster_config(found := Configuration())
    except ConfigException as error:
        raise InvalidInput(f"cannot use the in-cluster account: {error}") from None
    server = Server.model_validate({"server": found.host, "certificate-authority": found.ssl_ca_cert})
    return Context(None, server, User.model_validate({"tokenFile": incluster_config.SERVICE_TOKEN_FILENAME}))


def _log_in(context: Context, before: Login | None = None) -> Login:
    """Keeps the connections of `before`, unless the certificate has changed."""
    server, user = context.server, context.user
    tls = Tls(
        server.pem("certificate_authority"),
        server_name=server.tls_server_name,
        insecure=server.insecure_skip_tls_verify,
    )
    authorization, lifetime = "", math.inf
    if user.has_certificate:
        tls = replace(tls, certificate=user.pem("client_certificate"), key=user.pem("client_key"))
    if _in_the_clear(server.server):
        pass  # As kubectl, no credentials go over a network in the clear.
    elif user.token_file:
        authorization, lifetime = f"Bearer {_read_token(user)}", RECHECK
    elif user.token:
        authorization = f"Bearer {user.token.strip()}"
    elif user.username:
        authorization = f"Basic {base64.b64encode(f'{user.username}:{user.password}'.encode()).decode()}"
    elif user.exec and not user.has_certificate:
        given = run_plugin(user.exec, server)
        authorization = f"Bearer {given.token}" if given.token else ""
        tls = replace(tls, certificate=given.certificate.encode(), key=given.key.encode())
        lifetime = max(given.expires.timestamp() - time.time() - RECHECK, RECHECK) if given.expires else math.inf
    http = before.http if before and before.tls == tls else _connect(context, tls)
    headers = [("Authorization", authorization), *_impersonation(user)]
    return Login(context, tls, http, [each for each in headers if each[1]], time.monotonic() + lifetime)


def _in_the_clear(url: str) -> bool:
    with suppress(ValueError):
        return (parts := urlsplit(url)).scheme != "https" and not is_loopback(parts.hostname or "")
    return True


def _connect(context: Context, tls: Tls) -> HttpClient:
    server = context.server
    proxy = checked_proxy(server.proxy_url, "proxy-url") if server.proxy_url else proxy_for(server.server)
    try:
        return HttpClient(server.server.rstrip("/"), tls, proxy, gzip=not server.disable_compression)
    except InvalidInput as error:
        raise InvalidInput(f"the server of the kubeconfig's context {context.name} is {error}") from None


def _read_token(user: User) -> str:
    """The file wins over `token`, which stands in while it is missing or empty."""
    try:
        token, problem = Path(user.token_file).read_text(errors="replace").strip(), "it is empty"
    except OSError as error:
        token, problem = "", str(error.strerror)
    if not (token or user.token):
        raise Transient(f"cannot read the tokenFile {user.token_file}: {problem}")
    return token or user.token.strip()


def _impersonation(user: User) -> list[tuple[str, str]]:
    return [
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *((f"Impersonate-Extra-{quote(key, '')}", each) for key, all_ in user.as_user_extra.items() for each in all_),
    ]
