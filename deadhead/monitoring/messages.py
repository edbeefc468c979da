"""The forms in which the webhook is told."""

import re
from collections import Counter

from deadhead.base.text import printable, shorten
from deadhead.kube.objects import Obj
from deadhead.schema.results import Notice

LISTED = 20
"""How many objects a message names. The counts cover them all."""


def plain_message(message_id: str, action: str, notices: list[Notice]) -> Obj:
    """`message_id` stays the same when a delivery is repeated."""
    return {
        "id": message_id,
        "action": action,
        "summary": _headline(action, notices),
        "counts": Counter(notice.topic for notice in notices),
        "objects": [notice.model_dump() for notice in _most_urgent(notices)],
    }


def slack_message(action: str, notices: list[Notice]) -> Obj:
    lines = [f"{each.topic}: {each.subject}: {shorten(each.reason, 300)}" for each in _most_urgent(notices)]
    text = "\n".join(printable(line) for line in [_headline(action, notices), *lines])
    # Escaped, nothing can mention a channel or pose as a link.
    escaped = re.sub("[&<>]", lambda found: {"&": "&amp;", "<": "&lt;", ">": "&gt;"}[found[0]], text)
    return {"text": escaped, "mrkdwn": False, "unfurl_links": False}


def _headline(action: str, notices: list[Notice]) -> str:
    counts = Counter(notice.topic for notice in notices)
    return f"Deadhead {action} on {notices[0].cluster}: {', '.join(f'{n:,} {topic}' for topic, n in counts.items())}"


def _most_urgent(notices: list[Notice]) -> list[Notice]:
    return sorted(notices, key=lambda notice: notice.topic == "deleted")[:LISTED]
