"""The console: pages over the operations and rights of the HTTP API. Every link is relative, and one level deep."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from producers.console import actions, pages, sessions


def add_console(app: FastAPI) -> None:
    for router in (sessions.router, pages.router, actions.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
