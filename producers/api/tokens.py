"""The tokens file: who may call the API, for which actions, on which clusters."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.patterns import matches
from deadhead.client.submission import Sender
from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import Clusters, Strict, nearest, validate
from deadhead.schema.policy import Policy

ALL = "*"


@dataclass(frozen=True)
class Caller:
    name: str
    actions: frozenset[str]
    clusters: frozenset[str]

    def may_use(self, action: str) -> bool:
        return bool({action, ALL} & self.actions)

    def may(self, action: str, cluster: str) -> bool:
        return self.may_use(action) and (ALL in self.clusters or (cluster != ALL and matches(cluster, self.clusters)))


ANYONE = Caller("http", frozenset({ALL}), frozenset({ALL}))
"""The caller of an API that has no tokens."""


def _secret(token: str) -> str:
    if not re.fullmatch(r"[-A-Za-z0-9._~+/=]{16,512}", token):
        raise ValueError("must be 16 to 512 letters, digits or -._~+/=, such as `openssl rand -hex 32` prints")
    return token


class _Grant(Strict):
    name: Sender
    token: Annotated[str, AfterValidator(_secret), Field(repr=False)]
    actions: Annotated[list[str], Field(min_length=1)]
    clusters: Clusters


class _TokensFile(Strict):
    tokens: Annotated[list[_Grant], Field(min_length=1)]


class Tokens:
    def __init__(self, path: Path, policy: Policy) -> None:
        self._callers: dict[bytes, Caller] = {}
        for grant in _grants(path):
            _check_names(f"{path}: {grant.name}: unknown action", grant.actions, list(ACTIONS))
            unknown = [each for each in grant.clusters if not policy.may_have(each)]
            _check_names(f"{path}: {grant.name}: unknown cluster", unknown, list(policy.clusters))
            caller = Caller(grant.name, frozenset(grant.actions), frozenset(grant.clusters))
            if other := self.caller(grant.token):
                raise InvalidInput(f"{path}: {other.name} and {grant.name} have the same token")
            if any(each.name == caller.name for each in self._callers.values()):
                raise InvalidInput(f"{path}: the name {grant.name} appears twice")
            self._callers[_digest(grant.token)] = caller

    def caller(self, token: str) -> Caller | None:
        return self._callers.get(_digest(token))


def _grants(path: Path) -> list[_Grant]:
    try:
        documents = read_file(path, as_text=["token"])
        if len(documents) != 1:
            raise InvalidInput(f"{path}: tokens are one YAML document, and this file holds {len(documents)}")
        return validate(_TokensFile, documents[0].value, str(path)).tokens
    except InvalidInput as error:  # It may quote a token that stands where a key belongs.
        before, file, problem = str(error).partition(str(path))
        raise InvalidInput(before + file + re.sub(r"[-\w~+/=]{16,}", "…", problem)) from None


def _digest(token: str) -> bytes:
    """How long it takes to look up a digest says nothing about any token."""
    return hashlib.sha256(token.encode()).digest()


def _check_names(complaint: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name != ALL and name not in known:
            raise InvalidInput(f"{complaint} {name:.80} ({nearest(name, known)})")
