"""The forms in which people are told: JSON, Slack's, and a title with a body for Apprise."""

import html
import re
from collections import Counter

from deadhead.base.text import printable, shorten
from deadhead.kube.objects import Obj
from deadhead.schema.results import Notice

LISTED = 20
"""How many objects a message names. The counts cover them all."""
_ZERO_WIDTH_SPACE = "\u200b"


def plain_message(message_id: str, action: str, notices: list[Notice], listed: int = LISTED) -> Obj:
    """`message_id` stays the same when a delivery is repeated. A route's message is about no one `action`."""
    return {
        "id": message_id,
        "action": action,
        "summary": headline(action, notices),
        "counts": Counter(notice.topic for notice in notices),
        "objects": [
            each.model_dump(exclude={"action", "promised", "posted", "routed"})
            for each in _most_urgent(notices, listed)
        ],
    }


def slack_message(action: str, notices: list[Notice]) -> Obj:
    text = "\n".join([printable(headline(action, notices)), *_lines(notices)])
    # Escaped, nothing can mention a channel or pose as a link.
    return {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}


def apprise_message(notices: list[Notice]) -> tuple[str, str]:
    """Some services read mentions and links out of any text, so what could be one is broken up."""
    lines = (re.sub(r"(?<=[<\]])|(?<=(?<![\w.])@)", _ZERO_WIDTH_SPACE, each) for each in _lines(notices))
    return printable(headline("", notices)), "\n".join(lines)


def headline(action: str, notices: list[Notice]) -> str:
    counts = Counter(each.topic for each in notices if each.topic != "digest")
    clusters = sorted({each.cluster for each in notices if each.topic != "digest"})
    where = f" on {clusters[0]}" if len(clusters) == 1 else f" on {len(clusters):,} clusters" * bool(clusters)
    parts = [f"{count:,} {'waiting for approval' if topic == 'approval' else topic}" for topic, count in counts.items()]
    parts += ["daily report"] * any(each.topic == "digest" for each in notices)
    return f"{' '.join(filter(None, ('Deadhead', action)))}{where}: {', '.join(parts)}"


def _lines(notices: list[Notice]) -> list[str]:
    shown, several = _most_urgent(notices, LISTED), len({each.cluster for each in notices}) > 1
    lines = [line for each in shown for line in _about(each, f" on {each.cluster}" * several)]
    more = len(notices) - len(shown)
    return [printable(each) for each in lines] + [f"and {more:,} more: see `deadhead report`"] * (more > 0)


def _about(notice: Notice, where: str) -> list[str]:
    if notice.topic == "digest":
        return [notice.reason]
    owner = f" (owner {notice.owner})" if notice.owner else ""
    lines = [f"{notice.topic}: {notice.subject}{where}{owner}: {shorten(notice.reason, 300)}"]
    going = ", ".join(f"{count:,} {kind}" for kind, count in notice.dependents.items())
    details = {
        "goes at": notice.command and notice.due,
        "takes with it": going,
        "to approve:" if notice.topic == "approval" else "to postpone:": notice.command,
        "in the console:": notice.link,
    }
    return lines + [f"    {label} {value}" for label, value in details.items() if value]


def _most_urgent(notices: list[Notice], listed: int) -> list[Notice]:
    return sorted(notices, key=lambda notice: (notice.topic == "deleted", notice.topic == "failed"))[:listed]
