"""Renders notices as one message: as JSON for a plain webhook, for Slack, or as a title and a body for Apprise.

Names, owners and reasons come from the cluster, where anyone may have written them. So the forms that people read make
sure that no such text can mention a channel, pose as a link or hold control characters.
"""

import html
import re
from collections import Counter

from deadhead.base.text import printable, shorten
from deadhead.kube.objects import Obj
from deadhead.schema.results import Notice

LISTED = 20
"""How many objects a message names, unless it is a route's JSON, which names all. The counts cover them all."""

_INTERNAL_FIELDS = {"action", "promised", "posted", "routed"}
"""The fields of a notice that a JSON message leaves out."""
_ZERO_WIDTH_SPACE = "\u200b"
_INSIDE_MARKUP = re.compile(r"(?<=[<\]])|(?<=(?<![\w.])@)")
"""Matches the place after `<` or `]`, and after an `@` that starts a word. An e-mail address stays whole."""


def plain_message(message_id: str, action: str, notices: list[Notice], listed: int = LISTED) -> Obj:
    """Render the JSON for a plain webhook.

    `message_id` stays the same when a delivery is repeated, so the receiver can drop repeats. `action` is empty for a
    route's message, whose notices may come from several actions.
    """
    return {
        "id": message_id,
        "action": action,
        "summary": headline(action, notices),
        "counts": Counter(notice.topic for notice in notices),
        "objects": [notice.model_dump(exclude=_INTERNAL_FIELDS) for notice in _most_urgent(notices, listed)],
    }


def slack_message(action: str, notices: list[Notice]) -> Obj:
    """Render the JSON for Slack. The text is escaped, so nothing in it can mention a channel or pose as a link."""
    text = "\n".join([printable(headline(action, notices)), *_body_lines(notices)])
    return {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}


def apprise_message(notices: list[Notice]) -> tuple[str, str]:
    """Render a title and a body for Apprise.

    Some services read mentions and links out of any text, so whatever could be one is broken up by an invisible space.
    """
    title = printable(headline("", notices))
    lines = [_INSIDE_MARKUP.sub(_ZERO_WIDTH_SPACE, line) for line in _body_lines(notices)]
    return title, "\n".join(lines)


def headline(action: str, notices: list[Notice]) -> str:
    """Sum the notices up in one line, such as "Deadhead pods.collect on eu-1: 12 deleted, 1 failed"."""
    # A "digest" notice is one line of the daily report, and is about no object.
    about_objects = [notice for notice in notices if notice.topic != "digest"]

    heading = f"Deadhead {action}" if action else "Deadhead"
    clusters = {notice.cluster for notice in about_objects}
    if len(clusters) == 1:
        heading += f" on {clusters.pop()}"
    elif clusters:
        heading += f" on {len(clusters):,} clusters"

    parts = []
    for topic, count in Counter(notice.topic for notice in about_objects).items():
        label = "waiting for approval" if topic == "approval" else topic
        parts.append(f"{count:,} {label}")
    if any(notice.topic == "digest" for notice in notices):
        parts.append("daily report")
    return f"{heading}: {', '.join(parts)}"


def _body_lines(notices: list[Notice]) -> list[str]:
    shown = _most_urgent(notices, LISTED)
    has_several_clusters = len({notice.cluster for notice in notices}) > 1
    lines = [printable(line) for notice in shown for line in _notice_lines(notice, name_cluster=has_several_clusters)]
    left_out = len(notices) - len(shown)
    if left_out:
        lines.append(f"and {left_out:,} more: see `deadhead report`")
    return lines


def _notice_lines(notice: Notice, *, name_cluster: bool) -> list[str]:
    """Render one notice: a line about its object, and an indented line for each detail that it has."""
    if notice.topic == "digest":
        return [notice.reason]
    cluster = f" on {notice.cluster}" if name_cluster else ""
    owner = f" (owner {notice.owner})" if notice.owner else ""
    lines = [f"{notice.topic}: {notice.subject}{cluster}{owner}: {shorten(notice.reason, 300)}"]
    # Only a notice about what is yet to come has a command. The others have merely copied `due` from their result.
    if notice.command and notice.due:
        lines.append(f"    goes at {notice.due}")
    if notice.dependents:
        dependents = ", ".join(f"{count:,} {kind}" for kind, count in notice.dependents.items())
        lines.append(f"    takes with it {dependents}")
    lines += [f"    {clause}" for clause in notice.savings_in_words]
    if notice.command:
        purpose = "approve" if notice.topic == "approval" else "postpone"
        lines.append(f"    to {purpose}: {notice.command}")
    if notice.link_for_people:
        lines.append(f"    in the console: {notice.link_for_people}")
    return lines


def _most_urgent(notices: list[Notice], listed: int) -> list[Notice]:
    """Return at most `listed` notices: first those that a person can still act on, then failures, then deletions."""
    ranks = {"failed": 1, "deleted": 2}
    return sorted(notices, key=lambda notice: ranks.get(notice.topic, 0))[:listed]
