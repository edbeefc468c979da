"""How a person names an object, and how an operation is told what its caller may see.

A token of the HTTP API can be limited to some actions, clusters, namespaces and owners. This package knows nothing of
tokens. Its functions take either a `Visible` test, which they apply to each thing that they would show or change, or a
whole `Viewer`. Commands and the Python client have all of Redis anyway, so they leave the test at `everything`.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, shorten
from deadhead.kube.objects import group_of, object_name
from deadhead.kube.well_known import is_spelling_of
from deadhead.ledger.audit import AuditFilter
from deadhead.schema.fields import MAX_REASON_LENGTH
from deadhead.schema.results import About

Visible = Callable[[str, About], bool]
"""Tells whether the caller may see an action on an object. An operation treats all else as if it did not exist."""


class Limits(Protocol):
    """The limits of one token or grant. The API's `Grant` is one."""

    @property
    def clusters(self) -> Collection[str]:
        """The names or patterns of the clusters that the token covers."""

    @property
    def namespaces(self) -> Collection[str] | None:
        """The names or patterns of the namespaces that the token covers, or None if it is not limited to any."""

    @property
    def owners(self) -> Collection[str] | None:
        """The names or patterns of the owners that the token covers, or None if it is not limited to any."""

    def has_cluster(self, cluster: str) -> bool:
        """Tell whether the token covers at least a part of the cluster."""

    def has_namespace(self, namespace: str | None) -> bool:
        """Tell whether the token covers the namespace. Only a token with no limit on namespaces covers None."""

    def has_owner(self, owner: str | None) -> bool:
        """Tell whether the token covers the owner. Only a token with no limit on owners covers None."""


class Viewer(Limits, Protocol):
    """What a caller covers. The API's `Caller` is one, and the overview and the summaries of rules are cut to it.

    A viewer may have several grants. Its own `clusters`, `namespaces` and `owners` are then those of all together.
    """

    @property
    def grants(self) -> Collection[Limits]:
        """The limits of each grant. One grant's clusters must not be combined with another's namespaces or owners."""

    @property
    def is_unlimited(self) -> bool:
        """Whether the token covers every action, cluster, namespace and owner."""

    def covers(self, action: str, about: About) -> bool:
        """Tell whether the token covers this action on this object. This method serves as a `Visible`."""


def everything(_action: str, _about: About) -> bool:
    """Let the caller see all. This is the `Visible` of a caller that has no token."""
    return True


def narrowed(visible: Visible, wanted: AuditFilter) -> Visible:
    """Return a test that passes only what the caller may see and has also asked for."""
    return lambda action, about: visible(action, about) and wanted.admits(about)


def clean_reason(text: str) -> str:
    """Make the reason that a person has typed into one short line that is safe to store and to print."""
    return shorten(printable(text.strip()), MAX_REASON_LENGTH)


def kind_with_group(kind: str, api_version: str) -> str:
    """Spell a kind as `KIND.GROUP`, so that it cannot mean another API group's kind of that name."""
    group = group_of(api_version)
    return f"{kind}.{group}" if group else kind


@dataclass(frozen=True)
class Subject:
    """An object as a person names it, such as `shoot/dev-1` or `configmaps/settings`.

    The commands, the client and the API make one from their input, and operations look for what matches it. A field
    that is None matches anything.
    """

    kind: str
    """The kind, spelt in any way that kubectl takes: singular, plural or short, and with or without its API group."""
    name: str
    namespace: str | None
    cluster: str | None = None
    uid: str | None = None
    version: int | None = None
    """The version of the object's record that the person has seen. An act is refused if the record has another."""

    @staticmethod
    def parse(text: str, namespace: str | None, cluster: str | None = None, uid: str | None = None) -> "Subject":
        """Parse `KIND/NAME`."""
        kind, _, name = text.partition("/")
        if not kind.strip() or not name.strip() or "/" in name:
            raise InvalidInput(f"{text!r:.80} is not KIND/NAME, such as shoot/dev-1")
        return Subject(kind, name, namespace, cluster, uid)

    def __str__(self) -> str:
        return object_name(self.kind, self.namespace, self.name)

    @property
    def place(self) -> str | None:
        """The namespace that a token must cover for this object. A Namespace counts as being in itself."""
        if self.namespace:
            return self.namespace
        return self.name if self.matches_kind("Namespace") else None

    def matches(self, about: About) -> bool:
        """Tell whether the person may mean this object. `About` has no API group, so that is not compared."""
        return (
            about.name == self.name
            and self.namespace in (None, about.home_namespace)
            and self.cluster in (None, about.cluster)
            and self.uid in (None, about.uid)
            and self.matches_kind(about.kind)
        )

    def matches_kind(self, kind: str) -> bool:
        """Tell whether the person's spelling stands for `kind`. Plurals are guessed, as no cluster is asked."""
        return is_spelling_of(self.kind, kind)

    def matches_group(self, api_version: str) -> bool:
        """Tell whether the API group that the person has put after the kind, if any, is that of `api_version`.

        The group may be whole (`gateways.networking.istio.io`), cut short (`gateways.networking`), or follow a version
        (`jobs.v1.batch`).
        """
        _, _, typed_group = self.kind.lower().partition(".")
        typed_group = typed_group.rstrip(".")
        if not typed_group:
            return True
        group, _, version = api_version.rpartition("/")
        is_start_of_group = f"{group}.".startswith(f"{typed_group}.")
        is_version_and_group = typed_group == f"{version}.{group}".rstrip(".")
        return is_start_of_group or is_version_and_group
