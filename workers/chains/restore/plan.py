"""Works out which objects a restore makes, and in which order. It opens each backup only when its turn comes."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from deadhead.base.errors import Permanent
from deadhead.kube.objects import CLAIM, CRD, NAMESPACE, Obj, Resource
from deadhead.ledger.archive.bucket import ArchiveUnavailable
from deadhead.ledger.audit import AuditFilter
from deadhead.ledger.backups import Backup, content_name
from deadhead.schema.actions import RestoreParams
from deadhead.schema.fields import StepData
from deadhead.schema.results import SavedObject
from workers.engine.context import Context

_OTHER_KINDS = "*"
_ORDER = (
    # What holds other objects, and what they refer to by name.
    *("CustomResourceDefinition", "Namespace", "PriorityClass", "RuntimeClass", "StorageClass", "IngressClass"),
    # What must be in force before a pod runs. A token's Secret is deleted unless its account is there.
    *("LimitRange", "NetworkPolicy", "ServiceAccount", "ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding"),
    # What holds data comes before any controller that would make an empty one in its place.
    *("Secret", "ConfigMap", "PersistentVolume", "PersistentVolumeClaim"),
    # A controller adopts the pods and ReplicaSets that are there, instead of making more.
    *("Service", "Pod", "ReplicaSet"),
    _OTHER_KINDS,
    # What could refuse the others. A new quota refuses everything until its controller has counted.
    *("ResourceQuota", "APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"),
    *("MutatingAdmissionPolicyBinding", "ValidatingAdmissionPolicyBinding"),
)
"""The kinds in the order in which they are created."""


@dataclass(frozen=True)
class Item:
    """One object of a restore. `Plan` makes it."""

    saved: SavedObject
    root: Backup | None
    """The backup of the deletion that took the object. It is None for a missing Namespace that has no backup."""
    problem: str = ""
    """Why it is unknown whether a missing Namespace has a backup. The Namespace is then not made."""

    @property
    def uid(self) -> str:
        """The UID that the object had."""
        return self.saved.uid

    @property
    def went_along(self) -> bool:
        return bool(self.root and self.root.object.uid != self.uid)

    @property
    def comes_before_workloads(self) -> bool:
        return _rank(self) <= _ORDER.index(CLAIM.kind)


class Plan:
    """The objects that one restore makes. The step makes a new plan each time it runs."""

    def __init__(self, ctx: Context[StepData], made_holders: Collection[tuple[str, str]]) -> None:
        """Read the event's backups, and report those that cannot be used.

        `made_holders` has the kind and the name of each Namespace and CRD that an earlier run of the step has made.
        """
        self._ctx = ctx
        self._made_holders = made_holders
        self._is_this_cluster = cache(ctx.cluster.has_fingerprint)
        self._objects_in_roots: dict[str, dict[str, Obj]] = {}

        by_uid: dict[str, Item] = {}
        for name in ctx.params(RestoreParams).backups:
            for item in self._items_named(name):
                by_uid.setdefault(item.uid, item)
        self._former_uids = set(by_uid)
        self.items = list(by_uid.values())
        self.items += self._missing_namespaces()
        self.items.sort(key=_rank)

    def has(self, kind: str, name: str | None) -> bool:
        """Tell whether the restore is to make an object of that kind and name."""
        return any(item.saved.kind == kind and item.saved.name == name for item in self.items)

    def has_uid(self, former_uid: str) -> bool:
        return former_uid in self._former_uids

    def open(self, item: Item) -> Obj:
        """Return the object as it was saved. Raise Permanent if its backup has gone or cannot be decrypted."""
        if item.problem:
            raise Permanent(item.problem)
        root = item.root
        if not root:
            return item.saved.outline() | {"metadata": {"name": item.saved.name}}

        # Only the last root stays open, so that a restore of many large objects holds one of them at a time.
        root_uid = root.object.uid
        if root_uid not in self._objects_in_roots:
            self._objects_in_roots = {root_uid: self._open_backup(root_uid)}
        objects = self._objects_in_roots[root_uid]
        if item.uid not in objects:
            objects = self._open_backup(content_name(root_uid, item.uid))
        return objects[item.uid]

    def _open_backup(self, name: str) -> dict[str, Obj]:
        backup = self._ctx.backups.get(name)
        if not backup:
            raise Permanent("its backup has expired (retention.backups)")
        return backup.objects()

    def _items_named(self, name: str) -> Iterator[Item]:
        """Yield a whole backup's objects for `UID`, and one of them for `UID/OTHER-UID`."""
        root_uid, _, content_uid = name.partition("/")
        root = self._usable_root(root_uid)
        if not root:
            return
        if not content_uid:
            yield from (Item(saved, root) for saved in (root.object, *root.contents))
        elif content := root.find(content_uid):
            yield Item(content, root)
            # An instance of a CRD needs that CRD.
            if root.object.kind == CRD.kind and self._is_missing(CRD, root.object.name):
                yield Item(root.object, root)
        else:
            self._ctx.findings.errors.append(f"the backup of {root_uid} has no object {content_uid}")

    def _usable_root(self, uid: str) -> Backup | None:
        """Return a backup's names, without its objects. Report an error instead unless it is from the job's cluster."""
        ctx = self._ctx
        try:
            root = self._names_in(uid)
        except Permanent as error:
            ctx.findings.errors.append(str(error))
            return None
        if not root or root.cluster != ctx.job.cluster:
            ctx.findings.errors.append(f"there is no backup of {uid} from cluster {ctx.job.cluster}")
            return None
        if root.identity and not self._is_this_cluster(root.identity):
            problem = f"the backup of {uid} is from another cluster than the one that is named {ctx.job.cluster} now"
            ctx.findings.errors.append(f"{problem}: check the kubeconfig's context")
            return None
        return root

    def _names_in(self, uid: str) -> Backup | None:
        backup = self._ctx.backups.get(uid)
        return backup.model_copy(update={"encrypted": None, "clear": {}}) if backup else None

    def _missing_namespaces(self) -> list[Item]:
        """Return an item for each Namespace that the objects need, and that neither exists nor is among them."""
        missing = []
        for name in sorted({item.saved.namespace for item in self.items if item.saved.namespace}):
            if not self.has(NAMESPACE.kind, name) and self._is_missing(NAMESPACE, name):
                missing.append(self._item_for_namespace(name))
        return missing

    def _item_for_namespace(self, name: str) -> Item:
        """Prefer a Namespace's last backup to a bare one, because its labels matter, as those for Pod Security do."""
        bare = SavedObject(api_version=NAMESPACE.api_version, kind=NAMESPACE.kind, name=name, uid=name)
        wanted = AuditFilter(cluster=self._ctx.job.cluster, kind=NAMESPACE.kind, name=name, verb="delete")
        try:
            deletion = next(self._ctx.audit.search(wanted), None)
            root = self._names_in(deletion.uid or "") if deletion else None
        except (ArchiveUnavailable, Permanent) as error:
            problem = f"it is missing, and may have a backup that cannot be read now: {error}"
            return Item(bare, None, f"{problem}. Try again later, or create it yourself")
        if root and (not root.identity or self._is_this_cluster(root.identity)):
            return Item(root.object, root)
        return Item(bare, None)

    def _is_missing(self, resource: Resource, name: str) -> bool:
        """Tell whether a holder is known to be missing, or was so when an earlier run of the step made it."""
        if (resource.kind, name) in self._made_holders:
            return True
        with suppress(Permanent):
            return self._ctx.cluster.find(resource, None, name, metadata_only=True) is None
        return False


def _rank(item: Item) -> int:
    kind = item.saved.kind
    return _ORDER.index(kind if kind in _ORDER else _OTHER_KINDS)
