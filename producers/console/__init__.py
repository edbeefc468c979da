"""The console: web pages for owners and on-call, which `deadhead api` serves beside the HTTP API.

The pages are rendered on the server from Jinja templates, and work without JavaScript. They use the same tokens, the
same checks of a token's limits and the same `deadhead.operations` as the API.

- `pages` has the pages that only show something. Start there.
- `forms` has those by which a person acts: a GET says what will happen, and the POST of its form does that.
- `sessions` signs people in, and guards every form. `sign_on` signs them in through a provider.
- `rendering` sets up Jinja, and turns any error into a page.

Every link is relative, and every page is one level below the root. So the console works under any prefix of a proxy.
"""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from producers.console import forms, pages, sessions, sign_on


def add_console(app: FastAPI) -> None:
    """Add the console's pages and static files to the API's app. They are left out of its OpenAPI description."""
    for router in (sessions.router, sign_on.router, pages.router, forms.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
