"""An object as a person names it, and the part of the fleet that a caller has to do with."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from deadhead.base.errors import InvalidInput
from deadhead.base.text import printable, shorten
from deadhead.kube.objects import object_name
from deadhead.kube.well_known import SHORT_NAMES
from deadhead.ledger.audit import Filter
from deadhead.schema.results import About

Visible = Callable[[str, About], bool]
"""Whether the caller has to do with this action on this object. For the rest, it is as if there were none."""


class Viewer(Protocol):
    """The limits of a token."""

    @property
    def clusters(self) -> Collection[str]: ...
    @property
    def namespaces(self) -> Collection[str] | None: ...
    @property
    def is_unlimited(self) -> bool: ...
    def concerns(self, action: str, about: About) -> bool: ...
    def has_cluster(self, cluster: str) -> bool: ...
    def has_namespace(self, namespace: str | None) -> bool: ...


def everything(_action: str, _about: About) -> bool:
    return True


def narrowed(visible: Visible, wanted: Filter) -> Visible:
    return lambda action, about: visible(action, about) and wanted.admits(about)


def given_reason(text: str) -> str:
    return shorten(printable(text.strip()), 300)


@dataclass(frozen=True)
class Subject:
    """`shoot/dev-1`, `configmaps/settings`. What is left out may be anything."""

    kind: str
    name: str
    namespace: str | None
    cluster: str | None = None
    uid: str | None = None
    version: int | None = None
    """That of its record, as the person has seen it."""

    @staticmethod
    def parse(text: str, namespace: str | None, cluster: str | None = None, uid: str | None = None) -> "Subject":
        kind, _, name = text.partition("/")
        if not kind.strip() or not name.strip() or "/" in name:
            raise InvalidInput(f"{text!r:.80} is not KIND/NAME, such as shoot/dev-1")
        return Subject(kind, name, namespace, cluster, uid)

    def __str__(self) -> str:
        return object_name(self.kind, self.namespace, self.name)

    @property
    def place(self) -> str | None:
        """Its namespace. A Namespace counts as being in itself."""
        return self.namespace or (self.name if self.is_a("Namespace") else None)

    def is_in(self, about: About) -> bool:
        given = (self.namespace, about.place), (self.cluster, about.cluster), (self.uid, about.uid)
        return about.name == self.name and all(ours in (None, its) for ours, its in given) and self.is_a(about.kind)

    def is_a(self, kind: str) -> bool:
        lower, word = kind.lower(), self.kind.lower().partition(".")[0]
        return word in (lower, f"{lower}s", f"{lower}es", f"{lower[:-1]}ies") or SHORT_NAMES.get(word) == kind

    def in_group(self, api_version: str) -> bool:
        """As in `gateways.networking.istio.io`, `gateways.networking` or `jobs.v1.batch`. A bare kind is in any."""
        said, (group, _, version) = self.kind.lower().partition(".")[2].rstrip("."), api_version.rpartition("/")
        return not said or f"{group}.".startswith(f"{said}.") or said == f"{version}.{group}".rstrip(".")
