"""Reads the tokens file, which says who may call the API. `callers` explains the limits that it can set."""

import hashlib
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.local_secrets import SECRET_PATTERN
from deadhead.client.submission import Sender
from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import Clusters, Namespaces, Strict, spelling_hint, validate
from deadhead.schema.policy import Policy
from producers.api.callers import ALL, Caller, Grant, Right, caller_with_every_right, right_for

_LOOKS_LIKE_A_TOKEN = r"[-\w~+/=]{16,}"


def _validate_token(token: str) -> str:
    if not re.fullmatch(SECRET_PATTERN, token):
        raise ValueError("must be 16 to 512 letters, digits or -._~+/=, such as `openssl rand -hex 32` prints")
    return token


class _TokenEntry(Strict):
    """One entry of the tokens file. A list may be left out, but not be empty, which could mean all or none."""

    name: Sender
    token: Annotated[str, AfterValidator(_validate_token), Field(repr=False)]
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


class _TokensFile(Strict):
    tokens: Annotated[list[_TokenEntry], Field(min_length=1)]


class Tokens:
    """The callers of one version of the tokens file. The server's reloader makes it, and `auth` looks tokens up."""

    def __init__(self, path: Path, policy: Policy) -> None:
        """Read the file, and refuse it if it names an action or a cluster that cannot exist under `policy`."""
        self._caller_by_digest: dict[bytes, Caller] = {}
        for entry in _read_entries(path):
            _check_actions_and_clusters(path, entry, policy)
            if other := self.caller(entry.token):
                raise InvalidInput(f"{path}: {other.name} and {entry.name} have the same token")
            if self.named(entry.name):
                raise InvalidInput(f"{path}: the name {entry.name} appears twice")
            digest = _digest(entry.token)
            grant = Grant(
                actions=frozenset(entry.actions),
                clusters=frozenset(entry.clusters),
                can=frozenset(entry.can),
                namespaces=tuple(entry.namespaces) or None,
                owners=tuple(entry.owners) or None,
            )
            self._caller_by_digest[digest] = Caller(entry.name, (grant,), digest.hex())

    def caller(self, token: str) -> Caller | None:
        """Return the holder of the token, or None if the token is unknown."""
        return self._caller_by_digest.get(_digest(token))

    def named(self, name: str) -> Caller | None:
        """Return the caller with this name. A session of the console stores the name, and never the token."""
        return next((caller for caller in self._caller_by_digest.values() if caller.name == name), None)


class GeneratedToken(Tokens):
    """The one token of an API that has no tokens file. The server makes it at its start, and it has every right."""

    def __init__(self, token: str) -> None:
        digest = _digest(token)
        self._caller_by_digest = {digest: caller_with_every_right("http", digest.hex())}


def _read_entries(path: Path) -> list[_TokenEntry]:
    try:
        documents = read_file(path, as_text=["token"])
        if len(documents) != 1:
            raise InvalidInput(f"{path}: tokens are one YAML document, and this file holds {len(documents)}")
        return validate(_TokensFile, documents[0].value, str(path)).tokens
    except InvalidInput as error:
        # The message may quote a token that stands where a key belongs. Hide it, but leave the file's path whole.
        prefix, file_name, problem = str(error).partition(str(path))
        raise InvalidInput(prefix + file_name + re.sub(_LOOKS_LIKE_A_TOKEN, "…", problem)) from None


def _check_actions_and_clusters(path: Path, entry: _TokenEntry, policy: Policy) -> None:
    listable_actions = [action for action in ACTIONS if not right_for(action)]
    for action in entry.actions:
        if action != ALL and action not in listable_actions:
            hint = spelling_hint(action, listable_actions)
            raise InvalidInput(f"{path}: {entry.name}: unknown action {action:.80} ({hint})")
    if entry.owners and not policy.owner_sources:
        raise InvalidInput(
            f"{path}: {entry.name}: has `owners`, and the policy's owners.from does not say where to find them"
        )
    for cluster in entry.clusters:
        if cluster != ALL and cluster not in policy.clusters and not policy.may_have_cluster(cluster):
            hint = spelling_hint(cluster, list(policy.clusters))
            raise InvalidInput(f"{path}: {entry.name}: unknown cluster {cluster:.80} ({hint})")


def _digest(token: str) -> bytes:
    """Hash a token. Tokens are looked up by their digests, so the time of a look-up says nothing about any token."""
    return hashlib.sha256(token.encode()).digest()
