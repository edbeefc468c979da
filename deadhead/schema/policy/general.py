"""The sections that belong to no one feature."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from deadhead.base.times import DAY, HOUR, MINUTE
from deadhead.kube.objects import Resource
from deadhead.schema.fields import File, Labels, NamespacePattern, Period, Strict
from deadhead.schema.policy.section import Section


def _unlistable_kind(word: str) -> str:
    if not re.fullmatch(r"\*|(\*\.)?[A-Za-z][-A-Za-z0-9.]{0,320}", word):
        raise ValueError(f"{word!r:.80} is not a kind such as secrets, an API group such as *.example.com, or *")
    return word


def _archive_url(url: str) -> str:
    # The message does not quote the URL, which may hold a password.
    if not re.fullmatch(r"(s3|gs|az)://[-\w.]+(/[^\s?#]*)?|file:///[^?#\x00-\x1f]+", url):
        raise ValueError(
            "must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER, "
            "with no credentials or query"
        )
    return url


Count = Annotated[int, Field(ge=0)]
OptInKind = Literal["Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim", "Secret"]
"""The kinds that `protect.allowKinds` can name."""
Rate = Annotated[float, Field(gt=0)]
UnlistableKind = Annotated[str, AfterValidator(_unlistable_kind)]


class ClusterAccess(Section):
    """Says how to reach one cluster."""

    kubeconfig: File | None = None
    """The path of the kubeconfig. By default it is `KUBECONFIG`, `~/.kube/config` or the in-cluster account."""
    context: Annotated[str, Field(pattern=r"\S")] | None = None
    """The kubeconfig's context for this cluster. By default it is the current context."""
    labels: Labels = Field(default={})
    """The cluster's labels, which `clusterSelector` and expressions read."""
    requests_per_second: Rate | None = None
    """The most requests a second that all processes together send to this cluster. By default there is no cap."""


class Protect(Strict):
    """Says which namespaces and kinds are never deleted, and which evidence may be missing."""

    namespaces: list[NamespacePattern] = Field(default=[])
    """The names or patterns of namespaces in which nothing is deleted, and which are not deleted themselves.

    Deadhead's own namespace, `kube-system`, `kube-public` and `kube-node-lease` are always protected.
    """
    allow_kinds: list[OptInKind] = Field(default=[])
    """The kinds that may be deleted although a backup cannot bring back their data. By default, none of them may.

    A Secret needs no entry, as it is backed up. With `Secret`, a worker that has no backup key still deletes a
    Secret that takes nothing else along.
    """
    ignore_unlistable: list[UnlistableKind] = Field(default=[])
    """A deletion goes ahead even if these kinds cannot be listed, so dependents and uses among them may go unseen.

    Each entry is a kind such as `secrets`, an API group such as `*.example.com`, or `*` for every kind.
    """

    def ignores_kind(self, resource: Resource) -> bool:
        """Tell whether a deletion may go ahead although `resource` cannot be listed."""
        names = (resource.plural, resource.kind.lower(), *resource.aliases)
        spellings = {*names, *(f"{name}.{resource.group}" for name in names)}
        is_listed = any(word.lower() in spellings for word in self.ignore_unlistable)
        return is_listed or self.ignores_group(resource.group)

    def ignores_group(self, group: str) -> bool:
        """Tell whether every kind of an API group is ignored. The kinds of a group that is down are unknown."""
        return any(word.lower() in ("*", f"*.{group}") for word in self.ignore_unlistable)


class Limits(Strict):
    """The most deletions of each sort in the period `budget.per`."""

    shoots: Count | None = None
    """The most shoots that may be deleted in the period."""
    pods: Count | None = None
    """The most pods that may be deleted in the period."""
    objects: Count | None = None
    """The most objects of other kinds that may be deleted in the period."""


class Budget(Strict):
    """Limits deletions across the fleet. When a budget is spent, its breaker trips and holds until a person resumes."""

    shoots: Count = 10
    """The most shoots that may be deleted in the period `per`."""
    pods: Count = 20_000
    """The most pods that may be deleted in the period `per`."""
    objects: Count = 500
    """The most objects of other kinds that may be deleted in the period `per`."""
    per: Period = HOUR
    """The period over which deletions are counted, for every budget in the policy."""
    per_cluster: Limits = Limits()
    """The most that each cluster may take of the fleet's budgets. A cluster's breaker holds that cluster alone."""
    per_owner: Limits = Limits()
    """The most that each owner may take of the fleet's budgets. Objects that have no owner share one such budget."""


class Retention(Strict):
    """Says how long audit records and backups are kept: in the archive if there is one, and otherwise in Redis."""

    audit: Period = 30 * DAY
    """How long an audit record is kept."""
    backups: Period = 7 * DAY
    """How long the backup of a deleted object is kept, and so how long the object can be restored."""
    backup_megabytes: Annotated[int, Field(ge=1)] = 256
    """How much room all backups together may take in Redis. A deletion whose backup does not fit is held.

    A backup counts with the size of its objects as JSON. With an archive, backups that it has make room for new ones.
    """


class Archive(Strict):
    """Names the storage to which audit records and backups are copied, so that they outlast Redis."""

    url: Annotated[str, AfterValidator(_archive_url)]
    """A bucket or a folder for this installation alone: `s3://BUCKET/PREFIX`, `gs://…`, `az://…` or `file:///FOLDER`.

    Credentials come from the storage's usual environment variables, such as `AWS_ACCESS_KEY_ID`.
    """


class Retry(Strict):
    """Overrides how one step is retried. A key that is left out keeps the step's own value."""

    attempts: Annotated[int, Field(ge=1, le=1000)] | None = None
    """How often the step is tried in all before its job is parked."""
    backoff: Period | None = None
    """The wait after the first failed attempt. It then doubles up to five minutes, except in Snow's steps."""


class Watch(Strict):
    """Tunes how the watcher lists and watches."""

    resync: Period = 10 * MINUTE
    """How often the watcher looks for overdue work, and lists again where it finds some.

    If you set this key, pods, shoots, seeds and applications are listed at this period in any case. If you leave it
    out, every kind is still listed once in 6 to 12 hours. A kind is always listed after its watch has broken.
    """
    deadline: Period = 20
    """How long a watch may stay silent before it is opened again.

    If you leave this key out, most watches for TTLs and rules may stay silent for ten minutes.
    """
