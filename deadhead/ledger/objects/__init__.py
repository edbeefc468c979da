"""The object records: one for each object that a policy has plans for.

A record holds the last decision about its object, its clocks, its warning and where that has got to, and what people
have said. Lists, counts, metrics and messages all read it. It also has the time of the next look at the object, so an
object that merely waits needs no job. The record goes when the object does.

A record is found by the object's UID. Two names of one cluster therefore share it, and two clusters never do.

Each change is a pure function from `transitions`. `Objects.change` reads the records, applies the functions, and
stores the outcome with one Lua script. That script also updates the index, the counts and the audit log, and writes
nothing if a record has changed since it was read. The functions are then applied again.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import orjson
from msgspec.structs import replace

from deadhead.base.times import MINUTE
from deadhead.ledger import keys
from deadhead.ledger.audit import Record
from deadhead.ledger.lua import script
from deadhead.ledger.objects.encoding import ID_LENGTH, decode, encode, record_id
from deadhead.ledger.objects.index import LOOK_DIGITS, Field, Index, entries_of, group_prefix, position_of
from deadhead.ledger.objects.record import Group, ObjectRecord, ObjectState
from deadhead.ledger.objects.transitions import Edit, Transition, gone, if_recorded
from deadhead.ledger.store import Store

AT_ONCE = 200
GONE_MEMORY = 10 * MINUTE

Name = tuple[str, str | None, str]
"""An object's cluster, namespace and name."""


class Tally(NamedTuple):
    """The records that are counted together."""

    state: ObjectState
    cluster: str
    rule: str
    dry_run: bool
    cause: str
    """What blocks them, if that is missing evidence or a missing opt-in."""
    remedy: str


class Changed(NamedTuple):
    before: ObjectRecord | None
    after: ObjectRecord | None


