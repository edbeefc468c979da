"""Puts the routes together, and listens where it is safe to."""

import ipaddress
import re
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.local_secrets import api_token
from deadhead.base.logs import log
from deadhead.base.reloading import Reloader
from deadhead.base.settings import Settings
from deadhead.fleet.snapshot import Snapshot, follow_policy
from deadhead.ledger.migrations import open_once_migrated
from deadhead.ledger.processes import Heartbeat
from deadhead.monitoring.health import own_warnings, process_name
from deadhead.monitoring.metrics import CONTENT_TYPE, exposition
from producers.api import jobs, operations, problems, records
from producers.api.service import Served, Service
from producers.api.tokens import GeneratedToken, Tokens
from producers.console import add_console


class ApiSettings(Settings):
    api_tokens_file: Path | None = None
    flower_url: str = ""
    """Where people reach Flower, for the console's links."""


def create_app(service: Service) -> FastAPI:
    root_path = service.root_path
    app = FastAPI(
        title="Deadhead",
        version="1",
        summary="Enqueue and follow jobs; see what goes and why; postpone, approve, pause and restore.",
        root_path=root_path,
        exception_handlers={DeadheadError: problems.answer, RequestValidationError: problems.answer},
        generate_unique_id_function=lambda route: route.name,
        # These two pages would run another site's scripts with this API as their origin.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # Behind a TLS proxy, the redirect would send the token to a plain http URL.
    )
    app.state.service = service
    for router in (jobs.router, records.router, operations.router):
        app.include_router(router, responses=problems.documented(401, 403, 422, 503))
    app.get("/healthz", responses=problems.documented(503))(health)
    app.get("/metrics", response_class=Response)(metrics)
    add_console(app)
    if root_path:  # Relative links need the slash.
        app.add_api_route("", lambda: RedirectResponse(f"{root_path}/"), include_in_schema=False)
    return app


def health(service: Served) -> dict[str, Any]:
    """200 while events can be taken in, with any `warnings`. Needs no token."""
    service.ledger.store.check_format()
    # Anyone may ask, so what is wrong with a file is left to the log.
    files = {"policy": service.local.broken, "tokens": service.tokens.broken}
    warnings = [f"the {name} file is broken" for name, broken in files.items() if broken]
    warnings += own_warnings(service.ledger)
    if service.ledger.processes.policies().keys() - {service.local.current.policy.digest}:
        warnings.append("the local policy file differs from a running worker's policy, and the workers' counts")
    return {"status": "ok"} | ({"warnings": warnings} if warnings else {})


def metrics(service: Served) -> Response:
    """Fleet-wide counts for Prometheus. Needs no token."""
    return Response(exposition(service.ledger, service.local.current.policy), media_type=CONTENT_TYPE)


def serve(host: str, port: int, root_path: str = "") -> None:
    settings, local = ApiSettings(), follow_policy()
    if settings.api_tokens_file:
        tokens = _follow_tokens(settings.api_tokens_file, local)
    elif is_loopback(host):
        tokens = _generate_token()
    else:
        raise InvalidInput(f"refusing to listen on {host!r} without a tokens file: set DEADHEAD_API_TOKENS_FILE")
    if not re.fullmatch(r"(https?://[^\s?#]+)?", settings.flower_url):
        raise InvalidInput("DEADHEAD_FLOWER_URL is not an http or https URL")
    if not re.fullmatch(r"(/[-\w.~]+)*/?", root_path, re.ASCII):
        raise InvalidInput(f"--root-path: {root_path!r:.60} is not a path, such as /deadhead")
    service = Service(
        local,
        open_once_migrated(settings.required_redis_url()),
        tokens,
        settings.flower_url.rstrip("/"),
        root_path.rstrip("/"),
    )
    app = create_app(service)
    local.start()
    tokens.start()
    threading.Thread(target=_keep_beating, args=[service], name="heartbeat", daemon=True).start()
    config = uvicorn.Config(app, log_config=None, access_log=False, http="h11", ws="none", timeout_graceful_shutdown=10)
    server = uvicorn.Server(config)
    with _listen(host, port) as listener:
        for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has stopped.
            signal.signal(stop, server.handle_exit)
        log.info("api ready", host=host, port=port)
        server.run([listener])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _generate_token() -> Reloader[Tokens]:
    token = api_token()
    log.info("there is no tokens file, so callers need the generated token", file=str(token.file))
    return Reloader(lambda _: GeneratedToken(token.value))


def _follow_tokens(path: Path, local: Reloader[Snapshot]) -> Reloader[Tokens]:
    return Reloader(lambda _: Tokens(path, local.current.policy), lambda _: [path] * local.current.policy.reload)


def _keep_beating(service: Service) -> None:
    ledger, remarked = service.ledger, ""
    while True:
        policy = service.local.current.policy
        problem = service.local.problem or service.tokens.problem
        with suppress(DeadheadError):  # /healthz tells of that.
            ledger.beat(
                Heartbeat(name=process_name("api"), role="api", policy=policy.digest, mode=policy.mode, problem=problem)
            )
            if (remark := ledger.policies.remark(policy)) not in ("", remarked):
                log.warning(remark)
            remarked = remark
        time.sleep(1)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise DeadheadError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener
