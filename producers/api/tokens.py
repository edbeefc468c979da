"""The tokens file: who may call the API, for which actions, with which rights, and where."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from deadhead.base.documents import read_file
from deadhead.base.errors import InvalidInput
from deadhead.base.local_secrets import SECRET_PATTERN
from deadhead.base.patterns import matches
from deadhead.client.submission import Sender
from deadhead.operations.restore import ACTION as RESTORE
from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import Clusters, Namespaces, Strict, nearest, validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import About

ALL = "*"
Right = Literal["read", "postpone", "approve", "operate"]


@dataclass(frozen=True)
class Caller:
    name: str
    actions: frozenset[str]
    """What it may enqueue. If there are any, its rights reach no other work either."""
    clusters: frozenset[str]
    can: frozenset[Right] = frozenset()
    namespaces: tuple[str, ...] | None = None
    digest: str = field(default="", repr=False)
    """Of its token."""

    @property
    def is_unlimited(self) -> bool:
        return self.has_all_of(ALL)

    def has_all_of(self, cluster: str) -> bool:
        """Every action and namespace."""
        return self.concerns(ALL, About(cluster=cluster, kind=""))

    def may_use(self, action: str) -> bool:
        right = _right_for(action)
        return right in self.can if right else bool({action, ALL} & self.actions)

    def may(self, action: str, cluster: str) -> bool:
        return self.may_use(action) and self.has_cluster(cluster)

    def may_read(self, action: str, cluster: str) -> bool:
        """What it may send, it may follow. With `read`, it may follow all that concerns it."""
        own = self.may_use(action) or (action == RESTORE and "operate" in self.can)
        return self.has_cluster(cluster) and (own or ("read" in self.can and self._has_action(action)))

    def may_cancel(self, action: str, cluster: str) -> bool:
        return self.has_cluster(cluster) and (
            self.may_use(action) or ("operate" in self.can and self._has_action(action))
        )

    def may_follow(self, action: str, cluster: str) -> bool:
        return self.may_read(action, cluster) or self.may_cancel(action, cluster)

    def concerns(self, action: str, about: About) -> bool:
        return self._has_action(action) and self.has_cluster(about.cluster) and self.has_namespace(about.place)

    def has_cluster(self, cluster: str) -> bool:
        return ALL in self.clusters or (cluster != ALL and matches(cluster, self.clusters))

    def has_namespace(self, namespace: str | None) -> bool:
        """None stands for what is in no namespace, or in several."""
        return self.namespaces is None or bool(namespace and matches(namespace, self.namespaces))

    def _has_action(self, action: str) -> bool:
        return not self.actions or bool({action, ALL} & self.actions or _right_for(action))


def caller_with_every_right(name: str, digest: str = "") -> Caller:
    """Describe the holder of the generated token, or of a sign-in link."""
    return Caller(name, frozenset({ALL}), frozenset({ALL}), frozenset(get_args(Right)), digest=digest)


def _right_for(action: str) -> str:
    return ACTIONS[action].right if action in ACTIONS else ""


def _secret(token: str) -> str:
    if not re.fullmatch(SECRET_PATTERN, token):
        raise ValueError("must be 16 to 512 letters, digits or -._~+/=, such as `openssl rand -hex 32` prints")
    return token


class _Grant(Strict):
    name: Sender
    token: Annotated[str, AfterValidator(_secret), Field(repr=False)]
    actions: Annotated[list[str], Field(min_length=1)] = Field(default=[])
    clusters: Clusters = Field(default=[ALL])
    can: Annotated[list[Right], Field(min_length=1)] = Field(default=[])
    namespaces: Namespaces = Field(default=[])

    @model_validator(mode="after")
    def _grants_something(self) -> Self:
        if not self.can and (missing := sorted({"actions", "clusters"} - self.model_fields_set)):
            raise ValueError("; ".join(f"{key}: is required" for key in missing) + ", unless it has `can`")
        return self


class _TokensFile(Strict):
    tokens: Annotated[list[_Grant], Field(min_length=1)]


class Tokens:
    def __init__(self, path: Path, policy: Policy) -> None:
        self._callers: dict[bytes, Caller] = {}
        for grant in _grants(path):
            _check_names(
                f"{path}: {grant.name}: unknown action",
                grant.actions,
                [each for each in ACTIONS if not _right_for(each)],
            )
            unknown = [each for each in grant.clusters if not policy.may_have(each)]
            _check_names(f"{path}: {grant.name}: unknown cluster", unknown, list(policy.clusters))
            caller = Caller(
                grant.name,
                frozenset(grant.actions),
                frozenset(grant.clusters),
                frozenset(grant.can),
                tuple(grant.namespaces) or None,
                _digest(grant.token).hex(),
            )
            if other := self.caller(grant.token):
                raise InvalidInput(f"{path}: {other.name} and {grant.name} have the same token")
            if any(each.name == caller.name for each in self._callers.values()):
                raise InvalidInput(f"{path}: the name {grant.name} appears twice")
            self._callers[_digest(grant.token)] = caller

    def caller(self, token: str) -> Caller | None:
        return self._callers.get(_digest(token))

    def named(self, name: str) -> Caller | None:
        return next((each for each in self._callers.values() if each.name == name), None)


class GeneratedToken(Tokens):
    """The one token of an API that has no tokens file. The server makes it at its start, and it has every right."""

    def __init__(self, token: str) -> None:
        digest = _digest(token)
        self._callers = {digest: caller_with_every_right("http", digest.hex())}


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
