"""What a verified token says of its holder, and the name under which the audit log shows them.

A name starts with the issuer's name and a slash. No static token's name has a slash, and no issuer's name has one. So
a person cannot pass for a token, nor for a person of another issuer. That matters beyond the audit log, because
idempotency keys and pauses belong to a name.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from deadhead.base.errors import DeadheadError
from producers.api.oidc.issuers import IssuerEntry

MAX_NAME_LENGTH = 100
"""The stream of events cuts a sender's name to this length, so no name is longer."""

Claims = dict[str, Any]


class Refused(DeadheadError):
    """A token or a sign-in is not good. The message is for whoever has sent it, and quotes nothing secret."""


class ProviderUnavailable(DeadheadError):
    """A provider cannot be asked. The message may name addresses, so it is for the log and not for the caller."""


@dataclass(frozen=True)
class Identity:
    """A person or a program for whom an issuer vouches. `identity_of` makes it, and `Tokens` finds its grants."""

    issuer: str
    """The issuer's name in the tokens file."""
    subject: str
    name: str
    groups: tuple[str, ...]


def identity_of(issuer: IssuerEntry, claims: Claims) -> Identity:
    """Read the holder from the claims of a token that has been verified."""
    if not _has_verified_email(claims):
        # Anyone can type another's address into their own profile, so it counts neither as a name nor as a group.
        claims = {key: value for key, value in claims.items() if key != "email"}

    groups = claim_at(claims, issuer.groups_claim)
    if not isinstance(groups, list):
        groups = [groups]
    return Identity(
        issuer=issuer.name,
        subject=claims["sub"],
        name=_audit_name(issuer.name, _own_name(issuer, claims)),
        groups=tuple(group for group in groups if isinstance(group, str)),
    )


def claim_at(claims: Claims, path: str) -> Any:
    """Return the claim of that name, or else the nested one that a path such as `realm_access.roles` leads to."""
    if path in claims:
        return claims[path]
    # A claim's own name may have dots too, as `kubernetes.io` has.
    for name, value in claims.items():
        if isinstance(value, dict) and path.startswith(f"{name}."):
            return claim_at(value, path.removeprefix(f"{name}."))
    return None


def _has_verified_email(claims: Claims) -> bool:
    verified = claims.get("email_verified")
    return verified is True or verified == "true"  # Amazon Cognito sends the text.


def _own_name(issuer: IssuerEntry, claims: Claims) -> str:
    """Return the holder's name among those of their issuer."""
    name = claim_at(claims, issuer.name_claim)
    if issuer.name_claim != "email":
        if not (isinstance(name, str) and name):
            raise Refused(f"the token lacks the claim `{issuer.name_claim}`, which is the nameClaim of {issuer.name}")
        return name

    if isinstance(name, str) and re.fullmatch("[^:]+@[^:]+", name):
        return name
    subject: str = claims["sub"]
    # A subject that looks like an address is marked, so that it cannot be taken for someone's verified address.
    return f"sub:{subject}" if "@" in subject else subject


def _audit_name(issuer: str, own_name: str) -> str:
    """Join the two names. Escape all that could be misread, and keep long names apart by a hash of the whole."""
    escaped = quote(own_name, safe="@:/+=|", errors="surrogatepass")
    name = f"{issuer}/{escaped}"
    if len(name) <= MAX_NAME_LENGTH:
        return name
    # Escaping leaves no `#`, so no short name can equal a shortened one.
    suffix = "#" + hashlib.sha256(name.encode()).hexdigest()[:24]
    return name[: MAX_NAME_LENGTH - len(suffix)] + suffix
