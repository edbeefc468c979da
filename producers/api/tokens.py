"""Reads the tokens file, which says who may call the API, and answers what each caller may do.

A token can give two things:

- Its `actions` are the events that it may enqueue, such as `pods.collect`. That is what a program needs.
- Its rights, under `can`, are what a person needs: to read, to postpone, to approve and to operate.

Both hold only within the token's `clusters` and `namespaces`. If a token has actions, its rights are limited to the
work of those actions too.

A few actions, such as `object.postpone`, are a person's act on one object. Each of those takes a right, and cannot be
listed under `actions`.
"""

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
from deadhead.operations.restore import RESTORE_ACTION
from deadhead.schema.actions import ACTIONS
from deadhead.schema.fields import Clusters, Namespaces, Strict, spelling_hint, validate
from deadhead.schema.policy import Policy
from deadhead.schema.results import About

ALL = "*"
"""Stands for every action or every cluster. Only a token with no limit on those covers it."""

Right = Literal["read", "postpone", "approve", "operate"]

_LOOKS_LIKE_A_TOKEN = r"[-\w~+/=]{16,}"


@dataclass(frozen=True)
class Caller:
    """The holder of one token, with the token's limits. `Tokens` makes it, and each route and page asks it."""

    name: str
    """The name that the audit log shows."""
    actions: frozenset[str]
    """The actions that the caller may enqueue. If there are any, the caller's rights reach no other work either."""
    clusters: frozenset[str]
    """Names or patterns."""
    can: frozenset[Right] = frozenset()
    namespaces: tuple[str, ...] | None = None
    """Names or patterns, or None if the token is not limited to namespaces."""
    digest: str = field(default="", repr=False)
    """The SHA-256 of the token, to which a session of the console is bound."""

    # What the token covers, whatever it may do there.

    @property
    def is_unlimited(self) -> bool:
        """Whether the token covers every action, cluster and namespace. It may still lack rights."""
        return self.covers_all_of(ALL)

    def covers_all_of(self, cluster: str) -> bool:
        """Tell whether the token covers every action and every namespace of the cluster."""
        return self.covers(ALL, About(cluster=cluster, kind=""))

    def covers(self, action: str, about: About) -> bool:
        """Tell whether the token's limits include this action on this object."""
        return (
            self._covers_action(action) and self.has_cluster(about.cluster) and self.has_namespace(about.home_namespace)
        )

    def has_cluster(self, cluster: str) -> bool:
        if ALL in self.clusters:
            return True
        return cluster != ALL and matches(cluster, self.clusters)

    def has_namespace(self, namespace: str | None) -> bool:
        """Tell whether the token covers the namespace. None stands for what is in no namespace, or in several."""
        if self.namespaces is None:
            return True
        return bool(namespace and matches(namespace, self.namespaces))

    # What the token may do with an action.

    def may_use(self, action: str) -> bool:
        """Tell whether the caller may send the action on some cluster."""
        if right := _right_for(action):
            return right in self.can
        return self._lists_action(action)

    def may_use_on(self, action: str, cluster: str) -> bool:
        return self.may_use(action) and self.has_cluster(cluster)

    def may_read(self, action: str, cluster: str) -> bool:
        """Tell whether the caller may read what the action has done on the cluster.

        A caller may read what it may send. With the right `read`, it may read all that its token covers.
        """
        # /v1/restore takes the right `operate`, and so sends an action that the token need not list.
        may_send = self.may_use(action) or (action == RESTORE_ACTION and "operate" in self.can)
        has_the_right = "read" in self.can and self._covers_action(action)
        return self.has_cluster(cluster) and (may_send or has_the_right)

    def may_cancel(self, action: str, cluster: str) -> bool:
        """Tell whether the caller may cancel the action's jobs on the cluster, whoever has sent them."""
        has_the_right = "operate" in self.can and self._covers_action(action)
        return self.has_cluster(cluster) and (self.may_use(action) or has_the_right)

    def may_follow(self, action: str, cluster: str) -> bool:
        """Tell whether the caller may see a job's status. Cancelling answers with the status, so that counts too."""
        return self.may_read(action, cluster) or self.may_cancel(action, cluster)

    def _lists_action(self, action: str) -> bool:
        return action in self.actions or ALL in self.actions

    def _covers_action(self, action: str) -> bool:
        """Tell whether the token's rights reach the action's work. `actions` cannot exclude one that takes a right."""
        return not self.actions or self._lists_action(action) or bool(_right_for(action))


def caller_with_every_right(name: str, digest: str = "") -> Caller:
    """Describe the holder of the generated token, or of a sign-in link."""
    return Caller(
        name=name,
        actions=frozenset({ALL}),
        clusters=frozenset({ALL}),
        can=frozenset(get_args(Right)),
        digest=digest,
    )


def _right_for(action: str) -> str:
    """Return the right that an action takes, or an empty string for an ordinary or unknown action."""
    return ACTIONS[action].required_right if action in ACTIONS else ""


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
            self._caller_by_digest[digest] = Caller(
                name=entry.name,
                actions=frozenset(entry.actions),
                clusters=frozenset(entry.clusters),
                can=frozenset(entry.can),
                namespaces=tuple(entry.namespaces) or None,
                digest=digest.hex(),
            )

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
    listable_actions = [action for action in ACTIONS if not _right_for(action)]
    for action in entry.actions:
        if action != ALL and action not in listable_actions:
            hint = spelling_hint(action, listable_actions)
            raise InvalidInput(f"{path}: {entry.name}: unknown action {action:.80} ({hint})")
    for cluster in entry.clusters:
        if cluster != ALL and cluster not in policy.clusters and not policy.may_have_cluster(cluster):
            hint = spelling_hint(cluster, list(policy.clusters))
            raise InvalidInput(f"{path}: {entry.name}: unknown cluster {cluster:.80} ({hint})")


def _digest(token: str) -> bytes:
    """Hash a token. Tokens are looked up by their digests, so the time of a look-up says nothing about any token."""
    return hashlib.sha256(token.encode()).digest()
