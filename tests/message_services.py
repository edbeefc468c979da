"""Stand-ins for Slack and Microsoft Teams, and a real SMTP server. Each enforces its service's documented limits.

Each has `shown`: the text of every message as a person would get to read it, after whatever the service cuts or drops.
"""

import email
import email.policy
import html
import json
import re
from collections import deque

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from deadhead.base.processes import free_port
from deadhead.sandbox.web import Reply, WebServer


class _ChatService(WebServer):
    def __init__(self):
        super().__init__(self._answer)
        self.secret_url = f"{self.url}/hooks/s3cr3t"
        self.shown = []
        # A test makes every request fail by setting `refusal`, or the next few by adding to `next_replies`.
        self.refusal = None
        self.next_replies = deque()

    def _answer(self, request):
        if self.next_replies:
            return self.next_replies.popleft()
        return self.refusal or self.take(request)


class Slack(_ChatService):
    """A stand-in for an incoming webhook. It splits a text at 4,000 characters and cuts it at 40,000, and says "ok"."""

    format = "slack"

    def __init__(self):
        super().__init__()
        # What Slack would have read as a mention or as a link with a label.
        self.markup = []

    def take(self, request):
        try:
            text = request.json().get("text")
        except ValueError:
            return Reply(400, b"invalid_payload")
        if not text:
            return Reply(400, b"no_text")
        self.markup += re.findall(r"<[^>]*>", text)
        kept = text[:40_000]
        self.shown += [html.unescape(kept[start : start + 4000]) for start in range(0, len(kept), 4000)]
        return Reply(200, b"ok")


class TeamsWorkflow(_ChatService):
    """A stand-in for a Workflows webhook. It answers 202 first, and then drops what is no card or is over 28 KB."""

    format = "teams"

    def __init__(self):
        super().__init__()
        # The text that Teams would have read as Markdown or as a function.
        self.markup = []

    def take(self, request):
        self.post_cards(request.json())
        return Reply(202, b"", {"x-ms-workflow-run-id": "0858"})

    def post_cards(self, message):
        """Show the message's cards, and return the status that Teams gives to whoever posts them."""
        attachments = message.get("attachments", [])
        cards = [each["content"] for each in attachments if each["contentType"].endswith("card.adaptive")]
        if not cards or any(card["type"] != "AdaptiveCard" or card["version"] > "1.5" for card in cards):
            return 400
        # Teams measures the cards as a string inside a message of its own.
        if len(json.dumps(json.dumps(cards))) > 28 * 1024:
            return 413
        self.shown += ["\n".join(map(self._read, card["body"])) for card in cards]
        return 200

    def _read(self, element):
        if element["type"] == "ActionSet":
            return " ".join(f"[{action['title']}] {action['url']}" for action in element["actions"])
        if element["type"] == "TextBlock":
            self.markup.append(element["text"])
            return element["text"]
        text = "".join(run["text"] for run in element["inlines"])
        self.markup += re.findall(r"\{\{(?:DATE|TIME)\(", text)
        return text


class TeamsConnector(TeamsWorkflow):
    """A stand-in for a retired Office 365 connector, which answers 200 even when Teams has refused the message."""

    def take(self, request):
        status = self.post_cards(request.json())
        return Reply(200, b"1") if status == 200 else connector_failure(status)


def connector_failure(status):
    cause = f"Microsoft Teams endpoint returned HTTP error {status} with ContextId tcid=0"
    return Reply(200, f"Webhook message delivery failed with error: {cause}".encode())


class MailServer:
    """aiosmtpd on loopback. It refuses a line of over 1,000 bytes, and a mail beyond its `data_size_limit`."""

    format = "mail"
    PASSWORD = "s3cr3t/@"

    def __init__(self, **options):
        """`options` are those of aiosmtpd's `Controller`."""
        self.port = free_port()
        self.secret_url = (
            f"smtp://127.0.0.1:{self.port}?tls=off&from=dh@example.test&to=a@example.test,b+c@example.test"
        )
        self.envelopes = []
        # A test sets the reply to the mail as a whole, or to a recipient by its address.
        self.refusal = None
        self.refused_recipients = {}
        self._controller = Controller(
            self, "127.0.0.1", self.port, server_hostname="localhost", authenticator=self._authenticate, **options
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def mails(self):
        return [email.message_from_bytes(envelope.content, policy=email.policy.default) for envelope in self.envelopes]

    @property
    def shown(self):
        return [f"{mail['Subject']}\n{mail.get_body(['plain', 'html']).get_content()}" for mail in self.mails]

    def _authenticate(self, _server, _session, _envelope, _mechanism, login):
        return AuthResult(success=login.password == self.PASSWORD.encode(), handled=False)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address in self.refused_recipients:
            return self.refused_recipients[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        if self.refusal:
            return self.refusal
        self.envelopes.append(envelope)
        return "250 OK"
