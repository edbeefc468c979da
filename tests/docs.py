"""Takes commands and files out of the docs, so that the tests run what a reader would."""

import re
import shlex
from pathlib import Path

from deadhead.base.processes import python

CHECKOUT = Path(__file__).parents[1]


def blocks_under(heading, language, page="deploying.md", source=CHECKOUT):
    """Return the code blocks in one language between a heading and the next."""
    text = (source / "docs" / page).read_text()
    _, section = re.split(rf"^#+ {re.escape(heading)}\n", text, maxsplit=1, flags=re.MULTILINE)
    section = re.split(r"^##+ ", section, flags=re.MULTILINE)[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def commands_under(heading, page="deploying.md", source=CHECKOUT):
    """Return all the shell commands between a heading and the next, as one script."""
    script = "".join(blocks_under(heading, "sh", page, source))
    assert script, f"{page} has no commands under {heading}"
    return script


def write_launcher(folder):
    """Write a program called `deadhead` into the folder, so that the docs' commands find it on their PATH."""
    launcher = folder / "deadhead"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(python("producers"))} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def installation_step(number):
    """Return the commands of one numbered step of the guide to installing."""
    page = "guides/install.md"
    [heading] = re.findall(rf"^## ({number}\. .*)", (CHECKOUT / "docs" / page).read_text(), re.MULTILINE)
    return commands_under(heading, page)


BUILD_THE_IMAGE, MAKE_THE_SECRETS, INSTALL_THE_CHART, CHECK_THE_CHART = map(installation_step, range(1, 5))
