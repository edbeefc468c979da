"""Stores the object records: one for each object that a policy has plans for.

A record holds the last decision about its object, its clocks, its warning and where that has got to, and what people
have said. Lists, counts, metrics and messages all read it. It also has the time of the next look at the object, so an
object that merely waits needs no job. The record goes when the object does.

A record is found by the object's UID. Two names of one cluster therefore share it, and two clusters never do.

Each change is a pure function from `transitions`. `Objects.change` reads the records, applies the functions, and
stores the outcome with one Lua script. That script also updates the index, the counts and the audit log, and writes
nothing if a record has changed since it was read. The functions are then applied again.

Start reading in `record`, which says what a record holds. `encoding` stores one compactly, `index` finds them,
`updates` describes a change for the script, `cache` reads them for a step, and `catalogue` lets the console
search them.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from deadhead.base.iterators import batched
from deadhead.base.times import MINUTE
from deadhead.kube.helm.releases import RELEASE
from deadhead.ledger import keys
from deadhead.ledger.audit import AuditRecord
from deadhead.ledger.lua import script
from deadhead.ledger.objects.catalogue import Catalogue, Listing
from deadhead.ledger.objects.encoding import ID_LENGTH, decode, record_id
from deadhead.ledger.objects.index import LOOK_DIGITS, Field, Index, group_prefix, position_of
from deadhead.ledger.objects.record import ObjectRecord, ObjectState, RecordGroup, Tally
from deadhead.ledger.objects.transitions import Edit, Transition, gone, if_recorded
from deadhead.ledger.objects.updates import Update, update_for
from deadhead.ledger.store import Store

__all__ = ["Changed", "Name", "Objects"]

RECORDS_PER_SCRIPT = 200
"""One script changes at most this many records, so that it does not block Redis for long."""
GONE_MEMORY = 10 * MINUTE
"""For this many seconds after the watcher has seen an object go, no step can record it again."""
_LISTED_AT_ONCE = 64
_SWEPT_AT_ONCE = 2000

Name = tuple[str, str | None, str]
"""An object's cluster, namespace and name."""


class Changed(NamedTuple):
    """One record on both sides of a transition, as `Objects.change` returns it. None means that there is no record."""

    before: ObjectRecord | None
    after: ObjectRecord | None


