"""Saves each object before it is deleted, together with all that goes along with it.

The backup is of exactly the version that the DELETE's preconditions name. So what can be restored is what was deleted.

The objects that go along are read and stored a few megabytes at a time. For a large Namespace that takes so long that
the decision's evidence grows old. The step then decides again, and only what has changed meanwhile is saved again.

An uninstall goes in stages, and may be interrupted between any two. `stages` says what a later backup then takes over.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

from deadhead.base.encryption import HOW_TO_MAKE_A_KEY, Keyring, keyring
from deadhead.base.errors import Conflict, DeadheadError, Gone
from deadhead.base.times import MINUTE
from deadhead.fleet.owners import owner_of
from deadhead.kube.cluster import Cluster
from deadhead.kube.helm.releases import is_release
from deadhead.kube.objects import Obj, Resource, cache_key, describe
from deadhead.kube.secrets import is_secret
from deadhead.ledger import Ledger
from deadhead.ledger.archive.bucket import ArchiveUnavailable
from deadhead.ledger.archive.copier import copy_backups
from deadhead.ledger.backups import Backup, Sealed, Stages, content_name, seal
from deadhead.safety.backups import from_shared_lists, may_need_a_backup, needs_a_backup, read_whole
from deadhead.safety.contents import has_contents, list_contents
from deadhead.safety.decision import Decision
from deadhead.safety.outlines import outline_of
from deadhead.safety.readings import Readings
from deadhead.safety.safeguards import uninstalls_first
from deadhead.schema.policy import Policy
from deadhead.schema.results import SavedObject
from workers.guard.stages import with_earlier_stages

CHUNK_BYTES = 4 * 2**20
"""Backups go to Redis in chunks of about this size."""
NO_ROOM_RECHECK = 10 * MINUTE
"""A deletion whose backup does not fit is tried again after this many seconds."""
MENDED_SOON_RECHECK = MINUTE
"""The same for a deletion that waits for a key, or for the archive."""

_Chunk = dict[str, Sealed]
"""Backups by their names."""


@dataclass(eq=False)
class NotSaved(DeadheadError):
    """An object has no backup, so its deletion must be held. `Backups.save` raises it for the guard."""

    reason: str
    retry_in: float
    holds_this_object_only: bool = False
    """The object is too large by itself, so smaller ones may still fit."""


@dataclass
class Saved:
    """What a step has saved for one deletion. The guard puts `contents` into the audit record."""

    version: str = ""
    """The resourceVersion of the object itself, once its backup is complete."""
    contents: list[SavedObject] = field(default_factory=list)
    stages: Stages | None = None


@dataclass(frozen=True)
class _Read:
    """What is kept of an object that goes along, once it has been read whole."""

    outline: Obj
    saved_as: SavedObject | None
    """None if the object needs no backup."""


class Backups:
    """Saves the backups for one step. The guard makes it, and calls it before each deletion."""

    def __init__(self, ledger: Ledger, policy: Policy, action: str, readings_of: Callable[[Cluster], Readings]) -> None:
        self._ledger = ledger
        self._policy = policy
        self._action = action
        self._readings_of = readings_of
        self._saved: dict[str, Saved] = {}
        """By the UID of each object that is to be deleted."""
        self._read: dict[str, dict[str, _Read]] = {}
        """By that UID too, and then by the UID of each object that goes along."""

    @cached_property
    def _keyring(self) -> Keyring:
        """The worker's keys. Reading the environment for them costs more than encrypting an object does."""
        return keyring()

    def of(self, obj: Obj) -> Saved:
        return self._saved.get(obj["metadata"].get("uid"), Saved())

    def has(self, obj: Obj) -> bool:
        """Tell whether this version of the object has been saved."""
        return self.of(obj).version == _version(obj)

    def save(self, cluster: Cluster, resource: Resource, decision: Decision, whole: Obj | None) -> None:
        """Save the decision's object and what goes with it. Raise NotSaved if that cannot be done for now.

        `whole` is all of the object, if the caller has read that.
        """
        obj = decision.obj
        if self.has(obj) and _goes_alone(decision):
            return
        if not self._keyring:
            if (
                is_secret(obj)
                and _goes_alone(decision)
                and "Secret" in self._policy.allowed_kinds(decision.verdict.rule)
            ):
                return
            problem = f"it needs a backup, and the worker has no key to encrypt that with: {HOW_TO_MAKE_A_KEY}"
            raise NotSaved(problem, MENDED_SOON_RECHECK)

        taken_along = self._save_what_goes_along(cluster, decision)

        # If another job has deleted the object meanwhile, some of what went along is gone already, and this backup must
        # not replace that job's. So where that could be, the object is read last.
        if is_release(obj):
            whole = obj  # It is no object of the cluster's, and `with_earlier_stages` keeps what has gone.
        elif taken_along or not whole or self._ledger.backups.sizes_of([decision.uid]):
            whole = cluster.get(resource, obj["metadata"].get("namespace"), obj["metadata"]["name"])
        if whole is None:
            raise Gone(f"{describe(obj)} is gone")
        if _version(whole) != _version(obj) or cache_key(whole) != cache_key(obj):
            raise Conflict(f"{describe(obj)} has changed")

        may_stay = {cache_key(dependent.obj) for dependent in decision.to_be_saved if not dependent.certain}
        contents = []
        for read in taken_along:
            if content := read.saved_as:
                other_owner = None if content.owner == decision.owner else content.owner
                contents.append(
                    content.model_copy(update={"certain": content.uid not in may_stay, "owner": other_owner})
                )
        saved = Saved(_version(whole), contents)

        if is_release(obj) or uninstalls_first(self._policy, decision.verdict):
            try:
                saved.contents, saved.stages = with_earlier_stages(self._ledger.backups, decision, contents)
            except ArchiveUnavailable as error:
                raise NotSaved(f"the archive may have a part of its backup: {error}", MENDED_SOON_RECHECK) from None
        self._store({decision.uid: self._seal(cluster, whole, saved.contents, saved.stages)})
        self._saved[decision.uid] = saved

    def note_begun(self, cluster: Cluster, release: Obj) -> None:
        """Note in a release's backup that parts of it may be missing from now on."""
        saved = self.of(release)
        if saved.stages and not saved.stages.has_begun:
            stages = saved.stages.model_copy(update={"has_begun": True})
            self._store({cache_key(release): self._seal(cluster, release, saved.contents, stages)})
            saved.stages = stages

    def as_saved(self, root_uid: str, outline: Obj) -> Obj | None:
        """Return the outline of that version of a dependent which this step has read for a backup, if it has."""
        read = self._read.get(root_uid, {}).get(cache_key(outline))
        return read.outline if read else None

    def save_again(self, cluster: Cluster, root_uid: str, outline: Obj) -> None:
        """Replace the backup of one dependent that has changed. Raise Gone if it no longer exists."""
        newly_read: dict[str, _Read] = {}
        chunk = dict(self._seal_contents(cluster, root_uid, read_whole(cluster, [outline]), newly_read))
        if not newly_read:
            raise Gone(f"{describe(outline)} is gone")
        if chunk:
            self._store(chunk, is_a_part=True)
        self._read.setdefault(root_uid, {}).update(newly_read)

    def save_ahead(self, cluster: Cluster, deletions: Sequence[tuple[Decision, Obj | None]]) -> None:
        """Save together those of the whole objects that go alone. Whatever is left is left to `save`."""
        objects = [whole for decision, whole in deletions if whole and _goes_alone(decision)]
        if not objects or not self._keyring:
            return
        with suppress(DeadheadError):
            saved_before = self._ledger.backups.sizes_of([cache_key(obj) for obj in objects])
            objects = [obj for obj in objects if cache_key(obj) not in saved_before]
            backups = {cache_key(obj): self._seal(cluster, obj) for obj in objects}
            stored_count = self._ledger.backups.put(backups, self._policy.retention)
            for obj in objects[:stored_count]:
                self._saved[cache_key(obj)] = Saved(_version(obj))

    def _save_what_goes_along(self, cluster: Cluster, decision: Decision) -> list[_Read]:
        """Save what goes with the object, unless it is saved already as it is now. Return what was read of it all."""
        # The evidence may be ten seconds old, so a holder's contents are listed once more.
        listed = list_contents(cluster, decision.obj, self._policy.protect, reduce=outline_of)
        dependents = [dependent.obj for dependent in decision.to_be_saved]
        outlines = {cache_key(outline): outline for outline in (*dependents, *listed)}
        already_read = self._read.setdefault(decision.uid, {})

        def must_be_read(outline: Obj) -> bool:
            earlier = already_read.get(cache_key(outline))
            return may_need_a_backup(outline) and (not earlier or _version(earlier.outline) != _version(outline))

        wanted = list(filter(must_be_read, outlines.values()))
        newly_read: dict[str, _Read] = {}
        at_hand = from_shared_lists(self._readings_of(cluster), wanted) if is_release(decision.obj) else {}

        def read_chunks() -> Iterator[_Chunk]:
            others = [outline for outline in wanted if cache_key(outline) not in at_hand]
            objects = chain(at_hand.values(), read_whole(cluster, others))
            return _in_chunks(self._seal_contents(cluster, decision.uid, objects, newly_read))

        for chunk in self._if_all_fit(read_chunks(), again=read_chunks()):
            self._store(chunk, is_a_part=True)
        already_read |= newly_read
        return [already_read[uid] for uid in outlines if uid in already_read]

    def _seal_contents(
        self, cluster: Cluster, root_uid: str, objects: Iterable[Obj], read: dict[str, _Read]
    ) -> Iterator[tuple[str, Sealed]]:
        """Yield the name and the backup of each of the whole objects that needs one. Note all of them in `read`."""
        for obj in objects:
            saved_as = None
            if needs_a_backup(obj):
                saved_as = SavedObject.of(obj).model_copy(update={"owner": owner_of(self._policy, cluster, obj)})
            read[cache_key(obj)] = _Read(outline_of(obj), saved_as)
            if saved_as:
                yield content_name(root_uid, saved_as.uid), self._seal(cluster, obj)

    def _if_all_fit(self, chunks: Iterator[_Chunk], again: Iterator[_Chunk]) -> Iterable[_Chunk]:
        """Return the chunks to store, or raise NotSaved. `again` reads the same objects a second time.

        Half a backup would take the room that smaller ones need. So several chunks are measured first, and only then
        read again to be stored. With an archive there is no need, as what is stored makes room again.
        """
        if self._policy.archive:
            return chunks
        first = next(chunks, None)
        if not first:
            return []
        second = next(chunks, None)

        backups = self._ledger.backups
        room = backups.room(self._policy.retention)
        for chunk in chain([first], [second] if second else [], chunks):
            room -= sum(backup.size for backup in chunk.values()) - sum(backups.sizes_of(list(chunk)).values())
            if room < 0:
                raise self._no_room(is_a_part=True)
        return again if second else [first]

    def _store(self, chunk: _Chunk, is_a_part: bool = False) -> None:
        """Store the backups or raise NotSaved. If Redis's share is full, first copy older ones to the archive."""
        remaining = list(chunk.items())
        had_nothing_to_copy = False
        while True:
            stored_count = self._ledger.backups.put(dict(remaining), self._policy.retention)
            remaining = remaining[stored_count:]
            if not remaining:
                return
            # Finding nothing to copy is no failure by itself, as another process may have just copied it all.
            if not self._policy.archive or (had_nothing_to_copy and not stored_count):
                raise self._no_room(is_a_part)
            had_nothing_to_copy = not self._copy_to_the_archive()

    def _copy_to_the_archive(self) -> int:
        try:
            bucket = self._ledger.archive.bucket(for_writing=True)
            return copy_backups(self._ledger, bucket) if bucket else 0
        except ArchiveUnavailable as error:
            problem = f"its backup does not fit until the archive has taken the earlier ones: {error}"
            raise NotSaved(problem, MENDED_SOON_RECHECK) from None

    def _no_room(self, is_a_part: bool) -> NotSaved:
        limit_in_mib = self._ledger.backups.limit(self._policy.retention) / 2**20
        problem = (
            f"its backup does not fit into the {limit_in_mib:.0f} MiB for backups: "
            "raise retention.backupMegabytes or Redis's maxmemory"
        )
        if self._policy.archive:
            return NotSaved(problem, MENDED_SOON_RECHECK, holds_this_object_only=is_a_part)
        return NotSaved(f"{problem}, or set archive.url", NO_ROOM_RECHECK, holds_this_object_only=is_a_part)

    def _seal(
        self, cluster: Cluster, obj: Obj, contents: Sequence[SavedObject] = (), stages: Stages | None = None
    ) -> Sealed:
        backup = Backup(
            cluster=cluster.name,
            identity=cluster.identity(),
            action=self._action,
            object=SavedObject.of(obj),
            contents=list(contents),
            stages=stages,
        )
        return seal(backup, {cache_key(obj): obj}, self._keyring)


def _goes_alone(decision: Decision) -> bool:
    """Tell whether the object itself is all that its backup needs."""
    return not has_contents(decision.obj) and not any(
        may_need_a_backup(dependent.obj) for dependent in decision.to_be_saved
    )


def _in_chunks(backups: Iterable[tuple[str, Sealed]]) -> Iterator[_Chunk]:
    chunk: _Chunk = {}
    size = 0
    for name, backup in backups:
        chunk[name] = backup
        size += backup.size
        if size >= CHUNK_BYTES:
            yield chunk
            chunk = {}
            size = 0
    if chunk:
        yield chunk


def _version(obj: Obj) -> str:
    return str(obj["metadata"].get("resourceVersion"))
