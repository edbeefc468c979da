"""Builds the FastAPI app, and runs it for `deadhead api`.

Every route under /v1 needs a token. With no tokens file, the server generates one token that has every right, and then
listens only on loopback.

Beside uvicorn, the process has threads that follow the policy and tokens files, one that keeps the issuers' keys
fresh, and one that reports to Redis.
"""

import re
import signal
import socket
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.local_secrets import api_token
from deadhead.base.logs import log
from deadhead.base.proxies import is_loopback
from deadhead.base.reloading import Reloader
from deadhead.base.settings import Settings
from deadhead.fleet.snapshot import Snapshot, follow_policy
from deadhead.ledger.migrations import open_once_migrated
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.waiting import wait_for_redis
from deadhead.monitoring.health import own_warnings, process_name
from deadhead.monitoring.metrics import CONTENT_TYPE, exposition
from producers.api import acting, jobs, problems, reading, records
from producers.api.service import CurrentService, Service
from producers.api.starting import refusing_requests
from producers.api.tokens import GeneratedToken, Tokens
from producers.console import add_console

HEARTBEAT_INTERVAL = 1
"""The seconds between two reports to Redis, as for every process that keeps running."""
SHUTDOWN_TIMEOUT = 10
"""How many seconds the HTTP requests under way have to finish, once the server is told to stop."""


class ApiSettings(Settings):
    """The environment variables of the API, each with the prefix DEADHEAD_. `serve` reads them."""

    api_tokens_file: Path | None = None
    flower_url: str = ""
    """Where people reach Flower, for the console's links."""
    console_url: str = ""
    """Where people reach the console, and so where a provider sends them back to."""


def create_app(service: Service) -> FastAPI:
    """Put the API's routes and the console's pages together."""
    root_path = service.root_path
    app = FastAPI(
        title="Deadhead",
        version="1",
        summary="Enqueue and follow jobs; see what goes and why; postpone, approve, pause and restore.",
        root_path=root_path,
        exception_handlers={DeadheadError: problems.handle_error, RequestValidationError: problems.handle_error},
        # An operation id is the name of its route, which is by default the name of its function.
        generate_unique_id_function=lambda route: route.name,
        # These two pages would run another site's scripts with this API as their origin.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # Behind a TLS proxy, the redirect would send the token to a plain http URL.
    )
    app.state.service = service
    for router in (jobs.router, records.router, reading.router, acting.router):
        app.include_router(router, responses=problems.documented_errors(401, 403, 422, 503))
    app.get("/healthz", responses=problems.documented_errors(503))(health)
    app.get("/metrics", response_class=Response)(metrics)
    add_console(app)
    if root_path:
        # The console's relative links work only if the root's URL ends with a slash.
        app.add_api_route("", lambda: RedirectResponse(f"{root_path}/"), include_in_schema=False)
    return app


def health(service: CurrentService) -> dict[str, Any]:
    """Answer 200 while events can be taken in, with any `warnings`. This needs no token."""
    service.ledger.store.check_format()
    service.ledger.store.check_usable()

    # Anyone may ask, so what exactly is wrong with a file is left to the log.
    warnings = []
    if service.local.broken:
        warnings.append("the policy file is broken")
    if service.tokens.broken:
        warnings.append("the tokens file is broken")
    if any(provider.problem for provider in service.tokens.current.providers.values()):
        warnings.append("an issuer's keys cannot be fetched")
    warnings += own_warnings(service.ledger)
    other_digests = service.ledger.processes.policies().keys() - {service.local.current.policy.digest}
    if other_digests:
        warnings.append("the local policy file differs from a running worker's policy; the workers' is in force")

    if warnings:
        return {"status": "ok", "warnings": warnings}
    return {"status": "ok"}


def metrics(service: CurrentService) -> Response:
    """Show fleet-wide counts for Prometheus. This needs no token, so it names no owner if tokens keep those apart."""
    naming_owners = not service.tokens.current.keeps_owners_apart
    page = exposition(service.ledger, service.local.current.policy, naming_owners=naming_owners)
    return Response(page, media_type=CONTENT_TYPE)


