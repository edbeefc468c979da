"""Renders notices as one message: as JSON for a plain webhook, for Slack or Teams, or as a title and a body.

Names, owners and reasons come from the cluster, where anyone may have written them. So the forms that people read make
sure that no such text can mention a channel, pose as a link or hold control characters.

Slack cuts a long message, and a Teams workflow drops one, and both still answer that all is well. A deletion waits for
its warning to be delivered, so no message may be that long. Each part of a notice is therefore bounded, which lets any
one notice fit, and `fit` says how many notices go into the next message.
"""

import html
import json
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from deadhead.base.text import printable, shorten
from deadhead.base.times import MINUTE, format_time
from deadhead.kube.objects import Obj
from deadhead.schema.results import Notice, without_leading_expiry

LISTED = 20
"""The most objects that a message names, unless it is a route's JSON, which names all. The counts cover them all."""
SLACK_CHARACTERS = 4000
"""Slack splits a longer text at any place, even inside a link, and drops what is beyond 40,000 characters."""
TEAMS_BYTES = 14_000
"""Half of the 28 KB that Teams takes, since Teams measures a card after it has wrapped and encoded it again."""
LATE_AFTER = 15 * MINUTE
"""A notice that has waited for longer says so, because the time that it names may no longer hold."""

_BRIEFEST = 3
_LONGEST_COMMAND = 1000
_LONGEST_LINK = 2000
"""In bytes. Some kinds allow names of any length. A command or a link that was cut would mislead, so it is left out."""
_LABELS = {"warned": "to be deleted", "approval": "waiting for approval"}
"""What people read for a topic, where that is not the topic's name."""
_RANKS = {"failed": 1, "deleted": 2}
"""The topics on which nobody can act any more, in the order in which they follow all others."""
_INTERNAL_FIELDS = {"action", "promised", "posted", "routed"}
"""The fields of a notice that a JSON message leaves out."""
_ZERO_WIDTH_SPACE = "\u200b"
_INSIDE_MARKUP = re.compile(r"(?<=[<\]])|(?<=(?<![\w.])@)")
"""Matches the place after `<` or `]`, and after an `@` that starts a word. An e-mail address stays whole."""


class Content(NamedTuple):
    """What one message for people is about. The step that sends the message makes it, and the renderers take it."""

    notices: list[Notice]
    action: str = ""
    """The action that all notices come from. It is empty for a route's message."""
    listed: int = LISTED
    """How many of the notices are spelt out, from the most urgent on. The rest are only counted."""
    now: float = 0
    brevity: int = 0
    """How much is left out of each notice, from 0 to `_BRIEFEST`, for a service that has too little room for one."""


class _Entry(NamedTuple):
    """One notice in words, which are safe to print and bounded in length."""

    lead: str
    details: list[str]
    purpose: str = ""
    """What the reader can do about it: "postpone", "approve" or nothing."""
    link: str = ""
    command: str = ""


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


def slack_message(content: Content) -> Obj:
    """Render the JSON for Slack. The text is escaped, so nothing in it can mention a channel or pose as a link."""
    text = "\n".join(text_message(content))
    return {"text": html.escape(text, quote=False), "mrkdwn": False, "unfurl_links": False}


def teams_message(content: Content) -> Obj:
    """Render an Adaptive Card for Microsoft Teams, with a button for each object's page."""
    body = [_card_text(headline(content.action, content.notices), weight="Bolder", size="Medium")]
    for entry in _entries(content):
        emphasis = {"weight": "Bolder"} if entry.purpose else {}
        body.append(_card_text(entry.lead, **emphasis) | {"separator": True})
        body += [_card_text(detail) | {"spacing": "None"} for detail in entry.details]
        if entry.command:
            body.append(_card_text(entry.command, fontType="Monospace"))
        if entry.link:
            button = {"type": "Action.OpenUrl", "title": entry.purpose.capitalize() or "Open", "url": entry.link}
            body.append({"type": "ActionSet", "actions": [button]})
    card = {"type": "AdaptiveCard", "version": "1.4", "body": body, "msteams": {"width": "Full"}}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


def _card_text(text: str, **style: str) -> Obj:
    """Render a paragraph of a card. Unlike a TextBlock, a TextRun is not read as Markdown."""
    # A card would still read `{{DATE(...)}}` as a function.
    literal = text.replace("{{", "{" + _ZERO_WIDTH_SPACE + "{")
    return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": literal, **style}]}


def text_message(content: Content) -> tuple[str, str]:
    """Render a title and a body in plain text, as for a mail."""
    lines = []
    for entry in _entries(content):
        details = list(entry.details)
        if entry.link:
            details.append(f"to {entry.purpose}: {entry.link}" if entry.purpose else f"in the console: {entry.link}")
        if entry.command:
            details.append(f"or run: {entry.command}" if entry.link else f"to {entry.purpose}: {entry.command}")
        lines += [entry.lead, *(f"    {detail}" for detail in details)]
        if entry.purpose:
            lines.append("")
    return headline(content.action, content.notices), "\n".join(lines).rstrip()


def apprise_message(content: Content) -> tuple[str, str]:
    """Render a title and a body for Apprise.

    Some services read mentions and links out of any text, so whatever could be one is broken up by an invisible space.
    """
    title, body = text_message(content)
    return _INSIDE_MARKUP.sub(_ZERO_WIDTH_SPACE, title), _INSIDE_MARKUP.sub(_ZERO_WIDTH_SPACE, body)


def fit(content: Content, message_format: str) -> Content:
    """Return as much of the content as one message of this format can hold.

    A notice on which a person can still act is either spelt out or left for the next message. Only deletions and
    failures may be merely counted.
    """
    fits = _FITS.get(message_format, lambda _: True)
    while True:
        spelt_out = _most_urgent(content.notices, content.listed)
        kept = [notice for notice in content.notices if notice.topic in _RANKS or notice in spelt_out]
        content = content._replace(notices=kept, listed=len(spelt_out))
        if content.listed <= 1 or fits(content):
            return content
        content = content._replace(listed=content.listed - 1)


