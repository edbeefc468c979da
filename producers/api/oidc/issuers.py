"""The settings of one issuer, as the tokens file has them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.errors import InvalidInput, Permanent
from deadhead.base.http import Tls
from deadhead.base.proxies import is_loopback
from deadhead.base.secret_files import secret_in
from deadhead.schema.fields import File, Strict


def is_safe_url(url: object, *, allow_loopback: bool = True) -> bool:
    """Tell whether no one on the network can read or change what is sent to this URL."""
    if not (isinstance(url, str) and re.fullmatch(r"https?://[-\w.:\[\]]+([/?][!\"$-\[\]-~]*)?", url, re.ASCII)):
        return False
    try:
        parts = urlsplit(url)
        if parts.port == 0 or not parts.hostname:
            return False
    except ValueError:
        return False
    return parts.scheme == "https" or (allow_loopback and is_loopback(parts.hostname))


def _check_url(url: str) -> str:
    if not is_safe_url(url):
        raise ValueError("must be an https URL without credentials, or an http URL on loopback")
    return url


def _check_issuer_url(url: str) -> str:
    if "?" in url or "/.well-known/" in url:
        raise ValueError("must be the `iss` claim of the issuer's tokens, without a query or /.well-known/")
    return _check_url(url)


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,31}", name):
        raise ValueError("must be 1 to 32 ASCII letters, digits or -_.")
    return name


def _check_scope(scope: str) -> str:
    if not re.fullmatch(r"[!#-\[\]-~]+", scope):
        raise ValueError("must be one scope, without spaces")
    return scope


def _check_text(text: str) -> str:
    if not text or text != text.strip():
        raise ValueError("must not be empty, nor start or end with a space")
    return text


Text = Annotated[str, AfterValidator(_check_text)]
Texts = Annotated[list[Text], Field(min_length=1)]


class IssuerEntry(Strict):
    """One entry under `issuers`. docs/teams.md describes each key."""

    name: Annotated[str, AfterValidator(_check_name)]
    url: Annotated[str, AfterValidator(_check_issuer_url)]
    audience: Text
    """What a token's `aud` must include. For the console, this is the client id too."""
    authorized_parties: Texts = Field(default=[])
    """The other clients for which the provider may have issued a token that the API accepts."""
    client_secret_file: File | None = None
    scopes: Annotated[list[Annotated[str, AfterValidator(_check_scope)]], Field(min_length=1)] = Field(default=[])
    groups_claim: Text = "groups"
    name_claim: Text = "email"
    ca_file: File | None = None
    keys_url: Annotated[str, AfterValidator(_check_url)] | None = None
    """Where the public keys are, if not where the provider's description says."""
    token_file: File | None = None
    """Holds a bearer token, for a provider that shows its keys only to those who have one."""

    @model_validator(mode="after")
    def _has_no_idle_keys(self) -> Self:
        if self.scopes and not self.client_secret_file:
            raise ValueError("scopes: are only for signing in to the console, which needs clientSecretFile")
        return self

    @property
    def iss_values(self) -> list[str]:
        """What a token's `iss` may be. Google alone says that it may leave the scheme out."""
        return [self.url, "accounts.google.com"] if self.url == "https://accounts.google.com" else [self.url]

    @property
    def files(self) -> list[Path]:
        """The files that are read together with the tokens file. `token_file` is read anew for each use."""
        return [file for file in (self.client_secret_file, self.ca_file) if file]


@dataclass(frozen=True)
class Issuer:
    """An entry with the contents of its files. `Tokens` makes it, and keeps its `Provider` while it stays the same."""

    entry: IssuerEntry
    client_secret: str = field(repr=False)
    """Empty for an issuer that signs no one in to the console."""
    tls: Tls

    @staticmethod
    def read(entry: IssuerEntry) -> "Issuer":
        """Read the entry's files, or raise InvalidInput."""
        if entry.token_file:
            read_secret(entry.token_file, "tokenFile")
        client_secret = read_secret(entry.client_secret_file, "clientSecretFile") if entry.client_secret_file else ""
        try:
            return Issuer(entry, client_secret, Tls.also_trusting(entry.ca_file))
        except Permanent as error:
            raise InvalidInput(f"caFile: {error}") from None


def read_secret(path: Path, key: str) -> str:
    """Read a file that holds one secret. `key` names the setting in an error."""
    # An error shows no more than the folder, because the secret itself may have been typed in place of the file's name.
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "That is no file's name"
        folder = next(parent for parent in path.absolute().parents if os.path.isdir(parent))  # noqa: PTH112
        raise InvalidInput(f"{key}: cannot read the file that it names below {folder}: {cause}") from None
    try:
        secret = secret_in(data, path)
    except InvalidInput as error:
        raise InvalidInput(f"{key}: {error}") from None
    if not re.fullmatch("[ -~]+", secret):
        raise InvalidInput(f"{key}: {path} must hold the secret alone, as one line of ASCII")
    return secret
