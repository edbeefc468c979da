"""The stream of events. An entry is removed once its job is recorded, so nothing unread is ever trimmed."""

import hashlib
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass

import redis

from deadhead.base.errors import InvalidInput, Transient
from deadhead.base.text import printable, shorten
from deadhead.base.times import DAY
from deadhead.ledger import keys
from deadhead.ledger.blobs import Manifests
from deadhead.ledger.connection import Pipeline
from deadhead.ledger.keys import DEAD_LETTERS, EVENTS
from deadhead.ledger.lua import script
from deadhead.ledger.store import Store
from deadhead.schema.actions import ACTIONS
from deadhead.schema.events import Event, parse_event

GROUP = "workers"
ABANDONED_AFTER = 10
IDEMPOTENCY_LIFETIME = DAY
MAX_DEAD_LETTERS = 1000
MAX_DEAD_LETTER_CHARACTERS = 16_384

READ_AT_ONCE, SURVEYED_AT_ONCE = 100, 5000
_FIELDS = {"json", "sender", "fresh"}
_ID = re.compile(r"[0-9]{1,18}-[0-9]{1,18}")
_MANIFESTS_DIGEST = re.compile(r'"manifests"\s*:\s*"([0-9a-f]{64})"')


class KeyReused(InvalidInput):
    """An idempotency key came again with another event."""


@dataclass(frozen=True)
class Entry:
    id: str
    json: str
    sender: str
    fresh: bool
    fault: str = ""
    """What is wrong with its fields. `json` then lists them all."""

    def event(self) -> Event:
        if self.fault:
            raise InvalidInput(self.fault)
        return parse_event(self.json.encode(errors="surrogateescape"))


@dataclass(frozen=True)
class DeadLetter:
    id: str
    """The id that the event had on the stream."""
    time: float
    sender: str
    reason: str
    json: str


def arrival_number(entry_id: str) -> int:
    """Orders entries, and is small enough to be exact as a score in Redis."""
    milliseconds, _, sequence = entry_id.partition("-")
    return int(milliseconds) * 1000 + min(int(sequence), 999)


