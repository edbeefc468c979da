"""What people are told, and the forms in which a webhook and a Kubernetes Event say it."""

import re
from collections import Counter
from typing import Literal

from pydantic import BaseModel

from deadhead.kube.objects import Obj
from deadhead.outcomes import Result
from deadhead.text import printable, shorten
from deadhead.times import format_time

LISTED = 20
"""How many objects a message names. The counts cover them all."""

Topic = Literal["warned", "hibernated", "deleted", "stuck", "failed", "breaker-tripped"]

_EVENT_REASONS = {
    "warned": "RetirementScheduled",
    "hibernated": "RetirementHibernation",
    "deleted": "Retired",
    "stuck": "RetirementStuck",
    "failed": "RetirementFailed",
    "breaker-tripped": "RetirementHeld",
}


class Notice(BaseModel):
    topic: Topic
    cluster: str
    kind: str
    namespace: str | None
    name: str | None
    uid: str | None
    reason: str

    @staticmethod
    def about(result: Result, topic: Topic) -> "Notice":
        return Notice(topic=topic, **result.model_dump(exclude={"action", "outcome"}))

    @property
    def subject(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}".strip()

    @property
    def on_a_shoot(self) -> bool:
        return bool(self.kind == "Shoot" and self.name and self.uid)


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


def shoot_event(message_id: str, notice: Notice, now: float) -> Obj:
    """Its name stays the same when a delivery is repeated, so the server keeps one."""
    shoot = {"namespace": notice.namespace, "name": notice.name, "uid": notice.uid}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": notice.namespace, "name": f"deadhead.{message_id}.{notice.topic}"},
        "involvedObject": {"apiVersion": "core.gardener.cloud/v1beta1", "kind": notice.kind, **shoot},
        "type": "Normal" if notice.topic == "deleted" else "Warning",
        "reason": _EVENT_REASONS[notice.topic],
        "message": shorten(printable(notice.reason)),
        "source": {"component": "deadhead"},
        "firstTimestamp": format_time(now),
        "lastTimestamp": format_time(now),
        "count": 1,
    }


def _headline(action: str, notices: list[Notice]) -> str:
    counts = Counter(notice.topic for notice in notices)
    return f"Deadhead {action} on {notices[0].cluster}: {', '.join(f'{n:,} {topic}' for topic, n in counts.items())}"


def _most_urgent(notices: list[Notice]) -> list[Notice]:
    return sorted(notices, key=lambda notice: notice.topic == "deleted")[:LISTED]
