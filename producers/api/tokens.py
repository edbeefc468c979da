"""Reads the tokens file, which says who may call the API and sign in to the console.

The file has static `tokens`, each with its own limits. It may also have `issuers`, whose signed tokens say who someone
is, and `grants`, which say what those people and programs may do.

`callers` explains the limits, and `oidc` the issuers.
"""

import hashlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.local_secrets import SECRET_PATTERN
from deadhead.base.patterns import is_pattern, matches
from deadhead.client.submission import Sender
from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import Clusters, Namespaces, Strict, spelling_hint, validate
from deadhead.schema.policy import Policy
from producers.api.callers import ALL, Caller, Grant, Right, caller_with_every_right, right_for
from producers.api.oidc.identity import Identity, Refused
from producers.api.oidc.issuers import Issuer, IssuerEntry, Texts

if TYPE_CHECKING:
    from producers.api.oidc.provider import Provider

_LOOKS_LIKE_A_TOKEN = r"[-\w~+/=]{16,}"


def _validate_token(token: str) -> str:
    if not re.fullmatch(SECRET_PATTERN, token):
        raise ValueError("must be 16 to 512 letters, digits or -._~+/=, such as `openssl rand -hex 32` prints")
    return token


class _Limits(Strict):
    """The keys that tokens and grants share. A list may be left out, but not be empty, which could mean all or none."""

    actions: Annotated[list[str], Field(min_length=1)] = Field(default=[])
    clusters: Clusters = Field(default=[ALL])
    can: Annotated[list[Right], Field(min_length=1)] = Field(default=[])
    namespaces: Namespaces = Field(default=[])
    owners: Annotated[list[Annotated[str, Field(pattern=r"\S", max_length=253)]], Field(min_length=1)] = Field(
        default=[]
    )

    @model_validator(mode="after")
    def _grants_something(self) -> Self:
        missing_keys = sorted({"actions", "clusters"} - self.model_fields_set)
        if missing_keys and not self.can:
            raise ValueError("; ".join(f"{key}: is required" for key in missing_keys) + ", unless it has `can`")
        return self

    def as_grant(self) -> Grant:
        return Grant(
            actions=frozenset(self.actions),
            clusters=frozenset(self.clusters),
            can=frozenset(self.can),
            namespaces=tuple(self.namespaces) or None,
            owners=tuple(self.owners) or None,
        )


class _TokenEntry(_Limits):
    name: Sender
    token: Annotated[str, AfterValidator(_validate_token), Field(repr=False)]


class _GrantEntry(_Limits):
    issuer: str
    groups: Texts = Field(default=[])
    subjects: Texts = Field(default=[])

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.groups or self.subjects):
            raise ValueError('needs `groups` or `subjects`; for all whom the issuer knows, write subjects: ["*"]')
        return self

    def applies_to(self, identity: Identity) -> bool:
        """Tell whether the holder is in one of the groups, or is one of the subjects."""
        if identity.issuer != self.issuer:
            return False
        # Only `*` and `?` are special. In a pattern, `matches` would read a bracket as the start of a set.
        subjects = [subject.replace("[", "[[]") if is_pattern(subject) else subject for subject in self.subjects]
        return not set(self.groups).isdisjoint(identity.groups) or matches(identity.subject, subjects)


class _TokensFile(Strict):
    tokens: list[_TokenEntry] = Field(default=[])
    issuers: list[IssuerEntry] = Field(default=[])
    grants: list[_GrantEntry] = Field(default=[])

    @model_validator(mode="after")
    def _names_a_way_in(self) -> Self:
        if not (self.tokens or self.issuers):
            raise ValueError("needs at least 1 entry under `tokens` or `issuers`")
        return self


class Tokens:
    """One version of the tokens file. The server's reloader makes it, and `auth` and the console look callers up."""

    def __init__(self, path: Path, policy: Policy, previous: "Tokens | None" = None) -> None:
        """Read the file, and refuse it if it names an action or a cluster that cannot exist under `policy`.

        Issuers that are the same as in `previous` keep their keys, so an edit does no harm while a provider is down.
        """
        file = _read(path)
        self.files = [path, *(own_file for issuer in file.issuers for own_file in issuer.files)]
        """The files that this was read from."""
        self._caller_by_digest = _static_callers(path, file.tokens, policy)
        self.providers = _providers(path, file.issuers, previous)
        """By the issuer's name."""

        self._grants = file.grants
        for number, grant in enumerate(file.grants):
            where = f"{path}: grants.{number}"
            if grant.issuer not in self.providers:
                hint = spelling_hint(grant.issuer, list(self.providers))
                raise InvalidInput(f"{where}: unknown issuer {grant.issuer:.80} ({hint})")
            _check_actions_and_clusters(where, grant, policy)

    @property
    def keeps_owners_apart(self) -> bool:
        """Whether anyone is limited to the objects of some owners."""
        callers = self._caller_by_digest.values()
        return any(caller.owners for caller in callers) or any(grant.owners for grant in self._grants)

    @property
    def sign_in_providers(self) -> "dict[str, Provider]":
        """The providers through which people can sign in to the console."""
        return {name: provider for name, provider in self.providers.items() if provider.issuer.client_secret}

    def caller(self, token: str) -> Caller | None:
        """Return the holder of a static token, or None if the token is unknown."""
        return self._caller_by_digest.get(_digest(token))

    def named(self, name: str) -> Caller | None:
        """Return the holder of the static token with this name. A session stores the name, and never the token."""
        return next((caller for caller in self._caller_by_digest.values() if caller.name == name), None)

    async def identify(self, token: str) -> Identity:
        """Return the holder of a signed token. Raise Refused or ProviderUnavailable."""
        if not self.providers:
            raise Refused("this token is unknown")
        from producers.api.oidc.verification import identify_bearer

        return await identify_bearer(self.providers.values(), token)

    def caller_for(self, identity: Identity) -> Caller:
        """Give someone for whom an issuer vouches the grants that apply to them, which may be none."""
        return Caller(identity.name, tuple(grant.as_grant() for grant in self._grants if grant.applies_to(identity)))


