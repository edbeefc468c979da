"""Reads a webhook's reply to tell whether a message has arrived, which the status alone does not always say.

No error quotes the reply, since it may repeat the URL, which is a secret. Only the words listed here are passed on.
"""

import re

from deadhead.base.errors import Permanent, Transient
from deadhead.base.http import Response, is_retryable

_NEW_WEBHOOK = "make a new webhook, and put its URL in the route's file"
_SLACK_REMEDIES = {
    "action_prohibited": "ask an admin of the workspace to allow the webhook",
    "channel_is_archived": f"unarchive the channel, or {_NEW_WEBHOOK}",
    "channel_not_found": _NEW_WEBHOOK,
    "invalid_payload": "check that the route has `format: slack`",
    "invalid_token": _NEW_WEBHOOK,
    "no_active_hooks": _NEW_WEBHOOK,
    "no_service": _NEW_WEBHOOK,
    "no_team": _NEW_WEBHOOK,
    "no_text": "check that the route has `format: slack`",
    "posting_to_general_channel_denied": f"choose another channel: {_NEW_WEBHOOK}",
    "team_disabled": _NEW_WEBHOOK,
}
"""What to do about each error that Slack gives as the whole body of its reply."""
_CONNECTOR_FAILURE = re.compile(r"Webhook message delivery failed|Microsoft Teams endpoint returned HTTP error")
_CONNECTOR_STATUS = re.compile(r"returned HTTP error (\d{3})")


def check_reply(reply: Response, message_format: str) -> None:
    """Raise Transient or Permanent unless the reply says that a message in this format was taken."""
    text = reply.body.decode(errors="replace").strip()
    if not reply.ok:
        explanation = f" ({text}): {_SLACK_REMEDIES[text]}" if text in _SLACK_REMEDIES else ""
        raise _failure(f"the webhook answered {reply.status}{explanation}", reply.status, reply)

    # An Office 365 connector answers 200 whatever happens, and has the status that Teams gave it in the body.
    if _CONNECTOR_FAILURE.match(text):
        found = _CONNECTOR_STATUS.search(text)
        if not found:
            raise Transient("the connector could not deliver the message to Teams")
        raise _failure(f"Teams answered the connector with {found[1]}", int(found[1]), reply)

    if doubt := _doubt(reply, text, message_format):
        raise Permanent(f"the webhook answered {reply.status}, but {doubt}")


def _doubt(reply: Response, text: str, message_format: str) -> str:
    """Say why a reply with a good status does not prove that a chat service has the message, if it does not."""
    if message_format == "teams" and reply.status != 202 and text not in ("", "1"):
        return "not as Teams does: check the route's URL"
    if message_format != "slack":
        return ""
    # Other services take Slack's format too, and answer in their own words. So "ok" cannot be demanded.
    if reply.header("x-ms-workflow-run-id"):
        return "it is a Teams workflow, which drops what is not a card: give the route `format: teams`"
    document = reply.json()
    if isinstance(document, dict) and False in (document.get("ok"), document.get("success")):
        return "its reply says that it has refused the message"
    if text.lower().startswith(("<!doctype", "<html")):
        return "with a web page, as a proxy's sign-in does: check the route's URL"
    return ""


def _failure(problem: str, status: int, reply: Response) -> Transient | Permanent:
    return Transient(problem, reply.retry_after) if is_retryable(status) else Permanent(problem, status)
