"""Keeps what a person has typed into a form that could not be taken in, as when their session had ended.

The page that shows a form fills its fields from its own query. So a draft is only a link to that page, with the typed
values in it. Nothing is stored for someone who is not signed in, and following the link does nothing but show the form.
"""

from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

FORM_PAGES = ("postpone", "approve", "reject", "restore", "pause", "resume", "retry", "cancel")
"""Only these forms have drafts. The sign-in form must have none, since a token must never be part of a link."""
INTERRUPTED = "interrupted"
"""This parameter marks a draft's link, so that its page can say that the form has not been sent."""

_LABELS = {"until": "Date", "for": "Period", "reason": "Reason"}
"""The fields that a person types in."""
_CARRIED_FIELDS = {*_LABELS, "zone", "back", "id", "budget", "owner", "version"}
_CARRIED_FIELDS |= {"cluster", "kind", "namespace", "name", "uid"}


class Draft(NamedTuple):
    """A form that was sent in vain. `draft_of` makes it, and the sign-in page or the error page leads back to it."""

    link: str
    """A relative link to the form, with what was typed."""
    typed: dict[str, str]
    """What was typed, by the fields' labels."""
    csrf: str
    """The value that tells in which session the form was shown."""


def draft_of(page: str, body: bytes) -> Draft | None:
    """Make the draft of a form that was sent to `page`, or return None if that form has no drafts."""
    if page not in FORM_PAGES:
        return None
    fields = parse_qsl(body.decode(errors="replace"))
    carried = [(name, value) for name, value in fields if name in _CARRIED_FIELDS]
    return Draft(
        link=f"./{page}?{urlencode([*carried, (INTERRUPTED, '1')])}",
        typed={_LABELS[name]: value for name, value in fields if name in _LABELS},
        csrf=dict(fields).get("csrf", ""),
    )
