"""Saves each object before it is deleted.

The backup is of exactly the version that the DELETE's preconditions name. So what can be restored is what was deleted.
"""

from collections.abc import Sequence

from deadhead.base.errors import Conflict, Gone
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj, Resource, describe
from deadhead.kube.secrets import is_secret
from deadhead.ledger.blobs import CappedBlobStore
from deadhead.safety.backups import backup_of
from deadhead.schema.policy import Policy


class Backups:
    """Saves the backups for one step. The guard makes it, and calls it before each deletion."""

    def __init__(self, stored: CappedBlobStore, policy: Policy, action: str) -> None:
        self._stored = stored
        self._retention = policy.retention
        self._action = action
        self._protect = policy.protect
        self._saved_versions: set[tuple[str, str]] = set()
        self.freed: dict[str, dict[str, int]] = {}
        """What the deletion of each saved object frees, by UID."""

    def save(self, cluster: Cluster, resource: Resource, obj: Obj, whole: Obj | None) -> str:
        """Save one object, and read it first unless the caller has the `whole` of it. Secrets are never saved.

        Return an empty string if the deletion may go on, or else the reason why the backup does not fit.
        """
        if is_secret(obj) or self.has(obj):
            return ""
        whole = whole or cluster.get(resource, obj["metadata"].get("namespace"), obj["metadata"]["name"])
        if whole is None:
            raise Gone(f"{describe(obj)} is gone")
        if _version(whole) != _version(obj):
            raise Conflict(f"{describe(obj)} has changed")
        self.save_all(cluster, [whole])
        if self.has(obj):
            return ""
        limit_in_mib = self._stored.limit(self._retention.backup_megabytes) / 2**20
        remedy = "raise retention.backupMegabytes or Redis's maxmemory"
        return f"its backup does not fit into the {limit_in_mib:.0f} MiB for backups: {remedy}"

    def save_all(self, cluster: Cluster, objects: Sequence[Obj]) -> None:
        """Save as many of the objects as fit, in their order and in one round trip."""
        objects = [obj for obj in objects if not is_secret(obj)]
        backups = {}
        for obj in objects:
            uid = obj["metadata"]["uid"]
            backups[uid], self.freed[uid] = backup_of(cluster, obj, self._action, self._protect)
        saved_count = self._stored.put_within(self._retention.backup_megabytes, backups, self._retention.backups)
        self._saved_versions.update(map(_version, objects[:saved_count]))

    def has(self, obj: Obj) -> bool:
        """Tell whether this version of the object has been saved."""
        return _version(obj) in self._saved_versions


def _version(obj: Obj) -> tuple[str, str]:
    return obj["metadata"]["uid"], obj["metadata"]["resourceVersion"]
