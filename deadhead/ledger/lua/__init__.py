"""The Lua scripts, one in each file of this folder. Redis runs a script whole, with nothing in between."""

from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

from deadhead.ledger import keys
from deadhead.ledger.connection import Redis


def script(redis: Redis, *names: str) -> Any:
    """Register the files of these names as one script. The earlier ones define functions for the last."""
    return redis.register_script("".join(map(_source, names)))


@cache
def _source(name: str) -> str:
    text = files(__package__).joinpath(f"{name}.lua").read_text("utf-8")
    return Template(text).substitute(keys.BY_NAME)