class Stream:
    def __init__(self, store: Store) -> None:
        self._redis = store.redis
        self._manifests = Manifests(store)
        self._append_once = script(store.redis, "append_once")
        self._survey = script(store.redis, "survey_events")
        self._claim = script(store.redis, "claim_events")
        self._withdraw = script(store.redis, "withdraw_event")
        self._next_id = script(store.redis, "next_event_id")
        self._free_idempotency_key = script(store.redis, "free_idempotency_key")
        self._no_request_until = "0-0"

    def append(self, event: Event, sender: str, *, fresh: bool = False) -> str:
        """The entry's id; for an idempotency key that was seen before, the id of its first entry."""
        fields = {"json": event.to_json(), "sender": sender} | ({"fresh": "1"} if fresh else {})
        if not event.idempotency_key:
            return str(self._redis.xadd(EVENTS, fields))
        arguments = [_mark(event), IDEMPOTENCY_LIFETIME, *(part for pair in fields.items() for part in pair)]
        return _first_id(self._append_once([_idempotency_key(event)], arguments), event)

    def append_unchecked(self, text: str, sender: str) -> str:
        """For text that may be no event at all; a worker will say so."""
        return str(self._redis.xadd(EVENTS, {"json": text.encode(errors="backslashreplace"), "sender": sender}))

    def first_with_key(self, event: Event, entry_id: str) -> str:
        """The id of the entry that owns the event's idempotency key, which may be this one."""
        if not event.idempotency_key:
            return entry_id
        ours = f"{entry_id} {_mark(event)}"
        first = self._redis.set(_idempotency_key(event), ours, nx=True, get=True, ex=IDEMPOTENCY_LIFETIME)
        return _first_id(str(first or ours), event)

    def knows_key(self, event: Event) -> bool:
        """Whether appending this event would add nothing."""
        return bool(event.idempotency_key and self._redis.exists(_idempotency_key(event)))

    def next_id(self) -> str:
        """A place in the order of arrival, for an event that does not travel on the stream."""
        return str(self._next_id())

    def read(self, consumer: str, block: float, *, pending: bool = False) -> list[Entry]:
        """New entries; or, with `pending`, those that this consumer has read and not acknowledged."""
        try:
            reply = self._redis.xreadgroup(
                GROUP, consumer, {EVENTS: "0" if pending else ">"}, count=READ_AT_ONCE, block=int(block * 1000) or None
            )
        except redis.ResponseError as error:
            self._create_group(error)
            return []
        return [_entry(*each) for _, entries in reply or () for each in entries if each[1]]

    def reclaim(self, consumer: str) -> list[Entry]:
        """Entries that a worker read and never recorded."""
        try:
            reply = self._redis.xautoclaim(EVENTS, GROUP, consumer, ABANDONED_AFTER * 1000, count=500)
            for other in self._redis.xinfo_consumers(EVENTS, GROUP):
                if not other["pending"] and other["idle"] > DAY * 1000:
                    self._redis.xgroup_delconsumer(EVENTS, GROUP, other["name"])
        except redis.ResponseError as error:
            self._create_group(error)
            return []
        return [_entry(*each) for each in reply[1] if each[1]]

    def survey(self, after: str) -> tuple[str, dict[str, list[str]]]:
        """Looks at the next entries without taking them. Returns the last one's id, and all ids by `ACTION CLUSTER`."""
        last, lanes = self._survey(args=[after, SURVEYED_AT_ONCE])
        return last, {lane: ids.split() for lane, ids in lanes}

    def take(self, consumer: str, entry_ids: list[str]) -> list[Entry]:
        """Reads these out of turn, unless another worker has."""
        unread = [GROUP, consumer, ABANDONED_AFTER * 1000, *entry_ids, "FORCE"]
        claimed = self._claim(args=unread) if entry_ids else []
        return [_entry(name, dict(zip(each[::2], each[1::2], strict=True))) for name, each in claimed]

    def has_request_before(self, number: int) -> bool:
        """Whether a request that arrived before this one has no job yet. No stretch without one is looked at twice."""
        while arrival_number(after := self._no_request_until) < number:
            last, lanes = self.survey(after)
            actions = ((ACTIONS.get(lane.partition(" ")[0]), ids[0]) for lane, ids in lanes.items())
            if firsts := [arrival_number(first) for action, first in actions if not action or action.request]:
                return min(firsts) < number
            if not lanes:
                break
            self._no_request_until = last
        return False

    def acknowledge(self, entry_id: str, pipe: Pipeline | None = None) -> None:
        commands = self._redis.pipeline() if pipe is None else pipe
        commands.xack(EVENTS, GROUP, entry_id).xdel(EVENTS, entry_id)
        if pipe is None:
            commands.execute()

    def discard(self, entry: Entry) -> None:
        """Remove an entry that makes no job, because it repeats another."""
        self.acknowledge(entry.id)
        self._release_manifests(entry.json)

    def get(self, entry_id: str) -> Entry | None:
        found = self._redis.xrange(EVENTS, entry_id, entry_id) if _ID.fullmatch(entry_id) else []
        return next((_entry(*each) for each in found), None)

    def holds(self, entry_id: str) -> bool:
        return self.get(entry_id) is not None

    def withdraw(self, entry_id: str) -> bool:
        """Removes an entry that no worker has read. One that is being recorded right now is waited for."""
        for _ in range(50):
            if not (entry := self.get(entry_id)):
                return False
            if self._withdraw(args=[GROUP, entry_id]):
                self._release_manifests(entry.json)
                return True
            time.sleep(0.02)
        raise Transient(f"a worker has read event {entry_id} and not yet recorded it: try again")

    def backlog(self) -> int:
        return int(self._redis.xlen(EVENTS))

    def oldest(self) -> str | None:
        """The id of the oldest entry that has no job yet."""
        return next((entry_id for entry_id, _ in self._redis.xrange(EVENTS, count=1)), None)

    def dead_letter(self, entry: Entry, reason: str) -> None:
        letter = {
            "id": entry.id,
            "sender": entry.sender,
            "reason": printable(reason),
            "json": shorten(entry.json, MAX_DEAD_LETTER_CHARACTERS).encode(errors="replace"),
        }
        pipe = self._redis.pipeline()
        pipe.xadd(DEAD_LETTERS, letter, maxlen=MAX_DEAD_LETTERS, approximate=False)
        self.acknowledge(entry.id, pipe)
        with suppress(InvalidInput):  # It makes no job, so its key is free for a mended event.
            if (event := entry.event()).idempotency_key:
                self._free_idempotency_key([_idempotency_key(event)], [entry.id])
        pipe.execute()
        self._release_manifests(entry.json)

    def dead_letter_count(self) -> int:
        return int(self._redis.xlen(DEAD_LETTERS))

    def dead_letters(self) -> list[DeadLetter]:
        return [
            DeadLetter(time=arrival_number(position) / 1e6, **fields)
            for position, fields in self._redis.xrange(DEAD_LETTERS)
        ]

    def drop_dead_letter(self, entry_id: str) -> None:
        for position, fields in self._redis.xrange(DEAD_LETTERS):
            if fields["id"] == entry_id:
                self._redis.xdel(DEAD_LETTERS, position)
                self._release_manifests(fields["json"])

    def _release_manifests(self, event_json: str) -> None:
        """Release the manifests of an event that has left without a job. Its text may be no valid event."""
        if found := _MANIFESTS_DIGEST.search(event_json):
            self._manifests.release(found[1])

    def _create_group(self, cause: redis.ResponseError) -> None:
        if not str(cause).startswith(("NOGROUP", "UNBLOCKED", "no such key")):
            raise cause
        try:
            self._redis.xgroup_create(EVENTS, GROUP, id="0", mkstream=True)
        except redis.ResponseError as error:
            if not str(error).startswith("BUSYGROUP"):
                raise


def _entry(entry_id: str, fields: dict[str, str]) -> Entry:
    sender = shorten(printable(fields.get("sender") or "stream"), 100)
    if "json" not in fields:
        fault = "the entry has no field named json"
    elif unknown := sorted(fields.keys() - _FIELDS):  # A dryRun beside the event must not be overlooked.
        fault = f"the entry has the unknown field {unknown[0]!r:.60}: the whole event belongs in the field json"
    else:
        return Entry(entry_id, fields["json"], sender, "fresh" in fields)
    return Entry(entry_id, json.dumps(list(fields.items())), sender, fresh=False, fault=fault)


def _idempotency_key(event: Event) -> str:
    return keys.IDEMPOTENCY.of(event.idempotency_key or "")


def _digest(event: Event) -> str:
    """Of what is asked for. Some ways in add the cluster and its fingerprint, and others do not."""
    asked = event.model_copy(update={"cluster": None, "fingerprint": None})
    return hashlib.sha256(asked.to_json().encode()).hexdigest()[:16]


def _mark(event: Event) -> str:
    return f"{_digest(event)} {event.cluster or ''}"


def _first_id(stored: str, event: Event) -> str:
    entry_id, digest, cluster = stored.split(" ")
    if digest != _digest(event) or (cluster and event.cluster and cluster != event.cluster):
        raise KeyReused(f"the idempotency key {event.idempotency_key} was used for another event, {entry_id}")
    return entry_id
