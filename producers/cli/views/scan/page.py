"""Renders a scan as one page that needs no other file and runs no script, so that it can be mailed."""

import time

from jinja2 import Environment, PackageLoader, StrictUndefined

from deadhead.base.text import printable_in_a_page
from deadhead.base.times import format_time
from deadhead.schema.savings import AN_ESTIMATE, describe_amounts
from producers.cli.scanning import FleetScan
from producers.cli.views.scan.groups import groups_of
from producers.cli.views.scan.tables import LARGEST
from producers.cli.views.scan.wording import cost, headline


def render_page(scan: FleetScan) -> str:
    """Return the page in ASCII, so that neither a shell's redirection nor a mail program can change its encoding."""
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=printable_in_a_page,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(amounts=describe_amounts, cost=cost, number="{:,}".format)

    page = templates.get_template("page.html").render(
        scan=scan,
        scanned_at=format_time(time.time()),
        headline=headline(scan),
        largest=scan.findings[:LARGEST],
        groups=groups_of(scan),
        an_estimate=AN_ESTIMATE,
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
