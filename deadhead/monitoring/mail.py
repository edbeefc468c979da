"""Reads the URL of a route with `format: mail`, and composes its mails. `writes` sends them."""

import re
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from urllib.parse import parse_qs, unquote, urlsplit

from deadhead.base.errors import Permanent

_DEFAULT_PORTS = {"smtp": 587, "smtps": 465}
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=^`{|}~-]+@[\w.-]+", re.ASCII)
_EXAMPLE = "smtp://USER:PASSWORD@HOST:PORT?from=ADDRESS&to=ADDRESS,ADDRESS"


@dataclass(frozen=True)
class MailRoute:
    """A mail server, and the addresses of one route. `read_mail_url` makes it for each mail that is sent."""

    host: str
    port: int
    tls: str
    """One of `implicit`, `starttls` and `off`."""
    user: str
    password: str = field(repr=False)
    sender: str
    recipients: list[str]


def read_mail_url(url: str) -> MailRoute:
    """Read a URL such as `smtp://host?from=a@example.com&to=b@example.com`. No error quotes it, as it is a secret."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise _bad_url("its host or port cannot be read; percent-encode the password") from None
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise _bad_url("it must start with smtp:// or smtps://, and a host")

    # In an address, a plus sign stands for itself.
    query = parse_qs(parts.query.replace("+", "%2B"), keep_blank_values=True)
    if parts.fragment or not query.keys() <= {"from", "to", "tls"} or query.get("tls", ["off"]) != ["off"]:
        raise _bad_url("it can have only `from`, `to` and `tls=off`")
    senders = query.get("from", [])
    recipients = [address.strip() for address in ",".join(query.get("to", [])).split(",")]
    if len(senders) != 1 or not all(_ADDRESS.fullmatch(address) for address in senders + recipients):
        raise _bad_url("it needs one `from` and at least one `to`, which are bare addresses in ASCII")

    user = unquote(parts.username or "")
    password = unquote(parts.password or "")
    if not (user + password).isascii():
        raise _bad_url("its user and password must be in ASCII")
    if "tls" in query and (user or parts.scheme == "smtps"):
        raise _bad_url("`tls=off` goes neither with a password nor with smtps://")
    tls = "implicit" if parts.scheme == "smtps" else query.get("tls", ["starttls"])[0]
    return MailRoute(parts.hostname, port or _DEFAULT_PORTS[parts.scheme], tls, user, password, senders[0], recipients)


def compose_mail(route: MailRoute, message_id: str, subject: str, body: str) -> bytes:
    """Write a mail in short lines of ASCII, which any server carries. A repeat has the same Message-ID."""
    mail = EmailMessage(SMTP)
    mail["From"] = f"Deadhead <{route.sender}>"
    mail["To"] = ", ".join(route.recipients)
    # The library would decode what looks like an encoded word, and that could hold a line break.
    mail["Subject"] = subject.replace("=?", "= ?")
    mail["Date"] = formatdate(usegmt=True)
    mail["Message-ID"] = f"<{message_id}@{route.sender.partition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(body, cte="quoted-printable")
    return mail.as_bytes()


def _bad_url(problem: str) -> Permanent:
    return Permanent(f"the route's URL is not of the form {_EXAMPLE}: {problem}")
