"""The console: web pages for owners and on-call, which `deadhead api` serves beside the HTTP API.

The pages are rendered on the server from Jinja templates, and work without JavaScript. They use the same tokens, the
same checks of a token's limits and the same `deadhead.operations` as the API.

- `pages`, `object_pages` and `history` have the pages that only show something. Start there. `filters` reads a list's
  address, `banners` says what tops every page, and `buttons` which acts apply to an object.
- `acting` explains the forms, which are in `object_forms` and `operator_forms`. `typed_values` parses their fields,
  and `drafts` keeps what was typed across a sign-in.
- `sessions` signs people in, and guards every form. `sign_on` signs them in through a provider.
- `rendering` sets up Jinja, and turns any error into a page. `unknown_addresses` does that for a mistyped address.

Every link is relative, and every page is one level below the root. So the console works under any prefix of a proxy.
"""

from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from producers.console import history, object_forms, object_pages, operator_forms, pages, sessions, sign_on
from producers.console.unknown_addresses import answer_unknown_address


def add_console(app: FastAPI) -> None:
    """Add the console's pages and static files to the API's app. They are left out of its OpenAPI description."""
    for module in (sessions, sign_on, pages, object_pages, history, object_forms, operator_forms):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for status in (404, 405):
        app.add_exception_handler(status, answer_unknown_address)
