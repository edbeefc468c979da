"""A server that refuses a write to a Secret may quote it, in any encoding. So only known wording is passed on."""

import re

_HARMLESS = re.compile(
    r"""
      ^cluster\ \S+\ answered\ \d+
    | Apply\ failed\ with\ \d+\ conflicts?
    | conflicts?\ with\ "[-\w.:/ ]{1,128}"
    | failed\ to\ create\ typed\ patch\ object
    | \.[-\w.]{1,80}:\ field\ not\ declared\ in\ schema
    | illegal\ base64\ data
    | \b(?:data|type|immutable|metadata)[-\w.\[\]]{0,260}:\ (?:Invalid\ value|Required\ value|Forbidden|Too\ long)
    | field\ is\ immutable
    | cannot\ \w+\ resource\ "secrets"
    | (?:admission\ webhook|ValidatingAdmissionPolicy)\ ["'][-\w.]{1,253}["']
    | exceeded\ quota
    """,
    re.VERBOSE,
)


def without_secret_values(message: str) -> str:
    if not re.match(r"cluster \S+ answered \d+", message):
        return message  # Our own words: no answer came.
    return f"{': '.join(dict.fromkeys(_HARMLESS.findall(message)))} (the rest is withheld: it may quote the Secret)"