class Objects:
    """Part of the ledger."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._redis = store.redis
        self._index = Index(store.redis)
        self._change = script(store.redis, "index", "change_records")
        self._renew_group = script(store.redis, "index", "renew_group")

    def get(self, uid: str) -> ObjectRecord | None:
        return self.get_all([uid]).get(uid)

    def get_all(self, uids: Collection[str]) -> dict[str, ObjectRecord]:
        return {record.place.uid: record for record in self._load(list(map(record_id, uids)))}

    def named(self, names: Collection[Name]) -> list[ObjectRecord]:
        """Find the records of objects of any kind that have these names."""
        wanted = set(names)
        found = (record for some in _in_shares(wanted) for record in self._load(self._index.named(some)))
        return [
            record for record in found if (record.place.cluster, record.place.namespace, record.place.name) in wanted
        ]

    def listed(self, wanted: Mapping[Field, Sequence[str]], first: str = "", last: str = "") -> Iterator[ObjectRecord]:
        """Yield the records that may have one of the values of each field, in the order of their positions."""
        positions = self._index.matching(wanted or {"state": list(ObjectState)}, first, last)
        while some := list(islice(positions, 64)):
            records = self._load([position[-ID_LENGTH:] for position in some])
            # One that has moved since the index was read comes at its new position.
            yield from (record for record in records if record.state and position_of(record) in some)

    def counts(self) -> Counter[Tally]:
        counts = Counter[Tally]()
        for name, count in self._redis.hgetall(keys.OBJECT_COUNTS).items():
            state, *rest = orjson.loads(name)
            counts[Tally(ObjectState(state), *rest)] = int(count)
        return counts

    def rejections(self) -> dict[str, str]:
        """Return the words of each rejection by UID. They are empty if it is lifted, and still on its object."""
        return dict(self._redis.hgetall(keys.REJECTIONS))

    def groups(self, due_by: float | None = None) -> list[Group]:
        """Return the groups that have records, or those that may have one whose look is due by that time."""
        names = self._redis.zrangebyscore(keys.OBJECT_GROUPS, "-inf", "+inf" if due_by is None else due_by)
        return list(map(Group.named, names))

    def next_look(self) -> float | None:
        """Return a time before which no record is due for a look."""
        return next((time for _, time in self._redis.zrange(keys.OBJECT_GROUPS, 0, 0, withscores=True)), None)

    def due(self, group: Group, limit: int) -> list[ObjectRecord]:
        """Return records whose look is due. Once they have a later look, call `renew`."""
        return self._load(self._index.due(group, self._store.now(), limit))

    def renew(self, group: Group) -> None:
        """Work out again when the group's earliest look is. A change only ever brings that time forward."""
        self._renew_group(args=[str(group), group_prefix(group), LOOK_DIGITS])

    def stored_in(self, group: Group) -> dict[str, bytes]:
        """Return all of a group's records by their ids, still encoded, since a sweep may need few of them."""
        stored: dict[str, bytes] = {}
        for ids in self._index.in_group(group, 2000):
            stored |= {name: raw for name, raw in zip(ids, self._read(ids), strict=True) if raw}
        return stored

    def note_identity(self, cluster: str, identity: str) -> None:
        """Note which cluster the records under a name are about."""
        self._redis.hset(keys.CLUSTER_IDENTITIES, cluster, identity)

    def identity_of(self, cluster: str) -> str:
        return self._redis.hget(keys.CLUSTER_IDENTITIES, cluster) or ""

    def change(self, transitions: Mapping[str, Transition]) -> dict[str, Changed]:
        """Apply a transition to the record of each UID."""
        changed: dict[str, Changed] = {}
        for uids in _in_shares(transitions):
            changed |= self.change_together({uid: transitions[uid] for uid in uids})
        return changed

    def edit(self, uids: Iterable[str], edit: Edit) -> dict[str, Changed]:
        """Apply one transition to those of the objects that have a record."""
        return self.change(dict.fromkeys(uids, if_recorded(edit)))

    def edit_group(self, group: Group, edit: Edit, between: Callable[[], object] = lambda: None) -> None:
        """Apply one transition to all of a group's records. `between` is called after each share of them."""
        # A changed look moves its record in the index, so all ids are read first.
        for ids in list(self._index.in_group(group, AT_ONCE)):
            self.edit([record.place.uid for record in self._load(ids)], edit)
            between()
        self.renew(group)

    def change_together(
        self, transitions: Mapping[str, Transition], audit: Callable[[ObjectRecord], Record] | None = None
    ) -> dict[str, Changed]:
        """Apply all of the transitions or none. `audit` makes an audit record from each record as it was."""
        changed: dict[str, Changed] = {}
        writes: dict[str, tuple[dict[str, Any], bytes, bytes]] = {}
        unread = list(transitions)
        while unread:
            for uid, stored in zip(unread, self._read(list(map(record_id, unread))), strict=True):
                before, now = decode(stored) if stored else None, self._store.now()
                after = _with_its_version(before, transitions[uid](before, now), now)
                changed[uid] = Changed(before, after)
                writes.pop(uid, None)
                if after != before:
                    noted = audit(before).model_dump_json(exclude_defaults=True) if audit and before else ""
                    writes[uid] = (
                        _consequences(uid, before, after, noted),
                        stored or b"",
                        encode(after) if after else b"",
                    )
            records = (raw for _, *pair in writes.values() for raw in pair)
            described = orjson.dumps([consequences for consequences, *_ in writes.values()])
            unread = self._change(args=[described, *records]) if writes else []
        self._pass_on_the_times_of_namespaces([changed[uid] for uid in writes])
        return changed

    def forget_gone(self, uids: Sequence[str]) -> None:
        """End the records of objects that have gone, and keep a step that is under way from recording them again."""
        now = self._store.now()
        pipe = self._redis.pipeline().zadd(keys.GONE, dict.fromkeys(uids, now))
        pipe.zremrangebyscore(keys.GONE, "-inf", now - GONE_MEMORY).expire(keys.GONE, GONE_MEMORY).execute()
        self.change(dict.fromkeys(uids, gone))

    def forget_cluster(self, cluster: str, recorded_before: float | None = None) -> None:
        """End the records of a cluster that has left, or those from before the time at which it was made again."""
        for group in self.groups():
            if group.cluster == cluster:
                self.edit_group(
                    group, lambda record, now: record if record.updated > (recorded_before or now) else None
                )
        self._redis.hdel(keys.CLUSTER_IDENTITIES, cluster)

    def _pass_on_the_times_of_namespaces(self, written: list[Changed]) -> None:
        """Let records know when their Namespace goes.

        Each side is written first and reads the other afterwards. So of two processes, at least one sees both.
        """
        newly_planned = []
        for before, after in written:
            record = after or before
            if after and after.plan and after.place.namespace and not (before and before.plan):
                newly_planned.append(after)
            due = after and after.due_for_its_contents
            if record and record.place.is_a_namespace and due != (before and before.due_for_its_contents):
                place = record.place
                contents = self.listed({"namespace": [place.name], "cluster": [place.cluster]})
                self._align([inside for inside in contents if inside.place.namespace == place.name])
        self._align(newly_planned)

    def _align(self, contents: list[ObjectRecord]) -> None:
        holders = self.named({(record.place.cluster, None, record.place.namespace or "") for record in contents})
        times = {
            (holder.place.cluster, holder.place.name): holder.due_for_its_contents
            for holder in holders
            if holder.place.is_a_namespace
        }

        def aligned(record: ObjectRecord, _now: float = 0) -> ObjectRecord:
            return replace(record, namespace_due=times.get((record.place.cluster, record.place.namespace or "")))

        self.edit([record.place.uid for record in contents if aligned(record) != record], aligned)

    def _read(self, ids: list[str]) -> list[bytes | None]:
        stored: list[bytes | None] = (
            self._redis.execute_command("HMGET", keys.OBJECTS, *ids, NEVER_DECODE=True) if ids else []
        )
        return stored

    def _load(self, ids: list[str]) -> list[ObjectRecord]:
        return [decode(stored) for stored in self._read(ids) if stored]


