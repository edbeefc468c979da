"""The sections that belong to no one feature."""

from typing import Annotated, Literal

from pydantic import Field

from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.schema.fields import File, NamespacePattern, Period, Strict, newer
from deadhead.schema.policy.section import Section

Count = Annotated[int, Field(ge=0)]
OptedIn = Literal["Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim", "Secret"]
Rate = Annotated[float, Field(gt=0)]


class ClusterAccess(Section):
    kubeconfig: File | None = None
    context: Annotated[str, Field(pattern=r"\S")] | None = None
    requests_per_second: Rate | None = None
    """A cap for all processes together."""


class Protect(Strict):
    namespaces: list[NamespacePattern] = Field(default=[])
    allow_kinds: list[OptedIn] = Field(default=[])
    """Secret counts only for `unused` rules: other rules and TTLs need no opt-in for it."""


class Limits(Strict):
    shoots: Count | None = None
    pods: Count | None = None
    objects: Count | None = None


class Budget(Strict):
    shoots: Count = 10
    pods: Count = 20_000
    objects: Count = 500
    per: Period = HOUR
    per_cluster: Limits = newer(Limits.model_construct())
    """What each cluster may take of these. Its breaker holds that cluster alone."""


class Retention(Strict):
    audit: Period = 30 * DAY
    backups: Period = 7 * DAY
    backup_megabytes: Annotated[int, Field(ge=1)] = newer(256)
    """What all backups together may take in Redis. A deletion whose backup does not fit is held."""


class Retry(Strict):
    attempts: Annotated[int, Field(ge=1, le=1000)] | None = None
    backoff: Period | None = None


class Watch(Strict):
    resync: Period = 10 * MINUTE
    """How often to list and sweep again. Unless it is given, that happens only where work is overdue."""
    deadline: Period = 20
    """How long a watch may stay silent before it is opened again."""
