"""A server that refuses a write to a Secret may quote it, in any encoding. So only known wording is passed on."""

import re
from collections.abc import Callable
from typing import TypeVar

from deadhead.base.errors import DeadheadError
from deadhead.kube.objects import Obj
from deadhead.kube.secrets import is_secret

T = TypeVar("T")

_HARMLESS = re.compile(
    r"""
      ^cluster\ \S+\ answered\ \d+
    | Apply\ failed\ with\ \d+\ conflicts?
    | conflicts?\ with\ "[-\w.:/ ]{1,128}"
    | failed\ to\ create\ typed\ patch\ object
    | failed\ to\ convert
    | \.[-\w.]{1,80}:\ field\ not\ declared\ in\ schema
    | illegal\ base64\ data
    | \b(?:data|type|immutable|metadata)[-\w.\[\]]{0,260}:\ (?:Invalid\ value|Required\ value|Forbidden|Too\ long)
    | field\ is\ immutable
    | cannot\ \w+\ resource\ "\w{1,63}"
    | namespaces\ "[-a-z0-9]{1,63}"\ not\ found
    | failed\ calling\ webhook\ "[-\w.]{1,253}"
    | does\ not\ support\ dry\ run
    | (?:admission\ webhook|ValidatingAdmissionPolicy)\ ["'][-\w.]{1,253}["']
    | exceeded\ quota
    """,
    re.VERBOSE,
)


def discreetly(call: Callable[[], T], obj: Obj) -> T:
    """An error goes on to results, logs and the audit record, so a Secret's values are taken out here."""
    try:
        return call()
    except DeadheadError as error:
        if is_secret(obj):
            error.args = (_without_secret_values(str(error)),)
        raise


def _without_secret_values(message: str) -> str:
    if not re.match(r"cluster \S+ answered \d+", message):
        return message  # Our own words: no answer came.
    return f"{': '.join(dict.fromkeys(_HARMLESS.findall(message)))} (the rest is withheld: it may quote the Secret)"
