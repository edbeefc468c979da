"""The sections that belong to no one feature."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.kube.objects import Resource
from deadhead.schema.fields import File, NamespacePattern, Period, Strict
from deadhead.schema.policy.section import Section


def _unlistable_kind(word: str) -> str:
    if not re.fullmatch(r"\*|(\*\.)?[A-Za-z][-A-Za-z0-9.]{0,320}", word):
        raise ValueError(f"{word!r:.80} is not a kind such as secrets, an API group such as *.example.com, or *")
    return word


Count = Annotated[int, Field(ge=0)]
OptedIn = Literal["Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim", "Secret"]
Rate = Annotated[float, Field(gt=0)]
UnlistableKind = Annotated[str, AfterValidator(_unlistable_kind)]


class ClusterAccess(Section):
    kubeconfig: File | None = None
    context: Annotated[str, Field(pattern=r"\S")] | None = None
    requests_per_second: Rate | None = None
    """A cap for all processes together."""


class Protect(Strict):
    namespaces: list[NamespacePattern] = Field(default=[])
    allow_kinds: list[OptedIn] = Field(default=[])
    """The kinds that may be deleted although a backup cannot bring back their data."""
    ignore_unlistable: list[UnlistableKind] = Field(default=[])
    """Dependents and uses of these kinds may go unseen when they cannot be listed. `*` is every kind."""

    def ignores_kind(self, resource: Resource) -> bool:
        """Tell whether a deletion may go ahead although `resource` cannot be listed."""
        names = (resource.plural, resource.kind.lower(), *resource.aliases)
        spellings = {*names, *(f"{name}.{resource.group}" for name in names)}
        listed = any(word.lower() in spellings for word in self.ignore_unlistable)
        return listed or self.ignores_group(resource.group)

    def ignores_group(self, group: str) -> bool:
        """Tell whether every kind of an API group is ignored. The kinds of a group that is down are unknown."""
        return any(word.lower() in ("*", f"*.{group}") for word in self.ignore_unlistable)


class Limits(Strict):
    shoots: Count | None = None
    pods: Count | None = None
    objects: Count | None = None


class Budget(Strict):
    shoots: Count = 10
    pods: Count = 20_000
    objects: Count = 500
    per: Period = HOUR
    per_cluster: Limits = Limits()
    """What each cluster may take of these. Its breaker holds that cluster alone."""


class Retention(Strict):
    audit: Period = 30 * DAY
    backups: Period = 7 * DAY
    backup_megabytes: Annotated[int, Field(ge=1)] = 256
    """What all backups together may take in Redis. A deletion whose backup does not fit is held."""


class Retry(Strict):
    attempts: Annotated[int, Field(ge=1, le=1000)] | None = None
    backoff: Period | None = None


class Watch(Strict):
    resync: Period = 10 * MINUTE
    """How often to list and sweep again. Unless it is given, that happens only where work is overdue."""
    deadline: Period = 20
    """How long a watch may stay silent before it is opened again."""
