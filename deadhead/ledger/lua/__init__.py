"""The Lua scripts, one in each file of this folder.

Redis runs a script whole, with no other command in between. So whatever must check and write in one step is a script.

Each file opens with what it does and what it takes in `KEYS` and `ARGV`. `$NAME` stands for that key of
`deadhead.ledger.keys`, and is filled in when the file is loaded. Lua in Redis has no imports, so a file that only
defines functions is put in front of the scripts that need it.

Two traps for a reader who knows Python: lists start at 1, and Redis's nil reply arrives as `false`.
"""

from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

from deadhead.ledger import keys
from deadhead.ledger.connection import Redis


def script(redis: Redis, *names: str) -> Any:
    """Join the files of these names into one script, and return a function `(keys, args)` that runs it."""
    return redis.register_script("".join(map(_source, names)))


def pairs_to_dict(flat: list[str]) -> dict[str, str]:
    """Convert a hash or a stream entry's fields from the form in which a script returns them: name, value, name..."""
    return dict(zip(flat[::2], flat[1::2], strict=True))


@cache
def _source(name: str) -> str:
    text = files(__package__).joinpath(f"{name}.lua").read_text("utf-8")
    return Template(text).substitute(keys.BY_NAME)