class Objects:
    """Reads and changes the object records. The ledger makes it, and everything else reaches it as `ledger.objects`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis
        self._index = Index(store.redis)
        self.catalogue = Catalogue(store.redis, self._load)
        self._change = script(store.redis, "index", "series", "change_records")
        self._renew_group = script(store.redis, "index", "renew_group")

    def get(self, uid: str) -> ObjectRecord | None:
        return self.get_all([uid]).get(uid)

    def get_all(self, uids: Collection[str]) -> dict[str, ObjectRecord]:
        """Return by UID the records of those objects that have one."""
        return {record.place.uid: record for record in self._load(list(map(record_id, uids)))}

    def named(self, names: Collection[Name]) -> list[ObjectRecord]:
        """Find the records of objects of any kind that have these names."""
        wanted = set(names)
        found = []
        for batch in batched(wanted, RECORDS_PER_SCRIPT):
            for record in self._load(self._index.named(batch)):
                # The index holds hashes of names, so it can also return the records of other objects.
                place = record.place
                if (place.cluster, place.namespace, place.name) in wanted:
                    found.append(record)
        return found

    def listed(self, wanted: Mapping[Field, Sequence[str]], first: str = "", last: str = "") -> Iterator[ObjectRecord]:
        """Yield the records that may have one of the wanted values in each field, the soonest first.

        The index holds hashes of values, so the caller must check each record. `first` and `last` bound the positions.
        """
        positions = self._index.matching(wanted or {"state": list(ObjectState)}, first, last)
        for page in batched(positions, _LISTED_AT_ONCE):
            for record in self._load([position[-ID_LENGTH:] for position in page]):
                # A record that has moved since the index was read is skipped here, and comes at its new position.
                if record.state and position_of(record) in page:
                    yield record

    def records_of(self, listings: Iterable[Listing]) -> list[ObjectRecord]:
        """Read the records of some listings, in their order. Those that are no longer listed are left out."""
        return [record for record in self._load([listing.id for listing in listings]) if record.state]

    def counts(self) -> Counter[Tally]:
        """Return how many records are listed in each tally. The counts are stored, so this reads no record."""
        counts = Counter[Tally]()
        for name, count in self._redis.hgetall(keys.OBJECT_COUNTS).items():
            state, *rest = orjson.loads(name)
            counts[Tally(ObjectState(state), *rest)] = int(count)
        return counts

    def rejections(self) -> dict[str, str]:
        """Return the text of each rejection by UID. It is empty for a lifted one that is still on its object."""
        return dict(self._redis.hgetall(keys.REJECTIONS))

    def groups(self, due_by: float | None = None) -> list[RecordGroup]:
        """Return the groups that have records, or those that may have one whose look is due by that time."""
        names = self._redis.zrangebyscore(keys.OBJECT_GROUPS, "-inf", "+inf" if due_by is None else due_by)
        return list(map(RecordGroup.named, names))

    def next_look(self) -> float | None:
        """Return a time before which no record is due for a look."""
        earliest = self._redis.zrange(keys.OBJECT_GROUPS, 0, 0, withscores=True)
        return next((moment for _group, moment in earliest), None)

    def due(self, group: RecordGroup, limit: int) -> list[ObjectRecord]:
        """Return records whose look is due. Once they have a later look, call `update_earliest_look`."""
        return self._load(self._index.due(group, self._store.now(), limit))

    def update_earliest_look(self, group: RecordGroup) -> None:
        """Work out again when the group's earliest look is.

        A change to a record only ever brings that time forward, since finding the next earliest would cost a search.
        """
        self._renew_group(args=[str(group), group_prefix(group), LOOK_DIGITS])

    def stored_in(self, group: RecordGroup) -> dict[str, bytes]:
        """Return all of a group's records by their ids, still encoded, since a sweep may need few of them."""
        stored: dict[str, bytes] = {}
        for ids in self._index.in_group(group, _SWEPT_AT_ONCE):
            stored |= {key: encoded for key, encoded in zip(ids, self._read(ids), strict=True) if encoded}
        return stored

    def note_identity(self, cluster: str, identity: str) -> None:
        """Note which cluster the records under a name are about."""
        self._redis.hset(keys.CLUSTER_IDENTITIES, cluster, identity)

    def identity_of(self, cluster: str) -> str:
        """Return the identity that `note_identity` has noted for a name, or an empty string."""
        return self._redis.hget(keys.CLUSTER_IDENTITIES, cluster) or ""

    def change(self, transitions: Mapping[str, Transition]) -> dict[str, Changed]:
        """Apply a transition to the record of each UID."""
        changed: dict[str, Changed] = {}
        for uids in batched(transitions, RECORDS_PER_SCRIPT):
            changed |= self.change_together({uid: transitions[uid] for uid in uids})
        return changed

    def edit(self, uids: Iterable[str], edit: Edit) -> dict[str, Changed]:
        """Apply one transition to those of the objects that have a record."""
        return self.change(dict.fromkeys(uids, if_recorded(edit)))

    def edit_group(self, group: RecordGroup, edit: Edit, between: Callable[[], object] = lambda: None) -> None:
        """Apply one transition to all of a group's records. `between` is called after each batch of them."""
        # A changed look moves its record in the index, so all ids are read first.
        for ids in list(self._index.in_group(group, RECORDS_PER_SCRIPT)):
            self.edit([record.place.uid for record in self._load(ids)], edit)
            between()
        self.update_earliest_look(group)

    def change_together(
        self, transitions: Mapping[str, Transition], audit: Callable[[ObjectRecord], AuditRecord] | None = None
    ) -> dict[str, Changed]:
        """Apply all of the transitions or none of them.

        If `audit` is given, it makes an audit record from each record as it was, and the same script appends that.
        """
        changed: dict[str, Changed] = {}
        updates: dict[str, Update] = {}
        to_read = list(transitions)
        while to_read:
            stored_records = self._read([record_id(uid) for uid in to_read])
            for uid, stored in zip(to_read, stored_records, strict=True):
                before = decode(stored) if stored else None
                now = self._store.now()
                after = _with_its_version(before, transitions[uid](before, now), now)
                changed[uid] = Changed(before, after)
                updates.pop(uid, None)
                if after != before:
                    audit_json = audit(before).model_dump_json(exclude_defaults=True) if audit and before else ""
                    updates[uid] = update_for(uid, stored, before, after, audit_json)
            to_read = self._store_unless_outdated(updates.values())
        written = [changed[uid] for uid in updates]
        self._pass_on_the_times_of_namespaces(written)
        self._mark_parts_of_releases(written)
        return changed

    def forget_gone(self, uids: Sequence[str]) -> None:
        """End the records of objects that have gone, and keep a step that is under way from recording them again."""
        now = self._store.now()
        pipe = self._redis.pipeline()
        pipe.zadd(keys.GONE, dict.fromkeys(uids, now))
        pipe.zremrangebyscore(keys.GONE, "-inf", now - GONE_MEMORY)
        pipe.expire(keys.GONE, GONE_MEMORY)
        pipe.execute()
        self.change(dict.fromkeys(uids, gone))

    def forget_cluster(self, cluster: str, recorded_before: float | None = None) -> None:
        """End the records of a cluster that has left the fleet.

        For a cluster that was recreated under its name, `recorded_before` is when that happened. Newer records stay.
        """

        def end_unless_newer(record: ObjectRecord, now: float) -> ObjectRecord | None:
            return record if record.updated > (recorded_before or now) else None

        for group in self.groups():
            if group.cluster == cluster:
                self.edit_group(group, end_unless_newer)
        self._redis.hdel(keys.CLUSTER_IDENTITIES, cluster)

    def _store_unless_outdated(self, updates: Collection[Update]) -> list[str]:
        """Store all of the updates, or else none. Return the UIDs of the records that others have changed meanwhile."""
        if not updates:
            return []
        arguments = [orjson.dumps([update.consequences for update in updates])]
        for update in updates:
            arguments += [update.expected, update.replacement]
        outdated: list[str] = self._change(args=arguments)
        return outdated

    def _pass_on_the_times_of_namespaces(self, written: list[Changed]) -> None:
        """Copy the time at which a Namespace goes to the records of the objects in it.

        That is needed when the Namespace's time changes, and when an object in it gets a plan. Each side is written
        first and reads the other afterwards. So of two processes that race, at least one sees both records.
        """
        newly_planned = []
        for before, after in written:
            had_a_plan = before and before.plan
            if after and after.plan and after.place.namespace and not had_a_plan:
                newly_planned.append(after)
            record = after or before
            if record and record.place.is_a_namespace and _time_for_contents(after) != _time_for_contents(before):
                namespace = record.place.name
                found = self.listed({"namespace": [namespace], "cluster": [record.place.cluster]})
                self._copy_namespace_times([content for content in found if content.place.namespace == namespace])
        self._copy_namespace_times(newly_planned)

    def _copy_namespace_times(self, contents: list[ObjectRecord]) -> None:
        """Set `namespace_due` in each of the records, from the record of its Namespace."""
        namesakes = self.named({(record.place.cluster, None, record.place.namespace or "") for record in contents})
        times = {
            (record.place.cluster, record.place.name): record.due_for_its_contents
            for record in namesakes
            if record.place.is_a_namespace
        }

        def namespace_due(record: ObjectRecord) -> int | None:
            return times.get((record.place.cluster, record.place.namespace or ""))

        outdated = [record.place.uid for record in contents if record.namespace_due != namespace_due(record)]
        self.edit(outdated, lambda record, _now: replace(record, namespace_due=namespace_due(record)))

    def _mark_parts_of_releases(self, written: list[Changed]) -> None:
        """Set `in_upcoming_release` in the records whose savings an upcoming Helm release has too.

        That is needed when a release's parts change, and when an object first has savings. As with Namespaces, each
        side is written first and reads the other afterwards.
        """
        marks: dict[str, bool] = {}
        newly_sized = []
        for before, after in written:
            former_parts = _upcoming_parts(before)
            present_parts = _upcoming_parts(after)
            marks |= {uid: uid in present_parts for uid in former_parts ^ present_parts}
            if after and after.place.namespace and _frees_anything(after) and not _frees_anything(before):
                newly_sized.append(after.place)

        if newly_sized and any(group.kind == RELEASE.kind for group in self.groups()):
            namespaces = list({place.namespace or "" for place in newly_sized})
            releases = self.listed({"namespace": namespaces, "kind": [RELEASE.kind]})
            parts = {uid for release in releases for uid in _upcoming_parts(release)}
            marks |= {place.uid: True for place in newly_sized if place.uid in parts}
        self.edit(marks, lambda record, _now: replace(record, in_upcoming_release=marks[record.place.uid]))

    def _read(self, ids: list[str]) -> list[bytes | None]:
        """Read records as they are stored. They are not text, so the client must not decode them."""
        if not ids:
            return []
        stored: list[bytes | None] = self._redis.execute_command("HMGET", keys.OBJECTS, *ids, NEVER_DECODE=True)
        return stored

    def _load(self, ids: list[str]) -> list[ObjectRecord]:
        return [decode(stored) for stored in self._read(ids) if stored]


def _with_its_version(before: ObjectRecord | None, after: ObjectRecord | None, now: float) -> ObjectRecord | None:
    """Raise the version if the change is one that a person would decide by.

    The version goes by the time. So a record that is ended and made again never repeats an earlier version.
    """
    if after is None:
        return None
    if before is None:
        return replace(after, version=int(now))
    if after.what_people_decide_by == before.what_people_decide_by:
        return after
    return replace(after, version=max(int(now), before.version + 1))


def _time_for_contents(record: ObjectRecord | None) -> int | None:
    return record.due_for_its_contents if record else None


def _frees_anything(record: ObjectRecord | None) -> bool:
    return bool(record and record.plan and record.plan.freed)


def _upcoming_parts(record: ObjectRecord | None) -> set[str]:
    """Return the UIDs of the objects that hold an upcoming Helm release's savings. Any other record has none."""
    if record and record.plan and record.place.kind == RELEASE.kind and record.is_upcoming:
        return set(record.plan.holders)
    return set()
