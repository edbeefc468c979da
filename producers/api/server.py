"""Puts the routes together, and listens where it is safe to."""

import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError

from deadhead.base.errors import DeadheadError, InvalidInput
from deadhead.base.logs import log
from deadhead.base.reloading import Reloader
from deadhead.base.settings import Settings
from deadhead.fleet.snapshot import Snapshot, follow_policy
from deadhead.ledger import Ledger
from deadhead.ledger.workers import Worker
from deadhead.monitoring.health import own_warnings, process_name
from deadhead.monitoring.metrics import CONTENT_TYPE, exposition
from producers.api import jobs, problems, records
from producers.api.auth import Served, Service, is_loopback, keep_out_web_pages
from producers.api.tokens import Tokens


class ApiSettings(Settings):
    api_tokens_file: Path | None = None


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="Deadhead",
        version="1",
        summary="Enqueue, follow and cancel jobs, and read stored trees and the audit log.",
        dependencies=[Depends(keep_out_web_pages)],
        exception_handlers={DeadheadError: problems.answer, RequestValidationError: problems.answer},
        generate_unique_id_function=lambda route: route.name,
        # These two pages would run another site's scripts with this API as their origin.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,  # Behind a TLS proxy, the redirect would send the token to a plain http URL.
    )
    app.state.service = service
    for router in (jobs.router, records.router):
        app.include_router(router, responses=problems.documented(401, 403, 422, 503))
    app.get("/healthz", responses=problems.documented(503))(health)
    app.get("/metrics", response_class=Response)(metrics)
    return app


def health(service: Served) -> dict[str, Any]:
    """200 while events can be taken in, with any `warnings`. Needs no token."""
    service.ledger.store.check_format()
    # Anyone may ask, so what is wrong with a file is left to the log.
    files = {"policy": service.local, "tokens": service.tokens}
    warnings = [f"the {name} file is broken" for name, each in files.items() if each and each.broken]
    warnings += own_warnings(service.ledger)
    if service.ledger.workers.policies().keys() - {service.local.current.policy.digest}:
        warnings.append("the local policy file differs from a running worker's policy, and the workers' counts")
    return {"status": "ok"} | ({"warnings": warnings} if warnings else {})


def metrics(service: Served) -> Response:
    """Fleet-wide counts for Prometheus. Needs no token."""
    return Response(exposition(service.ledger, service.local.current.policy), media_type=CONTENT_TYPE)


def serve(host: str, port: int) -> None:
    settings, local = ApiSettings(), follow_policy()
    tokens = _follow_tokens(settings.api_tokens_file, local) if settings.api_tokens_file else None
    if not (tokens or is_loopback(host)):
        raise InvalidInput(f"refusing to listen on {host!r} without tokens: set DEADHEAD_API_TOKENS_FILE")
    app = create_app(service := Service(local, Ledger.open(settings.required_redis_url()), tokens))
    local.start()
    if tokens:
        tokens.start()
    threading.Thread(target=_keep_beating, args=[service], name="heartbeat", daemon=True).start()
    config = uvicorn.Config(app, log_config=None, access_log=False, http="h11", ws="none", timeout_graceful_shutdown=10)
    server = uvicorn.Server(config)
    with _listen(host, port) as listener:
        for stop in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises the signal again once it has stopped.
            signal.signal(stop, server.handle_exit)
        log.info("api ready", host=host, port=port, tokens=bool(tokens))
        server.run([listener])


def _follow_tokens(path: Path, local: Reloader[Snapshot]) -> Reloader[Tokens]:
    return Reloader(lambda _: Tokens(path, local.current.policy), lambda _: [path] * local.current.policy.reload)


def _keep_beating(service: Service) -> None:
    ledger, remarked = service.ledger, ""
    while True:
        policy = service.local.current.policy
        problem = service.local.problem or (service.tokens.problem if service.tokens else "")
        with suppress(DeadheadError):  # /healthz tells of that.
            ledger.beat(
                Worker(name=process_name("api"), slots=0, policy=policy.digest, mode=policy.mode, problem=problem)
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