def serve(host: str, port: int, root_path: str = "") -> None:
    """Run the API and the console until the process gets SIGINT or SIGTERM. First wait for Redis, if need be."""
    make_service = _prepare_service(host, root_path)
    redis_url = Settings().required_redis_url()
    with _listen(host, port) as listener:
        with refusing_requests(listener):
            ledger = wait_for_redis(lambda: open_once_migrated(redis_url))
        service = make_service(ledger=ledger)
        app = create_app(service)
        config = uvicorn.Config(
            app, log_config=None, access_log=False, http="h11", ws="none", timeout_graceful_shutdown=SHUTDOWN_TIMEOUT
        )
        server = uvicorn.Server(config)

        service.local.start()
        service.tokens.start()
        threading.Thread(target=_send_heartbeats, args=[service], name="heartbeat", daemon=True).start()
        threading.Thread(target=_refresh_keys, args=[service], name="issuers", daemon=True).start()

        # Once uvicorn has stopped, it raises the signal again. With this handler, the process then ends normally.
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, server.handle_exit)
        log.info("api ready", host=host, port=port)
        server.run([listener])


def may_generate_a_token(host: str) -> bool:
    """Tell whether only this machine can reach `host`. No name is resolved, as it could lead anywhere."""
    return is_loopback(host.lower())


def _prepare_service(host: str, root_path: str) -> partial[Service]:
    """Read and check the settings, the policy and the tokens. Return a `Service` that lacks only its ledger."""
    settings = ApiSettings()
    local = follow_policy()
    if settings.api_tokens_file:
        tokens = _follow_tokens_file(settings.api_tokens_file, local)
    elif may_generate_a_token(host):
        tokens = _generate_token()
    else:
        raise InvalidInput(f"refusing to listen on {host!r} without a tokens file: set DEADHEAD_API_TOKENS_FILE")
    if not re.fullmatch(r"(https?://[^\s?#]+)?", settings.flower_url):
        raise InvalidInput("DEADHEAD_FLOWER_URL is not an http or https URL")
    if not re.fullmatch(r"(https?://[^\s?#]+)?", settings.console_url):
        raise InvalidInput("DEADHEAD_CONSOLE_URL is not an http or https URL")
    if not re.fullmatch(r"(/[-\w.~]+)*/?", root_path, re.ASCII):
        raise InvalidInput(f"--root-path: {root_path!r:.60} is not a path, such as /deadhead")
    return partial(
        Service,
        local=local,
        tokens=tokens,
        flower_url=settings.flower_url.rstrip("/"),
        root_path=root_path.rstrip("/"),
        console_url=settings.console_url.rstrip("/"),
    )


def _generate_token() -> Reloader[Tokens]:
    """Use the token that is kept in the user's state folder, which is made on the first start. It is never reloaded."""
    token = api_token()
    log.info("there is no tokens file, so callers need the generated token", file=str(token.file))
    return Reloader(lambda _: GeneratedToken(token.value))


def _follow_tokens_file(path: Path, local: Reloader[Snapshot]) -> Reloader[Tokens]:
    """Read the tokens file. It is read again after each edit only if the policy has `reload: true`."""

    def load(previous: Tokens | None) -> Tokens:
        return Tokens(path, local.current.policy, previous)

    def files_to_follow(tokens: Tokens) -> list[Path]:
        return tokens.files if local.current.policy.reload else []

    return Reloader(load, files_to_follow)


def _refresh_keys(service: Service) -> None:
    """Fetch each issuer's keys at the start and whenever they are due, so that no HTTP request has to wait for them."""
    while True:
        for provider in service.tokens.current.providers.values():
            provider.refresh_if_due()
        time.sleep(1)


def _send_heartbeats(service: Service) -> None:
    """Keep reporting this process to Redis, and log once whenever its policy comes to differ from the workers'."""
    ledger = service.ledger
    last_remark = ""
    while True:
        policy = service.local.current.policy
        problem = service.local.problem or service.tokens.problem
        heartbeat = Heartbeat(
            name=process_name("api"), role="api", policy=policy.digest, mode=policy.mode, problem=problem
        )
        # /healthz shows that Redis cannot be used, so that is not logged every second.
        with suppress(DeadheadError):
            ledger.beat(heartbeat)
            remark = ledger.policies.mismatch_warning(policy)
            if remark and remark != last_remark:
                log.warning(remark)
            last_remark = remark
        time.sleep(HEARTBEAT_INTERVAL)


def _listen(host: str, port: int) -> socket.socket:
    """Open the listening socket here instead of in uvicorn, so that a port in use gives a plain error."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise DeadheadError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Each accepted connection inherits this option, and so sends a short response without delay.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