def fit_one_post(content: Content, is_one_post: Callable[[str, str], bool]) -> Content:
    """Return as much of the content as one post through Apprise can hold. `is_one_post` takes a title and a body.

    Some of those services have room for only a few notices. So any notice that a full message would spell out is left
    for the next one, even a deletion. A notice that is too long by itself loses its details.
    """
    in_full = _most_urgent(content.notices, content.listed)
    counted = [notice for notice in content.notices if notice.topic in _RANKS and notice not in in_full]
    attempts = [(listed, 0) for listed in range(len(in_full), 0, -1)]
    attempts += [(1, brevity) for brevity in range(1, _BRIEFEST + 1)]
    attempt = content
    for listed, brevity in attempts:
        attempt = content._replace(notices=in_full[:listed] + counted, listed=listed, brevity=brevity)
        if is_one_post(*apprise_message(attempt)):
            break
    return attempt


_FITS: dict[str, Callable[[Content], bool]] = {
    "slack": lambda content: len(slack_message(content)["text"]) <= SLACK_CHARACTERS,
    "teams": lambda content: len(json.dumps(teams_message(content))) <= TEAMS_BYTES,
}


def headline(action: str, notices: list[Notice]) -> str:
    """Sum the notices up in one line, such as "Deadhead pods.collect on eu-1: 12 deleted, 1 failed"."""
    # A "digest" notice is one line of the daily report, and is about no object.
    about_objects = [notice for notice in notices if notice.topic != "digest"]

    heading = f"Deadhead {action}" if action else "Deadhead"
    clusters = {notice.cluster for notice in about_objects}
    if len(clusters) == 1:
        heading += f" on {_cut(clusters.pop(), 100)}"
    elif clusters:
        heading += f" on {len(clusters):,} clusters"

    parts = []
    for topic, count in Counter(notice.topic for notice in about_objects).items():
        parts.append(f"{count:,} {_LABELS.get(topic, topic)}")
    if any(notice.topic == "digest" for notice in notices):
        parts.append("daily report")
    return f"{heading}: {', '.join(parts)}"


def _entries(content: Content) -> list[_Entry]:
    shown = _most_urgent(content.notices, content.listed)
    has_several_clusters = len({notice.cluster for notice in content.notices}) > 1
    entries = [_entry(notice, content.now, name_cluster=has_several_clusters) for notice in shown]
    entries = [_briefer(entry, content.brevity) for entry in entries]
    if left_out := len(content.notices) - len(shown):
        entries.append(_Entry(f"and {left_out:,} more: see `deadhead report`", []))
    return entries


def _briefer(entry: _Entry, brevity: int) -> _Entry:
    """Leave out the second way to answer, then the details, and then all but the line that names the object."""
    if brevity >= 1 and entry.link:
        entry = entry._replace(command="")
    if brevity >= 2:
        entry = entry._replace(details=[])
    if brevity >= _BRIEFEST:
        entry = entry._replace(link="", command="")
    return entry


def _entry(notice: Notice, now: float, *, name_cluster: bool) -> _Entry:
    """Put one notice into words: what goes, when, why and at what cost, and how to answer."""
    if notice.topic == "digest":
        return _Entry(_cut(notice.reason, 1500), [])
    cluster = f" on {_cut(notice.cluster, 100)}" if name_cluster else ""
    owner = f" (owner {_cut(notice.owner, 253)})" if notice.owner else ""
    subject = f"{_cut(notice.subject, 400)}{cluster}{owner}"
    reason = _cut(notice.reason, 300)
    link = _whole_or_nothing(notice.link_for_people, _LONGEST_LINK)

    consequences = [_cut(clause, 1000) for clause in notice.savings_in_words]
    if notice.dependents:
        consequences.insert(0, f"takes with it {_cut(notice.dependents_in_words, 500)}")
    # Only a notice about what is yet to come has a command. The others have merely copied `due` from their result.
    if not notice.command:
        return _Entry(f"{notice.topic}: {subject}: {reason}", consequences, link=link)

    is_rule_unnamed = notice.rule and f"rule {notice.rule} " not in reason
    rule = f" (rule {_cut(notice.rule or '', 100)})" if is_rule_unnamed else ""
    details = [f"why: {without_leading_expiry(reason)}{rule}", *consequences]
    if notice.posted and now - notice.posted > LATE_AFTER:
        details.append(f"this message has been held up since {format_time(notice.posted)}, so its times may have moved")
    purpose = "approve" if notice.topic == "approval" else "postpone"
    command = _whole_or_nothing(notice.command, _LONGEST_COMMAND)
    return _Entry(f"{subject} {_outlook(notice)}", details, purpose, link, command)


def _outlook(notice: Notice) -> str:
    if notice.topic == "approval":
        return "will be deleted once someone approves"
    deletion = f"will be deleted at {notice.due}" if notice.due else "will be deleted"
    return f"has been hibernated, and {deletion}" if notice.topic == "hibernated" else deletion


def _cut(text: str, limit: int) -> str:
    return shorten(printable(text), limit)


def _whole_or_nothing(text: str | None, most_bytes: int) -> str:
    safe = printable(text or "")
    return safe if len(safe.encode()) <= most_bytes else ""


def _most_urgent(notices: list[Notice], listed: int) -> list[Notice]:
    """Return at most `listed` notices: first those that a person can still act on, then failures, then deletions."""
    return sorted(notices, key=lambda notice: _RANKS.get(notice.topic, 0))[:listed]