def _in_shares(items: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(items)
    while share := list(islice(rest, AT_ONCE)):
        yield share


def _with_its_version(before: ObjectRecord | None, after: ObjectRecord | None, now: float) -> ObjectRecord | None:
    """Raise the version if the change calls for that. It goes by the time, so that none is ever used twice."""
    if not after or (before and after.what_people_decide_by == before.what_people_decide_by):
        return after
    return replace(after, version=max(int(now), before.version + 1 if before else 0))


def _consequences(uid: str, before: ObjectRecord | None, after: ObjectRecord | None, audit: str) -> dict[str, Any]:
    """Describe for lua/change_records.lua all that must be written with one record."""
    old_entries = entries_of(before) if before else set()
    new_entries = entries_of(after) if after else set()
    counts = Counter[str]()
    for record, by in ((before, -1), (after, 1)):
        if record and record.state:
            counts[orjson.dumps(list(_tally_of(record, record.state))).decode()] += by
    commands: list[list[object]] = []
    if after:
        commands.append(["ZADD", keys.OBJECT_GROUPS, "LT", f"{after.look:.3f}", str(after.place.group)])
    if (words := _objection(after)) != _objection(before):
        commands.append(["HDEL", keys.REJECTIONS, uid] if words is None else ["HSET", keys.REJECTIONS, uid, words])
    return {
        "id": record_id(uid),
        "uid": uid,
        "removed": list(old_entries - new_entries),
        "added": list(new_entries - old_entries),
        "counts": {name: by for name, by in counts.items() if by},
        "commands": commands,
        "audit": audit,
    }


def _tally_of(record: ObjectRecord, state: ObjectState) -> Tally:
    blocker = record.plan if state is ObjectState.BLOCKED else None
    cause, remedy = (blocker.cause, blocker.remedy) if blocker else (None, None)
    return Tally(state, record.place.cluster, record.rule or "", record.dry_run, cause or "", remedy or "")


def _objection(record: ObjectRecord | None) -> str | None:
    if record and record.rejection:
        return record.rejection.reason
    return "" if record and record.rejection_lifted else None