class GeneratedToken(Tokens):
    """The one token of an API that has no tokens file. The server makes it at its start, and it has every right."""

    def __init__(self, token: str) -> None:
        digest = _digest(token)
        self.files = []
        self._caller_by_digest = {digest: caller_with_every_right("http", digest.hex())}
        self.providers = {}
        self._grants = []


def _read(path: Path) -> _TokensFile:
    try:
        documents = read_file(path, as_text=["token", "audience"])
        if len(documents) != 1:
            raise InvalidInput(f"{path}: tokens are one YAML document, and this file holds {len(documents)}")
        return validate(_TokensFile, documents[0].value, str(path), folder=path.parent)
    except InvalidInput as error:
        # The message may quote a token that stands where a key belongs. Hide it, but leave the file's path whole.
        prefix, file_name, problem = str(error).partition(str(path))
        raise InvalidInput(prefix + file_name + re.sub(_LOOKS_LIKE_A_TOKEN, _hide_unless_a_key, problem)) from None


def _hide_unless_a_key(word: re.Match[str]) -> str:
    is_a_key = any(word[0] == field.alias for field in IssuerEntry.model_fields.values())
    return word[0] if is_a_key else "…"


def _static_callers(path: Path, entries: list[_TokenEntry], policy: Policy) -> dict[bytes, Caller]:
    """Return the holder of each token, by the token's digest."""
    callers: dict[bytes, Caller] = {}
    for entry in entries:
        _check_actions_and_clusters(f"{path}: {entry.name}", entry, policy)
        digest = _digest(entry.token)
        if other := callers.get(digest):
            raise InvalidInput(f"{path}: {other.name} and {entry.name} have the same token")
        if any(caller.name == entry.name for caller in callers.values()):
            raise InvalidInput(f"{path}: the name {entry.name} appears twice")
        callers[digest] = Caller(entry.name, (entry.as_grant(),), digest.hex())
    return callers


def _providers(path: Path, entries: list[IssuerEntry], previous: Tokens | None) -> "dict[str, Provider]":
    if not entries:
        return {}
    from producers.api.oidc.provider import Provider

    providers: dict[str, Provider] = {}
    for entry in entries:
        for other in providers.values():
            if other.entry.name.casefold() == entry.name.casefold():
                raise InvalidInput(f"{path}: the issuer {entry.name} appears twice")
            if (other.entry.url, other.entry.audience) == (entry.url, entry.audience):
                raise InvalidInput(f"{path}: {other.entry.name} and {entry.name} have the same url and audience")
        try:
            issuer = Issuer.read(entry)
        except InvalidInput as error:
            raise InvalidInput(f"{path}: {entry.name}: {error}") from None
        earlier = previous.providers.get(entry.name) if previous else None
        providers[entry.name] = earlier if earlier and earlier.issuer == issuer else Provider(issuer)
    return providers


def _check_actions_and_clusters(where: str, entry: _Limits, policy: Policy) -> None:
    listable_actions = [action for action in ACTIONS if not right_for(action)]
    for action in entry.actions:
        if action != ALL and action not in listable_actions:
            hint = spelling_hint(action, listable_actions)
            raise InvalidInput(f"{where}: unknown action {action:.80} ({hint})")
    if entry.owners and not policy.owner_sources:
        raise InvalidInput(f"{where}: has `owners`, and the policy's owners.from does not say where to find them")
    for cluster in entry.clusters:
        if cluster != ALL and cluster not in policy.clusters and not policy.may_have_cluster(cluster):
            hint = spelling_hint(cluster, list(policy.clusters))
            raise InvalidInput(f"{where}: unknown cluster {cluster:.80} ({hint})")


def _digest(token: str) -> bytes:
    """Hash a token. Tokens are looked up by their digests, so the time of a look-up says nothing about any token."""
    return hashlib.sha256(token.encode()).digest()
